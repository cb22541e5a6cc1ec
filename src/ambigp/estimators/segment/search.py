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
    """Coordinate descent over a few settings, each of which has a short list of values.

    One setting at a time moves to a neighbour in its list, until no move lowers the loss enough.

    Args:
        start: The settings to begin from. Each searched value must be in its list.
        choices: The ordered values of each field that is searched.
        loss: A positive loss, which is computed at most once for the same settings.
        title: Heads the progress bar.
        margin: The share of the loss that a move must gain.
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
                index = values.index(getattr(best, name))
                nearby = values[max(index - 1, 0) : index + 2]
                rival = min((best._replace(**{name: value}) for value in nearby), key=remembered)
                if remembered(rival) < (1 - margin) * remembered(best):
                    best = rival
    return best
