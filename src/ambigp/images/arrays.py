"""Bring images and label maps held in memory into one form, or say what is wrong with them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Stack = ArrayLike | Sequence[ArrayLike]

UNKNOWN = -1


def as_image(image: ArrayLike, name: str = "the image") -> NDArray[np.float32]:
    """One image [H, W] or [H, W, C] as float32 [H, W, C].

    Unsigned 8-bit and 16-bit values are scaled to [0, 1]; all others are kept as they are.
    """
    array = _numeric(image, name)
    if array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}; expected [H, W] or [H, W, C], not empty")
    with np.errstate(over="ignore"):
        values = np.atleast_3d(array).astype(np.float32, copy=False)
    if array.dtype.kind == "u" and array.itemsize <= 2:
        values /= np.iinfo(array.dtype).max
    if not np.isfinite(values).all():
        row, column, _ = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"{name} has a NaN or infinite value at row {row}, column {column}")
    return values


def as_images(
    images: Stack, channels: int | None = None, names: Sequence[str] | None = None
) -> list[NDArray[np.float32]]:
    """Images [N, H, W], [N, H, W, C] or a list of any sizes, as a list of float32 [H, W, C].

    Args:
        channels: the C that a fitted model expects; by default the most that any image has.
            Grey and colour images are converted to each other as needed.
        names: what to call each image in messages.
    """
    shape = getattr(images, "shape", None)
    if shape and (len(shape) == 2 or (len(shape) == 3 and shape[-1] == channels != 1)):
        raise ValueError(f"images has shape {shape}, which looks like one image; pass [image]")
    items = _items(images, "images")
    names = names or [f"image {i}" for i in range(len(items))]
    arrays = [as_image(item, name) for item, name in zip(items, names, strict=True)]
    channels = channels or max(array.shape[-1] for array in arrays)
    return [_with_channels(a, channels, name) for a, name in zip(arrays, names, strict=True)]


def as_labels(labels: Stack, images: Sequence[NDArray[np.float32]]) -> list[NDArray[np.int32]]:
    """Label maps [N, H, W], or a list of them, checked against the images; -1 is unknown."""
    if len(getattr(labels, "shape", ())) == 2:
        raise ValueError("labels is a single map [H, W]; pass [image] and [labels]")
    items = _items(labels, "labels")
    if len(items) != len(images):
        raise ValueError(f"there are {len(images)} images but {len(items)} label maps")
    maps = [as_label_map(item, f"label map {i}") for i, item in enumerate(items)]
    for i, (label_map, image) in enumerate(zip(maps, images, strict=True)):
        if label_map.shape != image.shape[:2]:
            raise ValueError(
                f"label map {i} has shape {label_map.shape}, but its image has {image.shape[:2]}"
            )
    if all(label_map.max() == UNKNOWN for label_map in maps):
        raise ValueError("no pixel is labelled: every label is -1")
    return maps


def as_label_map(labels: ArrayLike, name: str) -> NDArray[np.int32]:
    """One label map [H, W] or [H, W, 1] of whole numbers, from -1 up, as int32 [H, W]."""
    array = _numeric(labels, name)
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.ndim != 2:
        raise ValueError(f"{name} has shape {array.shape}; expected one class per pixel, [H, W]")
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int32)
    wrong = (whole != array) | (whole < UNKNOWN)
    if wrong.any():
        raise ValueError(
            f"{name} holds {array[wrong][0]}; labels are whole numbers from 0, or -1 for unknown"
        )
    return whole


def _items(stack: Any, name: str) -> list[Any]:
    try:
        items = list(stack)
    except TypeError:
        items = None
    if items is None or isinstance(stack, str | bytes | dict):
        raise TypeError(f"{name} must be an array or a list of arrays, not {type(stack).__name__}")
    if not items:
        raise ValueError(f"{name} is empty")
    return items


def _numeric(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def _with_channels(image: NDArray[np.float32], channels: int, name: str) -> NDArray[np.float32]:
    found = image.shape[-1]
    if found == channels:
        return image
    if (found, channels) == (1, 3):
        return image.repeat(3, axis=-1)
    if (found, channels) == (3, 1):
        if np.ptp(image, axis=-1).any():
            warnings.warn(f"{name} is in colour, and was turned grey for this model", stacklevel=3)
        return np.asarray(image @ np.array([[0.299], [0.587], [0.114]]), np.float32)
    raise ValueError(f"{name} has {found} channels where {channels} are expected")
