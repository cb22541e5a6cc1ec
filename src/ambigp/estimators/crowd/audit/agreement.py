"""How well annotators agree: all together by Krippendorff's alpha [1], and in pairs by kappa [2].

These describe the votes as they are, and rest on no model.

References:
    [1] Krippendorff. Content Analysis: An Introduction to Its Methodology. Sage, 2004.
    [2] Cohen. A coefficient of agreement for nominal scales. Educational and Psychological
        Measurement 20(1), 1960.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ambigp.arrays import Codes, Flags, Floats, Indices
from ambigp.io.votes import Votes
from ambigp.io.votes.labels import Names

MOST_PAIRED = 100
"""Pairs are counted among so many of the busiest annotators."""


def overall(counts: NDArray[np.intp], scale: Floats | None) -> pd.Series:
    """`Audit.agreement`, from the items' `counts` [N, K], and any rising `scale` [K].

    Items with fewer than two votes are left out. Each ordered pair of an item's m votes counts 1 /
    (m - 1), so that every vote counts once in all.
    """
    counts = counts[counts.sum(axis=1) > 1]
    scaled_counts = counts / (counts.sum(axis=1, keepdims=True) - 1)
    pairs = scaled_counts.T @ counts - np.diag(scaled_counts.sum(axis=0))
    figures = {"alpha": _alpha(pairs, 1 - np.eye(len(pairs)))}
    if scale is not None:
        figures = {
            "alpha": ordinal_alpha(pairs),
            "nominal_alpha": figures["alpha"],
            "interval_alpha": _alpha(pairs, np.subtract.outer(scale, scale) ** 2),
        }
    figures["pairs_agreeing"] = np.trace(pairs) / pairs.sum() if len(counts) else np.nan
    return pd.Series(figures, name="agreement")


def ordinal_alpha(pairs: Floats) -> float:
    """Krippendorff's alpha for `pairs` [K, K] of votes on a rising scale, by their mid-ranks."""
    totals = pairs.sum(axis=0)
    ranks = totals.cumsum() - totals / 2
    return _alpha(pairs, np.subtract.outer(ranks, ranks) ** 2)


def _alpha(pairs: Floats, distance: Floats) -> float:
    """Krippendorff's alpha, 1 - observed / expected disagreement; NaN if none is expected.

    The observed disagreement is the mean `distance` [K, K] within the `pairs` [K, K] of votes on
    one item, and the expected one is the mean distance between any two of their votes.
    """
    totals = pairs.sum(axis=0)
    if not (by_chance := totals @ distance @ totals):
        return np.nan
    return float(1 - (totals.sum() - 1) * np.sum(pairs * distance) / by_chance)


class PairCounts(NamedTuple):
    """For each two of B annotators, counts [B, B] over the items that both voted on.

    Attributes:
        annotators: [B] their codes among all annotators.
        names: [B] their names.
        shared: The number of such items. All three tables have 0 on the diagonal.
        agreeing: The number of them on which the two agree.
        matching: Σ_k n_k m_k, if the two gave n_k and m_k of those items the class k. Divided by
            `shared`², it is their agreement by chance.
    """

    annotators: Codes
    names: Names
    shared: Floats
    agreeing: Floats
    matching: Floats

    @classmethod
    def of(cls, votes: Votes) -> Self:
        """The counts among the `MOST_PAIRED` busiest named annotators."""
        num_votes = np.bincount(votes.annotator + 1, minlength=len(votes.annotators) + 1)[1:]
        busiest = np.sort(np.argsort(-num_votes, kind="stable")[:MOST_PAIRED])
        column = pd.Index(busiest).get_indexer(votes.annotator)  # -1 for all the others
        shape = len(votes.items), len(busiest)

        def marked(chosen: Flags) -> sparse.csr_array:
            """A table [N, B] with a 1 for each of the `chosen` votes [V]."""
            cells = votes.item[chosen], column[chosen]
            return sparse.csr_array((np.ones(chosen.sum()), cells), shape)

        voted = marked(column >= 0)
        agreeing, matching = np.zeros((2, len(busiest), len(busiest)))
        for label in range(len(votes.classes)):
            gave_label = marked((column >= 0) & (votes.label == label))
            label_on_shared = (gave_label.T @ voted).toarray()
            agreeing += (gave_label.T @ gave_label).toarray()
            matching += label_on_shared * label_on_shared.T
        apart = 1 - np.eye(len(busiest))
        shared = (voted.T @ voted).toarray() * apart
        return cls(busiest, votes.annotators[busiest], shared, agreeing * apart, matching * apart)

    def table(self) -> pd.DataFrame:
        """`Audit.pairs`. Kappa is NaN for two who gave one and the same answer throughout."""
        first, second = pair = np.nonzero(np.triu(self.shared))
        shared = self.shared[pair]
        agreement, by_chance = self.agreeing[pair] / shared, self.matching[pair] / shared**2
        kappa = (agreement - by_chance) / np.where(by_chance < 1, 1 - by_chance, np.nan)
        index = pd.MultiIndex.from_arrays(
            [self.names[first], self.names[second]], names=["first", "second"]
        )
        columns = {"items": shared.astype(int), "agreement": agreement, "kappa": kappa}
        return pd.DataFrame(columns, index)

    def pooled_kappa(self, these: Indices, those: Indices) -> tuple[float, float]:
        """Kappa over all pairs of one of `these` and one of `those`, and their shared items.

        Chance is the agreement of a pair's answers on different items, which has no bias for pairs
        who share few.
        """
        shared, agreeing, matching = (
            counts[np.ix_(these, those)] for counts in (self.shared, self.agreeing, self.matching)
        )
        usable = shared > 1
        by_chance = np.sum((matching - agreeing)[usable] / (shared[usable] - 1))
        total = shared[usable].sum()
        return float((agreeing[usable].sum() - by_chance) / max(total - by_chance, 1)), float(total)
