"""The plan for the next round of votes, as users ask for it and read it."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ambigp.arrays import Codes
from ambigp.estimators.annotators import planning
from ambigp.estimators.annotators.planning import Beliefs, Roster
from ambigp.estimators.crowd.audit.crowd import Crowd
from ambigp.inference.runtime.progress import task
from ambigp.io.messages import listing, plural, printable, quote
from ambigp.io.votes.items import positions

_SIMULATED_VOTES = 500  # in each round, over all the forecast's simulations
_MOST_SIMULATIONS = 20
_MOST_NAMED = 5  # annotators in the summary
_FEWEST_PAIRED = 50  # items with two votes, for a forecast that says something of this crowd
_WHEN_TO_STOP = (
    "Stop when the rounds remove too few errors for their cost. Some errors are shared by "
    "everyone, and only gold labels find those."
)
_TOO_EARLY = (
    "Few items have two votes, so these figures are mostly taken from other crowds. Gather this "
    "round before you decide whether to stop."
)


@dataclass(frozen=True, repr=False)
class Plan:
    """Which items to send back and to whom, and what further votes should gain.

    An error is an item whose consensus is wrong or, for several tags, one wrong tag of an item.

    Attributes:
        requests: A row for each vote to ask for, the most useful first, indexed by item: its
            `rank`; the `annotator` to ask, which is missing for anyone who has not yet voted on any
            item; the item's `consensus` and its `probability`; what the vote would tell, as
            `vote_value` in bits; and the errors that it alone should remove, `errors_removed`.
        forecast: A row for each round, from 0 for now, if each is planned after the last is
            answered: the further `votes` up to then, the `errors_removed` by them, the
            `errors_left`, and `per_100_votes`, the errors that this round removes for its cost.
        advice: How to read the forecast.

    Example:
        >>> import ambigp as ag
        >>> wide = [["cat", "cat", None]] * 4 + [["dog", "dog", "dog"]] * 4 + [["cat", "dog", None]]
        >>> ag.aggregate(wide).plan(1, rounds=1).requests.index.tolist()
        [8]
    """

    requests: pd.DataFrame
    forecast: pd.DataFrame
    advice: str

    def summary(self) -> str:
        """A few lines on whom to ask, and the forecast."""
        errors = (
            f"About {self.forecast['errors_left'].iloc[0]:,.0f} errors remain in the consensus."
        )
        if not len(self.requests):
            return f"{errors} Nobody who may be asked has a vote to give that would help."
        loads = self.requests["annotator"].astype(object).fillna("anyone new").value_counts()
        asked = [
            f"{f'annotator {name}' if str(name).isdecimal() else name} for {count:,}"
            for name, count in loads.iloc[:_MOST_NAMED].items()
        ]
        if len(unlisted := loads.iloc[_MOST_NAMED:]):
            asked.append(f"{plural(len(unlisted), 'other')} for {unlisted.sum():,}")
        table = self.forecast[1:].reset_index().to_string(index=False, float_format="{:.1f}".format)
        return printable(
            f"{errors} This round has {plural(len(self.requests), 'vote')}: ask {', '.join(asked)}."
            f"\n\nWith a new plan after each round:\n{table}\n\n{self.advice}"
        )

    def __repr__(self) -> str:
        return self.summary()


class Planner(NamedTuple):
    """What an audit keeps in order to plan: its fitted `crowd`, and the annotators' `names` [A]."""

    crowd: Crowd
    names: pd.Index

    def plan(
        self,
        items: pd.DataFrame,
        size: int,
        annotators: Collection[Hashable] | None,
        limit: int | None,
        among: pd.DataFrame | None,
        num_rounds: int,
    ) -> Plan:
        """Choose the next round of votes and forecast the later ones, for `Audit.plan`.

        Args:
            items: The audit's table of items, from which the requests copy some columns.
            size, num_rounds: The arguments `n` and `rounds` of `Audit.plan`.
            annotators, limit, among: As for `Audit.plan`.
        """
        numbers = {"n": size, "limit": 1 if limit is None else limit, "rounds": num_rounds}
        for name, number in numbers.items():
            if not (isinstance(number, int | np.integer) and number >= 1):
                raise ValueError(f"{name} must be a whole number from 1, not {number!r}")
        beliefs = Beliefs.of(self.crowd.posterior, self.crowd.ballots)
        roster = self._roster(size, annotators, limit)
        if among is not None:
            roster = roster._replace(offered=self._offered(among, items.index, roster))
        batch = planning.next_batch(beliefs, roster, size)

        last_columns = items.columns[items.columns.get_loc("vote_rank") + 1 :]
        input_columns = last_columns.drop(["gold", "expected"], errors="ignore")  # texts or images
        requested = items.iloc[batch.items]
        columns = {
            "rank": np.arange(1, len(requested) + 1),
            "annotator": pd.Series(self.names, dtype=object).reindex(batch.annotators).to_numpy(),
            **{name: requested[name].to_numpy() for name in ("consensus", "probability")},
            "vote_value": batch.bits,
            "errors_removed": batch.errors_removed,
            **{name: requested[name].to_numpy() for name in input_columns},
        }
        num_paired = np.sum(items["votes"] > 1)
        advice = _WHEN_TO_STOP if num_paired >= min(_FEWEST_PAIRED, len(items)) else _TOO_EARLY
        forecast = _forecast(beliefs, roster, batch, size, num_rounds)
        return Plan(pd.DataFrame(columns, requested.index), forecast, advice)

    def _roster(
        self, size: int, annotators: Collection[Hashable] | None, limit: int | None
    ) -> Roster:
        """Who may be asked about which item, and how often, in a round of `size` votes."""
        ballots, model = self.crowd.ballots, self.crowd.posterior.model
        num_voters, num_tags = len(model.groups), model.num_tags
        asked = np.arange(len(self.names))
        if annotators is not None:
            asked = self._codes([annotators] if isinstance(annotators, str) else annotators)
        if limit is None:
            most_cast = int(np.bincount(ballots.annotator).max()) // num_tags
            limit = max(most_cast, math.ceil(size / max(len(asked), 1)))
        limits = np.zeros(num_voters + 1)
        limits[asked] = limit
        limits[-1] = np.inf if annotators is None else 0  # the last stands for anyone new

        voices = np.arange(num_voters + 1)
        for group in np.unique(model.groups[model.groups >= 0]):
            members = np.flatnonzero(model.groups == group)
            voices[members] = members[0]
        shape = ballots.num_items // num_tags, len(voices)
        heard = planning.pairs(ballots.item // num_tags, voices[ballots.annotator], shape)
        unsettled = (
            np.ones(shape[0], bool) if ballots.gold is None else ballots.gold[::num_tags] < 0
        )
        return Roster(limits, voices, heard, unsettled)

    def _offered(self, among: pd.DataFrame, items: pd.Index, roster: Roster) -> sparse.csr_array:
        """The table [N, A + 1] that marks the pairs of item and annotator listed in `among`."""
        if not (isinstance(among, pd.DataFrame) and {"item", "annotator"} <= set(among)):
            raise ValueError("among must be a DataFrame with the columns item and annotator")
        rows = positions(pd.Index(among["item"]), items)
        if (rows < 0).any():
            raise ValueError(
                f"among: the audit has no item {quote(among['item'].iloc[rows.argmin()])}"
            )
        return planning.pairs(rows, self._codes(among["annotator"]), roster.heard.shape)

    def _codes(self, annotators: Collection[Hashable]) -> Codes:
        """The positions of the `annotators` in `names`. An unknown name is an error."""
        names = pd.Index(list(annotators))
        if ((codes := positions(names, self.names)) < 0).any():
            known = f"the annotators are {listing(self.names, 20)}"
            raise ValueError(
                f"{quote(names[codes.argmin()])} cast no votes, so nothing is known of them; "
                f"{known if len(self.names) else 'no vote has a name'}"
            )
        return codes


def _forecast(
    beliefs: Beliefs, roster: Roster, first: planning.Batch, size: int, num_rounds: int
) -> pd.DataFrame:
    """`Plan.forecast`. The `first` round's row is exact, and the later ones are simulated."""
    rng = np.random.default_rng(0)
    rounds = np.zeros((num_rounds + 1, 2))  # each round's votes, and the errors that they remove
    rounds[1] = len(first.items), first.errors_removed.sum()
    repeats = min(math.ceil(_SIMULATED_VOTES / max(len(first.items), 1)), _MOST_SIMULATIONS)
    with task("Playing the rounds through", repeats * (num_rounds - 1)) as advance:
        for _ in range(repeats):
            later_rounds = planning.later_batches(beliefs, roster, first, size, rng)
            for row, batch in zip(rounds[2:], later_rounds, strict=False):
                row += len(batch.items) / repeats, batch.errors_removed.sum() / repeats
                advance(1, "")
    votes, removed = rounds.T
    errors = beliefs.errors()[roster.unsettled].sum()
    columns = {
        "votes": votes.cumsum().round().astype(int),
        "errors_removed": removed.cumsum(),
        "errors_left": errors - removed.cumsum(),
        "per_100_votes": 100 * removed / np.where(votes > 0, votes, np.nan),
    }
    return pd.DataFrame(columns).rename_axis("round")
