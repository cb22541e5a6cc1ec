"""Take votes from a DataFrame, a Series, an array or a list."""

from dataclasses import replace

import pandas as pd
from numpy.typing import ArrayLike

from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.table import Table, as_table
from ambigp.io.votes.build import build
from ambigp.io.votes.container import Votes
from ambigp.io.votes.items import rows_by_index
from ambigp.io.votes.labels import native
from ambigp.io.votes.recognise import recognise
from ambigp.io.votes.roles import usual_columns

type VotesLike = Votes | pd.DataFrame | pd.Series | ArrayLike


def as_votes(votes: VotesLike, items: pd.Index) -> Votes:
    """Votes on `items` [N], the index of the features, from any of these forms.

    - A long DataFrame with the columns item, annotator (optional) and label, or other usual
      names such as task, worker and label.
    - A wide DataFrame or array [N, A], with NaN, None or NA for no vote. A DataFrame's rows are
      matched by its item column if it has one, and otherwise as `rows_by_index` says.
    - A vector [N] of labels: one unnamed vote for each item, or NaN or None for none.
    - A `Votes`, as from `Votes.from_counts`: counts cannot be told from a wide table by looking.

    Labels are taken exactly as given, so "Yes" and "yes" are two classes.

    Example:
        >>> wide = pd.DataFrame({"al": ["cat", "dog"], "bo": ["cat", None]})
        >>> as_votes(wide, wide.index).counts().tolist()
        [[2, 0], [0, 1]]
    """
    if isinstance(votes, Votes):
        rows = rows_by_index(pd.Index(votes.items), items, "votes")
        return replace(votes, item=rows[votes.item], items=native(items))
    table = as_table(votes, "votes", "[items] or [items, annotators]")
    form = recognise(index_as_columns(table, items), items)
    return build(form, items)


def index_as_columns(table: Table, items: pd.Index) -> Table:
    """Undo a `set_index` that hid a long table's items, or its items and annotators."""
    if table.vector:
        return table
    if table.frame.index.nlevels > 1 and items.nlevels == 1:
        return replace(table, frame=table.frame.reset_index())
    holds_items = name_key(table.frame.index.name) in map(name_key, USUAL_NAMES["item"])
    if holds_items and usual_columns(table, "label") and not usual_columns(table, "item"):
        return replace(table, frame=table.frame.reset_index())
    return table
