"""Several tags to an item: `MultiLabelClassifier` beside logistic regression, and its cost."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, log_loss

import ambigp as ag
from ambigp.experiments.baselines.peers import logistic
from ambigp.experiments.data.simulated_tags import simulate_tags
from ambigp.experiments.isolation import isolated
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Row, Run
from ambigp.io.tags import NO_TAGS, tag_sets

_RECALLS = {f"annotator {a}": float(r) for a, r in enumerate(np.linspace(0.5, 0.95, 10))}
_PANEL = 3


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
    """`timing.csv` has CPU seconds: of a new process's `first` fit, and of the same `again`."""
    is_timed = results.table["set"] == "timed"
    scores = results.table[~is_timed].set_index(["method", "tag"])[
        ["average_precision", "log_loss"]
    ]
    means = scores.groupby("method").mean().assign(tag="Mean").set_index("tag", append=True)
    timing = results.table[is_timed].set_index("method")[["first", "again"]]
    return {"summary.csv": pd.concat([scores, means]), "timing.csv": timing}


def _compare(X: pd.DataFrame, votes: pd.DataFrame, is_training: np.ndarray, fewest: int) -> Outcome:
    train, test = X[is_training], X[~is_training]
    fitted = ag.MultiLabelClassifier().fit(train, votes[votes["item"].isin(train.index)])
    ours = pd.DataFrame(fitted.predict_proba(test), test.index, fitted.classes_)
    tags_by_label, rows = tag_sets(votes["label"].unique()), list[Row]()
    for tag in fitted.classes_.tolist():
        is_ticked = votes["label"].map({label: tag in t for label, t in tags_by_label.items()})
        share = is_ticked.groupby(votes["item"]).mean()
        majority = share[share != 0.5] > 0.5
        known, scored = (majority[majority.index.isin(part.index)] for part in (train, test))
        if known.sum() < fewest:
            continue
        theirs = logistic().fit(X.loc[known.index], known).predict_proba(X.loc[scored.index])[:, 1]
        for method, chances in (("ambigp", ours.loc[scored.index, tag]), ("logistic", theirs)):
            scores = {
                "average_precision": average_precision_score(scored, chances),
                "log_loss": log_loss(scored, chances),
            }
            rows.append({"method": method, "tag": tag, **scores})
    return Outcome(rows)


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
    seconds = {}
    for turn in ("first", "again"):
        started = time.process_time()
        classifier.set_params(progress=False).fit(X, votes)
        seconds[turn] = time.process_time() - started
    return [seconds]
