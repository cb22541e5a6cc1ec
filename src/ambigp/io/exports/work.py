"""Pick from an export its items, their inputs, and the work on one question that counts."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from dataclasses import replace

import pandas as pd

from ambigp.io.exports.export import Export
from ambigp.io.messages import listing, note, plural, quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.cells import TEXT, as_text
from ambigp.io.tables.table import Table


def column_of(export: Export, name: Hashable, short: Mapping[str, str]) -> str:
    """The column that the user calls `name`, with or without the tool's prefix."""
    found = [column for each, column in short.items() if name_key(each) == name_key(name)]
    if found or export.table.matching(name):
        return found[0] if found else str(export.table.column(name))
    choices = short or export.table.frame.columns
    raise export.table.error(f"no column is named {quote(name)}; choose from {listing(choices)}")


def item_ids(export: Export, requested: Hashable = None) -> pd.Series:
    """Each row's item, in a Series that is named after the column that tells it.

    Unless a column is `requested`, that is the user's own id among the inputs, or else the tool's
    id, or else a digest of the inputs.
    """
    frame = export.table.frame
    if requested is not None and _has(export, requested):
        column: str | None = column_of(export, requested, export.inputs)
    else:
        column = _own_id(export) or export.item
        if requested is not None:  # one --item-column serves several files
            note(export.table.source, f"has no column {quote(requested)} to take ids from")
    if column is None:
        shown = frame[sorted(export.inputs.values())].fillna("").itertuples(index=False)
        digests = [hashlib.sha256(json.dumps(row).encode()).hexdigest()[:12] for row in shown]
        if len(digests) != len(frame) or not export.inputs:
            raise export.table.error("has neither ids nor inputs; name the ids with --item-column")
        return pd.Series(digests, frame.index, TEXT, name="item")
    ids = as_text(frame[column])
    if ids.hasnans:
        raise export.table.error("no item id; use --item-column", int(ids.isna().argmax()), column)
    return ids


def _has(export: Export, name: Hashable) -> bool:
    return bool(export.table.matching(name)) or name_key(name) in map(name_key, export.inputs)


def _own_id(export: Export) -> str | None:
    """An input with a usual name for ids, if each of its values goes with one set of inputs."""
    usual = set(map(name_key, USUAL_NAMES["item"]))
    shown = export.table.frame[list(export.inputs.values())]
    by_tool = export.table.frame[export.item] if export.item else None
    if by_tool is not None:  # a tool may add fields of its own to each piece of work
        shown = shown.loc[:, (shown.groupby(by_tool.to_numpy()).nunique(dropna=False) <= 1).all()]
    for name, column in export.inputs.items():
        filled = name_key(name) in usual and column in shown and not shown[column].hasnans
        if filled and shown.drop_duplicates()[column].is_unique:
            return column
    return None


def question(export: Export, requested: Hashable, *, spans: bool) -> str:
    """The column of answers: the one requested, or the only one that holds labels, or `spans`."""
    frame = export.table.frame
    if requested is not None:
        return column_of(export, requested, export.questions)
    answered = {name: col for name, col in export.questions.items() if frame[col].notna().any()}
    fitting = {name: col for name, col in answered.items() if holds_spans(frame[col]) == spans}
    usual = set(map(name_key, USUAL_NAMES["label"]))
    named = [name for name in fitting if name_key(name) in usual]
    if len(fitting) > 1 and len(named) != 1:
        raise export.table.error(
            f"holds answers to {listing(fitting)}; choose one with --label-column"
        )
    if not fitting:
        wanted, other = ("spans of text", "fit") if spans else ("choices or ratings", "tag")
        advice = f"{listing(answered)} can go to `ambigp {other}`" if answered else "label some"
        raise export.table.error(f"holds no {wanted}; {advice}")
    return fitting[named[0]] if len(fitting) > 1 else next(iter(fitting.values()))


def holds_spans(cells: pd.Series) -> bool:
    """Whether a column of answers holds lists of spans."""
    return bool(cells.str.match(r'\[\s*\{.*"start"').any())


def counted(export: Export, item: Hashable, annotator: Hashable, answers: str) -> Table:
    """The work that counts, with a note on the rest.

    Returns:
        A table with the columns item, annotator and label, and time if the tool gives it.
    """
    frame, ids = export.table.frame, item_ids(export, item)
    who = export.annotator if annotator is None else column_of(export, annotator, export.inputs)
    nobody = pd.Series(pd.NA, frame.index, TEXT)
    work = {"item": ids, "annotator": frame[who] if who else nobody, "label": frame[answers]}
    work |= {"time": frame[export.time]} if export.time else {}
    source = f"ids from {quote(ids.name)}" if ids.name in frame else "ids made from the inputs"
    summary = f"read as {export.tool}'s export, with {source} and answers from {quote(answers)}"
    if len(aside := export.status.value_counts()):
        reasons = " and ".join(f"{count:,} {reason}" for reason, count in aside.items())
        summary += f"; set aside {reasons} of {plural(len(frame), 'row')}"
    note(export.table.source, summary)
    asked = export.asked.get(answers, work["annotator"].notna()) | frame[answers].notna()
    kept = (export.status.isna() & asked).to_numpy(bool)
    return replace(export.table, frame=pd.DataFrame(work)[kept])
