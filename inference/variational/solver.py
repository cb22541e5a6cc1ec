"""The one loop that climbs the variational bound, for items and for chains.

A round does three things:

1. It factorises the covariance that the site precisions T imply, at the present kernel.
2. It takes a few steps of L-BFGS in the mean, which that covariance preconditions. The *inner*
   sites, such as annotators' tables, move in the same steps, since they leave the covariance alone.
3. It moves T to where the bound would be level.

The *outer* hyperparameters, such as the kernel's, take a quasi-Newton step every second round:
their search calls `Solver.step`, and does not wait for the rounds to settle. Once they stop, the
rounds go on until they gain no more. If that gains much, as it may with heavily weighted items, the
search was misled, and it goes on with `Solver.evaluate`.
"""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation
from ambigp.inference.optimise.lbfgs import Point, Vector, ascend
from ambigp.inference.posterior import Gaussian, Independent
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem
from ambigp.inference.variational.covariance import ByPart, Covariance, Factorise, Family
from ambigp.inference.variational.expectation import Expectation, ExpectedLogJoint
from ambigp.inference.variational.on_host import HostFamily

_MOST_STEPS, _RIVAL_STEPS = 8, 30  # of L-BFGS, in one round
_REMEMBERED = 6  # of those steps; with many weights, more would cost as much as the likelihood
_SMALL_STEP = 0.02  # of a round's gain so far: a step that gains less ends the round
_MEASURING_ROUNDS = 2, 8  # at which the inner sites' deviations are measured anew
_ROUGH_TOL = 1e-2  # nats, from which single precision will do
_LEAST_DAMPING = 1e-3
_LONGEST_MOVE = 3.0  # of an inner site, in one step


class State(NamedTuple):
    """What a round starts from. It implies a q under any outer hyperparameters.

    Attributes:
        precisions: T.
        anchors: As from `Covariance.anchors`; None for the prior's mean.
        inner: The inner sites' unconstrained values.
        deviations: Their rough posterior sds, which scale their steps.
        age: The number of rounds so far.
    """

    precisions: ByPart
    anchors: ByPart | None
    inner: Values
    deviations: Values | None = None
    age: int = 0


class _Round(NamedTuple):
    """Where a round ended: the bound there, and the `state` and `covariance` that it was under."""

    value: float
    mean: ByPart
    expected: ExpectedLogJoint
    state: State
    covariance: Covariance

    def onward(self, damping: float = 1.0) -> State:
        """The next round's start: this mean, with T moved so much of the way to its best."""
        slopes, now = self.expected.slopes, self.state.precisions
        best = self.covariance.best_precisions(slopes)
        precisions = {name: T + damping * (best[name] - T) for name, T in now.items()}
        anchors = self.covariance.anchors(self.mean, slopes, precisions)
        return self.state._replace(precisions=precisions, anchors=anchors)

    def gradient(self, outer: Values) -> Values:
        """The bound's gradient in the outer hyperparameters."""
        of_priors = self.covariance.hyperparameter_gradient(self.mean, self.expected.slopes)
        return {name: of_priors[name] + self.expected.gradient[name] for name in outer}


