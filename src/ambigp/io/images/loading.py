"""From the bytes of a picture or an array to its pixels, or to an error that names the file."""

import struct
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tifffile import TiffFileError

from ambigp.io.images.tiff import Stack, read_tiff, upright
from ambigp.io.messages import inform

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP")
_TIFF_STARTS = b"II", b"MM"
_PNG_DEPTH = 24  # the byte of the header that gives the bits of a channel
_DAMAGE = OSError, SyntaxError, ValueError, RuntimeError, LookupError, struct.error


def load_stack(path: Path) -> Stack:
    """Decode a PNG, JPEG or TIFF file. Its contents decide the format, and not its suffix."""
    try:
        with path.open("rb") as stream:
            header = stream.read(_PNG_DEPTH + 1)
        stack = read_tiff(path) if header.startswith(_TIFF_STARTS) else None
        return stack or _by_pillow(path, header)
    except UnidentifiedImageError:
        raise ValueError(f"cannot read {path}: not a PNG, JPEG or TIFF of a known kind") from None
    except (*_DAMAGE, TiffFileError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def load_array(path: Path) -> NDArray[Any]:
    """A .npy file of real numbers."""
    try:
        with path.open("rb") as stream:
            array: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path} as a NumPy array: {error}") from error
    if array.dtype.kind not in "buif":
        raise ValueError(f"{path} must hold real numbers, not {array.dtype}")
    return array


def _by_pillow(path: Path, header: bytes) -> Stack:
    """Decode a picture of one slice, upright. `header` holds the first bytes of its file."""
    # Given a path, Pillow memory-maps a raw TIFF, and scrambles one that is to be rotated.
    with path.open("rb") as stream, Image.open(stream, formats=_FORMATS) as opened:
        if opened.format == "PNG" and header[_PNG_DEPTH] == 16 and opened.mode.startswith("RGB"):
            values = imagecodecs.png_decode(path.read_bytes())[None]  # Pillow would keep 8 bits
            orientation = opened.getexif().get(ExifTags.Base.Orientation, 1)
            return Stack(upright(values, orientation), alpha=values.shape[-1] in (2, 4))
        if opened.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
            inform(str(path.parent), "turned pictures upright, as their EXIF tags say")
        picture = ImageOps.exif_transpose(opened)
    if picture.mode.startswith("I"):
        return Stack(np.asarray(picture)[None, ..., None])
    has_alpha = picture.has_transparency_data
    if picture.mode == "P":
        palette = np.reshape(picture.getpalette() or [], (-1, 3)).astype(np.uint8)
        values = np.dstack([np.asarray(picture), np.asarray(picture.convert("RGBA"))[..., 3]])
        return Stack(values[None], True, np.pad(palette, ((0, 256 - len(palette)), (0, 0))))
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    values = np.asarray(picture.convert(f"{mode}A" if has_alpha else mode))
    return Stack(np.atleast_3d(values)[None], has_alpha)
