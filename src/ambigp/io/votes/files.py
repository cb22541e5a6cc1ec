"""Read votes from a file."""

import os

import pandas as pd

from ambigp.io.tables.reading import read_table
from ambigp.io.votes.build import build
from ambigp.io.votes.container import Votes
from ambigp.io.votes.recognise import recognise
from ambigp.io.votes.roles import Roles


def read_votes(
    path: str | os.PathLike[str],
    items: pd.Index,
    *,
    item_column: str | None = None,
    annotator_column: str | None = None,
    label_column: str | None = None,
) -> Votes:
    """Read votes on `items` [N], the index of the features.

    A file with a label column has a row for each vote, and need not name annotators. A file
    without one has a row for each item and a column for each annotator. The keywords name
    columns whose names are not usual ones.

    Labels that differ only in spaces, letter case or a final full stop, or as 1 and 1.0 do, are
    one class under its commonest spelling. Classes are integers if all of them are.
    """
    table = read_table(path)
    form = recognise(table, items, Roles(item_column, annotator_column, label_column))
    return build(form, items)
