"""The training images with their features, which a refit after more strokes can use again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from ambigp.estimators.segment.featuriser import Featuriser, ImageSource, Memo, PixelFeatureMap
from ambigp.estimators.segment.retaking import retaken
from ambigp.inference.runtime import progress

if TYPE_CHECKING:
    from ambigp.encoders.image import ImageEncoder

_KEPT_VALUES = 2**26  # of the images' features, and as many again of their copies'
_SAMPLE = 5000  # pixels
_SAMPLED_COPIES = 10


@dataclass
class Material:
    """All of training that does not depend on the labels.

    Attributes:
        sources: The images, with their encoder's patches and their memos.
        features: As fitted to those.
        keeps_copies: Whether all the images' copies are remembered, and not only the first few.
        sample: The features [n, D] of random pixels of the images and copies, labelled or not.
    """

    sources: list[ImageSource]
    features: Featuriser
    keeps_copies: bool
    sample: PixelFeatureMap = field(init=False)
    _copies: dict[int, ImageSource] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        sources: Sequence[ImageSource],
        encoder: "ImageEncoder | None",
        *,
        built_in: bool,
        keep: bool,
    ) -> Self:
        """Encode the images, and fit a featuriser to them.

        Args:
            sources: The training images.
            encoder: A fitted encoder whose patches add features, if any.
            built_in: Whether to compute the built-in features, or to take the channels as they are.
            keep: Whether another fit may follow, for which all the images' copies are then kept.
        """
        prepared = []
        with progress.task("Preparing images", len(sources)) as advance:
            for source in sources:
                prepared.append(source.encoded(encoder)._replace(memo=_memo(len(sources))))
                advance(1, "")
        material = cls(prepared, Featuriser.unscaled(prepared, built_in), keep)
        # With the copies in the scaling, a feature that they move a long way counts for less.
        copied = range(min(len(sources), _SAMPLED_COPIES) if built_in else 0)
        rows = material.features.sample([*prepared, *map(material.copy, copied)])
        material.features = material.features.scaled_to(rows)
        material.sample = material.features.scaled(rows[:: 1 + len(rows) // _SAMPLE])
        return material

    def copy(self, number: int) -> ImageSource:
        """The `retaken` copy of an image, which shares its patches."""
        if number in self._copies:
            return self._copies[number]
        source, value_range = self.sources[number], self.features.value_range
        assert value_range is not None
        copy = source._replace(image=retaken(source.image, value_range, number), memo=None)
        if self.keeps_copies or number < _SAMPLED_COPIES:
            copy = self._copies[number] = copy._replace(memo=_memo(len(self.sources)))
        return copy

    def recalled(self, source: ImageSource) -> ImageSource | None:
        """The training image that is the same as `source`, if any, with all that is known of it."""
        matches = (known for known in self.sources if _is_same(known, source))
        return next((known._replace(missing=source.missing) for known in matches), None)

    def is_of(self, sources: Sequence[ImageSource]) -> bool:
        """Whether these are the same images, in the same order."""
        return len(sources) == len(self.sources) and all(map(_is_same, sources, self.sources))


def _is_same(first: ImageSource, second: ImageSource) -> bool:
    return first.spacing == second.spacing and np.array_equal(first.image, second.image)


def _memo(num_images: int) -> Memo:
    return Memo(_KEPT_VALUES // num_images)
