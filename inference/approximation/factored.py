"""Latent sites that are used linearly, and whose priors are not Gaussian.

Such a site is loc + scale · w, like a Gaussian one, so the predictors are still linear in the
weights w. Only the prior of each of its weights differs: it is one more factor, in place of the
standard normal density.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

from ambigp.arrays import Indices
from ambigp.inference.approximation.assembly import by_source
from ambigp.inference.method import Result
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace import families
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import Block

_MOST_BEYOND = 1e-6  # the share of an element's Gaussian that may lie outside its support


def factored_sites(problem: Problem, block: Block) -> list[str]:
    """The names of a block's sites whose priors are not Gaussian, sorted."""
    return sorted(block.latents.intersection(problem.roles.factored))


def factored_places(problem: Problem, block: Block) -> Indices:
    """The positions [J], among a block's weights, of the J that belong to its `factored_sites`."""
    if not (names := factored_sites(problem, block)):
        return np.zeros(0, np.intp)
    places = by_source(block, np.arange(sum(source.size for source in block.sources)))
    return ravel({name: places[name] for name in names}).astype(np.intp)


def log_prior_factors(problem: Problem, block: Block, values: Values, weights: Array) -> Array:
    """The log prior [J] of each weight that has a prior factor.

    Args:
        problem, block: The model, and one of its blocks.
        values: The hyperparameters.
        weights: The values w of those weights, [J], in the order of `factored_places`.
    """
    sites, names = problem.program.sites, factored_sites(problem, block)
    white = {name: np.zeros(sites[name].shape) for name in problem.roles.gaussian}
    replay = problem.replay(values, white | unravel(weights, {k: white[k] for k in names}))
    densities = []
    for name in names:
        _, scale, *_ = replay.filled(sites[name].standardised)
        element_densities = sites[name].element_densities
        assert element_densities is not None
        # The site's density becomes that of w through the Jacobian, which is `scale`.
        densities.append(jnp.ravel(replay[element_densities] + jnp.log(scale)))
    return jnp.concatenate(densities)


def bounded_sites(problem: Problem) -> list[str]:
    """The sites with prior factors whose values have a bounded range."""
    replay = problem.replay({})
    return [name for name in problem.roles.factored if families.is_bounded(replay.support(name))]


def reaching_their_bounds(problem: Problem, result: Result) -> list[str]:
    """The sites whose Gaussian posterior, which knows no bounds, reaches outside their range."""
    reaching = []
    for name in bounded_sites(problem):
        lower, upper = map(np.asarray, families.bounds(problem.replay({}).support(name)))
        mass_outside = np.zeros(())
        for weight, part in result.parts:
            assert isinstance(part.posterior, Gaussian)
            mean, sd = part.posterior.mean[name], np.sqrt(part.posterior.variance(name))
            tails = ndtr((lower - mean) / sd) + ndtr((mean - upper) / sd)
            mass_outside = mass_outside + weight * tails
        if not np.all(mass_outside < _MOST_BEYOND):
            reaching.append(name)
    return reaching
