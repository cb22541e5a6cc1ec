"""Moving Laplace's Gaussian from the posterior's mode towards its mean, to guide a sampler.

With a thousand weights the two lie several standard deviations apart. That gap, far more than any
error in the covariance, is what slows a guided ellipse.
"""

from typing import Any

import numpy as np

from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import to_numpy
from ambigp.inference.runtime.vectors import ravel, unravel
from ambigp.inference.trace.density import Density, values_and_slopes

_PAIRS = 64
_ROUNDS = 5


def recentred(target: Density, q: Gaussian) -> Gaussian:
    """`q` after Newton steps on the expected log density, of which only those that help count."""
    half = q.offsets(q.noise(_PAIRS, seed=0))
    offsets = np.concatenate([half, -half])
    mean, step = ravel(q.mean), np.zeros(q.size)
    best: Any = -np.inf
    for _ in range(_ROUNDS):
        values, slopes = to_numpy(values_and_slopes(target, mean + step + offsets))
        if values.mean() > best and np.isfinite(slopes).all():
            mean, best = mean + step, values.mean()
            step = q.covariance_times(np.mean(slopes, axis=0))
        else:
            step = step / 2
    return q.replace(mean=unravel(mean, q.mean))
