"""Replaying sets of votes from one vote an item: planned votes beside the same number for all."""

import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ambigp as ag
from ambigp.diagnostics.plots import panels
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.experiments import tables
from ambigp.experiments.data.vote_sets import VoteSet, vote_sets
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Row, Run

_PANEL = 3  # the votes an item whose accuracy is to be reached
_COLUMNS = 5  # of the plot


@dataclass(frozen=True)
class Settings:
    """Each item starts with one of its votes, drawn at random. Gold labels only score.

    A plan may ask for any vote that the set holds. "Even" gives each item a second vote at random,
    and then a third. The quizzes are left out, since they have too few items.

    Attributes:
        round_size: The votes in a planned round, as a share of the items.
        rounds: How many are played.
        checked: The round after which the summary compares, and up to which it is forecast.
    """

    round_size: float = 0.22
    rounds: int = 9
    checked: int = 5
    repeats: int = 4
    seed: int = 0


QUICK = Settings(round_size=0.5, rounds=2, checked=2, repeats=1)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each set and seed, which replays both ways of collecting votes."""
    return [
        Run({"set": name, "seed": seed}, _replay, (vote_set, settings, seed))
        for name, vote_set in vote_sets(data).items()
        if not name.startswith("quiz")
        for seed in range(settings.seed, settings.seed + settings.repeats)
    ]


def report(results: Results) -> Report:
    """Accuracies are in per cent, and votes are for each item.

    `planned` and `forecast` are those after the checked round, which makes `votes`. `saved` is the
    share of three votes an item that is left when the planned curve rises to theirs for good.
    """
    scores, by = ["votes", "accuracy", "forecast"], ["method", "round", "seed"]
    overall = results.table.groupby(by, sort=False)[[*scores, "converged"]].mean().reset_index()
    rows = pd.concat([results.table, overall.assign(set="Mean")])
    curves = tables.means(rows, ["set", "method", "round"], scores)
    summary = {}
    for name, set_curves in curves.groupby("set", sort=False):
        even, planned = (set_curves.xs(method, level="method") for method in ("even", "planned"))
        goal, checked = even.iloc[-1], planned.dropna(subset="forecast").iloc[-1]
        summary[name] = {
            "one_vote": even["accuracy"].iloc[0],
            "three_votes": goal["accuracy"],
            "three_votes_se": goal["accuracy_se"],
            "votes": checked["votes"],
            "planned": checked["accuracy"],
            "planned_se": checked["accuracy_se"],
            "forecast": checked["forecast"],
            "saved": 1 - _votes_to_reach(planned, goal["accuracy"]) / goal["votes"],
        }
    table = pd.DataFrame(summary).T.rename_axis("set")
    return {"summary.csv": table, "curves.csv": curves, "planning.png": _plot(curves.reset_index())}


def _votes_to_reach(curve: pd.DataFrame, accuracy: float) -> float:
    """The votes an item from which a `curve` stays at that `accuracy`; NaN if it ends below."""
    least_from_here = curve["accuracy"][::-1].cummin()[::-1].to_numpy()
    if not (reached := least_from_here >= accuracy).any():
        return np.nan
    around = curve.iloc[max(reached.argmax() - 1, 0) : reached.argmax() + 1]
    return float(np.interp(accuracy, around["accuracy"], around["votes"]))


def _plot(curves: pd.DataFrame) -> Figure:
    """Each set's accuracy by votes an item, with a dotted line at that of three votes for all."""
    sets = curves.groupby("set", sort=False)
    num_rows = math.ceil(len(sets) / _COLUMNS)
    with panels(num_rows, min(len(sets), _COLUMNS), 2.3, 2.4) as (figure, grid):
        for axis, (name, set_curves) in zip(grid.flat, sets, strict=False):
            for method, curve in set_curves.groupby("method"):
                x, y, error = curve["votes"], curve["accuracy"], curve["accuracy_se"]
                axis.plot(x, y, "o-", markersize=3, label=method.capitalize())
                axis.fill_between(x, y - error, y + error, alpha=0.15)
                if method == "even":
                    axis.axhline(y.iloc[-1], color="grey", linestyle=":", linewidth=1)
            axis.set_title(name)
        for axis in grid.flat[len(sets) :]:
            axis.remove()
        grid.flat[len(sets) - 1].legend()
        figure.supxlabel("Votes for each item")
        figure.supylabel("Consensus right, %")
    return figure


def _replay(vote_set: VoteSet, settings: Settings, seed: int) -> Outcome:
    """Replay one set, evenly and by plan, with a row for each method and round.

    The `forecast` is the first accuracy, plus what the first plan says that it will gain.
    """
    votes, num_items = vote_set.votes, len(vote_set.gold)
    # Each vote's place, from 1, in a random order of its item's votes.
    turn = pd.Series(np.random.default_rng(seed).random(len(votes.item))).groupby(votes.item).rank()
    offered = pd.MultiIndex.from_arrays(
        [votes.items[votes.item], votes.annotators[votes.annotator]], names=["item", "annotator"]
    )
    rows: list[Row] = []

    def scored(is_cast: NDArray[np.bool_], method: str, step: int) -> Audit:
        """Aggregate the votes that `is_cast` [V] marks, and add their scores to `rows`."""
        columns = {name: getattr(votes, name)[is_cast] for name in ("item", "annotator", "label")}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "votes: ")
            audit = ag.aggregate(replace(votes, **columns), ordered=False, progress=False)
        is_right = audit.probabilities.to_numpy().argmax(axis=1) == vote_set.gold
        scores = {
            "votes": is_cast.sum() / num_items,
            "accuracy": 100 * is_right[vote_set.gold >= 0].mean(),
        }
        rows.append({"method": method, "round": step, **scores, "forecast": np.nan})
        return audit

    for step in range(_PANEL):
        scored(turn.to_numpy() <= step + 1, "even", step)
    is_cast, size = turn.to_numpy() == 1, round(settings.round_size * num_items)
    for step in range(settings.rounds + 1):
        audit = scored(is_cast, "planned", step)
        rounds = settings.checked if step == 0 else 1
        next_round = audit.plan(size, among=offered.to_frame(index=False), rounds=rounds)
        if step == 0:
            gains = 100 * next_round.forecast["errors_removed"] / num_items
        if step <= settings.checked:
            rows[-1]["forecast"] = rows[0]["accuracy"] + gains[step]
        is_cast |= offered.isin(next_round.requests.set_index("annotator", append=True).index)
    return Outcome(rows)
