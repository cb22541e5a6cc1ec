"""EP as an inference method."""

import dataclasses
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np

from ambigp.inference.approximation.assembly import require_memory_for_parts
from ambigp.inference.approximation.hyperparameters import (
    TREATMENTS,
    SearchPlan,
    Treatment,
    finish_search,
    plan_search,
)
from ambigp.inference.approximation.integration import MOST_FAILED
from ambigp.inference.approximation.target import parts
from ambigp.inference.ep import scalar
from ambigp.inference.ep.compiled import CompiledSweeper
from ambigp.inference.ep.solver import SEARCH_TOL, Engine, EPSolver, SiteState
from ambigp.inference.ep.sweep import flat_sites
from ambigp.inference.errors import NumericalError, UnsupportedModelError
from ambigp.inference.method import Method, Result
from ambigp.inference.optimise.evidence import (
    BLOCKED,
    CANNOT_START,
    MANY_HYPERPARAMETERS,
    Optimum,
    Stage,
    maximise,
)
from ambigp.inference.runtime.blocks import sharded
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values, ravel
from ambigp.inference.trace.likelihood import hermite_error
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE
from ambigp.models.gp.prior import Moments

_FRACTIONS = 0.5, 0.2  # the powers of fractional EP to fall back on, in turn
_COSTLY_WORK = 4e8  # items × weights², from which sweeps take longer than compiling does
_COSTLY_TOL = 2e-2  # for the sweeps during the search, where they are that slow
_FAIR_TRIAL = 100  # with a lower `max_sweeps`, a failure says nothing against whole updates
_FEWEST_HERMITE_ITEMS = 4000
_MOST_HERMITE_ERROR, _MOST_MEAN_HERMITE_ERROR = 1e-4, 1e-6  # in the items' log Z


class EP(Method):
    """Expectation propagation, for any latent Gaussian model.

    Where the likelihood is not log-concave and whole updates do not settle, EP starts again with
    fractional ones.

    Args:
        tol: EP has converged when no site's update would move a marginal's mean by more than
            this many standard deviations, or its variance by more than this fraction. With N
            items for M weights, a site counts N / M times, since small updates add up.
        damping: The largest share of an update that is applied. It falls by itself if need be.
        max_sweeps: The most sweeps at the final hyperparameters.
        max_steps: The most evaluations of the evidence while learning hyperparameters.
        shard: Whether to spread the rows over all of JAX's devices.
        hyperparameters: What becomes of those that have priors. "auto" averages over them, so
            that their uncertainty reaches every result, but for any that were declared `at_mode`.
            "integrate" averages over those too, and "mode" holds all at their posterior mode.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1], method=ag.EP(tol=1e-4)).converged
        True
    """

    _: dataclasses.KW_ONLY
    tol: float = 1e-6
    damping: float = 0.9
    max_sweeps: int = 1000
    max_steps: int = 1000
    shard: bool = False
    hyperparameters: Treatment = "auto"

    def __post_init__(self) -> None:
        self._require_at_least(tol=0, max_sweeps=1, max_steps=1)
        self._require_one_of(hyperparameters=TREATMENTS)
        if not 0.001 <= self.damping <= 1:
            raise ValueError(f"damping must lie between 0.001 and 1, not {self.damping}")

    def run(self, problem: Problem, seed: int) -> Result:
        if (reason := obstacle(problem)) is not None:
            raise UnsupportedModelError(f"EP cannot fit this model: {reason}")
        assert problem.structure is not None
        require_memory_for_parts(problem, parts(problem, "none").values(), "EP")
        plan = plan_search(problem, self.hyperparameters)
        problem = plan.problem
        results, errors = [], []
        with sharded() if self.shard else nullcontext():
            if _hermite_is_worth_trying(problem):
                with suppress(NumericalError):
                    result = self._fit(plan._replace(problem=problem.replace(hermite=True)), 1.0)
                    if not result.failures and _hermite_is_accurate(problem, result):
                        return result.replace(stats=result.stats | {"hermite": 1})
            for power in self._powers(problem):
                try:
                    result = self._fit(plan, power)
                except NumericalError as error:
                    errors.append(error)
                    continue
                if not self._is_unsettled(result):
                    return result
                results.append(result)
        if not results:
            raise errors[0]
        # Nothing settled everywhere. Prefer the first result whose final sweeps did.
        return min(results, key=lambda result: result.stats["change"] > self.tol)

    def rough_hyperparameters(self, problem: Problem) -> Values:
        """The hyperparameters after a search of at most `max_steps`, which need not converge."""
        solver = self._solver(problem, 1.0)
        optimum = self._learn(solver, _cold_start(problem), "rough", _COSTLY_TOL)
        return to_numpy(solver.engine(optimum.free, _COSTLY_TOL).values)

    def _powers(self, problem: Problem) -> tuple[float, ...]:
        """The fractions of the updates to try, in turn."""
        assert problem.structure is not None
        columns = problem.structure.numerical(problem.structure.blocks, tempered=True)
        if problem.roles.factored and not columns:
            # Under a flat or heavy-tailed prior, a cavity without all of its item may be improper.
            return _FRACTIONS  # for a Gaussian likelihood they are exact
        if self.max_sweeps >= _FAIR_TRIAL and 0 < len(columns) <= MOST_QUADRATURE:
            return 1.0, *_FRACTIONS
        return (1.0,)

    def _is_unsettled(self, result: Result) -> bool:
        """Whether the sweeps failed to settle, in the search, at its end, or around it."""
        stats = result.stats
        return (
            stats["change"] > self.tol
            or not {CANNOT_START, BLOCKED}.isdisjoint(result.failures)
            or stats.get("failed_points", 0) > MOST_FAILED * stats.get("points", 0)
        )

    def _fit(self, plan: SearchPlan, power: float) -> Result:
        """Search for the hyperparameters and settle them, with updates of that `power`.

        If the problem has a pilot, the search first runs on the pilot's rows alone.
        """
        problem = plan.problem
        start, costly = _cold_start(problem), _is_costly(problem)
        tol = _COSTLY_TOL if costly else SEARCH_TOL
        if problem.pilot is not None:
            rows, subset = problem.pilot
            solver = self._solver(subset.replace(own_scale=problem.own_scale), power)
            has_few_hyperparameters = len(ravel(start.free)) < MANY_HYPERPARAMETERS
            stage: Stage = "costly" if costly and has_few_hyperparameters else "rough"
            rough = self._learn(solver, _cold_start(subset), stage, tol)
            # From flat sites, a million items' updates would all answer the prior, and overshoot.
            # So the pilot's rows start at their own fixed point.
            start.state.sites[:, rows] = solver.sites(rough.free, rough.state, tol)
            start = rough._replace(state=start.state)
        solver = self._solver(problem, power)
        cold_stage: Stage = "costly" if costly else "whole"
        stage = "polish" if start.steps and not start.failures else cold_stage

        def climb(free: Values) -> Optimum[SiteState]:
            """A search from other hyperparameters, for `finish_search` to look for rival optima."""
            fresh = _cold_start(problem)._replace(free=free)
            return self._learn(solver, fresh, cold_stage, tol, plan.units)

        return finish_search(
            solver, self._learn(solver, start, stage, tol, plan.units), plan, climb
        )

    def _solver(self, problem: Problem, power: float) -> EPSolver:
        """The solver for a problem, with the scalar engine wherever that suits."""
        on_device = to_device(problem.replace(pilot=None))
        engine: Engine = partial(CompiledSweeper, on_device, power)
        if scalar.suits(problem) and not self.shard:
            engine = scalar.ScalarEngine(on_device, power)
        return EPSolver(on_device, engine, power, self.damping, self.tol, self.max_sweeps)

    def _learn(
        self,
        solver: EPSolver,
        start: Optimum[SiteState],
        stage: Stage,
        tol: float,
        units: Values | None = None,
    ) -> Optimum[SiteState]:
        """Continue the search from `start`, whose steps count towards `max_steps`.

        `tol` is for the sweeps. `stage` and `units` are as for `maximise`.
        """
        if start.steps >= self.max_steps:
            return start
        optimum = maximise(
            partial(solver.evaluate, tol=tol),
            start.free,
            start.state,
            items=solver.problem.items,
            logarithms=solver.problem.constrained,
            max_steps=self.max_steps - start.steps,
            stage=stage,
            units=units,
        )
        return optimum._replace(steps=start.steps + optimum.steps)


