"""Match items' ids to the index of the features."""

import re
import unicodedata

import numpy as np
import pandas as pd

from ambigp.arrays import Codes
from ambigp.io.messages import listing, note, plural, quote
from ambigp.io.names import label_key

_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?)?")


def is_positional(index: pd.Index) -> bool:
    """Whether an index only counts the rows, and so says nothing about what they are."""
    return index.name is None and bool(index.equals(pd.RangeIndex(len(index))))


def rows_by_index(index: pd.Index, items: pd.Index, source: str, *, vector: bool = False) -> Codes:
    """The position in `items` of each row of a table that has one row for each item.

    Rows are matched by id if both sides have ids, and otherwise in order, as in scikit-learn,
    whose pipelines strip the features of their index. A table with fewer rows can only be matched
    by id.

    Args:
        index: The table's index.
        items: [N] the index of the features.
        source: What messages call the table.
        vector: Whether it is one label for each item, as scikit-learn's `y` is. Any other table
            gets a warning if it is matched in order while its ids suggest another.
    """
    in_order = np.arange(len(items))
    if index.equals(items):
        return in_order
    has_ids = not is_positional(index)
    both_have_ids = has_ids and not is_positional(items)
    rows = positions(index, items) if index.is_unique and items.is_unique else None
    all_known = rows is not None and bool((rows >= 0).all())
    if len(index) == len(items) and not both_have_ids:
        doubtful = bool(np.any(rows != in_order)) and (all_known or index.name is not None)
        if doubtful and not vector:
            note(source, "matched rows to X in order, as only one of the two has ids in its index")
        return in_order
    if rows is not None and all_known and (both_have_ids or (has_ids and not vector)):
        return rows
    if rows is not None and both_have_ids:
        raise ValueError(f"{source}: {unknown_items(index[rows < 0], items)}")
    if len(index) != len(items):
        raise ValueError(
            f"{source}: {plural(len(index), 'row')} for {plural(len(items), 'item')}; give one "
            "row for each item, or a long table with the columns item, annotator and label"
        )
    raise ValueError(
        f"{source}: ids repeat, so rows cannot be matched to X by index; "
        "pass an array to match by position"
    )


def positions(ids: pd.Index, items: pd.Index) -> Codes:
    """Where each id is in `items`, or -1. An id matches its text, as 7 does "7" but not "007"."""
    rows: Codes = items.get_indexer(ids)
    if (rows < 0).any():
        by_text = {_text(item): row for row, item in enumerate(items)}
        rows[rows < 0] = [by_text.get(_text(name), -1) for name in ids[rows < 0]]
    return rows


def _text(name: object) -> str:
    """An id as text that is the same however a file stored its accents or its date."""
    text = unicodedata.normalize("NFC", str(name))
    if moment := _MOMENT.fullmatch(text):  # files store one date with a time or without
        return f"{moment[1]} {moment[2] or '00:00'}{moment[3] or ':00'}"
    return text


def unknown_items(ids: pd.Index, items: pd.Index) -> str:
    """What to tell the user about `ids` that are not among `items`."""
    problem = f"item {quote(ids[0])} is not among the features"
    if len(ids) > 1:
        problem += f" (nor are {plural(len(ids) - 1, 'other')})"
    key = label_key(ids[0])
    for item in items:
        if label_key(item) == key:
            return f"{problem}, which have {quote(item)}; write the id the same way in both"
    return (
        f"{problem}, whose ids are {listing(items, 3)}; "
        "correct the id, add the item's features or remove its votes"
    )
