"""The one loop that climbs the variational bound, for items and for chains.

A round does three things:

1. It factorises the covariance that the items' precisions T imply, at the present kernel.
2. It takes a few steps of L-BFGS in the mean, which that covariance preconditions. The *inner*
   sites, such as annotators' tables, move in the same steps, since they leave the covariance alone.
3. It moves T to where the bound's gradient in it would vanish.

The *outer* hyperparameters, such as the kernel's, take a quasi-Newton step every second round:
their search calls `evaluate_quickly`, which does not wait for the rounds to settle. Once the search
stops, the rounds go on until they gain no more. If that gains much, as it may with heavily weighted
items, the search was misled, and it goes on with `evaluate`, which does wait.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
from jax import Array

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

_MOST_STEPS, _RESTART_STEPS = 8, 30  # steps of L-BFGS in an ordinary round, and in a restart's
_REMEMBERED = 6  # L-BFGS's memory; with many weights, more would cost as much as the likelihood
_SMALL_STEP = 0.02  # a step that gains less than this share of the round's gain ends the round
_MEASURING_ROUNDS = 2, 8  # the rounds at which the inner sites' deviations are measured anew
_ROUGH_TOL = 1e-2  # at a tolerance of so many nats or more, single precision will do
_LEAST_DAMPING = 1e-3
_LONGEST_MOVE = 3.0  # the furthest that an element of an inner site may move in one step


class RoundState(NamedTuple):
    """What a round starts from. It implies a q under any outer hyperparameters.

    Attributes:
        precisions: By part, the items' precisions T.
        portable_mean: From `Covariance.portable_mean`; None for the prior's mean.
        inner: The inner sites' unconstrained values.
        deviations: Their rough posterior sds, which scale their steps.
        rounds: The number of rounds so far.
    """

    precisions: ByPart
    portable_mean: ByPart | None
    inner: Values
    deviations: Values | None = None
    rounds: int = 0


class _Round(NamedTuple):
    """Where a round ended.

    Attributes:
        value: The bound.
        mean, covariance: Those of q.
        expected: The bound's first term, with its gradients.
        state: The round's precisions, and the inner sites that it reached.
    """

    value: float
    mean: ByPart
    expected: ExpectedLogJoint
    state: RoundState
    covariance: Covariance

    def next_state(self, damping: float = 1.0) -> RoundState:
        """The next round's start: this mean, with T moved that share of the way to its best."""
        gradients = self.expected.belief_gradients
        best = self.covariance.best_precisions(gradients)
        precisions = {
            name: T + damping * (best[name] - T) for name, T in self.state.precisions.items()
        }
        portable = self.covariance.portable_mean(self.mean, gradients, precisions)
        return self.state._replace(precisions=precisions, portable_mean=portable)

    def gradient(self, outer: Values) -> Values:
        """The bound's gradient in the outer hyperparameters."""
        through_priors = self.covariance.hyperparameter_gradient(
            self.mean, self.expected.belief_gradients
        )
        return {name: through_priors[name] + self.expected.site_gradients[name] for name in outer}


