"""Read a table of votes, with a row for each vote or a column for each annotator."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.io.tables.cells import MISSING, TEXT, as_text
from ambigp.io.tables.reading import index_columns, item_column_of, read_table
from ambigp.io.tables.table import Table, listing, name_key, note, plural, quote
from ambigp.io.votes import Votes
from ambigp.io.votes.forms import (
    NOT_AN_ANNOTATOR,
    common_total,
    from_long,
    from_wide,
    usual_columns,
)
from ambigp.io.votes.items import rows_by_column
from ambigp.io.votes.labels import Codes, label_key, text_key


def read_votes(
    path: str | os.PathLike[str],
    items: pd.Index,
    *,
    item_column: str | None = None,
    annotator_column: str | None = None,
    label_column: str | None = None,
) -> Votes:
    """Read votes on `items` [N], the index of the features.

    A file with a label column has a row for each vote, and need not name annotators. A file
    without one has a row for each item and a column for each annotator. The keywords name
    columns whose names are not usual ones.

    Labels that differ only in spaces, letter case or a final full stop, or as 1 and 1.0 do, are
    one class under its commonest spelling. Classes are integers if all of them are.
    """
    table = read_table(path)
    item = item_column_of(table, item_column, usual_columns(table, "item"))
    label = _find(table, "label", label_column, taken=[item])
    annotator = _find(table, "annotator", annotator_column, taken=[item, label])
    unnamed = index_columns(table)
    others = [name for name in table.frame if name not in (item, annotator, label, *unnamed)]
    # Beside other candidates, an unnamed index may only be numbering the votes.
    if item is None and unnamed and (label is None or not (others or annotator)):
        item = unnamed[-1]
    if label is None and annotator is not None:
        raise _no_column(table, "label")
    if item is None and (label is None or table.frame.shape[1] > 1):
        raise _no_column(table, "item")

    unused = [name for name in unnamed if name != item] + (others if label is not None else [])
    if unused:
        hint = "; --annotator-column names the annotators" if others and not annotator else ""
        note(table.source, f"did not use {listing(unused)}{hint if label is not None else ''}")
    rows = _rows(table, item, items)
    if label is None:
        table = _respell(replace(table, frame=table.frame[others]), others, "label", label_key)
        _require_wide(table, rows)
        votes = from_wide(table, rows, items)
        note(table.source, f"took each of {listing(others)} for an annotator")
        return votes
    table = _respell(table, [label], "label", label_key)
    if annotator is not None:
        table = _respell(table, [annotator], "annotator", text_key)
    return from_long(table, rows, items, annotator, label)


def _find(table: Table, role: str, requested: str | None, taken: list[Hashable]) -> Hashable:
    if requested is not None:
        if (column := table.column(requested)) in taken:
            raise table.error(f"already has another role; change --{role}-column", column=column)
        return column
    found = [name for name in usual_columns(table, role) if name not in taken]
    if len(found) > 1:
        raise table.error(
            f"each of {listing(found)} could hold the {role}s; choose one with --{role}-column"
        )
    return found[0] if found else None


def _no_column(table: Table, role: str) -> ValueError:
    return table.error(
        f"found no {role} column among {listing(table.frame.columns)}; name it with --{role}-column"
    )


def _rows(table: Table, item: Hashable, items: pd.Index) -> Codes:
    if item is not None:
        return rows_by_column(
            replace(table, frame=as_text(table.frame[item]).to_frame(item)), item, items
        )
    if len(table.frame) != len(items):
        raise table.error(
            f"has {plural(len(table.frame), 'label')} for {plural(len(items), 'item')}; "
            "add a column 'item' with the id that each label is for"
        )
    note(table.source, "has no item column, so labels were matched to the features in order")
    return np.arange(len(items))


def _respell(
    table: Table, columns: Sequence[Hashable], role: str, key: Callable[[str], Hashable]
) -> Table:
    """Give all the cells with the same key one spelling, and empty those that say NA."""
    texts = {name: as_text(table.frame[name]) for name in columns}
    counts = pd.concat([pd.Series([], dtype=TEXT), *texts.values()]).value_counts()
    counts = counts.sort_index().sort_values(ascending=False, kind="stable")
    if absent := [text for text in counts.index if text.lower() in MISSING]:
        cells = plural(counts[absent].sum(), "cell")
        note(table.source, f"read {listing(absent)} as no {role} in {cells}")
    groups: dict[Hashable, list[str]] = {}
    for text in counts.index.drop(absent):
        groups.setdefault(key(text), []).append(text)
    if merged := [spellings for spellings in groups.values() if len(spellings) > 1]:
        shown = "; ".join(f"{listing(rest, 3)} as {quote(kept)}" for kept, *rest in merged[:5])
        more = f"; and {len(merged) - 5:,} more" if len(merged) > 5 else ""
        note(table.source, f"merged spellings of {role}s: read {shown}{more}")
    integers = all(isinstance(name, int) for name in groups)
    names = pd.Series(
        {text: name if integers else group[0] for name, group in groups.items() for text in group},
        dtype="Int64" if integers else TEXT,
    )
    respelled = {str(name): text.map(names) for name, text in texts.items()}
    return replace(table, frame=table.frame.assign(**respelled))


def _require_wide(table: Table, rows: Codes) -> None:
    """Refuse a table whose columns may be something other than annotators."""
    frame = table.frame
    if frame.shape[1] < 2 or pd.Index(rows).has_duplicates:
        raise _no_column(table, "label")
    counts = {name: column.value_counts() for name, column in frame.items()}
    users = pd.concat(counts.values()).index.value_counts()
    for name, count in counts.items():
        shared = count[users[count.index].to_numpy() > 1].sum()
        if name_key(name) in NOT_AN_ANNOTATOR or (len(count) > 1 and 2 * shared < count.sum()):
            raise table.error(
                "does not look like one annotator's votes; name the labels with --label-column, "
                "or keep only the item ids and a column for each annotator",
                column=name,
            )
    if (total := common_total(frame)) is not None:
        raise table.error(
            f"every row adds up to {total}, as counts for each class would; "
            "write a row for each vote, with the columns item, annotator and label"
        )
