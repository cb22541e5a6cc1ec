"""Take votes and gold labels from an annotation tool's export.

A choice in a tool is not typed, so it is never respelled: "NA" is a class, and so are both "1.1"
and "1.10".
"""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ambigp.io.exports import work
from ambigp.io.exports.export import Export
from ambigp.io.exports.recognise import Source
from ambigp.io.messages import inform, listing, note, plural, quote
from ambigp.io.names import text_key
from ambigp.io.tables.cells import as_text, refuse_failed_formulas
from ambigp.io.tags import NO_TAGS
from ambigp.io.votes.forms import Long
from ambigp.io.votes.roles import Roles
from ambigp.io.votes.rows import locate

_INTEGER = r"0|-?[1-9][0-9]{0,17}"  # as Python would write it back


def exported_votes(export: Export, items: pd.Index, roles: Roles) -> Long:
    """The answers that count, on `items` [N]."""
    table = work.counted(export, roles.item, roles.annotator, _answers(export, roles))
    refuse_failed_formulas(table, "label")
    labels = as_text(table.frame["label"])
    if unticked := int(labels.isin([NO_TAGS]).sum()):
        answers = plural(unticked, "answer")
        inform(table.source, f"read {answers} with nothing ticked as {quote(NO_TAGS)}")
    classes = pd.Series(labels.unique())
    if len(alike := classes[classes.map(text_key).duplicated(keep=False)]):
        note(table.source, f"kept {listing(alike)} apart, as the tool gave them")
    frame = table.frame.assign(label=_typed(labels), annotator=as_text(table.frame["annotator"]))
    table = replace(table, frame=frame)
    return Long(table, locate(table, "item", items), "label", "annotator")


def exported_gold(export: Export, items: pd.Index, roles: Roles) -> Long | None:
    """The trusted answers, one for each of some `items` [N]; None if there are none."""
    trusted = export.gold.get(_answers(export, roles))
    if trusted is None or trusted.isna().all():
        return None
    rows = pd.DataFrame({"item": work.item_ids(export, roles.item), "label": as_text(trusted)})
    rows = rows.dropna().drop_duplicates()
    table = replace(export.table, frame=rows.assign(label=_typed(rows["label"])))
    if (again := table.frame["item"].duplicated()).any():
        item = quote(table.frame["item"].iloc[again.argmax()])
        raise table.error(f"item {item} has two gold labels; keep one", int(again.argmax()))
    return Long(table, locate(table, "item", items), "label", None)


def with_common_annotators(sources: Sequence[Source]) -> list[Source]:
    """The `sources`, in whose exports each person has one name.

    Label Studio gives a user's id in some exports and the address in others. A file that gives
    both tells who is who, and so does one annotation in two files.
    """
    exports = [source for source in sources if isinstance(source, Export)]
    emails = {number: email for export in exports for number, email in export.emails.items()}
    signed = [
        export.table.frame[columns].set_axis(["task", "annotation", "name"], axis=1).dropna()
        for export in exports
        if all(columns := [export.item, export.annotation, export.annotator])
    ]
    if len(signed) > 1:
        work_done = pd.concat(signed)
        is_email = work_done["name"].str.contains("@")
        pairs = work_done[~is_email].merge(work_done[is_email], on=["task", "annotation"])
        emails = dict(zip(pairs["name_x"], pairs["name_y"], strict=True)) | emails

    def renamed(source: Source) -> Source:
        if not (isinstance(source, Export) and source.annotation and source.annotator):
            return source
        frame = source.table.frame
        names = {source.annotator: frame[source.annotator].replace(emails)}
        return replace(source, table=replace(source.table, frame=frame.assign(**names)))

    return list(map(renamed, sources))


def _typed(labels: pd.Series) -> pd.Series:
    """The labels [V] as integers if that is what all of them spell, and otherwise as they are."""
    return labels.astype("Int64") if labels.str.fullmatch(_INTEGER).all() else labels


def _answers(export: Export, roles: Roles) -> str:
    """The column of the question whose answers are the votes."""
    column = work.question(export, roles.label, spans=False)
    if work.holds_spans(export.table.frame[column]):
        raise export.table.error("holds spans of text, which go to `ambigp tag`", column=column)
    return column
