"""How far apart the slices of a TIFF stack are, as ImageJ's or OME's header gives it."""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import tifffile

from ambigp.io.messages import inform, note

_METRES = {"pm": 1e-12, "\u00c5": 1e-10, "nm": 1e-9, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
_METRES |= dict.fromkeys(("\u00b5m", "\u03bcm", r"\u00B5m", "um", "micron", "microns"), 1e-6)


class _Length(NamedTuple):
    size: float
    unit: str


def slice_spacing(file: tifffile.TiffFile, path: Path) -> float | None:
    """The distance between two slices in widths of a pixel; None if the header does not say."""
    lengths = _from_ome(file) if file.is_ome else _from_imagej(file)
    if lengths is None:
        return None
    depth, width = lengths
    ratio = abs(depth.size) / width.size if width.size else math.nan
    if depth.unit != width.unit:
        ratio *= _METRES.get(depth.unit, math.nan) / _METRES.get(width.unit, math.nan)
    if not 0 < ratio < math.inf:
        note(
            str(path),
            f"cannot compare its slices' spacing of {depth.size:g} {depth.unit} with its pixels' "
            f"width of {width.size:g} {width.unit}; give the ratio as --spacing",
        )
        return None
    inform(str(path), f"its header gives a slice spacing of {ratio:.3g}, in widths of a pixel")
    return ratio


def _from_imagej(file: tifffile.TiffFile) -> tuple[_Length, _Length] | None:
    """A voxel's depth and width. ImageJ leaves out a spacing of one unit."""
    header = file.imagej_metadata or {}
    if "spacing" not in header and "unit" not in header:
        return None
    pixels, units = file.pages.first.tags.valueof("XResolution", (1, 1))
    unit = str(header.get("unit", "pixel"))
    depth = _Length(float(header.get("spacing", 1.0)), str(header.get("zunit", unit)))
    return depth, _Length(units / pixels if pixels else 0.0, unit)


def _from_ome(file: tifffile.TiffFile) -> tuple[_Length, _Length] | None:
    """A voxel's depth and width, in the file's widest image."""
    images = ElementTree.fromstring(file.ome_metadata or "").iterfind(".//{*}Pixels")
    header = max((image.attrib for image in images), key=lambda sizes: int(sizes["SizeX"]))
    if "PhysicalSizeZ" not in header or "PhysicalSizeX" not in header:
        return None
    depth, width = (
        _Length(float(header[name]), header.get(f"{name}Unit", "\u00b5m"))
        for name in ("PhysicalSizeZ", "PhysicalSizeX")
    )
    return depth, width
