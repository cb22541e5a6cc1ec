"""Built-in pixel features: colour and texture at several scales, context, and position.

A grey image gets 55 features, and one with C > 1 channels 53 + 5 C, so 68 for colour.
They differ in scale, and some are constant for some images, so standardise them with care.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.segment.features.context import Context
from ambigp.estimators.segment.features.filters import (
    ACROSS,
    DOWN,
    FLOOR,
    TRUNCATE,
    Maps,
    ValueRange,
    blur,
    colour_space,
    curvature,
    log_ratio,
    log_slopes,
    slope,
)
from ambigp.estimators.segment.features.shape import outlines, relief, surroundings

_WIDEST_BLUR = 8
# How many rows away a pixel can affect a local feature: the widest blur, twice, of a slope.
_REACH = 2 * round(TRUNCATE * _WIDEST_BLUR) + 1
VERSION = 3
"""Version 2 lacks the `relief`, and version 1 the `outlines` and the `surroundings` too."""
_RARE = 1e-3  # the share of the pixels at either end that may be hot or dead
_APART = 2  # a fill value lies so many times further from the others than they spread
_FAINT = 4  # a range that is so many times narrower than another would be lost in it


def feature_strips(
    image: NDArray[np.float32],
    value_range: ValueRange = (0.0, 1.0),
    version: int = VERSION,
    *,
    max_pixels: int = 2**19,
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Yield `rows` and their features [h, W, D], at most `max_pixels` (or a row) at a time.

    Args:
        image: [H, W] or [H, W, C].
        value_range: The values of black and white, the same in training and in prediction.
            `find_value_range` chooses them. Values beyond them are clipped.
        version: Which `VERSION` of the features to compute.
        max_pixels: Bounds the memory. The features do not depend on it.
    """
    image = np.atleast_3d(image)
    height, width, _ = image.shape
    context = Context.of(image, value_range)
    strip_height = max(max_pixels // width, 1)
    for first_row in range(0, height, strip_height):
        rows = slice(first_row, min(first_row + strip_height, height))
        first_read = max(first_row - _REACH, 0)
        intensity, colour = colour_space(image[first_read : rows.stop + _REACH], value_range)
        texture = list(_texture(intensity))
        local = [*_colour(colour, context), *texture, *_orientation(intensity)]
        if version > 1:
            local += outlines(colour[:1], context.spread[:1])
            local += surroundings(colour, np.concatenate([texture[0], texture[2], texture[4]]))
        if version > 2:
            local += relief(colour[:1], context.spread[:1])
        maps = [
            local_map[:, first_row - first_read : rows.stop - first_read] for local_map in local
        ]
        maps += [context.enlarged(rows, height, width), _position(rows, height, width)]
        yield rows, np.ascontiguousarray(np.moveaxis(np.concatenate(maps), 0, -1))


def find_value_range(images: Iterable[NDArray[np.float32]]) -> ValueRange:
    """The values to take as black and white in each channel, given the training images [..., C].

    These are 0 and a power of two, which suits 0 to 1, 0 to 255 and 12 bits stored in 16. Values
    that are negative, or far from zero, get their own range with room on either side. A few hot
    pixels do not count, nor does a fill value. Channels share a range if theirs are alike, as a
    photograph's are.
    """
    pixels_by_image = (image.reshape(-1, image.shape[-1]) for image in images)
    bounds = np.stack([_bounds(without_fill(pixels)) for pixels in pixels_by_image])
    lows, highs = bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)
    shared = _range(lows.min(), highs.max())
    by_channel = np.array([_range(low, high) for low, high in zip(lows, highs, strict=True)])
    is_faint = (_FAINT * np.ptp(by_channel, axis=1) <= shared[1] - shared[0]) & (lows < highs)
    return (by_channel[:, 0], by_channel[:, 1]) if is_faint.any() else shared


