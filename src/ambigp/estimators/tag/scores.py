"""Predicted tags against true ones, token by token."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ambigp.io.messages import listing, plural


def coded(truth: Iterable[Iterable[Any]], classes: NDArray[Any]) -> NDArray[np.intp]:
    """All tokens' classes [n], with -1 for an unknown tag, and -2 for one outside `classes`."""
    codes = {tag: k for k, tag in enumerate(classes.tolist())} | {None: -1}
    tags = list(chain.from_iterable(truth))
    found = np.array([codes.get(tag, -2) for tag in tags], np.intp)
    if new := sorted(set(tags) - codes.keys(), key=str):
        if found.max() < 0:
            raise ValueError(
                f"the true tags are {listing(new)}, but the tagger's {listing(classes.tolist())}"
            )
        count = plural(int(np.sum(found == -2)), "token")
        message = f"training never saw the tags {listing(new)}, on {count}"
        warnings.warn(f"{message}; they count as errors, and have no log-loss", stacklevel=3)
    return found


def token_scores(
    truth: Iterable[Sequence[Any]],
    predicted: Sequence[NDArray[Any]],
    probabilities: Sequence[NDArray[np.floating]],
    classes: NDArray[Any],
) -> dict[str, float]:
    """The number of `tokens` with a true tag, and the `accuracy` and `log_loss` on them."""
    labels = coded(truth, classes)
    right = (labels == coded(predicted, classes))[labels != -1]
    given = np.concatenate(probabilities)[labels >= 0, labels[labels >= 0]]
    loss = -np.log(np.maximum(given, 1e-300)).mean()
    return {"tokens": len(right), "accuracy": float(right.mean()), "log_loss": float(loss)}
