"""The gradient of EP's evidence. At a fixed point the sites and cavities may be held constant."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ambigp.inference.ep.sweep import Belief, Factors, Sites, cavities, log_tilted_mass
from ambigp.inference.runtime.blocks import Rows, overwrite_blocks, replicated, split
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import Design


def evidence_gradient(
    factors: Factors,
    free: Values,
    designs: dict[str, Design],
    sites: Sites,
    beliefs: dict[str, Belief],
) -> Values:
    """The gradient of log evidence plus log prior in the unconstrained hyperparameters.

    It uses up the designs' bases, so that only one N × M array is ever held.
    """
    bases = _basis_gradients({name: gp.basis for name, gp in designs.items()}, sites, beliefs)
    spent = {name: gp._replace(basis=bases[name]) for name, gp in designs.items()}
    return _chain(factors, free, spent, beliefs)


@partial(jax.jit, donate_argnums=0)
def _basis_gradients(
    bases: dict[str, Rows], sites: Sites, beliefs: dict[str, Belief]
) -> dict[str, Rows]:
    """For each GP, the derivative in A of the sites' expected logarithm under the posterior."""

    def gradient(basis: Rows, own: Array, q: Belief) -> Rows:
        (tau, nu), covariance = own, q.scale @ q.scale.T

        def block(a: Array, tau: Array, slope: Array) -> Array:
            return slope[:, None] * q.mean - tau[:, None] * (a @ covariance)

        slope = nu - tau * q.marginal.mean
        return Rows(overwrite_blocks(block, basis.blocks, split(tau), split(slope)))

    return {k: gradient(bases[k], sites[i], beliefs[k]) for i, k in enumerate(sorted(bases))}


@jit
def _chain(
    factors: Factors, free: Values, spent: dict[str, Design], beliefs: dict[str, Belief]
) -> Values:
    def direct(free: Values, designs: dict[str, Design]) -> Array:
        values = factors.hyperparameters(free)
        prior, apart = factors.log_constant(values)
        return prior + apart + log_tilted_mass(factors, values, cavities(designs, beliefs))

    gradient, pulls = jax.grad(direct, (0, 1))(free, spent)
    pulls = {name: pull._replace(basis=spent[name].basis) for name, pull in pulls.items()}
    _, pull_back = jax.vjp(lambda free: factors.designs(factors.hyperparameters(free)), free)
    total: Values = jax.tree.map(jnp.add, gradient, *pull_back(pulls))
    return replicated(total)