def without_fill(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """The `pixels` [n, C] but for those with a fill value, such as -9999, in any channel.

    That is a channel's least or greatest value, where it lies much further from all the others
    than those spread. Whether it marks a gap or a saturated object, it says nothing of their scale.
    """
    is_fill = np.zeros(len(pixels), bool)
    for values in pixels.T:
        for extreme in values.min(), values.max():
            if len(other_values := values[values != extreme]):
                low, high = float(other_values.min()), float(other_values.max())
                gap = max(low - float(extreme), float(extreme) - high)
                if 0 < _APART * (high - low) < gap:
                    is_fill |= values == extreme
    return pixels[~is_fill] if 0 < is_fill.sum() < len(pixels) else pixels


def _bounds(pixels: NDArray[np.float32]) -> NDArray[np.float64]:
    """The least and the greatest values [2, C], unless those lie far beyond nearly all others."""
    low, high = np.quantile(pixels[:: 1 + len(pixels) // 2**20], [_RARE, 1 - _RARE], axis=0)
    reach = np.where(high > low, _FAINT * (high - low), np.inf)
    bounds = (
        np.maximum(pixels.min(axis=0), low - reach),
        np.minimum(pixels.max(axis=0), high + reach),
    )
    return np.array(bounds, float)


def _range(low: float, high: float) -> tuple[float, float]:
    """Black and white for values from `low` to `high`, by the rules of `find_value_range`."""
    if 0 <= low <= high / 2 and high > 0:
        return 0.0, float(2 ** np.ceil(np.log2(high)))
    room = (high - low) / 2 or max(abs(high), 1.0)
    return float(low - room), float(high + room)


def _colour(colour: Maps, context: Context) -> Iterator[Maps]:
    """The colours at several blurs, their local contrast, and how they differ from the image's."""
    fine, coarse = blur(colour, 1), blur(colour, 4)
    lightness, middle = colour[:1], blur(colour[:1], 2)
    yield colour
    yield from (blur(lightness, sigma) for sigma in (0.7, 1.5, 3, _WIDEST_BLUR))
    yield from (fine[1:], coarse[1:])
    yield from (fine[:1] - middle, middle - coarse[:1])
    yield (fine - context.mean) / context.spread
    if len(colour) > 1:
        change = np.abs(slope(colour[1:], DOWN)) + np.abs(slope(colour[1:], ACROSS))
        yield np.log(blur(change.sum(axis=0, keepdims=True), 2) + 0.02)


def _texture(intensity: Maps) -> Iterator[Maps]:
    """How much the intensity varies, and how fine-grained and how sparse the variation is."""
    yield blur(log_slopes(intensity), 1)
    yield blur(log_slopes(blur(intensity, 1.2)), 4)

    across, down = slope(intensity, ACROSS), slope(intensity, DOWN)
    size, curvature_across = np.abs(across) + np.abs(down), curvature(intensity, ACROSS)
    mean_size = blur(size, 2) + FLOOR
    yield log_ratio(blur(np.abs(curvature(curvature_across, DOWN)), 4), blur(size, 4))
    yield log_ratio(blur(np.abs(curvature_across), 2), blur(np.abs(across), 2))
    yield blur(np.log(size + FLOOR), 2) - np.log(mean_size)
    yield blur(down, 2) / mean_size


def _orientation(intensity: Maps) -> Iterator[Maps]:
    """Which way the edges run, and whether they form long vertical or horizontal lines."""
    across, down = slope(intensity, ACROSS), slope(intensity, DOWN)
    energy = across**2 + down**2 + FLOOR**2
    cos, sin = (across**2 - down**2) / energy, 2 * across * down / energy
    yield blur(cos, _WIDEST_BLUR)
    yield blur(cos**2 - sin**2, _WIDEST_BLUR)
    for gradient, along, normal in ((across, DOWN, ACROSS), (down, ACROSS, DOWN)):
        coherent = blur(np.abs(blur(gradient, _WIDEST_BLUR, (along,))), _WIDEST_BLUR, (normal,))
        yield log_ratio(coherent, blur(np.abs(gradient), _WIDEST_BLUR))


def _position(rows: slice, height: int, width: int) -> Maps:
    """The distances from the top and from the vertical centre line, as shares of the size."""
    y = (np.arange(height)[rows, None] + 0.5) / height
    x = (np.arange(width) + 0.5) / width
    return np.stack(np.broadcast_arrays(y, np.abs(x - 0.5))).astype(np.float32)
