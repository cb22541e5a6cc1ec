"""The posterior of the model `Annotators`, and the true classes that follow from it."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr, softmax

from ambigp.arrays import Codes, Floats
from ambigp.estimators.annotators.method import EM
from ambigp.inference.fitting import fit
from ambigp.inference.mcmc.method import MCMC
from ambigp.inference.method import Method
from ambigp.inference.posterior import Draws
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.em.expectation import EStep, Readings
from ambigp.models.annotators.em.link import categorical, link_draws
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.truth import Link

_MOST_LINK_DRAWS = 400
_MOST_TABLE_DRAWS = 40  # each costs a pass over the votes
_LEAST_PROBABILITY = 1e-300
_ITEMS_AT_ONCE = 1000  # of which each has a table [K, K]


class Truth(NamedTuple):
    """The posterior of N items' true classes.

    Attributes:
        readings: What the votes say of each item, at each draw of the tables.
        link: Draws of the sites that tie the truth to the readings.
        gold: [N] the classes that are known, with -1 for the others; or None.
    """

    readings: list[Readings]
    link: Link
    gold: Codes | None = None

    @classmethod
    def independent(cls, probabilities: Floats, gold: Codes | None = None) -> Self:
        """A `Truth` whose items are independent, and have these `probabilities` [N, K]."""
        zeros, identity = np.zeros(_MOST_LINK_DRAWS), np.eye(probabilities.shape[1])
        link = Link(zeros, zeros, np.broadcast_to(identity, (len(zeros), *identity.shape)))
        return cls([Readings(probabilities, probabilities)], link, gold)

    @property
    def mean_readings(self) -> Readings:
        """The readings, averaged over the draws of the tables."""
        return Readings(*np.mean(self.readings, axis=0))

    @property
    def probabilities(self) -> Floats:
        """p(true class) [N, K], which is certain where there is gold."""
        probabilities = self.link.mean_truth(*self.mean_readings)
        if self.gold is not None:
            checked = self.gold >= 0
            probabilities[checked] = np.eye(probabilities.shape[1])[self.gold[checked]]
        return probabilities

    def draws(self, rng: np.random.Generator) -> Iterator[Codes]:
        """Joint draws [N] of all items' true classes, one for each draw of the link."""
        num_draws = len(self.link.slip_rate)
        for index in range(num_draws):
            link = Link(*(site[index] for site in self.link))
            readings = self.readings[index * len(self.readings) // num_draws]
            classes = categorical(link.truth(*readings), rng)
            yield classes if self.gold is None else np.where(self.gold >= 0, self.gold, classes)


class CrowdPosterior(NamedTuple):
    """A fitted `Annotators`. It holds no votes, and can judge new ones by the same annotators.

    Attributes:
        model: The completed model.
        sites: The tables and the items' ambiguity: their mode from `EM`, or some draws from MCMC.
        link: Draws of the sites that tie the truth to the readings.
        failures: In plain words, each way in which the method did not converge.
    """

    model: Annotators
    sites: tuple[dict[str, Floats], ...]
    link: Link
    failures: tuple[str, ...] = ()

    @classmethod
    def fitted(
        cls, model: Annotators, ballots: Ballots, method: Method | None = None, seed: int = 0
    ) -> Self:
        """Fit `model` to `ballots`.

        Args:
            model: The model of annotators, which is completed from the data here.
            ballots: The votes, and what else is known of their items.
            method: Any `MCMC` means NUTS, as there are no Gaussian sites for elliptical slice
                sampling. An `EM` is used as given. Anything else means the default `EM`, as there
                is no latent GP for the Gaussian methods.
            seed: Seeds the draws.
        """
        model = model.completed(ballots)
        if isinstance(method, MCMC):
            nuts = method if method.sampler == "nuts" else MCMC("nuts")
            result = fit(model, **ballots.arguments(), method=nuts, seed=seed).result
        else:
            result = (method if isinstance(method, EM) else EM()).solve(model, ballots, seed)
        assert isinstance(result.posterior, Draws)
        if "slips" in result.posterior.values:
            link = Link.at(result.posterior.thinned(_MOST_LINK_DRAWS))
        else:  # without gold nothing depends on the link, so NUTS leaves it at its prior
            link = _prior_link(model, seed)
        if result.fixed:
            return cls(model, (result.fixed,), link, result.failures)
        draws = result.posterior.thinned(_MOST_TABLE_DRAWS)
        names = [name for name in model.priors(ballots) if name not in Link._fields]
        sites = tuple(
            {name: np.asarray(draws[name][index]) for name in names}
            for index in range(len(draws["skill"]))
        )
        return cls(model, sites, link, result.failures)

    def truth(self, ballots: Ballots) -> Truth:
        """The true classes of the items of `ballots`."""
        expectation = EStep(self.model, ballots)
        return Truth([expectation.readings(sites) for sites in self.sites], self.link, ballots.gold)

    def evidence(self, ballots: Ballots) -> Floats:
        """log p(an item's votes | its main reading) as [N, K], less a constant for each item.

        A model of the items, such as a CRF, multiplies its own probabilities by this. What it then
        expects of each item without that item's votes goes to `truth`, as `ballots.expected`.
        """
        uniform = np.ones((ballots.num_items, len(self.model.coincidences)))
        main = self.truth(ballots._replace(expected=uniform)).mean_readings.main
        return np.asarray(np.log(np.maximum(main, _LEAST_PROBABILITY)))

    def vote_values(self, ballots: Ballots) -> Floats:
        """What one more vote, by a typical annotator, would tell of each true class [N], in bits.

        That is the mutual information H(truth) + H(vote) - H(truth, vote). It is small for an item
        that many votes have shown to be ambiguous, though its class stays in doubt.
        """
        expectation, states = EStep(self.model, ballots), self.model.states
        truth_by_state = self.link.mean_truth(states.main_one_hot, states.shares)
        num_votes = np.bincount(ballots.annotator, minlength=expectation.shape[0])
        nats = np.zeros(ballots.num_items)
        for sites in self.sites:
            tables = softmax(expectation.tables.logits(sites), axis=-1).mean(axis=1)
            vote_by_state = states.perceived @ np.average(tables, axis=0, weights=num_votes)
            joint_by_state = np.einsum("sk,sl->skl", truth_by_state, vote_by_state)
            joint_by_state = joint_by_state.reshape(len(joint_by_state), -1)
            nats += np.concatenate(
                [
                    _entropy(rows @ truth_by_state)
                    + _entropy(rows @ vote_by_state)
                    - _entropy(rows @ joint_by_state)
                    for block in expectation.posteriors(sites)
                    for rows in np.array_split(block, 1 + len(block) // _ITEMS_AT_ONCE)
                ]
            )
        bits = np.maximum(nats, 0) / (len(self.sites) * np.log(2))
        return np.asarray(bits if ballots.gold is None else np.where(ballots.gold >= 0, 0.0, bits))


def _prior_link(model: Annotators, seed: int) -> Link:
    """Draws of the link from its prior, which is its posterior given no gold labels."""
    no_readings, no_gold = np.zeros((0, len(model.coincidences))), np.zeros(0, np.intp)
    prior, rng = model.link_prior, np.random.default_rng(seed)
    return link_draws(no_readings, no_readings, no_gold, np.zeros(0), prior, _MOST_LINK_DRAWS, rng)


def _entropy(probabilities: Floats) -> Floats:
    """The entropy of each row of `probabilities`, in nats."""
    return np.asarray(entr(probabilities).sum(axis=1))
