"""Whether a GP's finite form is fine enough for the data.

A sparse prior leaves out a variance d_n at item n, and every prior adds a jitter. Either acts as
noise, so it matters where it is not small beside the likelihood's own noise. With I_n the
information that the likelihood has on the GP's value, the mean of d_n I_n is that ratio: for
Gaussian noise of variance σ², I_n is 1 / σ².

I_n is estimated in two ways, and the larger result counts. One is the log likelihood's curvature,
which is zero on either side of a kink. The other is its squared gradient, which is zero where the
GP interpolates the data. Class labels are never so precise as to need this check, and do not get
it.
"""

from typing import NamedTuple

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

    left_out: float
    jitter: float


def coarseness(problem: Problem, result: Result) -> dict[str, Coarseness]:
    """Each GP's coarseness, at the posterior's mean or at MCMC's last draw.

    It is empty if the observations are all labels, or the likelihood couples the items.
    """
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
def _shares(
    problem: Problem, known: Values, free: Values
) -> dict[str, tuple[Array | float, Array]]:
    """The two shares of each GP's `Coarseness`.

    They are taken with some sites at `known` values, and the others at unconstrained `free` ones.
    """
    unconstrained = {name: value for name, value in free.items() if name in problem.start}
    values = {**free, **problem.constrain(unconstrained, known)}

    def supply(name: str, replay: Replay) -> Array:
        if name in problem.gps:
            return design(replay.prior(name)).at(name, values)
        return jnp.asarray(values.get(name, jnp.zeros(replay.sites[name].shape)))

    def log_density(gps: Values) -> Array:
        moved = problem.replay({**values, **gps})
        log_prior = sum(map(moved.log_density, problem.roles.latent), jnp.zeros(()))
        return jnp.matmul(problem.factors.copies, problem.factors.log_likelihood(moved)) + log_prior

    replay, rng = Replay(problem.program, supply), np.random.default_rng(0)
    shares: dict[str, tuple[Array | float, Array]] = {}
    centre = {name: replay.value(name) for name in problem.gps}
    gradients, hessian_times = jax.linearize(jax.grad(log_density), centre)
    for name in problem.gps:
        if isinstance(prior := replay.prior(name), WeightPrior):
            continue
        # For random signs s, the mean of s * (H s) is the diagonal of H.
        signs = rng.choice([-1.0, 1.0], prior.shape)
        direction = jax.tree.map(jnp.zeros_like, centre) | {name: signs}
        curvature = -signs * hessian_times(direction)[name]
        # Both estimates of I_n, as [2, N], averaged over any outputs.
        estimates = jnp.stack([curvature, gradients[name] ** 2])
        information = estimates.reshape(2, len(signs), -1).mean(axis=2)
        scalar = prior.replace(outputs=None, mean=0.0)
        residual = None if prior.exact else design(scalar).residual
        left_out = 0.0 if residual is None else jnp.mean(information * residual, axis=1).max()
        shares[name] = left_out, information.mean(axis=1).max() * prior.jitter()
    return shares
