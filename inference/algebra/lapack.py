"""The posterior of one GP given a site exp(ν x - τ x² / 2) on each item, in LAPACK.

Nothing here is compiled, and triangular and symmetric matrices cost half of what they do in XLA.
Several outputs may share the precisions τ, and so one factorisation.

A sparse prior is x = A w with standard normal weights, whose posterior precision is I + Aᵀ T A.

An exact prior is x ~ N(0, K), and needs no weights until the end. This is section 3.6.3 of [1],
with signs J = sign(τ) so that τ may be negative, and with S = diag(√|τ|):

    B = J + S K S = L J Lᵀ        α = S B⁻¹ J S⁻¹ ν        μ = K α
    |τ_n| Σ_nn = J_n - (B⁻¹)_nn                            ∂ log Z / ∂K = (α αᵀ - S B⁻¹ S) / 2

With the negative sites last, L is two Cholesky factors, and exists just if the posterior does.

References:
    [1] Rasmussen and Williams. Gaussian Processes for Machine Learning. MIT Press, 2006.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from ambigp.inference.algebra.basis import Root

type Floats = NDArray[np.float64]

_LEAST = 1e-14  # of |τ| K: it stands in for zero, so that S has an inverse
_MOST_TRACE = 3e4  # of S K S, which bounds B's condition, for single precision


class BasisGradient(NamedTuple):
    """The gradient Ā [N, M] of something in a basis A, and the symmetric Aᵀ Ā [M, M]."""

    of_basis: Floats
    projected: Floats


class SparseFactor:
    """The covariance that site precisions τ [N] give to weights w, where x = A w for A [N, M].

    `LinAlgError` says that it is improper.

    Attributes:
        root: Of the weights' covariance Σ.
        variance: Of each x, [N].
        log_determinant: Of I + Aᵀ T A.
    """

    def __init__(self, A: Floats, tau: Floats) -> None:
        scaled = A * np.sqrt(np.abs(tau))[:, None]
        gram = _less_twice(blas.dsyrk(1.0, scaled.T, lower=True), scaled[tau < 0])
        self.A, self.tau, self.root = A, tau, _inverse_root(gram)
        self._scale = np.asarray(self.root.scale)
        scaled[:] = A  # its memory is used again
        self._spread = blas.dtrmm(1.0, self._scale.T, scaled.T, lower=True, overwrite_b=True)
        self.variance: Floats = np.einsum("mn,mn->n", self._spread, self._spread)
        self.log_determinant = float(self.root.log_determinant)

    def solve(self, shift: Floats) -> Floats:
        """Σ times `shift` [M] or [M, K]."""
        return np.asarray(self._scale @ (self._scale.T @ shift))

    def gradient(self, weights: Floats, alpha: Floats, dimensions: float = 1.0) -> BasisGradient:
        """The gradient of the sites' log mass in A, which is α wᵀ - dimensions · T A Σ.

        Args:
            weights: Their posterior mean w, [M] or [M, K].
            alpha: ν - τ A w, [N] or [N, K].
            dimensions: How many of the K outputs' dimensions the sites inform.
        """
        weights, alpha = weights.reshape(len(weights), -1), alpha.reshape(len(alpha), -1)
        scale, weighted = self._scale, self._spread * self.tau
        total = blas.dtrmm(
            -dimensions, scale.T, weighted, lower=True, trans_a=True, overwrite_b=True
        )
        total = blas.dgemm(1.0, weights, alpha.T, beta=1.0, c=total, overwrite_c=True)
        explained = np.eye(len(scale)) - scale @ scale.T
        return BasisGradient(total.T, weights @ weights.T - dimensions * explained)


class ExactFactor:
    """The covariance that site precisions τ [N] give to x ~ N(0, K + jitter · I).

    `LinAlgError` says that it is improper. A `rough` one takes half the time, in single precision,
    if B is well conditioned.

    Attributes:
        variance: Of each x, [N].
        log_determinant: Of I + T K.
        is_single: Whether it is in single precision.
    """

    def __init__(self, K: Floats, jitter: float, tau: Floats, *, rough: bool = False) -> None:
        self.K, self.jitter, self.tau, self._negative = K, jitter, tau, tau < 0
        prior = np.diagonal(K) + jitter
        self._size = np.maximum(np.abs(tau), _LEAST / prior)
        order, first = np.argsort(self._negative, kind="stable"), int(np.sum(~self._negative))
        self._order, self._back = order, np.argsort(order)
        self._s, self._J = np.sqrt(self._size[order]), np.where(self._negative[order], -1.0, 1.0)
        diagonal: Floats = (self._size * prior)[order]  # of S K S

        self.is_single = bool(rough and diagonal.sum() <= _MOST_TRACE)
        kind = np.float32 if self.is_single else np.float64
        B: Any = np.multiply(self._permuted(K, order).T, self._s, dtype=kind)
        B *= self._s.astype(kind)[:, None]
        np.fill_diagonal(B, self._J + diagonal)
        L = _signed_cholesky(B, first)
        # J - diag(B⁻¹) would cancel where τ is tiny. Both terms of this form are of the order of τ.
        pivots = np.diagonal(L).astype(float)
        gain = (diagonal - _signed_squares(L, first)) / pivots**2
        self._inverse = _lapack("trtri", L)(L, lower=True, overwrite_c=True)[0]
        self.variance = (gain - _signed_squares(self._inverse.T, first))[self._back] / self._size
        self.log_determinant = 2 * float(np.log(pivots).sum())

    def solve(self, shift: Floats) -> tuple[Floats, Floats]:
        """α = (I + T K)⁻¹ shift, and K α, for a `shift` [N] or [N, K]."""
        s, J = self._s[:, None], self._J[:, None]
        columns = J * shift.reshape(len(shift), -1)[self._order] / s
        halfway = J * _lower_times(self._inverse, columns)
        solved = s * _lower_times(self._inverse, halfway, transposed=True)
        alpha = solved[self._back].reshape(shift.shape)
        return alpha, self.K @ alpha + self.jitter * alpha

    def gradient(self, alpha: Floats, dimensions: float = 1.0) -> Floats:
        """The gradient of the sites' log mass in K, which is (α αᵀ - dimensions · S B⁻¹ S) / 2.

        It holds both of each pair of symmetric entries in one of them.

        Args:
            alpha: From `solve`, [N] or [N, K].
            dimensions: How many of the K outputs' dimensions the sites inform.
        """
        lower = _signed_gram(self._inverse * self._s.astype(self._inverse.dtype), self._J < 0)
        columns = alpha.reshape(len(alpha), -1)[self._order]
        add_squares = _blas("syrk", lower)
        lower = add_squares(1.0, columns, beta=-dimensions, c=lower, lower=True, overwrite_c=True)
        np.fill_diagonal(lower, np.diagonal(lower) / 2)
        return np.asarray(self._permuted(lower.T, self._back), float)

    def weights(self, alpha: Floats) -> tuple[Floats, Root]:
        """For x = chol(K + jitter · I) w, the mean of w, and a root of its covariance."""
        covariance = self.K.T.copy(order="F")
        np.fill_diagonal(covariance, np.diagonal(covariance) + self.jitter)
        A = cholesky(covariance)
        mean = A.T @ alpha
        A *= np.sqrt(self._size)[:, None]
        return mean, _inverse_root(_signed_gram(A, self._negative))

    def _permuted(self, matrix: Floats, order: NDArray[np.intp]) -> Floats:
        return matrix.take(order, 0).take(order, 1) if self._negative.any() else matrix


class Posterior(NamedTuple):
    """The Gaussian that the sites of a scalar GP imply.

    Attributes:
        mean, variance: Of each x, [N].
        log_mass: The log of the sites' mean under the prior.
        gradient: Computes the gradient of `log_mass` in K, or in A.
        weights: Computes the mean [M] of the weights, and a root of their covariance.
    """

    mean: Floats
    variance: Floats
    log_mass: float
    gradient: Callable[[], Floats | BasisGradient]
    weights: Callable[[], tuple[Floats, Root]]


def sparse_posterior(A: Floats, tau: Floats, nu: Floats) -> Posterior:
    """The posterior for a basis A [N, M] and sites [N]. `LinAlgError` says that it is improper."""
    factor = SparseFactor(A, tau)
    weights = factor.solve(nu @ A)
    mean = A @ weights
    peak = (nu - tau * mean / 2) @ mean - weights @ weights / 2  # stationary in the weights
    log_mass = float(peak - factor.log_determinant / 2)
    gradient = partial(factor.gradient, weights, nu - tau * mean)
    return Posterior(mean, factor.variance, log_mass, gradient, lambda: (weights, factor.root))


def exact_posterior(
    K: Floats, jitter: float, tau: Floats, nu: Floats, *, rough: bool = False
) -> Posterior:
    """The posterior for a covariance K + jitter · I [N, N] and sites [N]; see `ExactFactor`."""
    factor = ExactFactor(K, jitter, tau, rough=rough)
    alpha, mean = factor.solve(nu)
    if factor.is_single:  # a step of iterative refinement
        alpha, mean = np.add((alpha, mean), factor.solve(nu - alpha - tau * mean))
    mean = np.divide(nu - alpha, tau, out=mean, where=tau * factor.variance > 0.5)  # more exact
    # That is ν · μ / 2, in a form that is stationary in μ, so that μ's rounding errors cancel.
    peak = (nu - (tau * mean + alpha) / 2) @ mean
    log_mass = float(peak - factor.log_determinant / 2)
    deferred = partial(factor.gradient, alpha), partial(factor.weights, alpha)
    return Posterior(mean, factor.variance, log_mass, *deferred)


def _lower_times(lower: Floats, columns: Floats, *, transposed: bool = False) -> Floats:
    """A lower triangular matrix [N, N], or its transpose, times `columns` [N, K]."""
    if columns.shape[1] == 1:
        column = _blas("trmv", lower)(lower, columns[:, 0], lower=True, trans=transposed)
        return np.asarray(column[:, None])
    return np.asarray(_blas("trmm", lower)(1.0, lower, columns, lower=True, trans_a=transposed))


def _lapack(name: str, matrix: Floats) -> Any:
    return lapack.get_lapack_funcs(name, dtype=matrix.dtype)


def _blas(name: str, matrix: Floats) -> Any:
    return blas.get_blas_funcs(name, dtype=matrix.dtype)


def cholesky(matrix: Floats) -> Floats:
    """The lower factor from the lower triangle, in place if the matrix is in Fortran's order."""
    factor, failed = _lapack("potrf", matrix)(matrix, lower=True, overwrite_a=True)
    if failed:
        raise LinAlgError("the matrix is not positive definite")
    return np.asarray(factor)


