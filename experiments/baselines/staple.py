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
    alike, so EM runs on the P distinct patterns of votes, each weighted by its number of pixels.
    """
    bits = 1 << np.arange(len(masks))  # a pattern's code has a bit for each rater
    codes, pattern_of_pixel, num_pixels = np.unique(
        np.tensordot(bits, masks, 1), return_inverse=True, return_counts=True
    )
    votes = (codes[:, None] & bits) > 0  # [P, R]
    prior = masks.mean()
    p_object: NDArray[np.float64] = votes.mean(axis=1)
    if prior in (0, 1):  # all the masks are empty, or all are full
        return np.full(masks.shape[1:], prior)
    for _ in range(_MOST_ROUNDS):
        sensitivity = np.average(votes, axis=0, weights=num_pixels * p_object)
        specificity = np.average(~votes, axis=0, weights=num_pixels * (1 - p_object))
        inside = prior * np.where(votes, sensitivity, 1 - sensitivity).prod(axis=1)
        outside = (1 - prior) * np.where(votes, 1 - specificity, specificity).prod(axis=1)
        previous, p_object = p_object, inside / (inside + outside)
        if np.abs(p_object - previous).max() < _TOL:
            break
    return p_object[pattern_of_pixel].reshape(masks.shape[1:])
