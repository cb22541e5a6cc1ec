"""Checking the votes that an estimator is given, and the gold, groups, weights and confidence."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import column_or_1d

from ambigp.arrays import Codes, Floats, Indices
from ambigp.io.messages import listing, note, quote
from ambigp.io.names import USUAL_NAMES, label_key
from ambigp.io.tables.table import Table
from ambigp.io.tags import have_tag, label_of_several_tags
from ambigp.io.votes import Votes
from ambigp.io.votes.items import is_positional, positions, rows_by_index, unknown_items
from ambigp.io.votes.labels import Names, blank
from ambigp.io.votes.memory import VotesLike, as_votes
from ambigp.models.base.checks import as_matrix

type Features = pd.DataFrame | pd.Series | ArrayLike | Sequence[object]
type Confidence = pd.DataFrame | pd.Series | NDArray[np.floating] | Sequence[float]
type Gold = pd.Series | Mapping[Hashable, object] | Votes | ArrayLike
type AnnotatorGroups = Mapping[Any, Hashable] | pd.Series
"""By annotator, the name of their group. `Mapping[Hashable, ...]` would refuse keys of `str`."""


def item_ids(X: Features, size: int) -> pd.Index:
    """A DataFrame's index, or else row numbers."""
    return X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(size)


def note_id_columns(X: Features) -> None:
    """Point out ids that were left among the features."""
    if not isinstance(X, pd.DataFrame):
        return
    if ids := Table(X, "X", origin="pandas").matching(*USUAL_NAMES["item"]):
        remedy = "make it the index, or leave it out with --ignore"
        note("features", f"took {quote(ids[0])} for a feature; if it holds the ids, {remedy}")


def note_sets_of_tags(votes: Votes) -> None:
    """Point out labels that are sets of tags, and are about to be fitted as classes."""
    if (example := label_of_several_tags(map(str, votes.classes.tolist()))) is not None:
        note(
            "votes",
            f"some labels hold several tags, as {quote(example)} does, and each set is fitted as a "
            "class; --multilabel or MultiLabelClassifier fits each tag, and --positive fits one",
        )


def recoded(votes: Votes, known: Names, against_rest: bool) -> Votes:
    """New votes, numbered by the `known` classes [K] of training. Other labels follow those.

    If training set one label `against_rest`, the two known classes are the rest and that label.
    """
    names = votes.classes.tolist()
    if against_rest:
        codes = np.array(have_tag(names, known[1]), np.intp).tolist()
        return replace(votes, label=np.take(codes, votes.label), classes=known)
    order = list(dict.fromkeys([*known.tolist(), *names]))
    codes = [order.index(name) for name in names]
    return replace(votes, label=np.take(codes, votes.label), classes=np.array(order, object))


def checked_votes(
    y: VotesLike | None,
    items: pd.Index,
    positive: object,
    *,
    training: bool = True,
    ratings: bool = False,
) -> Votes:
    """Votes from any form that a user may give.

    Args:
        y: The user's votes.
        items: [N] the ids of X's rows.
        positive: A label to set against all the others, or None.
        training: Whether the votes must have two classes or more.
        ratings: Whether the labels are known to be ratings. Other numbers must be whole or half
            points.
    """
    if y is None:
        raise ValueError("CrowdClassifier requires y to be passed, but the target y is None")
    if not isinstance(y, Votes | pd.DataFrame | pd.Series | list | tuple):
        y = np.asanyarray(y)
    if not isinstance(y, Votes | pd.DataFrame) and np.shape(y)[1:] == (1,):
        y = column_or_1d(y, warn=True)
    votes = as_votes(y, items)
    if not ratings and (fraction := first_fraction(votes.classes)) is not None:
        raise ValueError(
            f"Unknown label type: continuous values such as {fraction} "
            "are not classes; round them, give each class a name, or use the model 'ordinal'"
        )
    if positive is not None:
        votes = votes.one_against_rest(positive)
    if training and len(used := np.unique(votes.label)) < 2:
        raise ValueError(
            f"the votes hold only one class, {votes.classes.tolist()[used[0]]!r}; "
            "a classifier needs at least two"
        )
    return votes


def first_fraction(classes: Names) -> np.floating | None:
    """The first of the `classes` that is a number, yet neither a whole nor a half point."""
    return next(iter(classes[classes % 0.5 != 0]), None) if classes.dtype.kind == "f" else None


def checked_gold(
    gold: Gold | None, items: pd.Index, votes: Votes, positive: object = None
) -> Codes | None:
    """Each item's trusted class [N], with -1 for none; None if no item has one.

    Args:
        gold: The user's trusted labels.
        items: [N] the ids of X's rows.
        votes: The votes, whose classes number the result.
        positive: If not None, the classes are numbered as by `one_against_rest`, whose names the
            gold labels may use too.
    """
    if gold is None:
        return None
    rows, labels = _gold_labels(gold, items)
    exact = {name: code for code, name in enumerate(votes.classes.tolist())}
    if positive is not None:
        sides = replace(votes, label=np.arange(len(votes.classes))).one_against_rest(positive)
        by_side = {name: code for code, name in enumerate(sides.classes.tolist())}
        exact = by_side | dict(zip(exact, sides.label.tolist(), strict=True))
    respelled = {label_key(name): code for name, code in exact.items()}
    codes = np.array(
        [exact.get(label, respelled.get(label_key(label), -1)) for label in labels], np.intp
    )
    if (codes < 0).any():
        raise ValueError(
            f"gold: nobody voted for {quote(labels[codes.argmin()])}, the label of item "
            f"{quote(items[rows[codes.argmin()]])}; the classes are "
            f"{listing(votes.classes.tolist(), 30)}"
        )
    by_item = np.full(len(items), -1)
    by_item[rows] = codes
    if (twice := by_item[rows] != codes).any():
        item = items[rows[twice.argmax()]]
        raise ValueError(f"gold: item {quote(item)} has two different labels; keep one")
    if not len(rows):
        note("gold", "holds no labels")
    return by_item if len(rows) else None


