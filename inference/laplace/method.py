"""Laplace's method as an inference method."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.linalg import lapack

from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.curvature import cavities, precision
from ambigp.inference.laplace.mode import Mode, find_mode, first_mode
from ambigp.inference.method import Method, Result
from ambigp.inference.optimise.evidence import Evaluation, maximise
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.density import Density, density
from ambigp.inference.trace.problem import Problem
from ambigp.memory import require_memory
from ambigp.models.gp.prior import Moments

_SEARCH_TOL = 1e-5
_SEARCH_ROUNDS = 6


class Laplace(Method):
    """A Gaussian at the mode of all latent sites, for any model whose sites are continuous.

    Attributes:
        tol: The mode is found when a Newton step would gain less than this many nats.
        max_rounds: The most Hessians to evaluate at the final hyperparameters.
        max_steps: The most evaluations of the evidence while learning hyperparameters.
    """

    _: dataclasses.KW_ONLY
    tol: float = 1e-7
    max_rounds: int = 30
    max_steps: int = 1000

    def __post_init__(self) -> None:
        self._require_at_least(tol=0, max_rounds=1, max_steps=1)

    def run(self, problem: Problem, seed: int) -> Result:
        start = Density(problem, problem.hyperparameter_start, None).start
        size = len(ravel(start))
        job = f"Laplace's method on {size:,} values"
        require_memory(80.0 * size**2, job, "use fewer inducing inputs, or MCMC('nuts')")
        placed = to_device(problem)

        def evaluate(free: Values, previous: Mode) -> Evaluation[Mode] | None:
            target = density(placed, _hyperparameters(placed, free))
            mode = find_mode(target, previous, _SEARCH_TOL, _SEARCH_ROUNDS)
            if not mode.gap <= _SEARCH_TOL:
                return None
            lower = np.tril(lapack.dpotri(mode.factor, lower=True)[0])
            gradient = _gradient(placed, free, mode.x, lower + np.tril(lower, -1).T)
            return Evaluation(_log_mass(mode), to_numpy(gradient), mode)

        free = problem.hyperparameter_start
        target = density(placed, _hyperparameters(placed, free))
        mode = first_mode(target, _SEARCH_TOL, _SEARCH_ROUNDS)
        optimum = maximise(
            evaluate,
            free,
            mode,
            items=problem.items,
            logarithms=problem.constrained,
            max_steps=self.max_steps,
        )
        if free:
            target = density(placed, _hyperparameters(placed, optimum.free))
        with progress.task("Laplace's method"):
            mode = find_mode(target, optimum.state, self.tol, self.max_rounds)
        if mode.factor is None:
            raise NumericalError(
                "Laplace's method found no point with a finite density and curvature; check that "
                "the likelihood of the data is positive and smooth, or use MCMC"
            )
        failures = optimum.failures
        if not mode.gap <= self.tol:
            failures += (f"no mode was found in {self.max_rounds} rounds; use SVI or MCMC",)
        scale = np.triu(lapack.dtrtri(mode.factor, lower=True)[0].T)
        posterior = Gaussian(unravel(mode.x, start), scale)
        evidence = _log_mass(mode) - float(log_hyperprior(placed, target.fixed))
        left_out = to_numpy(_cavities(target, posterior)) if problem.collapsed else {}
        stats = {"gap": float(mode.gap), "steps": optimum.steps}
        return Result(posterior, to_numpy(dict(target.fixed)), evidence, left_out, failures, stats)


@jit
def log_hyperprior(problem: Problem, values: Values) -> Array:
    """The log prior density of the hyperparameters that have one."""
    return problem.log_constant(values)[0]


def _log_mass(mode: Mode) -> float:
    """The logarithm of the Gaussian's integral."""
    assert mode.factor is not None
    volume = len(mode.x) * math.log(2 * math.pi) / 2 - np.log(np.diag(mode.factor)).sum()
    return float(mode.log_density + volume)


@jit
def _gradient(problem: Problem, free: Values, x: Any, covariance: Any) -> Values:
    """The gradient of `_log_mass`, in which the mode moves with the hyperparameters."""

    def surrogate(free: Values) -> Array:
        target = density(problem, problem.hyperparameters(free))
        value, slope = jax.value_and_grad(lambda x: target(unravel(x, target.start)))(x)
        moved = x + covariance @ (slope - lax.stop_gradient(slope))
        total: Array = value - jnp.vdot(covariance, precision(target, moved)) / 2
        return total

    gradient: Values = jax.grad(surrogate)(free)
    return gradient


@jit
def _cavities(target: Density, posterior: Gaussian) -> dict[str, Moments]:
    scales = {name: posterior.rows(f"{name}_weights") for name in target.problem.gps}
    return cavities(target, posterior.mean, scales)


_hyperparameters = jit(Problem.hyperparameters)