def obstacle(problem: Problem) -> str | None:
    """Why EP cannot fit a problem, and what can; None if it can."""
    if problem.structure is None or problem.obstacle is not None:
        return f"{problem.obstacle}; use method=MCMC(), Laplace() or SVI()"
    return None


def _hermite_is_worth_trying(problem: Problem) -> bool:
    """Whether there are many items, each with one predictor that needs quadrature.

    With thousands of items most cavities are narrow, and a few Gauss-Hermite nodes then do as well
    as the adaptive rule at a tenth of its cost. EP tries them first, and checks the result.
    """
    structure = problem.structure
    assert structure is not None
    numerical = structure.numerical(structure.blocks, tempered=problem.factors.tempered)
    return problem.items >= _FEWEST_HERMITE_ITEMS and len(numerical) == structure.whole.width == 1


def _hermite_is_accurate(problem: Problem, result: Result) -> bool:
    """Whether Gauss-Hermite and adaptive quadrature agree at the heaviest part's cavities."""
    _, part = max(result.parts, key=lambda weighted: weighted[0])
    cavities = {k: Moments(m[:, None], v[:, None]) for k, (m, v) in part.cavities.items()}
    error = np.asarray(_hermite_error(problem, part.fixed, cavities))[: problem.items]
    return bool(error.max() < _MOST_HERMITE_ERROR and error.mean() < _MOST_MEAN_HERMITE_ERROR)


_hermite_error = jit(hermite_error)


def _is_costly(problem: Problem) -> bool:
    """Whether a scalar GP makes sweeps so slow that the search should spare them."""
    scalar_gps = (gp for gp in problem.gps.values() if len(gp.values) == 1)
    return any(gp.values[0] * gp.weights[0] ** 2 >= _COSTLY_WORK for gp in scalar_gps)


def _cold_start(problem: Problem) -> Optimum[SiteState]:
    """A search that has not begun: the model's starting values, and flat sites."""
    return Optimum(problem.hyperparameter_start, SiteState(flat_sites(problem), warm=False), 0, ())
