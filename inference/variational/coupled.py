"""The variational bound where an observation reads many rows of a GP, or its inputs are sparse.

A tagged sentence is such an observation. With f = mean + A u and q(u) Gaussian,

    bound = E log p(observations | f) - KL(q ‖ N(0, I)).

The expectation is over a few fixed draws of each row of f from its own marginal. So it heeds the
diagonal of the likelihood's curvature alone, and a step costs a few passes of the forward
algorithm. Strictly it is a bound only where q leaves one observation's rows uncorrelated.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import design
from ambigp.inference.trace.problem import Problem

_DRAWS_IN_ALL = 32_000  # over all values of f, whose errors average out
_ONE_PAIR = 256_000  # values of f, beyond which one pair of draws is enough
_MOST_PAIRS = 64
_MOST_VALUES = 4_000_000  # of f, in the draws that are evaluated together
_PROBES = 16


class Marginals(NamedTuple):
    """A u: its mean [N, K], and its variance [N, K] or [N, 1]."""

    mean: Any
    variance: Any


def fixed_draws(shape: tuple[int, ...]) -> Any:
    """Draws [pairs, N, K] to be used with both signs. Those of each value have a variance of 1."""
    fewest = 1 if np.prod(shape) > _ONE_PAIR else 2
    pairs = int(np.clip(_DRAWS_IN_ALL // (2 * np.prod(shape)), fewest, _MOST_PAIRS))
    draws = np.random.default_rng(0).normal(size=(pairs, *shape))
    return draws / np.sqrt(np.mean(draws**2, axis=0))


def basis(problem: Problem, free: Values) -> Any:
    """A, at unconstrained values of the other sites."""
    (name,) = problem.gps
    return design(problem.replay(problem.constrain(free)).prior(name)).matrix


def expected_log_likelihood(problem: Problem, free: Values, f: Marginals, draws: Array) -> Array:
    """Of each observation, given unconstrained values of the other sites."""
    (name,), values = problem.gps, problem.constrain(free)
    centre = problem.replay(values).prior(name).mean + f.mean
    deviation = jnp.sqrt(jnp.maximum(f.variance, 1e-30))

    def one(draw: Array) -> Array:
        replay = problem.replay({**values, name: centre + deviation * draw})
        return problem.factors.log_likelihood(replay)

    both = jnp.concatenate([draws, -draws])
    each = jax.vmap(one)(both) if both.size <= _MOST_VALUES else lax.map(jax.checkpoint(one), both)
    return jnp.multiply(problem.factors.copies, each.mean(axis=0))


def log_prior(problem: Problem, free: Values) -> Array:
    """Of the other sites: the hyperparameters, and Gaussian ones such as a table of transitions."""
    replay = problem.replay(problem.constrain(free))
    gaussian = (replay.log_density(name) for name in problem.roles.gaussian)
    return sum(gaussian, problem.log_search_prior(free))


def information(
    problem: Problem, outer: Values, inner: Values, f: Marginals, draws: Array
) -> Values:
    """The Fisher information in each element of the `inner` sites, as the sum of squared scores.

    The observations' scores are added with random signs, so that a few passes serve for them all.
    """
    size = problem.factors.size
    if size <= _PROBES:
        probes = np.eye(size)
    else:
        probes = np.random.default_rng(0).choice([-1, 1], (_PROBES, size)) / np.sqrt(_PROBES)
    _, scores = jax.vjp(
        lambda inner: expected_log_likelihood(problem, {**outer, **inner}, f, draws[:1]), inner
    )
    return {name: jnp.sum(each**2, axis=0) for name, each in lax.map(scores, probes)[0].items()}
