"""Maximising the bound at a given kernel, by turns in the covariance and in the mean.

The mean climbs by L-BFGS, in coordinates that the covariance whitens. The likelihood's own
hyperparameters, such as annotators' confusion tables, climb with it, as they leave the basis alone.
"""

from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.outputs import Outputs
from ambigp.inference.approximation.assembly import Weights, assemble, stored
from ambigp.inference.approximation.target import Target, parts
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation
from ambigp.inference.optimise.lbfgs import Point, Vector, ascend
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem
from ambigp.inference.variational import bound
from ambigp.inference.variational.bound import ByPart, Slopes, Spread
from ambigp.models.gp.prior import Moments

_MOST_STEPS = 40  # of L-BFGS, between covariances
_FIRST_PRECISION = 0.3
_LEAST_DAMPING = 1e-3
_LONGEST_MOVE = 3.0  # of a hyperparameter, in one step


class State(NamedTuple):
    """Sites T and ν by part, which imply a q under any kernel; and the likelihood's parameters."""

    sites: ByPart
    shifts: ByPart
    inner: Values


class _Round(NamedTuple):
    value: float
    means: ByPart
    q: Spread
    inner: Values
    slopes: Slopes

    def state(self, damping: float = 0.0) -> State:
        """Sites that give these means, with T moved some of the way to where the bound is level."""
        return State(*_sites(self.q.sites, self.slopes, np.array(damping)), self.inner)


def cold_start(problem: Problem, inner: Values) -> State:
    """A q at the prior's mean, but narrow.

    Under a wide one the labels look like noise, and annotators' tables would settle on that.
    """
    each = parts(problem, "pooled").items()
    shapes = {k: (problem.factors.size * max(part.outputs, 1), part.width) for k, part in each}
    sites = {
        name: np.tile(_FIRST_PRECISION * np.eye(shape[1]), (shape[0], 1, 1))
        for name, shape in shapes.items()
    }
    return State(sites, {name: np.zeros(shape) for name, shape in shapes.items()}, inner)


def informed_shares(problem: Problem, free: Values, draws: ByPart) -> ByPart:
    """For each part, the share of its dimensions that the likelihood can see.

    It is (K - 1) / K for K outputs whose slopes sum to zero at draws from the first q, and else 1.
    """
    at, prior = _target(problem, free), cold_start(problem, {})
    shares = {name: np.ones(()) for name in prior.sites}
    q, means = _spread(at, prior.sites, prior.shifts, shares)
    gradients = _slopes(at, free, means, q, draws).gradients
    for name, basis in at.bases.items():
        if isinstance(basis, Outputs):
            c = np.asarray(basis.shared.coefficient)
            each = c * np.asarray(gradients[name]).reshape(c.shape)
            if np.abs(each.sum(axis=1)).max() < 1e-9 * np.abs(each).max():
                shares[name] = np.array(1 - 1 / c.shape[1])
    return shares


