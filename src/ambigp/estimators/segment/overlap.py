"""How well predicted classes overlap with masks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.estimators.segment.inputs import Drawn


def confusion_counts(
    predicted: Iterable[NDArray[Any]], drawn: Sequence[Drawn], classes: int
) -> NDArray[np.int64]:
    """Pixels [K + 1, K] by the mask's class and the predicted one. The last row is other values."""
    counts = np.zeros((classes + 1) * classes, np.int64)
    for found, masks in zip(predicted, drawn, strict=True):
        for _, mask in masks:
            counts += np.bincount((mask * classes + found)[mask >= 0], minlength=len(counts))
    if not counts.any():
        raise ValueError("no pixel is labelled, so there is nothing to score")
    return counts.reshape(-1, classes)


def class_table(counts: NDArray[np.int64], classes: Sequence[Any]) -> pd.DataFrame:
    """Each class's scores from `confusion_counts`; NaN for a share of no pixels."""
    both, true, found = np.diag(counts), counts[:-1].sum(axis=1), counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        columns = {"iou": both / (true + found - both), "dice": 2 * both / (true + found)}
        columns |= {"precision": both / found, "recall": both / true, "pixels": true}
    return pd.DataFrame(columns, pd.Index(classes, name="class"))
