"""Notes on how far an audit can be trusted, and on what the votes cannot settle."""

from collections.abc import Sequence

import numpy as np
import scipy

from ambigp.arrays import Floats
from ambigp.estimators.annotators.reliability import expected_counts
from ambigp.estimators.crowd.audit.agreement import ordinal_alpha
from ambigp.estimators.crowd.audit.crowd import Crowd
from ambigp.estimators.crowd.data import CrowdData, majority
from ambigp.io.messages import listing
from ambigp.models.annotators.coincidences import kappa

_FEWEST_ITEMS = 20  # with several votes, for a verdict on their agreement
_LEAST_KAPPA = 0.1
_VOTES_A_CLASS = 10  # for a verdict on one annotator
_KNOWING = 0.2  # the share of an annotator's votes that are right beyond chance
_RIVAL = 0.6  # of the knowledge of those who agree with the consensus
_SETTLING = 10  # gold labels
_FEWEST_LOST = 10  # items with a class for their majority, of which the consensus keeps a tenth


def notes_on(crowd: Crowd, further: Sequence[str]) -> list[str]:
    """The notes on how far a fitted `crowd` can be trusted, with the caller's `further` ones."""
    notes = [_on_calibration(crowd), *further]
    if doubt := why_unsettled(crowd):
        notes.append(f"{doubt[0].upper()}{doubt[1:]}.")
    return notes + not_converged("model", crowd.posterior.failures)


def not_converged(subject: str, failures: Sequence[str]) -> list[str]:
    """A note for each of the `failures` of a `subject`, such as "GP", to converge."""
    return [f"The {subject} did not converge: {failure}." for failure in failures]


def _on_calibration(crowd: Crowd) -> str:
    """A sentence on which gold labels, if any, the probabilities were calibrated by."""
    ballots = crowd.ballots
    voted = np.bincount(ballots.item, minlength=ballots.num_items) > 0
    if ballots.gold is None or not np.any(voted & (ballots.gold >= 0)):
        return (
            "Without gold labels, how often everyone is wrong together is taken from other crowds. "
            "A few dozen gold labels, on items picked at random, would measure it for this one."
        )
    if not (checked := voted & crowd.calibrating).any():
        return (
            "The gold labels are corrections, or on suspect items, so they cannot calibrate these "
            "probabilities; check some items at random too, as the audit's page has you do."
        )
    qualifier = " that can calibrate" if np.any(voted & (ballots.gold >= 0) & ~checked) else ""
    consensus = crowd.truth.mean_readings.main.argmax(axis=1)
    is_right = consensus[checked] == ballots.gold[checked]
    matches = is_right.reshape(-1, crowd.posterior.model.num_tags).all(axis=1)
    return (
        f"The votes' consensus matches {matches.sum():,} of the {len(matches):,} gold "
        f"labels{qualifier}, and the probabilities allow for that."
    )


def why_unsettled(crowd: Crowd) -> str | None:
    """In plain words, the reason why the votes cannot tell the true classes, if there is one."""
    ballots, model = crowd.ballots, crowd.posterior.model
    if crowd.calibrating.sum() >= _SETTLING:
        return None
    num_shared = np.sum(np.bincount(ballots.item) > 1)
    counts = expected_counts(ballots, crowd.truth.mean_readings.main, len(model.groups))
    if not num_shared:
        doubt = "no item has two votes, so the votes cannot tell how often annotators are wrong"
    elif num_shared < _FEWEST_ITEMS:
        return None
    elif _in_two_camps(counts):
        doubt = (
            "the annotators form two camps that contradict each other, and the votes cannot tell "
            "which is right: the classes may be swapped"
        )
    elif _agreement(model.coincidences, model.ordered) < _LEAST_KAPPA:
        doubt = "the annotators agree little more than by chance, so the consensus is weak"
    else:
        return None
    return f"{doubt}; a few dozen gold labels would settle it"


def lost_classes(data: CrowdData, probabilities: Floats) -> list[str]:
    """A note on the classes that many majorities chose, and the consensus all but drops."""
    num_classes, labels = probabilities.shape[1], majority(data.votes.counts())
    num_by_majority = np.bincount(labels[labels >= 0], minlength=num_classes)
    num_by_consensus = np.bincount(probabilities.argmax(axis=1), minlength=num_classes)
    lost = (num_by_majority >= _FEWEST_LOST) & (10 * num_by_consensus < num_by_majority)
    if not lost.any():
        return []
    names = listing(data.votes.classes[lost].tolist())
    return [
        f"The consensus takes nearly every majority for {names} to be a mistake. "
        "Check a few such items, and give them as gold labels."
    ]


def _agreement(pairs: Floats, ordered: bool) -> float:
    """The agreement beyond chance of `pairs` [K, K] of votes: their kappa.

    On a long scale even good raters seldom give equal ratings, so `ordered` classes get the ordinal
    alpha instead if it is higher.
    """
    return max(kappa(pairs), ordinal_alpha(pairs)) if ordered else kappa(pairs)


def _in_two_camps(counts: Floats) -> bool:
    """Whether renaming the classes would reveal nearly as much knowledge as the consensus uses.

    `counts` [A, K, K] are of annotator, reading and answer. An annotator's knowledge is the excess
    of their counts over those of answers that ignore the reading, summed over the best matching of
    readings to answers. Annotators with few votes are judged together, if they are below chance.
    """
    num_votes = counts.sum(axis=(1, 2))
    by_chance = counts.sum(axis=2, keepdims=True) * counts.sum(axis=1, keepdims=True)
    excess = counts - by_chance / np.maximum(num_votes, 1e-9)[:, None, None]
    knowledge_used = np.trace(excess, axis1=1, axis2=2)
    has_few_votes = num_votes < _VOTES_A_CLASS * counts.shape[1]
    rivals = has_few_votes & (knowledge_used < 0)
    tables = [*excess[~has_few_votes], excess[rivals].sum(axis=0)]
    sizes = [*num_votes[~has_few_votes], num_votes[rivals].sum()]
    knowledge_hidden = 0.0
    for table, size in zip(tables, sizes, strict=True):
        knowledge = table[scipy.optimize.linear_sum_assignment(table, maximize=True)].sum()
        if knowledge > _KNOWING * size:
            knowledge_hidden += knowledge - max(np.trace(table), 0)
    return bool(knowledge_hidden > _RIVAL * knowledge_used[knowledge_used > 0].sum())
