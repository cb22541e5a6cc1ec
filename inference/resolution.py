"""Whether a GP's finite form is fine enough for the data.

A sparse prior leaves out a variance d_n at item n, and every prior adds a jitter. Either acts as
noise, so it matters where it is not small beside the likelihood's own. With I_n the information
that the likelihood has on the GP's value, the mean of d_n I_n is that ratio: for Gaussian noise of
variance σ², I_n is 1 / σ². It is estimated both as the curvature, which a kink hides, and as the
squared slope, which interpolation hides. Labels are never so precise, and are not judged.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.method import Result
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.runtime.compilation import quick_jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import design
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.program import Replay
from ambigp.models.gp.prior import WeightPrior

MOST_LEFT_OUT = 0.05
"""The largest variance that a sparse prior may leave out, as a share of the noise's."""


class Coarseness(NamedTuple):
    """A GP's variance that is `left_out`, and its `jitter`, as shares of the noise's variance."""

    left_out: Any
    jitter: Any


def coarseness(problem: Problem, result: Result) -> dict[str, Coarseness]:
    """For each GP, at the centre of the posterior. Empty if the observations are all labels."""
    sites = problem.program.sites
    measured = any(sites[term.site].measured for term in problem.factors.terms)
    if problem.coupled or not (problem.gps and measured):
        return {}
    part = result.central_part
    if isinstance(part.posterior, Draws):
        last = {name: draws[-1, -1] for name, draws in part.posterior.values.items()}
        shares = _shares(problem, {**part.fixed, **last}, {})
    else:
        assert isinstance(part.posterior, Gaussian)
        shares = _shares(problem, part.fixed, part.posterior.mean)
    return {name: Coarseness(*map(float, pair)) for name, pair in shares.items()}


@quick_jit
def _shares(problem: Problem, known: Values, free: Values) -> dict[str, Coarseness]:
    """The shares at the sites' `known` values, and at the unconstrained values `free`."""
    unconstrained = {name: value for name, value in free.items() if name in problem.start}
    values = {**free, **problem.constrain(unconstrained, known)}

    def supply(name: str, replay: Replay) -> Any:
        if name in problem.gps:
            return design(replay.prior(name)).at(name, values)
        return values.get(name, jnp.zeros(replay.sites[name].shape))

    def log_density(gps: Values) -> Array:
        moved = problem.replay({**values, **gps})
        children = sum((moved.log_density(name) for name in problem.roles.latent), jnp.zeros(()))
        total: Array = problem.factors.copies @ problem.factors.log_likelihood(moved) + children
        return total

    replay, shares, rng = Replay(problem.program, supply), {}, np.random.default_rng(0)
    centre = {name: replay.value(name) for name in problem.gps}
    slopes, hessian_times = jax.linearize(jax.grad(log_density), centre)
    for name in problem.gps:
        if isinstance(prior := replay.prior(name), WeightPrior):
            continue
        signs = rng.choice([-1.0, 1.0], prior.shape)  # for the Hessian's diagonal, on average
        curvature = (
            -signs * hessian_times(jax.tree.map(jnp.zeros_like, centre) | {name: signs})[name]
        )
        information = jnp.stack([curvature, slopes[name] ** 2]).reshape(2, len(signs), -1).mean(2)
        scalar = prior.replace(outputs=None, mean=0.0)
        residual = None if prior.exact else design(scalar).residual
        left_out = 0.0 if residual is None else jnp.mean(information * residual, axis=1).max()
        shares[name] = Coarseness(left_out, information.mean(axis=1).max() * prior.jitter())
    return shares