def _signed_cholesky(B: Floats, first: int) -> Floats:
    """The lower L of B = L J Lᵀ, where J is -1 from row `first` on. It overwrites B."""
    if first == len(B):
        return cholesky(B)
    top, rest = slice(first), slice(first, None)
    if first:
        B[top, top], B[top, rest] = cholesky(B[top, top]), 0.0
        B[rest, top] = _blas("trsm", B)(
            1.0, B[top, top], B[rest, top], side=1, lower=True, trans_a=True
        )
    B[rest, rest] = cholesky(B[rest, top] @ B[rest, top].T - B[rest, rest])
    return B


def _signed_squares(matrix: Floats, first: int) -> Floats:
    """Σ_k J_k matrix[n, k]² over k ≠ n, as [N]."""
    diagonal, plus, minus = np.diagonal(matrix).copy(), matrix[:, :first], matrix[:, first:]
    np.fill_diagonal(matrix, 0.0)
    total: Floats = np.einsum("nk,nk->n", plus, plus) - np.einsum("nk,nk->n", minus, minus)
    np.fill_diagonal(matrix, diagonal)
    return total


def _signed_gram(lower: Floats, negative: NDArray[np.bool_]) -> Floats:
    """The lower triangle of lowerᵀ J lower, for a triangular matrix that it overwrites."""
    rows = lower[negative]
    return _less_twice(_lapack("lauum", lower)(lower, lower=True, overwrite_c=True)[0], rows)


def _less_twice(gram: Floats, rows: Floats) -> Floats:
    """The lower triangle of a Gram matrix, with the signs of the terms of some `rows` reversed."""
    if len(rows):
        gram = _blas("syrk", gram)(-2.0, rows.T, beta=1.0, c=gram, lower=True, overwrite_c=True)
    return gram


def _inverse_root(gram: Floats) -> Root:
    """The root of (I + gram)⁻¹, from a lower triangle that it overwrites."""
    np.fill_diagonal(gram, np.diagonal(gram) + 1)
    factor = cholesky(gram)
    log_determinant: Any = 2 * np.log(np.diagonal(factor)).sum()
    return Root(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T, log_determinant)