class VariationalSolver(NamedTuple):
    """The variational method at any outer hyperparameters: `finish_search`'s `LatentSolver`.

    Attributes:
        expectation: The problem's expected log likelihood.
        family: Does the linear algebra.
        tol, search_tol: A round that gains fewer nats has converged: at the end, and in the search.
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

    def cold_start(self, inner: Values) -> RoundState:
        """A narrow q at the prior's mean."""
        return RoundState(self.family.first_precisions(), None, inner)

    def warm_start(self, outer: Values, inner: Values, guess: Gaussian) -> RoundState:
        """A start near a similar fit's posterior, or a cold one if the family cannot use that."""
        inner = {name: guess.mean.get(name, value) for name, value in inner.items()}
        free = {**outer, **inner}
        if (guessed := self.family.from_guess(free, guess)) is None:
            return self.cold_start(inner)
        portable, beliefs = guessed
        gradients = self.expectation(free, beliefs).belief_gradients
        is_known = inner.keys() <= guess.mean.keys()
        deviations = {name: np.sqrt(guess.variance(name)) for name in inner} if is_known else None
        precisions = {name: -2 * gradient.variance for name, gradient in gradients.items()}
        return RoundState(
            precisions, portable, inner, deviations, rounds=max(_MEASURING_ROUNDS) + 1
        )

    def evaluate_quickly(self, outer: Values, state: RoundState) -> Evaluation[RoundState] | None:
        """The bound and its gradient after two rounds; None if it is not finite.

        The first round's T belongs to the last kernel, and would bias the gradient.
        """
        factorise = self.family.factoriser({**outer, **state.inner}, rough=True)
        if (best := self._first_round(factorise, outer, state, self.search_tol)) is None:
            return None
        start = best.next_state()
        second = self._round(factorise(start.precisions), outer, start, self.search_tol)
        if second is not None and second.value > best.value:
            best = second
        return Evaluation(best.value, best.gradient(outer), best.next_state())

    def evaluate(self, outer: Values, state: RoundState) -> Evaluation[RoundState] | None:
        """The bound and its gradient once the rounds have settled; None if they do not."""
        best, gain = self._settled(outer, state, self.search_tol)
        if best is None or not gain <= self.search_tol:
            return None
        return Evaluation(best.value, best.gradient(outer), best.next_state())

    def try_restart(
        self, outer: Values, state: RoundState, rival: Values
    ) -> tuple[RoundState, float]:
        """Climb anew from the inner sites `rival`. Gives the better state, and the nats gained.

        Both climbs share one covariance, so the comparison costs one factorisation.
        """
        factorise = self.family.factoriser({**outer, **state.inner}, rough=True)
        incumbent = self._first_round(factorise, outer, state, self.search_tol)
        if incumbent is None:
            return state, 0.0
        start = incumbent.state._replace(portable_mean=None, inner=rival)
        restarted = self._round(incumbent.covariance, outer, start, self.search_tol, thorough=True)
        if restarted is None or restarted.value <= incumbent.value:
            return incumbent.next_state(), 0.0
        return restarted.next_state(), restarted.value - incumbent.value

    def result(self, outer: Values, state: RoundState, *, rough: bool = False) -> Result:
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
        # Gaussian inner sites, such as a table of transitions, join q with independent elements.
        if gaussian := [name for name in self.problem.roles.gaussian if name in best.state.inner]:
            assert best.state.deviations is not None
            deviations: Values = {name: best.state.deviations[name] for name in gaussian}
            if state.rounds <= max(_MEASURING_ROUNDS):  # they may have been measured far from here
                beliefs = best.covariance.beliefs(best.mean)
                deviations = self.expectation.deviations(free, beliefs, gaussian)
            means = {name: values.pop(name) for name in gaussian}
            posterior = _with_independent_sites(posterior, means, deviations)
            log_evidence += float(np.log(ravel(deviations) * np.sqrt(2 * np.pi)).sum())
        cavities, improper = best.covariance.cavities(best.mean, best.expected.belief_gradients)
        failure = f"the bound had not settled within {self.max_rounds} rounds"
        return Result(
            posterior=posterior,
            fixed={name: np.asarray(value) for name, value in values.items()},
            log_evidence=log_evidence,
            cavities=cavities,
            failures=() if gain <= self.tol else (f"{failure}; raise max_rounds, or use MCMC",),
            stats={"gain": gain, "improper_cavities": improper},
        )

    def _settled(self, outer: Values, state: RoundState, tol: float) -> tuple[_Round | None, float]:
        """The best round at fixed outer hyperparameters, and what the last round gained."""
        factorise = self.family.factoriser({**outer, **state.inner}, rough=tol >= _ROUGH_TOL)
        best = self._first_round(factorise, outer, state, tol)
        damping, gain = 1.0, np.inf
        with progress.fitting() as advance:
            for _ in range(self.max_rounds):
                if best is None or gain <= tol or damping < _LEAST_DAMPING:
                    break
                start = best.next_state(damping)
                trial = self._round(factorise(start.precisions), outer, start, tol)
                if trial is None or trial.value < best.value - tol:
                    damping /= 2
                else:
                    gain, best = abs(trial.value - best.value), trial
                advance(1, "")
        return best, gain

    def _first_round(
        self, factorise: Factorise, outer: Values, state: RoundState, tol: float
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
        state: RoundState,
        tol: float,
        *,
        thorough: bool = False,
    ) -> _Round | None:
        """Climb in the mean and the inner sites, under one covariance.

        A `thorough` round takes more steps, and stops only at `tol`. The result is None if the
        covariance is, or if the bound is not finite.
        """
        if covariance is None:
            return None
        mean, deviations = covariance.restored_mean(state.portable_mean), state.deviations
        if deviations is None or state.rounds in _MEASURING_ROUNDS:
            free, beliefs = {**outer, **state.inner}, covariance.beliefs(mean)
            deviations = self.expectation.deviations(free, beliefs, list(state.inner))
        bound = _Bound(self.expectation, covariance, outer, mean, state.inner, deviations)
        if (point := bound(bound.start, None)) is None:
            return None
        first_value = point.value
        points = ascend(
            bound,
            point,
            bound.limits,
            first_step=0.5,
            remembered=_REMEMBERED,
            precondition=bound.precondition,
        )
        for higher in islice(points, _RESTART_STEPS if thorough else _MOST_STEPS):
            gain, point = higher.value - point.value, higher
            small_gain = 0 if thorough else _SMALL_STEP * (point.value - first_value)
            if gain <= max(tol / 4, small_gain):
                break
        mean, inner = bound.split(point.x)
        state = state._replace(inner=inner, deviations=deviations, rounds=state.rounds + 1)
        return _Round(point.value, mean, point.state, state, covariance)