class Solver(NamedTuple):
    """The rounds on one problem.

    Attributes:
        expectation: Its expected log likelihood.
        family: Its linear algebra.
        tol, search_tol: The gains in nats that count as none, at the end and on the way there.
        max_rounds: The most rounds at fixed outer hyperparameters.
    """

    expectation: Expectation
    family: Family
    tol: float
    search_tol: float
    max_rounds: int

    @property
    def problem(self) -> Problem:
        return self.expectation.problem

    def cold_start(self, inner: Values) -> State:
        """A narrow q at the prior's mean."""
        return State(self.family.first_precisions(), None, inner)

    def warm_start(self, outer: Values, inner: Values, guess: Gaussian) -> State:
        """A start near the posterior of a similar fit, where the family can take one up."""
        inner = {name: guess.mean.get(name, value) for name, value in inner.items()}
        free = {**outer, **inner}
        near = self.family.near(free, guess) if isinstance(self.family, HostFamily) else None
        if near is None:
            return self.cold_start(inner)
        anchors, beliefs = near
        slopes = self.expectation(free, beliefs).slopes
        is_known = inner.keys() <= guess.mean.keys()
        deviations = {name: np.sqrt(guess.variance(name)) for name in inner} if is_known else None
        precisions = {name: -2 * slope.variance for name, slope in slopes.items()}
        return State(precisions, anchors, inner, deviations, age=max(_MEASURING_ROUNDS) + 1)

    def step(self, outer: Values, state: State) -> Evaluation[State] | None:
        """The bound and its gradient after two rounds; None if it is not finite.

        The first round's T belongs to the last kernel, and would bias the gradient.
        """
        factorise = self.family.at({**outer, **state.inner}, rough=True)
        if (best := self._first_round(factorise, outer, state, self.search_tol)) is None:
            return None
        start = best.onward()
        second = self._round(factorise(start.precisions), outer, start, self.search_tol)
        if second is not None and second.value > best.value:
            best = second
        return Evaluation(best.value, best.gradient(outer), best.onward())

    def evaluate(self, outer: Values, state: State) -> Evaluation[State] | None:
        """The bound and its gradient once the rounds have settled; None if they do not."""
        best, gain = self._settled(outer, state, self.search_tol)
        if best is None or not gain <= self.search_tol:
            return None
        return Evaluation(best.value, best.gradient(outer), best.onward())

    def better(self, outer: Values, state: State, rival: Values) -> tuple[State, float]:
        """The better of `state` and of a new climb from other inner sites; and what that gained.

        The two share one covariance, so the comparison costs one factorisation.
        """
        factorise = self.family.at({**outer, **state.inner}, rough=True)
        ours = self._first_round(factorise, outer, state, self.search_tol)
        if ours is None:
            return state, 0.0
        start = ours.state._replace(anchors=None, inner=rival)
        theirs = self._round(ours.covariance, outer, start, self.search_tol, thorough=True)
        if theirs is None or theirs.value <= ours.value:
            return ours.onward(), 0.0
        return theirs.onward(), theirs.value - ours.value

    def result(self, outer: Values, state: State, *, rough: bool = False) -> Result:
        """The posterior once the rounds have settled."""
        best, gain = self._settled(outer, state, self.tol)
        if best is None:
            raise NumericalError(
                "the variational bound is not finite; check that the likelihood of the data is "
                "positive, and the scale of the features, or use MCMC"
            )
        free = {**outer, **best.state.inner}
        values, log_prior = to_numpy(_values_and_log_prior(self.problem, free))
        posterior = best.covariance.posterior(best.mean, values)
        log_evidence = best.value - float(log_prior)
        if gaussian := [name for name in self.problem.roles.gaussian if name in best.state.inner]:
            assert best.state.deviations is not None
            deviations: Values = {name: best.state.deviations[name] for name in gaussian}
            if state.age <= max(_MEASURING_ROUNDS):  # they may have been measured far from here
                beliefs = best.covariance.beliefs(best.mean)
                deviations = self.expectation.deviations(free, beliefs, gaussian)
            means = {name: values.pop(name) for name in gaussian}
            posterior = _with_independent_sites(posterior, means, deviations)
            log_evidence += float(np.log(ravel(deviations) * np.sqrt(2 * np.pi)).sum())
        cavities, improper = best.covariance.cavities(best.mean, best.expected.slopes)
        failure = f"the bound had not settled within {self.max_rounds} rounds"
        return Result(
            posterior=posterior,
            fixed=values,
            log_evidence=log_evidence,
            cavities=cavities,
            failures=() if gain <= self.tol else (f"{failure}; raise max_rounds, or use MCMC",),
            stats={"gain": gain, "improper_cavities": improper},
        )

    def _settled(self, outer: Values, state: State, tol: float) -> tuple[_Round | None, float]:
        """The best round at fixed outer hyperparameters, and what the last round gained."""
        factorise = self.family.at({**outer, **state.inner}, rough=tol >= _ROUGH_TOL)
        best = self._first_round(factorise, outer, state, tol)
        damping, gain = 1.0, np.inf
        with progress.fitting() as advance:
            for _ in range(self.max_rounds):
                if best is None or gain <= tol or damping < _LEAST_DAMPING:
                    break
                start = best.onward(damping)
                trial = self._round(factorise(start.precisions), outer, start, tol)
                if trial is None or trial.value < best.value - tol:
                    damping /= 2
                else:
                    gain, best = abs(trial.value - best.value), trial
                advance(1, "")
        return best, gain

    def _first_round(
        self, factorise: Factorise, outer: Values, state: State, tol: float
    ) -> _Round | None:
        """A round from `state`, whose precisions may be too negative for a new kernel."""
        if (reached := self._round(factorise(state.precisions), outer, state, tol)) is None:
            cold = self.cold_start(state.inner)
            reached = self._round(factorise(cold.precisions), outer, cold, tol)
        return reached

    def _round(
        self,
        covariance: Covariance | None,
        outer: Values,
        state: State,
        tol: float,
        *,
        thorough: bool = False,
    ) -> _Round | None:
        """The climb of the mean and the inner sites. None if the bound is not finite."""
        if covariance is None:
            return None
        mean, deviations = covariance.resumed(state.anchors), state.deviations
        if deviations is None or state.age in _MEASURING_ROUNDS:
            free, beliefs = {**outer, **state.inner}, covariance.beliefs(mean)
            deviations = self.expectation.deviations(free, beliefs, list(state.inner))
        climb = _Climb(self.expectation, covariance, outer, mean, state.inner, deviations)
        if (point := climb(climb.start, None)) is None:
            return None
        first = point.value
        points = ascend(climb, point, climb.limits, 0.5, _REMEMBERED, climb.precondition)
        for higher in islice(points, _RIVAL_STEPS if thorough else _MOST_STEPS):
            gain, point = higher.value - point.value, higher
            if gain <= max(tol / 4, 0 if thorough else _SMALL_STEP * (point.value - first)):
                break
        mean, inner = climb.split(point.x)
        state = state._replace(inner=inner, deviations=deviations, age=state.age + 1)
        return _Round(point.value, mean, point.state, state, covariance)


