"""STAPLE [1] for one image: each rater's sensitivity and specificity, and the true mask, by EM.

References:
    [1] Warfield, Zou and Wells. Simultaneous truth and performance level estimation. IEEE
        Transactions on Medical Imaging 23(7), 2004.
"""

import numpy as np
from numpy.typing import NDArray

_MOST_ROUNDS = 10_000
_TOL = 1e-9


def staple(masks: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each pixel's probability [H, W] of being the object, from the raters' `masks` [R, H, W].

    The prior is the share of all votes that are for the object. Pixels with the same votes are
    alike, so EM runs on the distinct patterns.
    """
    bits = 1 << np.arange(len(masks))
    codes, inverse, counts = np.unique(
        np.tensordot(bits, masks, 1), return_inverse=True, return_counts=True
    )
    votes, prior = (codes[:, None] & bits) > 0, masks.mean()
    truth: NDArray[np.float64] = votes.mean(axis=1)
    for _ in range(_MOST_ROUNDS if 0 < prior < 1 else 0):
        sensitivity = np.average(votes, 0, counts * truth)
        specificity = np.average(~votes, 0, counts * (1 - truth))
        inside = prior * np.where(votes, sensitivity, 1 - sensitivity).prod(axis=1)
        outside = (1 - prior) * np.where(votes, 1 - specificity, specificity).prod(axis=1)
        previous, truth = truth, inside / (inside + outside)
        if np.abs(truth - previous).max() < _TOL:
            break
    return truth[inverse].reshape(masks.shape[1:])
