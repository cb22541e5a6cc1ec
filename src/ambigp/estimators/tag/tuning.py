"""Choosing the prior's variance, and a temperature, on held-out sequences.

Real weights are far from Gaussian: a few features matter greatly, and most not at all. The evidence
then prefers a variance that is too small to tag well, and predictions that average over the
posterior are too unsure. Those from the posterior mean are too sure, until the potentials are
divided by a temperature. So each variance is judged by its log-loss at the best temperature.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Floats
from ambigp.estimators.calibration import Calibration
from ambigp.estimators.tag.prediction import ChainPotentials

FOLDS = 4
_ENOUGH_TOKENS = 2000  # held out, after which no more folds are needed
FEWEST_TOKENS = 200  # with fewer, any choice or score would be noise
_TEMPERATURES = 1.0, 16.0  # below 1, tags that the data happen to separate would seem certain


def held_out_folds(
    labels: Sequence[NDArray[np.integer]], contents: Sequence[Hashable], seed: int
) -> list[list[int]]:
    """The folds to hold out in turn, each as the positions of a random quarter of the sequences.

    There are only as many as it takes to hold `_ENOUGH_TOKENS` known tags. There are none if the
    tags are too few, or if a fold would leave only one class to train on.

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
    tags_so_far = np.cumsum([len(tags) for tags in by_fold])
    num_needed = min(1 + int(np.searchsorted(tags_so_far, _ENOUGH_TOKENS)), FOLDS)
    for hidden in range(num_needed):
        training_tags = np.concatenate(by_fold[:hidden] + by_fold[hidden + 1 :])
        if len(np.unique(training_tags)) < 2:
            return []
    return folds[:num_needed]


def downhill(loss: Callable[[int], float], first: int, count: int) -> int:
    """A local minimum of a costly `loss` over the places `range(count)`, by a walk from `first`.

    The walk moves while the next place has less loss, and tries upwards before downwards.
    It also ends once a move gains under half of what the one before did, since a parabola through
    those three losses rises at the next place. Each place is evaluated at most once, and only after
    one of its neighbours.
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
    """The best temperature and its log-loss, for the folds' `potentials` and `labels` [n]."""

    def predict(temperature: float) -> Floats:
        return np.concatenate([p for fold in potentials for p in fold.marginals(temperature)])

    counts = labels[:, None] == np.arange(len(potentials[0].table))
    return Calibration.tempering(predict, counts, _TEMPERATURES)
