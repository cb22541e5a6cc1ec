"""The forms that a table of votes can have: what `recognise` finds and `build` reads.

In each, `rows` [table rows] is the position among the features of the item that each row of
`table` is about.

Counts for each class look like a wide table, so the user declares them. `counts` then makes them
a long table of unnamed votes.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from ambigp.arrays import Codes
from ambigp.io.tables.table import Table


@dataclass(frozen=True, eq=False)
class LabelsAlone:
    """A row for each item. The only column holds its label, which is one unnamed vote."""

    table: Table
    rows: Codes


@dataclass(frozen=True, eq=False)
class Long:
    """A row for each vote, in the column `label`. `annotator` is None if no column names them."""

    table: Table
    rows: Codes
    label: Hashable
    annotator: Hashable


@dataclass(frozen=True, eq=False)
class Wide:
    """A row for each item, and a column for each annotator and for nothing else.

    No column's name proves this form, so `doubts` holds the warnings that it deserves.
    """

    table: Table
    rows: Codes
    doubts: tuple[str, ...] = ()


type VotesForm = LabelsAlone | Long | Wide
