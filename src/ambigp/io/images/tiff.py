"""TIFF files at their full depth: any number of channels and slices, ImageJ's and OME's too."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ambigp.arrays import Flags
from ambigp.io.messages import inform, note, plural

MAX_VALUES = 2**29
"""In one file: pixels × slices × channels, which is 2 GiB in single precision."""

_PLAIN = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE
_ALPHA = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA
_UNNAMED = "QI"  # tifffile's letters for "other" and "sequence"
_LOST_PAGES = re.compile("TiffPages|missing|corrupted|failed to reshape")
_METRES = {"pm": 1e-12, "\u00c5": 1e-10, "nm": 1e-9, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
_METRES |= dict.fromkeys(("\u00b5m", "\u03bcm", r"\u00B5m", "um", "micron", "microns"), 1e-6)


class Stack(NamedTuple):
    """The pixels of a file of any format, as they are stored, and what its header says of them.

    Attributes:
        values: [slices, H, W, channels], in the file's own type.
        alpha: Whether the file calls its last channel alpha.
        palette: The colours [N, 3] that the values index, if they do.
        has_named_axes: Whether the file says which of its axes are slices and which are channels.
        inverted: Whether the values are the `negative` of those stored, as zero is shown white.
        has_lut: Whether the palette is ImageJ's look-up table, which only tints the display.
        no_data: Shaped like the values: where they are the file's declared no-data value.
        spacing: The distance between two slices in widths of a pixel, if the file gives it.
    """

    values: NDArray[Any]
    alpha: bool = False
    palette: NDArray[np.uint8] | None = None
    has_named_axes: bool = True
    inverted: bool = False
    has_lut: bool = False
    no_data: Flags | None = None
    spacing: float | None = None


def read_tiff(path: Path) -> Stack | None:
    """The file's image at full resolution, upright; None if its colours are CMYK or the like."""
    with _refusing_lost_pages(), tifffile.TiffFile(path) as file:
        parts = _full_resolution(file, path)
        first, *later_parts = parts
        page = first.keyframe
        is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        if page.photometric not in _PLAIN and not is_jpeg:
            if later_parts or len(first.pages) > 1:
                raise ValueError("a stack must be grey or RGB, not CMYK or another colour space")
            return None
        if (size := len(parts) * math.prod(first.shape)) > MAX_VALUES:
            raise ValueError(
                f"it holds {size:,} values, and the limit is {MAX_VALUES:,}; cut it into tiles"
            )
        if later_parts:
            values, axes = np.stack([part.asarray() for part in parts]), "I" + first.axes
        else:
            values, axes = first.asarray(), first.axes
        orientation = page.tags.valueof("Orientation", 1)
        colormap = page.colormap if page.photometric == PHOTOMETRIC.PALETTE else None
        spacing = _slice_spacing(file, path) if "Z" in axes else None
        declared, has_lut = page.tags.valueof("GDAL_NODATA"), file.is_imagej
    values = upright(_arranged(values, axes, path), orientation)
    no_data = None if declared is None else _equal_to(values, float(declared.replace(",", ".")))
    if inverted := page.photometric == PHOTOMETRIC.MINISWHITE:
        values = negative(values)
    palette = None
    if colormap is not None:  # of 16 bits, though some programs write 8
        palette = (colormap.T >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)
        palette = np.pad(palette, ((0, max(256 - len(palette), 0)), (0, 0)))
    alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA and "C" not in axes
    # Writing a bare array, tifffile may call its first axis channels, though it holds slices.
    has_named_axes = not set(axes) & set(_UNNAMED) and axes not in ("SYX", "CYX")
    return Stack(values, alpha, palette, has_named_axes, inverted, has_lut, no_data, spacing)


def negative(values: NDArray[Any]) -> NDArray[Any]:
    """The values with light and dark exchanged. Doing it twice changes nothing."""
    return -values if values.dtype.kind == "f" else ~values


