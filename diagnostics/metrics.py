"""Scores of class probabilities, with paired standard errors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

LOWER_IS_BETTER = {
    "log_loss": True,
    "brier": True,
    "calibration_error": True,
    "accuracy": False,
    "average_precision": False,
}
_BINS = 10
_RESAMPLES = 200


class Reliability(NamedTuple):
    """For each bin of predicted probability: its mean, the outcomes' mean, and the weight."""

    predicted: Floats
    observed: Floats
    weight: Floats


class Predictions:
    """Probabilities [..., K] beside true classes [...], of which -1 is unknown and not scored.

    The first axis holds the independent units: items, or whole images, which may differ in size.

    Attributes:
        p, y: The probabilities [n, K] and the classes [n] of the labels that are known.
        unit: [n], which of the `units` each belongs to.
        each: The scores [n] of each of them, by name.
        stated, outcome: [n], the probability that calibration judges, and whether it came true.
    """

    def __init__(self, probabilities: Any, labels: Any) -> None:
        if isinstance(probabilities, list) and len(set(map(np.shape, probabilities))) > 1:
            probabilities, labels = _padded(probabilities, 0), _padded(labels, -1)
        probabilities, labels = np.asarray(probabilities), np.asarray(labels)
        classes = probabilities.shape[-1]
        if labels.shape != probabilities.shape[:-1] or labels.max() >= classes or labels.max() < 0:
            raise ValueError(
                f"expected labels of shape {list(probabilities.shape[:-1])} among {classes} "
                f"classes, not of shape {list(labels.shape)} with a largest of {labels.max()}"
            )
        known = labels >= 0
        self.units, self.unit = len(labels), np.nonzero(known)[0]
        self.p, self.y = probabilities[known], labels[known].astype(int)
        true = self.p[np.arange(len(self.y)), self.y].astype(float)
        self.each = {
            "log_loss": -np.log(np.maximum(true, 1e-15)),
            "brier": (1 - 2 * true + np.sum(self.p**2, axis=1)) / (2 if classes == 2 else 1),
            "accuracy": self.p.argmax(axis=1) == self.y,
        }
        binary = classes == 2
        self.stated = self.p[:, 1] if binary else self.p.max(axis=1)
        self.outcome = self.y == 1 if binary else self.each["accuracy"]
        self.rankings = [self._ranking(k) for k in ([1] if binary else range(classes))]

    def reliability(self, weights: Floats | None = None) -> Reliability:
        """Of the positive class's probability, or with more classes of the most probable one's."""
        weights = np.ones(len(self.y)) if weights is None else weights
        bins = np.minimum(self.stated * _BINS, _BINS - 1).astype(int)
        stated, outcome, total = (
            np.bincount(bins, weights * x) for x in (self.stated, self.outcome, 1.0)
        )
        used = total > 0
        return Reliability(stated[used] / total[used], outcome[used] / total[used], total[used])

    def scores(self, unit_weights: Floats | None = None) -> dict[str, float]:
        """Each of `LOWER_IS_BETTER`. Average precision is the mean over classes that occur."""
        weights = np.ones(len(self.y)) if unit_weights is None else unit_weights[self.unit]
        found = {name: np.average(each, weights=weights) for name, each in self.each.items()}
        curve = self.reliability(weights)
        gaps = np.abs(curve.predicted - curve.observed)
        found["calibration_error"] = np.average(gaps, weights=curve.weight)
        precisions = []
        for order, hit, ends in self.rankings:
            ranked = weights[order]
            hits, seen = np.cumsum(ranked * hit)[ends], np.cumsum(ranked)[ends]
            if hits[-1] > 0:
                gains = np.diff(hits, prepend=0) / hits[-1]
                precisions.append(gains @ (hits / np.maximum(seen, 1e-300)))
        found["average_precision"] = np.mean(precisions) if precisions else np.nan
        return {name: float(found[name]) for name in LOWER_IS_BETTER}

    def _ranking(self, k: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Sorted once, so that each resample takes linear time."""
        order = np.argsort(-self.p[:, k], kind="stable")
        ends = np.flatnonzero(np.diff(self.p[order, k], append=-1))
        return order, self.y[order] == k, ends


def score_table(predictions: Mapping[Any, Predictions]) -> pd.DataFrame:
    """A row of scores for each set of predictions of the same labels.

    `<score>_se` is the standard error of a row's difference from the best row on that score,
    from one bootstrap of the units that all rows share.
    """
    first = next(iter(predictions.values()))
    scored = np.unique(first.unit)
    rng = np.random.default_rng(0)
    count = _RESAMPLES if first.p.size < 1_000_000 else _RESAMPLES // 4
    resamples = [
        np.bincount(rng.choice(scored, len(scored)), minlength=first.units).astype(float)
        for _ in range(count if len(predictions) > 1 else 0)
    ]
    table = pd.DataFrame([p.scores() for p in predictions.values()], index=list(predictions))
    again = [pd.DataFrame([p.scores(w) for w in resamples]) for p in predictions.values()]
    columns = {}
    for name, lower in LOWER_IS_BETTER.items():
        best = int(np.argsort(table[name].to_numpy() * (1 if lower else -1))[0])
        columns[name] = table[name]
        columns[f"{name}_se"] = [
            (a[name] - again[best][name]).std() if resamples else 0.0 for a in again
        ]
    return pd.DataFrame(columns)


def _padded(maps: Any, fill: int) -> NDArray[Any]:
    """Maps of several sizes as one array, filled out to the largest."""
    shape = np.max([np.shape(each) for each in maps], axis=0)
    whole = np.full((len(maps), *shape), fill, np.result_type(np.asarray(maps[0]), np.int8))
    for out, each in zip(whole, maps, strict=True):
        out[*map(slice, np.shape(each))] = each
    return whole
