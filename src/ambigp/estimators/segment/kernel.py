"""How smooth a bag's kernel should be, judged on pixels of images that a learner did not see.

The evidence cannot say. It takes the pixels of one image to be independent, and so rewards a
kernel that is short enough to tell the training images apart.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ambigp.estimators.segment.bagging.bootstrap import Bootstrap
from ambigp.estimators.segment.bagging.ensemble import Learner, bagged_logits
from ambigp.estimators.segment.calibration import HeldOut, tempered_loss
from ambigp.inference.runtime import progress
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import FeatureMap, LabelMap

PILOTS = 2
"""The learners that try each kernel. A bag of fewer than four times as many is not tuned."""

_SCORED_ON = 6  # the learners whose pixels the pilots are scored on
_FACTOR = 3.5
_MOST_MOVES = 2


def choose_rate(
    start: float,
    pilots: Callable[[float], Sequence[Learner]],
    rows: Sequence[tuple[FeatureMap, LabelMap]],
    shapes: Sequence[tuple[int, ...]],
    bootstrap: Bootstrap,
) -> float:
    """Move a `Recipe`'s rate from `start` for as long as the held-out log-loss falls.

    `pilots` fits the first learners at a rate, and `rows` are all the learners' X and y.
    `shapes` are those of the images' labels.
    """
    scored_on = range(PILOTS, PILOTS + _SCORED_ON)
    if len(rows) < scored_on.stop:
        return start
    X = np.concatenate([rows[other][0] for other in scored_on])
    y = np.concatenate([rows[other][1] for other in scored_on])
    masks = [
        np.concatenate([bootstrap.is_new_to(pilot, other, shapes) for other in scored_on])
        for pilot in range(PILOTS)
    ]
    if not all(mask.any() for mask in masks):
        return start

    @cache
    def loss(moves: int) -> float:
        parts = [
            HeldOut(bagged_logits([pilot], X[new]), y[new], Graph((int(new.sum()),)))
            for pilot, new in zip(pilots(start * _FACTOR**moves), masks, strict=True)
        ]
        advance(1, "")
        return tempered_loss(parts)

    with progress.task("Choosing the kernel", _MOST_MOVES + 2, at_most=True) as advance:
        moves, direction = 0, -1 if loss(-1) < loss(0) else 1
        while abs(moves) < _MOST_MOVES and loss(moves + direction) < loss(moves):
            moves += direction
    return start * _FACTOR**moves
