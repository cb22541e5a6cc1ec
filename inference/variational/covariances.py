"""The two covariances that a GP's weights u [M, K] can have under the bound of `coupled`.

With A [N, M] the GP's basis, and T [N, K] the curvature of the expected log likelihood in each
value of the GP, the best precision of output k's weights is I + Aᵀ diag(T_k) A.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ambigp.inference.posterior import Groups, Independent
from ambigp.models.base.sparse import SparseRows

_EM_STEPS = 8


class Pooled(NamedTuple):
    """One M × M covariance for all outputs, with a triangular `root`.

    A softmax cannot see the outputs' mean, so that stays at its prior, as in `bound`.
    """

    root: Array
    dimensions: Array  # K - 1

    @classmethod
    def of(cls, A: Array, curvature: Array) -> Self:
        dimensions, identity = jnp.array(curvature.shape[1] - 1.0), jnp.eye(A.shape[1])
        factor = jnp.linalg.cholesky(identity + (A.T * _pooled(curvature)) @ A)
        return cls(solve_triangular(factor, identity, lower=True).T, dimensions)

    def times(self, steps: Array) -> Array:
        return self.root @ steps

    def variances(self, A: Array) -> Array:
        """Of A u, [N, 1]."""
        return jnp.sum((A @ self.root) ** 2, axis=1, keepdims=True)

    def divergence(self) -> Array:
        """KL(N(0, covariance) ‖ N(0, I))."""
        each = (jnp.sum(self.root**2) - len(self.root)) / 2 - jnp.log(jnp.diag(self.root)).sum()
        return self.dimensions * each

    @staticmethod
    def kept(A: Array, mean: Array, slopes: Array, curvature: Array) -> Array:
        """What stands for the `mean` under another kernel: the sites' shifts ν [N, K]."""
        return _pooled(curvature)[:, None] * (A @ mean) + slopes

    def resumed(self, A: Array, kept: Array) -> Array:
        return self.root @ (self.root.T @ (A.T @ kept))

    def group(self, members: Any) -> Groups:
        return Groups(members, self.root[None], centred=True)


class Diagonal(NamedTuple):
    """A standard deviation [M, K] for each weight, for a basis too wide for an M × M matrix.

    Here too the outputs' mean stays at its prior. With λ = root⁻², a row's differences then have
    the precision diag(λ) - λλᵀ / Σλ, which has the form of a softmax's Hessian.
    """

    root: Array

    @classmethod
    def of(cls, A: SparseRows, curvature: Array) -> Self:
        """The bound is highest where that precision's diagonal is the exact one. EM gets near."""
        classes = curvature.shape[1]
        exact = 1 - 1 / classes + jnp.maximum((A**2).transposed_times(curvature), 0)

        def step(_: Array, precision: Array) -> Array:
            return exact + precision**2 / precision.sum(axis=1, keepdims=True)

        return cls(lax.fori_loop(0, _EM_STEPS, step, exact / (1 - 1 / classes)) ** -0.5)

    def times(self, steps: Array) -> Array:
        return self.root * steps

    def variances(self, A: SparseRows) -> Array:
        return jnp.asarray(A**2 @ self.root**2)

    def divergence(self) -> Array:
        trace = (1 - 1 / self.root.shape[1]) * jnp.sum(self.root**2 - 1)
        common = jnp.log(jnp.mean(self.root**-2, axis=1)).sum()
        return (trace - common) / 2 - jnp.log(self.root).sum()

    @staticmethod
    def kept(A: SparseRows, mean: Array, slopes: Array, curvature: Array) -> Array:
        """The mean in units of the columns' norms, which leaves f as it is when they grow."""
        return mean * _norms(A)

    def resumed(self, A: SparseRows, kept: Array) -> Array:
        return kept / _norms(A)

    def group(self, members: Any) -> Independent:
        return Independent(members, self.root.T, centred=True)


type Covariance = Pooled | Diagonal


def _pooled(curvature: Array) -> Array:
    return jnp.maximum(curvature.sum(axis=1), 0) / (curvature.shape[1] - 1)


def _norms(A: SparseRows) -> Array:
    return jnp.sqrt((A**2).transposed_times(jnp.ones((len(A), 1))))
