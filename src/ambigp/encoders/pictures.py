"""Bring an image to the colours and the size that a pretrained model expects."""

import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ambigp.io.images.arrays import as_image
from ambigp.io.images.formats import read_image
from ambigp.io.messages import note

type Picture = ArrayLike | Image.Image | str | os.PathLike[str]


def as_rgb(image: Picture, name: str) -> NDArray[np.float32]:
    """An array, a Pillow image or a file as [H, W, 3] in [0, 1].

    Eight-bit values and arrays of floats in [0, 1] keep their brightness. Deeper images seldom
    fill the range of their type, so each is stretched from its own least to its greatest value.
    """
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA").convert("RGB")
    if isinstance(image, str | os.PathLike):
        name, values, given_floats = os.fspath(image), read_image(Path(image)), False
    else:
        values, given_floats = (
            as_image(np.asarray(image), name),
            np.asarray(image).dtype.kind == "f",
        )
    if values.shape[-1] not in (1, 3):
        raise ValueError(
            f"{name} has {values.shape[-1]} channels, but a pretrained model takes grey or RGB "
            "images [H, W, 3]; choose one channel or three"
        )
    low, high = values.min(), values.max()
    if low >= 0 and 1 < high <= 255 and _is_whole(values):
        values = values / np.float32(255)
    elif not (low >= 0 and high <= 1 and (given_floats or _is_whole(values * 255))):
        note("images", "stretched those of more than 8 bits, each to its own range of values")
        values = (values - low) / (high - low or 1)
    return np.broadcast_to(values, (*values.shape[:2], 3))


def grid_for(shape: tuple[int, ...], size: int, patch: int) -> tuple[int, int]:
    """The rows and columns of patches that cover about size² pixels, in the image's proportions."""
    stretch = np.clip(math.sqrt(shape[0] / shape[1]), 1 / 4, 4)
    return max(1, round(size * stretch / patch)), max(1, round(size / stretch / patch))


def resized(image: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    """An image [H, W, C] as [C, height, width], by Pillow's antialiased bicubic filter."""
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(image, -1, 0))
    return np.array([plane.resize((width, height), Image.Resampling.BICUBIC) for plane in planes])


def interpolated(
    patches: NDArray[np.float32], height: int, width: int, rows: slice = slice(None)
) -> NDArray[np.float32]:
    """Values at the patches' centres [h, w, D] at the pixels [rows, width, D], bilinearly."""

    def weights(pixels: int, count: int) -> NDArray[np.float32]:
        position = np.clip((np.arange(pixels) + 0.5) * count / pixels - 0.5, 0, count - 1)
        return np.asarray((1 - np.abs(position[:, None] - np.arange(count))).clip(0), np.float32)

    tall = np.tensordot(weights(height, patches.shape[0])[rows], patches, 1)
    return np.asarray(weights(width, patches.shape[1]) @ tall)


def _is_whole(values: NDArray[np.float32]) -> bool:
    return bool(np.abs(values - values.round()).max() < 1e-3)
