"""Tags that mark spans, as in B-PER I-PER O: their scores, and sequences that are valid."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_TAG = re.compile(r"([BIMESLU])(?:-(.+))?")
_OPEN, _CONTINUING = ("B", "I"), ("I", "E", "L")


def _parts(tag: object) -> tuple[str, str]:
    """A tag's prefix and its type. M, for middle, is I. Any tag outside the schemes counts as O."""
    match = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    return (match[1].replace("M", "I"), match[2] or "") if match else ("O", "")


def marks_spans(classes: Iterable[object]) -> bool:
    """Whether these are the tags of BIO, or of its variants BIOES, BMES and BILOU."""
    prefixes = [_parts(tag)[0] for tag in classes if tag != "O"]
    return bool(prefixes) and "O" not in prefixes


def spans(tags: Iterable[object]) -> list[tuple[int, int, str]]:
    """Each span's first token, end and type. As in CoNLL's scorer, a stray I- tag starts one.

    Example:
        >>> spans(["B-PER", "I-PER", "O", "I-LOC"])
        [(0, 2, 'PER'), (3, 4, 'LOC')]
    """
    found: list[tuple[int, int, str]] = []
    before = "O", ""
    for i, (prefix, kind) in enumerate(map(_parts, tags)):
        if prefix in _CONTINUING and before[0] in _OPEN and before[1] == kind:
            found[-1] = found[-1][0], i + 1, kind
        elif prefix != "O":
            found.append((i, i + 1, kind))
        before = prefix, kind
    return found


def span_scores(
    truth: Iterable[Sequence[object]], found: Iterable[Iterable[object]]
) -> pd.DataFrame:
    """The true `spans`, and the `precision`, `recall` and `f1` of exact matches.

    There is a row for each type, and a last one, "all". A span is not scored if a true tag in it or
    beside it is None, since its ends are then unknown.
    """
    true, claimed, right = Counter[str](), Counter[str](), Counter[str]()
    for known, predicted in zip(truth, found, strict=True):
        expected, own = (
            {(a, b, kind) for a, b, kind in spans(tags) if None not in known[max(a - 1, 0) : b + 1]}
            for tags in (known, predicted)
        )
        for counter, each in ((true, expected), (claimed, own), (right, expected & own)):
            counter.update(kind for *_, kind in each)
    kinds = sorted(true | claimed)
    counts = np.array(
        [[each[k] for k in kinds] + [each.total()] for each in (true, claimed, right)]
    )
    columns = {
        "spans": counts[0],
        "precision": counts[2] / np.maximum(counts[1], 1),
        "recall": counts[2] / np.maximum(counts[0], 1),
        "f1": 2 * counts[2] / np.maximum(counts[0] + counts[1], 1),
    }
    return pd.DataFrame(columns, pd.Index([*kinds, "all"], name="type"))


class Grammar(NamedTuple):
    """Which tags may follow which: `allowed` [K + 1, K + 1], whose last is the sequence's edge."""

    allowed: NDArray[np.bool_]

    @classmethod
    def of(cls, classes: Sequence[object], examples: Iterable[NDArray[np.integer]]) -> Self:
        """The rules of the classes' scheme, if the `examples` [T] mostly keep them; else no rules.

        So IOB1, in which most spans start with I-, is left as it is.
        """
        free = cls(np.ones((len(classes) + 1,) * 2, bool))
        if not marks_spans(classes):
            return free
        prefix, kind = np.array([*map(_parts, classes), ("O", "")]).T
        is_open, continues = np.isin(prefix, _OPEN), np.isin(prefix, _CONTINUING)
        allowed = ~continues | (is_open[:, None] & (kind[:, None] == kind))
        if np.isin(prefix, ("E", "L")).any():
            allowed &= ~is_open[:, None] | continues
        tags = np.concatenate([np.r_[len(classes), each, len(classes)] for each in examples])
        before, after = (each[(tags[:-1] >= 0) & (tags[1:] >= 0)] for each in (tags[:-1], tags[1:]))
        starts = np.isin(prefix, ("B", "S", "U"))[after].sum()
        return cls(allowed) if np.sum(~allowed[before, after]) < starts else free

    def best(self, probabilities: NDArray[np.floating]) -> NDArray[np.intp]:
        """The valid tags [T] with the largest product of their `probabilities` [T, K]."""
        path = np.r_[-1, probabilities.argmax(axis=1), -1]
        if self.allowed[path[:-1], path[1:]].all():
            return np.asarray(path[1:-1])
        barrier, scores = np.where(self.allowed, 0, -np.inf), np.log(probabilities + 1e-300)
        total, origins = barrier[-1, :-1] + scores[0], []
        for own in scores[1:]:
            routes = total[:, None] + barrier[:-1, :-1]
            origins.append(routes.argmax(axis=0))
            total = routes.max(axis=0) + own
        backwards = [np.argmax(total + barrier[:-1, -1])]
        for origin in reversed(origins):
            backwards.append(origin[backwards[-1]])
        return np.array(backwards[::-1])
