"""The posterior of one GP given a site exp(ν x - τ x² / 2) on each item, in LAPACK.

Nothing here is compiled, and triangular and symmetric matrices cost half of what they do in XLA.
Several outputs may share the precisions τ, and so one factorisation. Below, T is diag(τ), and the
sites' "mass" Z is the mean of their product under the prior.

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

from ambigp.arrays import Flags, Floats, Indices
from ambigp.inference.algebra.basis import Root

_LEAST_PRECISION = 1e-14  # the least |τ_n| K_nn; it stands in for zero, so that S has an inverse
_MOST_TRACE = 3e4  # single precision is used up to this trace of S K S, which bounds B's condition


class BasisGradient(NamedTuple):
    """The gradient of a scalar with respect to a basis A [N, M].

    Attributes:
        of_basis: The gradient Ā itself, [N, M].
        projected: Aᵀ Ā [M, M], which is symmetric, and is known without that product.
    """

    of_basis: Floats
    projected: Floats


class SparseFactor:
    """The posterior covariance Σ = (I + Aᵀ T A)⁻¹ of weights w, where x = A w.

    Args:
        A: The basis, [N, M].
        tau: The sites' precisions τ [N], which may be negative.

    Attributes:
        root: A root of Σ.
        variance: The posterior variance of each x, [N].
        log_determinant: log |I + Aᵀ T A|.

    Raises:
        LinAlgError: If the posterior is improper.
    """

    def __init__(self, A: Floats, tau: Floats) -> None:
        scaled = A * np.sqrt(np.abs(tau))[:, None]
        gram = _with_rows_negated(blas.dsyrk(1.0, scaled.T, lower=True), scaled[tau < 0])
        self.A, self.tau, self.root = A, tau, _inverse_root(gram)
        self._scale = np.asarray(self.root.scale)
        scaled[:] = A  # its memory is used again
        # (A scale)ᵀ [M, N]: column n holds the response of x_n to standard normal noise.
        self._root_of_x = blas.dtrmm(1.0, self._scale.T, scaled.T, lower=True, overwrite_b=True)
        self.variance: Floats = np.einsum("mn,mn->n", self._root_of_x, self._root_of_x)
        self.log_determinant = float(self.root.log_determinant)

    def solve(self, shift: Floats) -> Floats:
        """Σ times `shift` [M] or [M, K]. For the shift Aᵀν, that is the weights' posterior mean."""
        return np.asarray(self._scale @ (self._scale.T @ shift))

    def gradient(self, weights: Floats, alpha: Floats, dimensions: float = 1.0) -> BasisGradient:
        """The gradient of the sites' log mass in A, which is α wᵀ - dimensions · T A Σ.

        Args:
            weights: The weights' posterior mean w, [M] or [M, K].
            alpha: ν - τ A w, [N] or [N, K].
            dimensions: How many of the K outputs' dimensions the sites inform.
        """
        weights, alpha = weights.reshape(len(weights), -1), alpha.reshape(len(alpha), -1)
        scale, weighted = self._scale, self._root_of_x * self.tau
        transposed = blas.dtrmm(
            -dimensions, scale.T, weighted, lower=True, trans_a=True, overwrite_b=True
        )
        transposed = blas.dgemm(1.0, weights, alpha.T, beta=1.0, c=transposed, overwrite_c=True)
        explained = np.eye(len(scale)) - scale @ scale.T
        return BasisGradient(transposed.T, weights @ weights.T - dimensions * explained)


