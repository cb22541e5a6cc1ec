"""The three forms of q over one GP with K outputs, in NumPy and LAPACK.

Each has its own coordinates for the mean, which give the GP's values f [N, K] less the prior's
mean. `f_gradient` is the expected log likelihood's gradient [N, K] in those values. A method that
is named like one of `Covariance`'s does that job for this GP alone.
"""

import numpy as np
from scipy import sparse

from ambigp.arrays import Floats, Indices
from ambigp.inference.algebra.lapack import BasisGradient, ExactFactor, SparseFactor
from ambigp.inference.approximation.matrices import Matrices

_FIXED_POINT_STEPS = 8


class _Pooled:
    """One covariance for all outputs, from the precisions τ [N, 1].

    Attributes:
        dimensions: How many of the outputs' dimensions the likelihood informs: K, or K - 1.
        variance: The variance of each item's values under q, [N, 1].
        divergence: The terms of KL(q ‖ prior) that do not depend on the mean.
    """

    def __init__(
        self, prior: Matrices, tau: Floats, dimensions: int, variance: Floats, log_volume: float
    ) -> None:
        self.prior, self.tau, self.dimensions = prior, tau, dimensions
        self.variance = variance[:, None]
        self.divergence = dimensions * (log_volume - float(np.vdot(tau, variance))) / 2

    def best_precisions(self, variance_gradient: Floats) -> Floats:
        """The τ that maximises the bound, given the likelihood's gradient in `variance`."""
        return -2 * variance_gradient / self.dimensions


class Exact(_Pooled):
    """An exact prior, in its N × N form. The mean's coordinates are (K α, α): [2, M, outputs].

    Every step moves α along with the values K α, so that the covariance K is never inverted.
    """

    def __init__(self, prior: Matrices, tau: Floats, dimensions: int, *, rough: bool) -> None:
        assert prior.rows is not None
        self.rows = prior.rows
        self._by_input = _summing(prior.rows, len(prior.matrix))  # equal inputs pool their sites
        pooled = self._by_input @ tau[:, 0]
        self.factor = factor = ExactFactor(prior.matrix, prior.jitter, pooled, rough=rough)
        super().__init__(prior, tau, dimensions, factor.variance[self.rows], factor.log_determinant)

    def zero_mean(self, outputs: int) -> Floats:
        return np.zeros((2, len(self.prior.matrix), outputs))

    def values(self, mean: Floats) -> Floats:
        return np.asarray(mean[0, self.rows])

    def divergence_and_gradient(self, mean: Floats, f_gradient: Floats) -> tuple[float, Floats]:
        values, alpha = mean
        gradient = np.stack([self._by_input @ f_gradient - alpha, np.zeros_like(alpha)])
        return float(np.vdot(values, alpha)) / 2, gradient

    def precondition(self, gradient: Floats) -> Floats:
        alpha, values = self.factor.solve(gradient[0])
        return np.stack([values, alpha])

    def portable_mean(self, mean: Floats, f_gradient: Floats, tau: Floats) -> Floats:
        """The shifts ν = τ f + α [M, K], where f includes the prior's mean."""
        values, alpha = mean
        return np.asarray(self._by_input @ tau * (values + self.prior.mean) + alpha)

    def restored_mean(self, portable: Floats) -> Floats:
        shift = portable - self.factor.tau[:, None] * self.prior.mean
        alpha, values = self.factor.solve(shift)
        if self.factor.is_single:  # a step of iterative refinement
            remainder = shift - alpha - self.factor.tau[:, None] * values
            alpha, values = np.add((alpha, values), self.factor.solve(remainder))
        return np.stack([values, alpha])

    def prior_gradient(self, mean: Floats, f_gradient: Floats) -> tuple[Floats, Floats]:
        """The bound's gradient in K and in the prior's mean, one Newton step on from `mean`."""
        alpha = (mean + self.precondition(self.divergence_and_gradient(mean, f_gradient)[1]))[1]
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

    def zero_mean(self, outputs: int) -> Floats:
        return np.zeros((self.A.shape[1], outputs))

    def values(self, mean: Floats) -> Floats:
        return np.asarray(self.A @ mean)

    def divergence_and_gradient(self, mean: Floats, f_gradient: Floats) -> tuple[float, Floats]:
        return float(np.vdot(mean, mean)) / 2, (f_gradient.T @ self.A).T - mean

    def precondition(self, gradient: Floats) -> Floats:
        return self.factor.solve(gradient)

    def portable_mean(self, mean: Floats, f_gradient: Floats, tau: Floats) -> tuple[Floats, Floats]:
        """The shifts ν = τ f + `f_gradient` [N, K], and the bound's remaining gradient [M, K]."""
        shifts = tau * (self.values(mean) + self.prior.mean) + f_gradient
        return shifts, self.divergence_and_gradient(mean, f_gradient)[1]

    def restored_mean(self, portable: tuple[Floats, Floats]) -> Floats:
        shifts, gradient = portable
        return self.factor.solve(self.A.T @ (shifts - self.tau * self.prior.mean) - gradient)

    def prior_gradient(self, mean: Floats, f_gradient: Floats) -> tuple[BasisGradient, Floats]:
        """The bound's gradient in A and in the prior's mean, one Newton step on from `mean`."""
        step = self.precondition(self.divergence_and_gradient(mean, f_gradient)[1])
        alpha = f_gradient - self.tau * self.values(step)
        return self.factor.gradient(mean + step, alpha, self.dimensions), alpha.sum(axis=0)

    def weights(self, mean: Floats) -> tuple[Floats, Floats]:
        """The whitened weights' mean [M, K], and a root [M, M] of each output's covariance."""
        return mean, np.asarray(self.factor.root.scale)


