"""Features of small objects, of wider surroundings, and of the neighbouring slices of a volume."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ambigp.estimators.segment.features.filters import (
    ACROSS,
    DOWN,
    TRUNCATE,
    Maps,
    ValueRange,
    blur,
    colour_space,
    curvature,
    slope,
)

_OFFSET = 8  # rows
_MOST_SLICES = 24  # that a blur reaches on either side


def outlines(lightness: Maps, spread: Maps) -> Iterator[Maps]:
    """Where the `lightness` [1, H, W] lies between its extremes nearby, and its curvatures.

    People draw an object's outline about half-way between its level and its background's.
    """
    for sigma, width in (0, 3), (0.7, 7), (1, 15):
        blurred = blur(lightness, sigma)
        low, high = (
            blur(extreme(blurred, width, axes=(DOWN, ACROSS)), width / 4)
            for extreme in (ndimage.minimum_filter, ndimage.maximum_filter)
        )
        yield np.asarray((blurred - (low + high) / 2) / (high - low + 0.3 * spread), np.float32)
    for sigma in 1, 2:
        yield from _curvatures(blur(lightness, sigma) * np.float32(4 * sigma**2) / spread)


def relief(lightness: Maps, spread: Maps) -> Iterator[Maps]:
    """The steepness of the `lightness` [1, H, W] at four scales, and its curvatures at two.

    All are taken after a blur and relative to the image's `spread`, so noise and brightness
    change them little.
    """
    for sigma in 1, 2, 3.5, 7:
        blurred = blur(lightness, sigma) / spread
        steepness = np.sqrt(slope(blurred, DOWN) ** 2 + slope(blurred, ACROSS) ** 2)
        yield np.log(sigma * steepness + 0.02)
        if sigma > 2:
            yield from _curvatures(blurred * np.float32(4 * sigma**2))


def _curvatures(blurred: Maps) -> tuple[Maps, Maps]:
    """The greater and the lesser eigenvalue of the Hessian of [1, H, W], compressed."""
    down, across = curvature(blurred, DOWN), curvature(blurred, ACROSS)
    mean, half_difference = (down + across) / 2, (down - across) / 2
    radius = np.sqrt(half_difference**2 + slope(slope(blurred, DOWN), ACROSS) ** 2)
    return np.arcsinh(mean + radius), np.arcsinh(mean - radius)


def surroundings(colour: Maps, texture: Maps) -> Iterator[Maps]:
    """The texture over a wide area, the colours' variance, and how they change above and below."""
    yield blur(texture, 8)
    mean = blur(colour, 3)
    yield np.log(np.maximum(blur(colour**2, 3) - mean**2, 0) + 0.003)
    appearance = np.concatenate([mean[:2], blur(texture[:1], 3)])
    rows = np.arange(colour.shape[DOWN])
    for offset in -_OFFSET, _OFFSET:
        yield appearance.take(rows + offset, DOWN, mode="clip") - appearance


def across_slices(
    volume: NDArray[np.float32], z: int, value_range: ValueRange, spacing: float = 1.0
) -> Maps:
    """Features [2 C + 2, H, W] of one slice of a volume, from the slices around it.

    They are the colours under two blurs in three dimensions, and the lesser and the greater
    lightness of a slice before and a slice after.

    Args:
        volume: [Z, H, W, C].
        z: The number of the slice.
        value_range: The values of black and white.
        spacing: The distance between slices in widths of a pixel, the unit of the blurs' depths.
    """
    maps = []
    for sigma in 1, 2.5:
        reach = min(round(TRUNCATE * sigma / spacing), _MOST_SLICES)
        steps = np.arange(-reach, reach + 1)
        weights = np.exp(-0.5 * (steps * spacing / sigma) ** 2, dtype=np.float32)
        mean = np.tensordot(weights / weights.sum(), volume.take(z + steps, 0, mode="clip"), 1)
        maps.append(blur(colour_space(mean, value_range)[1], 0.7 * sigma))
    step = max(round(1 / spacing), 1)
    before, after = (
        blur(colour_space(plane, value_range)[1][:1], 1)
        for plane in volume.take([z - step, z + step], 0, mode="clip")
    )
    return np.concatenate([*maps, np.minimum(before, after), np.maximum(before, after)])
