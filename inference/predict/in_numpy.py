"""A built-in classifier's probabilities in NumPy, with nothing to trace or to compile.

This serves a Gaussian posterior under one prior, which is what the default methods give.
`marginals.py` has the general case, and the formulas that the two share.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from ambigp.arrays import Floats
from ambigp.inference.algebra.lapack import cholesky
from ambigp.inference.posterior import Gaussian
from ambigp.inference.predict.marginals import ItemLink, Spread, with_residual
from ambigp.inference.runtime import progress
from ambigp.models.gp.prior import Moments, Prior
from ambigp.models.numerics.arrays import in_numpy
from ambigp.models.numerics.quadrature import DRAWS

_ROWS = 1024  # of the inputs, at a time
_LINK_VALUES = 2**17  # in the draws that a link averages at a time, which then stay in the cache


class NumPyPredictor:
    """Predicts from the GP named "f", in NumPy.

    Args:
        prior: Its prior, with every parameter a number.
        posterior: The Gaussian posterior of its weights.
    """

    def __init__(self, prior: Prior, posterior: Gaussian) -> None:
        self.prior, self.weights = prior, posterior.mean["f_weights"]
        self.spread = Spread(posterior.rows("f_weights"), posterior.by_column("f_weights"), None)

    @in_numpy()
    def expectation(self, X: Floats, link: ItemLink, *, plug_in: bool) -> Floats:
        """The posterior mean [N, ...] of a link at `X` [N, D], as in `marginals.expectation`."""
        results = []
        with progress.task("Predicting", len(X)) as advance:
            for block in np.split(X, range(_ROWS, len(X), _ROWS)):
                f = self._moments(block)
                results.append(through_link(Moments(f.mean, None) if plug_in else f, link))
                advance(len(block), "")
        return np.concatenate(results)

    def _moments(self, X: Any) -> Moments:
        """The moments of f at inputs `X` [N, D], as the likelihood would see it."""
        prior = self.prior
        cross = np.asarray(prior.kernel(prior.inducing, X))
        A = solve_triangular(self._factor, cross, lower=True, check_finite=False).T
        residual = np.maximum(np.asarray(prior.kernel.diagonal(X)) - np.sum(A * A, 1), 1e-30)
        moments = Moments(prior.mean + A @ self.weights, self.spread.for_links().variances(A))
        return with_residual(prior, moments, residual)

    @cached_property
    def _factor(self) -> Floats:
        """chol(K_zz), [M, M]."""
        covariance = np.array(self.prior.kernel(self.prior.inducing, self.prior.inducing), float)
        np.fill_diagonal(covariance, np.diagonal(covariance) + self.prior.jitter())
        return cholesky(covariance.T)


@in_numpy()
def through_link(f: Moments, link: ItemLink) -> Floats:
    """The mean [N, ...] of a link under the Gaussians `f`, a few rows at a time."""
    mean, variance = f
    block_size = max(1, _LINK_VALUES // (DRAWS * mean[0].size))
    only_draw: Any = np.zeros((), int)
    blocks = (slice(first, first + block_size) for first in range(0, len(mean), block_size))
    beliefs = (Moments(mean[rows], None if variance is None else variance[rows]) for rows in blocks)
    return np.concatenate([link(belief, only_draw, 1) for belief in beliefs])
