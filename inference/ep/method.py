"""EP as an inference method."""

import dataclasses
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy.linalg import block_diag

from ambigp.inference.ep.fixed_point import FixedPoint, iterate
from ambigp.inference.ep.gradient import evidence_gradient
from ambigp.inference.ep.projection import Projection, is_projected
from ambigp.inference.ep.sweep import Factors, Sites, cavities, sweep
from ambigp.inference.errors import NumericalError, UnsupportedModelError
from ambigp.inference.method import Method, Result
from ambigp.inference.optimise.evidence import Evaluation, Optimum, Stage, maximise
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.blocks import replicated, sharded
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import Design
from ambigp.inference.trace.problem import Problem
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.gp.prior import Moments

_SEARCH_TOL = 1e-3  # the evidence's error is of the order of its square
_SEARCH_SWEEPS = 80
_SUBSET = 16_384  # items on which a large problem is learned first


class EP(Method):
    """Expectation propagation, for one or two GPs and a likelihood with a factor per item.

    Attributes:
        tol: EP has converged when no site's update would move a marginal's mean by more than
            this many standard deviations, or its variance by more than this fraction. With N
            items for M weights, a site counts N / M times, since small updates add up.
        damping: The largest share of an update that is applied. It falls by itself if need be.
        max_sweeps: The most sweeps at the final hyperparameters.
        max_steps: The most evaluations of the evidence while learning hyperparameters.
        shard: Whether to spread the rows over all of JAX's devices.
    """

    _: dataclasses.KW_ONLY
    tol: float = 1e-6
    damping: float = 0.9
    max_sweeps: int = 1000
    max_steps: int = 1000
    shard: bool = False

    def __post_init__(self) -> None:
        self._require_at_least(tol=0, max_sweeps=1, max_steps=1)
        if not 0.001 <= self.damping <= 1:
            raise ValueError(f"damping must lie between 0.001 and 1, not {self.damping}")

    def run(self, problem: Problem, seed: int) -> Result:
        if (reason := obstacle(problem)) is not None:
            raise UnsupportedModelError(f"EP cannot fit this model: {reason}")
        with sharded() if self.shard else nullcontext():
            start = self._start(problem)
            factors = _factors(problem)
            optimum = self._learn(problem, factors, start)
            with progress.task("Expectation propagation"):
                found = self._solve(factors, optimum.free, optimum.state, self.tol, self.max_sweeps)
                found = to_numpy(found._replace(designs={}))
        if not np.isfinite(found.log_evidence):
            raise NumericalError(
                "EP found no finite evidence; check that the likelihood of the data is positive, "
                "and that the kernel's parameters suit the scale of the inputs"
            )
        point, failures = found.point, optimum.failures
        if not point.change <= self.tol:
            remedy = "raise max_sweeps, or " * bool(point.sweeps >= self.max_sweeps)
            failures += (
                f"EP's sites still changed by {point.change:.1e} after {point.sweeps} sweeps "
                f"(tol={self.tol:g}); {remedy}use MCMC",
            )
        beliefs = {f"{name}_weights": belief for name, belief in point.sweep.beliefs.items()}
        posterior = Gaussian(
            {site: belief.mean for site, belief in beliefs.items()},
            block_diag(*(beliefs[site].scale for site in sorted(beliefs))),
        )
        left_out = found.cavities
        if isinstance(factors, Projection):
            posterior, left_out = Projection(problem).posterior(
                found.values, posterior, left_out["f"]
            )
        stats = {"sweeps": int(point.sweeps), "change": float(point.change), "steps": optimum.steps}
        evidence = float(found.log_evidence)
        return Result(posterior, found.values, evidence, left_out, failures, stats)

    def _start(self, problem: Problem) -> Optimum[Sites]:
        """The first hyperparameters and sites: from a subset, if a problem is large and has one.

        From flat sites, a million items' updates would all answer the prior at once, and overshoot.
        """
        cold = _cold_start(problem)
        if problem.items < 3 * _SUBSET:
            return cold
        rows = np.sort(np.random.default_rng(0).choice(problem.items, _SUBSET, replace=False))
        if (part := problem.subset(rows)) is None:
            return cold
        factors = _factors(part)
        rough = self._learn(part, factors, _cold_start(part), rough=True)
        found = self._solve(factors, rough.free, rough.state, _SEARCH_TOL, self.max_sweeps)
        cold.state[..., rows] = found.point.sites
        return rough._replace(state=cold.state)

    def _learn(
        self, problem: Problem, factors: Factors, start: Optimum[Sites], *, rough: bool = False
    ) -> Optimum[Sites]:
        """Carry on from `start`, whose steps count towards `max_steps`."""
        if start.steps >= self.max_steps:
            return start

        def evaluate(free: Values, latest: Sites) -> Evaluation[Sites] | None:
            # The search can back away from a hard point, unless that is where it starts.
            sweeps = max(_SEARCH_SWEEPS, self.max_sweeps if latest is start.state else 0)
            found = self._solve(factors, free, latest, _SEARCH_TOL, sweeps)
            point, beliefs = found.point, found.point.sweep.beliefs
            # Asked for before anything is read, the gradient compiles while the sweeps run.
            gradient = evidence_gradient(factors, free, found.designs, point.sites, beliefs)
            if not float(point.change) <= _SEARCH_TOL:
                return None
            value = float(found.log_evidence) + float(found.log_prior)
            return Evaluation(value, to_numpy(gradient), np.asarray(point.sites))

        polish = start.steps > 0 and not start.failures
        steps = self.max_steps - start.steps
        stage: Stage = "rough" if rough else "polish" if polish else "whole"
        found = maximise(
            evaluate,
            start.free,
            start.state,
            items=problem.items,
            logarithms=problem.constrained,
            max_steps=steps,
            stage=stage,
        )
        return found._replace(steps=start.steps + found.steps)

    def _solve(
        self, factors: Factors, free: Values, sites: Sites, tol: float, sweeps: int
    ) -> "_Solution":
        settings = np.array([self.damping, tol, sweeps], float)
        return _solve(factors, free, sites, settings)


