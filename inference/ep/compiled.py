"""EP's arithmetic in XLA, for any latent Gaussian model, of any size and on any device."""

from typing import Any

from ambigp.inference.approximation.target import Target
from ambigp.inference.ep.fixed_point import FixedPoint
from ambigp.inference.ep.gradient import evidence_gradient, plain_bases
from ambigp.inference.ep.sweep import Belief, Sites, Sweep, ep_target, sweep
from ambigp.inference.runtime.blocks import replicated
from ambigp.inference.runtime.compilation import jit, quick_jit
from ambigp.inference.runtime.memory import release_freed_memory
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Moments

_MANY_ITEMS = 100_000


class CompiledSweeper:
    """A `Sweeper` at the unconstrained hyperparameters `free`, as exact at any `tol`."""

    def __init__(self, problem: Problem, power: float, free: Values, tol: float) -> None:
        self.power, self.free = power, free
        self._make_room(problem)
        self.target = Target(problem, *_target(problem, free))
        self.values, self.offsets = self.target.values, self.target.offsets

    def sweep(self, sites: Sites) -> Sweep:
        self._make_room(self.target.problem)
        return _sweep(self.target, self.power, sites)

    def gradient(self, point: FixedPoint) -> tuple[Any, Values]:
        at, beliefs = self.target, point.sweep.beliefs
        self._make_room(at.problem)
        return evidence_gradient(
            at.problem, self.free, self.power, point.sites, beliefs, plain_bases(at)
        )

    def weights(self, belief: Belief) -> tuple[Any, Any]:
        return belief.mean, belief.root

    def predictors(self, of_parts: dict[str, Moments]) -> dict[str, Moments]:
        return _predictors(self.target, of_parts)

    @staticmethod
    def _make_room(problem: Problem) -> None:
        if problem.factors.size >= _MANY_ITEMS:
            release_freed_memory()


@jit
def _target(problem: Problem, free: Values) -> tuple[Any, ...]:
    """The target's fields but for the problem, whose data would be copied."""
    at = ep_target(problem, free)
    return *replicated((at.values, at.offsets, at.residuals)), at.bases, at.sharing


@jit
def _sweep(at: Target, power: float, sites: Sites) -> Sweep:
    found = sweep(at, power, sites)
    rest = at.problem.log_other_observations(at.problem.replay(at.values))
    return replicated(found._replace(log_evidence=found.log_evidence + rest))


@quick_jit
def _predictors(at: Target, of_parts: dict[str, Moments]) -> dict[str, Moments]:
    return replicated(at.predictors(of_parts))
