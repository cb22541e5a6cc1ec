"""A classifier's votes, as the model of annotators takes them, and its posterior given them."""

from typing import NamedTuple, Self

import numpy as np

from ambigp.arrays import Codes, Flags, Floats
from ambigp.estimators.annotators.posterior import CrowdPosterior, Truth
from ambigp.estimators.crowd.data import CrowdData, leaders
from ambigp.inference.method import Method
from ambigp.io.reviews import RANDOM
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.priors import CrowdPrior

CORRECTIONS = 0.8
"""Gold that contradicts the majority more often than this may have been picked for doing so."""

_TRUSTWORTHY = 0.7  # the least agreement with the consensus, of an annotator who bears it out
_FEWEST_VOTES = 10
_PRIOR = CrowdPrior(from_features=0.2)


class Crowd(NamedTuple):
    """The model of annotators, fitted to some votes.

    Attributes:
        ballots: The votes, with all their gold labels.
        posterior: The model's posterior.
        truth: The posterior of the items' true classes.
        calibrating: [N] which items' gold labels the model was fitted to. The others were picked as
            suspects, and hold for their own items alone.
    """

    ballots: Ballots
    posterior: CrowdPosterior
    truth: Truth
    calibrating: Flags

    @classmethod
    def fitted(
        cls,
        data: CrowdData,
        *,
        ordered: bool = False,
        expected: Floats | None = None,
        method: Method | None = None,
        seed: int = 0,
    ) -> Self:
        """Fit the model to `data`.

        Args:
            data: The votes, and whatever else is known but the features.
            ordered: Whether their classes are the rising levels of a scale.
            expected: [N, K] what the features say of each item, without its own votes.
            method, seed: As for `CrowdPosterior.fitted`.
        """
        ballots = data.ballots()._replace(expected=expected)
        model = Annotators(
            prior=_PRIOR,
            pooled=False if ordered else None,  # a shared table could slide the whole scale
            ordered=ordered,
            groups=group_codes(data),
            anonymous=data.anonymous,
            num_classes=len(data.votes.classes),
        )
        calibrating, unrecorded = data.gold_picked(RANDOM), data.gold_picked("")
        if not _are_corrections(model, with_gold_on(ballots, unrecorded)):
            calibrating |= unrecorded
        posterior = CrowdPosterior.fitted(model, with_gold_on(ballots, calibrating), method, seed)
        return cls(ballots, posterior, posterior.truth(ballots), calibrating)


def with_gold_on(ballots: Ballots, has_gold: Flags) -> Ballots:
    """The `ballots` with gold labels only on the items that `has_gold` [N] marks."""
    if ballots.gold is None or not has_gold.any():
        return ballots._replace(gold=None)
    return ballots._replace(gold=np.where(has_gold, ballots.gold, -1))


def group_codes(data: CrowdData) -> Codes:
    """Each voter's group [A], with -1 for none. One who is alone in a group errs alone."""
    codes = np.full(data.num_voters, -1)
    real_groups = [members for members in data.members().values() if len(members) > 1]
    for code, members in enumerate(real_groups):
        codes[members] = code
    return codes


def _are_corrections(model: Annotators, ballots: Ballots) -> bool:
    """Whether gold labels with no record of their picking were picked for the votes being wrong.

    As evidence, such labels would say that the crowd is always wrong. Gold that nearly always
    contradicts the majority is therefore believed only if the votes bear it out: the model then
    finds readings that match the gold, and someone who has been right about them all along.
    """
    if ballots.gold is None:
        return False
    counts = ballots.counts(model.num_classes or 2).toarray()
    checked = np.flatnonzero((ballots.gold >= 0) & counts.any(axis=1))
    gold = ballots.gold[checked]
    if not len(gold) or np.mean(~leaders(counts)[checked, gold]) <= CORRECTIONS:
        return False
    readings = CrowdPosterior.fitted(model, ballots).truth(ballots).mean_readings.main.argmax(1)
    num_votes = np.bincount(ballots.annotator)
    num_agreeing = np.bincount(ballots.annotator, readings[ballots.item] == ballots.answer)
    trustworthy = (num_votes >= _FEWEST_VOTES) & (num_agreeing >= _TRUSTWORTHY * num_votes)
    return not (np.mean(readings[checked] == gold) > CORRECTIONS and trustworthy.any())
