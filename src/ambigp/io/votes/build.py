"""Build `Votes` from a table whose form is known."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.arrays import Codes, Floats
from ambigp.io.account import Account
from ambigp.io.messages import listing, note, plural, quote
from ambigp.io.names import name_key
from ambigp.io.tables.table import Table
from ambigp.io.votes.container import Votes
from ambigp.io.votes.forms import LabelsAlone, Long, VotesForm, Wide
from ambigp.io.votes.labels import Names, blank, encode, native

# The names of columns that say when a vote was cast.
_TIME_NAMES = (
    "time",
    "timestamp",
    "date",
    "datetime",
    "created_at",
    "updated_at",
    "submitted_at",
    "round",
)


def build(form: VotesForm, items: pd.Index, *, latest: bool = False) -> Votes:
    """The votes in `form`, on the features' index `items` [N], sorted by item and annotator.

    An annotator who changed a vote is an error, unless the `latest` one is to stand.
    """
    match form:
        case LabelsAlone(table, rows):
            return _from_long(Long(table, rows, table.frame.columns[0], None), items, latest)
        case Long():
            return _from_long(form, items, latest)
        case Wide():
            return _from_wide(form, items, latest)


def _from_long(form: Long, items: pd.Index, latest: bool) -> Votes:
    """The votes in a table with a row for each. Rows without a label are counted in the log."""
    table, rows, label, annotator = form.table, form.rows, form.label, form.annotator
    voted = ~blank(table.frame[label])
    account = Account(table.source, "row")
    account.set_aside("no label", table.frame.index[~voted])
    table = replace(table, frame=table.frame[voted])
    labels, classes = _encode_labels(table, table.frame[label], gaps=not voted.all())
    annotator_codes, annotators = np.full(len(labels), -1), np.array([], dtype=str)
    if annotator is not None:
        names = table.frame[annotator]
        annotator_codes, annotators = encode(names.mask(blank(names)), gaps=not voted.all())
    if len(annotators) and (annotator_codes < 0).any():
        note(
            table.source,
            f"kept {plural(int((annotator_codes < 0).sum()), 'vote')} with no annotator as unnamed "
            f"(the first is row {table.frame.index[annotator_codes.argmin()]})",
        )
    votes = Votes(rows[voted], annotator_codes, labels, classes, annotators, native(items))
    votes = _count_once(votes, table, np.arange(len(labels)), label, latest, account)
    account.close(total=len(form.table.frame), used=len(votes.label))
    return votes


def _from_wide(form: Wide, items: pd.Index, latest: bool) -> Votes:
    """The votes in a table with a column for each annotator: one for each cell that is filled."""
    table, rows = form.table, form.rows
    columns = [column for _, column in table.frame.items()]
    voted = [np.flatnonzero(~blank(column)) for column in columns]
    filled_cells = [
        column.iloc[filled_rows]
        for column, filled_rows in zip(columns, voted, strict=True)
        if len(filled_rows)
    ]
    values = pd.concat(filled_cells, ignore_index=True) if filled_cells else pd.Series([])
    labels, classes = _encode_labels(table, values, gaps=len(values) < table.frame.size)
    if classes[:3].tolist() == [-1, 0, 1]:
        note(table.source, "took -1 for a class; if it means no vote, leave the cell empty")
    codes, annotators = encode(table.frame.columns)
    annotator_codes = np.repeat(codes, [len(filled_rows) for filled_rows in voted])
    table_rows = np.concatenate(voted)
    votes = Votes(rows[table_rows], annotator_codes, labels, classes, annotators, native(items))
    account = Account(table.source, "vote")
    votes = _count_once(votes, table, table_rows, None, latest, account)
    account.close(total=len(values), used=len(votes.label))
    for doubt in form.doubts:
        note(table.source, doubt)
    return votes


def _encode_labels(table: Table, values: pd.Series, *, gaps: bool) -> tuple[Codes, Names]:
    """The codes [V] of the labels `values`, and the classes [K]. Mixed types are an error.

    `gaps` says that empty cells were taken out, which may have made floats of whole numbers.
    """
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


def _count_once(
    votes: Votes, table: Table, table_rows: Codes, column: Hashable, latest: bool, account: Account
) -> Votes:
    """The votes sorted by item and annotator, with one vote on an item for each named annotator.

    Args:
        votes: V votes, in any order.
        table: Where they came from.
        table_rows: [V] the position in `table` of each vote's row.
        column: The labels' column, for an error to point at; None in a wide table.
        latest: Whether a changed vote gives way to the later one, rather than being an error.
        account: Gets the votes that are dropped.
    """
    # One number for each pair of an item and an annotator, with room for the unnamed -1.
    pair = votes.item * (len(votes.annotators) + 1) + votes.annotator + 1
    order = np.argsort(pair, kind="stable")
    is_repeat = (np.diff(pair[order]) == 0) & (votes.annotator[order[1:]] >= 0)
    earlier, later = order[:-1][is_repeat], order[1:][is_repeat]
    changed = votes.label[earlier] != votes.label[later]
    reason = "the annotator repeats it"
    if changed.any() and latest:
        times, basis = _times(table)
        order = np.lexsort((times[table_rows], pair))
        reason = f"the annotator voted again later, going by {basis}"
    elif changed.any():
        first, second = earlier[changed][0], later[changed][0]
        hint = ", or let the later one stand with --latest" if table.from_file else ""
        raise table.error(
            f"annotator {quote(votes.annotators[votes.annotator[first]])} gave item "
            f"{quote(votes.items[votes.item[first]])} the label "
            f"{quote(votes.classes[votes.label[second]])} here but "
            f"{quote(votes.classes[votes.label[first]])} in row "
            f"{table.frame.index[table_rows[first]]}; keep one of the two{hint}",
            table_rows[second],
            column,
        )
    account.set_aside(reason, table.frame.index[np.sort(table_rows[order[:-1][is_repeat]])])
    standing = order[np.append(~is_repeat, True)]
    return replace(
        votes,
        item=votes.item[standing],
        annotator=votes.annotator[standing],
        label=votes.label[standing],
    )


def _times(table: Table) -> tuple[Floats, str]:
    """Each row's rank in time [rows], and a phrase that says what tells it."""
    if not (time_columns := table.matching(*_TIME_NAMES)):
        return np.arange(len(table.frame), dtype=float), "the order of the rows"
    column = max(time_columns, key=lambda name: name_key(name) == "updatedat")
    text = table.frame[column].astype(str)
    times = pd.to_numeric(text, errors="coerce")
    if times.isna().any():
        times = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
    if times.isna().any():
        raise table.error(
            "--latest cannot tell when this was; write times as in 2025-03-31 14:05, or sort "
            "the rows by time and remove the column",
            int(times.isna().argmax()),
            column,
        )
    return times.rank().to_numpy(), f"the column {quote(column)}"