class Diagonal:
    """Sparse features X [N, M], too many for an M × M matrix, with f = deviation · X w.

    Under q each whitened weight has its own precision λ [M, K]. The outputs are logits, so their
    mean stays at its prior, and the differences among a feature's K weights have the precision
    diag(λ) - λλᵀ / Σλ. The bound is highest where the diagonal of that matrix equals the one that
    the prior and τ [N, K] imply. A few fixed-point steps solve λ - λ² / Σλ = that diagonal.

    Args:
        prior: Its `matrix` is the deviation.
        X, squares: The features, and their squares.
        tau: The items' precisions τ.
    """

    def __init__(
        self, prior: Matrices, X: sparse.csr_array, squares: sparse.csr_array, tau: Floats
    ) -> None:
        self.prior, self.X, self.deviation = prior, X, float(prior.matrix)
        share = 1 - 1 / tau.shape[1]
        diagonal = share + self.deviation**2 * np.maximum(squares.T @ tau, 0)
        precision, ones = diagonal / share, np.ones((tau.shape[1], 1))
        for _ in range(_FIXED_POINT_STEPS):
            precision = diagonal + precision * precision / (precision @ ones)
        self._variances = 1 / precision
        self.variance = self.deviation**2 * (squares @ self._variances)
        self._excess = share * float(np.sum(self._variances - 1))
        log_volume = np.log(precision).sum() - np.log(precision.mean(axis=1)).sum()
        self.divergence = (self._excess + float(log_volume)) / 2

    def best_precisions(self, variance_gradient: Floats) -> Floats:
        return -2 * variance_gradient

    def zero_mean(self, outputs: int) -> Floats:
        return np.zeros((self.X.shape[1], outputs))

    def values(self, mean: Floats) -> Floats:
        return np.asarray(self.deviation * (self.X @ mean))

    def divergence_and_gradient(self, mean: Floats, f_gradient: Floats) -> tuple[float, Floats]:
        return float(np.vdot(mean, mean)) / 2, self.X.T @ (self.deviation * f_gradient) - mean

    def precondition(self, gradient: Floats) -> Floats:
        return np.asarray(self._variances * gradient)

    def portable_mean(self, mean: Floats, f_gradient: Floats, tau: Floats) -> Floats:
        """The features' own weights, which leave f as it is when the deviation changes."""
        return self.deviation * mean

    def restored_mean(self, portable: Floats) -> Floats:
        return portable / self.deviation

    def prior_gradient(self, mean: Floats, f_gradient: Floats) -> tuple[Floats, Floats]:
        """The bound's gradient in the deviation and in the prior's mean, with q(f) held fixed."""
        deviation_gradient = (np.vdot(mean, mean) + self._excess) / self.deviation
        return np.asarray(deviation_gradient), f_gradient.sum(axis=0)

    def weights(self, mean: Floats) -> tuple[Floats, Floats]:
        """The whitened weights' means and standard deviations, both [M, K]."""
        return mean, np.sqrt(self._variances)


def _summing(rows: Indices, size: int) -> sparse.csr_array:
    """The matrix [size, N] that adds each of N numbers to its place among the `rows`."""
    items = np.arange(len(rows))
    return sparse.csr_array((np.ones(len(rows)), (rows, items)), (size, len(rows)))
