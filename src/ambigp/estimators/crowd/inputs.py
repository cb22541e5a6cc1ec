"""Checks of the votes and the confidence that `CrowdClassifier` is given."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import column_or_1d

from ambigp.io.messages import note, quote
from ambigp.io.names import USUAL_NAMES, label_key
from ambigp.io.tables.table import Table
from ambigp.io.votes import Votes
from ambigp.io.votes.items import rows_by_index
from ambigp.io.votes.labels import Names
from ambigp.io.votes.memory import VotesLike, as_votes
from ambigp.models.base.checks import as_matrix

type Features = pd.DataFrame | ArrayLike
type Confidence = pd.DataFrame | pd.Series | NDArray[np.floating] | Sequence[float]


def item_ids(X: Features, size: int) -> pd.Index:
    """A DataFrame's index, or else row numbers."""
    return X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(size)


def note_id_columns(X: Features) -> None:
    """Point out ids that were left among the features."""
    if isinstance(X, pd.DataFrame) and (
        ids := Table(X, "X", origin="pandas").matching(*USUAL_NAMES["item"])
    ):
        note("X", f"took {quote(ids[0])} for a feature; if it holds the ids, make it the index")


def recoded(votes: Votes, known: Names, against_rest: bool) -> Votes:
    """New votes, numbered by the `known` classes [K] of training. Other labels follow those."""
    names = votes.classes.tolist()
    if against_rest:
        codes = [int(label_key(name) == label_key(known[1])) for name in names]
        return replace(votes, label=np.take(codes, votes.label), classes=known)
    order = list(dict.fromkeys([*known.tolist(), *names]))
    codes = [order.index(name) for name in names]
    return replace(votes, label=np.take(codes, votes.label), classes=np.array(order, object))


def checked_votes(
    y: VotesLike | None, items: pd.Index, positive: object, *, training: bool = True
) -> Votes:
    """Votes from any form; for `training` they must have two classes or more."""
    if y is None:
        raise ValueError("CrowdClassifier requires y to be passed, but the target y is None")
    if not isinstance(y, Votes | pd.DataFrame | pd.Series | list | tuple):
        y = np.asanyarray(y)
    if not isinstance(y, Votes | pd.DataFrame) and np.shape(y)[1:] == (1,):
        y = column_or_1d(y, warn=True)
    votes = as_votes(y, items)
    if votes.classes.dtype.kind == "f" and len(odd := votes.classes[votes.classes % 1 != 0]):
        raise ValueError(
            f"Unknown label type: continuous values such as {odd[0]} "
            "are not classes; round them, or give each class a name"
        )
    if positive is not None:
        votes = votes.one_against_rest(positive)
    if training and len(used := np.unique(votes.label)) < 2:
        raise ValueError(
            f"the votes hold only one class, {votes.classes.tolist()[used[0]]!r}; "
            "a classifier needs at least two"
        )
    return votes


def checked_confidence(
    confidence: Confidence | None, items: pd.Index, votes: Votes
) -> NDArray[np.float64] | None:
    """The confidence as [N, C]. Several columns are put on one scale."""
    if confidence is None:
        return None
    if len(confidence) != len(votes.items):
        raise ValueError(f"confidence has {len(confidence)} rows, but X has {len(votes.items)}")
    if isinstance(confidence, pd.Series | pd.DataFrame):
        rows = rows_by_index(confidence.index, items, "confidence", vector=True)
        confidence = confidence.iloc[np.argsort(rows)]
    values = np.array(confidence)
    voted = votes.counts().any(axis=1)
    values[~voted] = values[voted][0]  # never used, so it may be missing
    matrix: NDArray[np.float64] = as_matrix(values, "confidence")
    spread = matrix[voted].std(axis=0)
    return matrix / np.where(spread > 0, spread, 1.0) if matrix.shape[1] > 1 else matrix
