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
    """Read a file of votes on the items that have features.

    A file with a label column has a row for each vote, and need not name annotators. A file
    without one has a row for each item and a column for each annotator.

    Labels that differ only in spaces, letter case or a final full stop, or as 1 and 1.0 do, are
    one class under its commonest spelling. Classes are integers if all of them are.

    Args:
        path: A CSV, xlsx, Parquet, JSON Lines, npy or npz file, gzipped or not.
        items: [N] the index of the features. An item may have no votes.
        item_column: The column of item ids, if its name is not a usual one such as "task".
        annotator_column: Likewise for who voted; "worker" and "rater" are usual.
        label_column: Likewise for the vote; "answer" and "rating" are usual.

    Returns:
        The votes, with their items in the order of `items`.

    Example:
        >>> import ambigp as ag
        >>> X = ag.read_features(ag.datasets.LIDC_NODULES / "features.csv")
        >>> ag.read_votes(ag.datasets.LIDC_NODULES / "votes.csv", X.index)
        <Votes: 5,070 on 1,389 items by 0 named annotators, among 0, 1>
    """
    table = read_table(path)
    form = recognise(table, items, Roles(item_column, annotator_column, label_column))
    return build(form, items)
