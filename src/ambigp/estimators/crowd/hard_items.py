"""Whether annotators err together, on items that are hard for all of them.

A mistake that everyone shares looks like another true class, so the votes cannot count such
mistakes. But hard items leave two traces among the votes that dissent:

- Lure: people err towards the classes that the features also find plausible.
- Clustering: dissent gathers on some items.

Given the true class k of item n, both go into annotator a's logit for the answer l:

    log confusion[a, k, l] + lure · p(l | n's features) + (level + clustering · e_n) · [k = l],

with e_n standard normal. Independent errors, with neither, are weighed against three kinds of
dependent ones by their likelihoods. The level, and a power of p, are refitted for each.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logsumexp

from ambigp.io.votes.labels import Codes

type Floats = NDArray[np.float64]

_DEPENDENT = ((0.8, 0.0), (0.0, 1.0), (0.8, 1.0))  # lure and clustering
_NODES, _WEIGHTS = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6  # Gauss-Hermite
_MOST_CELLS = 100_000  # votes times classes; items beyond that add nothing to the verdict


def probability_of_hard_items(
    prior: Floats, tables: Floats, cast: tuple[Codes, Codes, Codes]
) -> float:
    """The probability that errors depend on the item, from even odds.

    Args:
        prior: [N, K] each item's class probabilities, from its features and the other items.
        tables: [A, K, K] p(answer | annotator, true class).
        cast: The item, the annotator and the answer [V] of each vote.
    """
    share = _MOST_CELLS / (len(cast[0]) * prior.shape[1])
    kept = (np.random.default_rng(0).random(len(prior)) < share)[cast[0]]
    if not kept.any():
        return 0.5
    rows, item = np.unique(cast[0][kept], return_inverse=True)
    data = prior[rows], tables, item, cast[1][kept], cast[2][kept]
    dependent = logsumexp([_best_fit(*data, *each) for each in _DEPENDENT], b=1 / len(_DEPENDENT))
    return float(expit(dependent - _best_fit(*data, 0.0, 0.0)))


def _best_fit(
    prior: Floats,
    tables: Floats,
    item: Codes,
    annotator: Codes,
    answer: Codes,
    lure: float,
    clustering: float,
) -> float:
    """The log likelihood of the votes, at its highest over the level and the power."""
    votes, classes = np.arange(len(item)), np.arange(prior.shape[1])
    lured, own = np.exp(lure * prior[item]), tables[annotator]
    right = own[:, classes, classes] * lured  # [V, K] by true class, as is all that follows
    wrong = np.maximum(np.einsum("vkl,vl->vk", own, lured) - right, 1e-300)
    given = np.log(np.maximum(own[votes, :, answer] * lured[votes, answer, None], 1e-300))
    by_item = sparse.csr_array((np.ones(len(item)), (item, votes)))
    log_prior, agrees = np.log(np.maximum(prior, 1e-12)), answer[:, None] == classes

    def loss(x: Floats) -> float:
        leads = x[0] + clustering * _NODES
        each = [by_item @ (given + s * agrees - np.log(wrong + np.exp(s) * right)) for s in leads]
        joint = np.log(_WEIGHTS)[:, None, None] + each + log_softmax(x[1] * log_prior, axis=1)
        return -float(logsumexp(joint, axis=(0, 2)).sum())

    return -float(minimize(loss, [0.0, 1.0], method="L-BFGS-B", bounds=[(-3, 3), (0.2, 3)]).fun)
