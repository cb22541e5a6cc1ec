"""The expected log likelihood under q, with its derivatives: all that a model has to compile.

It is an average over a few fixed draws of each item's own predictors, which makes the bound a
smooth and deterministic function.

In a coupled model, such as one of tagged sentences, an observation reads many rows of a GP. Each
row is then drawn from its own marginal. That uses only the diagonal of the likelihood's curvature,
and costs a few passes of the forward algorithm. Strictly it gives a bound only where q
leaves one observation's rows uncorrelated.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.arrays import Floats
from ambigp.inference.algebra import small
from ambigp.inference.runtime.compilation import PyTree, jit, quick_jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.likelihood import BlockMoments, log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

_ITEM_DRAWS = 16_000  # over all items, whose errors average out
_FEWEST_ITEM_PAIRS, _MOST_ITEM_PAIRS = 8, 128
_DISTINCT_ITEMS = 4096  # beyond so many, items repeat each other's draws
_COUPLED_DRAWS = 32_000  # over all values of a coupled GP
_MOST_COUPLED_PAIRS = 64
_ONE_PAIR = 256_000  # values of a coupled GP, beyond which one pair of draws is enough
_MOST_VALUES, _MOST_COUPLED_VALUES = 4_000_000, 128_000  # in draws that are evaluated together
_PROBES, _FEW_PROBES = 16, 6  # vectors of random signs in `deviations`; few where a pass is costly


class ExpectedLogJoint(NamedTuple):
    """The expected log likelihood plus the log prior of the sites that q does not cover.

    Attributes:
        value: That sum.
        belief_gradients: Its gradients in the predictors' means and variances.
        site_gradients: Its gradients in the unconstrained sites, at fixed predictors.
    """

    value: float
    belief_gradients: BlockMoments
    site_gradients: Values


class Expectation:
    """A problem's expected log likelihood, as a function of its predictors' moments.

    Attributes:
        shapes: By block, the shape of its predictors, [N, D]. A coupled model has one block, its
            GP, whose moments leave out the prior's mean.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self._copies = problem, np.asarray(problem.factors.copies, float)
        if problem.structure is None:
            self.shapes = {name: gp.values for name, gp in problem.gps.items()}
        else:
            self.shapes = {
                b.name: (problem.factors.size, b.width) for b in problem.structure.blocks
            }
        rng = np.random.default_rng(0)
        draws = {k: _fixed_draws(rng, shape, problem.coupled) for k, shape in self.shapes.items()}
        self._draws = to_device(draws)

    def __call__(self, free: Values, beliefs: BlockMoments) -> ExpectedLogJoint:
        """The expected log joint at the unconstrained sites `free`, under these `beliefs`."""
        return self._weighted(free, beliefs, self._copies, 1.0)

    def deviations(self, free: Values, beliefs: BlockMoments, names: list[str]) -> Values:
        """Roughly, the posterior sd of each element of the sites `names`, given all else.

        Their Fisher information is the sum of the observations' squared scores. The scores are
        added with random signs, so that a few passes serve for them all.
        """
        if not names:
            return {}
        size = len(self._copies)
        count = _FEW_PROBES if sum(map(math.prod, self.shapes.values())) > _ONE_PAIR else _PROBES
        if size <= count:
            probes = np.eye(size)
        else:
            probes = np.random.default_rng(0).choice([-1, 1], (count, size)) / np.sqrt(count)
        weights = probes * np.sqrt(self._copies)
        scores = [self._weighted(free, beliefs, weight, 0.0).site_gradients for weight in weights]
        prior = to_numpy(_prior_precisions(self.problem, free)) if self.problem.coupled else {}
        information = {name: sum(score[name] ** 2 for score in scores) for name in names}
        return {name: (prior.get(name, 1.0) + information[name]) ** -0.5 for name in names}

    def _weighted(
        self, free: Values, beliefs: BlockMoments, weights: Floats, prior_weight: float
    ) -> ExpectedLogJoint:
        """The sum with these `weights` [N] on the observations, and that weight on the prior."""
        arguments = free, beliefs, self._draws, weights, np.asarray(prior_weight)
        value, gradients = _value_and_gradients(self.problem, *arguments)
        site_gradients, belief_gradients = jax.tree.map(np.asarray, gradients)
        return ExpectedLogJoint(float(value), belief_gradients, site_gradients)


