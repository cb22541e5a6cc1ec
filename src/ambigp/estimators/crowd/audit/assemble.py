"""From the posterior of the true classes to the tables of an `Audit`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.arrays import Codes, Floats
from ambigp.estimators.annotators.posterior import Truth
from ambigp.estimators.annotators.reliability import Reliability, expected_counts, joint_shares
from ambigp.estimators.crowd.audit import agreement, blocs, doubts, judges
from ambigp.estimators.crowd.audit.crowd import Crowd
from ambigp.estimators.crowd.audit.plan import Planner
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.estimators.crowd.data import CrowdData, leaders, leading_share, majority
from ambigp.inference.method import Method
from ambigp.io.votes.labels import Names


def audit_of_crowd(
    data: CrowdData,
    ordered: bool,
    *,
    expected: Floats | None = None,
    method: Method | None = None,
    seed: int = 0,
    notes: Sequence[str] = (),
) -> Audit:
    """Fit the model of annotators to `data`, and report on it.

    Args:
        data: What is audited.
        ordered: Whether to read the classes along `data.scale`.
        expected: [N, K] what the features say of each item, without its own votes.
        method, seed: As for `CrowdPosterior.fitted`.
        notes: The caller's own, which join the audit's.
    """
    numbered = data.numbered_for("ordinal") if ordered else data
    columns = pd.Index(data.votes.classes).get_indexer(numbered.votes.classes)
    expected = None if expected is None else expected[:, columns]
    crowd = Crowd.fitted(numbered, ordered=ordered, expected=expected, method=method, seed=seed)

    notes = list(notes)
    if ordered:
        notes.append("The labels were read as ratings on a scale.")
    elif data.scale is not None:
        notes.append(
            "The labels were read as unordered. If they are ratings, say that they are ordered."
        )
    notes = doubts.notes_on(crowd, notes)
    vote_values = crowd.posterior.vote_values(crowd.ballots)
    audit = assembled(numbered, crowd.truth, vote_values, notes, ordered=ordered)
    audit = replace(audit, planner=Planner(crowd, pd.Index(data.votes.annotators)))
    if audit.confusion is None:
        return audit
    original_order = np.argsort(columns)
    return replace(audit, confusion=audit.confusion[:, original_order][:, :, original_order])


def assembled(
    data: CrowdData, truth: Truth, vote_values: Floats, notes: Sequence[str], *, ordered: bool
) -> Audit:
    """Build the tables of an `Audit` from the posterior of the true classes.

    Args:
        data: What is audited.
        truth: The posterior of its N items' true classes.
        vote_values: [N] what one more vote would tell of each item, in bits.
        notes: The first notes. Those on blocs, lost classes and judges are added here.
        ordered: Whether the classes are ratings. If so, they must be numbered along their scale.
    """
    votes, probabilities = data.votes, truth.probabilities
    names, classes = pd.Index(votes.annotators), pd.Index(votes.classes, name="class")
    reliability = Reliability.of(data.ballots(), truth, data.num_voters)
    items, annotators = _items(data, probabilities, vote_values), reliability.table(names)
    scale = data.scale.values if ordered and data.scale is not None else None
    if scale is not None:
        items["expected"] = probabilities @ scale
        shift = _error_moment(reliability.counts, scale, 1)
        # A mistake that everyone makes is no rater's own noise, so that is taken around the
        # rating that a large panel would give.
        by_reading = expected_counts(data.ballots(), truth.mean_readings.main, data.num_voters)
        mean, mean_square = (_error_moment(by_reading, scale, power) for power in (1, 2))
        noise = np.sqrt(np.maximum(mean_square - mean**2, 0))
        annotators = annotators.assign(shift=shift[: len(names)], noise=noise[: len(names)])
    shares = pd.DataFrame(reliability.class_shares.T, classes, ["share", "lower", "upper"])

    pairs = agreement.PairCounts.of(votes)
    unnamed_blocs = blocs.find_blocs(pairs, data.members())
    judge_table = judges.compare_judges(data)
    notes = [
        *notes,
        *map(blocs.described, unnamed_blocs),
        *doubts.lost_classes(data, probabilities),
        *judges.notes_on(data, judge_table),
    ]
    return Audit(
        items=items,
        annotators=annotators.sort_values("accuracy", kind="stable"),
        notes=tuple(notes),
        confusion=reliability.confusion[: len(names)] if votes.named else None,
        probabilities=pd.DataFrame(probabilities, items.index, classes),
        classes=shares.assign(votes=np.bincount(votes.label, minlength=len(classes))),
        agreement=agreement.overall(votes.counts(), scale),
        pairs=pairs.table(),
        judges=judge_table,
        blocs=tuple(unnamed_blocs),
    )


def _items(data: CrowdData, probabilities: Floats, vote_values: Floats) -> pd.DataFrame:
    """`Audit.items`, from the classes' `probabilities` [N, K] and a further vote's bits [N]."""
    votes, counts = data.votes, data.votes.counts()
    voted = counts.any(axis=1)
    p_right = np.mean(probabilities, axis=1, where=leaders(counts))
    items = pd.DataFrame(
        {
            "votes": counts.sum(axis=1),
            "majority": _labels(data, majority(counts)),
            "agreement": np.where(voted, leading_share(counts), np.nan),
            "consensus": votes.classes[probabilities.argmax(axis=1)],
            "probability": probabilities.max(axis=1),
            "p_wrong": np.where(voted, 1 - p_right, np.nan),
            "vote_value": vote_values,
        },
        index=pd.Index(votes.items, name="item"),
    )
    return with_ranks(items, data)


def with_ranks(items: pd.DataFrame, data: CrowdData) -> pd.DataFrame:
    """The table of `items` with its two ranks, in which gold comes last, and any gold labels."""
    for rank, column in (("wrong_rank", "p_wrong"), ("vote_rank", "vote_value")):
        unchecked = items[column].round(12).mask(data.trusted)  # so that ties keep their order
        ranks = unchecked.rank(ascending=False, method="first", na_option="bottom")
        items[rank] = ranks.astype(int)
    return items if data.gold is None else items.assign(gold=_labels(data, data.gold))


def _labels(data: CrowdData, codes: Codes) -> Names:
    """The names [N] of the classes with these `codes` [N], and None for the code -1."""
    names: Names = np.append(data.votes.classes.astype(object), np.array(None))[codes]
    return names


def _error_moment(counts: Floats, scale: Floats, power: int) -> Floats:
    """The mean [A] of a `power` of each rater's error, which is their rating less the item's.

    `counts` [A, K, K] are by rater, the item's level and the rated one; `scale` [K] has the levels.
    """
    errors = scale - scale[:, None]
    return np.asarray(np.sum(joint_shares(counts) * errors**power, axis=(1, 2)))
