"""Bring images and label maps held in memory into one form, or say what is wrong with them."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.checks import as_list, as_real
from ambigp.models.crf.maps import as_label_map

_AXES = "slice", "row", "column"


def as_image(
    image: ArrayLike, name: str = "the image", *, volume: bool = False
) -> NDArray[np.float32]:
    """One image [H, W] or [H, W, C] as float32 [H, W, C]; or a `volume` as [Z, H, W, C].

    Unsigned 8-bit and 16-bit values are scaled to [0, 1]; all others are kept as they are.
    """
    array, num_axes = as_real(image, name), 3 if volume else 2
    if array.ndim not in (num_axes, num_axes + 1) or array.size == 0:
        sides = "Z, H, W" if volume else "H, W"
        raise ValueError(
            f"{name} has shape {array.shape}; expected [{sides}] or [{sides}, C], not empty"
        )
    with np.errstate(over="ignore"):
        values = array.reshape(*array.shape[:num_axes], -1).astype(np.float32, "C", copy=False)
    if array.dtype.kind == "u" and array.itemsize <= 2:
        values /= np.iinfo(array.dtype).max
    if not np.isfinite(values).all():
        coordinates = zip(_AXES[-num_axes:], np.argwhere(~np.isfinite(values))[0], strict=False)
        place = ", ".join(f"{axis} {index}" for axis, index in coordinates)
        raise ValueError(f"{name} has a NaN or infinite value at {place}")
    return values


def as_images(
    images: object,
    channels: int | None = None,
    names: Sequence[str] | None = None,
    *,
    volumes: bool = False,
) -> list[NDArray[np.float32]]:
    """Images [N, H, W], [N, H, W, C] or a list of any sizes, as a list of float32 [H, W, C].

    Args:
        images: As the user gave them. Anything but arrays of numbers is refused.
        channels: The C that a fitted model expects; by default the most that any image has.
            Grey and colour images are converted to each other as needed.
        names: What to call each image in messages.
        volumes: Whether one with three axes is a grey volume [Z, H, W]. One with four axes is
            always a volume [Z, H, W, C].
    """
    shape, num_axes = list(getattr(images, "shape", ())), 3 if volumes else 2
    if len(shape) == 2 and shape[-1] == channels:
        sides = "slices, height, width" if volumes else "height, width"
        raise ValueError(
            f"images has shape {tuple(shape)}, which looks like a row for each pixel; reshape it "
            f"to [images, {sides}, channels]"
        )
    ends_in_channels = len(shape) == num_axes + 1 and shape[-1] == channels and channels != 1
    if len(shape) in (2, num_axes) or ends_in_channels:
        raise ValueError(
            f"images has shape {tuple(shape)}, which looks like one image; pass [image]"
        )
    items = as_list(images, "images")
    names = names or [f"image {i}" for i in range(len(items))]
    arrays = []
    for item, name in zip(items, names, strict=True):
        array = as_real(item, name)
        arrays.append(as_image(array, name, volume=array.ndim >= (3 if volumes else 4)))
    channels = channels or max(array.shape[-1] for array in arrays)
    return [
        _with_channels(array, channels, name) for array, name in zip(arrays, names, strict=True)
    ]


def as_mask(labels: ArrayLike, name: str) -> NDArray[np.int32]:
    """Whole numbers from -1 up, as [H, W] or [Z, H, W]. A last axis of length 1 is dropped."""
    array = as_real(labels, name)
    array = array[..., 0] if array.ndim > 2 and array.shape[-1] == 1 else array
    if array.ndim not in (2, 3):
        raise ValueError(f"{name} has shape {array.shape}; expected [H, W] or [Z, H, W]")
    return as_label_map(array.reshape(-1, array.shape[-1]), name).reshape(array.shape)


def _with_channels(image: NDArray[np.float32], channels: int, name: str) -> NDArray[np.float32]:
    """The `image` with so many `channels`. Only grey and RGB are converted to each other."""
    num_channels = image.shape[-1]
    if num_channels == channels:
        return image
    if (num_channels, channels) == (1, 3):
        return image.repeat(3, axis=-1)
    if (num_channels, channels) == (3, 1):
        if np.ptp(image, axis=-1).any():
            warnings.warn(f"{name} is in colour, and was turned grey for this model", stacklevel=3)
        return np.asarray(image @ np.array([[0.299], [0.587], [0.114]]), np.float32)
    raise ValueError(f"{name} has {num_channels} channels where {channels} are expected")
