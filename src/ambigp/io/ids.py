"""Find and read the column of item ids in a file, whether of features or of votes."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ambigp.io.messages import inform, listing, quote
from ambigp.io.tables.cells import as_text, refuse_failed_formulas
from ambigp.io.tables.table import Table, is_unnamed


def index_columns(table: Table) -> list[str]:
    """The leading columns without a name, which is how pandas and R save an index."""
    unnamed = [is_unnamed(name) for name in table.frame.columns]
    return list(table.frame.columns[np.logical_and.accumulate(unnamed)])


def item_column_of(table: Table, requested: Hashable, usual: list[Hashable]) -> Hashable:
    """The column of item ids: the one requested, or else the one among `usual`, or None.

    One --item-column serves the features and the votes, so it may be meant for the other file.
    """
    if requested is not None and (table.matching(requested) or (table.named and not usual)):
        return table.column(requested)
    if len(usual) > 1:
        raise table.error(
            f"each of {listing(usual)} could hold the item ids; choose one with --item-column"
        )
    if requested is not None and usual:
        inform(
            table.source, f"has no column {quote(requested)}, so ids come from {quote(usual[0])}"
        )
    return usual[0] if usual else None


def ids_in(table: Table, column: Hashable) -> pd.Series:
    """The ids [N] in a file's column, as text. Every row must have one."""
    refuse_failed_formulas(table, column)
    if (ids := as_text(table.frame[column])).hasnans:
        raise table.error("no item id; fill it in or delete the row", ids.isna().argmax(), column)
    return ids
