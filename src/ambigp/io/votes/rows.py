"""Find the row of the features that each row of a table of votes is about."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ambigp.arrays import Codes
from ambigp.io.messages import note, plural, quote
from ambigp.io.tables.cells import as_text, refuse_failed_formulas
from ambigp.io.tables.table import Table
from ambigp.io.votes.items import positions, rows_by_index, unknown_items
from ambigp.io.votes.labels import blank


def locate(table: Table, column: Hashable, items: pd.Index) -> Codes:
    """Each row's position in `items`: by a `column` of ids, a pandas index, or else in order."""
    if column is not None:
        return _by_column(table, column, items)
    if table.origin == "pandas":
        return rows_by_index(table.frame.index, items, table.source, vector=table.vector)
    if table.origin == "array":
        return rows_by_index(table.frame.index, pd.RangeIndex(len(items)), table.source)
    if len(table.frame) != len(items):
        raise table.error(
            f"has {plural(len(table.frame), 'label')} for {plural(len(items), 'item')}; "
            "add a column 'item' with the id that each label is for"
        )
    note(table.source, "has no item column, so labels were matched to the features in order")
    return np.arange(len(items))


def _by_column(table: Table, column: Hashable, items: pd.Index) -> Codes:
    """The position in `items` of each id [V] in a column."""
    refuse_failed_formulas(table, column)
    ids = as_text(table.frame[column]) if table.from_file else table.frame[column]
    if (empty := blank(ids)).any():
        raise table.error("no item id; fill it in or delete the row", int(empty.argmax()), column)
    if not items.is_unique:
        raise table.error(
            f"the features have several rows for item {quote(items[items.duplicated()][0])}; "
            "give each row its own id"
        )
    codes, distinct = pd.factorize(ids)
    rows = positions(distinct, items)
    if (rows < 0).any():
        unknown = distinct[rows < 0]
        raise table.error(unknown_items(unknown, items), int((rows[codes] < 0).argmax()), column)
    return np.asarray(rows[codes])
