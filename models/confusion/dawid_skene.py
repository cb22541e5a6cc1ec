"""True classes from the votes alone, which is where models of annotators start.

The likelihood of such a model has bad optima: one class for everything, and every renaming of the
true classes. EM from the votes' shares avoids the first. Of the renamings, the one is taken in
which informative annotators are mostly right. A spammer's rows are all alike, so it has no say.

References:
    [1] Dawid and Skene. Maximum likelihood estimation of observer error-rates using the EM
        algorithm. Applied Statistics 28(1), 1979.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from ambigp.models.confusion.panels import Codes
from ambigp.models.confusion.tables import shrunk_tables

type Floats = NDArray[np.float64]

_MOST_ROUNDS = 100
_TOLERANCE = 1e-4  # the mean change of an item's probabilities
_STRENGTH = 2.0  # votes, by which each row of a table is drawn to the pool's


class Consensus(NamedTuple):
    """Each item's probabilities of the true classes [N, K], and the expected counts [A, K, K]."""

    probabilities: Floats
    counts: Floats


def dawid_skene(
    item: Codes,
    annotator: Codes,
    answer: Codes,
    shape: tuple[int, int, int],
    gold: Codes | None = None,
) -> Consensus:
    """The EM algorithm of [1], with each annotator's table shrunk to the pool's.

    Args:
        item, annotator, answer: [V] the codes of each vote.
        shape: The numbers of items, annotators and classes.
        gold: [N] trusted classes, with -1 for none.

    Example:
        The third annotator always says 1, so where the others disagree it settles nothing.

        >>> votes = np.array([[0, 0, 1]] * 20 + [[1, 1, 1]] * 20 + [[0, 1, 1], [1, 0, 1]])
        >>> item, annotator = np.indices(votes.shape).reshape(2, -1)
        >>> found = dawid_skene(item, annotator, votes.ravel(), (42, 3, 2))
        >>> found.probabilities[[0, 20], 1].round(1)
        array([0., 1.])
    """
    (items, _, classes), cast = shape, _answers(item, annotator, answer, shape)
    shares = vote_shares(item, annotator, answer, shape).probabilities
    found = _em(cast, shares, np.zeros((items, classes)))
    order = orientation(found, gold)
    if gold is None and (order == np.arange(classes)).all():
        return found
    allowed = np.zeros((items, classes))
    if gold is not None:
        allowed[(gold[:, None] >= 0) & (gold[:, None] != np.arange(classes))] = -np.inf
    return _em(cast, found.probabilities[:, order], allowed)


def vote_shares(
    item: Codes, annotator: Codes, answer: Codes, shape: tuple[int, int, int]
) -> Consensus:
    """The consensus that trusts every vote alike; the arguments are as for `dawid_skene`."""
    cast, (_, annotators, classes) = _answers(item, annotator, answer, shape), shape
    shares = cast @ np.tile(np.eye(classes), (annotators, 1)) + 1e-9
    shares /= shares.sum(axis=1, keepdims=True)
    return Consensus(shares, _counted(cast, shares))


def orientation(found: Consensus, gold: Codes | None = None) -> Codes:
    """For each answer [K], the hidden class that it names.

    The match is the one in which answers most exceed their annotators' own rates. All annotators
    together have the weight of about one gold label.
    """
    score = excess(found.counts).sum(axis=0)
    score = score / max(np.abs(score).sum() / 2, 1e-9)
    if gold is not None:
        known = np.eye(len(score))[gold[gold >= 0]]
        score += (found.probabilities[gold >= 0] - found.probabilities.mean(axis=0)).T @ known
    return np.asarray(linear_sum_assignment(score.T + 1e-9 * np.eye(len(score)), maximize=True)[1])


def excess(counts: Floats) -> Floats:
    """`counts` [A, K, K], less what they would be if each annotator's answers ignored the class."""
    cast = np.maximum(counts.sum(axis=(1, 2), keepdims=True), 1e-9)
    return np.asarray(counts - counts.sum(2, keepdims=True) * counts.sum(1, keepdims=True) / cast)


def _answers(
    item: Codes, annotator: Codes, answer: Codes, shape: tuple[int, int, int]
) -> sparse.csr_array:
    """How often [N, A K] each annotator gave each answer on each item."""
    items, annotators, classes = shape
    cells = item, annotator * classes + answer
    return sparse.csr_array((np.ones(len(item)), cells), (items, annotators * classes))


def _counted(cast: sparse.csr_array, probabilities: Floats) -> Floats:
    """The expected counts [A, K, K] of annotator, true class and answer."""
    classes = probabilities.shape[1]
    return np.asarray(cast.T @ probabilities).reshape(-1, classes, classes).swapaxes(1, 2)


def _em(cast: sparse.csr_array, probabilities: Floats, log_allowed: Floats) -> Consensus:
    """EM from `probabilities` [N, K], on the `_answers` that were `cast`."""
    classes, voted = probabilities.shape[1], cast.sum(axis=1) > 0
    for _ in range(_MOST_ROUNDS):
        tables = shrunk_tables(_counted(cast, probabilities), _STRENGTH)
        evidence = cast @ np.log(tables).swapaxes(1, 2).reshape(-1, classes)
        log_prior = np.log(1 + probabilities[voted].sum(axis=0))
        before, probabilities = probabilities, softmax(log_prior + evidence + log_allowed, axis=1)
        if np.abs(probabilities - before).sum(axis=1).mean() < _TOLERANCE:
            break
    return Consensus(probabilities, _counted(cast, probabilities))
