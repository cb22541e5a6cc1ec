"""Tell a column for each annotator from what resembles it, such as counts for each class."""

from collections.abc import Hashable

import pandas as pd

from ambigp.io.messages import listing
from ambigp.io.names import name_key
from ambigp.io.tables.table import Table
from ambigp.io.votes.forms import Wide
from ambigp.io.votes.labels import Codes
from ambigp.io.votes.roles import missing_column

_NOT_AN_ANNOTATOR = {"gold", "truth", "majority", "consensus", "confidence", "agreement"}


def as_wide(table: Table, rows: Codes) -> Wide:
    """Take each column for an annotator. A doubtful file is refused; a DataFrame gets a note."""
    frame = table.frame
    if pd.Index(rows).has_duplicates or (table.from_file and frame.shape[1] < 2):
        raise missing_column(table, "label", "items repeat, but there is")
    odd = [name for name in frame if name_key(name) in _NOT_AN_ANNOTATOR]
    total = _common_total(frame)
    if table.from_file:
        _refuse_doubtful(table, odd, total)
        return Wide(table, rows, (f"took each of {listing(frame.columns)} for an annotator",))
    doubts = []
    if odd:
        doubts.append(f"took {listing(odd)} for an annotator; drop the column if it is not")
    if total is not None:
        doubts.append(f"every row adds up to {total}; pass counts as Votes.from_counts(...)")
    return Wide(table, rows, tuple(doubts))


def _refuse_doubtful(table: Table, odd: list[Hashable], total: int | None) -> None:
    """Refuse a column with an `odd` name or mostly values of its own, and rows with one `total`."""
    counts = {name: column.value_counts() for name, column in table.frame.items()}
    columns_using = pd.concat(counts.values()).index.value_counts()
    for name, count in counts.items():
        shared = count[columns_using[count.index].to_numpy() > 1].sum()
        if name in odd or (len(count) > 1 and 2 * shared < count.sum()):
            raise table.error(
                "does not look like one annotator's votes; name the labels with --label-column, "
                "or keep only the item ids and a column for each annotator",
                column=name,
            )
    if total is not None:
        raise table.error(
            f"every row adds up to {total}, as counts for each class would; "
            "write a row for each vote, with the columns item, annotator and label"
        )


def _common_total(frame: pd.DataFrame) -> int | None:
    """What every row adds up to, if the table looks like counts for each class."""
    if frame.empty or len(frame) < 4 or any(dtype.kind not in "iu" for dtype in frame.dtypes):
        return None
    if frame.isna().any(axis=None) or not 0 <= frame.min(axis=None) < frame.max(axis=None):
        return None
    totals = frame.sum(axis=1)
    return int(totals.iloc[0]) if totals.nunique() == 1 else None
