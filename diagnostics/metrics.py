"""Scores of class probabilities, with paired standard errors.

log_loss           the mean of -log p(the true class)
brier              the mean of Σ_k (p_k - [k is true])², halved if there are two classes
calibration_error  the mean gap between stated and observed frequency, over ten bins
accuracy           how often the likeliest class is the true one
average_precision  the precision averaged over recall, of class 1 if there are two classes,
                   and otherwise the mean over the classes that occur
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ambigp.arrays import Floats

LOWER_IS_BETTER = {
    "log_loss": True,
    "brier": True,
    "calibration_error": True,
    "accuracy": False,
    "average_precision": False,
}
_BINS = 10
_RESAMPLES = 200


class ReliabilityCurve(NamedTuple):
    """A reliability curve, with an entry for each bin of predicted probability that is not empty.

    Attributes:
        predicted: The mean probability that was stated.
        observed: The share of those predictions that came true.
        weight: Their number, or their total weight.
    """

    predicted: Floats
    observed: Floats
    weight: Floats


class _Ranking(NamedTuple):
    """The n labels, sorted by the probability of one class, highest first.

    Attributes:
        order: [n], the indices that sort them.
        is_hit: [n], in that order, whether the label is that class.
        ends: The last position of each run of equal probabilities, which no threshold can split.
    """

    order: NDArray[np.intp]
    is_hit: NDArray[np.bool_]
    ends: NDArray[np.intp]


class Predictions:
    """Probabilities [..., K] beside true classes [...], of which -1 is unknown and not scored.

    The first axis holds the independent units: items, or whole images, which may differ in size.

    Attributes:
        p, y: The probabilities [n, K] and the classes [n] of the labels that are known.
        units: The number of independent units.
        unit: [n], the unit that each label belongs to.
        by_label: Every label's own "log_loss", "brier" and "accuracy", as [n].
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
        p_true = self.p[np.arange(len(self.y)), self.y].astype(float)
        self.by_label = {
            "log_loss": -np.log(np.maximum(p_true, 1e-15)),
            "brier": (1 - 2 * p_true + np.sum(self.p**2, axis=1)) / (2 if classes == 2 else 1),
            "accuracy": self.p.argmax(axis=1) == self.y,
        }
        binary = classes == 2
        self.stated = self.p[:, 1] if binary else self.p.max(axis=1)
        self.outcome = self.y == 1 if binary else self.by_label["accuracy"]
        self.rankings = [self._ranking(k) for k in ([1] if binary else range(classes))]

    def reliability(self, weights: Floats | None = None) -> ReliabilityCurve:
        """The reliability curve of class 1, or with more than two classes of the likeliest one.

        `weights` [n] says how often each label counts; by default once.
        """
        weights = np.ones(len(self.y)) if weights is None else weights
        bins = np.minimum(self.stated * _BINS, _BINS - 1).astype(int)
        stated, outcome, total = (
            np.bincount(bins, weights * x) for x in (self.stated, self.outcome, 1.0)
        )
        used = total > 0
        return ReliabilityCurve(
            stated[used] / total[used], outcome[used] / total[used], total[used]
        )

    def scores(self, unit_weights: Floats | None = None) -> dict[str, float]:
        """All five scores, by name. In a resample, each unit counts `unit_weights` times."""
        weights = np.ones(len(self.y)) if unit_weights is None else unit_weights[self.unit]
        scores = {
            name: np.average(values, weights=weights) for name, values in self.by_label.items()
        }
        curve = self.reliability(weights)
        gaps = np.abs(curve.predicted - curve.observed)
        scores["calibration_error"] = np.average(gaps, weights=curve.weight)
        precisions = []
        for order, is_hit, ends in self.rankings:
            ranked_weights = weights[order]
            hits, seen = np.cumsum(ranked_weights * is_hit)[ends], np.cumsum(ranked_weights)[ends]
            if hits[-1] > 0:
                recall_steps = np.diff(hits, prepend=0) / hits[-1]
                precisions.append(recall_steps @ (hits / np.maximum(seen, 1e-300)))
        scores["average_precision"] = np.mean(precisions) if precisions else np.nan
        return {name: float(scores[name]) for name in LOWER_IS_BETTER}

    def _ranking(self, k: int) -> _Ranking:
        """The ranking for class `k`. It is sorted once, so each resample takes linear time."""
        order = np.argsort(-self.p[:, k], kind="stable")
        ends = np.flatnonzero(np.diff(self.p[order, k], append=-1))
        return _Ranking(order, self.y[order] == k, ends)


def score_table(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """A row of scores for each set of predictions of the same labels.

    `<score>_se` is the standard error of a row's difference from the best row on that score,
    from one bootstrap of the units that all rows share.
    """
    first = next(iter(predictions.values()))
    scored_units = np.unique(first.unit)
    rng = np.random.default_rng(0)
    num_resamples = _RESAMPLES if first.p.size < 1_000_000 else _RESAMPLES // 4
    resamples = []
    if len(predictions) > 1:
        for _ in range(num_resamples):
            drawn = rng.choice(scored_units, len(scored_units))
            resamples.append(np.bincount(drawn, minlength=first.units).astype(float))
    table = pd.DataFrame([row.scores() for row in predictions.values()], index=list(predictions))
    resampled = [
        pd.DataFrame([row.scores(weights) for weights in resamples]) for row in predictions.values()
    ]
    columns = {}
    for name, lower_is_better in LOWER_IS_BETTER.items():
        losses = table[name].to_numpy() if lower_is_better else -table[name].to_numpy()
        best = int(np.argsort(losses)[0])  # unlike `argmin`, this never prefers NaN
        columns[name] = table[name]
        columns[f"{name}_se"] = [
            (scores[name] - resampled[best][name]).std() if resamples else 0.0
            for scores in resampled
        ]
    return pd.DataFrame(columns)


def _padded(maps: Sequence[ArrayLike], fill: int) -> NDArray[Any]:
    """`maps` of several sizes as one array, each padded with `fill` to the largest."""
    shape = np.max([np.shape(array) for array in maps], axis=0)
    stack = np.full((len(maps), *shape), fill, np.result_type(np.asarray(maps[0]), np.int8))
    for target, array in zip(stack, maps, strict=True):
        target[*map(slice, np.shape(array))] = array
    return stack
