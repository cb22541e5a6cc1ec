"""Choosing the prior's variance, and a temperature, on held-out sequences.

Real weights are far from Gaussian: a few features matter greatly, and most not at all. The bound
then prefers a variance that is too small to tag well, and the posterior average is too unsure. The
posterior mean is too sure, so each variance is judged by its log-loss at the best temperature.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.calibration import Calibration
from ambigp.estimators.tag.potentials import ChainPotentials

FOLDS = 4
_ENOUGH_TOKENS = 2000  # held out, after which no more folds are needed
FEWEST_TOKENS = 200  # with fewer, any choice or score would be noise
_TEMPERATURES = 1.0, 16.0  # below 1, tags that the data happen to separate would seem certain


def held_out_folds(
    labels: Sequence[NDArray[np.integer]], contents: Sequence[Hashable], seed: int
) -> list[list[int]]:
    """Random quarters of the sequences' numbers: as many as it takes to hold enough known tags.

    There are none if the tags are too few, or if a fold might leave one class to train on.

    Args:
        labels: Each sequence's classes [T], with -1 for unknown.
        contents: Equal for copies of a sequence. Those stay in one fold, since a copy left in
            training would flatter the score.
        seed: Fixes the quarters.
    """
    known = [tags[tags >= 0] for tags in labels]
    by_content = defaultdict(list)
    for i, content in enumerate(contents):
        by_content[content].append(i)
    copies = list(by_content.values())
    if len(copies) < FOLDS or sum(map(len, known)) < FEWEST_TOKENS:
        return []
    quarters = np.array_split(np.random.default_rng(seed).permutation(len(copies)), FOLDS)
    folds = [[i for content in quarter for i in copies[content]] for quarter in quarters]
    by_fold = [np.concatenate([known[i] for i in fold]) for fold in folds]
    needed = 1 + int(np.searchsorted(np.cumsum([*map(len, by_fold)]), _ENOUGH_TOKENS))
    for hidden in range(min(needed, FOLDS)):
        if np.ptp(np.concatenate(by_fold[:hidden] + by_fold[hidden + 1 :])) == 0:
            return []
    return folds[:needed]


def downhill(loss: Callable[[int], float], first: int, count: int) -> int:
    """The place in `range(count)` reached from `first` by moving while a neighbour's loss is less.

    The walk also ends once a move gains under half of what the one before did, since a parabola
    through those three losses rises at the next place. Each place is evaluated at most once, and
    only after one of its neighbours.
    """
    best, least = first, loss(first)
    for step in (1, -1):
        last_gain = 0.0
        while 0 <= best + step < count and (gain := least - loss(best + step)) > 0:
            best, least = best + step, least - gain
            if gain < last_gain / 2:
                break
            last_gain = gain
        if best != first:
            break
    return best


def tempering(potentials: Sequence[ChainPotentials], labels: NDArray[np.integer]) -> Calibration:
    """The best temperature for the held-out `labels` [n] of all the tokens of some `potentials`."""

    def predict(temperature: float) -> NDArray[np.float64]:
        return np.concatenate([p for fold in potentials for p in fold.marginals(temperature)])

    counts = labels[:, None] == np.arange(len(potentials[0].table))
    return Calibration.tempering(predict, counts, _TEMPERATURES)
