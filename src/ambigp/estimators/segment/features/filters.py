"""The colour space and the small filters from which pixel features are made.

Maps are float32 [..., H, W]. Every filter has finite support and reflects at the borders.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage

type Maps = NDArray[np.float32]
type ValueRange = tuple[float, float] | tuple[NDArray[np.float64], NDArray[np.float64]]
"""The values of black and of white, for all channels or [C] for each."""

DOWN, ACROSS = -2, -1
TRUNCATE = 2.5
# About one 8-bit level: added before a logarithm, so that flat regions stay finite.
FLOOR = 0.004


def colour_space(image: NDArray[np.float32], value_range: ValueRange) -> tuple[Maps, Maps]:
    """An image [H, W, C] as its intensity [1, H, W] in [0, 1] and its colour [C, H, W].

    The first colour channel is the logit of the intensity, which spreads out shadows and
    highlights. The others are opponent contrasts relative to the intensity, compressed likewise.
    """
    low, high = (np.reshape(bound, (-1, 1, 1)).astype(np.float32) for bound in value_range)
    channels = np.clip((np.moveaxis(image, -1, 0) - low) / (high - low), 0, 1).astype("f4", "C")
    intensity = channels.mean(axis=0, keepdims=True)
    contrasts = linalg.helmert(len(channels)).astype(np.float32)
    opponent = (contrasts[..., None, None] * channels).sum(axis=1)
    lightness = np.log((intensity + FLOOR) / (1 + FLOOR - intensity))
    return intensity, np.concatenate([lightness, np.arcsinh(10 * opponent / (intensity + 0.1))])


def blur(maps: Maps, sigma: float, axes: tuple[int, ...] = (DOWN, ACROSS)) -> Maps:
    """A Gaussian blur that reaches TRUNCATE × sigma pixels."""
    blurred: Maps = ndimage.gaussian_filter(maps, sigma, truncate=TRUNCATE, axes=axes)
    return blurred


def slope(maps: Maps, axis: int) -> Maps:
    """The central first difference."""
    difference: Maps = ndimage.correlate1d(maps, [-0.5, 0, 0.5], axis)
    return difference


def curvature(maps: Maps, axis: int) -> Maps:
    """The second difference."""
    difference: Maps = ndimage.correlate1d(maps, [1, -2, 1], axis)
    return difference


def log_slopes(intensity: Maps) -> Maps:
    """The log sizes [2, H, W] of the slopes of [1, H, W], across and down."""
    return np.log(np.abs(np.concatenate([slope(intensity, a) for a in (ACROSS, DOWN)])) + FLOOR)


def log_ratio(numerator: Maps, denominator: Maps) -> Maps:
    """The log ratio of two magnitudes; 0 where both vanish."""
    return np.log((numerator + FLOOR / 2) / (denominator + FLOOR / 2))