class ExactFactor:
    """The posterior covariance of x ~ N(0, K + jitter · I), through the factor L of B.

    Args:
        K: The prior covariance, [N, N].
        jitter: What is added to its diagonal.
        tau: The sites' precisions τ [N], which may be negative.
        rough: Whether to work in single precision, in half the time, if B is well conditioned.

    Attributes:
        variance: The posterior variance of each x, [N].
        log_determinant: log |I + T K|.
        is_single: Whether it did work in single precision.

    Raises:
        LinAlgError: If the posterior is improper.
    """

    def __init__(self, K: Floats, jitter: float, tau: Floats, *, rough: bool = False) -> None:
        self.K, self.jitter, self.tau, self._negative = K, jitter, tau, tau < 0
        prior_variance = np.diagonal(K) + jitter
        self._abs_tau = np.maximum(np.abs(tau), _LEAST_PRECISION / prior_variance)
        # B, L, S and J are all held in this order, which puts the negative sites last.
        order = np.argsort(self._negative, kind="stable")
        num_positive = int(np.sum(~self._negative))
        self._order, self._inverse_order = order, np.argsort(order)
        self._s, self._J = np.sqrt(self._abs_tau[order]), np.where(self._negative[order], -1.0, 1.0)
        diagonal: Floats = (self._abs_tau * prior_variance)[order]  # of S K S

        self.is_single = bool(rough and diagonal.sum() <= _MOST_TRACE)
        dtype = np.float32 if self.is_single else np.float64
        B: NDArray[Any] = np.multiply(self._permuted(K, order).T, self._s, dtype=dtype)
        B *= self._s.astype(dtype)[:, None]
        np.fill_diagonal(B, self._J + diagonal)
        L = _signed_cholesky(B, num_positive)
        # |τ_n| Σ_nn = J_n - (B⁻¹)_nn would cancel where τ is tiny. With C = L⁻¹, it is also
        #     ((S K S)_nn - Σ_{k<n} J_k L_nk²) / L_nn² - Σ_{k>n} J_k C_kn²,
        # in which both terms are of the order of τ.
        pivots = np.diagonal(L).astype(float)
        first_term = (diagonal - _signed_squares(L, num_positive)) / pivots**2
        self._inverse_factor = _lapack("trtri", L)(L, lower=True, overwrite_c=True)[0]
        scaled_variance = first_term - _signed_squares(self._inverse_factor.T, num_positive)
        self.variance = scaled_variance[self._inverse_order] / self._abs_tau
        self.log_determinant = 2 * float(np.log(pivots).sum())

    def solve(self, shift: Floats) -> tuple[Floats, Floats]:
        """α = (I + T K)⁻¹ shift, and K α, for a `shift` [N] or [N, K].

        K includes the jitter here. For the shift ν, K α is the posterior mean of x.
        """
        s, J = self._s[:, None], self._J[:, None]
        columns = J * shift.reshape(len(shift), -1)[self._order] / s
        halfway = J * _lower_times(self._inverse_factor, columns)
        solved = s * _lower_times(self._inverse_factor, halfway, transposed=True)
        alpha = solved[self._inverse_order].reshape(shift.shape)
        return alpha, self.K @ alpha + self.jitter * alpha

    def gradient(self, alpha: Floats, dimensions: float = 1.0) -> Floats:
        """The gradient of the sites' log mass in K, which is (α αᵀ - dimensions · S B⁻¹ S) / 2.

        Of each pair of entries (i, j) and (j, i), one holds the sum of both and the other is zero.

        Args:
            alpha: The first result of `solve`, [N] or [N, K].
            dimensions: How many of the K outputs' dimensions the sites inform.
        """
        scaled_inverse = self._inverse_factor * self._s.astype(self._inverse_factor.dtype)  # L⁻¹ S
        lower = _signed_gram(scaled_inverse, self._J < 0)
        columns = alpha.reshape(len(alpha), -1)[self._order]
        add_squares = _blas("syrk", lower)
        lower = add_squares(1.0, columns, beta=-dimensions, c=lower, lower=True, overwrite_c=True)
        np.fill_diagonal(lower, np.diagonal(lower) / 2)
        return np.asarray(self._permuted(lower.T, self._inverse_order), float)

    def weights(self, alpha: Floats) -> tuple[Floats, Root]:
        """For x = chol(K + jitter · I) w, the mean of w, and a root of its covariance."""
        covariance = self.K.T.copy(order="F")
        np.fill_diagonal(covariance, np.diagonal(covariance) + self.jitter)
        A = cholesky(covariance)
        mean = A.T @ alpha
        A *= np.sqrt(self._abs_tau)[:, None]
        return mean, _inverse_root(_signed_gram(A, self._negative))

    def _permuted(self, matrix: Floats, order: Indices) -> Floats:
        """A matrix with its rows and columns in `order`; the same array if no site is negative."""
        return matrix.take(order, 0).take(order, 1) if self._negative.any() else matrix


class ScalarPosterior(NamedTuple):
    """The Gaussian that the sites of a scalar GP imply.

    Attributes:
        mean, variance: The posterior moments of each x, [N].
        log_mass: log Z, the log of the mean of the sites' product under the prior.
        gradient: Computes the gradient of `log_mass`: in K for an exact prior, and otherwise in A.
        weights: Computes the mean [M] of the weights, and a root of their covariance.
    """

    mean: Floats
    variance: Floats
    log_mass: float
    gradient: Callable[[], Floats | BasisGradient]
    weights: Callable[[], tuple[Floats, Root]]


def sparse_posterior(A: Floats, tau: Floats, nu: Floats) -> ScalarPosterior:
    """The posterior of x = A w, for a basis `A` [N, M] and sites with `tau` and `nu` [N].

    Raises:
        LinAlgError: If the posterior is improper.
    """
    factor = SparseFactor(A, tau)
    weights = factor.solve(nu @ A)
    mean = A @ weights
    peak = (nu - tau * mean / 2) @ mean - weights @ weights / 2  # stationary in the weights
    log_mass = float(peak - factor.log_determinant / 2)
    gradient = partial(factor.gradient, weights, nu - tau * mean)
    return ScalarPosterior(
        mean, factor.variance, log_mass, gradient, lambda: (weights, factor.root)
    )


