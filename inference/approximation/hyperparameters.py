"""What the Gaussian methods do with hyperparameters: find their mode, and integrate around it.

A method makes a `Plan`, climbs the evidence in its own way, and hands that optimum to `settle`.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ambigp.inference.approximation.cost import affordable_fits, posterior_bytes
from ambigp.inference.approximation.integration import Integrand, Proposal, integrate
from ambigp.inference.approximation.optima import (
    Landscape,
    highest,
    log_search_priors,
    other_optima,
    periodic_sites,
)
from ambigp.inference.approximation.scales import scaled_to_data
from ambigp.inference.errors import NumericalError, UnsupportedModelError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation, Optimum
from ambigp.inference.optimise.lbfgs import Vector
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem

type Treatment = Literal["auto", "mode", "integrate"]
TREATMENTS = "auto", "mode", "integrate"

MOST_INTEGRATED = 20
_WIDEST = 3.0  # the standard deviation along a direction in which the evidence does not curve
_RIVAL_NATS = 10.0  # an optimum that is so far below the highest has no weight
_APART = 3.0  # standard deviations, from which two optima are not the same


class Solver[S](Protocol):
    """A method at given unconstrained hyperparameters, started from a state of its own."""

    @property
    def problem(self) -> Problem: ...
    def evaluate(self, free: Values, state: S, /) -> Evaluation[S] | None: ...
    def result(self, free: Values, state: S, /, *, rough: bool = False) -> Result: ...


class Plan(NamedTuple):
    """How a problem's hyperparameters are to be treated.

    Attributes:
        problem: The problem, with the modes of the `integrated` sites on unconstrained scales.
        integrated: The sites to integrate over.
        other_starts: Starts in the data's units.
        units: The size of a natural step, for the sites where that is not 1.
        thorough: As for `Problem`. The plan's problem does not say so, or it would compile anew.
        failures: What the plan falls short of.
    """

    problem: Problem
    integrated: tuple[str, ...]
    other_starts: list[dict[str, Any]]
    units: dict[str, float]
    thorough: bool
    failures: tuple[str, ...]


def planned(problem: Problem, treatment: Treatment) -> Plan:
    """The plan for a method's setting of `hyperparameters`."""
    sampled = [name for name in problem.roles.sampled if name not in problem.held]
    if treatment == "auto":
        sampled = [name for name in sampled if not problem.program.sites[name].at_mode]
    integrated, failures = () if treatment == "mode" else tuple(sampled), ()
    if (size := sum(np.size(problem.start[name]) for name in integrated)) > MOST_INTEGRATED:
        too_many = (
            f"this model has {size} hyperparameters with priors, and at most {MOST_INTEGRATED} can "
            "be integrated; use MCMC, or hyperparameters='mode' for point estimates"
        )
        if treatment == "integrate":
            raise UnsupportedModelError(too_many)
        integrated, failures = (), (too_many,)  # type: ignore[assignment]
    if treatment == "integrate" and not size:
        message = "no hyperparameter has a prior, so there is nothing to integrate; give each one"
        warnings.warn(f"{message} a distribution, as in RBF(dist.LogNormal())", stacklevel=4)
    if integrated:
        needed = 2 * affordable_fits(problem) * posterior_bytes(problem)
        remedy = "use fewer inducing inputs, or hyperparameters='mode'"
        require_memory(needed, "integrating over the hyperparameters", remedy)
    own_scale = tuple(name for name in problem.own_scale if name not in integrated)
    thorough, problem = problem.thorough, problem.replace(own_scale=own_scale, thorough=False)
    return Plan(problem, integrated, *scaled_to_data(problem), thorough, failures)


def settle[S](
    solver: Solver[S], optimum: Optimum[S], plan: Plan, climb: Callable[[Values], Optimum[S]]
) -> Result:
    """The result at the highest optimum, or integrated around all that matter.

    Args:
        solver: The method.
        optimum: Where its search from the model's own start ended.
        plan: From `planned`.
        climb: Runs that search from other unconstrained values.
    """
    optima = _all_optima(solver, optimum, plan, climb)
    best = highest(optima)
    result = solver.result(best.free, best.state)
    stats = result.stats | {"steps": sum(optimum.steps for optimum in optima)}
    result = result.replace(failures=best.failures + result.failures + plan.failures, stats=stats)
    problem = solver.problem
    names = [k for k in problem.roles.sampled if k in best.free and k not in problem.own_scale]
    mode = {name: np.asarray(best.free[name]) for name in names}
    if result.failures or not 0 < len(ravel(mode)) <= MOST_INTEGRATED:
        return result
    if not plan.integrated:
        return result.replace(spread=Gaussian(mode, _scale_at_mode(solver, best, mode)))
    learned = {name: value for name, value in result.fixed.items() if name not in names}
    rivals = [each for each in optima if each is not best and each.value > best.value - _RIVAL_NATS]
    return _integrated(solver, [best, *rivals], mode, result.replace(fixed=learned, cavities={}))


