"""The gradient of EP's evidence.

At a fixed point the sites, the cavities and the posterior q may all be held constant, so that

    ∇ log Z_EP = Σ_n ∇ log Z_n + Σ_n ∇ E_q[log site_n(B_n w)],

where the first sum sees the offsets, the residuals and the likelihood's own parameters, and the
second sees the basis B. At the fixed point the gradient in an offset, ∂ log Z_n / ∂m, equals
ν - T μ. That form is used, as it is far more accurate when the sweeps have stopped early. A prior
factor adds its own ∇ log Z.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Basis
from ambigp.inference.algebra.outputs import Outputs
from ambigp.inference.approximation.target import Target
from ambigp.inference.ep.sweep import (
    Belief,
    PackedSites,
    ep_target,
    log_masses,
    prior_sites,
    unpacked,
)
from ambigp.inference.runtime.blocks import overwrite_blocks, replicated, split
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import is_plain
from ambigp.inference.trace.problem import Problem


def evidence_gradient(
    problem: Problem,
    free: Values,
    power: float,
    sites: PackedSites,
    beliefs: dict[str, Belief],
    plain: dict[str, Array],
) -> tuple[Array, Values]:
    """The log prior, and the gradient of the log prior plus the log evidence.

    Args:
        problem: The model with its data.
        free: The unconstrained hyperparameters, in which the gradient is taken.
        power: Below 1 for fractional EP.
        sites, beliefs: The fixed point.
        plain: The result of `plain_bases`. Each basis is overwritten by its gradient, so that only
            one N × M array is ever held.
    """
    by_part = unpacked(problem, sites * np.asarray(problem.factors.copies) / power)
    cotangents = {k: _basis_gradient(basis, *by_part[k], beliefs[k]) for k, basis in plain.items()}
    packed = sites if problem.roles.factored else None
    return _backpropagate(problem, free, power, by_part, packed, beliefs, cotangents)


def plain_bases(target: Target) -> dict[str, Array]:
    """The bases [N, 1, M], in blocks of rows, of the parts that are one scalar GP alone."""
    plain = {
        name: target.bases[name]
        for name, part in target.parts.items()
        if is_plain(target.problem, part.block)
    }
    return {name: basis.dense for name, basis in plain.items() if isinstance(basis, Basis)}


@partial(jax.jit, donate_argnums=0)
def _basis_gradient(blocks: Array, T: Array, nu: Array, q: Belief) -> Array:
    """The gradient (ν - τ μ) wᵀ - τ A Σ of Σ_n E_q[log site_n] in a basis A, written over A.

    w and Σ are the mean and the covariance of the weights under q.
    """
    covariance, tau = q.root.scale @ q.root.scale.T, T[:, 0]

    def block(A: Array, tau: Array, site_gradient: Array) -> Array:
        return jnp.expand_dims(site_gradient * q.mean - tau * (A[:, 0] @ covariance), 1)

    return overwrite_blocks(block, blocks, split(tau), split(nu - tau * q.marginal.mean))


def _expected_log_sites(basis: Basis | Outputs, T: Array, nu: Array, q: Belief) -> Array:
    """Σ_n E_q[log site_n(B_n w)], which is Σ_n νᵀμ - trace(T (μ μᵀ + S)) / 2."""
    mu, S = basis.marginals(q.mean, q.root)
    total: Array = jnp.vdot(nu, mu) - jnp.vdot(T, small.outer(mu) + S) / 2
    return total


@jit
def _backpropagate(
    problem: Problem,
    free: Values,
    power: float,
    sites: dict[str, tuple[Array, Array]],
    all_sites: PackedSites | None,
    beliefs: dict[str, Belief],
    cotangents: dict[str, Array],
) -> tuple[Array, Values]:
    """`evidence_gradient`, by differentiating the sums in this module's docstring.

    `sites` has each part's T and ν times their copies. `all_sites` is the packed array, which only
    prior factors need. `cotangents` has the gradients in the plain bases, which stand in for those
    parts' terms of the second sum.
    """

    def objective(free: Values) -> tuple[Array, dict[str, Array]]:
        target = ep_target(problem, free)
        cavities = {name: q.cavity for name, q in beliefs.items()}
        # These offsets get the gradient ν - T μ below, so log Z is not differentiated in them.
        offsets = {name: offset for name, offset in target.offsets.items() if name in sites}
        held = target._replace(offsets=target.offsets | lax.stop_gradient(offsets))
        total = problem.factors.copies @ log_masses(held, power, cavities) / power
        for name, offset in offsets.items():
            T, nu = sites[name]
            total += jnp.vdot(nu - small.product(T, beliefs[name].marginal.mean), offset)
        total += problem.log_search_prior(free)
        total += problem.log_other_observations(problem.replay(target.values))
        for name in sorted(target.bases.keys() - cotangents):
            total += _expected_log_sites(target.bases[name], *sites[name], beliefs[name])
        priors = {} if all_sites is None else prior_sites(problem, all_sites)
        for name, prior in priors.items():
            cavity = prior.cavity(prior.marginal(beliefs[name].mean, beliefs[name].root))
            total += prior.log_masses(target.values, cavity).sum()
        return total, plain_bases(target)

    _, backwards = jax.vjp(objective, free)
    gradient: Values = backwards((jnp.ones(()), cotangents))[0]
    return replicated((problem.log_search_prior(free), gradient))
