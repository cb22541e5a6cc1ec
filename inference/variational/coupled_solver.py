"""Maximising the bound of `coupled` at a given kernel, by turns in the covariance and in the mean.

As in `solver`, the mean climbs by L-BFGS in whitened coordinates, and the sites that leave the
basis alone climb with it. The Gaussian ones among those get a variance each, from the information
that the data hold on them when all else is known. That understates their uncertainty.
"""

from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation
from ambigp.inference.optimise.lbfgs import Point, Vector, ascend
from ambigp.inference.posterior import Gaussian, Independent
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem
from ambigp.inference.variational import coupled
from ambigp.inference.variational.coupled import Marginals
from ambigp.inference.variational.covariances import Covariance, Diagonal, Pooled
from ambigp.models.base.sparse import SparseRows

_FIRST_STEPS, _MOST_STEPS = 8, 25  # of L-BFGS, between covariances
_REMEMBERED = 6  # of those steps; the weights are so many that more would cost as much as the bound
_FRESH_UNITS = 2  # rounds, after which the inner sites keep their scales
_FIRST_CURVATURE = 0.3  # over all outputs
_LEAST_DAMPING = 1e-3
_LONGEST_MOVE = 3.0  # of an inner site, in one step
_WEIGHTS = "weights"


class State(NamedTuple):
    """T [N, K], what stands for the mean under any kernel, and the inner sites' values."""

    curvature: Any
    kept: Any
    inner: Values


class _Round(NamedTuple):
    """The top under the covariance that `curvature` implies; at `level` it would stay as it is."""

    value: float
    mean: Any
    inner: Values
    q: Covariance
    curvature: Any
    level: Any
    slopes: Any
    units: Values


def inner_sites(problem: Problem) -> list[str]:
    """The sites that the GP's basis does not depend on."""
    (name,), program = problem.gps, problem.program
    prior: Any = program.sites[name].description
    constant = prior.filled(lambda variable: variable).mean
    in_basis = program.lineage(*program.sources(*(v for v in prior.arrays if v != constant)))
    return [site for site in problem.start if site not in in_basis]


def cold_start(problem: Problem, inner: Values) -> State:
    """A narrow q at the prior's mean."""
    (gp,) = problem.gps.values()
    return State(np.full(gp.values, _FIRST_CURVATURE / gp.values[1]), None, inner)


class CoupledSolver(NamedTuple):
    """A problem on the device, its draws, and the gains in nats that count as level."""

    problem: Problem
    draws: Array
    tol: float
    search_tol: float
    max_rounds: int

    def evaluate(self, outer: Values, state: State) -> Evaluation[State] | None:
        """The bound and its gradient in the `outer` hyperparameters; None if it does not settle."""
        A, top, gain = self._maximise(outer, state, self.search_tol)
        if top is None or not gain <= self.search_tol:
            return None
        gradient = to_numpy(_gradient(self.problem, outer, top._replace(value=0.0)))
        kept = _kept(top.q, A, top.mean, top.slopes, top.curvature)
        return Evaluation(top.value, gradient, State(top.curvature, kept, top.inner))

    def result(self, outer: Values, state: State, *, rough: bool = False) -> Result:
        A, top, gain = self._maximise(outer, state, self.tol)
        if top is None:
            raise NumericalError("the variational bound is not finite; check the features' scale")
        problem, (name,) = self.problem, self.problem.gps
        units = self._units(outer, top.inner, _marginals(A, top.mean, top.q))
        values, log_prior = to_numpy(_summary(problem, {**outer, **top.inner}))
        mean = {site: values.pop(site) for site in problem.roles.gaussian}
        volume = sum(np.log(units[site] * np.sqrt(2 * np.pi)).sum() for site in mean)
        mean[f"{name}_weights"] = np.asarray(top.mean)
        places = unravel(np.arange(size := len(ravel(mean))), mean)
        groups = [to_numpy(top.q).group(places.pop(f"{name}_weights").T)]
        groups += [
            Independent(x.reshape(1, -1), units[k].reshape(1, -1)) for k, x in places.items()
        ]
        failure = f"the bound still rose by {gain:.1e} after {self.max_rounds} rounds"
        return Result(
            posterior=Gaussian(mean, np.zeros((size, 0)), tuple(groups)),
            fixed=values,
            log_evidence=float(top.value - log_prior + volume),
            cavities={},
            failures=() if gain <= self.tol else (f"{failure}; raise max_rounds, or use MCMC",),
            stats={"gain": gain},
        )

    def _maximise(
        self, outer: Values, state: State, tol: float
    ) -> tuple[Any, _Round | None, float]:
        """The basis, the best round, and what the last round gained."""
        A = _basis(self.problem, {**outer, **state.inner})
        q = _covariance(A, state.curvature)
        blank = np.zeros((A.shape[1], state.curvature.shape[1]))
        mean = blank if state.kept is None else _resumed(q, A, state.kept)
        steps = _FIRST_STEPS if state.kept is None else _MOST_STEPS
        best = self._round(A, outer, mean, state.inner, state.curvature, tol, steps)
        damping, gain = 1.0, np.inf
        with progress.task("Updating the covariance", self.max_rounds, at_most=True) as advance:
            for done in range(self.max_rounds):
                if best is None or gain <= tol or damping < _LEAST_DAMPING:
                    break
                curvature = best.curvature + damping * (best.level - best.curvature)
                units = best.units if done >= _FRESH_UNITS else None
                trial = self._round(
                    A, outer, best.mean, best.inner, curvature, tol, _MOST_STEPS, units
                )
                if trial is None or trial.value < best.value - tol:
                    damping /= 2
                else:
                    gain, best = abs(trial.value - best.value), trial
                advance(1, f"gained {gain:.2g}, and stops below {tol:.2g}")
        return A, best, gain

    def _units(self, outer: Values, inner: Values, f: Marginals) -> dict[str, Any]:
        """The standard deviation of each element of the `inner` sites, given all else."""
        return to_numpy(_units(self.problem, outer, inner, f, self.draws))

    def _round(
        self,
        A: Any,
        outer: Values,
        mean: Any,
        inner: Values,
        curvature: Any,
        tol: float,
        steps: int,
        units: Any = None,
    ) -> _Round | None:
        """One covariance, and the climb of the mean under it. None if the bound is not finite."""
        q = _covariance(A, curvature)
        f = _marginals(A, mean, q)
        units, start = units or self._units(outer, inner, f), {**inner, _WEIGHTS: mean}
        limits = {name: _LONGEST_MOVE / unit for name, unit in units.items()}
        limits[_WEIGHTS] = np.full(mean.shape, np.inf)
        arguments = self.problem, A, outer, start, units, q, f.variance, self.draws

        def function(x: Vector, _: object) -> Point[Any] | None:
            value, gradient, found = _climb(*arguments, x)
            value, gradient = float(value), np.asarray(gradient)
            finite = np.isfinite(value) and np.isfinite(gradient).all()
            return Point(x, value, gradient, found) if finite else None

        if (top := function(np.zeros(len(ravel(limits))), None)) is None:
            return None
        higher = islice(ascend(function, top, ravel(limits), 0.2, _REMEMBERED), steps)
        while top.gradient @ top.gradient > tol / 2 and (point := next(higher, None)) is not None:
            top = point
        reached, slopes = to_numpy(top.state)
        mean, level = reached.pop(_WEIGHTS), -2 * slopes.variance
        return _Round(top.value, mean, reached, q, curvature, level, slopes.mean, units)


