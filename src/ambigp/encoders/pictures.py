"""Bring an image to the colours and the size that a pretrained model expects."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ambigp.io.images.arrays import as_image
from ambigp.io.images.formats import is_array_file, read_image
from ambigp.io.images.loading import load_array, load_stack
from ambigp.io.messages import note

type PictureLike = ArrayLike | Image.Image | str | os.PathLike[str]
"""An image as a user may give it: an array, a Pillow image or a file."""
type StoredRange = tuple[float, float]
"""The stored values that stand for black and for white."""


class StoredImage(NamedTuple):
    """One image, before any choice of what is black and what is white.

    Attributes:
        name: What messages call it.
        values: [H, W, 1 or 3], in the units in which they were stored.
        dtype: The type in which they were stored.
        opacity: [H, W, 1] in [0, 1], if the image has an alpha channel.
    """

    name: str
    values: NDArray[np.float32]
    dtype: np.dtype[np.generic]
    opacity: NDArray[np.float32] | None = None

    @property
    def is_deep(self) -> bool:
        """Whether the image is of any type but 8 bits, which leaves it open what is white."""
        return bool(self.dtype != np.uint8)


def as_stored(image: PictureLike, name: str) -> StoredImage:
    """An array, a Pillow image or a file as its values."""
    if isinstance(image, str | os.PathLike):
        return _from_file(Path(image))
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        return _from_array(np.asarray(image.convert("RGBA")), name, has_alpha=True)
    return _from_array(np.asarray(image), name)


def _from_file(path: Path) -> StoredImage:
    """The image in a file, with any palette applied."""
    if is_array_file(path):
        return _from_array(load_array(path), str(path))
    stack = load_stack(path)
    values, is_tiff = stack.values[0], path.suffix.lower() in (".tif", ".tiff")
    if stack.palette is not None:
        values = np.dstack([stack.palette[values[..., 0].astype(np.intp)], values[..., 1:]])
    if not is_tiff and len(stack.values) == 1:
        return _from_array(values, str(path), has_alpha=stack.alpha)
    # A TIFF's pages or its alpha may be channels, and it may declare a value for no data.
    scaled = read_image(path, lambda shape: len(shape) == 3 and shape[-1] in (1, 3))
    dtype = values.dtype if stack.palette is None else stack.palette.dtype
    stored = _from_array(scaled * _white(dtype), str(path))._replace(dtype=dtype)
    if not stack.alpha:
        return stored
    return stored._replace(opacity=as_image(values[..., -1:], str(path)).clip(0, 1))


def _from_array(array: NDArray[np.generic], name: str, *, has_alpha: bool = False) -> StoredImage:
    """The image in an array [H, W] or [H, W, C], whose last channel may be alpha."""
    values, opacity = as_image(array, name), None
    if has_alpha:
        values, opacity = values[..., :-1], values[..., -1:].clip(0, 1)
    if values.shape[-1] not in (1, 3):
        raise ValueError(
            f"{name} has {values.shape[-1]} channels, but a pretrained model takes grey or RGB "
            "images [H, W, 3]; choose one channel or three"
        )
    return StoredImage(name, values * _white(array.dtype), array.dtype, opacity)


def _white(dtype: np.dtype[Any]) -> np.float32:
    """The stored value that `as_image` scales to 1."""
    return np.float32(np.iinfo(dtype).max if dtype.kind == "u" and dtype.itemsize <= 2 else 1)


def range_of(images: Iterable[StoredImage]) -> StoredRange | None:
    """The values of black and of white for the deep ones among `images`; None if there are none.

    Deep images seldom fill the range of their type, so it is that of their values, unless all of
    those fit one of the usual scales: from 0 to 1, or whole numbers from 0 to 255.
    """
    extremes = [
        (image.values.min(), image.values.max(), _is_whole(image.values))
        for image in images
        if image.is_deep
    ]
    if not extremes:
        return None
    lows, highs, are_whole = zip(*extremes, strict=True)
    low, high = float(min(lows)), float(max(highs))
    if low >= 0 and (high <= 1 or (high <= 255 and all(are_whole))):
        return 0.0, 1.0 if high <= 1 else 255.0
    return low, high if high > low else low + 1


def in_range(image: StoredImage, value_range: StoredRange | None) -> NDArray[np.float32]:
    """The colours [H, W, 3] in [0, 1], where a deep image runs from black to white in this range.

    What is transparent becomes white, or black if the drawing itself is white.
    """
    low, high = value_range if value_range and image.is_deep else (0, 255)
    colours = (image.values - low) / (high - low)
    if image.is_deep and np.mean((colours < 0) | (colours > 1)) > 0.5:
        note(
            image.name,
            f"most of its values lie outside {low:g} to {high:g}, which are black and white for "
            "this encoder; give images in the units of those that it was fitted to",
        )
    colours = colours.clip(0, 1)
    if image.opacity is not None and (image.opacity < 1).any():
        is_white = image.opacity.any() and ((1 - colours) * image.opacity).max() < 0.1
        colours = colours * image.opacity + (1 - image.opacity) * (0 if is_white else 1)
    return np.broadcast_to(colours, (*colours.shape[:2], 3))


def as_rgb(image: PictureLike, name: str) -> NDArray[np.float32]:
    """One image by itself as colours [H, W, 3] in [0, 1], to be looked at."""
    stored = as_stored(image, name)
    return in_range(stored, range_of([stored]))


def plain_rgb(image: PictureLike, name: str) -> NDArray[np.float32]:
    """Colours [H, W, 3] without regard to alpha; a deep image is stretched to its own range.

    Arrays of floats in [0, 1] keep their brightness, as does whatever eight bits could hold.
    """
    stored = as_stored(image, name)
    values = stored.values / _white(stored.dtype)
    given_floats = stored.dtype.kind == "f" and not isinstance(image, str | os.PathLike)
    low, high = values.min(), values.max()
    if low >= 0 and 1 < high <= 255 and _is_whole(values):
        values = values / np.float32(255)
    elif not (low >= 0 and high <= 1 and (given_floats or _is_whole(values * 255))):
        values = (values - low) / (high - low or 1)
    return np.broadcast_to(values, (*values.shape[:2], 3))


def grid_for(shape: tuple[int, ...], size: int, patch: int) -> tuple[int, int]:
    """The rows and columns of patches that cover about size² pixels, in the image's proportions."""
    stretch = np.clip(math.sqrt(shape[0] / shape[1]), 1 / 4, 4)
    return max(1, round(size * stretch / patch)), max(1, round(size / stretch / patch))


