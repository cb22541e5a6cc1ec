"""Standardising features."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Floats

_FAR = 1e6  # standard deviations; any kernel has lost sight of an item long before


class Scaling(NamedTuple):
    """(X - centre) · factor, with both [D]. A constant column has the factor zero.

    Example:
        >>> X = np.array([[1.0, 5.0], [3.0, 5.0]])
        >>> Scaling.standardising(X)(X).round(6).tolist()
        [[-1.0, 0.0], [1.0, 0.0]]
    """

    centre: Floats
    factor: Floats

    @classmethod
    def standardising(cls, X: NDArray[np.floating], weight: Floats | None = None) -> Self:
        """The scaling that gives each column of `X` [N, D] mean 0 and variance 1.

        Each row counts `weight` [N] times.
        """
        size = np.maximum(X.max(axis=0), -X.min(axis=0)).astype(float)
        size[size < np.finfo(float).tiny ** 0.9] = 1.0
        unit = X / size  # so that squares neither overflow nor vanish
        centre = np.average(unit, axis=0, weights=weight)
        spread = np.sqrt(np.average((unit - centre) ** 2, axis=0, weights=weight))
        varies = spread > 16 * np.finfo(float).eps
        return cls(centre * size, varies / np.where(varies, spread * size, 1.0))

    def __call__(self, X: NDArray[np.floating]) -> Floats:
        """The scaled features [N, D], clipped so that their squares cannot overflow."""
        scaled = X - self.centre
        scaled *= self.factor
        return np.asarray(np.clip(scaled, -_FAR, _FAR, out=scaled))
