"""Which unlabelled items to send out next: those of which the classifier is least sure."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ambigp.arrays import Flags, Floats
from ambigp.estimators.crowd.data import CrowdData
from ambigp.estimators.crowd.features import TakesInputs
from ambigp.estimators.crowd.inputs import Features
from ambigp.estimators.crowd.shown import Shown, as_series, caption
from ambigp.io.messages import note, plural
from ambigp.io.votes.items import is_positional
from ambigp.io.votes.labels import Names


class Pool(NamedTuple):
    """P items that have no labels, from which to pick a batch of at most `size`.

    Attributes:
        X: [P, D] their scaled features.
        items: [P] their ids.
        raw: [P] their texts or images, if the classifier has an encoder.
        shown: That classifier's record of its own texts or images.
    """

    X: Floats
    items: pd.Index
    size: int
    raw: pd.Series | None = None
    shown: Shown | None = None

    @classmethod
    def unlabelled(cls, classifier: TakesInputs, X: Features, size: int) -> Self:
        """The items of `X` that had neither votes nor gold when the `classifier` was fitted."""
        if not (isinstance(size, int | np.integer) and size >= 1):
            raise ValueError(f"n must be a whole number from 1, not {size!r}")
        check_is_fitted(classifier, "fit_")
        encoder, shown, data = classifier.encoder_, classifier.shown_, classifier.training_
        if encoder is None or shown is None:
            raw = None
            scaled, items = classifier._scaled(X)
            is_new = ~_labelled_already(scaled, items, data)
        else:
            raw = as_series(X, encoder)  # only the new ones are encoded, below
            is_new = shown.unseen(raw, encoder, data.usable)
        if not is_new.any():
            raise ValueError("every item in the pool is labelled already; give the other items")
        if is_new.sum() < size:
            note("pool", f"has only {plural(int(is_new.sum()), 'item')} without labels")
        if raw is None:
            return cls(scaled[is_new], items[is_new], size)
        scaled, items = classifier._scaled(raw[is_new])
        return cls(scaled, items, size, raw[is_new], shown)

    def batch(self, sureness: Floats, labels: Names, probabilities: Floats) -> pd.DataFrame:
        """The table of the items with the least `sureness` [P]. Copies of an item come last.

        It shows each one's likeliest label and that label's probability, which are given as [P].
        """
        is_copy = pd.Index([row.tobytes() for row in self.X]).duplicated()
        rows = np.lexsort((sureness, is_copy))[: self.size]
        columns = {
            "rank": np.arange(1, len(rows) + 1),
            "label": labels[rows],
            "probability": probabilities[rows],
        }
        ids = self.items[rows]
        table = pd.DataFrame(columns, ids if ids.nlevels > 1 else ids.rename("item"))
        if self.raw is None or self.shown is None:
            return table
        return self.shown.beside(table, map(caption, self.raw.iloc[rows]))


def _labelled_already(X: Floats, items: pd.Index, data: CrowdData) -> Flags:
    """Which of a pool's rows [P] are training items with votes or gold.

    They have the same scaled features `X` [P, D] and the same id. Without ids, the features
    decide alone, if they are enough to tell the training items apart.
    """
    known, rows = pd.Index(data.votes.items), np.flatnonzero(data.usable)
    features = {data.X[row].tobytes() for row in rows}
    if len(features) == len(rows) and (is_positional(items) or is_positional(known)):
        return np.array([row.tobytes() in features for row in X], bool)
    seen = {(str(known[row]), data.X[row].tobytes()) for row in rows}
    pool = zip(items, X, strict=True)
    return np.array([(str(item), row.tobytes()) in seen for item, row in pool], bool)
