"""Tags that mark spans, as in B-PER I-PER O: their scores, and sequences that are valid.

Such a tag is a prefix, and after a hyphen the span's type. B begins a span, I or M is inside one,
E or L ends one, and S or U is a span of a single token. O is outside any span.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Span = tuple[int, int, str]
"""A span's first token, the token after its last, and its type."""

_TAG = re.compile(r"([BIMESLU])(?:-(.+))?")
_OPEN = "B", "I"  # the prefixes after which a span may go on
_CONTINUING = "I", "E", "L"  # those that go on with a span


def _parts(tag: object) -> tuple[str, str]:
    """A tag's prefix and its type. M, for middle, is I. Any tag outside the schemes counts as O."""
    match = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    return (match[1].replace("M", "I"), match[2] or "") if match else ("O", "")


def marks_spans(classes: Iterable[object]) -> bool:
    """Whether these are the tags of BIO, or of its variants BIOES, BMES and BILOU."""
    prefixes = [_parts(tag)[0] for tag in classes if tag != "O"]
    return bool(prefixes) and "O" not in prefixes


def spans(tags: Iterable[object]) -> list[Span]:
    """The spans that `tags` mark. As in CoNLL's scorer, a stray I- tag starts one.

    Example:
        >>> spans(["B-PER", "I-PER", "O", "I-LOC"])
        [(0, 2, 'PER'), (3, 4, 'LOC')]
    """
    marked: list[Span] = []
    last_prefix, last_kind = "O", ""
    for i, (prefix, kind) in enumerate(map(_parts, tags)):
        if prefix in _CONTINUING and last_prefix in _OPEN and last_kind == kind:
            marked[-1] = marked[-1][0], i + 1, kind
        elif prefix != "O":
            marked.append((i, i + 1, kind))
        last_prefix, last_kind = prefix, kind
    return marked


def span_scores(
    truth: Iterable[Sequence[object]], predicted: Iterable[Iterable[object]]
) -> pd.DataFrame:
    """The true `spans`, and the `precision`, `recall` and `f1` of exact matches.

    There is a row for each type, and a last one, "all". A span is not scored if a true tag in it or
    beside it is None, since its ends are then unknown.
    """
    true, claimed, right = Counter[str](), Counter[str](), Counter[str]()
    for true_tags, predicted_tags in zip(truth, predicted, strict=True):
        true_spans = _scored_spans(true_tags, true_tags)
        claimed_spans = _scored_spans(predicted_tags, true_tags)
        true.update(kind for *_, kind in true_spans)
        claimed.update(kind for *_, kind in claimed_spans)
        right.update(kind for *_, kind in true_spans & claimed_spans)
    kinds = sorted(true | claimed)
    num_true, num_claimed, num_right = np.array(
        [[tally[kind] for kind in kinds] + [tally.total()] for tally in (true, claimed, right)]
    )
    columns = {
        "spans": num_true,
        "precision": num_right / np.maximum(num_claimed, 1),
        "recall": num_right / np.maximum(num_true, 1),
        "f1": 2 * num_right / np.maximum(num_true + num_claimed, 1),
    }
    return pd.DataFrame(columns, pd.Index([*kinds, "all"], name="type"))


def _scored_spans(tags: Iterable[object], truth: Sequence[object]) -> set[Span]:
    """The spans of `tags` whose tokens, and whose two neighbours, all have a known `truth`."""
    return {
        (first, end, kind)
        for first, end, kind in spans(tags)
        if None not in truth[max(first - 1, 0) : end + 1]
    }


class Grammar(NamedTuple):
    """Which tags may follow which.

    Attributes:
        allowed: [K + 1, K + 1], whether the column's tag may follow the row's. The last row and
            column stand for the start and the end of the sequence.
    """

    allowed: NDArray[np.bool_]

    @classmethod
    def of(cls, classes: Sequence[object], examples: Iterable[NDArray[np.integer]]) -> Self:
        """The rules of the classes' scheme, if the `examples` [T] mostly keep them; else no rules.

        So IOB1, in which most spans start with I-, is left as it is.
        """
        free = cls(np.ones((len(classes) + 1,) * 2, bool))
        if not marks_spans(classes):
            return free
        # The sequence's edge counts as one more O.
        prefix, kind = np.array([*map(_parts, classes), ("O", "")]).T
        is_open, continues = np.isin(prefix, _OPEN), np.isin(prefix, _CONTINUING)
        allowed = ~continues | (is_open[:, None] & (kind[:, None] == kind))
        if np.isin(prefix, ("E", "L")).any():  # then an open span must go on until it is ended
            allowed &= ~is_open[:, None] | continues
        edge = len(classes)
        tags = np.concatenate([np.r_[edge, example, edge] for example in examples])
        are_both_known = (tags[:-1] >= 0) & (tags[1:] >= 0)
        before, after = tags[:-1][are_both_known], tags[1:][are_both_known]
        num_proper_starts = np.isin(prefix, ("B", "S", "U"))[after].sum()
        num_violations = np.sum(~allowed[before, after])
        return cls(allowed) if num_violations < num_proper_starts else free

    def best(self, probabilities: NDArray[np.floating]) -> NDArray[np.intp]:
        """The valid tags [T] with the largest product of their `probabilities` [T, K]."""
        path = np.r_[-1, probabilities.argmax(axis=1), -1]  # between the sequence's two edges
        if self.allowed[path[:-1], path[1:]].all():
            return np.asarray(path[1:-1])
        # Viterbi's algorithm, in which a transition is either free or barred.
        barrier, scores = np.where(self.allowed, 0, -np.inf), np.log(probabilities + 1e-300)
        total, origins = barrier[-1, :-1] + scores[0], []
        for token_scores in scores[1:]:
            routes = total[:, None] + barrier[:-1, :-1]
            origins.append(routes.argmax(axis=0))
            total = routes.max(axis=0) + token_scores
        backwards = [np.argmax(total + barrier[:-1, -1])]
        for origin in reversed(origins):
            backwards.append(origin[backwards[-1]])
        return np.array(backwards[::-1])