def _equal_to(values: NDArray[Any], declared: float) -> Flags | None:
    """Where `values` hold a number that a header wrote as text; None if they never do."""
    if math.isnan(declared):
        equal = np.isnan(values)
    elif values.dtype.kind == "f":  # the text may have fewer digits than the number
        equal = np.isclose(values, np.float64(declared), rtol=2e-6, atol=0)
    else:
        equal = values == declared
    return equal if equal.any() else None


@contextmanager
def _refusing_lost_pages() -> Iterator[None]:
    """tifffile only logs that pages are lost, and gives the others as if they were all."""
    logged: list[logging.LogRecord] = []

    def keep(record: logging.LogRecord) -> bool:
        logged.append(record)
        return False

    tifffile.logger().addFilter(keep)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(keep)
    if any(_LOST_PAGES.search(record.getMessage()) for record in logged):
        raise ValueError("some of its pages are missing; it may have been cut short")


def _full_resolution(file: tifffile.TiffFile, path: Path) -> list[tifffile.TiffPageSeries]:
    """The largest series, without its overviews; or several, if it was written a page at a time."""
    full_size = [series for series in file.series if not series.keyframe.is_reduced] or file.series
    if not full_size:
        raise ValueError("it holds no image")
    largest = max(
        full_size, key=lambda series: series.keyframe.imagelength * series.keyframe.imagewidth
    )
    same_shape = [series for series in full_size if series.keyframe.shape == largest.keyframe.shape]
    if len(same_shape) > 1 and (
        file.is_ome or any(series.shape != series.keyframe.shape for series in same_shape)
    ):
        raise ValueError(f"it holds {len(same_shape)} separate images; save each as its own file")
    if num_skipped := len(full_size) - len(same_shape):
        note(str(path), f"read its largest image, and skipped {plural(num_skipped, 'other')}")
    return same_shape


def _arranged[T: np.generic](values: NDArray[T], axes: str, path: Path) -> NDArray[T]:
    """An array whose `axes` have tifffile's letters, as [slices, H, W, channels]."""
    extra_axes = [i for i, axis in enumerate(axes) if axis not in "YX" and values.shape[i] > 1]
    channels = [i for i in extra_axes if axes[i] in "CSE"]
    slices = [i for i in extra_axes if i not in channels]
    if len(slices) == 2 and not channels and all(axes[i] in _UNNAMED for i in slices):
        channels = [slices.pop()]
    if len(slices) > 1:
        description = " and ".join(f"{values.shape[i]} along {axes[i]}" for i in slices)
        raise ValueError(f"it has {description}; save each time point or position as its own file")
    if slices and axes[slices[0]] == "T":
        inform(str(path), f"took its {values.shape[slices[0]]} time points for slices")
    order = [*slices, axes.index("Y"), axes.index("X"), *channels]
    moved = np.moveaxis(values, order, range(len(order)))
    height, width = moved.shape[len(slices) :][:2]
    return moved.reshape(-1, height, width, math.prod(values.shape[i] for i in channels))


def upright[T: np.generic](values: NDArray[T], orientation: int) -> NDArray[T]:
    """Undo, in [slices, H, W, C], the turn or mirroring that the tag Orientation describes."""
    values = values.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else values
    values = values[:, ::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, :, ::-1] if orientation in (2, 3, 6, 7) else values


class _Length(NamedTuple):
    size: float
    unit: str


def _slice_spacing(file: tifffile.TiffFile, path: Path) -> float | None:
    """The distance between two slices in widths of a pixel; None if the header does not say."""
    lengths = _ome_voxel(file) if file.is_ome else _imagej_voxel(file)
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


def _imagej_voxel(file: tifffile.TiffFile) -> tuple[_Length, _Length] | None:
    """A voxel's depth and width. ImageJ leaves out a spacing of one unit."""
    header = file.imagej_metadata or {}
    if "spacing" not in header and "unit" not in header:
        return None
    pixels, units = file.pages.first.tags.valueof("XResolution", (1, 1))
    unit = str(header.get("unit", "pixel"))
    depth = _Length(float(header.get("spacing", 1.0)), str(header.get("zunit", unit)))
    return depth, _Length(units / pixels if pixels else 0.0, unit)


def _ome_voxel(file: tifffile.TiffFile) -> tuple[_Length, _Length] | None:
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
