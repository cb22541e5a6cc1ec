"""Features that relate a pixel to its whole image, computed once on a thumbnail."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.segment.features.filters import (
    ACROSS,
    DOWN,
    Maps,
    ValueRange,
    blur,
    colour_space,
    log_slopes,
)

_THUMBNAIL_SIDE = 256


class Context(NamedTuple):
    """The mean and spread [C, 1, 1] of an image's colours, and coarse feature maps [9, h, w]."""

    mean: Maps
    spread: Maps
    maps: Maps

    @classmethod
    def of(cls, image: NDArray[np.float32], value_range: ValueRange) -> Self:
        """Compute the context of an image [H, W, C].

        The nine maps are the mean texture above a pixel, below it and along its row (two each), the
        share of its column's edges that lie above it, and how far its colour is from that of its
        row and from that of the bottom sixth of the image.
        """
        intensity, colour = colour_space(_thumbnail(image), value_range)
        smooth, texture = blur(colour, 1), log_slopes(intensity)
        height = colour.shape[DOWN]

        texture_above = _mean_from_top(texture)
        texture_below = _mean_from_top(texture[:, ::-1])[:, ::-1]
        texture_of_row = blur(texture.mean(ACROSS, keepdims=True), 1)
        edges = blur(np.exp(texture).sum(0, keepdims=True), 2, (ACROSS,)).cumsum(DOWN)
        share_of_edges_above = edges / edges[:, -1:]

        row_colour = smooth.mean(ACROSS, keepdims=True)
        ground_colour = colour[:, -max(height // 6, 1) :].mean((DOWN, ACROSS), keepdims=True)
        unlike_row = blur(np.square(smooth - row_colour).sum(0, keepdims=True), 2)
        unlike_ground = np.square(smooth - ground_colour).sum(0, keepdims=True)

        maps = [
            blur(texture_above, 2),
            blur(texture_below, 2),
            np.broadcast_to(texture_of_row, texture.shape),
            share_of_edges_above,
            np.log(unlike_row + 0.05),
            np.log(unlike_ground + 0.05),
        ]
        mean = colour.mean((DOWN, ACROSS), keepdims=True)
        spread = colour.std((DOWN, ACROSS), keepdims=True)
        return cls(mean, spread + 0.1, np.concatenate(maps))

    def enlarged(self, rows: slice, height: int, width: int) -> Maps:
        """The maps at some rows of the full H×W image, interpolated linearly."""
        maps = _interpolate(self.maps, np.arange(height)[rows], height, DOWN)
        return _interpolate(maps, np.arange(width), width, ACROSS)


def _mean_from_top(maps: Maps) -> Maps:
    """At each pixel, the mean of its column from the top row down to the pixel."""
    counts = np.arange(1, maps.shape[DOWN] + 1)[:, None]
    return np.asarray(maps.cumsum(DOWN) / counts, np.float32)


def _thumbnail(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Block means of an image [H, W, C], at most _THUMBNAIL_SIDE on each side."""
    factor = math.ceil(max(image.shape[:2]) / _THUMBNAIL_SIDE)
    if factor == 1:
        return image
    for axis in (0, 1):
        size = image.shape[axis]
        bounds = np.linspace(0, size, math.ceil(size / factor) + 1).round().astype(int)
        counts = np.expand_dims(np.diff(bounds), (1 - axis, 2))
        image = np.asarray(np.add.reduceat(image, bounds[:-1], axis) / counts, np.float32)
    return image


def _interpolate(maps: Maps, pixels: NDArray[np.integer], size: int, axis: int) -> Maps:
    """The `maps`, stretched linearly to `size` along an `axis`, at the `pixels` of that axis."""
    coarse = maps.shape[axis]
    if coarse == size:
        return np.asarray(maps.take(pixels, axis))
    position = np.clip((pixels + 0.5) * coarse / size - 0.5, 0, coarse - 1)
    before = maps.take(np.floor(position).astype(int), axis)
    after = maps.take(np.ceil(position).astype(int), axis)
    fraction = (position % 1).astype(np.float32)
    between: Maps = before + (after - before) * (fraction[:, None] if axis == DOWN else fraction)
    return between
