"""Read one image or mask file, however it was saved, and write pictures."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from ambigp.arrays import Flags
from ambigp.io.atomic import atomic_write
from ambigp.io.images.arrays import as_image, as_mask
from ambigp.io.images.gaps import filled
from ambigp.io.images.loading import load_array, load_stack
from ambigp.io.images.tiff import Stack, negative
from ambigp.io.messages import inform, note
from ambigp.models.crf.maps import UNKNOWN

type MaskKind = Literal["indexed", "grey", "colour"]
type ShapeTest = Callable[[tuple[int, ...]], bool]
"""Whether an image of this shape, [H, W, C] or [Z, H, W, C], is what the caller expects."""

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".npy")
MAX_CLASSES = 64
# Compression leaves few stray values in a small or simple mask, so JPEG gets less room.
MAX_JPEG_CLASSES = 4
GREY_TO_COLOUR = 0x010101
_FEWEST_SMOOTHED = 5  # values: two classes, and more blends than that
_USUAL_VOIDS = 255, 65535  # which stand beside class numbers, for unlabelled pixels
_RAMP = np.arange(256)[:, None].repeat(3, axis=1)


class Picture(NamedTuple):
    """An image as it was read.

    Attributes:
        values: [H, W, C], or [Z, H, W, C] for a stack.
        missing: [H, W] or [Z, H, W], if some pixels hold no data. Their `values` are those of
            the nearest pixel that does.
        spacing: The distance between two slices in widths of a pixel, if the file gives it.
    """

    values: NDArray[np.float32]
    missing: Flags | None = None
    spacing: float | None = None


class StoredMask(NamedTuple):
    """A mask as it was stored.

    Attributes:
        values: [H, W] or [Z, H, W] palette indices, grey levels or colours 0xRRGGBB; -1 where
            transparent, or declared to hold no data.
        used: the distinct values, without -1.
        palette: the colours of an indexed mask.
    """

    path: Path
    kind: MaskKind
    values: NDArray[np.int32]
    used: tuple[int, ...]
    palette: tuple[int, ...] = ()


def read_image(path: str | os.PathLike[str], *shape_tests: ShapeTest) -> NDArray[np.float32]:
    """The values of `read_picture`: [H, W, C], or [Z, H, W, C] for a stack."""
    return read_picture(path, *shape_tests).values


def read_picture(path: str | os.PathLike[str], *shape_tests: ShapeTest) -> Picture:
    """A PNG, JPEG or TIFF picture at its full depth, upright and without alpha, or a .npy map.

    Args:
        path: The file.
        shape_tests: A file that does not say if an axis holds slices or channels can be read in
            several ways. The first test that one of those readings passes chooses it. If there is
            none, the likeliest reading is taken.
    """
    path = Path(path)
    stack = None if is_array_file(path) else load_stack(path)
    readings = list(_picture_readings(stack, path) if stack else _array_readings(path))
    fitting = (reading for test in shape_tests for reading in readings if test(reading.shape))
    values = next(fitting, readings[0])
    missing = None
    if isinstance(values, np.ma.MaskedArray):
        values, missing = filled(values.data, str(path), np.ma.getmaskarray(values))
    image = as_image(values, str(path), volume=values.ndim == 4)
    if missing is None:
        image, missing = filled(image, str(path))
    return Picture(image, missing, stack.spacing if stack else None)


def read_mask(path: Path) -> StoredMask:
    """An indexed, grey or colour mask, a stack of them, or a .npy label map."""
    if is_array_file(path):
        mask = StoredMask(path, "grey", as_mask(load_array(path), str(path)), ())
    else:
        mask = _mask_of(load_stack(path), path)
    used = tuple(value for value in np.unique(mask.values).tolist() if value != UNKNOWN)
    is_jpeg = path.suffix.lower() in (".jpg", ".jpeg")
    if len(used) > (MAX_JPEG_CLASSES if is_jpeg else MAX_CLASSES):
        raise ValueError(
            f"{path} has {len(used)} different values, where a mask has one per class; JPEG "
            "compression, smooth resizing or a soft brush does this, so export a mask with hard "
            "edges as PNG"
        )
    if _is_smoothed(mask, used):
        raise ValueError(
            f"{path} has {len(used)} different values, most of them only on thin lines between "
            "others, as smooth resizing or a soft brush leaves; export a mask with hard edges, or "
            "if those lines are classes, number the classes from 0 or save them with a palette"
        )
    return mask._replace(used=used)


def write_png(path: str | os.PathLike[str], picture: Image.Image) -> None:
    """Save a picture, whole or not at all."""
    with atomic_write(path) as stream:
        picture.save(stream, format="PNG")


def write_tiff(path: str | os.PathLike[str], values: NDArray[np.number], **options: Any) -> None:
    """Save grey values [H, W] or [Z, H, W], whole or not at all; `options` are tifffile's."""
    with atomic_write(path) as stream:
        tifffile.imwrite(stream, values, **{"photometric": "minisblack", **options})


def is_array_file(path: Path) -> bool:
    """Whether the file holds a NumPy array, not a picture."""
    return path.suffix.lower() == ".npy"


def pack(rgb: NDArray[np.integer]) -> NDArray[np.int32]:
    """Colours [..., 3] as integers 0xRRGGBB."""
    red, green, blue = np.moveaxis(rgb[..., :3].astype(np.int32), -1, 0)
    return np.asarray(red << 16 | green << 8 | blue)


def unpack(colours: NDArray[np.integer]) -> NDArray[np.uint8]:
    """Integers 0xRRGGBB as colours [..., 3]."""
    return np.stack([(colours >> bits).astype(np.uint8) for bits in (16, 8, 0)], axis=-1)


