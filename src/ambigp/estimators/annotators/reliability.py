"""How accurate each annotator is, and how common each class, with posterior intervals.

An annotator's accuracy is the chance that they give the true class of an item like those that they
saw. Given the true classes, it has a Beta posterior. Its interval mixes those over joint draws of
the true classes, so it allows for few votes, for items in doubt, and for everyone erring together.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ambigp.arrays import Floats
from ambigp.estimators.annotators.posterior import Truth
from ambigp.models.annotators.ballots import Ballots

INTERVAL = 0.05, 0.95
_PRIOR_VOTES = 2.0  # at the pool's rates, which are added to each annotator's own


class Reliability(NamedTuple):
    """What the true classes say of A annotators and K classes.

    Attributes:
        votes: [A] how many votes each annotator cast.
        accuracy: [3, A] each one's accuracy as its mean, lower and upper end of a 90% interval.
            They are NaN without votes.
        counts: [A, K, K] the expected counts of annotator, true class and answer.
        class_shares: [3, K] each class's share of the items, with its interval likewise.
    """

    votes: Floats
    accuracy: Floats
    counts: Floats
    class_shares: Floats

    @classmethod
    def of(cls, ballots: Ballots, truth: Truth, num_annotators: int, seed: int = 0) -> Self:
        """Measure each annotator's votes against the posterior of the true classes.

        Args:
            ballots: The votes.
            truth: The posterior of their items' true classes.
            num_annotators: A, which may include annotators without votes.
            seed: Seeds the draws behind the intervals.
        """
        probabilities, rng = truth.probabilities, np.random.default_rng(seed)
        num_items, num_classes = probabilities.shape
        weight = np.ones(num_items) if ballots.weight is None else ballots.weight
        vote_weight = weight[ballots.item]
        counts = expected_counts(ballots, probabilities, num_annotators)
        num_cast, num_right = counts.sum(axis=(1, 2)), np.trace(counts, axis1=1, axis2=2)
        pool_accuracy = np.clip(num_right.sum() / num_cast.sum(), 0.05, 0.95)
        prior_right, prior_wrong = _PRIOR_VOTES * pool_accuracy, _PRIOR_VOTES * (1 - pool_accuracy)

        accuracies, shares = [], []
        for classes in truth.draws(rng):
            is_right = classes[ballots.item] == ballots.answer
            hits = np.bincount(ballots.annotator, vote_weight * is_right, num_annotators)
            accuracies.append(
                rng.beta(hits + prior_right, np.maximum(num_cast - hits, 0) + prior_wrong)
            )
            shares.append(np.bincount(classes, weight, num_classes) / weight.sum())

        accuracy = with_interval((num_right + prior_right) / (num_cast + _PRIOR_VOTES), accuracies)
        return cls(
            np.bincount(ballots.annotator, minlength=num_annotators).astype(float),
            np.where(num_cast > 0, accuracy, np.nan),
            counts,
            with_interval(np.average(probabilities, axis=0, weights=weight), shares),
        )

    @property
    def confusion(self) -> Floats:
        """p(answer | annotator, true class) [A, K, K]. A row with few votes is near the pool's."""
        pool = self.counts.sum(axis=0) + 1e-9
        counts = self.counts + _PRIOR_VOTES * pool / pool.sum(axis=1, keepdims=True)
        return np.asarray(counts / counts.sum(axis=2, keepdims=True))

    def table(self, names: pd.Index) -> pd.DataFrame:
        """`votes`, `accuracy`, `lower` and `upper` for the first annotators, who have `names`."""
        columns = dict(zip(("accuracy", "lower", "upper"), self.accuracy, strict=True))
        table = pd.DataFrame({"votes": self.votes.astype(int), **columns})
        return table.iloc[: len(names)].set_axis(names.rename("annotator"))


def expected_counts(ballots: Ballots, probabilities: Floats, num_annotators: int) -> Floats:
    """The counts [A, K, K] of annotator, class and answer, at the `probabilities` [N, K]."""
    num_items, num_classes = probabilities.shape
    weight = np.ones(len(ballots.item)) if ballots.weight is None else ballots.weight[ballots.item]
    cells = ballots.annotator * num_classes + ballots.answer, ballots.item
    tally = sparse.csr_array((weight, cells), (num_annotators * num_classes, num_items))
    return np.asarray(tally @ probabilities).reshape(-1, num_classes, num_classes).swapaxes(1, 2)


def joint_shares(counts: Floats) -> Floats:
    """p(class, answer | annotator) [A, K, K] from `counts` of that shape; NaN without votes.

    The prior's votes are spread over the whole table. Added to each row, as in
    `Reliability.confusion`, they would swamp an annotator's own on a long scale.
    """
    pool, num_cast = counts.sum(axis=0), counts.sum(axis=(1, 2), keepdims=True)
    counts = counts + _PRIOR_VOTES * pool / pool.sum()
    return np.where(num_cast > 0, counts / (num_cast + _PRIOR_VOTES), np.nan)


def with_interval(mean: Floats, draws: list[Floats]) -> Floats:
    """Stack a `mean` and the 90% interval of its `draws` as [3, ...]: mean, lower, upper.

    The interval is stretched, if need be, to hold the mean.
    """
    lower, upper = np.quantile(draws, INTERVAL, axis=0)
    return np.stack([mean, np.minimum(lower, mean), np.maximum(upper, mean)])
