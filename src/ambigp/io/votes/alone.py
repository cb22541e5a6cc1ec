"""Votes without features, whose items are those that they name."""

from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from ambigp.io.exports import work
from ambigp.io.exports.export import Export
from ambigp.io.exports.recognise import Source, require_columns
from ambigp.io.messages import listing, note, plural, quote, unreported
from ambigp.io.names import name_key
from ambigp.io.tables.cells import as_text
from ambigp.io.tables.table import Table, as_table
from ambigp.io.votes.container import Votes
from ambigp.io.votes.files import gold_in, votes_in
from ambigp.io.votes.items import is_positional, positions
from ambigp.io.votes.labels import blank
from ambigp.io.votes.memory import VotesLike, as_votes, index_as_columns
from ambigp.io.votes.roles import Roles, find_roles, usual_columns

_TOTALS = ("total", "totals", "grandtotal", "all", "sum", "mean", "average")


def votes_alone(votes: VotesLike) -> Votes:
    """Votes in any form that `as_votes` takes, on the items that they name, in that order."""
    if isinstance(votes, Votes):
        return votes
    if isinstance(votes, list | tuple) and votes and isinstance(votes[0], Mapping):
        votes = pd.DataFrame(votes)
    if isinstance(votes, pd.Series | pd.DataFrame):
        votes = _with_plain_index(votes)
    table = as_table(votes, "votes", "[items] or [items, annotators]")
    if table.vector:
        if isinstance(votes, list | tuple) and any(isinstance(row, list) for row in votes):
            raise ValueError("votes: the rows differ in length; write None where there is no vote")
        return as_votes(votes, table.frame.index)
    return as_votes(votes, _items_of(index_as_columns(table, pd.Index([])), Roles()))


def votes_alone_in(
    sources: Sequence[Source],
    roles: Roles,
    *,
    ignore: Sequence[str] = (),
    latest: bool = False,
    counts: bool | None = None,
) -> tuple[Votes, pd.Series | None]:
    """The votes in files that have been read, on the items that those files name.

    Args:
        sources: A table or an export for each round of annotation, the earliest first.
        roles: The columns that the user named.
        ignore, latest, counts: As for `read_votes`.

    Returns:
        The votes, and any gold labels that exports hold, by item.
    """
    require_columns(sources, ignore)
    ids_by_source = [
        _items_of(source if isinstance(source, Export) else source.without(ignore), roles)
        for source in sources
    ]
    items = ids_by_source[0].append(ids_by_source[1:]).unique()
    votes = votes_in(sources, items, roles, ignore=ignore, latest=latest, counts=counts)
    return votes, gold_in(sources, votes, roles)


def with_unvoted(items: pd.Index, table: Table, roles: Roles) -> pd.Index:
    """The votes' `items`, and after them any others that a `table` of gold labels names."""
    requested = roles.item if roles.item and table.matching(roles.item) else None
    columns = [table.column(requested)] if requested else usual_columns(table, "item")
    if not columns:
        return items
    ids = pd.Index(as_text(table.frame[columns[0]]).dropna().unique())
    unvoted = ids[positions(ids, items) < 0]
    return items.append(unvoted) if len(unvoted) else items


def gold_on(gold: object, items: pd.Index) -> pd.Series | None:
    """`gold` labels by item, less those of items that have no votes, which a note counts.

    It is None if `gold` is no Series, DataFrame or mapping, and so names no items.
    """
    if isinstance(gold, pd.DataFrame):
        gold = _gold_column(gold)
    if not isinstance(gold, pd.Series | Mapping):
        return None
    labels = pd.Series(gold, dtype=object)
    if labels.index.equals(items):
        return labels
    if not items.is_unique:
        raise ValueError("gold: the votes' index repeats; give each item an id of its own")
    unvoted = positions(labels.index, items) < 0
    if unvoted.all() and len(labels):
        raise ValueError(
            f"gold: none of its items, such as {quote(labels.index[0])}, has votes; "
            f"the votes are on {listing(items, 3)}"
        )
    counts_rows = isinstance(gold, pd.Series) and is_positional(labels.index)
    if counts_rows and unvoted.any() and (unvoted[0] or len(labels) == len(items)):
        raise ValueError(
            f"gold: its index counts rows from 0, but the votes are on {listing(items, 3)}; "
            "index it by the items' ids, and call the index 'item'"
        )
    if unvoted.any():
        first = quote(labels.index[unvoted][0])
        count = plural(int(unvoted.sum()), "item")
        note("gold", f"set aside the labels of {count} without votes (the first is {first})")
    return labels[~unvoted]


def _gold_column(gold: pd.DataFrame) -> pd.Series:
    """The labels in a DataFrame by item, whose ids are in a column or else in the index."""
    ids = usual_columns(as_table(gold, "gold", "[items]"), "item")
    if len(ids) == 1:
        gold = gold.set_index(ids[0])
    if gold.shape[1] != 1:
        raise ValueError(
            f"gold: expected a column 'item' and one of labels, not {listing([*ids, *gold])}"
        )
    return gold.iloc[:, 0]


def _with_plain_index(votes: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """`votes`, without an index that would be misread as one id for each row.

    A Series whose index has levels or repeats is a long table. The levels of a wide table's index
    are parts of its ids, and no annotators. Its ids may repeat only if they are unnamed.
    """
    index = votes.index
    if isinstance(votes, pd.Series):
        is_long = index.nlevels > 1 or index.has_duplicates
        return votes.rename("label").reset_index() if is_long else votes
    table = as_table(votes, "votes", "[items, annotators]")
    if usual_columns(table, "label") or usual_columns(table, "item"):
        return votes
    levels = as_table(pd.DataFrame(columns=list(set(index.names))), "votes", "[items]")
    if usual_columns(levels, "annotator"):
        return votes.reset_index()
    if index.has_duplicates and any(name is not None for name in index.names):
        repeated = quote(index[index.duplicated()][0])
        raise table.error(f"has several rows for item {repeated}; give a row for each vote instead")
    return votes.set_axis(index.to_flat_index())


def _items_of(source: Source, roles: Roles) -> pd.Index:
    """The ids that a table or an export names, in the order that they first appear."""
    with unreported():  # reading the votes gives the same account
        if isinstance(source, Export):
            return pd.Index(work.item_ids(source, roles.item).astype(str).unique())
        column = find_roles(source, roles).item
    if column is None:
        return source.frame.index if source.origin == "pandas" else pd.RangeIndex(len(source.frame))
    ids = as_text(source.frame[column]) if source.from_file else source.frame[column]
    if source.from_file and _ends_in_totals(source.frame, column):
        raise source.error("holds totals, not votes; delete the row", len(ids) - 1)
    return pd.Index(ids[~blank(ids)].unique())


def _ends_in_totals(frame: pd.DataFrame, ids: Hashable) -> bool:
    """Whether the last row is called a total, and has a number that is no vote in the others."""
    if frame.empty or name_key(frame[ids].iloc[-1]).rstrip(":") not in _TOTALS:
        return False
    cells = frame.drop(columns=[ids])
    numbers = cells.iloc[-1][cells.iloc[-1].astype(str).str.fullmatch(r"-?[\d.,]+", na=False)]
    return any(number not in cells[name].iloc[:-1].tolist() for name, number in numbers.items())
