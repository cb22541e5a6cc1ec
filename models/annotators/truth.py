"""From what people perceive in an item to its true class.

Votes, however many, tell only what a large panel would perceive. The truth is modelled as one more
annotator, and a very good one. It takes the item's main reading; or, with the chance `open_share`,
it perceives a reading as anyone does. It reports that reading; or, with the chance `slip_rate`, it
answers through the table `slips`:

    p(reading | state) = (1 - open_share) · main + open_share · shares,
    p(truth | reading) = (1 - slip_rate) · I + slip_rate · slips.

Where items have features, what those expect may be a part of `shares`: see `with_features`.

Before any gold is seen, a row of `slips` is expected to be like the other votes that a vote for
that class meets. So a mistake that people often make alone is one that they sometimes all make. And
the nearer their agreement is to chance, the higher `slip_rate` is expected to be. Only gold labels
inform these three sites.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from ambigp.arrays import Floats
from ambigp.models.annotators.coincidences import kappa
from ambigp.models.annotators.priors import CrowdPrior
from ambigp.models.base.model import SiteValues

_OPEN_SHARE = np.array([1.0, 1.0])  # a uniform Beta
_PRIOR_ITEMS = 2.0  # imagined items of each class with two typical votes, beside the real ones
_SLIP_AT_CHANCE = 0.9  # the expected `slip_rate` of a crowd that agrees by chance alone
_STEEPNESS = 10  # puts the expected rate halfway to that at a kappa of 0.07
_ANY_CLASS = 0.02  # the share of the slips that no coincidence of votes foretells


class Link(NamedTuple):
    """The three sites that tie the truth to the readings. Each may have a leading axis of draws.

    Attributes:
        open_share: The chance that the truth takes a reading *afresh*, as one more person would
            perceive it, and not the main reading.
        slip_rate: The chance that it then answers through `slips`, and not with that reading.
        slips: [K, K] p(truth | reading), given a slip.
    """

    open_share: Any
    slip_rate: Any
    slips: Any

    @classmethod
    def at(cls, sites: SiteValues) -> Self:
        """The link among the values of all sites."""
        return cls(*(sites[name] for name in cls._fields))

    @property
    def table(self) -> Any:
        """p(truth | the reading that it took), as [..., K, K]."""
        rate = self.slip_rate[..., None, None]
        return (1 - rate) * np.eye(self.slips.shape[-1]) + rate * self.slips

    def truth[A: (Array, Floats)](self, main: A, shares: A) -> A:
        """p(truth) [N, K] at one draw, from the main reading [N, K] and the shares [N, K]."""
        reading = (1 - self.open_share) * main + self.open_share * shares
        truth: A = reading @ self.table
        return truth

    def mean_truth(self, main: Floats, shares: Floats) -> Floats:
        """p(truth) [N, K] as in `truth`, averaged over the link's leading axis of draws."""
        tables, is_open = self.table, self.open_share[:, None, None]
        from_main, from_shares = ((1 - is_open) * tables).mean(0), (is_open * tables).mean(0)
        return np.asarray(main @ from_main + shares @ from_shares)


def with_features(shares: Any, expected: Floats | None, prior: CrowdPrior) -> Any:
    """The chances [N, K] of the reading that the truth takes, when it takes one afresh.

    They are the `shares` [N, K] of people who perceive each class, mixed with what is `expected`
    [N, K] from the features, if there are any; `prior.from_features` is the weight of those. So
    where the features doubt what everyone voted for, the crowd is likelier to be wrong.
    """
    if expected is None:
        return shares
    total = shares.sum(axis=-1, keepdims=True)  # which is not 1 where `shares` are weighted
    expected = expected / expected.sum(axis=-1, keepdims=True)
    return (1 - prior.from_features) * shares + prior.from_features * total * expected


class LinkPrior(NamedTuple):
    """The concentrations of the priors on the three sites of a `Link`.

    Attributes:
        open_share, slip_rate: [2] each, a Beta's concentrations for the event and against it.
        slips: [K, K] a Dirichlet's concentrations for each row of the table.
    """

    open_share: Floats
    slip_rate: Floats
    slips: Floats

    @classmethod
    def of(cls, prior: CrowdPrior, coincidences: Floats, anchor_table: Floats) -> Self:
        """The prior for a crowd.

        Args:
            prior: Its constants.
            coincidences: [K, K] how often two votes on one item are for each two classes.
            anchor_table: [K, K] a typical annotator's table, which stands in for pairs of votes
                where there are few.
        """
        typical_pairs = anchor_table @ anchor_table
        pairs = coincidences + _PRIOR_ITEMS * typical_pairs
        other_vote_shares = pairs / pairs.sum(axis=1, keepdims=True)
        slips = (1 - _ANY_CLASS) * other_vote_shares + _ANY_CLASS / len(pairs)

        agreement = kappa(coincidences + typical_pairs / typical_pairs.sum())
        nearness_to_chance = (1 - max(agreement, 0)) ** _STEEPNESS
        rate = prior.slip_rate + (_SLIP_AT_CHANCE - prior.slip_rate) * nearness_to_chance
        slip_rate = prior.slip_rate_strength * np.array([rate, 1 - rate])
        return cls(_OPEN_SHARE, slip_rate, prior.slip_table_strength * slips)
