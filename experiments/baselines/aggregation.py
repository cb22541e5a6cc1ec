"""The usual ways to turn votes into labels, which use no features."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ambigp.io.votes import Votes


def plurality(votes: Votes) -> NDArray[np.intp]:
    """Each item's class [N] with most votes. Ties are broken at random, alike in every call."""
    counts = votes.counts()
    tie_breaker = np.random.default_rng(0).random(counts.shape) / 2  # less than one vote
    return np.asarray((counts + tie_breaker).argmax(axis=1))


def dawid_skene(votes: Votes, rounds: int = 100) -> NDArray[np.float64]:
    """Each item's class probabilities [N, K], by the EM algorithm of Dawid and Skene (1979).

    Each annotator has a table of p(answer | true class). Starting from the votes' shares, each of
    the `rounds` estimates the tables and the classes' prior, and then the items' classes. Unnamed
    votes count as one annotator's. Each cell of a table gets a hundredth of a vote.
    """
    counts = votes.counts()
    num_classes = counts.shape[1]
    _, annotator = np.unique(votes.annotator, return_inverse=True)
    posterior = (counts + 1e-9) / (counts + 1e-9).sum(axis=1, keepdims=True)
    for _ in range(rounds):
        # The tables' axes are the annotator, the answer and the true class.
        tables = np.full((annotator.max() + 1, num_classes, num_classes), 0.01)
        np.add.at(tables, (annotator, votes.label), posterior[votes.item])
        tables /= tables.sum(axis=1, keepdims=True)
        logits = np.tile(np.log(posterior.mean(axis=0) + 1e-12), (len(counts), 1))
        np.add.at(logits, votes.item, np.log(tables[annotator, votes.label]))
        posterior = softmax(logits, axis=1)
    return np.asarray(posterior)


def mace(votes: Votes, rounds: int = 50) -> NDArray[np.float64]:
    """Class probabilities [N, K] by MACE, of Hovy, Berg-Kirkpatrick, Vaswani and Hovy (2013).

    An annotator a either knows an item's class, or guesses from a habit of their own:

        p(answer | class) = p_knows[a] · [answer = class] + (1 - p_knows[a]) · habits[a, answer]

    This is its EM algorithm, from an even start, with a hundredth of a vote added to each count.
    """
    num_classes = len(votes.classes)
    _, annotator = np.unique(votes.annotator, return_inverse=True)
    num_votes = np.bincount(annotator)
    one_hot = np.eye(num_classes)[votes.label]  # [V, K]
    p_knows = np.full(len(num_votes), 0.5)
    habits = np.full((len(num_votes), num_classes), 1 / num_classes)
    for _ in range(rounds):
        by_knowing = p_knows[annotator]
        by_guessing = (1 - p_knows[annotator]) * habits[annotator, votes.label]
        logits = np.zeros((len(votes.items), num_classes))
        np.add.at(logits, votes.item, np.log(by_knowing[:, None] * one_hot + by_guessing[:, None]))
        posterior = softmax(logits, axis=1)
        # For each vote, the posterior probability that its annotator knew the class.
        knew = posterior[votes.item, votes.label] * by_knowing / (by_knowing + by_guessing)
        p_knows = (np.bincount(annotator, knew) + 0.01) / (num_votes + 0.02)
        habits = np.full_like(habits, 0.01)
        np.add.at(habits, (annotator, votes.label), 1 - knew)
        habits /= habits.sum(axis=1, keepdims=True)
    return np.asarray(posterior)