def _fixed_draws(rng: np.random.Generator, shape: tuple[int, ...], coupled: bool) -> Floats:
    """Normal draws [S, rows, D] in opposite pairs, scaled to a variance of exactly 1 over S."""
    rows, width = shape
    if coupled:
        fewest = 1 if rows * width > _ONE_PAIR else 2
        pairs = np.clip(_COUPLED_DRAWS // (2 * rows * width), fewest, _MOST_COUPLED_PAIRS)
    else:
        pairs = np.clip(_ITEM_DRAWS // (2 * rows), _FEWEST_ITEM_PAIRS, _MOST_ITEM_PAIRS)
        rows = min(rows, _DISTINCT_ITEMS)
    draws = rng.normal(size=(pairs, rows, width))
    return np.asarray(np.concatenate([draws, -draws]) / np.sqrt(np.mean(draws**2, axis=0)))


def _log_likelihood(problem: Problem, values: Values, predictors: Values) -> Array:
    """The log likelihood of each observation, at known predictors."""
    if problem.structure is not None:
        known = {name: Moments(predictor, None) for name, predictor in predictors.items()}
        return log_expected_likelihood(problem, values, known)
    replay = problem.replay(values)
    gps = {name: replay.prior(name).mean + predictor for name, predictor in predictors.items()}
    return problem.factors.log_likelihood(problem.replay({**values, **gps}))


def _at_draws(problem: Problem, values: Values, beliefs: BlockMoments, draws: Values) -> Array:
    """Each observation's log likelihood, averaged over some `draws` [S, rows, D]."""
    roots = {
        name: small.root(variance) if variance.ndim == 3 else jnp.sqrt(jnp.maximum(variance, 1e-30))
        for name, (_, variance) in beliefs.items()
        if variance is not None
    }

    def at_draw(draw: Values) -> Array:
        predictors = {name: belief.mean for name, belief in beliefs.items()}
        for name, root in roots.items():
            noise = jnp.resize(draw[name], predictors[name].shape)
            predictors[name] += small.product(root, noise) if root.ndim == 3 else root * noise
        return _log_likelihood(problem, values, predictors)

    if len(next(iter(draws.values()))) == 1:  # a batch of one would slow a chain's recursion
        return at_draw({name: draw[0] for name, draw in draws.items()})
    return jax.vmap(at_draw)(draws).mean(axis=0)


def _log_prior(problem: Problem, free: Values) -> Array:
    """The log prior of the sites in `free`, plus the observations that depend on no latent."""
    replay = problem.replay(problem.constrain(free))
    gaussian = (replay.log_density(name) for name in problem.roles.gaussian if name in free)
    return sum(gaussian, problem.log_search_prior(free) + problem.log_other_observations(replay))


@jit
def _value_and_gradients(
    problem: Problem,
    free: Values,
    beliefs: BlockMoments,
    draws: Values,
    weights: AnyArray,
    prior_weight: AnyArray,
) -> PyTree:
    """The weighted log joint averaged over `draws`, with its gradients in `free` and `beliefs`.

    If the draws would take too much memory together, they are added up one at a time.
    """

    def total(free: Values, beliefs: BlockMoments, draws: Values) -> Array:
        by_observation = _at_draws(problem, problem.constrain(free), beliefs, draws)
        counted = jnp.where(problem.factors.copies > 0, by_observation, 0.0)
        return jnp.sum(weights * counted) + jnp.multiply(prior_weight, _log_prior(problem, free))

    differentiated = partial(jax.value_and_grad(total, (0, 1)), free, beliefs)
    count = len(next(iter(draws.values())))
    size = count * sum(belief.mean.size for belief in beliefs.values())
    if size <= (_MOST_COUPLED_VALUES if problem.coupled else _MOST_VALUES):
        return differentiated(draws)

    def add(running: PyTree, draw: Values) -> tuple[PyTree, None]:
        return jax.tree.map(lambda a, b: a + b / count, running, differentiated(draw)), None

    one_by_one = {name: draw[:, None] for name, draw in draws.items()}
    zero = jax.tree.map(jnp.zeros_like, (0.0, (free, beliefs)))
    return lax.scan(add, zero, one_by_one)[0]


@quick_jit
def _prior_precisions(problem: Problem, free: Values) -> dict[str, Array]:
    replay = problem.replay(problem.constrain(free))
    return {name: 1 / replay.gaussian(name).variance for name in problem.roles.gaussian}
