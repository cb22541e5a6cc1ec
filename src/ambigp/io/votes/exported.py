"""Take votes and gold labels from an annotation tool's export."""

from dataclasses import replace

import pandas as pd

from ambigp.io.exports import work
from ambigp.io.exports.export import Export
from ambigp.io.messages import note, plural, quote
from ambigp.io.tables.cells import as_text
from ambigp.io.tags import NO_TAGS, split_tags
from ambigp.io.votes.forms import Long
from ambigp.io.votes.roles import Roles
from ambigp.io.votes.rows import locate
from ambigp.io.votes.spelling import respell


def exported_votes(export: Export, items: pd.Index, roles: Roles) -> Long:
    """The answers that count, on `items` [N]."""
    table = work.counted(export, roles.item, roles.annotator, _answers(export, roles))
    labels = table.frame["label"]
    if labels.hasnans and any(
        len(tags) > 1 for tags in split_tags(labels.dropna().unique()).values()
    ):
        empty = plural(int(labels.isna().sum()), "answer")
        note(table.source, f"read {empty} with nothing ticked as {quote(NO_TAGS)}")
        table = replace(table, frame=table.frame.assign(label=labels.fillna(NO_TAGS)))
    table = respell(respell(table, ["label"], "label"), ["annotator"], "annotator")
    return Long(table, locate(table, "item", items), "label", "annotator")


def exported_gold(export: Export, items: pd.Index, roles: Roles) -> Long | None:
    """The trusted answers, one for each of some `items` [N]; None if there are none."""
    trusted = export.gold.get(_answers(export, roles))
    if trusted is None or trusted.isna().all():
        return None
    rows = pd.DataFrame({"item": work.item_ids(export, roles.item), "label": as_text(trusted)})
    table = respell(replace(export.table, frame=rows.dropna()), ["label"], "label")
    table = replace(table, frame=table.frame.drop_duplicates())
    if (again := table.frame["item"].duplicated()).any():
        item = quote(table.frame["item"].iloc[again.argmax()])
        raise table.error(f"item {item} has two gold labels; keep one", int(again.argmax()))
    return Long(table, locate(table, "item", items), "label", None)


def _answers(export: Export, roles: Roles) -> str:
    column = work.question(export, roles.label, spans=False)
    if work.holds_spans(export.table.frame[column]):
        raise export.table.error("holds spans of text, which go to `ambigp tag`", column=column)
    return column
