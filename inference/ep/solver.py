"""EP at given hyperparameters: its evidence and gradient for the search, and its result."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from jax import Array

from ambigp.inference.algebra.basis import Root
from ambigp.inference.algebra.outputs import OutputRoots
from ambigp.inference.approximation.assembly import Weights, assemble, cavity_for_result
from ambigp.inference.approximation.target import parts
from ambigp.inference.ep.fixed_point import FixedPoint, iterate
from ambigp.inference.ep.sweep import Belief, PackedSites, Sweep, unpacked, without_site
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.likelihood import effective_draws
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

SEARCH_TOL = 1e-3
"""The tolerance of sweeps during the search. The evidence errs by about its square."""
_SEARCH_SWEEPS = 80  # the most sweeps for an evaluation that starts near a fixed point
_FEWEST_DRAWS = 5  # the effective draws that an item's tilted moments need


class Sweeper(Protocol):
    """EP's arithmetic for one problem, at one set of hyperparameters."""

    @property
    def values(self) -> Values:
        """The hyperparameters, on their own scales."""

    @property
    def offsets(self) -> Values:
        """The prior means [N, D] of each block's predictors."""

    def sweep(self, sites: PackedSites) -> Sweep | None:
        """One sweep at `sites`. Where the posterior is improper it is None, or not finite."""

    def gradient(self, point: FixedPoint) -> tuple[Array, Values]:
        """The log prior, and the gradient of the log prior plus the log evidence.

        The gradient is in the unconstrained hyperparameters. Computing it may overwrite the bases,
        so no sweep may follow.
        """

    def weights(self, belief: Belief) -> tuple[AnyArray, Root | OutputRoots]:
        """The posterior mean of a part's weights, and a root of their covariance."""

    def predictors(self, by_part: dict[str, Moments]) -> dict[str, Moments]:
        """The moments of the blocks' predictors, from those of the parts."""


type Engine = Callable[[Values, float], Sweeper]
"""Makes a `Sweeper`, from unconstrained hyperparameters and the tolerance that is to be met."""


class SiteState(NamedTuple):
    """What one run of sweeps hands to the next.

    Attributes:
        sites: The sites to start from.
        warm: Whether they come from the fixed point at nearby hyperparameters.
        offsets: The predictors' prior means at that fixed point, by block.
    """

    sites: PackedSites
    warm: bool
    offsets: Values | None = None