def resized(
    image: NDArray[np.float32], height: int, width: int, resample: Image.Resampling
) -> NDArray[np.float32]:
    """An image [H, W, C] as planes [C, height, width].

    Args:
        image: The colours, as floats.
        height, width: The new size, in pixels.
        resample: Which of Pillow's antialiased filters to use.
    """
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(image, -1, 0))
    return np.array([plane.resize((width, height), resample) for plane in planes])


def interpolated(
    patches: NDArray[np.float32], height: int, width: int, rows: slice = slice(None)
) -> NDArray[np.float32]:
    """Features [rows, width, D] for an image's pixels, bilinear between its patches' centres.

    Args:
        patches: [h, w, D] the features of patches that tile the image evenly.
        height, width: The image's size, in pixels.
        rows: The rows of pixels that are wanted, so that a large image can be done in bands.
    """

    def weights(pixels: int, count: int) -> NDArray[np.float32]:
        position = np.clip((np.arange(pixels) + 0.5) * count / pixels - 0.5, 0, count - 1)
        return np.asarray((1 - np.abs(position[:, None] - np.arange(count))).clip(0), np.float32)

    tall = np.tensordot(weights(height, patches.shape[0])[rows], patches, 1)
    return np.asarray(weights(width, patches.shape[1]) @ tall)


def _is_whole(values: NDArray[np.float32]) -> bool:
    """Whether all `values` are whole numbers, but for rounding."""
    return bool(np.abs(values - values.round()).max() < 1e-3)
