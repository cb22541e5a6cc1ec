"""A GP at the training inputs, as a linear model."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ambigp.inference.runtime.blocks import Rows, join, map_blocks, split
from ambigp.models.gp.prior import Prior


class Design(NamedTuple):
    """f = mean + basis @ u + sqrt(residual) e, with u and e standard normal.

    Attributes:
        basis: [N, M].
        mean: [N] or [N, K].
        residual: [N], or None where the prior has no residual.
    """

    basis: Rows
    mean: Array
    residual: Array | None

    def project(self, weights: Array) -> Array:
        """mean + basis @ weights."""
        return self.mean + self.basis.dot(weights, len(self.mean))


def design(prior: Prior) -> Design:
    """Evaluate a prior's basis, a block of rows at a time."""
    whitening = prior.whitening()
    basis, residual = map_blocks(
        lambda X: prior.basis(X, whitening, training=True), split(prior.inputs)
    )
    residual = join(residual, len(prior.inputs)) if prior.has_residual else None
    return Design(Rows(basis), jnp.broadcast_to(prior.mean, prior.shape), residual)
