"""The variational method for many classes."""

import dataclasses
import math
from functools import partial
from typing import Any

from ambigp.inference.approximation.assembly import require_room
from ambigp.inference.approximation.hyperparameters import (
    TREATMENTS,
    SearchPlan,
    Treatment,
    planned,
    settle,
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
from ambigp.inference.variational.solver import Solver, State

_SEARCH_TOL = 5e-5  # nats an item
_UNSETTLED = 2e-3  # nats an item, that further rounds may gain where the search ended
_FAR = 2.0  # nats: a restart that gains more may also want another kernel


class Variational(Method):
    """A Gaussian that maximises the evidence lower bound, at a cost that is linear in the classes.

    It is the default for a vector-valued GP with many outputs, which then share one covariance.
    It takes any latent Gaussian model, and its result does not depend on the seed.

    Attributes:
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
        plan = planned(problem, self.hyperparameters)
        problem = plan.problem
        if not problem.coupled:
            _require_latent_gaussian(problem)
        outer = problem.hyperparameter_start
        inner = {k: outer.pop(k, problem.start[k]) for k in dict.fromkeys(_inner_sites(plan))}
        size = next(iter(problem.gps.values())).values[0] if problem.coupled else problem.items
        expectation = Expectation(to_device(problem.replace(pilot=None, restarts=(), guess=None)))
        family = HostFamily if on_host.suits(problem) else CompiledFamily
        tolerances = self.tol * size, max(self.tol, _SEARCH_TOL) * size
        solver = Solver(
            expectation, family(expectation, outer | inner), *tolerances, self.max_rounds
        )
        maximised = partial(
            maximise,
            items=size,
            logarithms=problem.constrained,
            max_steps=self.max_steps,
            stage="coarse",
            units=plan.units,
        )

        def search(free: Values, state: State) -> Optimum[State]:
            """Climb on two rounds a step; and again on settled ones, if those were far off."""
            quick = maximised(solver.step, free, state)
            if not free or not math.isfinite(quick.value):
                return quick
            settled = solver.evaluate(quick.free, quick.state)
            if settled is not None and settled.value - quick.value <= _FAR + _UNSETTLED * size:
                return quick._replace(state=settled.state, value=settled.value)
            patient = maximised(solver.evaluate, quick.free, (settled or quick).state)
            return patient._replace(steps=quick.steps + patient.steps)

        def climb(free: Values) -> Optimum[State]:
            return search(free, solver.cold_start(inner))

        if problem.guess is None:
            optimum = climb(outer)
        else:
            optimum = search(outer, solver.warm_start(outer, inner, problem.guess))
        for values in problem.restarts:
            rival = {name: values.get(name, value) for name, value in inner.items()}
            state, gain = solver.better(optimum.free, optimum.state, rival)
            moved = optimum._replace(state=state, value=optimum.value + gain)
            optimum = search(optimum.free, state) if gain > _FAR else moved
        return settle(solver, optimum, plan, climb)


def _require_latent_gaussian(problem: Problem) -> None:
    if problem.structure is None or problem.obstacle is not None:
        reason = f"{problem.obstacle}; use method=MCMC(), Laplace() or SVI()"
        raise UnsupportedModelError(f"Variational cannot fit this model: {reason}")
    require_room(problem, parts(problem, "pooled").values(), "Variational", pooled=True)


def _inner_sites(plan: SearchPlan) -> list[str]:
    """The sites that climb with the mean, since they leave the covariance's basis alone.

    Those are the likelihood's own hyperparameters, unless they are to be integrated. A coupled
    model adds its GP's mean, and Gaussian sites such as a table of transitions.
    """
    problem, program = plan.problem, plan.problem.program
    if problem.structure is None:
        (name,) = problem.gps
        prior: Any = program.sites[name].description
        mean = prior.filled(lambda variable: variable).mean
        basis = program.sources(*(variable for variable in prior.arrays if variable != mean))
        in_basis = program.lineage(*basis)
        candidates = [name for name in problem.start if name not in plan.integrated]
    else:
        predictors = program.sources(*(cut.variable for cut, _ in problem.structure.cuts))
        in_basis = program.lineage(*predictors, *problem.gps, *problem.roles.gaussian)
        candidates = [*problem.roles.learned, *problem.own_scale]
    return [name for name in candidates if name not in in_basis and name not in problem.held]
