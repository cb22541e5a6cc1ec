"""Copies of the training images as if they had been taken again: noisier, softer or brighter.

The finest features move by several standard deviations when the noise of a camera doubles. A model
that has seen such copies learns to lean on the features that stay put.
"""

import numpy as np
from scipy import ndimage

from ambigp.estimators.segment.features.filters import ValueRange
from ambigp.estimators.segment.featuriser import Image

_MOST_NOISE = 2.0  # that is added, in multiples of the image's own fine detail
_MOST_BLUR = 1.0  # pixels
# Larger gains would teach the model to judge a pixel only against the rest of its image, which
# fails in an empty field, and in one that an object fills.
_LOG_GAINS = 0.02, 0.06
_CONDITIONS = 0.7, -1.0, 1.0, -0.5, 0.35  # shares of the most noise; below zero, of the most blur
_BAND = 128  # pixels: wide enough for most features to see a single condition
_QUARTILE = 0.6745  # of the standard normal


def retaken(image: Image, value_range: ValueRange, number: int) -> Image:
    """A copy of an image [..., H, W, C] that is noisier or out of focus, and brighter or darker.

    The image's `number` seeds the copy, and gives each condition its turn. A wide image gets
    several, in bands from left to right, so that one or two images are enough to show them all.
    """
    rng, (black, white) = np.random.default_rng(number), np.asarray(value_range, np.float32)
    width = image.shape[-2]
    num_bands = max(width // _BAND, 1)
    turns = number * num_bands + np.arange(width) * num_bands // width
    condition = np.take(_CONDITIONS, turns, mode="wrap").astype(np.float32)[:, None]

    image = image.clip(black, white)
    detail = image - ndimage.gaussian_filter(image, _MOST_BLUR, axes=(-3, -2))
    # Resampling and compression spread a camera's noise over neighbouring pixels, so the level is
    # that of all the fine detail, and not of the differences between neighbours alone.
    noise_level = np.median(np.abs(detail).reshape(-1, image.shape[-1]), axis=0) / _QUARTILE
    noise = _MOST_NOISE * noise_level * rng.standard_normal(image.shape, np.float32)
    copy = image + condition * np.where(condition < 0, detail, noise)
    gain = float(np.exp((-1) ** ((number + 1) // 2) * rng.uniform(*_LOG_GAINS)))
    return np.asarray(black + gain * (copy - black), np.float32)
