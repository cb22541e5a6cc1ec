"""EP at given hyperparameters: its evidence and gradient for the search, and its result."""

from typing import NamedTuple

import numpy as np

from ambigp.inference.approximation.assembly import Weights, assemble, stored
from ambigp.inference.approximation.target import parts
from ambigp.inference.ep.engine import Engine, Sweeper
from ambigp.inference.ep.fixed_point import FixedPoint, iterate
from ambigp.inference.ep.sweep import Sites, unpacked, without_site
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.likelihood import effective_draws
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE
from ambigp.models.gp.prior import Moments

SEARCH_TOL = 1e-3  # the evidence's error is of the order of its square
_SEARCH_SWEEPS = 80
_FEWEST_DRAWS = 5  # effective ones, behind an item's tilted moments


class State(NamedTuple):
    """The sites to start from, whether they are those of a nearby fixed point, and its offsets."""

    sites: Sites
    warm: bool
    offsets: Values | None = None


class Solver(NamedTuple):
    """EP's settings, with a problem that is on the device. `power` is below 1 for fractional EP."""

    problem: Problem
    engine: Engine
    power: float
    damping: float
    tol: float
    max_sweeps: int

    def evaluate(
        self, free: Values, state: State, tol: float = SEARCH_TOL
    ) -> Evaluation[State] | None:
        """The evidence and its gradient; None if the sweeps do not settle soon."""
        # The search can back away from a hard point, unless that is where it starts.
        sweeps = max(_SEARCH_SWEEPS, 0 if state.warm else self.max_sweeps)
        at = self.engine(free, tol)
        point = self._iterate(at, state, tol, sweeps)
        if point.change > tol:
            return None
        log_prior, gradient = to_numpy(at.gradient(point))
        onward = State(point.sites + self.damping * point.sweep.step, True, at.offsets)
        return Evaluation(point.sweep.log_evidence + float(log_prior), gradient, onward)

    def sites(self, free: Values, state: State, tol: float = SEARCH_TOL) -> Sites:
        """The sites near the fixed point."""
        sweeps = max(self.max_sweeps, _SEARCH_SWEEPS)
        return self._iterate(self.engine(free, tol), state, tol, sweeps).sites

    def result(self, free: Values, state: State, *, rough: bool = False) -> Result:
        """The posterior at the fixed point. A `rough` one serves as a part of a mixture."""
        tol = max(self.tol, SEARCH_TOL) if rough else self.tol
        sweeps = min(self.max_sweeps, 2 * _SEARCH_SWEEPS) if rough else self.max_sweeps
        with progress.fitting() as advance:
            at = self.engine(free, tol)
            point = self._iterate(at, state, tol, sweeps, advance)
        if not np.isfinite(point.sweep.log_evidence):
            scale = (
                ", and that the kernel suits the scale of the inputs" if self.problem.gps else ""
            )
            raise NumericalError(
                "EP found no finite evidence; check that the likelihood of the data is positive"
                f"{scale}, or use MCMC"
            )
        failures = []
        if point.change > tol:
            remedy = "raise max_sweeps, or " * bool(point.sweeps >= self.max_sweeps)
            failures.append(
                f"EP's sites still changed by {point.change:.1e} after {point.sweeps} sweeps "
                f"(tol={tol:g}); {remedy}use MCMC"
            )
        cavities, improper = self._left_out(point)
        values, cavities = to_numpy((at.values, at.predictors(cavities)))
        structure, beliefs = self.problem.structure, point.sweep.beliefs
        assert structure is not None
        if len(structure.numerical(structure.blocks)) > MOST_QUADRATURE:
            draws = np.asarray(_effective_draws(self.problem, values, cavities))
            if (share := np.mean(draws[: self.problem.items] < _FEWEST_DRAWS)) > 0.05:
                failures.append(
                    f"the likelihood of {share:.0%} of the items is too sharp for the draws that "
                    "average it over their predictors; use Laplace() or MCMC()"
                )
        each = parts(self.problem, "none").items()
        weights = [Weights(part.block, *to_numpy(at.weights(beliefs[name]))) for name, part in each]
        stats = {"sweeps": point.sweeps, "change": point.change}
        if self.power < 1:
            stats |= {"power": self.power, "improper_cavities": improper}
        return Result(
            posterior=assemble(self.problem, values, weights),
            fixed=dict(values),
            log_evidence=point.sweep.log_evidence,
            cavities={name: stored(cavity) for name, cavity in cavities.items()},
            failures=tuple(failures),
            stats=stats,
        )

    def _iterate(
        self,
        at: Sweeper,
        state: State,
        tol: float,
        sweeps: int,
        advance: progress.Advance | None = None,
    ) -> FixedPoint:
        """A site stands for a likelihood, so it stays in place when a prior's mean moves."""
        sites = np.array(state.sites)
        for name, (T, nu) in unpacked(self.problem, sites).items():
            if state.offsets and name in state.offsets:
                nu -= np.matvec(T, np.subtract(at.offsets[name], state.offsets[name]))  # in `sites`
        point = iterate(at.sweep, sites, self.damping, tol, sweeps, advance)
        if state.warm or np.isfinite(point.change):
            return point
        # The likelihood overflows somewhere under the prior, so start from narrower cavities.
        sites[:] = 0.0
        for T, _ in unpacked(self.problem, sites).values():
            T += np.eye(T.shape[-1])  # in `sites`
        return iterate(at.sweep, sites, self.damping, tol, sweeps, advance)

    def _left_out(self, point: FixedPoint) -> tuple[dict[str, Moments], int]:
        """The cavities without all copies of their own sites, and how many that makes improper.

        Those keep the cavity of fractional EP, which lacks only one copy.
        """
        cavities, improper = {k: each.cavity for k, each in point.sweep.beliefs.items()}, 0
        if self.power == 1:
            return cavities, improper
        for name, (T, nu) in unpacked(self.problem, point.sites / self.power).items():
            with np.errstate(all="ignore"):
                whole, log_share = without_site(to_numpy(point.sweep.beliefs[name].marginal), T, nu)
            bad = ~np.isfinite(np.asarray(log_share))
            mean = np.where(bad[:, None], cavities[name].mean, whole.mean)
            variance = np.where(bad[:, None, None], cavities[name].variance, whole.variance)
            cavities[name], improper = Moments(mean, variance), improper + int(bad.sum())
        return cavities, improper


_effective_draws = jit(effective_draws)
