"""TIFF files at their full depth: any number of channels and slices, ImageJ's and OME's too."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ambigp.io.images.spacing import slice_spacing
from ambigp.io.messages import inform, note, plural

MAX_VALUES = 2**29
"""In one file: pixels × slices × channels, which is 2 GiB in single precision."""

_PLAIN = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE
_ALPHA = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA
_UNNAMED = "QI"  # tifffile's letters for "other" and "sequence"
_LOST_PAGES = re.compile("TiffPages|missing|corrupted|failed to reshape")


class Stack(NamedTuple):
    """The pixels of a file.

    Attributes:
        values: [slices, H, W, channels], in the file's own type.
        alpha: Whether the file calls its last channel alpha.
        palette: The colours [N, 3] that the values index, if they do.
        named: Whether the file says which of its axes are slices and which are channels.
        inverted: Whether the values were turned over, since the file shows zero as white.
        has_lut: Whether the palette is ImageJ's look-up table, which only tints the display.
        no_data: Shaped like the values: where they are the file's declared no-data value.
        spacing: The distance between two slices in widths of a pixel, if the file gives it.
    """

    values: NDArray[Any]
    alpha: bool = False
    palette: NDArray[np.uint8] | None = None
    named: bool = True
    inverted: bool = False
    has_lut: bool = False
    no_data: NDArray[np.bool_] | None = None
    spacing: float | None = None


def read_tiff(path: Path) -> Stack | None:
    """The file's image at full resolution, upright; None if its colours are CMYK or the like."""
    with _refusing_lost_pages(), tifffile.TiffFile(path) as file:
        first, *later_parts = parts = _full_resolution(file, path)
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
        values = np.stack([part.asarray() for part in parts]) if later_parts else first.asarray()
        axes = "I" * bool(later_parts) + first.axes
        orientation = page.tags.valueof("Orientation", 1)
        palette: Any = page.colormap if page.photometric == PHOTOMETRIC.PALETTE else None
        spacing = slice_spacing(file, path) if "Z" in axes else None
        declared, has_lut = page.tags.valueof("GDAL_NODATA"), file.is_imagej
    values = upright(_arranged(values, axes, path), orientation)
    no_data = None if declared is None else _equal_to(values, float(declared.replace(",", ".")))
    if inverted := page.photometric == PHOTOMETRIC.MINISWHITE:
        values = turned_over(values)
    if palette is not None:  # of 16 bits, though some programs write 8
        palette = (palette.T >> (8 if palette.max() > 255 else 0)).astype(np.uint8)
        palette = np.pad(palette, ((0, max(256 - len(palette), 0)), (0, 0)))
    alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA and "C" not in axes
    # Writing a bare array, tifffile may call its first axis channels, though it holds slices.
    named = not set(axes) & set(_UNNAMED) and axes not in ("SYX", "CYX")
    return Stack(values, alpha, palette, named, inverted, has_lut, no_data, spacing)


def turned_over(values: NDArray[Any]) -> NDArray[Any]:
    """The values with light and dark exchanged. Doing it twice changes nothing."""
    return -values if values.dtype.kind == "f" else ~values


def _equal_to(values: NDArray[Any], declared: float) -> NDArray[np.bool_] | None:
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


def _arranged(values: NDArray[Any], axes: str, path: Path) -> NDArray[Any]:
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


def upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo, in [slices, H, W, C], the turn or mirroring that the tag Orientation describes."""
    values = values.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else values
    values = values[:, ::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, :, ::-1] if orientation in (2, 3, 6, 7) else values
