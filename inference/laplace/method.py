"""Laplace's method as an inference method.

With x̂ the mode of the P latents and H the curvature there, the posterior is taken as N(x̂, H⁻¹), and

    log evidence = log p(observations, x̂) + P log(2π) / 2 - log |H| / 2.

When hyperparameters are integrated, each Gaussian is then moved to the mean, as `centre` explains.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from ambigp.inference.algebra.basis import Root
from ambigp.inference.approximation.assembly import Weights, assemble, require_room, stored
from ambigp.inference.approximation.hyperparameters import Treatment, prepared, settle
from ambigp.inference.approximation.target import Part
from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.centre import expanded_mean
from ambigp.inference.laplace.mode import Mode, find_mode
from ambigp.inference.laplace.objectives import (
    General,
    Whitened,
    cancelling_weights,
    flattened,
    objective,
)
from ambigp.inference.method import MOST_JOINT_WEIGHTS, Method, Result
from ambigp.inference.optimise.evidence import Evaluation, maximise
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.density import Density, density
from ambigp.inference.trace.problem import Problem

_SEARCH_TOL = 1e-5
_SEARCH_ROUNDS = 6


class Laplace(Method):
    """A Gaussian at the mode of the latents, for any model whose sites are continuous.

    Args:
        tol: The mode is found when a Newton step would gain less than this many nats.
        max_rounds: The most Hessians to evaluate at the final hyperparameters.
        max_steps: The most evaluations of the evidence while learning hyperparameters.
        hyperparameters: "mode" or "integrate", as for `EP`. With "integrate", the Gaussians are
            also moved from the latents' mode to their mean.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1], method=ag.Laplace()).converged
        True
    """

    _: dataclasses.KW_ONLY
    tol: float = 1e-7
    max_rounds: int = 30
    max_steps: int = 1000
    hyperparameters: Treatment = "mode"

    def __post_init__(self) -> None:
        self._require_at_least(tol=0, max_rounds=1, max_steps=1)
        self._require_one_of(hyperparameters=("mode", "integrate"))

    @property
    def most_weights(self) -> int | None:
        return MOST_JOINT_WEIGHTS

    def run(self, problem: Problem, seed: int) -> Result:
        free = problem.hyperparameter_start
        if problem.structure is not None and problem.obstacle is None:
            require_room(problem, [Part(problem.structure.whole, 0)], "Laplace's method")
        else:
            size = len(ravel(Density(problem, free | problem.held, None).start))
            job = f"Laplace's method on {size:,} values"
            require_memory(80.0 * size**2, job, "use fewer inducing inputs, or MCMC('nuts')")
        problem = to_device(prepared(problem, self.hyperparameters).replace(pilot=None))
        at_mean = self.hyperparameters == "integrate" and bool(problem.roles.sampled)
        solver = _Solver(problem, self.tol, self.max_rounds, at_mean)
        optimum = maximise(
            solver.evaluate,
            free,
            solver.first_mode(free),
            items=problem.items,
            logarithms=problem.constrained,
            max_steps=self.max_steps,
        )
        return settle(solver, optimum, self.hyperparameters)


class _Solver(NamedTuple):
    problem: Problem
    tol: float
    max_rounds: int
    at_mean: bool

    def first_mode(self, free: Values) -> Mode:
        """Where to begin: the prior's centre, or if a GP has a mean, the best of a few modes.

        A mean far from zero can saturate a robust likelihood, and so lead to a poor local mode.
        For each such GP, one more climb therefore starts where its weights cancel its mean.
        """
        target = _objective(self.problem, free)
        starts, replay = [flattened(target, {})], self.problem.replay(target.values)
        if self.problem.fixes_priors(target.values):
            for name in (k for k in self.problem.gps if np.any(replay.prior(k).mean)):
                gp = (density(self.problem, target.values).designs or {})[name]
                starts.append(flattened(target, {f"{name}_weights": cancelling_weights(gp)}))
        if len(starts) == 1:
            return Mode(starts[0])
        modes = (find_mode(target, Mode(x), _SEARCH_TOL, _SEARCH_ROUNDS) for x in starts)
        return max(modes, key=lambda mode: mode.log_density)

    def evaluate(self, free: Values, previous: Mode) -> Evaluation[Mode] | None:
        rounds = max(_SEARCH_ROUNDS, 0 if np.isfinite(previous.gap) else self.max_rounds)
        mode = find_mode(_objective(self.problem, free), previous, _SEARCH_TOL, rounds)
        if mode.root is None or not mode.gap <= _SEARCH_TOL:
            return None
        log_prior, gradient = to_numpy(_gradient(self.problem, free, mode.x, mode.root))
        return Evaluation(_log_evidence(mode) + float(log_prior), gradient, mode)

    def result(self, free: Values, start: Mode, *, rough: bool = False) -> Result:
        target, tol = _objective(self.problem, free), max(self.tol, _SEARCH_TOL * rough)
        with progress.task("Rounds of Laplace's method", self.max_rounds, at_most=True):
            mode = find_mode(target, start, tol, self.max_rounds)
        if mode.root is None:
            raise NumericalError(
                "Laplace's method found no point with a finite density and curvature; check that "
                "the likelihood of the data is positive and smooth, or use MCMC"
            )
        values, root = to_numpy((dict(target.values), mode.root))
        stats, cavities = {"gap": float(mode.gap)}, {}
        centre = expanded_mean(target, mode.x, mode.root) if self.at_mean else mode.x
        if isinstance(target, General):
            posterior = Gaussian(unravel(centre, target.density.start), root.scale)
        else:
            assert self.problem.structure is not None
            whole = Weights(self.problem.structure.whole, centre, root)
            posterior = assemble(self.problem, values, [whole])
            found, improper = _cavities(target, jax.device_put(mode.x), mode.root)
            cavities = {name: stored(cavity) for name, cavity in found.items()}
            stats["improper_cavities"] = int(improper)
        failure = f"no mode was found in {self.max_rounds} rounds; use SVI or MCMC"
        failures = () if mode.gap <= tol else (failure,)
        return Result(posterior, values, _log_evidence(mode), cavities, failures, stats)


def _log_evidence(mode: Mode) -> float:
    assert mode.root is not None
    volume = len(mode.x) * math.log(2 * math.pi) - float(mode.root.log_determinant)
    return mode.log_density + volume / 2


@jit
def _gradient(problem: Problem, free: Values, x: Any, root: Root) -> tuple[Array, Values]:
    """The log prior, and the gradient of that plus the log evidence, with the mode moving too."""

    def surrogate(free: Values) -> Array:
        target = objective(problem, free)
        value, slope = jax.value_and_grad(target.log_density)(x)
        # A Newton step of length zero, whose derivative is that of the mode.
        moved = x + root.times(root.transposed_times(slope - lax.stop_gradient(slope)))
        total: Array = value - target.root(moved).log_determinant / 2
        return total + problem.log_search_prior(free)

    return problem.log_search_prior(free), jax.grad(surrogate)(free)


_objective, _cavities = jit(objective), jit(Whitened.cavities)
