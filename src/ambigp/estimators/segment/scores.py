"""How well a segmenter's probabilities agree with masks."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.arrays import Floats
from ambigp.models.crf.maps import LabelMap

_BINS = 15
_LEAST_PROBABILITY = 1e-15


class Scores(NamedTuple):
    """Totals over the labelled pixels of some images, and the scores that follow from them.

    Attributes:
        classes: The K classes' values.
        counts: [K + 1, K] pixels by the mask's class and the predicted one. The last row is for
            values that are none of the classes.
        losses: [K] the summed log-loss of each class's pixels.
        stated: [K] the summed probability of each class, where it was the one predicted.
        excess: For each of some bins of the predicted class's probability, the sum of that
            probability less the number of pixels that were right.
    """

    classes: NDArray[np.integer]
    counts: NDArray[np.int64]
    losses: Floats
    stated: Floats
    excess: Floats

    @classmethod
    def of(
        cls, pairs: Iterable[tuple[NDArray[np.floating], LabelMap]], classes: NDArray[np.integer]
    ) -> Self:
        """Add up `pairs` of probabilities [..., K] and class indices [...], with -1 for unknown."""
        num_classes = len(classes)
        counts, excess = np.zeros((num_classes + 1) * num_classes, np.int64), np.zeros(_BINS)
        losses, stated = np.zeros(num_classes + 1), np.zeros(num_classes)
        for probabilities, mask in pairs:
            p, labels = probabilities[mask >= 0], mask[mask >= 0]
            predicted, confidence = p.argmax(axis=1), p.max(axis=1)
            p_of_label = p[np.arange(len(p)), np.minimum(labels, num_classes - 1)]
            counts += np.bincount(labels * num_classes + predicted, minlength=len(counts))
            losses -= np.bincount(
                labels, np.log(p_of_label.clip(_LEAST_PROBABILITY)), num_classes + 1
            )
            stated += np.bincount(predicted, confidence, num_classes)
            bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
            excess += np.bincount(bins, confidence - (predicted == labels), _BINS)
        if not counts.any():
            raise ValueError("no pixel is labelled, so there is nothing to score")
        return cls(classes, counts.reshape(-1, num_classes), losses[:num_classes], stated, excess)

    @property
    def accuracy(self) -> float:
        """The share of the pixels that are right."""
        return float(np.trace(self.counts) / self.counts.sum())

    @property
    def log_loss(self) -> float:
        """The mean of -log p(the mask's class), over the pixels that are of one of the classes."""
        return float(self.losses.sum() / self.counts[:-1].sum())

    @property
    def confidence(self) -> float:
        """The mean probability of the predicted class. When calibrated it equals the `accuracy`."""
        return float(self.stated.sum() / self.counts.sum())

    @property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, among pixels of like confidence."""
        return float(np.abs(self.excess).sum() / self.counts.sum())

    def by_class(self, names: Sequence[Hashable] | None = None) -> pd.DataFrame:
        """A row for each class, as `Segmenter.class_scores` describes; NaN for no pixels."""
        correct, labelled = np.diag(self.counts), self.counts[:-1].sum(axis=1)
        predicted = self.counts.sum(axis=0)
        with np.errstate(invalid="ignore"):
            columns = {
                "iou": correct / (labelled + predicted - correct),
                "dice": 2 * correct / (labelled + predicted),
                "precision": correct / predicted,
                "recall": correct / labelled,
                "pixels": labelled,
                "confidence": self.stated / predicted,
                "log_loss": self.losses / labelled,
            }
        return pd.DataFrame(columns, pd.Index(names or self.classes.tolist(), name="class"))
