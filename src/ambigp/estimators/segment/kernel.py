"""How smooth a bag's kernel should be, judged on pixels of images that a learner did not see.

The evidence cannot say. It takes the pixels of one image to be independent, and so rewards a
kernel that is short enough to tell the training images apart.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ambigp.estimators.segment.smoothing import HeldOut, tempered_loss
from ambigp.inference.bagging.bootstrap import Bootstrap
from ambigp.inference.bagging.ensemble import Learner, bagged_marginals
from ambigp.inference.runtime import progress
from ambigp.models.crf.maps import LabelMap, PixelData

PILOTS = 2
"""The learners that try each kernel. A bag of fewer than four times as many is not tuned."""

_SCORED_ON = 6  # the learners whose pixels the pilots are scored on
_FACTOR = 3.5
_MOST_MOVES = 2


def choose_rate(
    start: float,
    pilots: Callable[[float], Sequence[Learner]],
    rows: Sequence[PixelData],
    labels: Sequence[LabelMap],
    bootstrap: Bootstrap,
) -> float:
    """Move a `Recipe`'s rate from `start` for as long as the held-out log-loss falls.

    `pilots` fits the first learners at a rate, and `rows` are all the learners' training data.
    """
    scored_on, shapes = range(PILOTS, PILOTS + _SCORED_ON), [each.shape for each in labels]
    if len(rows) < scored_on.stop:
        return start
    X, y = (np.concatenate([rows[other][name] for other in scored_on]) for name in "Xy")
    masks = [
        np.concatenate([bootstrap.is_new_to(pilot, other, shapes) for other in scored_on])
        for pilot in range(PILOTS)
    ]
    if not all(mask.any() for mask in masks):
        return start
    no_edges = np.empty(0, np.float32), np.empty(0, np.float32)

    @cache
    def loss(moves: int) -> float:
        parts = [
            HeldOut(bagged_marginals([pilot], X[None, new]).probabilities, y[None, new], no_edges)
            for pilot, new in zip(pilots(start * _FACTOR**moves), masks, strict=True)
        ]
        advance(1, "")
        return tempered_loss(parts)

    with progress.task("Choosing the kernel", _MOST_MOVES + 2, at_most=True) as advance:
        moves, direction = 0, -1 if loss(-1) < loss(0) else 1
        while abs(moves) < _MOST_MOVES and loss(moves + direction) < loss(moves):
            moves += direction
    return start * _FACTOR**moves
