"""EP at given hyperparameters: its evidence and gradient for the search, and its result."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.approximation.assembly import Weights, assemble, stored
from ambigp.inference.ep.fixed_point import FixedPoint, iterate
from ambigp.inference.ep.gradient import evidence_gradient
from ambigp.inference.ep.sweep import Sites, sweep, target, unpacked, without_site
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.optimise.evidence import Evaluation
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.blocks import replicated
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import is_plain
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Moments

SEARCH_TOL = 1e-3  # the evidence's error is of the order of its square
_SEARCH_SWEEPS = 80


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
        with progress.task("Expectation propagation"):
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
        assert self.problem.structure is not None
        beliefs = point.sweep.beliefs
        parts = [
            Weights(block, *beliefs[block.name][:2]) for block in self.problem.structure.blocks
        ]
        stats = {"sweeps": int(point.sweeps), "change": float(point.change)}
        if self.power < 1:
            stats |= {"power": self.power, "improper_cavities": int(found.improper)}
        return Result(
            posterior=assemble(self.problem, found.values, parts),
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
    assert problem.structure is not None
    at = target(problem, free, power)
    point = iterate(lambda sites: sweep(at, sites), sites, *settings)
    cavities, improper = {}, jnp.zeros(problem.factors.size, bool)
    for name, (T, nu) in unpacked(problem, point.sites).items():
        cavity = point.sweep.beliefs[name].cavity
        if power < 1:  # LOO needs all of an item's site taken out, where that leaves a Gaussian
            whole, log_share = without_site(
                point.sweep.beliefs[name].marginal, T / power, nu / power
            )
            bad = ~jnp.isfinite(log_share)
            mean = jnp.where(bad[:, None], cavity.mean, whole.mean)
            cavity = Moments(mean, jnp.where(bad[:, None, None], cavity.variance, whole.variance))
            improper |= bad
        cavities[name] = at.blocks[name].moments(cavity)
    evidence = point.sweep.log_evidence + problem.log_other_observations(problem.replay(at.values))
    prior = problem.log_search_prior(free)
    found = replicated(_Solution(point, at.values, cavities, improper.sum(), evidence, prior, {}))
    plain = (block.name for block in problem.structure.blocks if is_plain(problem, block))
    return found._replace(plain={name: at.blocks[name].basis.dense for name in plain})
