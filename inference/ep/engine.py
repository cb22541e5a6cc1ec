"""What EP's solver asks of whatever does the arithmetic: `compiled` or `scalar`."""

from collections.abc import Callable
from typing import Any, Protocol

from ambigp.inference.ep.fixed_point import FixedPoint
from ambigp.inference.ep.sweep import Belief, Sites, Sweep
from ambigp.inference.runtime.vectors import Values
from ambigp.models.gp.prior import Moments


class Sweeper(Protocol):
    """A problem at given hyperparameters."""

    @property
    def values(self) -> Values:
        """The hyperparameters, on their own scales."""

    @property
    def offsets(self) -> Values:
        """The prior means [N, D] of each block's predictors."""

    def sweep(self, sites: Sites) -> Sweep | None:
        """One sweep. Where the posterior is improper it is None, or is not finite."""

    def gradient(self, point: FixedPoint) -> tuple[Any, Values]:
        """The log prior, and the gradient of that plus the log evidence. No sweep may follow."""

    def weights(self, belief: Belief) -> tuple[Any, Any]:
        """The mean and the root of a part's weights."""

    def predictors(self, of_parts: dict[str, Moments]) -> dict[str, Moments]:
        """The moments of the blocks' predictors, from those of the parts."""


type Engine = Callable[[Values, float], Sweeper]
"""Takes unconstrained hyperparameters, and the tolerance that the sweeps are to meet."""
