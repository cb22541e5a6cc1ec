"""Where a sequence's annotators disagree, and how each compares with the consensus."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.estimators.annotators.posterior import Truth
from ambigp.estimators.annotators.reliability import Reliability
from ambigp.estimators.tag.prediction import by_sequence
from ambigp.estimators.tag.spans import Grammar, marks_spans, span_scores
from ambigp.estimators.tag.tags import TagCoding, Tagging, TagList
from ambigp.models.annotators.ballots import Ballots


class TagAudit(NamedTuple):
    """The consensus on each token, and the reliability of each annotator.

    Attributes:
        tokens: By `sequence` and `position`: the `consensus`, its `probability`, the number of
            `votes`, and the share of them in `agreement` with it, which is NaN without any.
        annotators: By name, least reliable first: the `tokens` that each tagged, and their
            `accuracy`, with its 90% interval from `lower` to `upper`; for span tags also
            `precision`, `recall` and `f1` against the consensus.
    """

    tokens: pd.DataFrame
    annotators: pd.DataFrame


def audited(
    taggings: Sequence[Tagging],
    lengths: NDArray[np.integer],
    ballots: Ballots,
    truth: Truth,
    coding: TagCoding,
    grammar: Grammar,
) -> TagAudit:
    """The audit of some sequences.

    Args:
        taggings, lengths: Each sequence's tags as they were given, and its number of tokens.
        ballots, truth: The votes on all their tokens, and the posterior of the true tags.
        coding, grammar: The tagger's.
    """
    probabilities = truth.probabilities
    paths = [grammar.best(marginals) for marginals in by_sequence(probabilities, lengths)]
    best, token = np.concatenate(paths), np.arange(len(probabilities))
    counts = ballots.counts(len(coding.classes)).toarray()
    num_votes = counts.sum(axis=1)
    tokens = pd.DataFrame(
        {
            "sequence": np.repeat(np.arange(len(lengths)), lengths),
            "position": token - np.repeat(np.cumsum(lengths) - lengths, lengths),
            "consensus": coding.classes[best].tolist(),
            "probability": probabilities[token, best],
            "votes": num_votes.astype(int),
            "agreement": counts[token, best] / np.where(num_votes > 0, num_votes, np.nan),
        }
    ).set_index(["sequence", "position"])
    tokens = _with_trusted_tags(tokens, taggings, lengths)
    names = pd.Index(coding.annotators, name="annotator", dtype=object, tupleize_cols=False)
    if not len(ballots.item):
        return TagAudit(tokens, pd.DataFrame(index=names[:0]))

    annotators = Reliability.of(ballots, truth, len(names)).table(names)
    annotators = annotators[annotators["votes"] > 0].rename(columns={"votes": "tokens"})
    if not marks_spans(coding.classes):
        return TagAudit(tokens, annotators.sort_values("accuracy", kind="stable"))
    scores = _span_scores(taggings, [coding.classes[path].tolist() for path in paths])
    by_spans = pd.DataFrame([scores[name] for name in annotators.index], annotators.index)
    return TagAudit(tokens, annotators.join(by_spans).sort_values("f1", kind="stable"))


def _with_trusted_tags(
    tokens: pd.DataFrame, taggings: Sequence[Tagging], lengths: NDArray[np.integer]
) -> pd.DataFrame:
    """The table of `tokens`, in which a trusted tag is the consensus, by one certain vote.

    That holds also for a tag that the tagger never saw, and so has no probability for.
    """
    trusted: TagList = []
    for tagging, length in zip(taggings, lengths.tolist(), strict=True):
        trusted += [None] * length if isinstance(tagging, dict) else tagging
    pairs = zip(trusted, tokens["consensus"], strict=True)
    tokens = tokens.assign(consensus=[agreed if tag is None else tag for tag, agreed in pairs])
    tokens.loc[[tag is not None for tag in trusted], ["probability", "votes", "agreement"]] = 1
    return tokens


def _span_scores(
    taggings: Sequence[Tagging], consensus: Sequence[TagList]
) -> dict[Hashable, dict[str, float]]:
    """By annotator, the precision, recall and F1 of their spans, on the tokens that they tagged."""
    references: dict[Hashable, list[TagList]] = defaultdict(list)
    answers: dict[Hashable, list[TagList]] = defaultdict(list)
    for tagging, agreed in zip(taggings, consensus, strict=True):
        if not isinstance(tagging, dict):
            continue
        for name, lists in tagging.items():
            for tags in lists:
                pairs = zip(tags, agreed, strict=True)
                references[name].append([None if tag is None else true for tag, true in pairs])
                answers[name].append(tags)
    return {
        name: span_scores(references[name], answers[name]).drop(columns="spans").iloc[-1].to_dict()
        for name in answers
    }
