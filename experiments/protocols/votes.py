"""`CrowdClassifier`'s default against plain classifiers, and its audit against other rankings."""

import warnings
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import ambigp as ag
from ambigp.diagnostics.metrics import Predictions
from ambigp.experiments import tables
from ambigp.experiments.data.crowds import CrowdSet, available, load_crowd
from ambigp.experiments.protocols.audits import (
    majority_logistic,
    resamples,
    score_audit,
    score_with_gold,
)
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Row, Run

_SCORES = ("accuracy", "average_precision", "log_loss")


@dataclass(frozen=True)
class Settings:
    """A set whose test items have gold labels and no votes keeps its own split.

    The others are halved `repeats` times, and scored on majority labels.

    Attributes:
        sets: Folders of crowd/; by default all.
        votes: For some sets, how many of each item's votes to keep.
        train, test, audited: The most items to train on, test on and audit, in a set without its
            own split. Only items with gold labels are audited.
        gold, gold_repeats: A set with its own split is also audited `gold_repeats` times with the
            gold labels of the share `gold` of its items given to the model.
    """

    sets: tuple[str, ...] = ()
    votes: dict[str, int] = field(default_factory=lambda: {"vader_movie": 3})
    train: int = 200
    test: int = 3000
    audited: int = 3000
    repeats: int = 10
    gold: float = 0.1
    gold_repeats: int = 3
    seed: int = 0


QUICK = Settings(sets=("simulated",), train=32, audited=112, repeats=2)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """For each set, runs that score classifiers, and if it has gold labels, audits."""
    peers = tuple(name for name in ("cleanlab", "crowdkit") if find_spec(name))
    if len(peers) < 2:
        warnings.warn("CROWDLAB and Dawid-Skene need ambigp[benchmarks]", stacklevel=2)
    runs = []
    arguments: tuple[object, ...]
    for name in settings.sets or available(data):
        whole = load_crowd(data, name)
        if name in settings.votes:
            whole = whole.with_few_votes(settings.votes[name], settings.seed)
        voted, gold = whole.agreement > 0, np.asarray(whole.side.get("gold", -1))
        if len(test := whole.own_test):
            arguments = whole.take(voted), whole.X[test], gold[test], peers
            runs.append(Run({"set": name, "seed": settings.seed}, _classify, arguments))
            if (has_both := voted & (gold >= 0)).any():
                for seed in range(settings.seed, settings.seed + settings.gold_repeats):
                    arguments = whole.take(has_both), settings.gold, seed
                    runs.append(Run({"set": name, "seed": seed}, score_with_gold, arguments))
            continue
        for seed in range(settings.seed, settings.seed + settings.repeats):
            seen, held = whole.split(0.5, seed)
            test = held[whole.labels[held] >= 0][: settings.test]
            train = whole.take(seen[voted[seen]][: settings.train])
            arguments = train, whole.X[test], whole.labels[test], None
            runs.append(Run({"set": name, "seed": seed}, _classify, arguments))
        if len(rows := np.flatnonzero(voted & (gold >= 0))):
            rows = np.random.default_rng(settings.seed).permutation(rows)[: settings.audited]
            runs.append(
                Run({"set": name, "seed": settings.seed}, score_audit, (whole.take(rows), peers))
            )
    return runs


def report(results: Results) -> Report:
    """The classifiers' scores (summary.csv), and the audits' without and with some gold labels.

    `<score>_gap` is a classifier's score minus the default's. Its standard error is over splits or,
    for a set with only one, the bootstrap's over the test items.
    """
    table = results.table
    rows = tables.with_gaps(table[table["part"] == "classify"], "default", ["set", "seed"], _SCORES)
    summary = tables.means(rows, ["set", "method"], [*_SCORES, *(f"{s}_gap" for s in _SCORES)])
    error_columns = [f"{score}_gap_se" for score in _SCORES]
    summary = summary.fillna(rows.groupby(["set", "method"])[error_columns].mean())
    files: Report = {"summary.csv": summary.drop(columns=[f"{score}_se" for score in _SCORES])}
    if len(audits := table[table["part"] == "audit"].dropna(axis=1, how="all")):
        files["audit.csv"] = audits.drop(columns=["part", "seed"]).set_index(["set", "method"])
    if len(with_gold := table[table["part"] == "gold"]):
        files["gold.csv"] = tables.means(
            with_gold, ["set"], ["consensus_accuracy", "stated", "excess"]
        )
    return files


def _classify(
    train: CrowdSet, X: NDArray[np.float64], y: NDArray[np.integer], peers: tuple[str, ...] | None
) -> Outcome:
    """Fit each classifier to `train`, and score it on the test features `X` and classes `y`.

    `peers` is None where `y` is the majority. Where `y` is gold, it names the libraries for
    `score_audit`: a classifier of the true class, "clean", is then added, and the training items
    that have gold labels are audited.
    """
    default = ag.CrowdClassifier().fit(train.X, train.votes)
    untied = train.take(train.labels >= 0)
    classifiers = {
        "default": default,
        "GPC": ag.CrowdClassifier("gpc").fit(untied.X, untied.votes),
        "logistic regression": majority_logistic(untied),
    }
    if peers is not None:
        classifiers["clean"] = ag.CrowdClassifier(target="clean").fit(train.X, train.votes)
    predictions = {
        name: Predictions(classifier.predict_proba(X), y)
        for name, classifier in classifiers.items()
    }
    resampled = {
        name: pd.DataFrame([predictions[name].scores(weights) for weights in resamples(len(y))])
        for name in classifiers
    }
    rows = []
    for name, classifier in classifiers.items():
        scores = predictions[name].scores()
        gap_errors = (resampled[name] - resampled["default"]).std()
        row: Row = {"part": "classify", "method": name}
        row["model"] = getattr(classifier, "model_", None)
        row |= {score: scores[score] for score in _SCORES}
        row |= {f"{score}_gap_se": gap_errors[score] for score in _SCORES}
        rows.append(row)
    if peers is not None:
        has_gold = train.side["gold"].to_numpy() >= 0
        if has_gold.all():
            rows += score_audit(train, peers, classifiers["clean"]).rows
        elif has_gold.any():
            rows += score_audit(train.take(has_gold), peers).rows
    return Outcome(rows)
