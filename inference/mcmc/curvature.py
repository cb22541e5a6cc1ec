"""A guide with the posterior's full curvature, for a likelihood that couples its items.

A guided ellipse turns by an angle of about 1 / sd(log p - log q), for the posterior p and the guide
q, so it needs about var(log p - log q) transitions to move far. The variational Gaussian of a CRF
leaves out the correlations between neighbouring tokens, between features that occur together, and
between the weights and the transitions. Each is small, but they add up in that variance.

The Gaussian that is nearest to p has the precision E_q[-∇² log p], and a mean at which E_q[∇ log p]
vanishes [1]. A few rounds of those two equations remove most of the variance.

References:
    [1] Opper and Archambeau. The variational Gaussian approximation revisited. Neural Computation
        21(3), 2009.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from ambigp.arrays import Floats
from ambigp.inference.laplace.centre import recentred
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import ravel, unravel
from ambigp.inference.trace.density import Density, values_and_gradients

MOST_VALUES = 5000
"""The most unknowns for which a full covariance is worth its P² cost in every transition."""

_PAIRS_BY_ROUND = 2, 8  # pairs of opposite draws, over which each round averages the Hessian
_MISMATCH_DRAWS = 128
_SMALL_MISMATCH = 1.0  # below this, most first proposals are accepted


def with_full_curvature(target: Density, guide: Gaussian) -> Gaussian:
    """A closer guide with a full covariance; or `guide` itself, if that is close or too large."""
    if guide.size > MOST_VALUES or (error := mismatch(target, guide)) < _SMALL_MISMATCH:
        return guide
    with progress.task("Fitting the sampler's guide", 2 * sum(_PAIRS_BY_ROUND)) as advance:
        for pairs in _PAIRS_BY_ROUND:
            precision = np.zeros((guide.size, guide.size))
            offsets = guide.offsets(guide.noise(pairs, seed=pairs))
            for offset in (*offsets, *-offsets):
                precision -= np.asarray(_hessian(target, ravel(guide.mean) + offset)) / (2 * pairs)
                advance(1, "")
            try:
                factor = cholesky(precision, lower=True, check_finite=False)
            except LinAlgError:  # unknown labels can make the log density curve upwards
                continue
            scale = solve_triangular(factor, np.eye(guide.size), lower=True, check_finite=False).T
            candidate = recentred(target, Gaussian(guide.mean, scale))
            if (candidate_error := mismatch(target, candidate)) < error:
                guide, error = candidate, candidate_error
    return guide


def mismatch(target: Density, guide: Gaussian) -> float:
    """The variance of log p - log q under the guide q, which is 0 if q is the posterior p."""
    noise = guide.noise(_MISMATCH_DRAWS, seed=1)
    log_density, _ = values_and_gradients(target, ravel(guide.mean) + guide.offsets(noise))
    return float(np.var(np.asarray(log_density) + np.sum(noise**2, axis=1) / 2))


@jit
def _hessian(target: Density, point: Floats) -> Array:
    """The Hessian [P, P] of the log density at a flat `point` [P], a column at a time."""
    gradient = jax.grad(lambda x: target(unravel(x, target.start)))
    _, hessian_times = jax.linearize(gradient, point)
    hessian: Array = lax.map(
        lambda column: hessian_times(jax.nn.one_hot(column, len(point), dtype=point.dtype)),
        jnp.arange(len(point)),
    )
    return hessian
