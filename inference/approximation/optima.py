"""Looking for optima other than the one that a search climbed to.

Each hyperparameter is moved in turn over the quantiles of its prior, with the others held. If the
slope at a few such points always leads back to the known optimum, that is taken to be the only one
on the line. Otherwise, and always for a period, the line is scanned finely, and new searches start
from its highest peaks.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ambigp.arrays import Floats
from ambigp.inference.optimise.evidence import Evaluate, Optimum
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import quick_jit
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem
from ambigp.models.kernels import Periodic

_COARSE_POINTS = 8  # on each line, in the quick test for other optima
_PEAKS = 3  # the most that are climbed on each line
_NOTICEABLE = 0.05  # the smallest difference in height that counts, in nats
_UNGUIDED_REACH = 3.0  # how far a logarithm without a prior is scanned, each way from its start
_LOGARITHM_REACH = 8.0  # how far the quantiles of a logarithm's prior are sought
_BATCH = 64  # points in each compiled call, so that all calls have one shape


class Landscape[S](NamedTuple):
    """A function of unconstrained sites, and the means to explore it.

    Attributes:
        problem: The model. The sites among its `roles.sampled` have priors.
        start: Where the first search began.
        evaluate: The function and its gradient.
        climb: Runs a whole search, from given values.
    """

    problem: Problem
    start: Values
    evaluate: Evaluate[S]
    climb: Callable[[Values], Optimum[S]]


def other_optima[S](
    landscape: Landscape[S], known: Optimum[S], names: Collection[str], fine_points: int
) -> list[Optimum[S]]:
    """Scan a line through each element of some sites, and climb from the peaks that show.

    Args:
        landscape: The function to maximise.
        known: The best optimum so far, through which the lines run. It may be found again.
        names: The sites to move.
        fine_points: How many points a fine scan has.
    """
    periods, optima = periodic_sites(landscape.problem), []
    site_of_element = [k for k in sorted(known.free) for _ in range(np.size(known.free[k]))]
    lines = [(index, name) for index, name in enumerate(site_of_element) if name in names]
    with progress.fitting() as advance:
        for index, name in lines:
            line = _Line(landscape, known, ravel(known.free), index, name)
            if name in periods:
                # At a wrong period the amplitude has shrunk to nothing, and hides the right one.
                line = line._replace(base=ravel(landscape.start))
            if name in periods or not line.leads_back():
                optima += [landscape.climb(peak) for peak in line.peaks(fine_points)]
            advance(1, "")
    return optima


def highest[S](optima: list[Optimum[S]]) -> Optimum[S]:
    """The first optimum that no other one noticeably beats, preferring one that converged."""
    summit = max(optimum.value for optimum in optima)
    tied = [optimum for optimum in optima if optimum.value >= summit - _NOTICEABLE]
    return min(tied, key=lambda optimum: bool(optimum.failures))


def periodic_sites(problem: Problem) -> set[str]:
    """The sites that reach a sine or a cosine, or are the period of a kernel."""
    program = problem.program
    waves = (eq for eq in program.graph.expanded if eq.primitive.name in ("sin", "cos"))
    angles = [equation.inputs[0] for equation in waves]
    for name in problem.gps:
        kernel = program.prior(name).with_variables().kernel
        terms = jax.tree.leaves(kernel, is_leaf=lambda node: isinstance(node, Periodic))
        angles += [term.period for term in terms if isinstance(term, Periodic)]  # type: ignore[misc]
    return program.sources(*angles)


def log_search_priors(problem: Problem, template: Values, points: Floats) -> Floats:
    """`Problem.log_search_prior` [S] at `points` [S, P], which are flattened like `template`.

    It is -inf wherever it is not finite.
    """
    num_batches = math.ceil(len(points) / _BATCH)
    padded = np.resize(points, (num_batches, _BATCH, points.shape[1]))
    values = np.concatenate([_log_search_priors(problem, template, batch) for batch in padded])
    return np.asarray(np.where(np.isfinite(values), values, -np.inf)[: len(points)])


@quick_jit
def _log_search_priors(problem: Problem, template: Values, points: Floats) -> Array:
    return jax.vmap(lambda x: problem.log_search_prior(unravel(x, template)))(points)


class _Line[S](NamedTuple):
    """The points that differ from `base` [P] only in one `element`, of the site `name`."""

    landscape: Landscape[S]
    known: Optimum[S]
    base: Floats
    element: int
    name: str

    def leads_back(self) -> bool:
        """Whether, at a few points, the function is below the known optimum and rises to it."""
        positions = self._positions(_COARSE_POINTS)
        for position, spacing in zip(positions, np.gradient(positions), strict=True):
            value, slope = self._evaluate(position)
            gain_outwards = slope * np.sign(position - self.base[self.element]) * spacing
            if value > self.known.value + _NOTICEABLE or gain_outwards > _NOTICEABLE:
                return False
        return True

    def peaks(self, count: int) -> Iterator[Values]:
        """The highest few local maxima among `count` points, as unconstrained values."""
        positions = self._positions(count)
        values = np.array([self._evaluate(position)[0] for position in positions])
        padded = np.pad(values, 1, constant_values=-np.inf)
        maxima = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
        highest_first = maxima[np.argsort(-values[maxima])]
        return (self._values_at(positions[i]) for i in highest_first[:_PEAKS])

    def _values_at(self, position: float) -> Values:
        point = self.base.copy()
        point[self.element] = position
        return unravel(point, self.known.free)

    def _evaluate(self, position: float) -> tuple[float, float]:
        """The function and its slope along the line."""
        evaluation = self.landscape.evaluate(self._values_at(position), self.known.state)
        if evaluation is None or not np.isfinite(evaluation.value):
            return -np.inf, 0.0
        return evaluation.value, ravel(evaluation.gradient)[self.element]

    def _positions(self, count: int) -> Floats:
        """`count` evenly spaced quantiles of the prior on the line; or a grid, if there is none."""
        problem, levels = self.landscape.problem, (np.arange(count) + 0.5) / count
        centre = ravel(self.landscape.start)[self.element]
        is_logarithm = self.name in problem.constrained
        if self.name not in problem.roles.sampled:
            reach = _UNGUIDED_REACH * (1.0 if is_logarithm else max(1.0, abs(centre)))
            return np.asarray(centre + reach * (2 * levels - 1))
        reach = _LOGARITHM_REACH if is_logarithm else 1e4
        # The prior's distribution function, by the trapezium rule on a grid that widens outwards.
        grid = centre + 0.1 * np.sinh(np.linspace(-1, 1, 2 * _BATCH) * np.arcsinh(10 * reach))
        points = np.tile(self.base, (len(grid), 1))
        points[:, self.element] = grid
        log_prior = log_search_priors(problem, self.known.free, points)
        density = np.exp(log_prior - log_prior.max())
        mass = np.cumsum([0.0, *((density[1:] + density[:-1]) * np.diff(grid))])
        return np.asarray(np.interp(levels, mass / mass[-1], grid))
