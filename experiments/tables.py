"""Summaries of repeated runs."""

from collections.abc import Sequence

import pandas as pd


def means(table: pd.DataFrame, by: Sequence[str], scores: Sequence[str]) -> pd.DataFrame:
    """Each score's mean and standard error, `<score>_se`, over the rows of each group."""
    groups = table.groupby(list(by), sort=False)
    columns = {"runs": groups.size(), "unconverged": groups.size() - groups["converged"].sum()}
    for score in scores:
        columns |= {score: groups[score].mean(), f"{score}_se": groups[score].sem()}
    return pd.DataFrame(columns)


def with_gaps(
    table: pd.DataFrame, method: str, pairing: Sequence[str], scores: Sequence[str]
) -> pd.DataFrame:
    """The rows with `<score>_gap`: each score less that of `method` on the same `pairing`."""
    baseline = table[table["method"] == method].set_index(list(pairing))[list(scores)]
    paired = table[list(pairing)].join(baseline, on=list(pairing))
    return table.assign(**{f"{score}_gap": table[score] - paired[score] for score in scores})
