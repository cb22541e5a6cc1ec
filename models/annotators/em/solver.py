"""The mode of the posterior of `Annotators`, by expectation-maximisation [1].

References:
    [1] Dempster, Laird and Rubin. Maximum likelihood from incomplete data via the EM algorithm.
        JRSS B 39(1), 1977.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ambigp.arrays import Floats
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.em.expectation import EStep
from ambigp.models.annotators.em.link import link_mode, mean_link
from ambigp.models.annotators.em.maximisation import (
    log_student,
    normalised,
    state_sites,
    table_sites,
)
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.truth import Link

TOLERANCE = 1e-5
MOST_ROUNDS = 500
_FIRST_STEPS = 4  # of the tables, towards the counts that they start from


class Mode(NamedTuple):
    """The values of all `sites`, the `log_posterior` less a constant, and how the search ended."""

    sites: dict[str, Floats]
    log_posterior: float
    rounds: int
    converged: bool


def find_mode(
    expectation: EStep,
    tol: float = TOLERANCE,
    max_rounds: int = MOST_ROUNDS,
    after_round: Callable[[], None] = lambda: None,
) -> Mode:
    """The highest of the modes that EM reaches from each of `first_readings`.

    Args:
        expectation: The E step of a model on its data.
        tol: EM stops when a round gains less than this, in nats for each vote.
        max_rounds: The most rounds from each start.
        after_round: Called to report progress.
    """
    modes = [
        _climb(expectation, first_sites(expectation, readings), tol, max_rounds, after_round)
        for readings in first_readings(expectation.model, expectation.ballots)
    ]
    return max(modes, key=lambda mode: mode.log_posterior)


def first_readings(model: Annotators, ballots: Ballots) -> list[Floats | None]:
    """For each start, the readings [N, K] against which the tables are first counted.

    The first is each item's shares of votes. Others go by the features alone, or by the gold labels
    alone, which finds the truth when most of the crowd is against it.

    Tags have one start, None, which leaves the tables at their anchor. What is expected of a tag
    may be its mere rate, and from there EM would stall at tables by which the votes say nothing.
    """
    if model.tag_rates is not None:
        return [None]
    num_classes = len(model.coincidences)
    counts = ballots.counts(num_classes).toarray()
    starts: list[Floats | None] = [counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)]
    if ballots.expected is not None:
        starts.append(normalised(ballots.expected + 1e-9))
    if ballots.gold is not None:
        starts.append((ballots.gold[:, None] == np.arange(num_classes)).astype(float))
    return starts


def first_sites(expectation: EStep, readings: Floats | None) -> dict[str, Floats]:
    """The values of all sites from which EM starts.

    The tables take a few steps towards the counts that they would have if people perceived the
    items as in `readings` [N, K]; with None they stay at their anchor. The other sites start at
    their priors' means, except that any base rates also count the `readings`.
    """
    model, tables = expectation.model, expectation.tables
    sites = {name: np.zeros(effect.shape) for name, effect in tables.effects.items()}
    concentrations = model.concentrations(expectation.ballots)
    if readings is not None:
        counts = expectation.counts_if(readings)
        for _ in range(_FIRST_STEPS):
            sites = table_sites(counts, tables, sites)
        if "base_rates" in concentrations:
            concentrations["base_rates"] += expectation.weight @ readings
    sites |= {name: normalised(prior) for name, prior in concentrations.items()}
    return sites | mean_link(model.link_prior)._asdict()


def _climb(
    expectation: EStep,
    sites: dict[str, Floats],
    tol: float,
    max_rounds: int,
    after_round: Callable[[], None],
) -> Mode:
    """Alternate E and M steps from `sites`; the other arguments are as for `find_mode`."""
    model, tables, states = expectation.model, expectation.tables, expectation.states
    concentrations, link_prior = model.concentrations(expectation.ballots), model.link_prior
    least_gain, previous = tol * expectation.weight[expectation.ballots.item].sum(), -np.inf
    for rounds in range(max_rounds + 1):
        counts = expectation.counts(sites)
        log_posterior = counts.log_likelihood
        log_posterior += sum(log_student(sites[name]).sum() for name in tables.effects)
        log_posterior += _log_dirichlets(sites, concentrations | link_prior._asdict())
        converged = bool(log_posterior - previous < least_gain)
        if converged or rounds == max_rounds:
            break
        previous = log_posterior
        sites = (
            table_sites(counts.tables, tables, sites)
            | state_sites(counts, states, concentrations)
            | link_mode(counts.gold, Link.at(sites), link_prior)._asdict()
        )
        after_round()
    return Mode(sites, log_posterior, rounds, converged)


def _log_dirichlets(sites: dict[str, Floats], concentrations: dict[str, Floats]) -> float:
    """The log density of the Dirichlets and Betas on the unconstrained scale, less a constant."""
    total = 0.0
    for name, concentration in concentrations.items():
        shares = sites[name] if np.ndim(sites[name]) else np.array([sites[name], 1 - sites[name]])
        total += np.sum(concentration * np.log(shares))
    return float(total)
