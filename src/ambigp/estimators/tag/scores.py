"""Predicted tags against true ones, token by token."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.estimators.tag.spans import marks_spans, span_scores
from ambigp.estimators.tag.tags import Tag, TagArray
from ambigp.io.messages import listing, plural

_UNKNOWN, _UNSEEN = -1, -2  # the numbers of a missing tag, and of one that training never saw


class TagScores(TypedDict):
    """How well some tokens were tagged. Only those that have a true tag count.

    Attributes:
        tokens: How many those are.
        accuracy, log_loss: The share that got their true tag, and the mean of -log p(true tag).
        span_f1: The F1 of exact spans, if the tags mark spans.
        f1_by_tag: The F1 of each tag that is true of some token.
    """

    tokens: int
    accuracy: float
    log_loss: float
    span_f1: NotRequired[float]
    f1_by_tag: NotRequired[dict[Tag, float]]


def coded(truth: Iterable[Iterable[object]], classes: TagArray) -> NDArray[np.intp]:
    """All tokens' classes [n], with -1 for an unknown tag, and -2 for one outside `classes`."""
    codes = {tag: k for k, tag in enumerate(classes.tolist())} | {None: _UNKNOWN}
    tags = list(chain.from_iterable(truth))
    labels = np.array([codes.get(tag, _UNSEEN) for tag in tags], np.intp)
    if new := sorted(set(tags) - codes.keys(), key=str):
        if labels.max() < 0:
            raise ValueError(
                f"the true tags are {listing(new)}, but the tagger's {listing(classes.tolist())}"
            )
        count = plural(int(np.sum(labels == _UNSEEN)), "token")
        message = f"training never saw the tags {listing(new)}, on {count}"
        warnings.warn(f"{message}; they count as errors, and have no log-loss", stacklevel=3)
    return labels


def token_scores(
    truth: Iterable[Sequence[object]],
    predicted: Sequence[TagArray],
    probabilities: Sequence[NDArray[np.floating]],
    classes: TagArray,
) -> TagScores:
    """The number of `tokens` with a true tag, and the `accuracy` and `log_loss` on them.

    Args:
        truth, predicted: Each sequence's tags [T]. A true tag of None is not scored.
        probabilities: Each sequence's probabilities [T, K] of the `classes`.
        classes: The tagger's tags, [K].
    """
    labels = coded(truth, classes)
    right = (labels == coded(predicted, classes))[labels != _UNKNOWN]
    of_true_tag = np.concatenate(probabilities)[labels >= 0, labels[labels >= 0]]
    loss = -np.log(np.maximum(of_true_tag, 1e-300)).mean()
    return {"tokens": len(right), "accuracy": float(right.mean()), "log_loss": float(loss)}


def tag_scores(truth: Iterable[Sequence[object]], predicted: Sequence[TagArray]) -> pd.DataFrame:
    """A row for each tag that is true or predicted at a token whose true tag is known.

    The columns are its true `tokens`, its `precision`, `recall` and `f1`, and the tag that it is
    most often `mistaken_for`. A ratio with nothing to divide by is NaN.
    """
    tokens = pd.DataFrame(
        {"tag": [*chain.from_iterable(truth)], "predicted": np.concatenate(predicted).tolist()},
        dtype=object,
    ).dropna()
    counts = pd.crosstab(tokens["tag"], tokens["predicted"])
    tags = counts.index.union(counts.columns).rename("tag")
    counts = counts.reindex(index=tags, columns=tags, fill_value=0)
    true, claimed, right = counts.sum(axis=1), counts.sum(axis=0), np.diag(counts)
    mistakes = counts - np.diag(right)
    return pd.DataFrame(
        {
            "tokens": true,
            "precision": right / claimed,
            "recall": right / true,
            "f1": 2 * right / (true + claimed),
            "mistaken_for": mistakes.idxmax(axis=1).astype(object).where(true > right),
        }
    )


def summary(
    truth: Sequence[Sequence[object]],
    predicted: Sequence[TagArray],
    probabilities: Sequence[NDArray[np.floating]],
    classes: TagArray,
) -> TagScores:
    """`token_scores`, with `f1_by_tag` for the true tags, and `span_f1` if they mark spans.

    Args:
        truth, predicted, probabilities, classes: As for `token_scores`.
    """
    scores = token_scores(truth, predicted, probabilities, classes)
    if marks_spans(classes):
        scores["span_f1"] = float(span_scores(truth, predicted)["f1"].iloc[-1])
    scores["f1_by_tag"] = tag_scores(truth, predicted).query("tokens > 0")["f1"].to_dict()
    return scores
