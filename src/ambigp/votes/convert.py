"""Recognise the form of votes that are held in memory."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ambigp.table import USUAL_NAMES, Table, listing, name_key
from ambigp.votes.container import Votes
from ambigp.votes.forms import from_long, from_wide, usual_columns
from ambigp.votes.items import is_positional, rows_by_column, rows_by_index
from ambigp.votes.labels import native


def as_votes(votes: Votes | pd.DataFrame | pd.Series | ArrayLike, items: pd.Index) -> Votes:
    """Votes on `items` [N], the index of the features, from any of these forms.

    - A long DataFrame with the columns item, annotator (optional) and label, or other usual
      names such as task, worker and label.
    - A wide DataFrame or array [N, A], with NaN, None or NA for no vote. A DataFrame's rows are
      matched by id where its index or an item column holds ids, and otherwise in order.
    - A vector [N] of labels: one unnamed vote for each item, or NaN or None for none. A Series
      is matched by id only if both it and `items` have ids.
    - A `Votes`, as from `Votes.from_counts`: counts cannot be told from a wide table by looking.

    Labels are taken exactly as given, so "Yes" and "yes" are two classes.
    """
    if isinstance(votes, Votes):
        rows = rows_by_index(pd.Index(votes.items), items, "votes")
        return replace(votes, item=rows[votes.item], items=native(items))
    if isinstance(votes, pd.DataFrame):
        return _from_frame(votes, items)
    if isinstance(votes, pd.Series) and not (is_positional(votes.index) or is_positional(items)):
        rows = rows_by_index(votes.index, items, "votes")
        return from_wide(Table(votes.to_frame(), "votes"), rows, items, named=False)

    # As objects, a list keeps its NaN from becoming the text "nan".
    array = np.asanyarray(votes, dtype=object if isinstance(votes, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"votes: expected the shape [items] or [items, annotators], not {array.shape}"
        )
    frame = pd.DataFrame(array)
    rows = rows_by_index(frame.index, pd.RangeIndex(len(items)), "votes")
    return from_wide(Table(frame, "votes"), rows, items, named=array.ndim == 2)


def _from_frame(frame: pd.DataFrame, items: pd.Index) -> Votes:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()]
        raise ValueError(f"votes: several columns are named {listing(repeated)}; rename them")
    if frame.index.nlevels > 1 and items.nlevels == 1:
        frame = frame.reset_index()
    table = Table(frame, "votes")
    item, annotator, label = (_find(table, role) for role in USUAL_NAMES)
    if label is None and annotator is not None:
        raise table.error(
            f"there is an annotator column but no label column among {listing(frame.columns)}; "
            "rename the column of labels to 'label'"
        )
    if item is None and name_key(frame.index.name) in map(name_key, USUAL_NAMES["item"]):
        item = frame.index.name
        table = Table(frame.reset_index(), "votes")

    if item is not None:
        rows = rows_by_column(table, item, items)
    elif label is not None and (annotator is not None or frame.shape[1] > 1):
        raise table.error(
            f"there is a label column but no item column among {listing(frame.columns)}; "
            "rename the column of item ids to 'item'"
        )
    else:
        rows = rows_by_index(frame.index, items, "votes")

    if label is not None:
        return from_long(table, rows, items, annotator, label)
    if item is not None:
        if pd.Index(rows).has_duplicates:
            raise table.error(
                f"items repeat, but there is no label column among {listing(frame.columns)}; "
                "rename the column of labels to 'label'"
            )
        table = replace(table, frame=table.frame.drop(columns=item))
    return from_wide(table, rows, items)


def _find(table: Table, role: str) -> Hashable:
    found = usual_columns(table, role)
    if len(found) > 1:
        raise table.error(f"each of {listing(found)} could be the {role} column; keep only one")
    return found[0] if found else None