class Solver(NamedTuple):
    """A problem on the device, its draws and shares, and the gains in nats that count as level."""

    problem: Problem
    draws: ByPart
    shares: ByPart
    tol: float
    search_tol: float
    max_rounds: int

    def evaluate(self, outer: Values, state: State) -> Evaluation[State] | None:
        """The bound and its gradient in the `outer` hyperparameters; None if it does not settle."""
        _, top, gain = self._maximise(outer, state, self.search_tol)
        if top is None or not gain <= self.search_tol:
            return None
        gradient = _gradient(self.problem, outer, top.inner, top.means, top.q, self.draws)
        return Evaluation(top.value, to_numpy(gradient), top.state(1.0))

    def better(self, outer: Values, state: State, rival: State) -> tuple[State, float]:
        """The higher of the optima that two states lead to, and by how much the rival's wins."""
        own, other = (self._maximise(outer, each, self.search_tol)[1] for each in (state, rival))
        if own is None or other is None:
            return state, 0.0
        return max(own, other, key=lambda top: top.value).state(1.0), other.value - own.value

    def result(self, outer: Values, state: State, *, rough: bool = False) -> Result:
        at, top, gain = self._maximise(outer, state, self.tol)
        if top is None:
            raise NumericalError(
                "the variational bound is not finite; check that the likelihood of the data is "
                "positive, or use MCMC"
            )
        summary = _summary(at, {**outer, **top.inner}, top.q, top.slopes)
        values, log_prior, cavities, improper = to_numpy(summary)
        means, roots = to_numpy((top.means, top.q.roots))
        weights = [
            Weights(part.block, means[k], roots[k], bool(self.shares[k] < 1))
            for k, part in at.parts.items()
        ]
        failure = f"the bound still rose by {gain:.1e} after {self.max_rounds} rounds"
        return Result(
            posterior=assemble(self.problem, values, weights),
            fixed=values,
            log_evidence=top.value - float(log_prior),
            cavities={name: stored(cavity) for name, cavity in cavities.items()},
            failures=() if gain <= self.tol else (f"{failure}; raise max_rounds, or use MCMC",),
            stats={"gain": gain, "improper_cavities": int(improper)},
        )

    def _maximise(
        self, outer: Values, state: State, tol: float
    ) -> tuple[Target, _Round | None, float]:
        """The target, the best round, and what the last round gained."""
        at = _target(self.problem, {**outer, **state.inner})
        best = self._round(at, outer, state, tol)
        if best is None:  # the sites may be too negative for this kernel
            best = self._round(at, outer, cold_start(self.problem, state.inner), tol)
        damping, gain = 1.0, np.inf
        with progress.task("Updating the covariance", self.max_rounds, at_most=True) as advance:
            for _ in range(self.max_rounds):
                if best is None or gain <= tol or damping < _LEAST_DAMPING:
                    break
                trial = self._round(at, outer, best.state(damping), tol)
                if trial is None or trial.value < best.value - tol:
                    damping /= 2
                else:
                    gain, best = abs(trial.value - best.value), trial
                advance(1, f"gained {gain:.2g}, and stops below {tol:.2g}")
        return at, best, gain

    def _round(self, at: Target, outer: Values, state: State, tol: float) -> _Round | None:
        """One covariance, and the climb of the mean under it. None if that is improper."""
        q, start = _spread(at, state.sites, state.shifts, self.shares)
        items, like = self.problem.items, {**start, **state.inner}
        # The elements of a large site share the items' information, so each may move further.
        units = {
            k: np.full(v.shape, (1 + 0.3 * items / v.size) ** -0.5) for k, v in state.inner.items()
        }
        limits = ravel(
            {
                k: _LONGEST_MOVE / units[k] if k in units else np.full(v.shape, np.inf)
                for k, v in like.items()
            }
        )
        arguments = at, outer, like, units, q, self.draws

        def function(x: Vector, _: object) -> Point[Any] | None:
            (value, moved), gradient = _climb(*arguments, x)
            value, gradient = float(value), np.asarray(gradient)
            finite = np.isfinite(value) and np.isfinite(gradient).all()
            return Point(x, value, gradient, moved) if finite else None

        if (top := function(np.zeros(len(limits)), None)) is None:
            return None
        higher = islice(ascend(function, top, limits, first_step=0.5), _MOST_STEPS)
        while top.gradient @ top.gradient > tol / 2 and (point := next(higher, None)) is not None:
            top = point
        means, inner = ({k: top.state[k] for k in names} for names in (start, state.inner))
        return _Round(
            top.value, means, q, inner, _slopes(at, {**outer, **inner}, means, q, self.draws)
        )


@jit
def _climb(
    at: Target, outer: Values, start: Values, units: Values, q: Spread, draws: ByPart, x: Any
) -> Any:
    """The bound after a whitened step x from `start`, the point reached, and the gradient."""

    def after(x: Array) -> tuple[Array, Values]:
        steps = unravel(x, start)
        means = {name: start[name] + root.times(steps[name]) for name, root in q.roots.items()}
        inner = {name: start[name] + unit * steps[name] for name, unit in units.items()}
        return bound.log_bound(at, {**outer, **inner}, means, q, draws), means | inner

    return jax.value_and_grad(after, has_aux=True)(x)


@quick_jit
def _sites(sites: ByPart, slopes: Slopes, damping: Any) -> tuple[ByPart, ByPart]:
    moved = {name: T + damping * (slopes.sites[name] - T) for name, T in sites.items()}
    return moved, {
        k: small.product(T, slopes.means[k]) + slopes.gradients[k] for k, T in moved.items()
    }


@jit
def _gradient(
    problem: Problem, outer: Values, inner: Values, means: ByPart, q: Spread, draws: ByPart
) -> Values:
    """At the maximum, q may be held constant."""

    def objective(outer: Values) -> Array:
        at = bound.pooled_target(problem, free := {**outer, **inner})
        variances = {k: at.bases[k].marginals(means[k], q.roots[k]).variance for k in means}
        return bound.log_bound(at, free, means, q._replace(variances=variances), draws)

    gradient: Values = jax.grad(objective)(outer)
    return gradient


@quick_jit
def _summary(at: Target, free: Values, q: Spread, slopes: Slopes) -> Any:
    """The hyperparameters, their log prior, the cavities, and how many of those are improper."""
    cavities, improper = {}, jnp.zeros((), int)
    for name, part in at.parts.items():
        copies = part.repeated(at.problem.factors.copies)[:, None]  # all of them are left out
        S, T = q.variances[name], copies[..., None] * q.sites[name]
        V = small.symmetric(small.solve(jnp.eye(S.shape[-1]) - small.product(S, T), S))
        bad = ~jnp.isfinite(small.log_determinant(S, -T))
        V, improper = jnp.where(bad[:, None, None], S, V), improper + bad.sum()
        pull = small.product(V, copies * slopes.gradients[name])
        cavities[name] = Moments(slopes.means[name] - pull, V)
    problem = at.problem
    return (
        problem.constrain(free),
        problem.log_search_prior(free),
        at.predictors(cavities),
        improper,
    )


_target, _spread, _slopes = jit(bound.pooled_target), jit(bound.spread), jit(bound.slopes)
