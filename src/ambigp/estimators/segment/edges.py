"""Choosing a `Smoothing`: the edges and their calibration with the least held-out log-loss.

A Potts field takes the bag's logits f as its unaries, and has the marginals q. The prediction is

    softmax(own_weight · f + smoothed_weight · log q).

The field's three settings are searched for in short lists, and the two weights are fitted to each.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Floats, Indices
from ambigp.estimators.calibration import Calibration
from ambigp.estimators.segment.search import descend
from ambigp.inference.predict.smoothed import floored_log, log_marginals, smoothed
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import LabelMap
from ambigp.models.crf.smoothing import Smoothing

WEIGHTS = 0.02, 4.0
"""The bounds of a calibration's weights. At zero, no class would be likelier than another."""

_CHOICES = {
    "sharpness": (0.0, 1.0, 4.0, 16.0),
    "unary_weight": (1.0, 0.3, 0.1),
    "strength": (0.75, 1.5, 3.0, 5.0),
}
_START = Smoothing(strength=3.0, sharpness=1.0, unary_weight=0.3)
# The edges are searched for on every few regions, and then calibrated on all.
_SEARCHED_PIXELS = 35_000
_MOST_STRIDE = 3
_SCORED_VALUES = 200_000  # pixels × classes
_PIXELS_PER_OBSERVATION = 32  # since neighbouring labels are far from independent


class HeldOutRegion(NamedTuple):
    """Part of a training image, as predicted by a learner that did not see its labels.

    Attributes:
        logits: [n, K] the learner's f.
        labels: [n] the classes, with -1 for pixels that are not to be scored.
        graph: The whole image's lattice with its contrast, cut to this part.
        spacing: The distance between the image's slices, in widths of a pixel.
    """

    logits: NDArray[np.float32]
    labels: LabelMap
    graph: Graph
    spacing: float = 1.0

    def field(self, smoothing: Smoothing) -> Graph:
        """The graph of a `smoothing`'s Potts field."""
        return smoothing._replace(spacing=self.spacing).sharpened(self.graph)

    def probabilities(self, smoothing: Smoothing) -> NDArray[np.floating]:
        """The prediction [n, K] under a `smoothing`."""
        return smoothed(smoothing, self.field(smoothing), self.logits).probabilities


def choose_smoothing(
    held_out: Sequence[HeldOutRegion], noise: Floats | None = None, *, edges: bool | Smoothing
) -> Smoothing:
    """The smoothing with the least log-loss. No edges is always a candidate.

    Args:
        held_out: The predictions to score.
        noise: p(label | true class) as [K, K], if the labels are annotators' votes.
        edges: Whether to search for edges; or an earlier choice, which is only calibrated again.
    """
    candidates = [Smoothing()]
    if isinstance(edges, Smoothing):
        candidates.append(edges)
    elif edges:
        num_pixels = sum(len(region.labels) for region in held_out)
        stride = min(math.ceil(num_pixels / _SEARCHED_PIXELS), _MOST_STRIDE)

        def loss(smoothing: Smoothing) -> float:
            return _calibration(smoothing, held_out[::stride], noise).loss

        candidates.append(descend(_START, _CHOICES, loss, "Choosing the edges"))
    calibrations = {candidate: _calibration(candidate, held_out, noise) for candidate in candidates}
    best = min(candidates, key=lambda candidate: calibrations[candidate].loss)
    weights = calibrations[best].weights
    return best._replace(own_weight=float(weights[0]), smoothed_weight=float(weights[1:].sum()))


def choose_share(
    held_out: Sequence[HeldOutRegion], smoothing: Smoothing, noise: Floats
) -> Calibration:
    """The calibration from log p(true class) to p(one annotator's vote).

    The annotators' table of `noise` [K, K] spreads errors evenly, but people mostly err at
    outlines, where the prediction is unsure too. So the table is only where the calibration starts.
    """
    scored, counts = _scored_sample(held_out)
    clean = np.concatenate([region.probabilities(smoothing) for region in held_out])[scored]
    return Calibration.reported(floored_log(clean)[None], counts, noise, WEIGHTS)


def soft_counts(labels: LabelMap, num_classes: int, out_of: int | None = None) -> Floats:
    """Nearly one-hot targets [n, K] for the `labels` [n], to fit a calibration to.

    As in Platt's scaling they are soft, so that few labels cannot buy certainty: a share of
    1 / (m + 2) is spread over all classes, where the labels are worth m independent observations.
    If the labels are a sample, `out_of` is the number that they were drawn from.
    """
    doubt = 1 / ((out_of or len(labels)) / _PIXELS_PER_OBSERVATION + 2)
    return np.asarray((1 - doubt) * np.eye(num_classes)[labels] + doubt / num_classes)


def _calibration(
    smoothing: Smoothing, regions: Sequence[HeldOutRegion], noise: Floats | None
) -> Calibration:
    """Fit the weights of the logits f and, if there are edges, of the field's log-marginals.

    The result's `loss` is the held-out log-loss by which smoothings are compared.
    """
    terms = [[region.logits for region in regions]]
    if smoothing.strength:
        terms.append(
            [
                log_marginals(smoothing, region.field(smoothing), region.logits)[0]
                for region in regions
            ]
        )
    scored, counts = _scored_sample(regions)
    sampled = [np.concatenate(term)[scored] for term in terms]
    return Calibration.fitted(sampled, counts, bounds=WEIGHTS, table=noise)


def _scored_sample(regions: Sequence[HeldOutRegion]) -> tuple[Indices, Floats]:
    """A sample [n] of the labelled pixels of all the regions, and its `soft_counts` [n, K]."""
    labels = np.concatenate([region.labels for region in regions])
    num_classes = regions[0].logits.shape[1]
    labelled = np.flatnonzero(labels >= 0)
    scored = np.sort(
        np.random.default_rng(0).permutation(labelled)[: _SCORED_VALUES // num_classes]
    )
    return scored, soft_counts(labels[scored], num_classes, len(labelled))
