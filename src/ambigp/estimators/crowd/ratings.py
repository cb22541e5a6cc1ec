"""Whether classes lie on a scale, and where."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.arrays import Codes, Floats, Indices
from ambigp.io.messages import listing
from ambigp.io.votes import Votes
from ambigp.io.votes.labels import Names
from ambigp.models.gp.inducing import canonical_order

_MOST_UNDECLARED = 11  # whole numbers; more are taken for the codes of classes
_MOST_LEVELS = 101
_MOST_COMPARED = 2000  # items, whose nearest neighbours are sought
_NEAR, _FAIRLY_NEAR = 0.6, 0.85  # see `_distance_of_disagreement`
_RARE = 0.1  # a share of the votes, below which one side of a cut says too little
_SURELY = 3.0  # standard errors
_FEWEST_CONTESTED = 10  # items with differing votes, for a verdict on how far apart those are
_FEWEST_TO_SHUFFLE = 5  # classes; with fewer, one order in twelve or more is the best by luck


class Scale(NamedTuple):
    """Each class's place [K] on a scale.

    Attributes:
        values: The numbers that the classes are, or their ranks in an ordered Categorical.
        certain: Whether the labels are known to be ratings. Whole numbers may be mere codes.
    """

    values: Floats
    certain: bool

    @property
    def levels(self) -> Codes:
        """Each class's rank [K] on the scale, from 0 for the lowest."""
        return np.argsort(np.argsort(self.values))


def find_scale(
    y: object,
    votes: Votes,
    X: Floats,
    *,
    ordered: bool | None,
    may_be_codes: bool = False,
) -> Scale | None:
    """The scale of `votes`; None if they have no order.

    Left to the data, whole numbers are ratings if people who disagree mostly choose neighbouring
    ones, all along the scale, and hardly another order of the classes would make those nearer. They
    may be ratings if only the first holds, or if similar items have neighbouring ones.

    Args:
        y: The votes as the user gave them, perhaps as an ordered Categorical.
        votes: The same, as read.
        X: [N, D] the items' features; D may be 0.
        ordered: The user's word on whether they are ratings, or None.
        may_be_codes: Never take numbers for certain ratings without that word.
    """
    if ordered not in (None, True, False):
        raise ValueError(f"ordered must be True, False or None, not {ordered!r}")
    if ordered is not None and not ordered:
        return None
    ranks, numbers = _ranks(y, votes.classes), as_numbers(votes.classes)
    if ranks is not None and (numbers is None or np.any(np.argsort(ranks) != np.argsort(numbers))):
        numbers = ranks
    if ordered and numbers is None:
        raise ValueError(
            f"ratings need labels with an order, not {listing(votes.classes.tolist())}; "
            "write them as numbers, or give their order by an ordered Categorical or --scale"
        )
    if ordered and len(votes.classes) > _MOST_LEVELS:
        raise ValueError(
            f"the ratings have {len(votes.classes):,} distinct values; round them to a scale of "
            f"at most {_MOST_LEVELS} levels"
        )
    if numbers is None or not (ordered or 3 <= len(numbers) <= _MOST_LEVELS):
        return None
    has_half_points = np.any(numbers % 1) and not np.any(numbers % 0.5)
    if ordered or ranks is not None or has_half_points:
        return Scale(numbers, certain=True)
    counts = votes.counts()[:, np.argsort(numbers)]
    if (distance := _distance_of_disagreement(counts)) is not None:
        if distance >= _FAIRLY_NEAR:
            return None
        is_short = len(numbers) < _FEWEST_TO_SHUFFLE
        is_near = distance < _NEAR if is_short else _is_among_best_orders(counts)
        return Scale(numbers, certain=is_near and not may_be_codes and _is_one_chain(counts))
    # Too few votes on one item differ, so those on similar items are compared instead.
    if len(numbers) > _MOST_UNDECLARED or not X.shape[1]:
        return None
    distance = _distance_of_disagreement(_with_neighbours(counts, X))
    if distance is None or distance >= _FAIRLY_NEAR:
        return None
    return Scale(numbers, certain=False)


def with_levels_between(votes: Votes, scale: Scale, gold: pd.Series) -> tuple[Votes, Scale]:
    """`votes` and their `scale`, with the levels that only `gold` labels use.

    On a long scale, such as 0 to 100, many levels get no vote. Those that are added lie between the
    voted ones and are no finer than they, so that a slip of the pen is still refused.
    """
    if votes.classes.dtype.kind not in "iuf" or np.any(votes.classes != scale.values):
        return votes, scale
    wanted = pd.to_numeric(gold, errors="coerce").to_numpy(float, na_value=np.nan)
    wanted = wanted[(wanted > scale.values.min()) & (wanted < scale.values.max())]
    for step in (1, 0.5):
        if not np.any(scale.values % step):
            wanted = wanted[wanted % step == 0]
    levels = np.union1d(scale.values, wanted)
    if not len(scale.values) < len(levels) <= _MOST_LEVELS:
        return votes, scale
    label = np.searchsorted(levels, scale.values)[votes.label]
    classes = levels.astype(votes.classes.dtype)
    return replace(votes, label=label, classes=classes), Scale(levels, scale.certain)


