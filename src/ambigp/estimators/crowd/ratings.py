"""Whether classes lie on a scale, and where."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from ambigp.io.messages import listing
from ambigp.io.votes import Votes
from ambigp.io.votes.labels import Names
from ambigp.models.gp.inducing import canonical_order

_MOST_UNDECLARED = 11  # whole numbers; more are taken for the codes of classes
_MOST_LEVELS = 101
_MOST_COMPARED = 2000  # items, whose nearest neighbours are sought
_NEAR_VOTES, _NEAR_ITEMS = 0.6, 0.85  # see `_distance_of_disagreement`


class Scale(NamedTuple):
    """Each class's place [K] on a scale.

    Attributes:
        values: The numbers that the classes are, or their ranks in an ordered Categorical.
        certain: Whether the labels are known to be ratings. Whole numbers may be mere codes.
    """

    values: NDArray[np.float64]
    certain: bool


def find_scale(
    given: object, votes: Votes, X: NDArray[np.float64], *, declared: bool
) -> Scale | None:
    """The scale of `votes`, which were `given` in some form; None if they have no order.

    Whole numbers are ratings if that is `declared`, or if people who disagree mostly choose
    neighbouring ones. They may be ratings if items with similar features `X` [N, D] do.
    """
    ranks, numbers = _ranks(given, votes.classes), as_numbers(votes.classes)
    if ranks is not None and (numbers is None or np.any(np.argsort(ranks) != np.argsort(numbers))):
        numbers = ranks
    if declared and numbers is None:
        raise ValueError(
            f"the model 'ordinal' needs labels with an order, not {listing(votes.classes.tolist())}"
            "; write them as numbers, or give their order by an ordered Categorical or --scale"
        )
    if declared and len(votes.classes) > _MOST_LEVELS:
        raise ValueError(
            f"the ratings have {len(votes.classes):,} distinct values; round them to a scale of "
            f"at most {_MOST_LEVELS} levels"
        )
    if numbers is None or not (declared or 3 <= len(numbers) <= _MOST_LEVELS):
        return None
    if declared or ranks is not None or (np.any(numbers % 1) and not np.any(numbers % 0.5)):
        return Scale(numbers, True)
    counts = votes.counts()[:, np.argsort(numbers)]
    if (distance := _distance_of_disagreement(counts)) is not None:
        return Scale(numbers, True) if distance < _NEAR_VOTES else None
    if len(numbers) > _MOST_UNDECLARED:
        return None
    distance = _distance_of_disagreement(_with_neighbours(counts, X))
    return Scale(numbers, False) if distance is not None and distance < _NEAR_ITEMS else None


def as_numbers(classes: Names) -> NDArray[np.float64] | None:
    """The distinct numbers [K] that the classes are, or spell as in "3.5" or "3,5"; else None."""
    text = pd.Series(classes.astype(str)).str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
    usable = np.isfinite(numbers).all() and len(np.unique(numbers)) == len(numbers)
    return numbers if usable else None


def _ranks(given: object, classes: Names) -> NDArray[np.float64] | None:
    """The classes' places [K] in an ordered Categorical that is `given`, or is a column of it."""
    types = given.dtypes if isinstance(given, pd.DataFrame) else [getattr(given, "dtype", None)]
    for each in types:
        if isinstance(each, pd.CategoricalDtype) and each.ordered:
            ranks = each.categories.get_indexer(classes)
            if (ranks >= 0).all():
                return np.asarray(ranks, float)
    return None


def _distance_of_disagreement(counts: NDArray[np.intp]) -> float | None:
    """How far apart two differing votes on an item are: 0 if always neighbours, 1 as by chance.

    It is None if too few votes differ to tell, and 1 if the scale's two ends are often confused,
    as on a circle. `counts` [N, K] has its classes in order.
    """
    if np.sum(np.count_nonzero(counts, axis=1) > 1) < 10:
        return None
    steps = np.abs(np.subtract.outer(*2 * [np.arange(counts.shape[1])]))
    pairs = (counts.T / np.maximum(counts.sum(axis=1) - 1, 1)) @ counts * (steps > 0)
    chance = np.outer(pairs.sum(axis=1), pairs.sum(axis=1)) * (steps > 0)
    if pairs[0, -1] > 3 + pairs.sum() * chance[0, -1] / chance.sum():
        return 1.0
    seen, expected = (np.average(steps - 1, weights=each) for each in (pairs, chance))
    return float(seen / expected) if expected > 0 else None


def _with_neighbours(counts: NDArray[np.intp], X: NDArray[np.float64]) -> NDArray[np.intp]:
    """Some voted items' `counts` [M, K], each with those of the nearest other one added."""
    rows = np.flatnonzero(counts.any(axis=1))
    rows = rows[canonical_order(X[rows])][:: -(-len(rows) // _MOST_COMPARED)]
    nearest = NearestNeighbors(n_neighbors=1).fit(X[rows]).kneighbors(return_distance=False)
    return np.asarray(counts[rows] + counts[rows[nearest[:, 0]]])
