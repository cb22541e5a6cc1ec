"""What EP's solver asks of the code that does its arithmetic: `compiled.py` or `scalar.py`."""

from collections.abc import Callable
from typing import Any, Protocol

from ambigp.inference.ep.fixed_point import FixedPoint
from ambigp.inference.ep.sweep import Belief, PackedSites, Sweep
from ambigp.inference.runtime.vectors import Values
from ambigp.models.gp.prior import Moments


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

    def gradient(self, point: FixedPoint) -> tuple[Any, Values]:
        """The log prior, and the gradient of the log prior plus the log evidence.

        The gradient is in the unconstrained hyperparameters. Computing it may overwrite the bases,
        so no sweep may follow.
        """

    def weights(self, belief: Belief) -> tuple[Any, Any]:
        """The posterior mean of a part's weights, and a root of their covariance."""

    def predictors(self, of_parts: dict[str, Moments]) -> dict[str, Moments]:
        """The moments of the blocks' predictors, from those of the parts."""


type Engine = Callable[[Values, float], Sweeper]
"""Makes a `Sweeper`, from unconstrained hyperparameters and the tolerance that is to be met."""
