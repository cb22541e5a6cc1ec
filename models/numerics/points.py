"""Fixed quasi-random points, for Gaussian expectations in many dimensions."""

import functools

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

DRAWS = 512
"""The number of quasi-random points behind expectations that have no closed form."""


@functools.cache
def normal_points(dimensions: int) -> NDArray[np.float64]:
    """Evenly spread points [DRAWS, dimensions] that stand in for standard normal draws.

    Half are a scrambled Sobol sequence with a fixed seed, passed through Φ⁻¹. The other half are
    their negatives, so that the mean is zero. The array is cached, and must not be changed.
    """
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimensions, rng=0).random(DRAWS // 2))
    return np.concatenate([half, -half])
