"""Finding annotators who move as a bloc, as copies of one language model do.

If people err independently, the kappa of two of them is about the product of a quality of each. A
set's kappa within itself then follows from the others:

    within = between² / outside,

which is Spearman's tetrad condition [1]. A bloc is a set that far exceeds it. Good annotators among
bad ones do not, however well they agree. Where the others share no items, nothing measures their
quality, and it is taken to be the set's own.

References:
    [1] Spearman. "General intelligence," objectively determined and measured. American Journal of
        Psychology 15(2), 1904.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ambigp.arrays import Codes, Indices
from ambigp.estimators.crowd.audit.agreement import PairCounts
from ambigp.io.messages import listing

_CLOSE = 0.5  # the least kappa within a bloc
_FEWEST_SHARED = 50  # items, for a kappa to be used
_PLAINLY = 0.2  # of kappa, beyond what noise could give


def find_blocs(pairs: PairCounts, groups: Mapping[str, Codes]) -> list[tuple[object, ...]]:
    """The names in each bloc among the annotators of `pairs`, who are in none of the `groups`."""
    grouped = [member for members in groups.values() for member in members]
    ungrouped = np.flatnonzero(~np.isin(pairs.annotators, grouped))
    blocs: list[tuple[object, ...]] = []
    while True:
        excess = {
            tuple(members): _excess(pairs, members, np.setdiff1d(ungrouped, members))
            for members in _clusters(pairs, ungrouped)
        }
        candidates = [members for members in excess if excess[members] > _PLAINLY]
        if not candidates:
            return blocs
        bloc = list(max(candidates, key=lambda members: excess[members] * np.sqrt(len(members))))
        blocs.append(tuple(pairs.names[sorted(bloc)].tolist()))
        ungrouped = np.setdiff1d(ungrouped, bloc)


def described(bloc: tuple[object, ...]) -> str:
    """The audit's note on a bloc."""
    return (
        f"{listing(bloc, 12)} move as a bloc: they agree with one another far more than with the "
        "rest. Their votes were counted as independent. If they have a source in common, as "
        "language models do, give them as a group."
    )


def _clusters(pairs: PairCounts, among: Indices) -> Iterator[Indices]:
    """Cluster the annotators `among` from the bottom up, and yield each cluster as it forms.

    Each step joins the two clusters with the highest kappa between them. Only pairs of annotators
    who share at least `_FEWEST_SHARED` items count towards it.
    """
    clusters = [np.array([member]) for member in among]
    cells = np.ix_(among, among)
    usable = pairs.shared[cells] >= _FEWEST_SHARED
    by_chance = (pairs.matching - pairs.agreeing)[cells] / np.maximum(pairs.shared[cells] - 1, 1)
    # Kappa is gained / possible, and both add up over the pairs that two clusters have.
    gained = (pairs.agreeing[cells] - by_chance) * usable
    possible = (pairs.shared[cells] - by_chance) * usable
    while (possible > 0).any():
        kappa = np.divide(gained, possible, out=np.full_like(gained, -np.inf), where=possible > 0)
        merged, absorbed = np.unravel_index(kappa.argmax(), kappa.shape)
        for sums in (gained, possible):
            sums[merged] = sums[:, merged] = sums[merged] + sums[absorbed]
            sums[absorbed] = sums[:, absorbed] = sums[merged, merged] = 0
        clusters[merged] = np.concatenate([clusters[merged], clusters[absorbed]])
        yield clusters[merged]


def _excess(pairs: PairCounts, members: Indices, outsiders: Indices) -> float:
    """How far the `members`' kappa surely exceeds what independent errors would give them.

    Each kappa is first moved against the bloc by a margin for noise, which shrinks as more items
    are shared. The result is 0 if too few items are shared to tell, or if the members do not agree
    closely.
    """
    within, num_within = pairs.pooled_kappa(members, members)
    between, num_between = pairs.pooled_kappa(members, outsiders)
    outside, num_outside = pairs.pooled_kappa(outsiders, outsiders)
    if num_between < _FEWEST_SHARED * len(members):
        return 0.0
    highest_between = abs(between) + 2 / np.sqrt(num_between / len(members))
    if num_outside >= 2 * _FEWEST_SHARED:
        lowest_outside = outside - 2 / np.sqrt(num_outside)
        expected = highest_between**2 / lowest_outside if lowest_outside > 0 else 1.0
    elif len(members) > 2 and between > _PLAINLY / 2:  # the others are at least no spammers
        expected = highest_between
    else:
        return 0.0
    items_per_pair = num_within / (len(members) * (len(members) - 1))
    lowest_within = within - 2 / np.sqrt(items_per_pair)
    return float(lowest_within - expected) if lowest_within > _CLOSE else 0.0
