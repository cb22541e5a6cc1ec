"""The covariance of q, as the interface between the solver and its linear algebra.

The best Gaussian q has the precision I + Σ_n B_nᵀ T_n B_n in the whitened weights, where B_n gives
item n's predictors, and T_n = -2 ∂E_n / ∂S_n comes from its expected log likelihood E_n and their
covariance S_n (Opper and Archambeau, 2009). So q is held as the precisions T and a mean m, and

    KL(q ‖ prior) = (mᵀm + log |precision| - Σ_n tr(T_n S_n)) / 2.

The outputs of a vector-valued GP pool their T, so that one factorisation serves any number of
classes. A softmax cannot see the outputs' mean, so q then leaves that at its prior, and has only a
share (K - 1) / K of the dimensions to fit.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ambigp.arrays import Floats
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import PyTree
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.likelihood import BlockMoments
from ambigp.models.gp.prior import Moments

type ByPart = dict[str, PyTree]
"""An array, or a few, for each of the parts of the weights that q takes to be independent."""

FIRST_PRECISION = 0.3
"""Each item's T at the start. Under a wider q, annotators' tables would take votes for noise."""


class Covariance(Protocol):
    """The covariance of q at given hyperparameters, and the coordinates of q's mean under it.

    Each implementation chooses its own coordinates for a `mean`. Throughout, `gradients` are those
    of the expected log likelihood in the predictors' means and variances.
    """

    @property
    def divergence(self) -> float:
        """The terms of KL(q ‖ prior) that do not depend on the mean."""

    def restored_mean(self, portable: ByPart | None) -> ByPart:
        """The mean that a `portable_mean` stands for under this covariance; the prior's if None."""

    def beliefs(self, mean: ByPart) -> BlockMoments:
        """The moments of the predictors under q."""

    def divergence_and_gradient(
        self, mean: ByPart, gradients: BlockMoments
    ) -> tuple[float, ByPart]:
        """The mean's term of the divergence, and the bound's gradient in the mean."""

    def precondition(self, gradient: ByPart) -> ByPart:
        """The covariance times a gradient, which is Newton's step if T is the true curvature."""

    def best_precisions(self, gradients: BlockMoments) -> ByPart:
        """The T that would maximise the bound, if the `gradients` stayed as they are."""

    def portable_mean(self, mean: ByPart, gradients: BlockMoments, precisions: ByPart) -> ByPart:
        """The mean in a form that keeps its sense under another kernel, and under `precisions`.

        Whitened weights would not, since the same weights mean another function under a new kernel.
        """

    def hyperparameter_gradient(self, mean: ByPart, gradients: BlockMoments) -> Values:
        """The bound's gradient in the hyperparameters, as far as they act through the priors."""

    def posterior(self, mean: ByPart, values: Values) -> Gaussian:
        """q over the model's own sites, given the hyperparameters' `values`."""

    def cavities(self, mean: ByPart, gradients: BlockMoments) -> tuple[dict[str, Moments], int]:
        """Each block's predictors without each item's own term, and how many are improper."""


type Factorise = Callable[[ByPart], Covariance | None]
"""Gives the covariance that the precisions T imply, or None if that is improper."""


class Family(Protocol):
    """The set of Gaussians from which one problem's q is chosen."""

    def first_precisions(self) -> ByPart:
        """T at the start."""

    def factoriser(self, free: Values, *, rough: bool) -> Factorise:
        """A `Factorise` at the unconstrained sites `free`. A `rough` one may be less precise."""

    def from_guess(self, free: Values, guess: Gaussian) -> tuple[ByPart, BlockMoments] | None:
        """The portable mean and the beliefs of a similar fit's posterior; None if it is no use."""


def sum_to_zero(gradients: Floats) -> bool:
    """Whether every item's `gradients` [N, K] sum to zero, as those of a softmax do."""
    return bool(np.abs(gradients.sum(axis=1)).max() < 1e-9 * np.abs(gradients).max())
