"""Recognise the form of a table of votes, whether it came from a file or from memory.

The column names decide the form, by the same rules for both. A file is treated differently in
two ways: its spellings are merged, since people typed them, and a doubtful wide table is refused
rather than warned of.
"""

from collections.abc import Collection

import pandas as pd

from ambigp.io.names import label_key
from ambigp.io.tables.cells import GAPS
from ambigp.io.tables.table import Table
from ambigp.io.votes.counts import as_counts, refuse_undeclared_counts
from ambigp.io.votes.forms import LabelsAlone, Long, VotesForm
from ambigp.io.votes.roles import Roles, find_roles, only_annotators, report_unused
from ambigp.io.votes.rows import locate
from ambigp.io.votes.spelling import respell
from ambigp.io.votes.wide import as_wide, refuse_votes_beside_label, without_remarks


def recognise(
    table: Table,
    items: pd.Index,
    requested: Roles | None = None,
    *,
    counts: bool | None = None,
    classes: Collection[object] = (),
) -> VotesForm:
    """Describe a table of votes, or raise an error that says what is unclear about it.

    Args:
        table: The cells.
        items: [N] the index of the features.
        requested: The columns that the user named. The others are found by their usual names.
        counts: Whether the table counts the votes for each class; None if nobody has said.
        classes: Labels that are known from elsewhere, and so are not respelled.
    """
    if table.vector:
        return LabelsAlone(table, locate(table, None, items))
    requested = requested or Roles()
    roles = find_roles(table, requested)
    rows = locate(table, roles.item, items)

    if counts and (counted := as_counts(table, roles, rows)) is not None:
        return counted

    if roles.label is None:
        report_unused(table, roles)
        table = without_remarks(only_annotators(table, roles))
        if table.from_file:
            table = respell(table, list(table.frame), "label", classes)
        return as_wide(table, rows, may_be_counts=counts is None)

    if table.from_file:
        table = respell(table, [roles.label], "label", [*classes, *_predicted_classes(table)])
        if roles.annotator is not None:
            table = respell(table, [roles.annotator], "annotator")
    if roles.item is None:
        return LabelsAlone(table, rows)
    if table.from_file and counts is None:
        refuse_undeclared_counts(table, roles)
    if table.from_file and requested.label is None:
        refuse_votes_beside_label(table, roles)
    report_unused(table, roles)
    return Long(table, rows, roles.label, roles.annotator)


def _predicted_classes(table: Table) -> list[str]:
    """The classes that ambigp's own output names in columns such as p_NA, p_1.1 and p_1.10.

    It is empty where the rules for typed labels would leave all of them apart anyway.
    """
    names = [str(name).removeprefix("p_") for name in table.frame if str(name).startswith("p_")]
    stay_apart = len(set(map(label_key, names))) == len(names) and GAPS.isdisjoint(names)
    return [] if stay_apart else names
