"""Bring images and label maps held in memory into one form, or say what is wrong with them."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.checks import as_list, as_real

type Stack = ArrayLike | Sequence[ArrayLike]


def as_image(image: ArrayLike, name: str = "the image") -> NDArray[np.float32]:
    """One image [H, W] or [H, W, C] as float32 [H, W, C].

    Unsigned 8-bit and 16-bit values are scaled to [0, 1]; all others are kept as they are.
    """
    array = as_real(image, name)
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
    items = as_list(images, "images")
    names = names or [f"image {i}" for i in range(len(items))]
    arrays = [as_image(item, name) for item, name in zip(items, names, strict=True)]
    channels = channels or max(array.shape[-1] for array in arrays)
    return [_with_channels(a, channels, name) for a, name in zip(arrays, names, strict=True)]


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
