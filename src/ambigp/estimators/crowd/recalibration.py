"""Correct the ordinal model's probabilities by how its leave-one-out predictions fared.

Real raters do not use a scale quite as the ordered probit has it: some levels serve for "cannot
say", or for a kind of item of its own. So the model's probabilities p are tilted to

    q[k] ∝ p[k] exp(a[k] + b[k] t + c[k] (t² - 1) / √2),

where t is the item's standardised expected level. That is a multinomial regression with the
offset log p. Its coefficients have a normal prior, whose scale is chosen by the approximate
leave-one-out loss of [1]. Where the model fits, the scale is zero and nothing changes.

References:
    [1] Stone. An asymptotic equivalence of choice of model by cross-validation and Akaike's
        criterion. JRSS B 39, 1977.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from ambigp.estimators.crowd.data import leaders
from ambigp.inference.fitted import Fit
from ambigp.models.crowd.ordinal import GPOrdinal

type Floats = NDArray[np.float64]

_PRIOR_SCALES = (0.1, 0.2, 0.4)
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
            counts: [N, K] what was seen.
            weight: [N] how many times each item counts.
        """
        expected = left_out @ np.arange(left_out.shape[1])
        centre = float(np.average(expected, weights=weight))
        spread = float(np.sqrt(np.average((expected - centre) ** 2, weights=weight)))
        none = cls(np.zeros((3, left_out.shape[1])), centre, max(spread, 1e-3))
        problem = _log(left_out), none._basis(left_out), counts, weight
        loss, best = min((_regression(*problem, s) for s in _PRIOR_SCALES), key=lambda x: x[0])
        gain = -np.sum(weight[:, None] * counts * _log(left_out)) - loss
        return none._replace(coefficients=best) if gain > _LEAST_GAIN else None

    def __call__(self, probabilities: Floats) -> Floats:
        """The corrected `probabilities` [N, K]."""
        logits = _log(probabilities) + self._basis(probabilities) @ self.coefficients
        return np.asarray(np.exp(log_softmax(logits, axis=1)))

    def _basis(self, probabilities: Floats) -> Floats:
        expected = probabilities @ np.arange(probabilities.shape[1])
        t = np.clip((expected - self.centre) / self.spread, -_FURTHEST, _FURTHEST)
        return np.column_stack([np.ones_like(t), t, (t**2 - 1) / np.sqrt(2)])


def recalibrations(fit: Fit) -> dict[str, Recalibration] | None:
    """By target, the corrections that help an ordinal `fit`. They need its cavities."""
    if not (isinstance(fit.model, GPOrdinal) and fit.has_cavities):
        return None
    counts = fit.model.counts(fit.kwargs)
    weight, first = fit.kwargs.get("weight", np.ones(len(counts))), leaders(counts) * (counts > 0)
    shared = first / np.maximum(first.sum(axis=1, keepdims=True), 1)
    seen: dict[str, Floats] = {"share": counts.astype(float), "label": shared}
    found = {k: Recalibration.fitted(fit.loo_proba(target=k), v, weight) for k, v in seen.items()}
    return {target: each for target, each in found.items() if each is not None} or None


def _regression(
    offset: Floats, basis: Floats, counts: Floats, weight: Floats, scale: float
) -> tuple[float, Floats]:
    """The approximate leave-one-out loss, and the coefficients [3, K], under one prior `scale`."""
    total, shape = counts.sum(axis=1, keepdims=True), (basis.shape[1], counts.shape[1])

    def terms(flat: Floats) -> tuple[float, Floats, Floats]:
        """The loss, the probabilities [N, K], and each item's gradient in its logits [N, K]."""
        log_q = log_softmax(offset + basis @ flat.reshape(shape), axis=1)
        q = np.exp(log_q)
        return -float(np.sum(weight[:, None] * counts * log_q)), q, total * q - counts

    def objective(flat: Floats) -> tuple[float, Floats]:
        loss, _, residual = terms(flat)
        gradient = (weight * basis.T) @ residual
        return loss + float(flat @ flat) / (2 * scale**2), gradient.ravel() + flat / scale**2

    def by_coefficient(each: Floats) -> Floats:
        """From [N, K], by logit, to [N, 3 K]."""
        return (basis[:, :, None] * each[:, None, :]).reshape(len(each), -1)

    best = minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x
    loss, q, residual = terms(best)
    gradients, means, votes = by_coefficient(residual), by_coefficient(q), weight * total[:, 0]
    same_level = np.tile(np.eye(shape[1]), (shape[0], shape[0]))
    hessian = (votes * means.T) @ by_coefficient(np.ones_like(q)) * same_level
    hessian -= (votes * means.T) @ means
    hessian += np.eye(best.size) / scale**2
    optimism = np.trace(np.linalg.solve(hessian, (weight * gradients.T) @ gradients))
    return loss + float(optimism), best.reshape(shape)


def _log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, 1e-300))
