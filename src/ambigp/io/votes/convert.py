"""Recognise the form of votes that are held in memory."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ambigp.io.tables.table import USUAL_NAMES, Table, listing, name_key, note
from ambigp.io.votes.container import Votes
from ambigp.io.votes.forms import (
    NOT_AN_ANNOTATOR,
    common_total,
    from_long,
    from_wide,
    usual_columns,
)
from ambigp.io.votes.items import rows_by_column, rows_by_index
from ambigp.io.votes.labels import Codes, native


def as_votes(votes: Votes | pd.DataFrame | pd.Series | ArrayLike, items: pd.Index) -> Votes:
    """Votes on `items` [N], the index of the features, from any of these forms.

    - A long DataFrame with the columns item, annotator (optional) and label, or other usual
      names such as task, worker and label.
    - A wide DataFrame or array [N, A], with NaN, None or NA for no vote. A DataFrame's rows are
      matched by its item column if it has one, and otherwise as `rows_by_index` says.
    - A vector [N] of labels: one unnamed vote for each item, or NaN or None for none.
    - A `Votes`, as from `Votes.from_counts`: counts cannot be told from a wide table by looking.

    Labels are taken exactly as given, so "Yes" and "yes" are two classes.
    """
    if isinstance(votes, Votes):
        rows = rows_by_index(pd.Index(votes.items), items, "votes")
        return replace(votes, item=rows[votes.item], items=native(items))
    if isinstance(votes, pd.DataFrame):
        return _from_frame(votes, items)
    if isinstance(votes, pd.Series):
        rows = rows_by_index(votes.index, items, "votes", vector=True)
        return from_wide(Table(votes.to_frame(), "votes"), rows, items, named=False)

    # As objects, a list keeps its NaN from becoming the text "nan".
    array = np.asanyarray(votes, dtype=object if isinstance(votes, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"votes: expected the shape [items] or [items, annotators], not {array.shape}"
        )
    frame = pd.DataFrame(array)
    rows = rows_by_index(frame.index, pd.RangeIndex(len(items)), "votes")
    if array.ndim == 1:
        return from_wide(Table(frame, "votes"), rows, items, named=False)
    return _from_wide(Table(frame, "votes"), rows, items)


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
    indexed = name_key(frame.index.name) in map(name_key, USUAL_NAMES["item"])
    if item is None and label is not None and indexed:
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
        known = item, annotator, label, *table.matching("id")  # which only numbers the votes
        if unused := [name for name in table.frame if name not in known]:
            hint = "; call the annotators' column 'annotator'" * (annotator is None)
            note(table.source, f"did not use {listing(unused)}{hint}")
        return from_long(table, rows, items, annotator, label)
    if item is not None:
        if pd.Index(rows).has_duplicates:
            raise table.error(
                f"items repeat, but there is no label column among {listing(frame.columns)}; "
                "rename the column of labels to 'label'"
            )
        table = replace(table, frame=table.frame.drop(columns=item))
    return _from_wide(table, rows, items)


def _from_wide(table: Table, rows: Codes, items: pd.Index) -> Votes:
    """Votes with a column for each annotator, and a note if the table looks like something else."""
    votes = from_wide(table, rows, items)
    if odd := [name for name in table.frame if name_key(name) in NOT_AN_ANNOTATOR]:
        note(table.source, f"took {listing(odd)} for an annotator; drop the column if it is not")
    if (total := common_total(table.frame)) is not None:
        note(table.source, f"every row adds up to {total}; pass counts as Votes.from_counts(...)")
    return votes


def _find(table: Table, role: str) -> Hashable:
    found = usual_columns(table, role)
    if len(found) > 1:
        raise table.error(f"each of {listing(found)} could be the {role} column; keep only one")
    return found[0] if found else None
