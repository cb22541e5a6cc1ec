"""Replaying labelled sets as pools: `suggest` beside random choice."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ambigp as ag
from ambigp.diagnostics.metrics import Predictions
from ambigp.diagnostics.plots import panels
from ambigp.experiments import tables
from ambigp.experiments.data.crowds import CrowdSet, load_crowd
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Row, Run

_METHODS = ("suggest", "random")
_SCORES = ("accuracy", "log_loss")


@dataclass(frozen=True)
class Settings:
    """Each method starts from one random batch, and adds `rounds` more with all their votes.

    A set whose test items have gold labels and no votes keeps its own split. The others are halved,
    and scored on majority labels.

    Attributes:
        batches: The sets, as folders of crowd/, each with the size of its batches.
        model: The model of `CrowdClassifier` that is fitted after each batch.
        pool, test: The most items to choose from, and to test on.
        repeats: The number of random pools of each set, whose seeds count from `seed`.
    """

    batches: dict[str, int] = field(default_factory=lambda: {"md_agreement": 100, "labelme": 40})
    methods: tuple[str, ...] = _METHODS
    model: str = "votes"
    rounds: int = 7
    pool: int = 3000
    test: int = 3000
    repeats: int = 6
    seed: int = 0


QUICK = Settings(batches={"simulated": 10}, model="gpc", rounds=2, pool=200, repeats=2)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each set, seed and method. The methods of one seed share a pool."""
    require_known("methods", settings.methods, _METHODS)
    runs = []
    for name, batch in settings.batches.items():
        whole = load_crowd(data, name)
        for seed in range(settings.seed, settings.seed + settings.repeats):
            if len(test := whole.own_test):
                rows = np.random.default_rng(seed).permutation(len(whole.X))
                labels = whole.side["gold"].to_numpy()
            else:
                rows, held = whole.split(0.5, seed)
                labels = whole.labels
                test = held[labels[held] >= 0]
            pool = whole.take(rows[whole.agreement[rows] > 0][: settings.pool])
            if len(pool.X) < batch * (settings.rounds + 1):
                raise ValueError(f"{name}'s pool of {len(pool.X):,} items is too small for that")
            test = test[: settings.test]
            shared = pool, whole.X[test], labels[test], settings.model, batch, settings.rounds
            runs += [
                Run({"set": name, "method": method, "seed": seed}, _replay, (method, *shared))
                for method in settings.methods
            ]
    return runs


def report(results: Results) -> Report:
    """The learning curves, as a table and a figure, and a summary of their last points.

    `<score>_gap` is a method's score minus that of random choice. `<score>_saved` is the share of
    the labelled items that the method did not need in order to reach random choice's last score.
    """
    by, gaps = ["set", "method", "labelled"], [f"{score}_gap" for score in _SCORES]
    rows = tables.with_gaps(results.table, "random", ["set", "seed", "labelled"], _SCORES)
    curves = tables.means(rows, by, [*_SCORES, *gaps])
    summary = curves.groupby(by[:2], sort=False).tail(1).reset_index("labelled")
    for score, sign in zip(_SCORES, (1, -1), strict=True):  # a loss is negated, so that it rises
        if "random" in summary.index.get_level_values("method"):
            goal = sign * summary[score].xs("random", level="method")
            summary[f"{score}_saved"] = [
                _saved(sign * curves[score].sort_index().loc[name, method], goal[name])
                for name, method in summary.index
            ]
    return {"summary.csv": summary, "curves.csv": curves, "pools.png": _plot(curves.reset_index())}


def _saved(curve: pd.Series, goal: float) -> float:
    """The share of the labels left when a rising `curve` first reaches `goal`; NaN if never.

    The curve is a score by the number of labelled items, and is taken as straight between points.
    """
    if not (reached := curve.to_numpy() >= goal).any():
        return np.nan
    first = reached.argmax()
    crossing = curve.iloc[max(first - 1, 0) : first + 1]
    return float(1 - np.interp(goal, crossing, crossing.index) / curve.index[-1])


def _plot(curves: pd.DataFrame) -> Figure:
    """A panel for each score and set, with each method's curve and its standard error."""
    sets = curves.groupby("set", sort=False)
    with panels(len(_SCORES), len(sets), 4.6, 3) as (figure, grid):
        for column, (name, set_curves) in zip(grid.T, sets, strict=True):
            for axis, score in zip(column, _SCORES, strict=True):
                for method, curve in set_curves.groupby("method", sort=False):
                    x, y, error = curve["labelled"], curve[score], curve[f"{score}_se"]
                    axis.plot(x, y, "o-", markersize=3, label=method)
                    axis.fill_between(x, y - error, y + error, alpha=0.15)
                axis.set(xlabel="Items labelled", ylabel=f"Test {score.replace('_', '-')}")
            column[0].set_title(name)
        grid[0, 0].legend()
    return figure


def _replay(
    method: str,
    pool: CrowdSet,
    X: NDArray[np.float64],
    y: NDArray[np.integer],
    model: str,
    batch: int,
    rounds: int,
) -> Outcome:
    """Label a `pool` batch by batch, and score a new fit on the test items `X`, `y` after each.

    The pool is in a random order, so its first `batch` items are the random start.
    """
    is_labelled, rows = np.arange(len(pool.X)) < batch, list[Row]()
    for step in range(rounds + 1):
        train, unlabelled = pool.take(is_labelled), np.flatnonzero(~is_labelled)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "votes: ")
            fitted = ag.CrowdClassifier(model).fit(train.X, train.votes)
        scores = Predictions(fitted.predict_proba(X), y).scores()
        rows.append({"labelled": len(train.X)} | {score: scores[score] for score in _SCORES})
        if step < rounds:
            is_labelled[unlabelled[_choose(method, fitted, pool.X[unlabelled], batch)]] = True
    return Outcome(rows)


def _choose(
    method: str, fitted: ag.CrowdClassifier, X: NDArray[np.float64], size: int
) -> NDArray[np.intp]:
    """The `size` rows of `X` that a method would have labelled next.

    The rows are in a random order, so "random" takes the first.
    """
    if method == "random":
        return np.arange(size)
    return np.asarray(fitted.suggest(X, size).index)