def as_numbers(classes: Names) -> Floats | None:
    """The distinct numbers [K] that the classes are, or spell as in "3.5" or "3,5"; else None."""
    text = pd.Series(classes.astype(str)).str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
    usable = np.isfinite(numbers).all() and len(np.unique(numbers)) == len(numbers)
    return numbers if usable else None


def _ranks(y: object, classes: Names) -> Floats | None:
    """The classes' places [K] in an ordered Categorical that is `y`, or is a column of it."""
    types = y.dtypes if isinstance(y, pd.DataFrame) else [getattr(y, "dtype", None)]
    for dtype in types:
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            ranks = dtype.categories.get_indexer(classes)
            if (ranks >= 0).all():
                return np.asarray(ranks, float)
    return None


def _distance_of_disagreement(counts: NDArray[np.intp]) -> float | None:
    """How far apart two differing votes on an item are: 0 if always neighbours, 1 as by chance.

    It is None if too few votes differ to tell, and 1 if the scale's two ends are often confused,
    as on a circle. `counts` [N, K] has its classes in order.
    """
    if np.sum(np.count_nonzero(counts, axis=1) > 1) < _FEWEST_CONTESTED:
        return None
    pairs, chance = _differing_pairs(counts)
    if pairs[0, -1] > 3 + pairs.sum() * chance[0, -1] / chance.sum():
        return 1.0
    seen, expected = (_levels_between(table, np.arange(len(table))) for table in (pairs, chance))
    return float(seen / expected) if expected > 0 else None


def _is_among_best_orders(counts: NDArray[np.intp]) -> bool:
    """A permutation test: under 1% of the classes' orders put differing votes nearer together."""
    pairs, chance = _differing_pairs(counts)
    places = np.tile(np.arange(len(pairs)), (1000, 1))
    places[1:] = np.random.default_rng(0).permuted(places[1:], axis=1)
    seen = np.array([_levels_between(pairs, order) for order in places])
    expected = np.array([_levels_between(chance, order) for order in places])
    # The ratios seen / expected are compared with the first order's, without dividing by zero.
    return bool(np.mean(seen * expected[0] < seen[0] * expected - 1e-9) < 0.01)


def _is_one_chain(counts: NDArray[np.intp]) -> bool:
    """Whether, at each cut of the scale, votes on either side are surely nearer than by chance.

    Neighbouring codes often come in families, such as breeds of terrier and of hound. Those
    are confused within a family, but across families the near no more than the far. Each item with
    votes on both sides gives the mean distance of those, less that expected by chance.
    """
    levels, totals = np.arange(counts.shape[1]), counts.sum(axis=0)
    for cut in levels[1:]:
        if not _RARE < totals[:cut].sum() / totals.sum() < 1 - _RARE:
            continue
        spanning = counts[counts[:, :cut].any(axis=1) & counts[:, cut:].any(axis=1)]
        excess = np.zeros(len(spanning))
        for side, sign in ((slice(cut), -1), (slice(cut, None), 1)):
            mean_level = spanning[:, side] @ levels[side] / spanning[:, side].sum(axis=1)
            excess += sign * (mean_level - np.average(levels[side], weights=totals[side]))
        if len(excess) < 2 or excess.mean() > -_SURELY * excess.std() / np.sqrt(len(excess)):
            return False
    return True


def _differing_pairs(counts: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """How often each two different classes are voted for on one item, as [K, K].

    The second table is proportional to what the first would be if votes were paired at random.
    """
    differ = ~np.eye(counts.shape[1], dtype=bool)
    pairs = (counts.T / np.maximum(counts.sum(axis=1) - 1, 1)) @ counts * differ
    return pairs, np.outer(pairs.sum(axis=1), pairs.sum(axis=1)) * differ


def _levels_between(pairs: Floats, places: Indices) -> float:
    """The mean number of levels between `pairs` [K, K] of classes that are at `places` [K]."""
    return float(np.average(np.abs(np.subtract.outer(places, places)) - 1, weights=pairs))


def _with_neighbours(counts: NDArray[np.intp], X: Floats) -> NDArray[np.intp]:
    """Some voted items' `counts` [M, K], each with those of the nearest other one added."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and prediction needs none

    rows = np.flatnonzero(counts.any(axis=1))
    stride = math.ceil(len(rows) / _MOST_COMPARED)
    rows = rows[canonical_order(X[rows])][::stride]
    nearest = NearestNeighbors(n_neighbors=1).fit(X[rows]).kneighbors(return_distance=False)
    return np.asarray(counts[rows] + counts[rows[nearest[:, 0]]])