def exact_posterior(
    K: Floats, jitter: float, tau: Floats, nu: Floats, *, rough: bool = False
) -> ScalarPosterior:
    """The posterior of x ~ N(0, K + jitter · I), given a site on each element.

    Args:
        K, jitter, tau, rough: As for `ExactFactor`, which raises `LinAlgError` if the posterior is
            improper.
        nu: The sites' shifts ν, [N].
    """
    factor = ExactFactor(K, jitter, tau, rough=rough)
    alpha, mean = factor.solve(nu)
    if factor.is_single:  # a step of iterative refinement
        alpha, mean = np.add((alpha, mean), factor.solve(nu - alpha - tau * mean))
    # Where a site outweighs all else, μ = (ν - α) / τ is more exact than μ = K α.
    mean = np.divide(nu - alpha, tau, out=mean, where=tau * factor.variance > 0.5)
    # The peak is ν · μ / 2, in a form that is stationary in μ, so that μ's rounding errors cancel.
    peak = (nu - (tau * mean + alpha) / 2) @ mean
    log_mass = float(peak - factor.log_determinant / 2)
    gradient, weights = partial(factor.gradient, alpha), partial(factor.weights, alpha)
    return ScalarPosterior(mean, factor.variance, log_mass, gradient, weights)


def _lower_times(lower: Floats, columns: Floats, *, transposed: bool = False) -> Floats:
    """A lower triangular matrix [N, N], or its transpose, times `columns` [N, K]."""
    if columns.shape[1] == 1:
        column = _blas("trmv", lower)(lower, columns[:, 0], lower=True, trans=transposed)
        return np.asarray(column[:, None])
    return np.asarray(_blas("trmm", lower)(1.0, lower, columns, lower=True, trans_a=transposed))


def _lapack(name: str, matrix: Floats) -> Callable[..., tuple[Floats, int]]:
    """The LAPACK routine of that name, in the matrix's precision. It returns (result, status)."""
    routine: Callable[..., tuple[Floats, int]] = lapack.get_lapack_funcs(name, dtype=matrix.dtype)
    return routine


def _blas(name: str, matrix: Floats) -> Callable[..., Floats]:
    """The BLAS routine of that name, in the matrix's precision."""
    routine: Callable[..., Floats] = blas.get_blas_funcs(name, dtype=matrix.dtype)
    return routine


def cholesky(matrix: Floats) -> Floats:
    """The lower Cholesky factor, from the lower triangle; in place if in Fortran's order.

    Raises:
        LinAlgError: If the matrix is not positive definite.
    """
    factor, failed = _lapack("potrf", matrix)(matrix, lower=True, overwrite_a=True)
    if failed:
        raise LinAlgError("the matrix is not positive definite")
    return np.asarray(factor)


def _signed_cholesky(B: Floats, num_positive: int) -> Floats:
    """The lower L of B = L J Lᵀ, where J is 1 in the first `num_positive` rows, and then -1.

    It overwrites B.
    """
    if num_positive == len(B):
        return cholesky(B)
    plus, minus = slice(num_positive), slice(num_positive, None)
    if num_positive:
        B[plus, plus], B[plus, minus] = cholesky(B[plus, plus]), 0.0
        B[minus, plus] = _blas("trsm", B)(
            1.0, B[plus, plus], B[minus, plus], side=1, lower=True, trans_a=True
        )
    B[minus, minus] = cholesky(B[minus, plus] @ B[minus, plus].T - B[minus, minus])
    return B


def _signed_squares(matrix: Floats, num_positive: int) -> Floats:
    """Σ_k J_k matrix[n, k]² over k ≠ n, as [N], with J as for `_signed_cholesky`."""
    diagonal = np.diagonal(matrix).copy()
    plus, minus = matrix[:, :num_positive], matrix[:, num_positive:]
    np.fill_diagonal(matrix, 0.0)
    total: Floats = np.einsum("nk,nk->n", plus, plus) - np.einsum("nk,nk->n", minus, minus)
    np.fill_diagonal(matrix, diagonal)
    return total


def _signed_gram(lower: Floats, negative: Flags) -> Floats:
    """The lower triangle of lowerᵀ J lower, where J is -1 at the `negative` rows and else 1.

    It overwrites the triangular matrix `lower`.
    """
    rows = lower[negative]
    return _with_rows_negated(_lapack("lauum", lower)(lower, lower=True, overwrite_c=True)[0], rows)


def _with_rows_negated(gram: Floats, rows: Floats) -> Floats:
    """gram - 2 rowsᵀ rows, in the lower triangle, which reverses those rows' terms of `gram`."""
    if len(rows):
        gram = _blas("syrk", gram)(-2.0, rows.T, beta=1.0, c=gram, lower=True, overwrite_c=True)
    return gram


def _inverse_root(gram: Floats) -> Root:
    """The root of (I + gram)⁻¹, from a lower triangle that it overwrites."""
    np.fill_diagonal(gram, np.diagonal(gram) + 1)
    factor = cholesky(gram)
    log_determinant: Any = 2 * np.log(np.diagonal(factor)).sum()  # `Root` is typed for JAX
    return Root(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T, log_determinant)
