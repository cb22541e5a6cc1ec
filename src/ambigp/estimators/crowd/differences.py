"""What the votes alone say of the annotators: whether they differ, and what cannot be settled."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ambigp.estimators.crowd.data import CrowdData, leaders
from ambigp.models.confusion.dawid_skene import Consensus, Floats, dawid_skene, excess
from ambigp.models.confusion.panels import Codes
from ambigp.models.confusion.tables import pooled_table

_STRENGTH = 5.0  # votes, by which each row of a table is drawn to the pool's
_LEAST_GAIN = 0.01  # nats a vote
_FEWEST_ITEMS = 50  # with several votes, for a verdict on their agreement
_VOTES_A_CLASS = 10  # for a verdict on one annotator
_KNOWING = 0.2  # the share of an annotator's votes that are right beyond chance
_RIVAL = 0.6  # of the information of those who agree with the consensus
_SETTLING = 10  # gold labels
_REMEDY = "a few dozen gold labels would settle it"


class Differences(NamedTuple):
    """What Dawid and Skene's model makes of the votes alone.

    Attributes:
        clear: Whether knowing who voted helps to predict a left-out vote, beyond doubt.
        overturned: The share of the items on which the consensus differs from the majority, with
            ties broken at random.
        doubts: In plain words, each reason why the votes cannot tell the true classes.
    """

    clear: bool
    overturned: float
    doubts: tuple[str, ...]


def differences(data: CrowdData) -> Differences:
    """Compare a confusion table for each annotator with one table for all, and with none.

    Tables also fit noise, so agreement is measured against the same votes dealt to other items.
    """
    data = data.take(np.flatnonzero(data.usable))
    votes, counts, voter = data.votes, data.votes.counts(), data.voters()
    unsettled, shared = data.trusted.sum() < _SETTLING, counts.sum(axis=1) > 1
    if not shared.any():
        alone = "no item has two votes, so only the features tell how often annotators are wrong"
        return Differences(False, 0.0, (f"{alone}; {_REMEDY}",) if unsettled else ())

    def gains(answer: Codes, gold: Codes | None) -> tuple[Consensus, Floats, Floats]:
        """For each item with several votes, what the tables gain on the pool's and on none."""
        cast = votes.item, voter, answer
        found = dawid_skene(*cast, (len(counts), data.num_voters, len(votes.classes)), gold)
        named, pooled, blind = (
            np.bincount(votes.item, each, len(counts))[shared] / counts.sum(axis=1)[shared].mean()
            for each in _left_out_log_densities(found, *cast)
        )
        return found, named - pooled, named - blind

    found, on_the_pool, on_chance = gains(votes.label, data.gold)
    agree = _clearly_positive(on_chance - gains(_dealt_anew(votes.label, voter), None)[2], 0.0)
    doubts = []
    if shared.sum() >= _FEWEST_ITEMS and not agree:
        doubts.append("the annotators agree little more than by chance, so the consensus is weak")
    elif shared.sum() >= _FEWEST_ITEMS and _in_two_camps(found):
        doubts.append(
            "the annotators form two camps that contradict each other, and the votes cannot tell "
            "which is right: the classes may be swapped"
        )
    agreeing = found.probabilities.argmax(axis=1)[:, None] == np.arange(counts.shape[1])
    kept = np.mean(agreeing, axis=1, where=leaders(counts))[counts.any(axis=1)]
    return Differences(
        votes.named and agree and _clearly_positive(on_the_pool, _LEAST_GAIN),
        float(1 - kept.mean()),
        tuple(f"{doubt}; {_REMEDY}" for doubt in doubts if unsettled),
    )


def _dealt_anew(answer: Codes, voter: Codes) -> Codes:
    """Each annotator's answers [V], shuffled among their items. Those with few are pooled."""
    voter = np.where(np.bincount(voter)[voter] < _VOTES_A_CLASS, -1, voter)
    shuffled = np.lexsort((np.random.default_rng(0).random(len(voter)), voter))
    return answer[shuffled][np.argsort(np.argsort(voter, kind="stable"))]


def _clearly_positive(gains: Floats, least: float) -> bool:
    return bool(gains.mean() > max(least, 3 * gains.std() / np.sqrt(len(gains))))


def _in_two_camps(found: Consensus) -> bool:
    """Whether renaming the classes would reveal nearly as much knowledge as the consensus uses.

    Annotators with few votes are judged together, if they are worse than chance.
    """
    each, cast = excess(found.counts), found.counts.sum(axis=(1, 2))
    agreement, few = np.trace(each, axis1=1, axis2=2), cast < _VOTES_A_CLASS * each.shape[1]
    rivals = few & (agreement < 0)
    tables, sizes = [*each[~few], each[rivals].sum(axis=0)], [*cast[~few], cast[rivals].sum()]
    hidden = 0.0
    for table, size in zip(tables, sizes, strict=True):
        best = table[linear_sum_assignment(table, maximize=True)].sum()
        hidden += (best - max(np.trace(table), 0)) * (best > _KNOWING * size)
    return bool(hidden > _RIVAL * agreement[agreement > 0].sum())


def _left_out_log_densities(
    found: Consensus, item: Codes, voter: Codes, answer: Codes
) -> tuple[Floats, Floats, Floats]:
    """log p(vote | the other votes) [V]: by its annotator's table, the pool's, and their rates."""
    own, pool = found.probabilities[item], pooled_table(found.counts)[:, answer].T
    same = found.counts[voter, :, answer] + _STRENGTH * pool
    cast = found.counts.sum(axis=2)[voter] + _STRENGTH
    without = own * cast / same  # the true class, given the item's other votes
    without /= without.sum(axis=1, keepdims=True)
    named, pooled = (np.sum(without * p, axis=1) for p in ((same - own) / (cast - own), pool))
    return np.log(named), np.log(pooled), np.log((same.sum(axis=1) - 1) / (cast.sum(axis=1) - 1))
