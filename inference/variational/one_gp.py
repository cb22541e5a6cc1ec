"""The three forms of q over one GP with K outputs, in NumPy and LAPACK.

Each has its own coordinates for the mean, which give the GP's values f [N, K] less the prior's
mean. `slope` is always the expected log likelihood's gradient g [N, K] in those values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ambigp.arrays import Floats
from ambigp.inference.algebra.lapack import BasisGradient, ExactFactor, SparseFactor
from ambigp.inference.approximation.matrices import Matrices

_EM_STEPS = 8


class _Pooled:
    """One covariance for all outputs, from the precisions τ [N, 1].

    Attributes:
        dimensions: How many of the outputs' dimensions the likelihood informs: K, or K - 1.
        variance: Of each item's values, [N, 1].
        divergence: The terms of KL(q ‖ prior) that do not depend on the mean.
    """

    def __init__(
        self, prior: Matrices, tau: Floats, dimensions: int, variance: Floats, log_volume: float
    ) -> None:
        self.prior, self.tau, self.dimensions = prior, tau, dimensions
        self.variance = variance[:, None]
        self.divergence = dimensions * (log_volume - float(np.vdot(tau, variance))) / 2

    def best_precisions(self, of_variance: Floats) -> Floats:
        """The τ at which the bound is level, given its likelihood's slope in `variance`."""
        return -2 * of_variance / self.dimensions


class Exact(_Pooled):
    """An exact prior, in its N × N form. The mean's coordinates are (K α, α), as [2, M, K].

    The second follows the first through every step, so that K is never inverted.
    """

    def __init__(self, prior: Matrices, tau: Floats, dimensions: int, *, rough: bool) -> None:
        assert prior.rows is not None
        self.rows = prior.rows
        self._by_input = _summing(prior.rows, len(prior.matrix))  # equal inputs pool their sites
        pooled = self._by_input @ tau[:, 0]
        self.factor = factor = ExactFactor(prior.matrix, prior.jitter, pooled, rough=rough)
        super().__init__(prior, tau, dimensions, factor.variance[self.rows], factor.log_determinant)

    def origin(self, outputs: int) -> Floats:
        return np.zeros((2, len(self.prior.matrix), outputs))

    def values(self, mean: Floats) -> Floats:
        return np.asarray(mean[0, self.rows])

    def ascent(self, mean: Floats, slope: Floats) -> tuple[float, Floats]:
        values, alpha = mean
        gradient = np.stack([self._by_input @ slope - alpha, np.zeros_like(alpha)])
        return float(np.vdot(values, alpha)) / 2, gradient

    def precondition(self, gradient: Floats) -> Floats:
        alpha, values = self.factor.solve(gradient[0])
        return np.stack([values, alpha])

    def anchor(self, mean: Floats, slope: Floats, tau: Floats) -> Floats:
        """The sites' shifts ν [M, K], on the GP's values with their prior mean."""
        values, alpha = mean
        return np.asarray(self._by_input @ tau * (values + self.prior.mean) + alpha)

    def resumed(self, anchor: Floats) -> Floats:
        shift = anchor - self.factor.tau[:, None] * self.prior.mean
        alpha, values = self.factor.solve(shift)
        if self.factor.is_single:  # a step of iterative refinement
            left = shift - alpha - self.factor.tau[:, None] * values
            alpha, values = np.add((alpha, values), self.factor.solve(left))
        return np.stack([values, alpha])

    def prior_gradient(self, mean: Floats, slope: Floats) -> tuple[Floats, Floats]:
        """The bound's gradient in K and in the prior's mean, one Newton step on from `mean`."""
        alpha = (mean + self.precondition(self.ascent(mean, slope)[1]))[1]
        return self.factor.gradient(alpha, self.dimensions), alpha.sum(axis=0)

    def weights(self, mean: Floats) -> tuple[Floats, Floats]:
        """The whitened weights' mean [M, K], and a root [M, M] of each output's covariance."""
        weights, root = self.factor.weights(mean[1])
        return weights, np.asarray(root.scale)


