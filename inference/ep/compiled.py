"""EP's arithmetic in XLA, for any latent Gaussian model, of any size and on any device."""

from jax import Array

from ambigp.inference.algebra.basis import Root
from ambigp.inference.algebra.outputs import OutputRoots
from ambigp.inference.approximation.target import Target
from ambigp.inference.ep.fixed_point import FixedPoint
from ambigp.inference.ep.gradient import evidence_gradient, plain_bases
from ambigp.inference.ep.sweep import Belief, PackedSites, Sweep, ep_target, sweep
from ambigp.inference.runtime.blocks import replicated
from ambigp.inference.runtime.compilation import PyTree, jit, quick_jit
from ambigp.inference.runtime.memory import release_freed_memory
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

_MANY_ITEMS = 100_000  # from so many items, freed memory is given back before each large step


class CompiledSweeper:
    """A `Sweeper` at the unconstrained hyperparameters `free`.

    `power` is below 1 for fractional EP. It ignores `tol`, as it always works in double precision.
    """

    def __init__(self, problem: Problem, power: float, free: Values, tol: float) -> None:
        self.power, self.free = power, free
        self._make_room(problem)
        self.target = Target(problem, *_target(problem, free))
        self.values, self.offsets = self.target.values, self.target.offsets

    def sweep(self, sites: PackedSites) -> Sweep:
        self._make_room(self.target.problem)
        return _sweep(self.target, self.power, sites)

    def gradient(self, point: FixedPoint) -> tuple[Array, Values]:
        target, beliefs = self.target, point.sweep.beliefs
        self._make_room(target.problem)
        return evidence_gradient(
            target.problem, self.free, self.power, point.sites, beliefs, plain_bases(target)
        )

    def weights(self, belief: Belief) -> tuple[AnyArray, Root | OutputRoots]:
        return belief.mean, belief.root

    def predictors(self, by_part: dict[str, Moments]) -> dict[str, Moments]:
        return _predictors(self.target, by_part)

    @staticmethod
    def _make_room(problem: Problem) -> None:
        if problem.factors.size >= _MANY_ITEMS:
            release_freed_memory()


@jit
def _target(problem: Problem, free: Values) -> tuple[PyTree, ...]:
    """The fields of the `Target` after its `problem`, whose data would be copied if returned."""
    target = ep_target(problem, free)
    return (
        *replicated((target.values, target.offsets, target.residuals)),
        target.bases,
        target.sharing,
    )


@jit
def _sweep(target: Target, power: float, sites: PackedSites) -> Sweep:
    """A sweep whose evidence includes the observations that depend on no latent."""
    swept = sweep(target, power, sites)
    other_observations = target.problem.log_other_observations(target.problem.replay(target.values))
    return replicated(swept._replace(log_evidence=swept.log_evidence + other_observations))


@quick_jit
def _predictors(target: Target, by_part: dict[str, Moments]) -> dict[str, Moments]:
    return replicated(target.predictors(by_part))
