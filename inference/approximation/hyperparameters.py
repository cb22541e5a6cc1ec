"""What the Gaussian methods do with hyperparameters: find their mode, and integrate around it.

A method takes three steps:

1. `plan_search` decides which hyperparameters are to be integrated, and finds other starts.
2. The method climbs the evidence in its own way, from the model's starting values.
3. `finish_search` climbs from the other starts, keeps the highest optimum, and integrates around it
   and its rivals.

A hyperparameter is "learned" if it has no prior, and "sampled" if it has one; see `trace/roles.py`.
Only sampled ones can be integrated. Unconstrained values are called `free`.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ambigp.arrays import Floats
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
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem

type Treatment = Literal["auto", "mode", "integrate"]
"""A method's setting of `hyperparameters`, which `EP` explains."""
TREATMENTS = "auto", "mode", "integrate"

MOST_INTEGRATED = 20  # the most elements of hyperparameters that are integrated over, or scanned
_WIDEST_SD = 3.0  # along a direction in which the evidence does not curve
_RIVAL_NATS = 10.0  # an optimum that is so far below the highest has no weight
_SDS_APART = 3.0  # optima that are nearer than this are taken to be the same


class LatentSolver[S](Protocol):
    """What `finish_search` needs of a method: a fit of the latents at any hyperparameters.

    Both functions take unconstrained hyperparameters, and a state S of the method's own to start
    from. `evaluate` gives the evidence and its gradient, or None if it fails. `result` gives the
    posterior, to a looser tolerance if it is `rough`.
    """

    @property
    def problem(self) -> Problem: ...
    def evaluate(self, free: Values, state: S, /) -> Evaluation[S] | None: ...
    def result(self, free: Values, state: S, /, *, rough: bool = False) -> Result: ...


class SearchPlan(NamedTuple):
    """How a problem's hyperparameters are to be treated.

    Attributes:
        problem: The problem, set to seek the modes of the `integrated` sites on their unconstrained
            scales.
        integrated: The sites to integrate over.
        other_starts: Unconstrained starting values in the data's units, from `scales.py`.
        units: The size of a natural step, for the sites where that is not 1.
        thorough: The original problem's `thorough`. It is cleared in `problem`, which would
            otherwise compile anew.
        failures: In plain words, how the plan falls short of the treatment that was asked for.
    """

    problem: Problem
    integrated: tuple[str, ...]
    other_starts: Sequence[Values]
    units: dict[str, float]
    thorough: bool
    failures: tuple[str, ...]


def plan_search(problem: Problem, treatment: Treatment) -> SearchPlan:
    """The plan for a method's setting of `hyperparameters`.

    With too many hyperparameters to integrate, "auto" uses their mode and reports a failure, and
    "integrate" raises `UnsupportedModelError`.
    """
    sampled = [name for name in problem.roles.sampled if name not in problem.held]
    if treatment == "auto":
        sampled = [name for name in sampled if not problem.program.sites[name].at_mode]
    integrated = () if treatment == "mode" else tuple(sampled)
    failures: tuple[str, ...] = ()
    if (size := sum(np.size(problem.start[name]) for name in integrated)) > MOST_INTEGRATED:
        too_many = (
            f"this model has {size} hyperparameters with priors, and at most {MOST_INTEGRATED} can "
            "be integrated; use MCMC, or hyperparameters='mode' for point estimates"
        )
        if treatment == "integrate":
            raise UnsupportedModelError(too_many)
        integrated, failures = (), (too_many,)
    if treatment == "integrate" and not size:
        message = "no hyperparameter has a prior, so there is nothing to integrate; give each one"
        warnings.warn(f"{message} a distribution, as in RBF(dist.LogNormal())", stacklevel=4)
    if integrated:
        needed = 2 * affordable_fits(problem) * posterior_bytes(problem)
        remedy = "use fewer inducing inputs, or hyperparameters='mode'"
        require_memory(needed, "integrating over the hyperparameters", remedy)
    own_scale = tuple(name for name in problem.own_scale if name not in integrated)
    thorough, problem = problem.thorough, problem.replace(own_scale=own_scale, thorough=False)
    other_starts, units = scaled_to_data(problem)
    return SearchPlan(problem, integrated, other_starts, units, thorough, failures)


def finish_search[S](
    solver: LatentSolver[S],
    optimum: Optimum[S],
    plan: SearchPlan,
    climb: Callable[[Values], Optimum[S]],
) -> Result:
    """Finish a method's search, and give its result.

    That is the fit at the highest optimum, or a mixture around all optima of similar height if the
    plan integrates. If it does not, and a few hyperparameters have priors, the result's `spread`
    approximates their uncertainty.

    Args:
        solver: Fits the latents at given hyperparameters.
        optimum: Where the method's search from the model's own start ended.
        plan: The result of `plan_search`.
        climb: Runs that search from other unconstrained values.
    """
    optima = _all_optima(solver, optimum, plan, climb)
    best = highest(optima)
    result = solver.result(best.free, best.state)
    stats = result.stats | {"steps": sum(search.steps for search in optima)}
    result = result.replace(failures=best.failures + result.failures + plan.failures, stats=stats)
    problem = solver.problem
    sampled = [k for k in problem.roles.sampled if k in best.free and k not in problem.own_scale]
    mode = {name: np.asarray(best.free[name]) for name in sampled}
    if result.failures or not 0 < len(ravel(mode)) <= MOST_INTEGRATED:
        return result
    if not plan.integrated:
        return result.replace(spread=Gaussian(mode, _scale_at_mode(solver, best, mode)))
    learned = {name: value for name, value in result.fixed.items() if name not in sampled}
    rivals = [
        other for other in optima if other is not best and other.value > best.value - _RIVAL_NATS
    ]
    return _integrated(solver, [best, *rivals], mode, result.replace(fixed=learned, cavities={}))