def _array_readings(path: Path) -> Iterator[NDArray[Any]]:
    """The ways to read a .npy file: as a map of features, and else as a grey volume."""
    array = load_array(path)
    yield array[..., None] if array.ndim == 2 else array
    if array.ndim == 3:
        yield array[..., None]


def _picture_readings(stack: Stack, path: Path) -> Iterator[NDArray[Any]]:
    """The ways to read a file as [H, W, C] or [Z, H, W, C], the likeliest first.

    They are masked arrays if the file declares that some values are no data.
    """
    values, alpha = stack.values, stack.alpha
    if stack.palette is not None:
        values, alpha = stack.palette[values[..., 0].astype(np.intp)], False
    if stack.no_data is not None:
        values = np.ma.masked_array(values, np.broadcast_to(stack.no_data, values.shape))
    # Programs also call a fourth channel of measurements alpha, so look at what it holds.
    choices = [values[..., :-1], values] if alpha else [values]
    if alpha and not _is_transparency(np.asarray(values[..., -1])):
        if path.suffix.lower() == ".png":
            note(str(path.parent), "dropped the alpha of a PNG; TIFF keeps a fourth channel")
        else:
            choices.reverse()
    for channel_choice in choices:
        yield channel_choice[0] if len(channel_choice) == 1 else channel_choice
    if stack.has_named_axes:
        return
    slices, _, _, channels = values.shape
    if channels == 1:
        yield np.moveaxis(values[..., 0], 0, -1)  # the pages are channels
        yield values[..., 0]  # the pages are the rows of an array [H, W, C]
    elif slices == 1:
        yield np.moveaxis(values[0], -1, 0)[..., None]
    else:
        yield np.moveaxis(values, -1, 1)  # an array [Z, H, W, C]
        yield values.swapaxes(0, -1)


def _is_transparency(channel: NDArray[Any]) -> bool:
    """Whether a channel is opaque in places, and nearly everywhere either opaque or clear."""
    opaque = channel == (np.iinfo(channel.dtype).max if channel.dtype.kind in "iu" else 1)
    return bool(opaque.any() and np.mean(opaque | (channel == 0)) > 0.9)


def _mask_of(stack: Stack, path: Path) -> StoredMask:
    """The values that a mask stores, however they are displayed. `used` is left empty."""
    values, alpha, palette = stack.values, stack.alpha, stack.palette
    values = negative(values) if stack.inverted else values
    no_data = np.zeros(values.shape, bool) if stack.no_data is None else stack.no_data
    if stack.has_lut or (palette is not None and _is_ramp(palette)):
        palette = None
    if not stack.has_named_axes and len(values) == 1 and not _are_colours(values):
        # What looked like the channels of one slice are a few slices.
        values, no_data, alpha = values.swapaxes(0, -1), no_data.swapaxes(0, -1), False
    values = 255 * values.astype(np.uint8) if values.dtype == bool else values
    values, no_data = (values[0], no_data[0]) if len(values) == 1 else (values, no_data)
    visible = np.asarray(~no_data.all(axis=-1))
    if not visible.all():
        inform(str(path), "its declared no-data value means unlabelled")
        values = np.where(visible[..., None], values, 0)
    if alpha:
        visible &= values[..., -1] > 0
        values = values[..., :-1]
    if values.shape[-1] not in (1, 3):
        raise ValueError(f"{path} has {values.shape[-1]} channels; a mask is grey or RGB")
    kind: MaskKind = "grey" if palette is None else "indexed"
    if np.ptp(values, axis=-1)[visible].any():
        eight_bit = values // 257 if values.max() > 255 else values
        kind, values = "colour", pack(eight_bit)[..., None]
    labels = np.where(visible, as_mask(values[..., :1], str(path)), UNKNOWN)
    return StoredMask(
        path, kind, labels, (), () if palette is None else tuple(pack(palette).tolist())
    )


def _is_smoothed(mask: StoredMask, used: tuple[int, ...]) -> bool:
    """Whether most of a mask's `used` values are blends of others, on the outlines of its regions.

    A value is a blend if most of its pixels lie between a lower neighbour and a higher one. Masks
    of class numbers are exempt, since thin layers may well be numbered in order.
    """
    are_numbers = all(value < MAX_CLASSES or value in _USUAL_VOIDS for value in used)
    if mask.kind == "indexed" or len(used) < _FEWEST_SMOOTHED or are_numbers:
        return False
    is_between = np.zeros(mask.values.shape, bool)
    for axis in -2, -1:
        steps = np.sign(np.diff(mask.values.swapaxes(0, axis), axis=0))
        is_between.swapaxes(0, axis)[1:-1] |= steps[:-1] * steps[1:] > 0
    candidates = np.unique(mask.values[is_between])
    num_blends = sum(is_between[mask.values == value].mean() > 0.5 for value in candidates)
    return bool(2 * num_blends > len(used))


def _is_ramp(palette: NDArray[np.uint8]) -> bool:
    """Whether a palette only shows its indices as grey levels, rising or falling."""
    return np.array_equal(palette, _RAMP) or np.array_equal(palette, _RAMP[::-1])


def _are_colours(planes: NDArray[Any]) -> bool:
    """Whether a mask's planes [1, H, W, C] are its colours; they might also be a few slices."""
    if planes.shape[-1] not in (3, 4):
        return bool(planes.shape[-1] == 1)
    return bool(planes.max() >= MAX_CLASSES or not np.ptp(planes, axis=-1).any())