class _Climb:
    """The bound under one covariance, as a function of one vector: the mean and the inner sites."""

    def __init__(
        self,
        expectation: Expectation,
        covariance: Covariance,
        outer: Values,
        mean: ByPart,
        inner: Values,
        deviations: Values,
    ) -> None:
        self.expectation, self.covariance, self.outer = expectation, covariance, outer
        self.mean, self.inner, self.variances = mean, inner, ravel(deviations) ** 2
        self.start = np.concatenate([ravel(mean), ravel(inner)])
        self.mean_size = len(self.start) - len(self.variances)
        self.limits = np.full(len(self.start), np.inf)
        self.limits[self.mean_size :] = _LONGEST_MOVE

    def split(self, x: Vector) -> tuple[ByPart, dict[str, Any]]:
        """The mean and the inner sites in a vector."""
        return unravel(x[: self.mean_size], self.mean), unravel(x[self.mean_size :], self.inner)

    def __call__(self, x: Vector, _: object) -> Point[Any] | None:
        mean, inner = self.split(x)
        expected = self.expectation({**self.outer, **inner}, self.covariance.beliefs(mean))
        divergence, of_mean = self.covariance.ascent(mean, expected.slopes)
        value = expected.value - divergence - self.covariance.divergence
        gradient = np.concatenate([ravel(of_mean), ravel({k: expected.gradient[k] for k in inner})])
        is_finite = np.isfinite(value) and np.isfinite(gradient).all()
        return Point(x, value, gradient, expected) if is_finite else None

    def precondition(self, gradient: Vector) -> Vector:
        """A gradient times q's covariance, and times the inner sites' variances."""
        of_mean = self.covariance.precondition(self.split(gradient)[0])
        return np.concatenate([ravel(of_mean), self.variances * gradient[self.mean_size :]])


def _with_independent_sites(posterior: Gaussian, means: Values, deviations: Values) -> Gaussian:
    """A posterior that is all in groups, with further sites whose elements are independent.

    Their `deviations` are those given all else, which understates their uncertainty.
    """
    mean = {**posterior.mean, **means}
    places = unravel(np.arange(size := len(ravel(mean))), mean)
    moved_to = ravel({name: places[name] for name in posterior.mean}).astype(int)
    groups = [group._replace(members=moved_to[group.members]) for group in posterior.groups]
    groups += [Independent(places[k].reshape(1, -1), deviations[k].reshape(1, -1)) for k in means]
    return Gaussian(mean, np.zeros((size, 0)), tuple(groups))


@quick_jit
def _values_and_log_prior(problem: Problem, free: Values) -> tuple[dict[str, Any], Any]:
    return problem.constrain(free), problem.log_search_prior(free)
