"""The posterior of a GP with K outputs, with the outputs kept independent.

A joint covariance over its M K weights costs (M K)³. One covariance [M, M] for each output costs
K M³, and is what `Outputs` computes in place of a `Basis`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ambigp.inference.algebra.basis import Basis, Root, Shared
from ambigp.inference.runtime.blocks import join
from ambigp.models.gp.prior import Moments


class OutputRoots(NamedTuple):
    """The counterpart of `Root` for flattened weights [M, K] whose K columns are independent.

    Attributes:
        scale: A root of each column's covariance, [K, M, M]; or [1, M, M], if all have the same.
        log_determinant: The log determinant of the precision of all M K weights.
    """

    scale: Array
    log_determinant: Array

    def times(self, noise: Array) -> Array:
        """The root times a vector [M K]."""
        return _times_each_column(self.scale, noise)

    def transposed_times(self, vector: Array) -> Array:
        """The root's transpose times a vector [M K]."""
        return _times_each_column(self.scale, vector, transposed=True)


def _times_each_column(matrices: Array, flat: Array, *, transposed: bool = False) -> Array:
    """Multiply column k of the flattened array [M, K] by matrix k, or by the only matrix."""
    columns = flat.reshape(matrices.shape[-1], -1)
    order = "lm" if transposed else "ml"
    if len(matrices) == 1:
        return jnp.einsum(f"{order},lk->mk", matrices[0], columns).ravel()
    return jnp.einsum(f"k{order},lk->mk", matrices, columns).ravel()


class Outputs(NamedTuple):
    """The counterpart of `Basis` that treats each output of each item as an item of its own.

    So there are N K scalar predictors, ordered by item and then by output.

    Attributes:
        shared: The GP's basis.
        pooled: Whether all outputs have one covariance, from each item's mean precision over them.
    """

    shared: Shared
    pooled: bool

    @property
    def size(self) -> int:
        """The number of weights, M K."""
        return self.shared.shape[0] * self.shared.shape[1]

    @property
    def ungrouped(self) -> int:
        """The number of weights outside groups, which is all of them."""
        return self.size

    def project(self, weights: Array) -> Array:
        """The predictors B w [N K, 1], for flat `weights` w."""
        c = self.shared.coefficient
        values = join(self.shared.blocks @ weights.reshape(self.shared.shape), len(c))
        return (c * values).reshape(-1, 1)

    def posterior(self, T: Array, nu: Array) -> tuple[OutputRoots, Array]:
        """The weights' roots and the shift Bᵀν, for sites T [N K, 1, 1] and ν [N K, 1]."""
        c, one_output = self.shared.coefficient, self._one_output
        tau = c**2 * T.reshape(c.shape)
        if self.pooled:
            tau = tau.mean(axis=1, keepdims=True)

        def root_of_output(precisions: Array) -> Root:
            no_shift = 0 * precisions[:, None]
            return one_output.posterior(precisions[:, None, None], no_shift)[0]

        roots = lax.map(root_of_output, tau.T)
        log_determinant = roots.log_determinant.mean() * c.shape[1]
        (shift,) = jax.linear_transpose(self.project, jnp.zeros(self.size))(nu)
        return OutputRoots(roots.scale, log_determinant), shift

    def marginals(self, mean: Array, root: OutputRoots) -> Moments:
        """The means [N K, 1] and the variances [N K, 1, 1] of B w."""

        def variances_of_output(scale: Array) -> Array:
            any_mean = scale[0]  # the variances do not depend on it
            moments = self._one_output.marginals(any_mean, Root(scale, root.log_determinant))
            return jnp.ravel(moments.variance)

        by_output = lax.map(jax.checkpoint(variances_of_output), root.scale)
        variance = by_output.T * self.shared.coefficient**2
        return Moments(self.project(mean), variance.reshape(-1, 1, 1))

    @property
    def _one_output(self) -> Basis:
        """The basis A of a single output, without its coefficients."""
        return Basis(len(self.shared.coefficient), self.shared.blocks[:, :, None])
