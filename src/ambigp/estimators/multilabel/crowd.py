"""The model of annotators, fitted to the ticks on all tags at once."""

import numpy as np
from scipy.special import logit

from ambigp.arrays import Flags, Floats
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.estimators.crowd.audit.crowd import CORRECTIONS, Crowd, group_codes, with_gold_on
from ambigp.estimators.multilabel.data import TagData
from ambigp.inference.method import Method
from ambigp.io.reviews import RANDOM
from ambigp.models.annotators.coincidences import attention
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.priors import CrowdPrior

# A slip would be as likely for every tag, and would swamp a rare one. So where everyone is wrong,
# the truth follows that tag's rate instead.
_PRIOR = CrowdPrior(accuracy=0.9, slip_rate=0.02, from_features=0.2)
_LEAST_SAY = 0.01  # of an inattentive annotator in the first rates, beside the most attentive
_MOST_PASSES = 4
_SETTLED = 0.2  # the largest move of a tag's log odds at which the rates have settled


def fit_crowd(data: TagData, method: Method | None = None, seed: int = 0) -> Crowd:
    """Fit the model to the votes alone. `method` and `seed` are as for `CrowdPosterior.fitted`.

    The prior depends on each tag's rate. That starts at the tag's share of the attentive
    annotators' votes, and is set to its share of the readings after each fit.
    """
    rates = _first_rates(data)
    for _ in range(_MOST_PASSES):
        crowd = _fitted(data, rates, rates, None, seed)
        previous_rates, rates = rates, _shares(readings(crowd), data.item_weight)
        if np.abs(logit(rates) - logit(previous_rates)).max() < _SETTLED:
            break
    return crowd if method is None else _fitted(data, previous_rates, previous_rates, method, seed)


def refit_crowd(
    data: TagData, crowd: Crowd, expected: Floats, method: Method | None = None, seed: int = 0
) -> Crowd:
    """Fit the model of annotators again, now with the features as a prior on each item's tags.

    Args:
        data: The votes.
        crowd: The fit to the votes alone, whose rates of the tags are kept.
        expected: [N, T] each tag's probability from an item's features, without its own votes.
        method, seed: As for `CrowdPosterior.fitted`.
    """
    rates = crowd.posterior.model.tag_rates
    assert rates is not None
    return _fitted(data, rates, expected, method, seed)


def _fitted(
    data: TagData, rates: Floats, expected: Floats, method: Method | None, seed: int
) -> Crowd:
    """Fit the model of annotators to the ticks, with the tags' `rates` [T] held fixed.

    `expected`, [T] or [N, T], is the prior probability that an item has each tag.
    """
    ticks, num_tags = data.ticks(), len(data.tags)
    present = np.broadcast_to(expected, (len(data.sets.X), num_tags)).ravel()
    ballots = ticks.ballots()._replace(
        context=ticks.votes.item % num_tags, expected=np.column_stack([1 - present, present])
    )
    model = Annotators(
        prior=_PRIOR, groups=group_codes(ticks), anonymous=ticks.anonymous, tag_rates=rates
    )
    gold_calibrates = np.repeat(_gold_that_calibrates(data), num_tags)
    posterior = CrowdPosterior.fitted(model, with_gold_on(ballots, gold_calibrates), method, seed)
    return Crowd(ballots, posterior, posterior.truth(ballots), gold_calibrates)


def readings(crowd: Crowd) -> Floats:
    """The probability [N, T] that a large panel would give each item each tag; or its gold."""
    present, gold = crowd.truth.mean_readings.main[:, 1], crowd.ballots.gold
    if gold is not None:
        present = np.where(gold >= 0, gold, present)
    return present.reshape(-1, crowd.posterior.model.num_tags)


def _first_rates(data: TagData) -> Floats:
    """Each tag's share [T] of the votes, in which a spammer's have next to no weight."""
    votes = data.sets.votes
    weight = attention(data.ticks().ballots(), 2)[data.sets.voters()]
    weight += _LEAST_SAY * (weight.max() or 1)
    weight = weight / weight.mean() * data.item_weight[votes.item]
    return _shares(data.membership[votes.label], weight)


def _shares(present: Floats | Flags, weight: Floats) -> Floats:
    """Each tag's share [T] of the n rows of `present` [n, T], which have a `weight` [n].

    One more row of halves keeps every share away from 0 and 1.
    """
    return np.asarray((weight @ present + 0.5) / (weight.sum() + 1))


def _gold_that_calibrates(data: TagData) -> Flags:
    """Which items [N] have gold that was not picked because the votes seemed wrong.

    Gold with no record of its picking is taken to be corrections if it nearly always contradicts
    the majority on some tag.
    """
    sets = data.sets
    at_random, unrecorded = sets.gold_picked(RANDOM), sets.gold_picked("")
    checked = unrecorded & (data.num_votes > 0)
    if sets.gold is None or not checked.any():
        return at_random
    contradicted = data.contradicts_majority(data.membership[sets.gold])[checked]
    return at_random if contradicted.mean() > CORRECTIONS else at_random | unrecorded
