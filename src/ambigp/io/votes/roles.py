"""Find the columns that hold the items, the annotators and the labels.

Advice in a message suits the source: an option for a file, and renaming for a DataFrame.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from ambigp.io.ids import index_columns, item_column_of
from ambigp.io.messages import inform, listing, note
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.table import Table


class Roles(NamedTuple):
    """The column that has each role, or None."""

    item: Hashable = None
    annotator: Hashable = None
    label: Hashable = None


def find_roles(table: Table, requested: Roles) -> Roles:
    """The columns that were `requested` or have usual names.

    A table without a label column is wide. One without an item column has a row for each item.
    """
    if table.from_file:
        item = item_column_of(table, requested.item, usual_columns(table, "item"))
    else:
        item = _find(table, "item", requested.item, taken=[])
    label = _find(table, "label", requested.label, taken=[item])
    annotator = _find(table, "annotator", requested.annotator, taken=[item, label])
    if label is None and annotator is not None:
        raise missing_column(table, "label", "there is an annotator column but")

    index = _saved_index(table)
    spare = [name for name in table.frame if name not in (item, annotator, label, *index)]
    # Beside other candidates, a saved index may only be numbering the votes.
    if item is None and index and (label is None or not (spare or annotator)):
        item = index[-1]
    # Labels alone can be matched in order, and a wide table in memory by its index.
    needs_ids = table.from_file if label is None else table.frame.shape[1] > 1
    if item is None and needs_ids:
        raise missing_column(table, "item", "there is a label column but")

    return Roles(item, annotator, label)


def only_annotators(table: Table, roles: Roles) -> Table:
    """A wide table without its ids and its saved index."""
    if roles.item is None:
        return table
    return replace(table, frame=table.frame.drop(columns=[roles.item, *_saved_index(table)]))


def usual_columns(table: Table, role: str) -> list[Hashable]:
    """The columns with a usual name for `role`. Beside "item", "id" only numbers the votes."""
    columns = table.matching(*USUAL_NAMES[role])
    return [column for column in columns if name_key(column) != "id"] or columns


def missing_column(table: Table, role: str, although: str) -> ValueError:
    """The error for a table with no column for `role`; `although` says why it needs one."""
    among = f"no {role} column among {listing(table.frame.columns)}"
    if table.from_file:
        return table.error(f"found {among}; name it with --{role}-column")
    contents = "item ids" if role == "item" else f"{role}s"
    return table.error(f"{although} {among}; rename the column of {contents} to '{role}'")


def _find(table: Table, role: str, requested: Hashable, taken: list[Hashable]) -> Hashable:
    """The column for `role` that was `requested` or has a usual name, and is not `taken`."""
    if requested is not None:
        if (column := table.column(requested)) in taken:
            raise table.error(f"already has another role; change --{role}-column", column=column)
        return column
    candidates = [name for name in usual_columns(table, role) if name not in taken]
    if len(candidates) > 1:
        doubt = (
            f"hold the {role}s; choose one with --{role}-column"
            if table.from_file
            else f"be the {role} column; keep only one"
        )
        raise table.error(f"each of {listing(candidates)} could {doubt}")
    return candidates[0] if candidates else None


def _saved_index(table: Table) -> list[str]:
    """The columns in which pandas or R saved an index to a file."""
    return index_columns(table) if table.from_file else []


def report_unused(table: Table, roles: Roles) -> None:
    """Name the columns that have no role. It is a warning if one of them may be the annotators'."""
    index = [name for name in _saved_index(table) if name != roles.item]
    spare = []  # in a wide table, every other column is an annotator
    if roles.label is not None:
        spare = [name for name in table.frame if name not in (*roles, *index)]
    if not index + spare:
        return
    unused = f"did not use {listing(index + spare)}"
    spare = [name for name in spare if name_key(name) != "id"]  # it only numbers the votes
    if not spare or roles.annotator is not None:
        inform(table.source, unused)
    elif not table.from_file:
        note(table.source, f"{unused}; call the annotators' column 'annotator'")
    else:
        report = inform if table.frame[roles.item].is_unique else note
        report(table.source, f"{unused}; --annotator-column names the annotators")
