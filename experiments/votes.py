"""`CrowdClassifier`'s default against plain classifiers, and its audit against other rankings."""

import warnings
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ambigp as ag
from ambigp.diagnostics.metrics import Predictions
from ambigp.experiments import tables
from ambigp.experiments.crowd_data import CrowdSet, available, load_crowd
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Row, Run

_SCORES = ("accuracy", "average_precision", "log_loss")
_RESAMPLES = 200
_FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)

type Ranking = tuple[NDArray[Any], NDArray[Any]]
"""Each item's consensus class [N], and how much its majority label is suspected [N]."""


@dataclass(frozen=True)
class Settings:
    """A set whose test items have gold labels and no votes keeps its own split.

    The others are split `repeats` times, and scored on majority labels.

    Attributes:
        sets: Folders of crowd/; by default all.
        votes: For some sets, how many of each item's votes to keep.
        train, test, audited: The most items. Only sets with gold labels are audited.
    """

    sets: tuple[str, ...] = ()
    votes: dict[str, int] = field(default_factory=lambda: {"vader_movie": 3})
    train: int = 200
    test: int = 3000
    audited: int = 3000
    repeats: int = 10
    seed: int = 0


QUICK = Settings(sets=("simulated",), train=32, audited=112, repeats=2)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    peers = tuple(name for name in ("cleanlab", "crowdkit") if find_spec(name))
    if len(peers) < 2:
        warnings.warn("CROWDLAB and Dawid-Skene need ambigp[benchmarks]", stacklevel=2)
    runs = []
    arguments: tuple[Any, ...]
    for name in settings.sets or available(data):
        whole = load_crowd(data, name)
        if name in settings.votes:
            whole = whole.with_few_votes(settings.votes[name], settings.seed)
        voted, gold = whole.agreement > 0, np.asarray(whole.side.get("gold", -1))
        if len(test := np.flatnonzero(~voted & (gold >= 0))):
            arguments = whole.take(voted), whole.X[test], gold[test], peers
            runs.append(Run({"set": name, "seed": settings.seed}, _classify, arguments))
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
                Run({"set": name, "seed": settings.seed}, _audit, (whole.take(rows), peers))
            )
    return runs


def report(results: Results) -> Report:
    """`_gap` is a score less the default's, with its error over splits or, for one, over items."""
    table = results.table
    rows = tables.less(table[table["part"] == "classify"], "default", ["set", "seed"], _SCORES)
    summary = tables.means(rows, ["set", "method"], [*_SCORES, *(f"{s}_gap" for s in _SCORES)])
    errors = [f"{score}_gap_se" for score in _SCORES]
    summary = summary.fillna(rows.groupby(["set", "method"])[errors].mean())
    found: Report = {"summary.csv": summary.drop(columns=[f"{score}_se" for score in _SCORES])}
    if len(audits := table[table["part"] == "audit"].dropna(axis=1, how="all")):
        found["audit.csv"] = audits.drop(columns=["part", "seed"]).set_index(["set", "method"])
    return found


def _classify(train: CrowdSet, X: Any, y: Any, peers: tuple[str, ...] | None) -> Outcome:
    """With `peers`, the training items are audited too."""
    default = ag.CrowdClassifier().fit(train.X, train.votes)
    untied = train.take(train.labels >= 0)
    classifiers = {
        "default": default,
        "GPC": ag.CrowdClassifier("gpc").fit(untied.X, untied.votes),
        "logistic regression": _logistic(untied),
    }
    found = {name: Predictions(each.predict_proba(X), y) for name, each in classifiers.items()}
    again = {
        name: pd.DataFrame([each.scores(weights) for weights in _resamples(len(y))])
        for name, each in found.items()
    }
    rows = []
    for name, each in found.items():
        scores, errors = each.scores(), (again[name] - again["default"]).std()
        row: Row = {"part": "classify", "method": name}
        row["model"] = getattr(classifiers[name], "model_", None)
        rows.append(
            row | {s: scores[s] for s in _SCORES} | {f"{s}_gap_se": errors[s] for s in _SCORES}
        )
    return Outcome(rows + ([] if peers is None else _audit(train, peers, default).rows))


def _logistic(train: CrowdSet) -> Any:
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    grid = {"logisticregression__C": np.logspace(-4, 2, 13)}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=_FOLDS)
    return search.fit(train.X, train.labels).best_estimator_


def _audit(items: CrowdSet, peers: tuple[str, ...], fitted: Any = None) -> Outcome:
    """Consensus is scored on all items, ties split at random; rankings on the untied ones."""
    found = (fitted or ag.CrowdClassifier().fit(items.X, items.votes)).audit().items
    counts, gold, untied = items.votes.counts(), items.side["gold"].to_numpy(), items.labels >= 0
    plurality = (counts + np.random.default_rng(0).random(counts.shape) / 2).argmax(axis=1)
    rankings: dict[str, Ranking] = {
        "audit": (pd.Index(items.votes.classes).get_indexer(found["consensus"]), found["p_wrong"]),
        "agreement": (plurality, -items.agreement),
    }
    seat = pd.Series(items.votes.item).groupby(items.votes.item).cumcount()
    who = items.votes.annotator if items.votes.named else seat  # unnamed voters go by their seats
    long = pd.DataFrame({"task": items.votes.item, "worker": who, "label": items.votes.label})
    if "cleanlab" in peers:
        rankings["CROWDLAB"] = _crowdlab(items, long, plurality)
    if "crowdkit" in peers:
        rankings["Dawid-Skene"] = _dawid_skene(items, long)
    wrong = (items.labels != gold)[untied]

    def scores(ranking: Ranking, weights: NDArray[Any]) -> pd.Series:
        suspicion, own = np.asarray(ranking[1])[untied], weights[untied]
        return pd.Series(
            {
                "consensus_accuracy": np.average(ranking[0] == gold, weights=weights),
                "wrong_label_ap": average_precision_score(wrong, suspicion, sample_weight=own),
                "wrong_label_auc": roc_auc_score(wrong, suspicion, sample_weight=own),
            }
        )

    again = {
        k: pd.DataFrame([scores(r, w) for w in _resamples(len(gold))]) for k, r in rankings.items()
    }
    rows = [
        {"part": "audit", "method": name, "items": len(gold), "wrong": wrong.sum()}
        | scores(ranking, np.ones(len(gold))).to_dict()
        | (again[name] - again["audit"]).std().add_suffix("_gap_se").to_dict()
        for name, ranking in rankings.items()
    ]
    return Outcome(rows)


def _crowdlab(items: CrowdSet, long: pd.DataFrame, plurality: Any) -> Ranking:
    from cleanlab import multiannotator

    wide = long.pivot(index="task", columns="worker", values="label")
    model = _logistic(items.take(items.labels >= 0))
    chances = cross_val_predict(model, items.X, plurality, cv=_FOLDS, method="predict_proba")
    methods = ["best_quality", "majority_vote"]
    found = multiannotator.get_label_quality_multiannotator(
        wide, chances, consensus_method=methods, verbose=False
    )["label_quality"]
    return found["consensus_label"].to_numpy(), -found["consensus_quality_score_majority_vote"]


def _dawid_skene(items: CrowdSet, long: pd.DataFrame) -> Ranking:
    from crowdkit.aggregation import DawidSkene

    chances = (
        DawidSkene(n_iter=100).fit_predict_proba(long).sort_index().sort_index(axis=1).to_numpy()
    )
    return chances.argmax(axis=1), 1 - chances[np.arange(len(chances)), items.labels]


def _resamples(size: int) -> NDArray[np.float64]:
    counts = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    return counts.astype(float)
