"""Build votes from a long or a wide table, whether it came from a file or from memory."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.io.tables.table import USUAL_NAMES, Table, listing, name_key, note, plural, quote
from ambigp.io.votes.container import Votes
from ambigp.io.votes.labels import Codes, blank, encode, native

NOT_AN_ANNOTATOR = {"gold", "truth", "majority", "consensus", "confidence", "agreement"}


def common_total(frame: pd.DataFrame) -> int | None:
    """What every row adds up to, if the table looks like counts for each class."""
    if len(frame) < 4 or any(dtype.kind not in "iu" for dtype in frame.dtypes):
        return None
    if frame.isna().any(axis=None) or not 0 <= frame.min(axis=None) < frame.max(axis=None):
        return None
    totals = frame.sum(axis=1)
    return int(totals.iloc[0]) if totals.nunique() == 1 else None


def usual_columns(table: Table, role: str) -> list[Hashable]:
    """The columns with a usual name for `role`. Beside "item", "id" only numbers the votes."""
    found = table.matching(*USUAL_NAMES[role])
    return [column for column in found if name_key(column) != "id"] or found


def from_long(
    table: Table, rows: Codes, items: pd.Index, annotator: Hashable, label: Hashable
) -> Votes:
    """Votes from a table with a row for each vote, where `rows` [V] are positions in `items`."""
    voted = ~blank(table.frame[label])
    if voted.any() and not voted.all():
        note(
            table.source,
            f"set aside {plural(int((~voted).sum()), 'row')} with no label "
            f"(the first is row {table.frame.index[voted.argmin()]})",
        )
    table = replace(table, frame=table.frame[voted])
    labels, classes = _encode_labels(table, table.frame[label], gaps=not voted.all())
    who, annotators = np.full(len(labels), -1), np.array([], dtype=str)
    if annotator is not None:
        names = table.frame[annotator]
        who, annotators = encode(names.mask(blank(names)), gaps=not voted.all())
    if len(annotators) and (who < 0).any():
        note(
            table.source,
            f"kept {plural(int((who < 0).sum()), 'vote')} with no annotator as unnamed "
            f"(the first is row {table.frame.index[who.argmin()]})",
        )
    votes = Votes(rows[voted], who, labels, classes, annotators, native(items))
    return _count_once(votes, table, np.arange(len(labels)), label)


def from_wide(table: Table, rows: Codes, items: pd.Index, *, named: bool = True) -> Votes:
    """Votes from a table with a column for each annotator; `rows` are positions in `items`."""
    columns = [column for _, column in table.frame.items()]
    voted = [np.flatnonzero(~blank(column)) for column in columns]
    cast = [column.iloc[at] for column, at in zip(columns, voted, strict=True) if len(at)]
    values = pd.concat(cast, ignore_index=True) if cast else pd.Series([])
    labels, classes = _encode_labels(table, values, gaps=len(values) < table.frame.size)
    if named and classes[:3].tolist() == [-1, 0, 1]:
        note(table.source, "took -1 for a class; if it means no vote, leave the cell empty")
    codes, annotators = encode(table.frame.columns) if named else ([-1], np.array([], dtype=str))
    who = np.repeat(codes, [len(at) for at in voted])
    origin = np.concatenate(voted)
    votes = Votes(rows[origin], who, labels, classes, annotators, native(items))
    return _count_once(votes, table, origin, None)


def _encode_labels(table: Table, values: pd.Series, *, gaps: bool) -> tuple[Codes, NDArray[Any]]:
    if values.empty:
        raise table.error("there are no votes; give at least one label")
    if values.dtype == object and (distinct := native(pd.Index(values.unique()))).dtype == object:
        examples = {type(value): value for value in distinct}
        raise table.error(
            f"labels such as {listing(examples.values())} are not all text, all numbers or all "
            "booleans; convert them to one of these"
        )
    labels, classes = encode(values, gaps=gaps)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise table.error("a label is infinity; correct it, or use NaN for no vote")
    return labels, classes


def _count_once(votes: Votes, table: Table, origin: Codes, column: Hashable) -> Votes:
    """Sort by item and annotator, and allow a named annotator one vote on each item.

    `origin` [V] is the position in `table` of the row that each vote came from.
    """
    pair = votes.item * (len(votes.annotators) + 1) + votes.annotator + 1
    order = np.argsort(pair, kind="stable")
    again = (np.diff(pair[order]) == 0) & (votes.annotator[order[1:]] >= 0)
    earlier, later = order[:-1][again], order[1:][again]
    changed = votes.label[earlier] != votes.label[later]
    if changed.any():
        first, second = earlier[changed][0], later[changed][0]
        raise table.error(
            f"annotator {quote(votes.annotators[votes.annotator[first]])} gave item "
            f"{quote(votes.items[votes.item[first]])} the label "
            f"{quote(votes.classes[votes.label[second]])} here but "
            f"{quote(votes.classes[votes.label[first]])} in row "
            f"{table.frame.index[origin[first]]}; keep one of the two",
            origin[second],
            column,
        )
    if again.any():
        note(
            table.source,
            f"set aside {plural(len(later), 'exact repeat')} of an annotator's vote "
            f"(row {table.frame.index[origin[later[0]]]} repeats "
            f"row {table.frame.index[origin[earlier[0]]]})",
        )
    kept = order[np.append(True, ~again)]
    return replace(
        votes, item=votes.item[kept], annotator=votes.annotator[kept], label=votes.label[kept]
    )
