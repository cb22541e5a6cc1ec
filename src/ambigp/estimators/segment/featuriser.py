"""From an image to standardised features, in the same way in training and in prediction."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.scaling import Scaling
from ambigp.estimators.segment.features.filters import ValueRange, colour_space
from ambigp.estimators.segment.features.pixels import feature_strips, find_value_range
from ambigp.inference.runtime import progress
from ambigp.models.crf.grid import contrast_strengths

type Image = NDArray[np.float32]
"""One image with C channels: [H, W, C]."""

_MOST_IMAGES = 64  # that the scaling is estimated from
_PIXELS = 20_000
_STRIP = 2**19  # pixels
_FAR = 20  # standard deviations


class Featuriser(NamedTuple):
    """The features of a fitted segmenter.

    Attributes:
        value_range: Black and white, for the built-in features; None if the channels themselves
            are the features.
        scaling: Over all pixels, labelled or not, since scribbles may cover few positions.
    """

    value_range: ValueRange | None
    scaling: Scaling | None

    @classmethod
    def fitted(cls, images: Sequence[Image], built_in: bool) -> Self:
        """Choose the range and the scaling from training images."""
        raw = cls(find_value_range(images) if built_in else None, None)
        rng, chosen, rows = np.random.default_rng(0), images[:: -(-len(images) // _MOST_IMAGES)], []
        with progress.task("Scaling features", len(chosen)) as advance:
            for image in chosen:
                features = raw(image)
                where = (rng.integers(n, size=_PIXELS // len(chosen)) for n in image.shape[:2])
                rows.append(features[*where].astype(float))
                advance(1, "")
        return raw._replace(scaling=Scaling.standardising(np.concatenate(rows)))

    def __call__(self, image: Image) -> NDArray[np.float32]:
        """Features [H, W, D], computed a strip at a time."""
        features = np.empty(0, np.float32)
        for rows, strip in self._strips(image):
            if rows.start == 0:
                features = np.empty((len(image), *strip.shape[1:]), np.float32)
            features[rows] = strip if self.scaling is None else self.scaling(strip)
        return features

    def checked(self, image: Image) -> Image:
        """A new image, with a warning if its values are on another scale than in training."""
        assert self.scaling is not None
        sample = image[:: 1 + len(image) // 64]
        if self.value_range is None:
            foreign = np.median(np.abs(self.scaling(sample))) > _FAR
        else:
            low, high = self.value_range
            share = (sample - low) / (high - low)
            foreign = np.median(np.abs(share)) > 2 or 0 < share.max() < 1 / 128
        if foreign:
            warnings.warn(
                "an image's values are on another scale than the training images'; 8-bit and "
                "16-bit unsigned images are scaled to [0, 1], and others are taken as they are",
                stacklevel=2,
            )
        return image

    def contrast(self, image: Image) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The `contrast_strengths` of the image's colours, or of the user's own features."""
        if self.value_range is None:
            return contrast_strengths(self(image))
        return contrast_strengths(np.moveaxis(colour_space(image, self.value_range)[1], 0, -1))

    def _strips(self, image: Image) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        if self.value_range is not None:
            return feature_strips(image, self.value_range, max_pixels=_STRIP)
        step = max(_STRIP // image.shape[1], 1)
        parts = (slice(top, top + step) for top in range(0, len(image), step))
        return ((rows, image[rows]) for rows in parts)
