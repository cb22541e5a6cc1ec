"""Fixed quasi-random points, for Gaussian expectations in many dimensions."""

import functools

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

DRAWS = 512
"""The number of quasi-random points behind expectations that have no closed form."""


@functools.cache
def normal_points(dimensions: int) -> NDArray[np.float64]:
    """Evenly spread standard normal points [DRAWS, dimensions]: Sobol's, and their negatives."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimensions, rng=0).random(DRAWS // 2))
    return np.concatenate([half, -half])
