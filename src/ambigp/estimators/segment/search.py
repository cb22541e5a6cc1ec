"""Choosing a few settings, each from a short list, by a loss that is dear to compute."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ambigp.inference.runtime import progress


def descend[S: NamedTuple](
    start: S,
    choices: Mapping[str, Sequence[float]],
    loss: Callable[[S], float],
    title: str,
    margin: float = 0.0,
) -> S:
    """Move one field of `start` at a time to a neighbour among its `choices`, while `loss` falls.

    A move must gain more than the share `margin` of the loss. `title` heads the progress bar.
    """
    losses: dict[S, float] = {}

    def remembered(settings: S) -> float:
        if settings not in losses:
            losses[settings] = loss(settings)
            advance(1, f"log-loss {min(losses.values()):.4f}")
        return losses[settings]

    best, previous = start, None
    with progress.task(title, math.prod(map(len, choices.values())), at_most=True) as advance:
        while best != previous:
            previous = best
            for name, values in choices.items():
                place = values.index(getattr(best, name))
                nearby = values[max(place - 1, 0) : place + 2]
                rival = min((best._replace(**{name: value}) for value in nearby), key=remembered)
                if remembered(rival) < (1 - margin) * remembered(best):
                    best = rival
    return best
