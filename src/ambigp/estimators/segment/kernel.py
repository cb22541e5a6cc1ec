"""Choosing a bag's RBF kernel by the log-loss of small pilot learners on held-out pixels.

The evidence cannot choose it. It takes the pixels of one image to be independent, and so rewards a
kernel that is short enough to tell the training images apart.

Nor are there enough images to search for a lengthscale for each feature. Instead, a pilot with one
lengthscale shows how much each feature moves the prediction, and the distance is weighted by that,
as in the diagonal form of [1].

References:
    [1] Radhakrishnan, Beaglehole, Pandit and Belkin. Mechanism for feature learning in neural
        networks and backpropagation-free machine learning models. Science 383, 2024.
"""

from typing import NamedTuple

import numpy as np

from ambigp.arrays import Floats, Indices
from ambigp.estimators.calibration import Calibration
from ambigp.estimators.segment.bagging.mode import LearnerMode
from ambigp.estimators.segment.edges import WEIGHTS, soft_counts
from ambigp.estimators.segment.pool import Folds, PixelPool
from ambigp.estimators.segment.search import descend
from ambigp.models.crf.maps import FeatureMap
from ambigp.models.gp.inducing import place
from ambigp.models.kernels import RBF

_CHOICES = {"rate": (0.03, 0.1, 0.35, 1.2, 4.3), "focus": (0.0, 0.5, 1.0)}
_MARGIN = 0.03  # another split of the same images moves a difference in loss by about this share
_MOST_FOLDS = 3
_ROWS = 6000  # that a pilot is trained on, and that it is scored on
_MOST_INDUCING = 128
_ROWS_PER_INPUT = 10  # that k-means places the inducing inputs from
_LEAST_RELEVANCE = 0.01


class KernelShape(NamedTuple):
    """The three numbers that, with the features' relevance, define an RBF kernel.

        k(x, x') = variance · exp(-rate · mean_d w_d (x_d - x'_d)²),    w ∝ relevance^focus

    A higher `rate` makes the kernel shorter. At a `focus` of zero all features count equally.
    """

    variance: float
    rate: float
    focus: float = 0.0

    def kernel(self, relevance: Floats) -> RBF:
        """The kernel, for features of this `relevance` [D]. The weights w have a mean of one."""
        weights = relevance**self.focus
        lengthscale = np.sqrt(weights.sum() / (2 * self.rate * weights))
        # NumPy's numbers are traced, so all kernels share compiled code.
        return RBF(np.float64(self.variance), lengthscale)


def choose_kernel(start: KernelShape, pool: PixelPool, folds: Folds, num_inducing: int) -> RBF:
    """The kernel with the least held-out log-loss.

    Args:
        start: Where the search begins. Its variance stays.
        pool: The labelled pixels, in a random order.
        folds: Their split into folds.
        num_inducing: The number of inducing inputs of the learners that will use the kernel.
    """
    num_pilot_inducing, num_classes = (
        min(num_inducing, _MOST_INDUCING),
        folds.known_classes.shape[1],
    )
    inducing = np.asarray(
        place(pool.X[: _ROWS_PER_INPUT * _MOST_INDUCING], num_pilot_inducing).points
    )
    fold_of_row, pilot_folds = folds.of_rows(pool), folds.used[:_MOST_FOLDS]
    is_scored = folds.known_classes[fold_of_row, pool.labels]
    trained_on = [np.flatnonzero(fold_of_row != fold)[:_ROWS] for fold in pilot_folds]
    scored_on = [np.flatnonzero((fold_of_row == fold) & is_scored)[:_ROWS] for fold in pilot_folds]
    targets = soft_counts(pool.labels[np.concatenate(scored_on)], num_classes)

    def pilot(kernel: RBF, rows: Indices) -> LearnerMode:
        return LearnerMode.fitted(kernel, inducing, pool.X[rows], pool.labels[rows], num_classes)

    isotropic = start.kernel(np.ones(pool.X.shape[1]))
    relevances = [_relevance(pilot(isotropic, rows), pool.X[rows[::3]]) for rows in trained_on]

    def loss(shape: KernelShape) -> float:
        logits = [
            pilot(shape.kernel(relevance), trained)(pool.X[scored])
            for relevance, trained, scored in zip(relevances, trained_on, scored_on, strict=True)
        ]
        return Calibration.fitted([np.concatenate(logits)], targets, bounds=WEIGHTS).loss

    best = descend(start._replace(focus=0.5), _CHOICES, loss, "Choosing the kernel", _MARGIN)
    return best.kernel(np.mean(relevances, axis=0))


def _relevance(pilot: LearnerMode, X: FeatureMap) -> Floats:
    """The `pilot`'s sensitivities [D] at `X` [n, D], relative to their mean, and never zero."""
    sensitivities = pilot.sensitivities(X)
    return np.asarray(sensitivities / (sensitivities.mean() or 1.0) + _LEAST_RELEVANCE)