def obstacle(problem: Problem) -> str | None:
    """Why EP cannot fit a problem, and what can; None if it can."""
    remedy = "; use method=MCMC()"
    if isinstance(problem.call.model, GPStruct) and not is_projected(problem):
        return f"GPStruct needs two classes and the pseudo-likelihood{remedy}, Laplace() or SVI()"
    if is_projected(problem):
        return None
    if problem.others:
        return (
            f"site {problem.others[0]!r} is neither a GP nor a hyperparameter{remedy}, or declare "
            "it with ambigp.hyperparameter() if a point estimate will do"
        )
    if problem.coupling is not None:
        return problem.coupling + remedy
    if not problem.linear:
        return f"one of the GPs {list(problem.gps)} takes another as its input{remedy}"
    for name, gp in problem.gps.items():
        if gp.values[1:]:
            return f"{name!r} has {gp.values[1]} outputs{remedy}, Laplace() or SVI()"
    if len(problem.gps) > 2:
        return f"it has more than two GPs, {list(problem.gps)}{remedy}"
    return None


def _cold_start(problem: Problem) -> Optimum[Sites]:
    flat = np.zeros((len(problem.gps), 2, len(problem.real)))
    return Optimum(problem.hyperparameter_start, flat, 0, ())


def _factors(problem: Problem) -> Factors:
    return to_device(Projection(problem) if is_projected(problem) else problem)


class _Solution(NamedTuple):
    point: FixedPoint
    values: dict[str, Any]
    designs: dict[str, Design]
    cavities: dict[str, Moments]
    log_evidence: Array
    log_prior: Array


@jit
def _solve(factors: Factors, free: Values, sites: Sites, settings: Any) -> _Solution:
    values = factors.hyperparameters(free)
    designs = factors.designs(values)
    point = iterate(lambda sites: sweep(factors, values, designs, sites), sites, *settings)
    log_prior, apart = factors.log_constant(values)
    left_out = cavities(designs, point.sweep.beliefs)
    found = _Solution(point, values, {}, left_out, point.sweep.log_evidence + apart, log_prior)
    return replicated(found)._replace(designs=designs)
