"""A vector-valued GP with a covariance for each output, so that cost is linear in the outputs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ambigp.inference.algebra.basis import Basis, Root, Shared
from ambigp.inference.runtime.blocks import join
from ambigp.models.gp.prior import Moments


class OutputRoots(NamedTuple):
    """A `Root` for weights [M, K], flattened, whose K columns are independent.

    Attributes:
        scale: [K, M, M]; or [1, M, M], if the outputs share it.
        log_determinant: Of the whole precision.
    """

    scale: Array
    log_determinant: Array

    def times(self, noise: Array) -> Array:
        return _each_column(self.scale, noise)

    def transposed_times(self, vector: Array) -> Array:
        return _each_column(self.scale, vector, transposed=True)


def _each_column(matrices: Array, flat: Array, *, transposed: bool = False) -> Array:
    columns, order = flat.reshape(matrices.shape[-1], -1), "lm" if transposed else "ml"
    if len(matrices) == 1:
        return jnp.einsum(f"{order},lk->mk", matrices[0], columns).ravel()
    return jnp.einsum(f"k{order},lk->mk", matrices, columns).ravel()


class Outputs(NamedTuple):
    """A `Basis` with one scalar predictor for each of the N K pairs of an item and an output.

    With `pooled`, all outputs share one covariance, from each item's mean precision over them.
    """

    shared: Shared
    pooled: bool

    @property
    def size(self) -> int:
        return self.shared.shape[0] * self.shared.shape[1]

    @property
    def ungrouped(self) -> int:
        return self.size

    def project(self, weights: Array) -> Array:
        """B w, [N K, 1]."""
        c = self.shared.coefficient
        values = join(self.shared.blocks @ weights.reshape(self.shared.shape), len(c))
        return (c * values).reshape(-1, 1)

    def posterior(self, T: Array, nu: Array) -> tuple[OutputRoots, Array]:
        """The roots and Bᵀν, for sites T [N K, 1, 1] and ν [N K, 1]."""
        c, one = self.shared.coefficient, self._one_output
        tau = c**2 * T.reshape(c.shape)
        tau = tau.mean(axis=1, keepdims=True) if self.pooled else tau
        roots = lax.map(lambda t: one.posterior(t[:, None, None], 0 * t[:, None])[0], tau.T)
        total = roots.log_determinant.mean() * c.shape[1]
        (shift,) = jax.linear_transpose(self.project, jnp.zeros(self.size))(nu)
        return OutputRoots(roots.scale, total), shift

    def marginals(self, mean: Array, root: OutputRoots) -> Moments:
        """The means [N K, 1] and the variances [N K, 1, 1] of B w."""

        def variances(scale: Array) -> Array:
            found = self._one_output.marginals(scale[0], Root(scale, root.log_determinant))
            return jnp.ravel(found.variance)

        each = lax.map(jax.checkpoint(variances), root.scale).T * self.shared.coefficient**2
        return Moments(self.project(mean), each.reshape(-1, 1, 1))

    @property
    def _one_output(self) -> Basis:
        return Basis(len(self.shared.coefficient), self.shared.blocks[:, :, None])
