"""Refusing votes and gold that scikit-learn's tools would put on the wrong rows, or misread.

A `Pipeline` hands over X as an array, without its ids, and nothing tells that from an array of
the user's. Cross-validation fits clones to some of the rows, cuts only those arguments that have an
entry for each row, and scores y as one label an item.
"""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from ambigp.estimators.crowd.inputs import Features, Gold
from ambigp.io.messages import quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.votes import Votes
from ambigp.io.votes.items import is_positional, positions
from ambigp.io.votes.memory import VotesLike

_KEEP_IDS = (
    "If the ids are X's row numbers, pass pd.DataFrame(X), or pd.Series(list(X)) for images; "
    "otherwise put them in X's index. A Pipeline keeps the index after "
    'set_output(transform="pandas")'
)


def require_ids(X: Features, y: VotesLike, gold: Gold | None, items: pd.Index) -> None:
    """Refuse votes or gold that name their items, if X has no ids to find them by.

    Args:
        X, y, gold: As the user gave them.
        items: [N] the row numbers that stand in for the ids of such an X.
    """
    if _has_ids(X):
        return
    is_keyed = _is_keyed(gold, items) or _picks_rows_of(gold, y)
    for name, named in (("the votes", _names_items(y, items)), ("gold", is_keyed)):
        if named:
            raise ValueError(f"the items of {name} are named by id, but X has no ids. {_KEEP_IDS}")


def require_safe_in_folds(
    X: Features, y: VotesLike, gold: Gold | None, items: pd.Index, votes: Votes, positive: object
) -> None:
    """Refuse gold that a fold would misplace, and votes that a scorer would silently misread.

    Args:
        X, y, gold: As a clone was given them.
        items, votes: What was read from `X` and from `y`.
        positive: The label that is set against the rest, or None.
    """
    if isinstance(gold, pd.Series | pd.DataFrame) and not (
        _has_ids(X) and (gold.index.equals(items) or _are_among(gold.index, items))
    ):
        raise ValueError(
            "gold that is not on X's index would land on other rows in each fold; give an array "
            "with a label or None for every row"
        )
    if isinstance(y, Votes):
        return
    shape = np.asarray(y).shape
    if positive is not None and shape[1:] in ((), (1,)):
        negative = votes.one_against_rest(positive).classes.tolist()[0]
        if negative not in votes.classes.tolist():
            raise ValueError(
                f"scikit-learn's tools do not know that {quote(negative)} stands for the other "
                "labels; leave out positive= and pass y == positive"
            )
    if _looks_like_indicators(shape, votes):
        raise ValueError(
            "scikit-learn's scorers and cross_val_predict would take each annotator for a class, "
            "as there are two of each; pass votes.astype(str) and use the default scorer, or fit "
            "and predict in a loop over the folds"
        )
    if _may_be_renumbered(y):
        raise ValueError(
            "for probabilities, cross_val_predict would take each annotator for a class; fit and "
            "predict in a loop over the folds. Other tools take these votes as pd.DataFrame(votes)"
        )


def _has_ids(X: Features) -> bool:
    """Whether X names its items, in an index or by keys."""
    return isinstance(X, pd.DataFrame | pd.Series | Mapping)


def _names_items(votes: object, items: pd.Index) -> bool:
    """Whether votes can be matched to the items only by id, and not by their order."""
    if isinstance(votes, Votes):
        return len(votes.items) != len(items) and _are_among(pd.Index(votes.items), items)
    if not isinstance(votes, pd.DataFrame):
        return False
    columns, id_names = {name_key(name) for name in votes.columns}, _usual("item")
    is_long = not columns.isdisjoint(_usual("label")) and name_key(votes.index.name) in id_names
    is_partial = len(votes) != len(items) and not is_positional(votes.index)
    has_id_column = votes.index.nlevels > 1 or not columns.isdisjoint(id_names)
    return is_long or is_partial or has_id_column or _is_pivoted(votes)


def _is_pivoted(votes: pd.DataFrame) -> bool:
    """Whether a wide table is as `pivot` leaves it: in the order of its ids, whatever X's is."""
    has_named_axes = votes.index.name is not None and votes.columns.name is not None
    return has_named_axes and votes.index.is_monotonic_increasing


def _is_keyed(gold: Gold | None, items: pd.Index) -> bool:
    """Whether gold goes by ids. A Series for the first rows, or for all of them, goes in order."""
    if isinstance(gold, Mapping):
        return bool(gold)
    if isinstance(gold, pd.DataFrame | pd.Series):
        is_in_order = len(gold) == len(items) and not _are_among(gold.index, items)
        return not (is_in_order or is_positional(gold.index))
    return _names_items(gold, items)


def _picks_rows_of(gold: Gold | None, y: VotesLike) -> bool:
    """Whether y still has the ids that X has lost, and by them gold means other rows."""
    if not (isinstance(gold, pd.Series | pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame)):
        return False
    return set(gold.index) <= set(y.index) and not gold.index.equals(y.index[: len(gold)])


def _are_among(ids: pd.Index, items: pd.Index) -> bool:
    return bool((positions(ids, items) >= 0).all())


def _usual(role: str) -> set[str]:
    """The keys of the names that a column with this `role` usually has."""
    return {name_key(name) for name in USUAL_NAMES[role]}


def _looks_like_indicators(shape: tuple[int, ...], votes: Votes) -> bool:
    """Whether the scorers would take a wide table for a matrix with a column for each class.

    They do so with any full table of two numbers. Unless it has two columns, they then object.
    """
    classes = votes.classes.tolist()
    are_two_numbers = len(classes) == 2 and all(isinstance(name, Real) for name in classes)
    return are_two_numbers and shape[1:] == (2,) and len(votes.label) == np.prod(shape)


def _may_be_renumbered(y: VotesLike) -> bool:
    """Whether y may be a wide table that `cross_val_predict` has garbled.

    For probabilities it numbers each column's labels from 0, with a gap as one more class. With
    more classes than columns it then fails. If each column has just 0 and 1, no harm was done.
    """
    if not (isinstance(y, np.ndarray) and y.ndim == 2 and y.dtype.kind == "i"):
        return False
    is_binary = (y.min(axis=0) == 0).all() and (y.max(axis=0) == 1).all()
    return bool(y.min() == 0 and y.max() < y.shape[1] and not is_binary)
