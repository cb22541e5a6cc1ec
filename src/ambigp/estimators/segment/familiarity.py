"""Whether a new image is like the training images, in the eyes of the kernel.

Far from all inducing inputs a GP falls back on its prior, so its prediction there rests on little.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Floats
from ambigp.estimators.segment.featuriser import PixelFeatureMap

_RARE = 0.01  # the share of the training images' pixels that are beyond the radius
_MARGIN = 1.25  # on a squared distance
UNLIKE = 0.5
"""The share of an image's pixels beyond the radius, from which it is called unlike."""


class Familiarity(NamedTuple):
    """The region of feature space that the training images' pixels occupy.

    Attributes:
        centres: The inducing inputs [M, D].
        lengthscale: [D] the unit in which distances are measured along each feature.
        radius: A pixel that is further than this from every centre is strange.
    """

    centres: Floats
    lengthscale: Floats
    radius: float

    @classmethod
    def of(cls, centres: Floats, lengthscale: Floats, seen: PixelFeatureMap) -> Self:
        """The region that holds nearly all the pixels [n, D] that were `seen`, labelled or not."""
        squares = cls(centres, lengthscale, 0.0)._squared_distances(seen)
        return cls(centres, lengthscale, float(np.sqrt(_MARGIN * np.quantile(squares, 1 - _RARE))))

    def is_strange(self, X: PixelFeatureMap) -> NDArray[np.bool_]:
        """Whether each of some pixels `X` [n, D] lies outside the region."""
        return self._squared_distances(X) > self.radius**2 + 1e-6

    def _squared_distances(self, X: PixelFeatureMap) -> Floats:
        """The squared distance [n] from each row of `X` [n, D] to the nearest centre."""
        rows, centres = X / self.lengthscale, self.centres / self.lengthscale
        nearest = np.min(np.sum(centres**2, axis=1) - 2 * rows @ centres.T, axis=1)
        return np.asarray(np.maximum(nearest + np.sum(rows**2, axis=1), 0))
