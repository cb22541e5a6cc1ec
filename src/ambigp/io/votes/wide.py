"""Tell a column for each annotator from what resembles it, such as counts for each class."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.io.messages import listing, note
from ambigp.io.names import name_key
from ambigp.io.tables.cells import ignore_flag
from ambigp.io.tables.table import Table
from ambigp.io.votes.forms import Wide
from ambigp.io.votes.labels import Codes
from ambigp.io.votes.roles import missing_column

_NOT_AN_ANNOTATOR = {"gold", "truth", "majority", "consensus", "confidence", "agreement"}
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "feedback")
_BEYOND_CHANCE = 12  # rows; so many items do not each get exactly one vote of 1 by accident


def without_remarks(table: Table) -> Table:
    """A wide table without columns such as "notes"."""
    remarks = table.matching(*_REMARKS)
    if not remarks or len(remarks) == table.frame.shape[1]:
        return table
    note(table.source, f"did not use {listing(remarks)}; rename a column that holds votes")
    return replace(table, frame=table.frame.drop(columns=remarks))


def as_wide(table: Table, rows: Codes) -> Wide:
    """Take each column for an annotator. A doubtful file is refused; a DataFrame gets a note."""
    frame = table.frame
    if pd.Index(rows).has_duplicates or (table.from_file and frame.shape[1] < 2):
        raise missing_column(table, "label", "items repeat, but there is")
    apart = _with_own_values(frame) if table.from_file or len(frame) >= _BEYOND_CHANCE else []
    odd = [name for name in frame if name_key(name) in _NOT_AN_ANNOTATOR or name in apart]
    total = _common_total(frame)
    if table.from_file:
        _refuse_doubtful(table, odd, total)
        return Wide(table, rows, (f"took each of {listing(frame.columns)} for an annotator",))
    if total == 1 and len(frame) >= _BEYOND_CHANCE:
        raise table.error(
            "every row has a single 1, as one-hot labels do; pass each item's class, as in "
            "y.argmax(axis=1), or pass Votes.from_counts(y)"
        )
    doubts = []
    if odd:
        doubts.append(f"took {listing(odd)} for an annotator; drop the column if it is not")
    if total is not None:
        doubts.append(f"every row adds up to {total}; pass counts as Votes.from_counts(...)")
    return Wide(table, rows, tuple(doubts))


def _with_own_values(frame: pd.DataFrame) -> list[Hashable]:
    """The columns most of whose cells hold a value that no other column has."""
    if frame.shape[1] < 2:
        return []
    counts = {name: column.value_counts() for name, column in frame.items()}
    columns_using = Counter(value for count in counts.values() for value in count.index)
    return [
        name
        for name, count in counts.items()
        if len(count) > 1
        and 2 * sum(n for value, n in count.items() if columns_using[value] > 1) < count.sum()
    ]


def _refuse_doubtful(table: Table, odd: list[Hashable], total: int | None) -> None:
    """Refuse columns that are `odd`, and rows that all have one `total`."""
    if odd:
        raise table.error(
            "does not look like one annotator's votes; name the labels with --label-column, "
            f"or leave the column out with {ignore_flag(odd[0])}",
            column=odd[0],
        )
    if total is not None:
        raise table.error(
            f"every row adds up to {total}, as counts for each class would; "
            "write a row for each vote, with the columns item, annotator and label"
        )


def _common_total(frame: pd.DataFrame) -> int | None:
    """What every row adds up to, if the table looks like counts for each class."""
    if frame.empty or len(frame) < 4:
        return None
    columns = []
    for _, column in frame.items():
        if column.dtype.kind == "O":
            column = column.astype(str).str.lower().replace({"true": "1", "false": "0"})
        columns.append(pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan))
        if not np.isfinite(columns[-1]).all() or (columns[-1] % 1).any():
            return None
    totals = np.sum(columns, axis=0)
    return int(totals[0]) if 0 <= np.min(columns) < np.max(columns) and not np.ptp(totals) else None
