"""The usual ways to turn votes into labels, which use no features."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ambigp.io.votes import Votes


def plurality(votes: Votes) -> NDArray[np.intp]:
    """The class [N] with most votes; ties are broken at random."""
    counts = votes.counts()
    return np.asarray((counts + np.random.default_rng(0).random(counts.shape) / 2).argmax(axis=1))


def dawid_skene(votes: Votes, rounds: int = 100) -> NDArray[np.float64]:
    """Probabilities [N, K] by the EM algorithm of Dawid and Skene (1979), from the votes' shares.

    Unnamed votes count as one annotator's. Each cell of a table gets a hundredth of a vote.
    """
    counts, (_, who) = votes.counts(), np.unique(votes.annotator, return_inverse=True)
    posterior = (counts + 1e-9) / (counts + 1e-9).sum(axis=1, keepdims=True)
    for _ in range(rounds):
        tables = np.full((who.max() + 1, *2 * counts.shape[1:]), 0.01)  # annotator, answer, class
        np.add.at(tables, (who, votes.label), posterior[votes.item])
        tables /= tables.sum(axis=1, keepdims=True)
        logits = np.tile(np.log(posterior.mean(axis=0) + 1e-12), (len(counts), 1))
        np.add.at(logits, votes.item, np.log(tables[who, votes.label]))
        posterior = softmax(logits, axis=1)
    return np.asarray(posterior)
