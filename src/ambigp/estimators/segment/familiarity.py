"""Two checks of whether a new image is like the training images.

`Familiarity` judges single pixels. Far from all inducing inputs a GP falls back on its prior, so
its prediction there rests on little.

`Polarity` judges a whole image. In a negative, most pixels look like ordinary pixels of some other
class, so they pass the first check and are confidently given the wrong class.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ambigp.arrays import Flags, Floats
from ambigp.estimators.segment.features.filters import Maps, blur
from ambigp.estimators.segment.featuriser import ImageSource, PixelFeatureMap

_RARE = 0.01  # the share of the training images' pixels that are beyond the radius
_MARGIN = 1.25  # on a squared distance

_BLURS = 0.7, 2.0, 6.0  # pixels
_MOST_IMAGES = 32  # that the polarity is estimated from
_MOST_SIDE = 384  # of the middle part of an image, which is all that is measured
_FEWEST_PIXELS = 2000  # with data; in less, one object can decide the asymmetries
_TILES = 4  # along each side, for a standard error
_LEAST_SPREAD = 0.02  # of an asymmetry between images, however alike the training images are
_DOUBT = 12  # images; with so few, their own squared errors count double in the variance
_LEAST_LOG_ODDS = np.log(1000)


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

    def is_strange(self, X: PixelFeatureMap) -> Flags:
        """Whether each of some pixels `X` [n, D] lies outside the region."""
        return self._squared_distances(X) > self.radius**2 + 1e-6

    def _squared_distances(self, X: PixelFeatureMap) -> Floats:
        """The squared distance [n] from each row of `X` [n, D] to the nearest centre."""
        rows, centres = X / self.lengthscale, self.centres / self.lengthscale
        nearest = np.min(np.sum(centres**2, axis=1) - 2 * rows @ centres.T, axis=1)
        return np.asarray(np.maximum(nearest + np.sum(rows**2, axis=1), 0))


class Polarity(NamedTuple):
    """How light and dark differ in the training images, such as by thin dark lines on light ground.

    The `_asymmetries` s of an image change sign in its negative. They are taken to be independent
    and Gaussian, with the mean m in an image like the training images and -m in a negative, and
    with the variance v in both. The log odds of a negative are then -2 Σ s m / v.

    Where light and dark look alike, or the training images are of both kinds, m is near zero and
    no image is called a negative.

    Attributes:
        mean: [S] the training images' mean asymmetries, m.
        variance: [S] how much those vary from image to image.
    """

    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, sources: Sequence[ImageSource]) -> Self:
        """Measure the polarity of the training images."""
        sample = sources[:: math.ceil(len(sources) / _MOST_IMAGES)]
        measured = [pair for pair in map(_asymmetries, sample) if pair is not None]
        if not measured:
            return cls(np.zeros(2 * len(_BLURS)), np.ones(2 * len(_BLURS)))
        asymmetries, squared_errors = np.stack(measured, axis=1)
        # A few images may agree by chance, the more easily the more their own tiles differ.
        uncertainty = squared_errors.mean(axis=0) * (1 + _DOUBT / len(measured))
        variance = asymmetries.var(axis=0) + uncertainty + _LEAST_SPREAD**2
        return cls(asymmetries.mean(axis=0), variance)

    def is_inverted(self, source: ImageSource) -> bool:
        """Whether an image looks like the negative of a training image.

        Its asymmetries must also lie nearer to -m than to zero, where those of an empty field lie.
        """
        if (measured := _asymmetries(source)) is None:
            return False
        asymmetries, squared_errors = measured
        weights = self.mean / (self.variance + squared_errors)
        log_odds = -2 * weights @ asymmetries
        return bool(log_odds > max(_LEAST_LOG_ODDS, weights @ self.mean))


def _asymmetries(source: ImageSource) -> tuple[Floats, Floats] | None:
    """Statistics [S] of an image that change sign in its negative, and their squared errors [S].

    The image is split into bands of detail d, from fine to coarse. Each band gives two statistics:
    the mean of d |d|, which is positive if its strongest details are light; and the correlation of
    |d| with the brightness around it. Neither depends on the image's brightness or contrast.
    An image with too few pixels to measure gives None.
    """
    intensity, has_data = _middle(source)
    rows, columns = np.nonzero(has_data)
    height, width = has_data.shape
    tiles = _TILES * (rows * _TILES // height) + columns * _TILES // width
    if len(tiles) < _FEWEST_PIXELS or len(np.unique(tiles)) < 2:
        return None

    levels = [intensity, *(blur(intensity, sigma) for sigma in _BLURS)]
    terms = []
    for finer, coarser in itertools.pairwise(level[has_data].astype(float) for level in levels):
        detail = _standardised(finer - coarser)
        terms.append(detail * np.abs(detail))
        terms.append(_standardised(np.abs(detail)) * _standardised(coarser))
    # Neighbouring pixels are far from independent, so the errors come from sums over tiles.
    tile_sums = [np.bincount(tiles, term - term.mean()) for term in terms]
    return np.mean(terms, axis=1), np.sum(np.square(tile_sums), axis=1) / len(tiles) ** 2


def _middle(source: ImageSource) -> tuple[Maps, Flags]:
    """The intensity [h, w] of the middle of an image's middle slice, and where that holds data."""
    num_slices, height, width, _ = source.planes.shape
    first_row, first_column = (max(side - _MOST_SIDE, 0) // 2 for side in (height, width))
    rows = slice(first_row, first_row + _MOST_SIDE)
    columns = slice(first_column, first_column + _MOST_SIDE)
    part = num_slices // 2, rows, columns
    intensity = source.planes[part].mean(axis=-1)
    if source.missing is None:
        return intensity, np.ones(intensity.shape, bool)
    return intensity, ~source.missing.reshape(num_slices, height, width)[part]


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))
