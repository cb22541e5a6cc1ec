"""Which classes meet among the votes on one item. Parts of the prior are read off this table."""

import numpy as np

from ambigp.arrays import Flags, Floats
from ambigp.models.annotators.ballots import Ballots

_PRIOR_VOTES = 10.0  # votes at chance that are added to each annotator's, to shrink their agreement
_LEAST_ATTENTION = 1e-4  # the weight of votes by someone who agrees no more than by chance
_CONTRARY = -0.1  # the agreement beyond chance below which someone contradicts the rest
_IMPUTATIONS = 300  # rounds of EM for the missing second votes


def coincidences(ballots: Ballots, num_classes: int, vote_weight: Floats | None = None) -> Floats:
    """The table [K, K] of how often one vote on an item is for class k, and another for l.

    Each item with two votes or more counts once in all, or as often as its weight says. With
    `vote_weight` [V], a pair counts as the product of its votes' weights, up to a common factor.
    """
    worth = np.ones(len(ballots.item)) if vote_weight is None else vote_weight
    panel_size = np.bincount(ballots.item, minlength=ballots.num_items)
    item_weight = (panel_size > 1) * (1.0 if ballots.weight is None else ballots.weight)
    pair_weight = item_weight / np.maximum(panel_size * (panel_size - 1), 1)
    counts = ballots.counts(num_classes, worth)
    self_pairs = np.bincount(ballots.answer, worth**2 * pair_weight[ballots.item], num_classes)
    pairs = (counts.T @ counts.multiply(pair_weight[:, None])).toarray() - np.diag(self_pairs)
    pairs[pairs < 1e-9 * self_pairs.sum()] = 0  # what rounding leaves of a vote with itself
    return np.asarray(pairs * item_weight.sum() / max(pairs.sum(), 1e-300))


def kappa(pairs: Floats) -> float:
    """The agreement of `pairs` [K, K] of votes beyond chance: 1 if complete, 0 if none."""
    shares = pairs / max(pairs.sum(), 1e-300)
    by_chance = np.sum(shares.sum(axis=0) ** 2)
    return float((np.trace(shares) - by_chance) / (1 - by_chance)) if by_chance < 1 else 1.0


def attention(ballots: Ballots, num_classes: int) -> Floats:
    """Each annotator's agreement [A] beyond chance with the others, or 0 if that is negative.

    Any who plainly contradict the rest are not counted among the others.
    """
    agreement_with_all = _excess_agreement(ballots, num_classes, np.ones(len(ballots.item), bool))
    counted = (agreement_with_all > _CONTRARY)[ballots.annotator]
    return np.asarray(np.maximum(_excess_agreement(ballots, num_classes, counted), 0))


def attentive_coincidences(ballots: Ballots, num_classes: int) -> Floats:
    """The `coincidences` among those who attend to the items: spammers say nothing of them.

    An annotator's votes weigh the square of their `attention`, or next to nothing without any.
    Those of someone who gives many votes, all for one class, do not get even that.
    """
    answers_used = np.unique(ballots.annotator * num_classes + ballots.answer)
    num_answers_used = np.bincount(answers_used // num_classes)
    is_constant = (num_answers_used == 1) & (np.bincount(ballots.annotator) > _PRIOR_VOTES)
    weight = attention(ballots, num_classes) ** 2 + _LEAST_ATTENTION * ~is_constant
    pairs = coincidences(ballots, num_classes, weight[ballots.annotator])
    return _with_lone_votes(pairs, _lone_votes(ballots, num_classes, ~is_constant))


def _lone_votes(ballots: Ballots, num_classes: int, counted: Flags) -> Floats:
    """How many items [K] have each class as their only vote, by `counted` annotators [A]."""
    is_lone = (np.bincount(ballots.item) == 1)[ballots.item] & counted[ballots.annotator]
    weight = 1.0 if ballots.weight is None else ballots.weight[ballots.item]
    return np.bincount(ballots.answer, is_lone * weight, num_classes).astype(float)


def _with_lone_votes(pairs: Floats, lone: Floats) -> Floats:
    """The `pairs` [K, K] to expect if items had been picked for a second vote at random.

    Teams send back the items whose first vote surprised them. If only the items called "spam" get a
    second vote, no two votes agree on "not spam", and the crowd seems to agree by chance alone.
    The second votes that the `lone` ones [K] lack are missing at random given the first, so EM
    finds the symmetric table that makes both kinds of item likeliest. It keeps its total.
    """
    if not (lone.any() and pairs.any()):
        return pairs
    table = pairs + np.diag(lone)
    for _ in range(_IMPUTATIONS):
        imputed = table * (lone / np.maximum(table.sum(axis=1), 1e-300))[:, None]
        table = pairs + (imputed + imputed.T) / 2
    return np.asarray(table * pairs.sum() / table.sum())


def _excess_agreement(ballots: Ballots, num_classes: int, counted: Flags) -> Floats:
    """Each annotator's agreement [A] with the other votes on their items that are `counted` [V].

    Chance is their agreement if they dealt their own answers to their items at random.
    """
    item, annotator, answer = ballots.item, ballots.annotator, ballots.answer
    counts = ballots.counts(num_classes, counted.astype(float)).toarray()
    num_others = counts.sum(axis=1)[item] - counted
    worth = (num_others > 0) * (1.0 if ballots.weight is None else ballots.weight[item])
    per_other = worth / np.maximum(num_others, 1)
    agreement = np.bincount(annotator, (counts[item, answer] - counted) * per_other)

    # By chance: each annotator's counts of answers [A, K], against those of the others beside them.
    cell, size = annotator * num_classes + answer, len(agreement) * num_classes
    answer_counts = np.bincount(cell, worth, size).reshape(-1, num_classes)
    others_answers = np.column_stack(
        [np.bincount(annotator, column[item] * per_other) for column in counts.T]
    )
    others_answers -= np.bincount(cell, counted * per_other, size).reshape(-1, num_classes)
    num_shared = answer_counts.sum(axis=1)
    by_chance = np.sum(answer_counts * others_answers, axis=1) / np.maximum(num_shared, 1)
    return np.asarray((agreement - by_chance) / (num_shared + _PRIOR_VOTES))