class EPSolver(NamedTuple):
    """EP at any given hyperparameters, as the `LatentSolver` that `finish_search` calls.

    Attributes:
        problem: The problem, on the device.
        engine: Does the arithmetic.
        power: The fraction of each update, which is below 1 for fractional EP.
        damping, tol, max_sweeps: As for `EP`.
    """

    problem: Problem
    engine: Engine
    power: float
    damping: float
    tol: float
    max_sweeps: int

    def evaluate(
        self, free: Values, state: SiteState, tol: float = SEARCH_TOL
    ) -> Evaluation[SiteState] | None:
        """The log evidence plus the log prior, with its gradient; None unless sweeps settle."""
        # The search can back away from a hard point, unless that is where it starts.
        sweeps = _SEARCH_SWEEPS if state.warm else max(_SEARCH_SWEEPS, self.max_sweeps)
        sweeper = self.engine(free, tol)
        point = self._iterate(sweeper, state, tol, sweeps)
        if point.change > tol:
            return None
        log_prior, gradient = to_numpy(sweeper.gradient(point))
        next_state = SiteState(point.sites + self.damping * point.sweep.step, True, sweeper.offsets)
        return Evaluation(float(point.sweep.log_evidence) + float(log_prior), gradient, next_state)

    def sites(self, free: Values, state: SiteState, tol: float = SEARCH_TOL) -> PackedSites:
        """The sites after sweeping to `tol` at the hyperparameters `free`, or trying to."""
        sweeps = max(self.max_sweeps, _SEARCH_SWEEPS)
        return self._iterate(self.engine(free, tol), state, tol, sweeps).sites

    def result(self, free: Values, state: SiteState, *, rough: bool = False) -> Result:
        """The posterior at the fixed point. A `rough` one serves as a part of a mixture."""
        tol = max(self.tol, SEARCH_TOL) if rough else self.tol
        sweeps = min(self.max_sweeps, 2 * _SEARCH_SWEEPS) if rough else self.max_sweeps
        with progress.fitting() as advance:
            sweeper = self.engine(free, tol)
            point = self._iterate(sweeper, state, tol, sweeps, advance)
        if not math.isfinite(point.sweep.log_evidence):
            hint = ", and that the kernel suits the scale of the inputs" if self.problem.gps else ""
            raise NumericalError(
                "EP found no finite evidence; check that the likelihood of the data is positive"
                f"{hint}, or use MCMC"
            )
        failures = []
        if point.change > tol:
            remedy = "raise max_sweeps, or " if point.sweeps >= self.max_sweeps else ""
            failures.append(
                f"EP's sites still changed by {point.change:.1e} after {point.sweeps} sweeps "
                f"(tol={tol:g}); {remedy}use MCMC"
            )
        cavities, improper = self._left_out(point)
        values, cavities = to_numpy((sweeper.values, sweeper.predictors(cavities)))
        structure, beliefs = self.problem.structure, point.sweep.beliefs
        assert structure is not None
        if len(structure.numerical(structure.blocks)) > MOST_QUADRATURE:
            draws = np.asarray(_effective_draws(self.problem, values, cavities))
            if (share := np.mean(draws[: self.problem.items] < _FEWEST_DRAWS)) > 0.05:
                failures.append(
                    f"the likelihood of {share:.0%} of the items is too sharp for the draws that "
                    "average it over their predictors; use Laplace() or MCMC()"
                )
        named_parts = parts(self.problem, "none").items()
        weights = [
            Weights(part.block, *to_numpy(sweeper.weights(beliefs[name])))
            for name, part in named_parts
        ]
        stats = {"sweeps": point.sweeps, "change": point.change}
        if self.power < 1:
            stats |= {"power": self.power, "improper_cavities": improper}
        return Result(
            posterior=assemble(self.problem, values, weights),
            fixed=dict(values),
            log_evidence=float(point.sweep.log_evidence),
            cavities={name: cavity_for_result(cavity) for name, cavity in cavities.items()},
            failures=tuple(failures),
            stats=stats,
        )

    def _iterate(
        self,
        sweeper: Sweeper,
        state: SiteState,
        tol: float,
        sweeps: int,
        advance: progress.Advance | None = None,
    ) -> FixedPoint:
        """Iterate from `state`, in at most `sweeps` sweeps. A cold start may get a second try."""
        # A site stands for a likelihood, so it must stay in place when a prior's mean moves. Here
        # and below, T and ν are views, and changing them changes `sites`.
        sites = np.array(state.sites)
        for name, (T, nu) in unpacked(self.problem, sites).items():
            if state.offsets and name in state.offsets:
                nu -= np.matvec(T, np.subtract(sweeper.offsets[name], state.offsets[name]))
        point = iterate(sweeper.sweep, sites, self.damping, tol, sweeps, advance)
        if state.warm or np.isfinite(point.change):
            return point
        # The likelihood overflows somewhere under the prior, so start from narrower cavities.
        sites[:] = 0.0
        for T, _ in unpacked(self.problem, sites).values():
            T += np.eye(T.shape[-1])
        return iterate(sweeper.sweep, sites, self.damping, tol, sweeps, advance)

    def _left_out(self, point: FixedPoint) -> tuple[dict[str, Moments], int]:
        """Each part's cavities without all copies of their own sites, and how many are improper.

        An improper one is replaced by the cavity of fractional EP, which lacks only one copy.
        """
        cavities, improper = {k: q.cavity for k, q in point.sweep.beliefs.items()}, 0
        if self.power == 1:
            return cavities, improper
        for name, (T, nu) in unpacked(self.problem, point.sites / self.power).items():
            with np.errstate(all="ignore"):
                left_out, log_determinant = without_site(
                    to_numpy(point.sweep.beliefs[name].marginal), T, nu
                )
            is_improper = ~np.isfinite(np.asarray(log_determinant))
            mean = np.where(is_improper[:, None], cavities[name].mean, left_out.mean)
            variance = np.where(
                is_improper[:, None, None], cavities[name].variance, left_out.variance
            )
            cavities[name], improper = Moments(mean, variance), improper + int(is_improper.sum())
        return cavities, improper


_effective_draws = jit(effective_draws)
