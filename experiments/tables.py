"""Summaries of repeated runs."""

from collections.abc import Sequence

import pandas as pd


def means(table: pd.DataFrame, by: Sequence[str], scores: Sequence[str]) -> pd.DataFrame:
    """Summarise repeated runs, with a row for each combination of the columns `by`.

    The columns are `runs` and `unconverged`, which count rows of `table`; and for each of the
    `scores` its mean, under its own name, and the standard error of that mean, `<score>_se`.
    """
    groups = table.groupby(list(by), sort=False)
    columns = {"runs": groups.size(), "unconverged": groups.size() - groups["converged"].sum()}
    for score in scores:
        columns |= {score: groups[score].mean(), f"{score}_se": groups[score].sem()}
    return pd.DataFrame(columns)


def with_gaps(
    table: pd.DataFrame, method: str, pairing: Sequence[str], scores: Sequence[str]
) -> pd.DataFrame:
    """Add the columns `<score>_gap`: a row's score minus a reference method's in the same trial.

    Args:
        table: A row for each method and trial, with a column "method".
        method: The reference. Where it has no row for a trial, the gaps are NaN.
        pairing: The columns that identify a trial, such as the data set and the seed.
        scores: The columns to take differences of.
    """
    baseline = table[table["method"] == method].set_index(list(pairing))[list(scores)]
    paired = table[list(pairing)].join(baseline, on=list(pairing))
    return table.assign(**{f"{score}_gap": table[score] - paired[score] for score in scores})


def ratio_of_sums(totals: pd.Series, counts: pd.Series) -> tuple[float, float]:
    """The mean Σ `totals` / Σ `counts`, and its standard error by the delta method.

    Each row is one independent unit, such as an image with its summed loss and its pixels.
    """
    mean = totals.sum() / counts.sum()
    return mean, (totals - mean * counts).sem() / counts.mean()
