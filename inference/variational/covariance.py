"""What the variational solver asks of whatever does its linear algebra.

The best Gaussian q has the precision I + Σ_n B_nᵀ T_n B_n in the whitened weights, where B_n gives
item n's predictors, and T_n = -2 ∂E_n / ∂S_n is the slope of its expected log likelihood in their
covariance (Opper and Archambeau, 2009). So q is held as site precisions T and a mean m, and

    KL(q ‖ prior) = (mᵀm + log |precision| - Σ_n tr(T_n S_n)) / 2.

The outputs of a vector-valued GP pool their T, so that one factorisation serves any number of
classes. A softmax cannot see the outputs' mean, so q then leaves that at its prior, and has only a
share (K - 1) / K of the dimensions to fit.
"""

from collections.abc import Callable
from typing import Any, Protocol

from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.likelihood import BlockMoments
from ambigp.models.gp.prior import Moments

type ByPart = dict[str, Any]
"""An array for each of the parts that q takes to be independent."""

FIRST_PRECISION = 0.3
"""Of each site at the start. Under a wider q, annotators' tables would take the votes for noise."""


class Covariance(Protocol):
    """The covariance of q at given hyperparameters, and the coordinates of q's mean under it.

    `slopes` are always the expected log likelihood's derivatives in the `beliefs`.
    """

    @property
    def divergence(self) -> float:
        """The terms of KL(q ‖ prior) that do not depend on the mean."""

    def resumed(self, anchors: ByPart | None) -> ByPart:
        """The mean that `anchors` stand for; the prior's if they are None."""

    def beliefs(self, mean: ByPart) -> BlockMoments:
        """The moments of the predictors under q."""

    def ascent(self, mean: ByPart, slopes: BlockMoments) -> tuple[float, ByPart]:
        """The mean's term of the divergence, and the bound's gradient in the mean."""

    def precondition(self, gradient: ByPart) -> ByPart:
        """The covariance times a gradient, which is Newton's step if T is the true curvature."""

    def best_precisions(self, slopes: BlockMoments) -> ByPart:
        """The T at which the bound would be level, if the slopes stayed as they are."""

    def anchors(self, mean: ByPart, slopes: BlockMoments, precisions: ByPart) -> ByPart:
        """What stands for the mean under other hyperparameters, and under other `precisions`."""

    def hyperparameter_gradient(self, mean: ByPart, slopes: BlockMoments) -> Values:
        """The bound's gradient in the hyperparameters, as far as they act through the priors."""

    def posterior(self, mean: ByPart, values: Values) -> Gaussian:
        """q over the model's own sites, given the hyperparameters' `values`."""

    def cavities(self, mean: ByPart, slopes: BlockMoments) -> tuple[dict[str, Moments], int]:
        """Each block's predictors without each item's own site, and how many are improper."""


type Factorise = Callable[[ByPart], Covariance | None]
"""Gives the covariance that the precisions T imply, or None if that is improper."""


class Family(Protocol):
    """The Gaussians that one problem's q may be."""

    def first_precisions(self) -> ByPart:
        """T at the start."""

    def at(self, free: Values, *, rough: bool) -> Factorise:
        """The family at unconstrained hyperparameters. A `rough` one may be less precise."""
