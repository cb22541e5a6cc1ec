"""Where a sequence's annotators disagree, and how each compares with the consensus."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.estimators.tag.spans import Grammar, marks_spans, span_scores
from ambigp.estimators.tag.tags import Known, TagCoding, Tagged, each_list


class TagAudit(NamedTuple):
    """Two tables.

    Attributes:
        tokens: By `sequence` and `position`: the `consensus`, its `probability`, the number of
            `votes`, and the share of them in `agreement` with it, which is NaN without any.
        annotators: By name, least reliable first: the `tokens` that each tagged, and their expected
            `accuracy`; for span tags also `precision`, `recall` and `f1` against the consensus.
    """

    tokens: pd.DataFrame
    annotators: pd.DataFrame


def audited(
    tagged: Sequence[Tagged],
    probabilities: Sequence[NDArray[np.float64]],
    coding: TagCoding,
    grammar: Grammar,
) -> TagAudit:
    """The audit, given each sequence's consensus `probabilities` [T, K]."""
    codes = {tag: k for k, tag in enumerate(coding.classes.tolist())}
    rows: list[tuple[Any, ...]] = []
    work: dict[Any, list[tuple[Known, Known, float]]] = defaultdict(list)
    for i, (item, p) in enumerate(zip(tagged, probabilities, strict=True)):
        best, lists = grammar.best(p), list(each_list(item))
        consensus = coding.classes[best].tolist()
        for t, tag in enumerate(consensus):
            votes = [each[t] for each in lists if each[t] is not None]
            share = votes.count(tag) / len(votes) if votes else np.nan
            rows.append((i, t, tag, p[t, best[t]], len(votes), share))
        for name, own in item.items() if isinstance(item, dict) else ():
            for tags in own:
                right = sum(p[t, codes[tag]] for t, tag in enumerate(tags) if tag is not None)
                seen = [None if tag is None else c for tag, c in zip(tags, consensus, strict=True)]
                work[name].append((seen, tags, right))
    columns = ["sequence", "position", "consensus", "probability", "votes", "agreement"]
    annotators = pd.DataFrame(
        [_reliability(each, marks_spans(coding.classes)) for each in work.values()],
        pd.Index(list(work), name="annotator", dtype=object, tupleize_cols=False),
    )
    if work:
        annotators = annotators.sort_values(annotators.columns[-1], kind="stable")
    return TagAudit(pd.DataFrame(rows, columns=columns).set_index(columns[:2]), annotators)


def _reliability(work: Sequence[tuple[Known, Known, float]], by_spans: bool) -> dict[str, float]:
    consensus, tags, right = zip(*work, strict=True)
    tokens = sum(tag is not None for each in tags for tag in each)
    row = {"tokens": tokens, "accuracy": sum(right) / tokens if tokens else np.nan}
    return row | span_scores(consensus, tags).iloc[-1, 1:].to_dict() if by_spans else row
