"""`EM`, the quick inference method for the model `Annotators`."""

import dataclasses

import numpy as np

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.method import Method, Result
from ambigp.inference.posterior import Draws
from ambigp.inference.runtime import progress
from ambigp.inference.trace.call import Call
from ambigp.inference.trace.problem import Problem
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.em.expectation import EStep
from ambigp.models.annotators.em.link import link_draws
from ambigp.models.annotators.em.solver import MOST_ROUNDS, TOLERANCE, find_mode, first_readings
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.truth import Link


class EM(Method):
    """Expectation-maximisation for `Annotators`, which takes a second where NUTS takes minutes.

    The tables and the items' ambiguity are set to their posterior mode. The three sites of the
    `Link` from readings to true classes, which even many votes leave uncertain, are then drawn
    given that mode.

    Args:
        tol: Stop when a round gains less than this, in nats for each vote.
        max_rounds: The most rounds.
        num_draws: The number of draws of those three sites.

    Example:
        >>> import numpy as np
        >>> import ambigp as ag
        >>> votes = np.array([[0, 0, 1]] * 10 + [[1, 1, 1]] * 10)
        >>> item, annotator = np.indices(votes.shape).reshape(2, -1)
        >>> ag.fit(ag.Annotators(), item, annotator, votes.ravel(), method=ag.EM()).converged
        True
    """

    _: dataclasses.KW_ONLY
    tol: float = TOLERANCE
    max_rounds: int = MOST_ROUNDS
    num_draws: int = 400

    def __post_init__(self) -> None:
        self._require_at_least(tol=0, max_rounds=1, num_draws=1)

    def run(self, problem: Problem, seed: int) -> Result:
        raise UnsupportedModelError("EM fits only the model Annotators; leave the method out")

    def run_untraced(self, call: Call, seed: int) -> Result | None:
        if not isinstance(call.model, Annotators):
            return None
        return self.solve(call.model, Ballots(**call.kwargs), seed)

    def solve(self, model: Annotators, ballots: Ballots, seed: int) -> Result:
        """The posterior of a completed `model`, given its checked data."""
        expectation = EStep(model, ballots)
        most_rounds = self.max_rounds * len(first_readings(model, ballots))
        with progress.task("Weighing the annotators", most_rounds, at_most=True) as advance:
            mode = find_mode(expectation, self.tol, self.max_rounds, lambda: advance(1, ""))

        gold = np.full(ballots.num_items, -1) if ballots.gold is None else ballots.gold
        checked = np.flatnonzero(gold >= 0)
        if len(checked):
            main, shares = (array[checked] for array in expectation.readings(mode.sites))
        else:
            main = shares = np.zeros((0, len(model.coincidences)))
        link = link_draws(
            main,
            shares,
            gold[checked],
            expectation.weight[checked],
            model.link_prior,
            self.num_draws,
            np.random.default_rng(seed),
            from_slips=model.tag_rates is not None,
        )
        unfinished = f"the posterior was still rising after {mode.rounds} rounds"
        return Result(
            posterior=Draws({name: draws[None] for name, draws in link._asdict().items()}, {}),
            fixed={name: value for name, value in mode.sites.items() if name not in Link._fields},
            log_evidence=None,
            cavities={},
            failures=() if mode.converged else (unfinished,),
            stats={"rounds": mode.rounds},
        )
