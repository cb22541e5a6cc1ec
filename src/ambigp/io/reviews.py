"""The record, beside gold labels, of how each item came to be checked.

The audit's page downloads the columns item, label and picked. Items picked at "random" show how
often the crowd is wrong. Those picked as a "suspect" do not, since they were chosen for it.
"""

import os
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.io.messages import listing, quote
from ambigp.io.tables.cells import unguard
from ambigp.io.tables.reading import read_table
from ambigp.io.votes.alone import with_unvoted
from ambigp.io.votes.files import gold_in_table, with_later_gold
from ambigp.io.votes.items import positions
from ambigp.io.votes.labels import Names
from ambigp.io.votes.roles import Roles, usual_columns

PICKED, RANDOM, SUSPECT = "picked", "random", "suspect"


def read_review(
    path: str | os.PathLike[str],
    items: pd.Index,
    roles: Roles,
    earlier: pd.Series | None = None,
    *,
    classes: Collection[object] = (),
    others_too: bool = False,
) -> pd.Series | pd.DataFrame:
    """Read a file of gold labels, with its column "picked" if it has one.

    Args:
        path: The file, with a row for each label.
        items: [N] the items that it may name.
        roles: The columns that the user named for the votes.
        earlier: Gold labels by item, which stand unless the file replaces them.
        classes: The votes' classes. A label that spells one exactly is taken as it is.
        others_too: Whether it may also name other items.

    Returns:
        The labels by item; with a record, as the columns "label" and "picked".
    """
    table = read_table(path)
    items = with_unvoted(items, table, roles) if others_too else items
    gold = with_later_gold(earlier, gold_in_table(table.without([PICKED]), items, roles, classes))
    if not table.matching(PICKED) or (cells := table.frame[table.column(PICKED)]).isna().all():
        return gold
    ids = (roles.item and table.matching(roles.item)) or usual_columns(table, "item")
    record = replace(table, frame=table.frame[ids].assign(label=cells).dropna(subset="label"))
    how_picked = gold_in_table(record, items, Roles(roles.item))
    picked = pd.Series(
        how_picked.classes[how_picked.label], how_picked.items[how_picked.item], object
    )
    return gold.to_frame("label").assign(**{PICKED: picked}).rename_axis("item")


def split_review[Gold](gold: Gold, items: pd.Index) -> tuple[Gold | pd.Series, Names | None]:
    """Part the gold labels from their record, if `gold` is a DataFrame with the column "picked".

    Returns:
        The labels, and how each of `items` [N] was picked: "random", "suspect" or "". Any other
        `gold` is returned as it is, with None.
    """
    if not (isinstance(gold, pd.DataFrame) and PICKED in gold):
        return gold, None
    review = _as_on_the_page(gold).set_index("item") if "item" in gold else gold
    if review.shape[1] != 2:
        raise ValueError(f"gold: expected the columns item, label and picked, not {listing(gold)}")
    how_picked = review[PICKED].astype(object).fillna("").astype(str).str.strip().str.lower()
    if len(unknown := how_picked[~how_picked.isin([RANDOM, SUSPECT, ""])]):
        raise ValueError(
            f"gold: the column {PICKED!r} says how an item came to be checked, and must hold "
            f"{RANDOM!r}, {SUSPECT!r} or nothing, not {quote(unknown.iloc[0])}"
        )
    rows = (
        np.arange(len(items))
        if how_picked.index.equals(items)
        else positions(how_picked.index, items)
    )
    picked = np.full(len(items), "", object)
    picked[rows[rows >= 0]] = how_picked[rows >= 0]
    return review.drop(columns=PICKED).iloc[:, 0], picked


def _as_on_the_page(rows: pd.DataFrame) -> pd.DataFrame:
    """The page's file as pandas read it, less the apostrophes that guard formulas."""
    is_lost = rows.drop(columns=PICKED).isna().any(axis=1) & rows[PICKED].isin([RANDOM, SUSPECT])
    if is_lost.any():
        raise ValueError(
            f"gold: row {quote(is_lost.idxmax())} was reviewed, but has a gap. pandas reads labels "
            "such as NA and None as gaps, unless read_csv is given keep_default_na=False"
        )
    return rows.map(lambda cell: unguard(cell) if isinstance(cell, str) else cell)
