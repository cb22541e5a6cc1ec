"""Which unlabelled items to send out next.

An item's doubt is that between its two likeliest classes a and b, and lies in the contrast
g = f_a - f_b. Labelling item j tells about every item i whose contrast is correlated with its own.
The items with the narrowest margins p_a - p_b make a shortlist of twice the batch's size. From it
the batch is built greedily, each time with the item that most lowers the pool's weighted variance:

    gain_j = Σ_i w_i C_ij² / (C_jj + 1 / λ_j),     w_i = (p_ia + p_ib) N(0 | E g_i, C_ii).

C is the posterior covariance of the contrasts, and λ_j the Fisher information of a label about g_j.
This is the criterion of [1], with most weight on the items that a little knowledge could move
across the boundary. C does not depend on the answers, so it can be conditioned on each pick at
once, which is what makes the batch varied. An outlier tells about no other item.

References:
    [1] Cohn, Ghahramani and Jordan. Active learning with statistical models. JAIR 4, 1996.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, softmax

from ambigp.estimators.crowd.data import CrowdData
from ambigp.inference.fitted import Fit
from ambigp.inference.predict.covariance import covariance
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.runtime.memory import require_memory
from ambigp.io.votes.items import is_positional

type Floats = NDArray[np.float64]

_MOST_CANDIDATES = 3000
_SHORTLIST = 2  # times the batch's size
_ALIKE = 0.99  # the correlation beyond which two items take one place on the shortlist
_LOGISTIC_VARIANCE = 8 / np.pi  # of the probit that has the logistic's slope at ½


def labelled_already(X: Floats, items: pd.Index, data: CrowdData) -> NDArray[np.bool_]:
    """Which of a pool's rows [P] are training items with votes or gold.

    They have the same scaled features `X` [P, D] and the same id. Without ids, the features
    decide alone, if they are enough to tell the training items apart.
    """
    known, rows = pd.Index(data.votes.items), np.flatnonzero(data.usable)
    features = {data.X[row].tobytes() for row in rows}
    if len(features) == len(rows) and (is_positional(items) or is_positional(known)):
        return np.array([row.tobytes() in features for row in X], bool)
    seen = {(str(known[row]), data.X[row].tobytes()) for row in rows}
    return np.array(
        [(str(k), row.tobytes()) in seen for k, row in zip(items, X, strict=True)], bool
    )


def pick(fit: Fit, X: Floats, probabilities: Floats, size: int) -> tuple[NDArray[np.intp], Floats]:
    """The rows [size] to label in order, and the share of the pool's variance that each removes.

    Args:
        fit: A built-in classifier's.
        X: [P, D] the pool, as the fit takes it.
        probabilities: [P, K] the fit's predictions.
        size: At most P.
    """
    top = np.argsort(-probabilities, axis=1)[:, :2]
    first, second = np.take_along_axis(probabilities, top, axis=1).T
    doubt = np.maximum(first * second, 1e-12)
    rows, weight = _candidates(doubt, max(_MOST_CANDIDATES, 2 * size))
    require_memory(32.0 * len(rows) ** 2, f"a batch of {size:,} items", "ask for fewer at a time")
    with numerics():
        C = covariance(fit.problem, fit.result, "f", X[rows])
    first, second, link_variance = first[rows], second[rows], 1.0
    if len(fit.problem.gps["f"].values) > 1:
        signs = np.zeros((len(rows), probabilities.shape[1]))
        np.put_along_axis(signs, top[rows], [1.0, -1.0], axis=1)
        C *= signs @ signs.T
        link_variance = _LOGISTIC_VARIANCE
    variance, both = np.maximum(np.diag(C), 1e-12), first + second
    mean = ndtri(np.maximum(second / both, 1e-12)) * np.sqrt(link_variance + variance)
    weight = softmax(np.log(both * weight / doubt[rows] / variance**0.5) - mean**2 / variance / 2)
    information = doubt[rows] / both * _LOGISTIC_VARIANCE / link_variance
    allowed = _shortlist(first - second, C, _SHORTLIST * size)
    picked, gains = greedy(C, weight, 1 / information, size, allowed)
    return rows[picked], gains / (weight @ variance)


def _shortlist(margin: Floats, C: Floats, size: int) -> NDArray[np.bool_]:
    """Which `size` items [P] have the narrowest margins. Near copies of those come last."""
    order, scale = np.argsort(margin, kind="stable"), np.sqrt(np.diag(C))
    listed = np.zeros(len(margin), bool)
    for j in order:
        if listed.sum() == size:
            break
        listed[j] = not np.any(C[j, listed] > _ALIKE * scale[j] * scale[listed])
    listed[order[~listed[order]][: size - listed.sum()]] = True
    return listed


def _candidates(doubt: Floats, most: int) -> tuple[NDArray[np.intp], Floats]:
    """At most `most` rows, drawn by their doubt, and weights with which they stand for the pool.

    This is priority sampling (Duffield, Lund and Thorup, 2007).
    """
    if len(doubt) <= most:
        return np.arange(len(doubt)), doubt
    priority = doubt / (1 - np.random.default_rng(0).random(len(doubt)))
    order = np.argsort(-priority)
    return order[:most], np.maximum(doubt[order[:most]], priority[order[most]])


def greedy(
    C: Floats, weight: Floats, noise: Floats, size: int, allowed: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], Floats]:
    """The observations [size] that in turn most lower Σ_i weight_i C_ii, and by how much.

    Args:
        C: [P, P] a covariance.
        weight: [P].
        noise: [P] the variance of an observation of each element.
        size: At most the number that are `allowed` [P].
    """
    variance, reach = np.diag(C).copy(), weight @ C**2
    picked, gains, V = np.zeros(size, np.intp), np.zeros(size), np.zeros((size, len(C)))
    with progress.task("Choosing items", size) as advance:
        for step in range(size):  # the covariance given the picks so far is C - Vᵀ V
            gain = np.where(allowed, np.maximum(reach, 0) / (variance + noise), -1)
            gain[picked[:step]] = -1
            j = picked[step] = gain.argmax()
            before, gains[step] = V[:step], gain[j]
            v = V[step] = (C[j] - before[:, j] @ before) / np.sqrt(variance[j] + noise[j])
            moved = C @ (weight * v) - (before @ (weight * v)) @ before
            reach += v**2 * (weight @ v**2) - 2 * v * moved
            variance -= v**2
            advance(1, "")
    return picked, gains
