"""The training images with their features: all of training that does not depend on the labels.

Each image also has an augmented copy, as if it had been taken again: noisier, softer or brighter.
The finest features move by several standard deviations when the noise of a camera doubles. A model
that has seen such copies learns to lean on the features that stay put.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import ndimage
from sklearn.base import clone

from ambigp.encoders.image import ImageEncoder
from ambigp.estimators.segment.familiarity import Polarity
from ambigp.estimators.segment.features.filters import ValueRange
from ambigp.estimators.segment.featuriser import (
    FeatureCache,
    Featuriser,
    Image,
    ImageSource,
    PixelFeatureMap,
)
from ambigp.inference.runtime import progress

_MOST_COLOUR_CHANNELS = 4
_CACHED_VALUES = 2**26  # of the images' features, and as many again of their copies'
_SAMPLED_PIXELS = 5000
_SAMPLED_COPIES = 10

_MOST_NOISE = 2.0  # that is added, in multiples of the image's own fine detail
_MOST_BLUR = 1.0  # pixels
# Larger gains would teach the model to judge a pixel only against the rest of its image, which
# fails in an empty field, and in one that an object fills.
_LOG_GAINS = 0.02, 0.06
_CONDITIONS = 0.7, -1.0, 1.0, -0.5, 0.35  # shares of the most noise; below zero, of the most blur
_BAND = 128  # pixels: wide enough for most features to see a single condition
_QUARTILE = 0.6745  # of the standard normal


@dataclass
class PreparedImages:
    """The training images, ready for features to be read from. A warm start uses them again.

    Attributes:
        sources: The images, with their encoder's patches and their caches.
        encoder: The fitted encoder that gave the patches, if any.
        features: The featuriser, as fitted to the images and their copies.
        polarity: How light and dark differ in the images; None if their channels are features.
        keeps_copies: Whether all the images' copies are kept, and not only the first few.
        sample: The features [n, D] of random pixels of the images and copies, labelled or not.
    """

    sources: list[ImageSource]
    encoder: ImageEncoder | None
    features: Featuriser
    polarity: Polarity | None
    keeps_copies: bool
    sample: PixelFeatureMap = field(init=False)
    _copies: dict[int, ImageSource] = field(default_factory=dict)

    @classmethod
    def of(
        cls, sources: Sequence[ImageSource], features: str | ImageEncoder, *, keep: bool
    ) -> Self:
        """Encode the images, and fit a featuriser to them.

        Args:
            sources: The training images.
            features: As for `Segmenter`. "auto" goes by the number of channels.
            keep: Whether another fit may follow, for which the images and their copies are kept.
        """
        built_in, encoder = features != "given", None
        if features == "auto":
            built_in = sources[0].image.shape[-1] <= _MOST_COLOUR_CHANNELS
        if isinstance(features, ImageEncoder):
            planes = [plane for source in sources for plane in source.planes]
            encoder = clone(features).set_params(progress=False).fit(planes)
        if keep:  # the user may go on to change the arrays
            sources = [source._replace(image=source.image.copy()) for source in sources]

        encoded = []
        with progress.task("Preparing images", len(sources)) as advance:
            for source in sources:
                encoded.append(source.encoded(encoder)._replace(cache=_cache(len(sources))))
                advance(1, "")
        polarity = Polarity.of(sources) if built_in else None
        prepared = cls(encoded, encoder, Featuriser.unscaled(encoded, built_in), polarity, keep)

        # With the copies in the scaling, a feature that they move a long way counts for less.
        num_copies = min(len(sources), _SAMPLED_COPIES) if built_in else 0
        copies = [prepared.augmented(number) for number in range(num_copies)]
        rows = prepared.features.sample(encoded + copies)
        prepared.features = prepared.features.scaled_to(rows)
        prepared.sample = prepared.features.scaled(rows[:: 1 + len(rows) // _SAMPLED_PIXELS])
        return prepared

    def augmented(self, number: int) -> ImageSource:
        """The augmented copy of the image of this `number`, which shares that image's patches."""
        if number in self._copies:
            return self._copies[number]
        source, value_range = self.sources[number], self.features.value_range
        assert value_range is not None
        copy = source._replace(image=_retaken(source.image, value_range, number), cache=None)
        if self.keeps_copies or number < _SAMPLED_COPIES:
            copy = self._copies[number] = copy._replace(cache=_cache(len(self.sources)))
        return copy

    def find(self, source: ImageSource) -> ImageSource | None:
        """The training image that equals `source`, with its patches and cache, or None."""
        for known in self.sources:
            if _is_same(known, source):
                return known._replace(missing=source.missing)
        return None

    def are(self, sources: Sequence[ImageSource]) -> bool:
        """Whether the prepared images are these `sources`, in the same order."""
        return len(sources) == len(self.sources) and all(map(_is_same, sources, self.sources))


def _retaken(image: Image, value_range: ValueRange, number: int) -> Image:
    """A copy of an image [..., H, W, C] that is noisier or out of focus, and brighter or darker.

    The image's `number` seeds the copy, and gives each condition its turn. A wide image gets
    several, in bands from left to right, so that one or two images are enough to show them all.
    """
    rng = np.random.default_rng(number)
    black, white = np.asarray(value_range, np.float32)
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
    sign = 1 if number % 4 in (0, 3) else -1  # brighter or darker
    gain = float(np.exp(sign * rng.uniform(*_LOG_GAINS)))
    return np.asarray(black + gain * (copy - black), np.float32)


def _is_same(first: ImageSource, second: ImageSource) -> bool:
    return first.spacing == second.spacing and np.array_equal(first.image, second.image)


def _cache(num_images: int) -> FeatureCache:
    return FeatureCache(_CACHED_VALUES // num_images)
