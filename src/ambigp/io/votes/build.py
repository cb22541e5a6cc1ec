"""Build `Votes` from a table whose form is known."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.io.messages import listing, note, plural, quote
from ambigp.io.tables.table import Table
from ambigp.io.votes.container import Votes
from ambigp.io.votes.forms import Form, Labels, Long, Wide
from ambigp.io.votes.labels import Codes, Names, blank, encode, native


def build(form: Form, items: pd.Index) -> Votes:
    """The votes in `form`, on the features' index `items` [N], sorted by item and annotator."""
    match form:
        case Labels(table, rows):
            return _from_long(Long(table, rows, table.frame.columns[0], None), items)
        case Long():
            return _from_long(form, items)
        case Wide():
            return _from_wide(form, items)


def _from_long(form: Long, items: pd.Index) -> Votes:
    table, rows, label, annotator = form.table, form.rows, form.label, form.annotator
    voted = ~blank(table.frame[label])
    if voted.any() and not voted.all() and not table.vector:  # where a gap is how to say "no vote"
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


def _from_wide(form: Wide, items: pd.Index) -> Votes:
    table, rows = form.table, form.rows
    columns = [column for _, column in table.frame.items()]
    voted = [np.flatnonzero(~blank(column)) for column in columns]
    cast = [column.iloc[at] for column, at in zip(columns, voted, strict=True) if len(at)]
    values = pd.concat(cast, ignore_index=True) if cast else pd.Series([])
    labels, classes = _encode_labels(table, values, gaps=len(values) < table.frame.size)
    if classes[:3].tolist() == [-1, 0, 1]:
        note(table.source, "took -1 for a class; if it means no vote, leave the cell empty")
    codes, annotators = encode(table.frame.columns)
    who = np.repeat(codes, [len(at) for at in voted])
    origin = np.concatenate(voted)
    votes = Votes(rows[origin], who, labels, classes, annotators, native(items))
    votes = _count_once(votes, table, origin, None)
    for assumption in form.assumptions:
        note(table.source, assumption)
    return votes


def _encode_labels(table: Table, values: pd.Series, *, gaps: bool) -> tuple[Codes, Names]:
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
