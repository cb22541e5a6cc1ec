"""Correct the ordinal model's probabilities by how its leave-one-out predictions fared.

Real raters do not use a scale quite as the ordered probit has it: some levels serve for "cannot
say", or for a kind of item of its own. So the model's probabilities p are tilted to

    q[k] ∝ p[k] exp(a[k] + b[k] t + c[k] (t² - 1) / √2),

where t is the item's standardised expected level. That is a `Calibration` with the offset log p.
On a long scale a, b and c are polynomials in the level. Their coefficients have a normal prior,
whose scale is chosen by the leave-one-out loss. Where the model fits, nothing changes.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from ambigp.arrays import Floats
from ambigp.estimators.calibration import Calibration
from ambigp.estimators.crowd.data import leaders
from ambigp.inference.fitted import Fit
from ambigp.models.crowd.ordinal import GPOrdinal

_PRIOR_SCALES = (0.1, 0.2, 0.4)
_MOST_SHAPES = 11  # polynomials in the level
_MOST_VALUES = 5_000_000  # items × shapes × levels; more items would add nothing
_LEAST_GAIN = 1.0  # nats over all items, for the correction to be kept
_FURTHEST = 2.5  # standard deviations, beyond which t is held, so as not to extrapolate


class Recalibration(NamedTuple):
    """The `coefficients` [3, K] a, b and c, and the `centre` and `spread` that give t."""

    coefficients: Floats
    centre: float
    spread: float

    @classmethod
    def fitted(cls, left_out: Floats, counts: Floats, weight: Floats) -> Self | None:
        """The best correction, or None if it would not help.

        Args:
            left_out: [N, K] each item's probabilities given the other items, by rising level.
            counts: [N, K] how often each item got each level.
            weight: [N] how many times each item counts.
        """
        expected = left_out @ np.arange(left_out.shape[1])
        centre = float(np.average(expected, weights=weight))
        spread = float(np.sqrt(np.average((expected - centre) ** 2, weights=weight)))
        uncorrected = cls(np.zeros((3, left_out.shape[1])), centre, max(spread, 1e-3))
        levels = np.linspace(-1, 1, left_out.shape[1])
        shapes = np.linalg.qr(np.vander(levels, min(len(levels), _MOST_SHAPES), True))[0].T
        rows = np.random.default_rng(0).permutation(len(counts))[: _MOST_VALUES // shapes.size]
        offset, labels = _log(left_out[rows]), (weight[:, None] * counts)[rows]
        terms = np.einsum("nj,sk->jsnk", uncorrected._basis(left_out[rows]), shapes)
        fitted = partial(
            Calibration.fitted, np.concatenate(terms), labels, offset=offset, repeats=weight[rows]
        )
        calibrations = [fitted(prior_scale=scale) for scale in _PRIOR_SCALES]
        best = min(calibrations, key=lambda calibration: calibration.loss)
        loss_before = -np.vdot(labels, offset)
        if loss_before - best.loss * labels.sum() <= _LEAST_GAIN:
            return None
        return uncorrected._replace(coefficients=best.weights.reshape(3, -1) @ shapes)

    def __call__(self, probabilities: Floats) -> Floats:
        """The corrected `probabilities` [N, K]."""
        logits = _log(probabilities) + self._basis(probabilities) @ self.coefficients
        return np.asarray(np.exp(log_softmax(logits, axis=1)))

    def _basis(self, probabilities: Floats) -> Floats:
        """What a, b and c multiply [N, 3]: 1, t and (t² - 1) / √2."""
        expected = probabilities @ np.arange(probabilities.shape[1])
        t = np.clip((expected - self.centre) / self.spread, -_FURTHEST, _FURTHEST)
        return np.column_stack([np.ones_like(t), t, (t**2 - 1) / np.sqrt(2)])


def recalibrations(fit: Fit) -> dict[str, Recalibration] | None:
    """By target, the corrections that help an ordinal `fit`. They need its cavities."""
    if not (isinstance(fit.model, GPOrdinal) and fit.has_cavities):
        return None
    counts = fit.model.counts(fit.kwargs)
    weight = fit.kwargs.get("weight", np.ones(len(counts)))
    is_leader = leaders(counts) & (counts > 0)
    majority = is_leader / np.maximum(is_leader.sum(axis=1, keepdims=True), 1)  # ties share it
    corrections = {}
    for target, labels in (("share", counts.astype(float)), ("label", majority)):
        correction = Recalibration.fitted(fit.loo_proba(target=target), labels, weight)
        if correction is not None:
            corrections[target] = correction
    return corrections or None


def _log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, 1e-300))