class _Bound:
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

    def split(self, x: Vector) -> tuple[ByPart, Values]:
        """The mean and the inner sites in a vector."""
        return unravel(x[: self.mean_size], self.mean), unravel(x[self.mean_size :], self.inner)

    def __call__(self, x: Vector, _: object) -> Point[ExpectedLogJoint] | None:
        mean, inner = self.split(x)
        expected = self.expectation({**self.outer, **inner}, self.covariance.beliefs(mean))
        divergence, mean_gradient = self.covariance.divergence_and_gradient(
            mean, expected.belief_gradients
        )
        value = expected.value - divergence - self.covariance.divergence
        inner_gradient = {name: expected.site_gradients[name] for name in inner}
        gradient = np.concatenate([ravel(mean_gradient), ravel(inner_gradient)])
        is_finite = np.isfinite(value) and np.isfinite(gradient).all()
        return Point(x, value, gradient, expected) if is_finite else None

    def precondition(self, gradient: Vector) -> Vector:
        """A gradient times q's covariance, and times the inner sites' variances."""
        mean_step = self.covariance.precondition(self.split(gradient)[0])
        return np.concatenate([ravel(mean_step), self.variances * gradient[self.mean_size :]])


def _with_independent_sites(posterior: Gaussian, means: Values, deviations: Values) -> Gaussian:
    """Add sites with independent elements to a posterior whose covariance is all in `groups`.

    Their `deviations` are those given all else, which understates their uncertainty.
    """
    mean = {**posterior.mean, **means}
    size = len(ravel(mean))
    places = unravel(np.arange(size), mean)
    moved_to = ravel({name: places[name] for name in posterior.mean}).astype(int)
    groups = [group._replace(members=moved_to[group.members]) for group in posterior.groups]
    groups += [Independent(places[k].reshape(1, -1), deviations[k].reshape(1, -1)) for k in means]
    return Gaussian(mean, np.zeros((size, 0)), tuple(groups))


@quick_jit
def _values_and_log_prior(problem: Problem, free: Values) -> tuple[dict[str, Array], Array]:
    return problem.constrain(free), problem.log_search_prior(free)