@jit
def _climb(
    problem: Problem,
    A: Any,
    outer: Values,
    start: Values,
    units: Values,
    q: Covariance,
    variance: Array,
    draws: Array,
    x: Any,
) -> Any:
    """After a whitened step x: the bound, its gradient, the point, and the slopes in A u."""

    def after(x: Array, nudge: Marginals) -> tuple[Array, Values]:
        steps = unravel(x, start)
        mean = start[_WEIGHTS] + q.times(steps[_WEIGHTS])
        inner = {name: start[name] + unit * steps[name] for name, unit in units.items()}
        f, free = Marginals(A @ mean + nudge.mean, variance + nudge.variance), {**outer, **inner}
        total = coupled.expected_log_likelihood(problem, free, f, draws).sum()
        total += coupled.log_prior(problem, free) - jnp.sum(mean**2) / 2 - q.divergence()
        return total, inner | {_WEIGHTS: mean}

    zeros = jnp.zeros(draws.shape[1:])
    climbing = jax.value_and_grad(after, (0, 1), has_aux=True)
    (value, reached), (gradient, slopes) = climbing(x, Marginals(zeros, zeros))
    return value, gradient, (reached, slopes)


@jit
def _gradient(problem: Problem, outer: Values, top: _Round) -> Values:
    """At the maximum q may be held constant, so the kernel acts through the marginals alone."""

    def linearised(outer: Values) -> Array:
        free = {**outer, **top.inner}
        f = _marginals(coupled.basis(problem, free), top.mean, top.q)
        total = jnp.sum(top.slopes * f.mean - top.level * f.variance / 2)
        return total + coupled.log_prior(problem, free)

    gradient: Values = jax.grad(linearised)(outer)
    return gradient


@jit
def _units(
    problem: Problem, outer: Values, inner: Values, f: Marginals, draws: Array
) -> dict[str, Array]:
    replay = problem.replay(problem.constrain({**outer, **inner}))
    prior = {name: 1 / replay.gaussian(name).variance for name in problem.roles.gaussian}
    found = coupled.information(problem, outer, inner, f, draws)
    return {name: (prior.get(name, 1.0) + each) ** -0.5 for name, each in found.items()}


@jit
def _covariance(A: Any, curvature: Array) -> Covariance:
    return Diagonal.of(A, curvature) if isinstance(A, SparseRows) else Pooled.of(A, curvature)


@jit
def _marginals(A: Any, mean: Array, q: Covariance) -> Marginals:
    return Marginals(A @ mean, q.variances(A))


@jit
def _summary(problem: Problem, free: Values) -> tuple[dict[str, Any], Array]:
    return problem.constrain(free), problem.log_search_prior(free)


_basis = jit(coupled.basis)
_kept = jit(lambda q, *rest: q.kept(*rest))
_resumed = jit(lambda q, *rest: q.resumed(*rest))
