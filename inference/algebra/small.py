"""One small matrix for each item, as [N, D, D]. D is usually 1, and then no LAPACK is called."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def namespace(a: Any) -> Any:
    """NumPy for its own arrays, so that with D = 1 they compile nothing; otherwise JAX's."""
    return np if isinstance(a, np.ndarray) else jnp


def product(a: Array, b: Array) -> Array:
    """a b, for b of [N, D, ...]."""
    if a.shape[-1] > 4:
        return jnp.einsum("nij,nj...->ni...", a, b)
    terms = (
        a[:, :, j].reshape(*a.shape[:2], *[1] * (b.ndim - 2)) * b[:, None, j]
        for j in range(a.shape[-1])
    )
    total: Array = sum(terms, namespace(a).zeros(()))
    return total


def solve(a: Array, b: Array) -> Array:
    """a⁻¹ b, for b of [N, D] or [N, D, E]."""
    if b.ndim == 2:
        return solve(a, b[..., None])[..., 0]
    solution: Array = b / a if a.shape[-1] == 1 else jnp.linalg.solve(a, b)
    return solution


def cholesky(a: Array) -> Array:
    """The lower factor, which is NaN unless `a` is positive definite."""
    factor: Array = namespace(a).sqrt(a) if a.shape[-1] == 1 else jnp.linalg.cholesky(a)
    return factor


def root(covariance: Array) -> Array:
    """A lower factor of a covariance that may be singular."""
    size = covariance.trace(axis1=1, axis2=2)[:, None, None]
    return cholesky(covariance + (1e-10 * size + 1e-30) * np.eye(covariance.shape[-1]))


def log_determinant(covariance: Array, precision: Array) -> Array:
    """log |I + covariance precision| [N], which is NaN unless every eigenvalue is positive."""
    if covariance.shape[-1] == 1:
        scalar: Array = namespace(both := covariance * precision).log1p(both)
        return scalar[:, 0, 0]
    factor = root(covariance)
    inner = jnp.eye(factor.shape[-1]) + product(factor.mT, product(precision, factor))
    return 2 * jnp.log(diagonal(cholesky(inner))).sum(axis=1)


def diagonal(a: Array) -> Array:
    """Each matrix's diagonal, [N, D]."""
    return jnp.sum(a * jnp.eye(a.shape[-1]), axis=-1)


def full(variance: Array) -> Array:
    """Covariances [N, D, D], from those or from their diagonals [N, D]."""
    return variance if variance.ndim == 3 else variance[:, None] * jnp.eye(variance.shape[1])


def symmetric(a: Array) -> Array:
    return (a + a.mT) / 2


def outer(a: Array) -> Array:
    """a aᵀ for vectors [N, D]."""
    return a[:, :, None] * a[:, None]
