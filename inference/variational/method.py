"""The variational method for many classes."""

import dataclasses
import math
from functools import partial

from ambigp.inference.approximation.assembly import require_memory_for_parts
from ambigp.inference.approximation.hyperparameters import (
    TREATMENTS,
    SearchPlan,
    Treatment,
    finish_search,
    plan_search,
)
from ambigp.inference.approximation.target import parts
from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.method import Method, Result
from ambigp.inference.optimise.evidence import Optimum, maximise
from ambigp.inference.runtime.compilation import to_device
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.inference.variational import on_host
from ambigp.inference.variational.compiled import CompiledFamily
from ambigp.inference.variational.expectation import Expectation
from ambigp.inference.variational.on_host import HostFamily
from ambigp.inference.variational.solver import RoundState, VariationalSolver

_SEARCH_TOL = 5e-5  # the tolerance during the search, in nats for each item
_LARGE_GAIN = 2.0  # after a gain of more nats than this, another kernel may be better
_UNSETTLED = 2e-3  # nats for each item that settling may gain on top of that, and count as little


class Variational(Method):
    """A Gaussian that maximises the evidence lower bound, at a cost that is linear in the classes.

    It is the default for a vector-valued GP with many outputs, which then share one covariance.
    It takes any latent Gaussian model, and its result does not depend on the seed.

    Args:
        tol: It has converged when a round gains less than this many nats for each item.
        max_rounds: The most updates of the covariance at one kernel.
        max_steps: The most evaluations of the bound while learning the kernel.
        hyperparameters: "auto", "mode" or "integrate", as for `EP`, with the bound as the evidence.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(4.0, 1.0)))
        >>> fit = ag.fit(model, [[-2.0], [0.0], [2.0]], y=[0, 1, 2], method=ag.Variational())
        >>> fit.predict_proba([[2.0]]).argmax(axis=1)
        array([2])
    """

    _: dataclasses.KW_ONLY
    tol: float = 1e-5
    max_rounds: int = 100
    max_steps: int = 1000
    hyperparameters: Treatment = "auto"

    def __post_init__(self) -> None:
        self._require_at_least(tol=0, max_rounds=1, max_steps=1)
        self._require_one_of(hyperparameters=TREATMENTS)

    @property
    def takes_any_prior(self) -> bool:
        return False

    def run(self, problem: Problem, seed: int) -> Result:
        plan = plan_search(problem, self.hyperparameters)
        problem = plan.problem
        if not problem.coupled:
            _require_latent_gaussian(problem)
        start = problem.hyperparameter_start
        inner = {name: start.get(name, problem.start[name]) for name in _inner_sites(plan)}
        outer = {name: value for name, value in start.items() if name not in inner}
        num_items = problem.items
        if problem.coupled:  # tolerances are then for each row of the GP, such as a token
            (gp,) = problem.gps.values()
            num_items = gp.values[0]
        expectation = Expectation(to_device(problem.replace(pilot=None, restarts=(), guess=None)))
        family = HostFamily if on_host.suits(problem) else CompiledFamily
        tolerances = self.tol * num_items, max(self.tol, _SEARCH_TOL) * num_items
        solver = VariationalSolver(
            expectation, family(expectation, outer | inner), *tolerances, self.max_rounds
        )
        maximise_bound = partial(
            maximise,
            items=num_items,
            logarithms=problem.constrained,
            max_steps=self.max_steps,
            stage="coarse",
            units=plan.units,
        )

        def search(free: Values, state: RoundState) -> Optimum[RoundState]:
            """Search with quick evaluations, and again with settled ones if the two disagree."""
            quick = maximise_bound(solver.evaluate_quickly, free, state)
            if not free or not math.isfinite(quick.value):
                return quick
            settled = solver.evaluate(quick.free, quick.state)
            if (
                settled is not None
                and settled.value - quick.value <= _LARGE_GAIN + _UNSETTLED * num_items
            ):
                return quick._replace(state=settled.state, value=settled.value)
            patient = maximise_bound(solver.evaluate, quick.free, (settled or quick).state)
            return patient._replace(steps=quick.steps + patient.steps)

        def climb(free: Values) -> Optimum[RoundState]:
            return search(free, solver.cold_start(inner))

        if problem.guess is None:
            optimum = climb(outer)
        else:
            optimum = search(outer, solver.warm_start(outer, inner, problem.guess))
        for values in problem.restarts:
            rival = {name: values.get(name, value) for name, value in inner.items()}
            state, gain = solver.try_restart(optimum.free, optimum.state, rival)
            if gain > _LARGE_GAIN:
                optimum = search(optimum.free, state)
            else:
                optimum = optimum._replace(state=state, value=optimum.value + gain)
        return finish_search(solver, optimum, plan, climb)


def _require_latent_gaussian(problem: Problem) -> None:
    if problem.structure is None or problem.obstacle is not None:
        reason = f"{problem.obstacle}; use method=MCMC(), Laplace() or SVI()"
        raise UnsupportedModelError(f"Variational cannot fit this model: {reason}")
    require_memory_for_parts(problem, parts(problem, "pooled").values(), "Variational", pooled=True)


def _inner_sites(plan: SearchPlan) -> list[str]:
    """The sites that climb with the mean, since they leave the covariance's basis alone.

    Those are the likelihood's own hyperparameters, unless they are to be integrated. A coupled
    model adds its GP's mean, and Gaussian sites such as a table of transitions.
    """
    problem, program = plan.problem, plan.problem.program
    if problem.structure is None:
        (name,) = problem.gps
        prior = program.sites[name].description
        assert prior is not None
        mean = prior.filled(lambda variable: variable).mean
        basis = program.sources(*(variable for variable in prior.arrays if variable != mean))
        in_basis = program.lineage(*basis)
        candidates = [name for name in problem.start if name not in plan.integrated]
    else:
        predictors = program.sources(*(cut.variable for cut, _ in problem.structure.cuts))
        in_basis = program.lineage(*predictors, *problem.gps, *problem.roles.gaussian)
        candidates = [*problem.roles.learned, *problem.own_scale]
    return [name for name in candidates if name not in in_basis and name not in problem.held]
