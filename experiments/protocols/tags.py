"""Several tags to an item: `MultiLabelClassifier` beside logistic regression, and its cost."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, log_loss

import ambigp as ag
from ambigp.arrays import Flags, Floats
from ambigp.experiments.baselines.peers import logistic
from ambigp.experiments.data.simulated_tags import simulate_tags
from ambigp.experiments.isolation import isolated
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Row, Run
from ambigp.io.tags import NO_TAGS, tag_sets

_RECALLS = {f"annotator {a}": float(r) for a, r in enumerate(np.linspace(0.5, 0.95, 10))}
_PANEL = 3
_SCORES = {"average_precision": average_precision_score, "log_loss": log_loss}
_RESAMPLINGS = 200


@dataclass(frozen=True)
class Settings:
    """texts/convabuse keeps its own split; without `--data`, a simulated set is halved.

    Each tag is scored on the test items' majority, and logistic regression learns from the
    training items'. Both leave out the items on which that tag is tied.

    Attributes:
        fewest: The training majorities that a tag needs in order to be scored.
        num_items, num_tags: Of the simulated set whose fit is timed, with three votes an item.
            Its tags' rates fall from 30% to 2%.
    """

    fewest: int = 10
    num_items: int = 1000
    num_tags: int = 14
    seed: int = 0


QUICK = Settings(fewest=20, num_items=150, num_tags=3)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """One run that compares the two classifiers, and three that are timed."""
    rates = np.geomspace(0.3, 0.02, settings.num_tags)
    X, _, votes = simulate_tags(2 * settings.num_items, rates, _RECALLS, _PANEL, settings.seed)
    is_training = X.index < settings.num_items
    timed = _timed_runs(X[is_training], votes[votes["item"] < settings.num_items])
    if data is not None:
        folder = data / "texts" / "convabuse"
        with np.load(folder / "features.npz") as features:
            X = pd.DataFrame(features["X"].astype(float), features["item"])
        votes = pd.read_csv(folder / "votes.csv")
        split = pd.read_csv(folder / "texts.csv", index_col="item")["split"]
        is_training = (split[X.index] == "train").to_numpy()
    name = "simulated" if data is None else "convabuse"
    return [Run({"set": name}, _compare, (X, votes, is_training, settings.fewest)), *timed]


def report(results: Results) -> Report:
    """`timing.csv` has CPU seconds: of a new process's `first` fit, and of the same `again`.

    The `_se` of a score is that of the methods' difference, over resamplings of the test items.
    """
    is_timed, columns = results.table["set"] == "timed", [*_SCORES, *(f"{k}_se" for k in _SCORES)]
    summary = results.table[~is_timed].set_index(["tag", "method"])[columns]
    timing = results.table[is_timed].set_index("method")[["first", "again"]]
    return {"summary.csv": summary, "timing.csv": timing}


def _compare(X: pd.DataFrame, votes: pd.DataFrame, is_training: Flags, fewest: int) -> Outcome:
    """Score both classifiers on each tag that at least `fewest` training majorities have."""
    train, test = X[is_training], X[~is_training]
    fitted = ag.MultiLabelClassifier().fit(train, votes[votes["item"].isin(train.index)])
    majority = _majorities(votes, fitted.classes_.tolist()).reindex(X.index)
    tags = majority.columns[majority[is_training].sum() >= fewest]

    def by_logistic(tag: str) -> Floats:
        known = majority[tag][is_training].dropna().sort_index()
        return np.asarray(logistic().fit(X.loc[known.index], known).predict_proba(test)[:, 1])

    ours = pd.DataFrame(fitted.predict_proba(test), columns=fitted.classes_)[tags].to_numpy()
    chances = {"ambigp": ours, "logistic": np.column_stack([by_logistic(tag) for tag in tags])}
    held_out = majority[tags][~is_training].to_numpy()
    resamplings = np.random.default_rng(0).integers(len(test), size=(_RESAMPLINGS, len(test)))
    differences = [
        _scores(held_out[rows], ours[rows]) - _scores(held_out[rows], chances["logistic"][rows])
        for rows in resamplings
    ]
    errors = np.std(differences, axis=0)
    return Outcome(
        [
            {"method": method, "tag": tag}
            | dict(zip(_SCORES, scores, strict=True))
            | {f"{name}_se": error for name, error in zip(_SCORES, tag_errors, strict=True)}
            for method, predicted in chances.items()
            for tag, scores, tag_errors in zip(
                [*tags, "Mean"], _scores(held_out, predicted), errors, strict=True
            )
        ]
    )


def _majorities(votes: pd.DataFrame, tags: list[str]) -> pd.DataFrame:
    """[items, tags]: 1 where most of an item's votes hold the tag, NaN for a tie, and else 0."""
    sets = votes["label"].map(tag_sets(votes["label"].unique()))
    ticks = pd.DataFrame({tag: [tag in held for held in sets] for tag in tags}, votes["item"])
    shares = ticks.groupby("item").mean()
    return shares.round().mask(shares == 0.5)


def _scores(majority: Floats, chances: Floats) -> Floats:
    """The `_SCORES` [T + 1, 2] of each tag and their means, from two arrays [N, T]."""
    by_tag = []
    for labels, predicted in zip(majority.T, chances.T, strict=True):
        untied = ~np.isnan(labels)
        by_tag.append([score(labels[untied], predicted[untied]) for score in _SCORES.values()])
    return np.vstack([by_tag, np.mean(by_tag, axis=0)])


def _timed_runs(X: pd.DataFrame, votes: pd.DataFrame) -> list[Run]:
    """All tags, and the commonest alone: by the same classifier, and as a class of its own."""
    one_tag = votes.assign(
        label=votes["label"].str.contains("tag00").map({True: "tag00", False: NO_TAGS})
    )
    cases = {
        "one tag, CrowdClassifier": (ag.CrowdClassifier(), X, one_tag),
        "one tag": (ag.MultiLabelClassifier(), X, one_tag),
        "all tags": (ag.MultiLabelClassifier(), X, votes),
    }
    return [
        Run({"set": "timed", "method": method}, isolated, (_timed, arguments))
        for method, arguments in cases.items()
    ]


def _timed(
    classifier: ag.CrowdClassifier | ag.MultiLabelClassifier, X: pd.DataFrame, votes: pd.DataFrame
) -> list[Row]:
    """The CPU seconds of a first fit, which compiles, and of the same fit again."""
    seconds = {}
    for turn in ("first", "again"):
        started = time.process_time()
        classifier.set_params(progress=False).fit(X, votes)
        seconds[turn] = time.process_time() - started
    return [seconds]
