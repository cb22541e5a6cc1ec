"""How well a segmenter's probabilities agree with masks."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
    losses: NDArray[np.float64]
    stated: NDArray[np.float64]
    excess: NDArray[np.float64]

    @classmethod
    def of(cls, pairs: Iterable[tuple[NDArray[Any], NDArray[Any]]], classes: NDArray[Any]) -> Self:
        """From `pairs` of probabilities [..., K] and labels [...], with -1 for unknown."""
        size = len(classes)
        counts, excess = np.zeros((size + 1) * size, np.int64), np.zeros(_BINS)
        losses, stated = np.zeros(size + 1), np.zeros(size)
        for probabilities, mask in pairs:
            p, labels = probabilities[mask >= 0], mask[mask >= 0]
            predicted, top = p.argmax(axis=1), p.max(axis=1)
            of_truth = p[np.arange(len(p)), np.minimum(labels, size - 1)]
            counts += np.bincount(labels * size + predicted, minlength=len(counts))
            losses -= np.bincount(labels, np.log(of_truth.clip(_LEAST_PROBABILITY)), size + 1)
            stated += np.bincount(predicted, top, size)
            bins = np.minimum(top * _BINS, _BINS - 1).astype(int)
            excess += np.bincount(bins, top - (predicted == labels), _BINS)
        if not counts.any():
            raise ValueError("no pixel is labelled, so there is nothing to score")
        return cls(classes, counts.reshape(-1, size), losses[:size], stated, excess)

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

    def by_class(self, names: Sequence[Any] | None = None) -> pd.DataFrame:
        """A row for each class, as `Segmenter.class_scores` describes; NaN for no pixels."""
        both, true = np.diag(self.counts), self.counts[:-1].sum(axis=1)
        predicted = self.counts.sum(axis=0)
        with np.errstate(invalid="ignore"):
            columns = {
                "iou": both / (true + predicted - both),
                "dice": 2 * both / (true + predicted),
                "precision": both / predicted,
                "recall": both / true,
                "pixels": true,
                "confidence": self.stated / predicted,
                "log_loss": self.losses / true,
            }
        return pd.DataFrame(columns, pd.Index(names or self.classes.tolist(), name="class"))
