"""`aggregate` beside the majority, Dawid-Skene and MACE, on votes that have gold labels.

Each set is also fitted under a grid of priors. Its "left out" figures are those of the prior with
the least mean log-loss on the sets that share no items with it.
"""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import ambigp as ag
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.experiments.baselines import aggregation as baselines
from ambigp.experiments.data.vote_sets import VoteSet, judged_sets, many_votes, vote_sets
from ambigp.experiments.isolation import isolated
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Row, Run
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.priors import CrowdPrior

_SCORES = ["accuracy", "log_loss", "gap"]
_FEWEST_ITEMS = 100  # of the larger sets; the others are quizzes
_FEWEST_VOTES = 20  # of an annotator, for their share of right votes to say much
_JUDGES_GOLD = 50  # the gold labels that a set with language models' votes may be given


@dataclass(frozen=True)
class Settings:
    """Each set is aggregated without gold labels, with some, and under each prior of a grid.

    Attributes:
        gold: The numbers of random gold labels that each larger set is given, `repeats` times.
        accuracy, variation, slip_rate: The grid's values of these fields of `CrowdPrior`.
        ambiguous: The grid's values of the expected share of ambiguous items.
        sizes, classes: The numbers of simulated votes and of classes; each pair is timed.
    """

    gold: tuple[int, ...] = (50, 100)
    repeats: int = 5
    accuracy: tuple[float, ...] = (0.9, 0.97)
    variation: tuple[float, ...] = (0.4, 0.55, 0.7)
    ambiguous: tuple[float, ...] = (0.3, 0.5, 0.7)
    slip_rate: tuple[float, ...] = (0.05, 0.1, 0.2, 0.3)
    sizes: tuple[int, ...] = (100_000, 1_000_000)
    classes: tuple[int, ...] = (2, 5, 10)
    seed: int = 0


QUICK = Settings((50,), 1, (0.9, 0.97), (0.55,), (0.5,), (0.2,), (10_000,), (2,))


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """The runs of five parts: "methods", "priors", "gold", "judges" and "speed"."""
    priors = [
        CrowdPrior(
            accuracy,
            variation,
            ambiguity=(1 - ambiguous, 0.6 * ambiguous, 0.4 * ambiguous),
            slip_rate=slip,
        )
        for accuracy, variation, ambiguous, slip in itertools.product(
            settings.accuracy, settings.variation, settings.ambiguous, settings.slip_rate
        )
    ]
    runs, seeds = [], range(settings.seed, settings.seed + settings.repeats)
    for name, vote_set in vote_sets(data).items():
        is_larger = len(vote_set.gold) >= _FEWEST_ITEMS
        labels = {"set": name, "kind": "larger" if is_larger else "quiz"}
        runs.append(Run(labels | {"part": "methods"}, _methods, (vote_set,)))
        runs.append(Run(labels | {"part": "priors"}, _under_priors, (vote_set, priors)))
        for num_gold, seed in itertools.product(settings.gold if is_larger else (), seeds):
            revealed = np.random.default_rng(seed).permutation(vote_set.listed)[:num_gold]
            gold_labels = labels | {"part": "gold", "gold": num_gold, "seed": seed}
            runs.append(Run(gold_labels, _with_gold, (vote_set, revealed)))
    for name, vote_set in judged_sets(data).items():
        runs.append(Run({"set": name, "part": "judges"}, _judges, (vote_set,)))
    for size, classes in itertools.product(settings.sizes, settings.classes):
        timing = _timed, (size, classes, settings.seed)
        runs.append(Run({"part": "speed", "votes": size, "classes": classes}, isolated, timing))
    return runs


def report(results: Results) -> Report:
    """Scores by set (sets.csv), their means by kind of set, and the judges' and speed's rows.

    `gap` is the mean stated probability minus the accuracy. Its means are of absolute values.
    """
    parts = {part: rows.dropna(axis=1, how="all") for part, rows in results.table.groupby("part")}
    by_set = pd.concat([parts["methods"], _left_out(parts["priors"])])
    if "gold" in parts:
        with_gold = parts["gold"].assign(gap=parts["gold"]["gap"].abs())
        means = with_gold.groupby(["kind", "set", "gold"]).mean(numeric_only=True).reset_index()
        method = means["gold"].map("ambigp, {:.0f} gold labels".format)
        by_set = pd.concat([by_set, means.assign(method=method)])
    columns = [*_SCORES, "annotators_held", "busy_annotators_held", "shares_held"]
    summary = by_set.assign(gap=by_set["gap"].abs()).groupby(["kind", "method"], sort=False)
    files: Report = {
        "summary.csv": summary[columns].mean(),
        "sets.csv": by_set.set_index(["set", "method"]).sort_index()[[*columns, "prior"]],
    }
    for part in parts.keys() & {"judges", "speed"}:
        files[f"{part}.csv"] = parts[part].drop(columns="part").reset_index(drop=True)
    return files


def _left_out(table: pd.DataFrame) -> pd.DataFrame:
    """Each set's row under the prior with the least mean log-loss on the other families of sets.

    Larger sets whose names agree up to the first "_", such as CF and CF_amt, are one family. Each
    quiz is a family of its own.
    """
    family = table["set"].where(table["kind"] == "quiz", table["set"].str.split("_").str[0])
    chosen = []
    for name in family.unique():
        best = table[family != name].groupby("prior")["log_loss"].mean().idxmin()
        chosen.append(table[(family == name) & (table["prior"] == best)])
    return pd.concat(chosen).assign(method="ambigp, left out")


