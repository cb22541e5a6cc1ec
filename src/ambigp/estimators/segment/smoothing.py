"""Edges and a temperature for a bag's probabilities, chosen by log-loss on held-out pixels.

The pseudo-likelihood sees the neighbours' true labels, which prediction does not, and so overrates
the edges. Here they are judged by what they are for: the marginals of images not trained on.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ambigp.inference.predict.beliefs import TRW_ITERATIONS, TRW_TOL
from ambigp.inference.predict.grids import Prediction
from ambigp.inference.runtime import progress
from ambigp.inference.trw.prediction import predict_marginals
from ambigp.models.crf.maps import LabelMap

type Maps = NDArray[np.float32]
type Strengths = tuple[Maps, Maps]

_CHOICES = {
    "sharpness": (0.0, 1.0, 4.0, 16.0),
    "unary_weight": (1.0, 0.3, 0.1),
    "strength": (0.75, 1.5, 3.0, 5.0),
}
_MOST_WEIGHT = 4.0
_SCORED_VALUES = 400_000  # pixels × classes
_PIXELS_PER_OBSERVATION = 32  # since neighbouring labels are far from independent
_TINY = 1e-30


class HeldOut(NamedTuple):
    """Part of a training image, as predicted by learners that did not see its labels.

    Attributes:
        probabilities: [H, W, K].
        labels: [H, W], with -1 for pixels that are not to be scored.
        contrast: `contrast_strengths` of the whole image, cut to this part.
    """

    probabilities: Maps
    labels: LabelMap
    contrast: Strengths


class Smoothing(NamedTuple):
    """Turns probabilities p into softmax(own_weight · log p + smoothed_weight · log q).

    q holds the TRW marginals of a Potts model whose unaries are unary_weight · log p, and whose
    edges are strength · contrast^sharpness. The two outer weights are inverse temperatures.
    """

    strength: float = 0.0
    sharpness: float = 0.0
    unary_weight: float = 1.0
    own_weight: float = 1.0
    smoothed_weight: float = 0.0

    @classmethod
    def fitted(cls, held_out: Sequence[HeldOut], *, edges: bool) -> Self:
        """The setting with the least log-loss, by coordinate search. No edges is a candidate."""
        if not held_out:
            return cls()
        scorer = _Scorer.of(held_out)
        tried = {cls(): scorer.tempered(cls())}
        best, previous = cls(3.0, 4.0, 0.3), None
        settings = math.prod(map(len, _CHOICES.values()))
        with progress.task("Choosing the edges", settings, at_most=True) as advance:
            while edges and best != previous:
                previous = best
                for name, values in _CHOICES.items():
                    line = [cls(**{**best._asdict(), name: value}) for value in values]
                    for setting in line:
                        if setting not in tried:
                            tried[setting] = scorer.tempered(setting)
                            advance(1, f"log-loss {min(tried.values())[0]:.4f}")
                    best = min(line, key=lambda setting: (tried[setting][0], setting != best))
        return cls(*min(tried.values())[1])

    def __call__(self, probabilities: Maps, contrast: Strengths) -> Prediction:
        """Smooth and temper one image's probabilities [H, W, K]."""
        logits, converged = _log(probabilities), True
        if self.smoothed_weight:
            smoothed, converged = self.smoothed(logits, contrast)
            logits = self.own_weight * logits + self.smoothed_weight * _log(smoothed)
        else:
            logits *= self.own_weight
        return Prediction(softmax(logits, axis=-1), converged)

    def smoothed(self, logits: Maps, contrast: Strengths) -> Prediction:
        """The Potts model's marginals q [H, W, K], given the `logits` log p [H, W, K]."""
        found = predict_marginals(
            self.unary_weight * logits,
            self.strength * np.eye(logits.shape[-1]),
            (contrast[0] ** self.sharpness, contrast[1] ** self.sharpness),
            tol=TRW_TOL,
            max_iterations=TRW_ITERATIONS,
        )
        return Prediction(found.probabilities, bool(found.converged))


def tempered_loss(held_out: Sequence[HeldOut]) -> float:
    """The log-loss at the best temperature, without edges."""
    return _Scorer.of(held_out).tempered(Smoothing())[0]


class _Scorer(NamedTuple):
    """Held-out parts, a sample of their labelled pixels, and the targets [K, n] of those."""

    parts: Sequence[HeldOut]
    chosen: NDArray[np.intp]
    targets: NDArray[np.float64]

    @classmethod
    def of(cls, parts: Sequence[HeldOut]) -> Self:
        """As in Platt's scaling the targets are soft, so few labels cannot buy certainty."""
        labels = np.concatenate([part.labels[part.labels >= 0] for part in parts])
        classes = parts[0].probabilities.shape[-1]
        chosen = np.random.default_rng(0).permutation(len(labels))[: _SCORED_VALUES // classes]
        doubt = 1 / (len(labels) / _PIXELS_PER_OBSERVATION + 2)
        targets = (1 - doubt) * np.eye(classes)[:, labels[chosen]] + doubt / classes
        return cls(parts, chosen, targets)

    def tempered(self, setting: Smoothing) -> tuple[float, Smoothing]:
        """The least log-loss with these edges, and the setting with the weights that reach it."""
        kinds = [[part.probabilities for part in self.parts]]
        if setting.strength:
            solved = (setting.smoothed(_log(p.probabilities), p.contrast) for p in self.parts)
            kinds.append([each.probabilities for each in solved])
        terms = np.stack([self._logits(maps) for maps in kinds])

        def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            log_p = log_softmax(np.einsum("t,tkn->kn", weights, terms), axis=0)
            gradient = np.einsum("tkn,kn->t", terms, np.exp(log_p) - self.targets)
            return -np.sum(self.targets * log_p) / len(self.chosen), gradient / len(self.chosen)

        start, bounds = np.full(len(terms), 0.5), [(0, _MOST_WEIGHT)] * len(terms)
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
        own, smoothed = float(found.x[0]), float(found.x[1:].sum())
        return float(found.fun), setting._replace(own_weight=own, smoothed_weight=smoothed)

    def _logits(self, maps: Sequence[Maps]) -> NDArray[np.float64]:
        known = [each[part.labels >= 0] for each, part in zip(maps, self.parts, strict=True)]
        return np.ascontiguousarray(_log(np.concatenate(known)[self.chosen]).T, float)


def _log(probabilities: Maps) -> Maps:
    logarithms: Maps = np.log(np.maximum(probabilities, _TINY))
    return logarithms