def latest_gold(golds: Iterable[Gold | None], votes: Votes) -> Codes | None:
    """`checked_gold` of several sets of gold labels, of which a later one overrules."""
    codes = None
    for gold in golds:
        if (later := checked_gold(gold, pd.Index(votes.items), votes)) is not None:
            codes = later if codes is None else np.where(later >= 0, later, codes)
    return codes


def _gold_labels(gold: Gold, items: pd.Index) -> tuple[Indices, list[object]]:
    """The rows [G] that have gold, and their labels."""
    if isinstance(gold, Votes):
        return as_votes(gold, items).item, gold.classes[gold.label].tolist()
    if isinstance(gold, pd.DataFrame) and gold.shape[1] == 1:
        gold = gold.iloc[:, 0]
    if not isinstance(gold, pd.Series | Mapping):
        if np.shape(gold) != (len(items),):
            raise ValueError(
                "gold must be a Series or a dict from items to labels, or hold a label or None "
                f"for each of the {len(items):,} items; it has the shape {np.shape(gold)}"
            )
        return _filled(np.arange(len(items)), pd.Series(list(np.asarray(gold, object))))
    series = pd.Series(gold, dtype=object)
    if series.index.equals(items):
        return _filled(np.arange(len(items)), series)
    if not items.is_unique:
        raise ValueError("gold: X's ids repeat, so give an array with a label or None for each row")
    rows = positions(series.index, items)
    if (rows >= 0).all():
        return _filled(rows, series)
    covers_all = isinstance(gold, pd.Series) and len(series) == len(items)
    if covers_all and (is_positional(items) or is_positional(series.index)):
        return _filled(np.arange(len(items)), series)  # one side has no ids, so the order decides
    raise ValueError(f"gold: {unknown_items(series.index[rows < 0], items)}")


def _filled(rows: Indices, labels: pd.Series) -> tuple[Indices, list[object]]:
    """The `rows` whose label is not blank, and those labels."""
    has_label = ~blank(labels)
    return rows[has_label], labels[has_label].tolist()


def checked_groups(groups: AnnotatorGroups | None, votes: Votes) -> Names | None:
    """The name [A] of each annotator's group, with None for no group; None if there are none."""
    if groups is None:
        return None
    example = "as in groups={'gpt-4o': 'models', 'llama': 'models'}"
    if not isinstance(groups, Mapping | pd.Series):
        raise TypeError(f"groups must give each such annotator's group, {example}")
    names = votes.annotators.tolist()
    exact = {name: code for code, name in enumerate(names)}
    respelled = {label_key(name): code for code, name in enumerate(names)}
    by_annotator = np.full(len(names), None, object)
    for annotator, group in groups.items():
        if not pd.api.types.is_scalar(group):
            raise TypeError(f"groups must go from an annotator to the name of a group, {example}")
        if (code := exact.get(annotator, respelled.get(label_key(annotator)))) is None:
            known = f"the annotators are {listing(names, 20)}" if names else "no vote has a name"
            raise ValueError(f"groups: {quote(annotator)} cast no votes; {known}")
        by_annotator[code] = None if pd.isna(group) else str(group)
    return by_annotator if pd.notna(by_annotator).any() else None


def checked_weight(weight: ArrayLike | None, items: pd.Index) -> Floats | None:
    """`sample_weight` as [N]; None if every item counts once."""
    if weight is None:
        return None
    values = np.asarray(weight, float)
    values = np.full(len(items), values) if values.ndim == 0 else values
    if values.shape != (len(items),):
        raise ValueError(f"sample_weight has the shape {values.shape}, but X {len(items)} rows")
    if isinstance(weight, pd.Series):
        rows = rows_by_index(weight.index, items, "sample_weight", vector=True)
        values = values[np.argsort(rows)]
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise ValueError("sample_weight must hold finite numbers that are not negative")
    if not values.any():
        raise ValueError("sample_weight must hold at least one weight that is not zero")
    if values.max() < 0.1:
        problem = f"the items together count as only {values.sum():.2g}"
        note("sample_weight", f"{problem}; scale the weights so that 1 stands for one item")
    return None if np.all(values == 1) else values


def checked_confidence(
    confidence: Confidence | None, items: pd.Index, votes: Votes
) -> Floats | None:
    """The confidence as [N, C]. Several columns are put on one scale.

    An item without votes may lack one, and then gets the mean: it may still have a gold label.
    """
    if confidence is None:
        return None
    if len(confidence) != len(votes.items):
        raise ValueError(f"confidence has {len(confidence)} rows, but X has {len(votes.items)}")
    if isinstance(confidence, pd.Series | pd.DataFrame):
        rows = rows_by_index(confidence.index, items, "confidence", vector=True)
        confidence = confidence.iloc[np.argsort(rows)]
    values = np.array(confidence)
    voted = votes.counts().any(axis=1)
    missing = pd.isna(values).reshape(len(values), -1) & ~voted[:, None]
    values[missing.reshape(values.shape)] = 0
    matrix: Floats = as_matrix(values, "confidence")
    matrix = np.where(missing, matrix[voted].mean(axis=0), matrix)
    spread = matrix[voted].std(axis=0)
    return matrix / np.where(spread > 0, spread, 1.0) if matrix.shape[1] > 1 else matrix
