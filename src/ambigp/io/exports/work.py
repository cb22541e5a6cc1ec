"""Pick from an export its items, their inputs, and the work on one question that counts."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import reduce

import pandas as pd

from ambigp.io.account import Account
from ambigp.io.exports.export import Export
from ambigp.io.messages import inform, listing, quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.cells import TEXT, as_text, unguarded
from ambigp.io.tables.table import Table


def column_of(export: Export, name: Hashable, short: Mapping[str, str]) -> str:
    """The column that the user calls `name`, with or without the tool's prefix.

    `short` maps names without the prefix to columns, as an export's `inputs` and `questions` do.
    """
    alike = [short_name for short_name in short if name_key(short_name) == name_key(name)]
    if name in alike:
        return short[str(name)]
    if len(alike) > 1:
        raise export.table.error(f"{quote(name)} could mean any of {listing(alike)}; spell it so")
    if alike or export.table.matching(name):
        return short[alike[0]] if alike else str(export.table.column(name))
    choices = short or export.table.frame.columns
    raise export.table.error(f"no column is named {quote(name)}; choose from {listing(choices)}")


def item_ids(export: Export, requested: Hashable = None) -> pd.Series:
    """Each row's item, in a Series whose name says where the ids come from.

    Unless a column is `requested`, that is the user's own id among the inputs, or else the tool's
    id, or else a digest of the inputs.
    """
    frame = export.table.frame
    if requested is not None and _has_column(export, requested):
        columns = [column_of(export, requested, export.inputs)]
        if frame[columns[0]].hasnans and export.inputs.get("item", columns[0]) != columns[0]:
            columns.append(export.inputs["item"])  # all that a task from `suggest` has
    else:
        columns = _id_columns(export)
        if requested is not None:  # one --item-column serves several files
            inform(export.table.source, f"has no column {quote(requested)} to take ids from")
    if not columns:
        shown = frame[sorted(export.inputs.values())].fillna("").itertuples(index=False)
        digests = [hashlib.sha256(json.dumps(row).encode()).hexdigest()[:12] for row in shown]
        if len(digests) != len(frame) or not export.inputs:
            raise export.table.error("has neither ids nor inputs; name the ids with --item-column")
        return pd.Series(digests, frame.index, TEXT, name="made from the inputs")
    if (ids := _first_filled(frame[columns])).hasnans:
        row = int(ids.isna().argmax())
        raise export.table.error("no item id; use --item-column", row, columns[0])
    return unguarded(ids).rename("from " + " or else ".join(map(quote, columns)))


def _first_filled(frame: pd.DataFrame) -> pd.Series:
    """Each row's first cell that is not empty."""
    return as_text(reduce(pd.Series.fillna, (cells for _, cells in frame.items())))


def _has_column(export: Export, name: Hashable) -> bool:
    """Whether `name` is a column of the export, or an input's name without the tool's prefix."""
    return bool(export.table.matching(name)) or name_key(name) in map(name_key, export.inputs)


def _id_columns(export: Export) -> list[str]:
    """The columns that give the items' ids; each row takes the first in which it has one.

    They are inputs with a usual name for ids, if each id goes with one set of inputs, and otherwise
    the tool's own ids. Several are needed where tasks were imported at different times, under
    different names or with none: those from `suggest` bring an "item".
    """
    frame, usual = export.table.frame, set(map(name_key, USUAL_NAMES["item"]))
    shown = frame[list(export.inputs.values())]
    tools_ids = [export.item] if export.item else []
    id_inputs = [column for name, column in export.inputs.items() if name_key(name) in usual]
    if id_inputs and export.item:  # a tool may add fields of its own to each piece of work
        shown = shown.loc[:, _constant(shown, frame[export.item])]
        id_inputs = [column for column in id_inputs if column in shown]
    if not id_inputs:
        return tools_ids
    one_at_a_time = [[column] for column in id_inputs]
    for columns in [*one_at_a_time, id_inputs, id_inputs + tools_ids]:
        ids = _first_filled(frame[columns])
        if not ids.hasnans and _constant(shown, ids).all():
            return columns
    return tools_ids


def _constant(frame: pd.DataFrame, ids: pd.Series) -> pd.Series:
    """For each column, whether the rows that share an id share its value."""
    return (frame.groupby(pd.factorize(ids)[0]).nunique(dropna=False) <= 1).all()


def question(export: Export, requested: Hashable, *, spans: bool) -> str:
    """The column of answers to read: the one `requested`, or else the only one of the right kind.

    That kind is spans of text if `spans` is true, and otherwise choices or ratings. Among several,
    one with a usual name such as "label" is taken.
    """
    frame = export.table.frame
    if requested is not None:
        return column_of(export, requested, export.questions)
    answered = {
        name: column for name, column in export.questions.items() if frame[column].notna().any()
    }
    fitting = {
        name: column for name, column in answered.items() if holds_spans(frame[column]) == spans
    }
    usual = set(map(name_key, USUAL_NAMES["label"]))
    named = [name for name in fitting if name_key(name) in usual]
    if len(fitting) > 1 and export.guessed:
        raise export.table.error(
            f"any of {listing(fitting)} could hold the answers, or could have been imported with "
            "the tasks; choose one with --label-column, or export the project as JSON"
        )
    if len(fitting) > 1 and (len(named) != 1 or export.questions_are_labels):
        raise export.table.error(
            f"holds answers to {listing(fitting)}; choose one with --label-column"
        )
    if not fitting:
        wanted, other = ("spans of text", "fit") if spans else ("choices or ratings", "tag")
        if answered:
            advice = f"{listing(answered)} can go to `ambigp {other}`"
        elif export.status.notna().any():
            advice = f"the commonest reason: {export.status.mode().iloc[0]}"
        else:
            advice = "label some"
        raise export.table.error(f"holds no {wanted}; {advice}")
    return fitting[named[0]] if len(fitting) > 1 else next(iter(fitting.values()))


def holds_spans(cells: pd.Series) -> bool:
    """Whether a column of answers holds lists of spans."""
    return bool(cells.drop_duplicates().str.match(r'\[\s*\{.*"start"').any())


def counted(export: Export, item: Hashable, annotator: Hashable, answers: str) -> Table:
    """The work that counts as votes on one question. The log accounts for the other rows.

    Args:
        export: The tool's file.
        item, annotator: The columns that the user named for those roles, or None.
        answers: The question's column.

    Returns:
        A table with the columns item, annotator and label, and time if the tool gives it.
    """
    frame, source, ids = export.table.frame, export.table.source, item_ids(export, item)
    annotators = (
        export.annotator if annotator is None else column_of(export, annotator, export.inputs)
    )
    nobody = pd.Series(pd.NA, frame.index, TEXT)
    work = {
        "item": ids,
        "annotator": frame[annotators] if annotators else nobody,
        "label": frame[answers],
    }
    if export.time:
        work["time"] = frame[export.time]
    summary = (
        f"read as {export.tool}'s export, with ids {ids.name} and answers from {quote(answers)}"
    )
    if unused := [name for name, column in export.questions.items() if column != answers]:
        summary += f", not from {listing(unused)}"
    inform(source, summary)

    status = export.status.mask(export.status.isna() & frame[answers].isna(), "no answer")
    votes = pd.DataFrame(work)[status.isna().to_numpy()]
    account = Account(source, "row")
    for reason in status.dropna().unique():
        account.set_aside(reason, frame.index[status.isin([reason])])
    account.close(total=len(frame), used=len(votes))
    return replace(export.table, frame=votes)
