"""Arithmetic on one small matrix for each of N items, held as an array [N, D, D].

D is the number of an item's predictors. It is usually 1, and then no LAPACK routine is called.
"""

from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array


def namespace(a: object) -> ModuleType:
    """The module for arithmetic on `a`: `numpy` for a NumPy array, and otherwise `jax.numpy`.

    With D = 1, functions here that use it then compile nothing for NumPy's arrays.
    """
    return np if isinstance(a, np.ndarray) else jnp


def product(a: Array, b: Array) -> Array:
    """Each item's matrix product a b, as [N, C, ...], for `a` [N, C, D] and `b` [N, D, ...]."""
    if a.shape[-1] > 4:
        return jnp.einsum("nij,nj...->ni...", a, b)
    terms = (  # column j of a times row j of b
        a[:, :, j].reshape(*a.shape[:2], *[1] * (b.ndim - 2)) * b[:, None, j]
        for j in range(a.shape[-1])
    )
    total: Array = sum(terms, namespace(a).zeros(()))
    return total


def solve(a: Array, b: Array) -> Array:
    """Each item's a⁻¹ b, for `a` [N, D, D] and `b` [N, D] or [N, D, E]."""
    if b.ndim == 2:
        return solve(a, b[..., None])[..., 0]
    solution: Array = b / a if a.shape[-1] == 1 else jnp.linalg.solve(a, b)
    return solution


def cholesky(a: Array) -> Array:
    """Each matrix's lower Cholesky factor, which is NaN unless it is positive definite."""
    factor: Array = namespace(a).sqrt(a) if a.shape[-1] == 1 else jnp.linalg.cholesky(a)
    return factor


def root(covariance: Array) -> Array:
    """Lower Cholesky factors of covariances [N, D, D], with a jitter as they may be singular."""
    trace = covariance.trace(axis1=1, axis2=2)[:, None, None]
    return cholesky(covariance + (1e-10 * trace + 1e-30) * np.eye(covariance.shape[-1]))


def log_determinant(covariance: Array, precision: Array) -> Array:
    """Each item's log |I + covariance · precision|, as [N], for two arrays [N, D, D].

    It is not finite unless every eigenvalue of that matrix is positive.
    """
    if covariance.shape[-1] == 1:
        scaled = covariance * precision
        scalar: Array = namespace(scaled).log1p(scaled)
        return scalar[:, 0, 0]
    factor = root(covariance)
    inner = jnp.eye(factor.shape[-1]) + product(factor.mT, product(precision, factor))
    return 2 * jnp.log(diagonal(cholesky(inner))).sum(axis=1)


def diagonal(a: Array) -> Array:
    """Each matrix's diagonal, [N, D]."""
    return jnp.sum(a * jnp.eye(a.shape[-1]), axis=-1)


def full(variance: Array) -> Array:
    """Covariance matrices [N, D, D], from variances [N, D]. Matrices are returned unchanged."""
    return variance if variance.ndim == 3 else variance[:, None] * jnp.eye(variance.shape[1])


def symmetric(a: Array) -> Array:
    """Each matrix's symmetric part, (a + aᵀ) / 2."""
    return (a + a.mT) / 2


def outer(a: Array) -> Array:
    """Each item's outer product a aᵀ, as [N, D, D], for vectors `a` [N, D]."""
    return a[:, :, None] * a[:, None]