def _all_optima[S](
    solver: Solver[S], first: Optimum[S], plan: Plan, climb: Callable[[Values], Optimum[S]]
) -> list[Optimum[S]]:
    """The `first` optimum, and those from the plan's other starts and from peaks elsewhere."""
    problem, start = solver.problem, solver.problem.hyperparameter_start
    # Among equals those from the data's units come first, as they follow a rescaling of y exactly.
    optima = [*(climb({k: other[k] for k in first.free}) for other in plan.other_starts), first]
    start = dict(plan.other_starts[0]) if plan.other_starts else start
    sites, best = problem.program.sites, highest(optima)
    doubtful = {*periodic_sites(problem), *problem.roles.sampled}
    if plan.thorough:
        doubtful |= {k for k in problem.roles.learned if sites[k].size == 1 and k not in plan.units}
    names = [name for name in best.free if name in doubtful and not sites[name].at_mode]
    if 0 < sum(sites[name].size for name in names) <= MOST_INTEGRATED and np.isfinite(best.value):
        landscape = Landscape(problem, {k: start[k] for k in best.free}, solver.evaluate, climb)
        optima += other_optima(landscape, best, names, max(64, affordable_fits(problem) // 2))
    return optima


def _integrated[S](
    solver: Solver[S], optima: list[Optimum[S]], template: Values, base: Result
) -> Result:
    """The mixture over the sites in `template`. The others stay at the first of the `optima`."""
    proposals: list[Proposal] = []
    states, best = [], optima[0]
    for optimum in optima:
        mode = {name: np.asarray(optimum.free[name]) for name in template}
        offsets = [(ravel(mode) - centre, matrix) for centre, matrix in proposals]
        if all(x @ np.linalg.solve(matrix, x) > _APART**2 for x, matrix in offsets):
            scale = _scale_at_mode(solver, optimum._replace(free={**best.free, **mode}), mode)
            proposals.append(Proposal(ravel(mode), scale @ scale.T))
            states.append(optimum.state)

    def at(point: Vector) -> Values:
        return {**best.free, **unravel(point, template)}

    def result(point: Vector, mode: int) -> Result | None:
        try:
            part = solver.result(at(point), states[mode], rough=True)
        except NumericalError:
            return None
        return None if part.failures else part

    def log_priors(points: Vector) -> Vector:
        return log_search_priors(
            solver.problem, best.free, np.array([*map(ravel, map(at, points))])
        )

    most_points = affordable_fits(solver.problem)
    return integrate(Integrand(result, log_priors), proposals, most_points, base)


def _scale_at_mode[S](solver: Solver[S], optimum: Optimum[S], mode: Values) -> Vector:
    """A root of the inverse curvature in the sites of `mode`, from gradients about an sd apart."""

    def gradient(point: Vector) -> Vector | None:
        evaluation = solver.evaluate({**optimum.free, **unravel(point, mode)}, optimum.state)
        return evaluation and ravel({name: evaluation.gradient[name] for name in mode})

    rows, centre = [], ravel(mode)
    with progress.fitting() as advance:
        for unit in np.eye(len(centre)):
            step, row = 0.2, np.zeros(len(centre))
            for _ in range(6):
                below, above = gradient(centre - step * unit), gradient(centre + step * unit)
                if below is None or above is None:
                    step /= 4
                    continue
                row = (below - above) / (2 * step)
                if not row @ unit > 0:  # the evidence is level, or the step passed other peaks
                    step /= 4
                    continue
                deviation = 1 / math.sqrt(row @ unit)
                if deviation / 8 < step < 4 * deviation:
                    break
                step = deviation
            rows.append(row)
            advance(1, "")
    curvature = (np.array(rows) + np.array(rows).T) / 2
    units = 1 / np.sqrt(np.where(np.diag(curvature) > 0, np.diag(curvature), _WIDEST**-2))
    values, vectors = np.linalg.eigh(curvature * np.outer(units, units))
    return np.asarray(
        units[:, None] * vectors / np.sqrt(np.where(values > 1e-3, values, _WIDEST**-2))
    )