class Sparse(_Pooled):
    """A prior with a basis A [N, M]. The mean's coordinates are the whitened weights w [M, K]."""

    def __init__(self, prior: Matrices, tau: Floats, dimensions: int) -> None:
        self.A, self.factor = prior.matrix, SparseFactor(prior.matrix, tau[:, 0])
        super().__init__(prior, tau, dimensions, self.factor.variance, self.factor.log_determinant)

    def origin(self, outputs: int) -> Floats:
        return np.zeros((self.A.shape[1], outputs))

    def values(self, mean: Floats) -> Floats:
        return np.asarray(self.A @ mean)

    def ascent(self, mean: Floats, slope: Floats) -> tuple[float, Floats]:
        return float(np.vdot(mean, mean)) / 2, (slope.T @ self.A).T - mean

    def precondition(self, gradient: Floats) -> Floats:
        return self.factor.solve(gradient)

    def anchor(self, mean: Floats, slope: Floats, tau: Floats) -> tuple[Floats, Floats]:
        """The sites' shifts ν [N, K], and the gradient [M, K] that the mean had left to climb."""
        shifts = tau * (self.values(mean) + self.prior.mean) + slope
        return shifts, self.ascent(mean, slope)[1]

    def resumed(self, anchor: tuple[Floats, Floats]) -> Floats:
        shifts, gradient = anchor
        return self.factor.solve(self.A.T @ (shifts - self.tau * self.prior.mean) - gradient)

    def prior_gradient(self, mean: Floats, slope: Floats) -> tuple[BasisGradient, Floats]:
        """The bound's gradient in A and in the prior's mean, one Newton step on from `mean`."""
        step = self.precondition(self.ascent(mean, slope)[1])
        alpha = slope - self.tau * self.values(step)
        return self.factor.gradient(mean + step, alpha, self.dimensions), alpha.sum(axis=0)

    def weights(self, mean: Floats) -> tuple[Floats, Floats]:
        """The whitened weights' mean [M, K], and a root [M, M] of each output's covariance."""
        return mean, np.asarray(self.factor.root.scale)


class Diagonal:
    """Sparse features X [N, M], too many for an M × M matrix, with f = deviation · X w.

    Each whitened weight has a standard deviation `root` [M, K], from the precisions τ [N, K]. The
    outputs are logits, so their mean stays at its prior. With λ = root⁻², a row's differences then
    have the precision diag(λ) - λλᵀ / Σλ, which has the form of a softmax's Hessian. The bound is
    highest where its diagonal is the exact one, and a few steps of EM get near.

    Args:
        prior: Its `matrix` is the deviation.
        X, squares: The features, and their squares.
        tau: The precisions.
    """

    def __init__(
        self, prior: Matrices, X: sparse.csr_array, squares: sparse.csr_array, tau: Floats
    ) -> None:
        self.prior, self.X, self.deviation = prior, X, float(prior.matrix)
        share = 1 - 1 / tau.shape[1]
        exact = share + self.deviation**2 * np.maximum(squares.T @ tau, 0)
        precision, ones = exact / share, np.ones((tau.shape[1], 1))
        for _ in range(_EM_STEPS):
            precision = exact + precision * precision / (precision @ ones)
        self._variances = 1 / precision
        self.variance = self.deviation**2 * (squares @ self._variances)
        self._excess = share * float(np.sum(self._variances - 1))
        log_volume = np.log(precision).sum() - np.log(precision.mean(axis=1)).sum()
        self.divergence = (self._excess + float(log_volume)) / 2

    def best_precisions(self, of_variance: Floats) -> Floats:
        return -2 * of_variance

    def origin(self, outputs: int) -> Floats:
        return np.zeros((self.X.shape[1], outputs))

    def values(self, mean: Floats) -> Floats:
        return np.asarray(self.deviation * (self.X @ mean))

    def ascent(self, mean: Floats, slope: Floats) -> tuple[float, Floats]:
        return float(np.vdot(mean, mean)) / 2, self.X.T @ (self.deviation * slope) - mean

    def precondition(self, gradient: Floats) -> Floats:
        return np.asarray(self._variances * gradient)

    def anchor(self, mean: Floats, slope: Floats, tau: Floats) -> Floats:
        """The features' own weights, which leave f as it is when the deviation changes."""
        return self.deviation * mean

    def resumed(self, anchor: Floats) -> Floats:
        return anchor / self.deviation

    def prior_gradient(self, mean: Floats, slope: Floats) -> tuple[Floats, Floats]:
        """The bound's gradient in the deviation and in the prior's mean, with q(f) held fixed."""
        of_deviation = (np.vdot(mean, mean) + self._excess) / self.deviation
        return np.asarray(of_deviation), slope.sum(axis=0)

    def weights(self, mean: Floats) -> tuple[Floats, Floats]:
        """The whitened weights' means and standard deviations, both [M, K]."""
        return mean, np.sqrt(self._variances)


def _summing(rows: NDArray[np.intp], size: int) -> Any:
    """The matrix [size, N] that adds each of N numbers to its place among the `rows`."""
    items = np.arange(len(rows))
    return sparse.csr_array((np.ones(len(rows)), (rows, items)), (size, len(rows)))