def _all_optima[S](
    solver: LatentSolver[S],
    first: Optimum[S],
    plan: SearchPlan,
    climb: Callable[[Values], Optimum[S]],
) -> list[Optimum[S]]:
    """The optima from the plan's other starts, the `first` one, and any that `other_optima` finds.

    The scan covers periods and sampled sites. A `thorough` one adds the learned scalars, except
    those that only shift the data.
    """
    problem = solver.problem
    # Among equals those from the data's units come first, as they follow a rescaling of y exactly.
    optima = [climb({name: other[name] for name in first.free}) for other in plan.other_starts]
    optima.append(first)
    start = plan.other_starts[0] if plan.other_starts else problem.hyperparameter_start
    sites, best = problem.program.sites, highest(optima)
    scanned = {*periodic_sites(problem), *problem.roles.sampled}
    if plan.thorough:
        scanned |= {k for k in problem.roles.learned if sites[k].size == 1 and k not in plan.units}
    names = [name for name in best.free if name in scanned and not sites[name].at_mode]
    if 0 < sum(sites[name].size for name in names) <= MOST_INTEGRATED and np.isfinite(best.value):
        landscape = Landscape(problem, {k: start[k] for k in best.free}, solver.evaluate, climb)
        optima += other_optima(landscape, best, names, max(64, affordable_fits(problem) // 2))
    return optima


def _integrated[S](
    solver: LatentSolver[S], optima: list[Optimum[S]], template: Values, base: Result
) -> Result:
    """The result that mixes over the sites in `template`, around each distinct optimum.

    The other hyperparameters stay as in the first of the `optima`, which is the highest. `base`
    supplies all that a `Result` has besides the mixture.
    """
    proposals: list[Proposal] = []
    states, best = [], optima[0]
    for optimum in optima:
        mode = {name: np.asarray(optimum.free[name]) for name in template}
        if all(earlier.squared_distance(ravel(mode)) > _SDS_APART**2 for earlier in proposals):
            scale = _scale_at_mode(solver, optimum._replace(free={**best.free, **mode}), mode)
            proposals.append(Proposal(ravel(mode), scale @ scale.T))
            states.append(optimum.state)

    def free_at(point: Floats) -> Values:
        return {**best.free, **unravel(point, template)}

    def result_at(point: Floats, mode_index: int) -> Result | None:
        try:
            part = solver.result(free_at(point), states[mode_index], rough=True)
        except NumericalError:
            return None
        return None if part.failures else part

    def log_priors(points: Floats) -> Floats:
        whole_points = np.array([ravel(free_at(point)) for point in points])
        return log_search_priors(solver.problem, best.free, whole_points)

    most_points = affordable_fits(solver.problem)
    return integrate(Integrand(result_at, log_priors), proposals, most_points, base)


def _scale_at_mode[S](solver: LatentSolver[S], optimum: Optimum[S], mode: Values) -> Floats:
    """A root [P, P] of the inverse curvature of the log posterior, in the sites of `mode`.

    Each row of the curvature is a central difference of gradients. Its step is adjusted until it is
    about one standard deviation, so that it sees the width of the peak and not the noise of the
    inner iteration.
    """

    def gradient(point: Floats) -> Floats | None:
        evaluation = solver.evaluate({**optimum.free, **unravel(point, mode)}, optimum.state)
        if evaluation is None:
            return None
        return ravel({name: evaluation.gradient[name] for name in mode})

    rows, centre = [], ravel(mode)
    with progress.fitting() as advance:
        for axis in np.eye(len(centre)):
            step, row = 0.2, np.zeros(len(centre))
            for _ in range(6):
                below, above = gradient(centre - step * axis), gradient(centre + step * axis)
                if below is None or above is None:
                    step /= 4
                    continue
                row = (below - above) / (2 * step)
                if not row @ axis > 0:  # the evidence is level, or the step passed other peaks
                    step /= 4
                    continue
                deviation = 1 / math.sqrt(row @ axis)
                if deviation / 8 < step < 4 * deviation:
                    break
                step = deviation
            rows.append(row)
            advance(1, "")
    curvature = (np.array(rows) + np.array(rows).T) / 2
    # Invert it in units of each element's sd, with a stand-in where it does not curve.
    sds = 1 / np.sqrt(np.where(np.diag(curvature) > 0, np.diag(curvature), _WIDEST_SD**-2))
    eigenvalues, eigenvectors = np.linalg.eigh(curvature * np.outer(sds, sds))
    eigenvalues = np.where(eigenvalues > 1e-3, eigenvalues, _WIDEST_SD**-2)
    return np.asarray(sds[:, None] * eigenvectors / np.sqrt(eigenvalues))
