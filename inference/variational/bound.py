"""The evidence lower bound of a latent Gaussian model, for a Gaussian q with EP's form of sites.

The best Gaussian has the precision I + Σ_n B_nᵀ T_n B_n, where T_n = -2 ∂E_n / ∂S_n, E_n is item
n's expected log likelihood and S_n the covariance of its predictors (Opper and Archambeau, 2009).
With q in that form, and m its mean,

    bound = Σ_n E_n - (mᵀm + log |precision| - Σ_n tr(T_n S_n)) / 2.

The outputs of a vector-valued GP pool their T, so one M × M matrix serves any number of classes.
A softmax cannot see the outputs' mean, so q leaves that at its prior, and has a share (K - 1) / K
of the dimensions to fit.
Each E_n is an average over a few fixed draws of that item's own, which makes the bound a smooth,
deterministic function.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.algebra import small
from ambigp.inference.approximation.target import Target, parts, target
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import designs
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Moments

type ByPart = dict[str, Any]

_DRAWS_IN_ALL = 16_000  # over all items, whose errors average out
_FEWEST_PAIRS, _MOST_PAIRS = 8, 128
_DISTINCT_ITEMS = 4096  # beyond so many, items repeat each other's draws
_MOST_VALUES = 4_000_000  # predictors in the draws that are evaluated together


class Spread(NamedTuple):
    """The covariance of q.

    Attributes:
        sites: By part, T [sites, D, D].
        roots: By part, of the weights' covariance.
        variances: By part, S [sites, D, D].
        shares: By part, the share of its dimensions that are not left at the prior.
        divergence: The terms of KL(q ‖ prior) that do not depend on the mean.
    """

    sites: ByPart
    roots: ByPart
    variances: ByPart
    shares: ByPart
    divergence: Array


def pooled_target(problem: Problem, free: Values) -> Target:
    """The problem at unconstrained hyperparameters."""
    values = problem.constrain(free)
    return target(problem, values, designs(problem, values), "pooled")


def fixed_draws(problem: Problem) -> ByPart:
    """Standard normal draws [pairs, items, D] for each part and each block's residual.

    Each is used with both signs, and is scaled so that an item's draws have a variance of 1.
    """
    assert problem.structure is not None
    rng, items = np.random.default_rng(0), problem.factors.size
    pairs = int(np.clip(_DRAWS_IN_ALL // (2 * items), _FEWEST_PAIRS, _MOST_PAIRS))
    widths = {name: part.outputs or part.width for name, part in parts(problem, "pooled").items()}
    noisy = (b for b in problem.structure.blocks if b.latents & {*problem.structure.private})
    found = {}
    for name, width in (widths | {f"{b.name}_residual": b.width for b in noisy}).items():
        draws = rng.normal(size=(pairs, min(items, _DISTINCT_ITEMS), width))
        found[name] = draws / np.sqrt(np.mean(draws**2, axis=0))
    return found


def spread(at: Target, sites: ByPart, shifts: ByPart, shares: ByPart) -> tuple[Spread, ByPart]:
    """The covariance that `sites` imply, and the mean that they imply together with ν, `shifts`."""
    roots, means, variances, divergence = {}, {}, {}, jnp.zeros(())
    for name, part in at.parts.items():
        copies = part.repeated(at.problem.factors.copies)[:, None]
        T, basis = copies[..., None] * sites[name], at.bases[name]
        root: Any
        root, shift = basis.posterior(T, copies * shifts[name])
        roots[name], means[name] = root, root.times(root.transposed_times(shift))
        variances[name] = basis.marginals(means[name], root).variance
        divergence += shares[name] * (root.log_determinant - jnp.vdot(T, variances[name])) / 2
    return Spread(sites, roots, variances, shares, divergence), means


def expected_log_likelihood(at: Target, values: Values, marginals: ByPart, draws: ByPart) -> Array:
    """E_n [N] for one copy of each item, given each part's `Moments` and the hyperparameters."""
    items = at.problem.factors.size
    centres = dict(at.offsets)
    for name, part in at.parts.items():
        centres[part.block.name] += at.placed(name, marginals[name].mean)
    roots = {name: small.root(moments.variance) for name, moments in marginals.items()}
    noise = {name: small.root(each) for name, each in at.residuals.items() if each is not None}

    def pair(draw: ByPart) -> Array:
        def coloured(root: Array, name: str) -> Array:
            own = jnp.resize(draw[name], (items, draw[name].shape[1]))
            return small.product(root, own.reshape(root.shape[:2]))

        steps = {name: jnp.zeros_like(centre) for name, centre in centres.items()}
        steps |= {name: coloured(root, f"{name}_residual") for name, root in noise.items()}
        for name, part in at.parts.items():
            steps[part.block.name] += at.placed(name, coloured(roots[name], name))

        def one(sign: Array) -> Array:
            known = {name: Moments(centres[name] + sign * steps[name], None) for name in steps}
            return log_expected_likelihood(at.problem, values, known)

        return jax.vmap(one)(jnp.array([1.0, -1.0])).mean(axis=0)

    size = 2 * len(next(iter(draws.values()))) * sum(centre.size for centre in centres.values())
    each = jax.vmap(pair)(draws) if size <= _MOST_VALUES else lax.map(jax.checkpoint(pair), draws)
    return jnp.where(at.problem.factors.copies > 0, each.mean(axis=0), 0.0)


def log_bound(at: Target, free: Values, means: ByPart, q: Spread, draws: ByPart) -> Array:
    """The bound plus the log prior, where `free` holds all unconstrained hyperparameters."""
    problem, values = at.problem, at.problem.constrain(free)
    marginals = {k: Moments(at.bases[k].project(means[k]), q.variances[k]) for k in means}
    total = problem.factors.copies @ expected_log_likelihood(at, values, marginals, draws)
    total += problem.log_other_observations(problem.replay(values)) + problem.log_search_prior(free)
    bound: Array = total - q.divergence - sum(mean @ mean for mean in means.values()) / 2
    return bound


class Slopes(NamedTuple):
    """By part: the means [sites, D], ∂E / ∂mean, and the T at which the bound is level."""

    means: ByPart
    gradients: ByPart
    sites: ByPart


def slopes(at: Target, free: Values, means: ByPart, q: Spread, draws: ByPart) -> Slopes:
    """The derivatives of each item's expected log likelihood."""
    values = at.problem.constrain(free)
    marginals = {k: Moments(at.bases[k].project(means[k]), q.variances[k]) for k in means}
    found = jax.grad(lambda m: expected_log_likelihood(at, values, m, draws).sum())(marginals)
    sites = {name: -2 * small.symmetric(slope.variance) for name, slope in found.items()}
    for name, part in (pair for pair in at.parts.items() if pair[1].outputs):
        T, S = (each[name].reshape(-1, part.outputs) for each in (sites, q.variances))
        pooled = jnp.sum(T * S, axis=1) / jnp.maximum(S.sum(axis=1), 1e-300)
        sites[name] = part.repeated(pooled / q.shares[name])[:, None, None]
    centres, gradients = ({k: each.mean for k, each in tree.items()} for tree in (marginals, found))
    return Slopes(centres, gradients, sites)
