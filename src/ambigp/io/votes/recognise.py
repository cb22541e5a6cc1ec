"""Recognise the form of a table of votes, whether it came from a file or from memory.

The column names decide the form, by the same rules for both. A file is treated differently in
two ways: its spellings are merged, since people typed them, and a doubtful wide table is refused
rather than warned of.
"""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from ambigp.io.tables.table import Table
from ambigp.io.votes.counts import COUNT_NAMES, counted_votes
from ambigp.io.votes.forms import Form, Labels, Long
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
) -> Form:
    """Describe a table of votes, or raise an error that says what is unclear about it.

    Args:
        table: The cells.
        items: [N] the index of the features.
        requested: The columns that the user named. The others are found by their usual names.
        counts: Whether the table counts the votes for each class; None if nobody has said.
        classes: Labels that are known from elsewhere, and so are not respelled.
    """
    if table.vector:
        return Labels(table, locate(table, None, items))
    requested = requested or Roles()
    roles = find_roles(table, requested)
    rows = locate(table, roles.item, items)

    if roles.label is None:
        report_unused(table, roles)
        table = without_remarks(only_annotators(table, roles))
        if counts:
            return counted_votes(table, rows)
        if table.from_file:
            table = respell(table, list(table.frame), "label", classes)
        return as_wide(table, rows, may_be_counts=counts is None)

    if table.from_file:
        table = respell(table, [roles.label], "label", classes)
        if roles.annotator is not None:
            table = respell(table, [roles.annotator], "annotator")
    if roles.item is None:
        return Labels(table, rows)
    tallies = [name for name in table.matching(*COUNT_NAMES) if name not in roles]
    if tallies and roles.annotator is None and table.from_file and counts is None:
        raise table.error(
            "could count the votes for each row's label, or be no part of them; "
            "pass --counts or --no-counts",
            column=tallies[0],
        )
    if tallies and roles.annotator is None and counts:
        counted = replace(table, frame=table.frame[[roles.label, tallies[0]]])
        return counted_votes(counted, rows, roles.label)
    if table.from_file and requested.label is None:
        refuse_votes_beside_label(table, roles)
    report_unused(table, roles)
    return Long(table, rows, roles.label, roles.annotator)
