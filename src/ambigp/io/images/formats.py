"""Read one image or mask file, however it was saved, and write pictures."""

import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ambigp.io.atomic import atomic_write
from ambigp.io.images.arrays import as_image
from ambigp.models.crf.maps import UNKNOWN, as_label_map

type MaskKind = Literal["indexed", "grey", "colour"]

FORMATS = ("PNG", "JPEG", "TIFF")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".npy")
MAX_CLASSES = 64
# Compression leaves few stray values in a small or simple mask, so JPEG gets less room.
MAX_JPEG_CLASSES = 4
GREY_TO_COLOUR = 0x010101


class Mask(NamedTuple):
    """A mask as it was stored.

    Attributes:
        values: [H, W] palette indices, grey levels or colours 0xRRGGBB; -1 where transparent.
        used: the distinct values, without -1.
        palette: the colours of an indexed mask.
    """

    path: Path
    kind: MaskKind
    values: NDArray[np.int32]
    used: tuple[int, ...]
    palette: tuple[int, ...] = ()


def read_image(path: str | os.PathLike[str]) -> NDArray[np.float32]:
    """A PNG, JPEG or TIFF picture, upright and without alpha, or a .npy map, as [H, W, C].

    Grey pictures keep 16 bits or floating point. Colour pictures are read at 8 bits per channel.
    """
    path = Path(path)
    if is_array_file(path):
        return as_image(_load_array(path), str(path))
    picture = _load_picture(path)
    if not _is_deep(picture):
        is_grey = picture.mode in ("1", "L", "LA")
        picture = picture.convert("L") if is_grey else picture.convert("RGBA").convert("RGB")
    return as_image(np.asarray(picture), str(path))


def read_mask(path: Path) -> Mask:
    """An indexed, grey or colour mask, or a .npy label map."""
    kind: MaskKind = "grey"
    palette: tuple[int, ...] = ()
    if is_array_file(path):
        values = as_label_map(_load_array(path), str(path))
    elif _is_deep(picture := _load_picture(path)):
        values = as_label_map(np.asarray(picture), str(path))
    else:
        rgba = np.asarray(picture.convert("RGBA"))
        visible = rgba[..., 3] > 0
        if picture.mode == "P":
            kind, values = "indexed", np.array(picture, np.int32)
            colours = pack(np.reshape(picture.getpalette() or [], (-1, 3)))
            palette = tuple(np.pad(colours, (0, 256 - len(colours))).tolist())
        elif np.ptp(rgba[..., :3], axis=-1)[visible].any():
            kind, values = "colour", pack(rgba)
        else:
            values = rgba[..., 0].astype(np.int32)
        values[~visible] = UNKNOWN

    used = tuple(value for value in np.unique(values).tolist() if value != UNKNOWN)
    is_jpeg = path.suffix.lower() in (".jpg", ".jpeg")
    if len(used) > (MAX_JPEG_CLASSES if is_jpeg else MAX_CLASSES):
        raise ValueError(
            f"{path} has {len(used)} different values, where a mask has one per class; JPEG "
            "compression or smooth resizing does this, so export the original mask as PNG"
        )
    return Mask(path, kind, values, used, palette)


def write_png(path: str | os.PathLike[str], picture: Image.Image) -> None:
    """Save a picture, whole or not at all."""
    with atomic_write(path) as stream:
        picture.save(stream, format="PNG")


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


def _is_deep(picture: Image.Image) -> bool:
    """Whether a picture is grey with more than 8 bits, which Pillow's conversions would clip."""
    return picture.mode.startswith(("I", "F"))


def _load_picture(path: Path) -> Image.Image:
    try:
        # Given a path, Pillow memory-maps a raw TIFF, and scrambles one that is to be rotated.
        with path.open("rb") as stream, Image.open(stream, formats=FORMATS) as picture:
            pages = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
            upright = ImageOps.exif_transpose(picture)
    except UnidentifiedImageError:
        raise ValueError(f"cannot read {path}: not a PNG, JPEG or TIFF of a known kind") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    if pages > 1:
        raise ValueError(f"{path} holds {pages} pages; save each as its own file")
    return upright


def _load_array(path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as stream:
            array: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path} as a NumPy array: {error}") from error
    if array.dtype.kind not in "buif":
        raise ValueError(f"{path} must hold real numbers, not {array.dtype}")
    return array
