"""The audit of votes that are sets of tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ambigp.arrays import Floats
from ambigp.estimators.annotators.posterior import Truth
from ambigp.estimators.annotators.reliability import Reliability, joint_shares, with_interval
from ambigp.estimators.crowd.audit import agreement, blocs, doubts, judges
from ambigp.estimators.crowd.audit.assemble import with_ranks
from ambigp.estimators.crowd.audit.crowd import Crowd
from ambigp.estimators.crowd.audit.plan import Planner
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.estimators.multilabel.data import TagData, labels_of, likeliest_sets


@dataclass(frozen=True, repr=False)
class MultiLabelAudit(Audit):
    """An `Audit` of votes that may each hold several tags. A label is a set, such as "a;b".

    Attributes:
        items: `majority` has the tags that more than half of the votes hold, and `consensus` those
            that are likelier than not. `probability` and `p_wrong` are about the whole set, and
            `doubt` is the tag on which the majority is likeliest to be wrong.
        annotators: `accuracy` is over single ticks, made or withheld. `precision` is the share of
            an annotator's ticks that are right, and `recall` that of the true tags which they tick.
        probabilities: Each item's probability of each tag, as [items, tags].
        classes: A row for each tag, which also has its own `alpha`.
        agreement: `alpha` pools the tags, and `pairs_agreeing` is about whole sets.
        pairs: As for classes, with each tag of an item counted as an item.
        confusion: None.
    """

    multilabel: ClassVar[bool] = True


def audit_of_tags(data: TagData, crowd: Crowd, notes: Sequence[str] = ()) -> MultiLabelAudit:
    """Report on a `crowd` that was fitted to `data`. The caller may have `notes` of its own."""
    ticks, num_tags = data.ticks(), len(data.tags)
    names, tags = pd.Index(ticks.votes.annotators), pd.Index(data.tags, name="tag")
    probabilities = crowd.truth.probabilities[:, 1].reshape(-1, num_tags)
    vote_values = crowd.posterior.vote_values(crowd.ballots).reshape(-1, num_tags).sum(axis=1)
    items = _items(data, probabilities, vote_values)

    reliability = Reliability.of(ticks.ballots(), crowd.truth, ticks.num_voters)
    joint = joint_shares(reliability.counts)[: len(names)]
    annotators = reliability.table(names).assign(
        votes=reliability.votes[: len(names)].astype(int) // num_tags,
        precision=joint[:, 1, 1] / joint[:, :, 1].sum(axis=1),
        recall=joint[:, 1, 1] / joint[:, 1].sum(axis=1),
    )
    shares = pd.DataFrame(_shares(data, crowd.truth).T, tags, ["share", "lower", "upper"])
    alphas, overall = _agreement(data)

    pairs, judge_table = agreement.PairCounts.of(ticks.votes), judges.compare_judges(data.sets)
    unnamed_blocs = blocs.find_blocs(pairs, ticks.members())
    notes = [
        "The votes were read as sets of tags, and each tag of an item as a label of its own.",
        *doubts.notes_on(crowd, notes),
        *map(blocs.described, unnamed_blocs),
        *judges.notes_on(data.sets, judge_table),
    ]
    return MultiLabelAudit(
        items=items,
        annotators=annotators.sort_values("accuracy", kind="stable"),
        notes=tuple(notes),
        confusion=None,
        probabilities=pd.DataFrame(probabilities, items.index, tags),
        classes=shares.assign(votes=data.tick_counts().sum(axis=0), alpha=alphas),
        agreement=overall,
        pairs=pairs.table(),
        judges=judge_table,
        blocs=tuple(unnamed_blocs),
        planner=Planner(crowd, names),
    )


def _items(data: TagData, probabilities: Floats, vote_values: Floats) -> pd.DataFrame:
    """The `items` table, from the tags' `probabilities` [N, T] and a further vote's bits [N]."""
    votes, voted, majority = data.sets.votes, data.num_votes > 0, data.majority() == 1
    p_right = np.where(majority, probabilities, 1 - probabilities)
    consensus, probability = likeliest_sets(probabilities, data.tags)
    items = pd.DataFrame(
        {
            "votes": data.num_votes,
            "majority": pd.Series(labels_of(majority, data.tags)).where(voted),
            "agreement": _votes_by_set(data).groupby(level=0).max() / pd.Series(data.num_votes),
            "consensus": consensus,
            "probability": probability,
            "p_wrong": np.where(voted, 1 - p_right.prod(axis=1), np.nan),
            "doubt": data.tags[p_right.argmin(axis=1)],
            "vote_value": vote_values,
        }
    )
    return with_ranks(items.set_axis(pd.Index(votes.items, name="item")), data.sets)


def _votes_by_set(data: TagData) -> pd.Series:
    """The number of votes by item and set, for the pairs that have any."""
    votes = data.sets.votes
    return pd.Series(votes.item).groupby([votes.item, votes.label]).size()


def _shares(data: TagData, truth: Truth) -> Floats:
    """Each tag's share of the items [3, T]: its mean and its interval."""

    def share(present: Floats) -> Floats:
        by_item = present.reshape(-1, len(data.tags))
        return np.asarray(np.average(by_item, axis=0, weights=data.sets.weight))

    draws = [share(classes.astype(float)) for classes in truth.draws(np.random.default_rng(0))]
    return with_interval(share(truth.probabilities[:, 1]), draws)


def _agreement(data: TagData) -> tuple[Floats, pd.Series]:
    """Krippendorff's alpha [T] of each tag, and `Audit.agreement`.

    Alpha is 1 - observed / expected disagreement. Over all tags, each of those is summed.
    """
    has_pairs = data.num_votes > 1
    panel, num_ticks = data.num_votes[has_pairs, None], data.tick_counts()[has_pairs]
    observed = np.sum(num_ticks * (panel - num_ticks) / (panel - 1), axis=0)
    expected = num_ticks.sum(axis=0) * (panel - num_ticks).sum(axis=0) / (panel.sum() - 1)
    by_set = _votes_by_set(data)
    equal_pairs = (by_set * (by_set - 1)).groupby(level=0).sum().loc[np.flatnonzero(has_pairs)]
    with np.errstate(invalid="ignore"):  # without two votes on an item, or two answers, it is NaN
        overall = {
            "alpha": 1 - observed.sum() / expected.sum(),
            "pairs_agreeing": np.sum(equal_pairs.to_numpy() / (panel[:, 0] - 1)) / panel.sum(),
        }
        return 1 - observed / expected, pd.Series(overall, name="agreement")
