"""EP at given hyperparameters: its evidence and gradient for the search, and its result."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.approximation.assembly import Weights, assemble, stored
from ambigp.inference.approximation.target import parts
from ambigp.inference.ep.fixed_point import FixedPoint, iterate
from ambigp.inference.ep.gradient import evidence_gradient, plain_bases
from ambigp.inference.ep.sweep import Sites, ep_target, sweep, unpacked, without_site
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.blocks import replicated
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
    """The sites to start from, and whether they are those of a nearby fixed point."""

    sites: Sites
    warm: bool


class Solver(NamedTuple):
    """EP's settings, with a problem that is on the device. `power` is below 1 for fractional EP."""

    problem: Problem
    power: float
    damping: float
    tol: float
    max_sweeps: int

    def evaluate(self, free: Values, state: State) -> Evaluation[State] | None:
        """The evidence and its gradient; None if the sweeps do not settle soon."""
        # The search can back away from a hard point, unless that is where it starts.
        sweeps = max(_SEARCH_SWEEPS, 0 if state.warm else self.max_sweeps)
        found = self._solve(free, state, SEARCH_TOL, sweeps)
        if not float(found.point.change) <= SEARCH_TOL:
            return None
        sites, beliefs = found.point.sites, found.point.sweep.beliefs
        gradient = evidence_gradient(self.problem, free, self.power, sites, beliefs, found.plain)
        value = float(found.log_evidence) + float(found.log_prior)
        return Evaluation(value, to_numpy(gradient), State(np.asarray(sites), warm=True))

    def sites(self, free: Values, state: State, tol: float = SEARCH_TOL) -> Sites:
        """The sites near the fixed point."""
        sweeps = max(self.max_sweeps, _SEARCH_SWEEPS)
        return np.asarray(self._solve(free, state, tol, sweeps).point.sites)

    def result(self, free: Values, state: State, *, rough: bool = False) -> Result:
        """The posterior at the fixed point. A `rough` one serves as a part of a mixture."""
        tol = max(self.tol, SEARCH_TOL) if rough else self.tol
        sweeps = min(self.max_sweeps, 2 * _SEARCH_SWEEPS) if rough else self.max_sweeps
        with progress.task("Sweeps of expectation propagation", sweeps, at_most=True):
            found = to_numpy(self._solve(free, state, tol, sweeps)._replace(plain={}))
        if not np.isfinite(found.log_evidence):
            raise NumericalError(
                "EP found no finite evidence; check that the likelihood of the data is positive, "
                "and that the kernel's parameters suit the scale of the inputs"
            )
        point, failures = found.point, []
        if not point.change <= tol:
            remedy = "raise max_sweeps, or " * bool(point.sweeps >= self.max_sweeps)
            failures.append(
                f"EP's sites still changed by {point.change:.1e} after {point.sweeps} sweeps "
                f"(tol={tol:g}); {remedy}use MCMC"
            )
        structure, beliefs = self.problem.structure, point.sweep.beliefs
        assert structure is not None
        if len(structure.numerical(structure.blocks)) > MOST_QUADRATURE:
            draws = np.asarray(_effective_draws(self.problem, found.values, found.cavities))
            if (share := np.mean(draws[: self.problem.items] < _FEWEST_DRAWS)) > 0.05:
                failures.append(
                    f"the likelihood of {share:.0%} of the items is too sharp for the draws that "
                    "average it over their predictors; use Laplace() or MCMC()"
                )
        each = parts(self.problem, "none").items()
        weights = [Weights(part.block, *beliefs[name][:2]) for name, part in each]
        stats = {"sweeps": int(point.sweeps), "change": float(point.change)}
        if self.power < 1:
            stats |= {"power": self.power, "improper_cavities": int(found.improper)}
        return Result(
            posterior=assemble(self.problem, found.values, weights),
            fixed=dict(found.values),
            log_evidence=float(found.log_evidence),
            cavities={name: stored(cavity) for name, cavity in found.cavities.items()},
            failures=tuple(failures),
            stats=stats,
        )

    def _solve(self, free: Values, state: State, tol: float, sweeps: int) -> "_Solution":
        settings = np.array([self.damping, tol, sweeps], float)
        return _solve(self.problem, free, self.power, state.sites, settings)


class _Solution(NamedTuple):
    point: FixedPoint
    values: Values
    cavities: dict[str, Moments]
    improper: Array
    log_evidence: Array
    log_prior: Array
    plain: dict[str, Array]


@jit
def _solve(problem: Problem, free: Values, power: float, sites: Sites, settings: Any) -> _Solution:
    at = ep_target(problem, free)
    point = iterate(partial(sweep, at, power), sites, *settings)
    cavities, improper = {}, jnp.zeros((), int)
    for name, (T, nu) in unpacked(problem, point.sites).items():
        belief = point.sweep.beliefs[name]
        cavities[name] = belief.cavity
        if power < 1:  # LOO needs all of an item's site taken out, where that leaves a Gaussian
            whole, log_share = without_site(belief.marginal, T / power, nu / power)
            bad = ~jnp.isfinite(log_share)
            mean = jnp.where(bad[:, None], belief.cavity.mean, whole.mean)
            variance = jnp.where(bad[:, None, None], belief.cavity.variance, whole.variance)
            cavities[name], improper = Moments(mean, variance), improper + bad.sum()
    evidence = point.sweep.log_evidence + problem.log_other_observations(problem.replay(at.values))
    prior = problem.log_search_prior(free)
    found = _Solution(point, at.values, at.predictors(cavities), improper, evidence, prior, {})
    return replicated(found)._replace(plain=plain_bases(at))


_effective_draws = jit(effective_draws)