def _methods(data: VoteSet) -> Outcome:
    """Score the majority, with ties shared, and Dawid-Skene, MACE and `aggregate`."""
    counts = data.votes.counts()
    leaders = counts == counts.max(axis=1, keepdims=True)
    majority = _scores(leaders / leaders.sum(axis=1, keepdims=True), data.gold)
    return Outcome(
        [
            {"method": "majority", "accuracy": majority["accuracy"]},
            {"method": "Dawid-Skene"} | _scores(baselines.dawid_skene(data.votes), data.gold),
            {"method": "MACE"} | _scores(baselines.mace(data.votes), data.gold),
            {"method": "ambigp"} | _aggregated(data, revealed=data.listed[:0]),
        ]
    )


def _under_priors(data: VoteSet, priors: list[CrowdPrior]) -> Outcome:
    """Score the model of annotators under each of the `priors`, given no gold labels."""
    ballots, rows = Ballots(data.votes.item, data.votes.annotator, data.votes.label), []
    for prior in priors:
        truth = CrowdPosterior.fitted(ag.Annotators(prior=prior), ballots).truth(ballots)
        name = f"{prior.accuracy} {prior.variation} {1 - prior.ambiguity[0]:.2} {prior.slip_rate}"
        rows.append({"prior": name} | _scores(truth.probabilities, data.gold))
    return Outcome(rows)


def _with_gold(data: VoteSet, revealed: NDArray[np.intp]) -> Outcome:
    """Score `aggregate` on the other items, given the gold labels of the rows `revealed`."""
    return Outcome([_aggregated(data, revealed)])


def _judges(data: VoteSet) -> Outcome:
    """Score `aggregate` on people's and language models' votes, under three conditions.

    The models count as independent; or as one group; or as one group, with the first gold labels
    given. Those first items are never scored, so all conditions are scored on the same ones. If
    the classes are numbers, each condition is also run with them as ordered ratings.
    """
    first, none = data.listed[:_JUDGES_GOLD], data.listed[:0]
    orderings = (False, True) if data.votes.classes[0].isdigit() else (False,)
    rows = []
    for ordered in orderings:
        for grouped, revealed in ((False, none), (True, none), (True, first)):
            vote_set = data if grouped else data._replace(groups=None)
            scores = _aggregated(vote_set, revealed, unscored=first, ordered=ordered)
            condition: Row = {"grouped": grouped, "gold": len(revealed), "ordered": ordered}
            rows.append(condition | {name: scores[name] for name in _SCORES})
    return Outcome(rows)


def _aggregated(
    data: VoteSet,
    revealed: NDArray[np.intp],
    unscored: NDArray[np.intp] | None = None,
    ordered: bool = False,
) -> Row:
    """The `_scores` of `aggregate`, and how often its intervals hold the figures that gold gives.

    `annotators_held` is the share of the annotators whose interval holds their accuracy against
    gold, and `busy_annotators_held` that among those with many votes on items with gold.
    `shares_held` is the share of the classes whose interval holds their share of the gold labels.

    Args:
        data: The votes and the gold labels.
        revealed: The rows whose gold labels `aggregate` is given.
        unscored: The rows that `_scores` leaves out; by default the revealed ones.
        ordered: Whether the classes are ratings.
    """
    votes, gold = data.votes, data.gold
    trusted = (
        pd.Series(votes.classes[gold[revealed]], votes.items[revealed]) if len(revealed) else None
    )
    audit = ag.aggregate(votes, trusted, data.groups, ordered, progress=False)
    scored = gold.copy()
    scored[revealed if unscored is None else unscored] = -1

    on_gold = gold[votes.item] >= 0
    num_votes = np.bincount(votes.annotator, on_gold)
    accuracy = np.bincount(votes.annotator, gold[votes.item] == votes.label) / num_votes.clip(1)
    annotators = audit.annotators.loc[votes.annotators]
    is_held = ((annotators["lower"] <= accuracy) & (accuracy <= annotators["upper"])).to_numpy()
    shares = np.bincount(gold[gold >= 0], minlength=len(votes.classes)) / np.sum(gold >= 0)
    classes = audit.classes.loc[votes.classes]
    return _scores(audit.probabilities[votes.classes].to_numpy(), scored) | {
        "annotators_held": is_held[num_votes > 0].mean(),
        "busy_annotators_held": is_held[num_votes >= _FEWEST_VOTES].mean(),
        "shares_held": ((classes["lower"] <= shares) & (shares <= classes["upper"])).mean(),
    }


def _scores(probabilities: NDArray[np.float64], gold: NDArray[np.intp]) -> Row:
    """Scores of `probabilities` [N, K] on the items whose `gold` [N] is not -1.

    Accuracy is in per cent, with a tie shared among its classes. `gap` is the mean probability of
    the likeliest class minus the accuracy, in points.
    """
    probabilities, gold = probabilities[gold >= 0], gold[gold >= 0]
    rows = np.arange(len(gold))
    is_likeliest = probabilities == probabilities.max(axis=1, keepdims=True)
    accuracy = 100 * np.mean(is_likeliest[rows, gold] / is_likeliest.sum(axis=1))
    log_loss = -np.log(np.maximum(probabilities[rows, gold], 1e-15)).mean()
    gap = 100 * probabilities.max(axis=1).mean() - accuracy
    return {"accuracy": accuracy, "log_loss": log_loss, "gap": gap}


def _timed(num_votes: int, num_classes: int, seed: int) -> list[Row]:
    """The CPU time of `aggregate` on simulated votes."""
    votes = many_votes(num_votes, num_classes, seed)
    aggregate = ag.aggregate  # `ag` imports it at first use, which is not to be timed
    started = time.process_time()
    aggregate(votes, progress=False)
    return [{"cpu_seconds": time.process_time() - started}]
