"""The record, beside gold labels, of how each item came to be checked.

The audit's page downloads the columns item, label and picked. Items picked at "random" show how
often the crowd is wrong. Those picked as a "suspect" do not, since they were chosen for it.
"""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ambigp.io.messages import listing, quote
from ambigp.io.tables.reading import read_table
from ambigp.io.votes.files import gold_in_table
from ambigp.io.votes.items import positions
from ambigp.io.votes.labels import Names
from ambigp.io.votes.roles import Roles, usual_columns

PICKED, RANDOM, SUSPECT = "picked", "random", "suspect"


def with_record(
    gold: pd.Series, path: str | os.PathLike[str], items: pd.Index, roles: Roles
) -> pd.Series | pd.DataFrame:
    """`gold` labels by item, with the column "picked" of the file at `path` if that has one."""
    table = read_table(path)
    if not (columns := table.matching(PICKED)) or table.frame[columns[0]].isna().all():
        return gold
    ids = (roles.item and table.matching(roles.item)) or usual_columns(table, "item")
    record = table.frame[ids].assign(label=table.frame[columns[0]]).dropna(subset="label")
    known = items.append(gold.index).unique()
    ways = gold_in_table(replace(table, frame=record), known, Roles(roles.item))
    picked = pd.Series(ways.classes[ways.label], ways.items[ways.item], object)
    return gold.to_frame("label").assign(**{PICKED: picked}).rename_axis("item")


def split_review(gold: Any, items: pd.Index) -> tuple[Any, Names | None]:
    """Part the gold labels from their record, if `gold` is a DataFrame with the column "picked".

    Returns:
        The labels, and how each of `items` [N] was picked: "random", "suspect" or "".
    """
    if not (isinstance(gold, pd.DataFrame) and PICKED in gold):
        return gold, None
    review = gold.set_index("item") if "item" in gold else gold
    if review.shape[1] != 2:
        raise ValueError(f"gold: expected the columns item, label and picked, not {listing(gold)}")
    ways = review[PICKED].astype(object).fillna("").astype(str).str.strip().str.lower()
    if len(unknown := ways[~ways.isin([RANDOM, SUSPECT, ""])]):
        raise ValueError(
            f"gold: the column {PICKED!r} says how an item came to be checked, and must hold "
            f"{RANDOM!r}, {SUSPECT!r} or nothing, not {quote(unknown.iloc[0])}"
        )
    rows = np.arange(len(items)) if ways.index.equals(items) else positions(ways.index, items)
    picked = np.full(len(items), "", object)
    picked[rows[rows >= 0]] = ways[rows >= 0]
    return review.drop(columns=PICKED).iloc[:, 0], picked
