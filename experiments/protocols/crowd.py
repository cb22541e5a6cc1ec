"""The GPC^conf paper's protocol: balanced binary tasks, repeated, against SVM and SVM+.

Each repeat splits a task, trains every method on equally many items of each class, and tests on
majority labels in two scenarios: A has any items with a majority, and B only unanimous ones.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import StandardScaler

import ambigp as ag
from ambigp.experiments import tables
from ambigp.experiments.baselines.svm import tuned_decisions
from ambigp.experiments.data.crowds import CrowdSet, available, load_crowd
from ambigp.experiments.protocols import demsar
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Row, Run

_MODELS = {
    "GPC": "gpc",
    "GPC^conf": "gpc-conf",
    "GPC+": "gpc-plus",
    "GPVotes": "votes",
    "auto": "auto",
}
"""The model of `CrowdClassifier` behind each of ambigp's methods."""
_METHODS = ("GPC", "GPC^conf", "GPC+", "SVM", "SVM+", "GPVotes", "auto")
_SCORES = ("accuracy", "average_precision")
_FEWEST = 3  # training items of each class, which cross-validation needs


@dataclass(frozen=True)
class Settings:
    """A set is one task, or one for each domain; with over two classes, each against the rest.

    Attributes:
        sets: Folders of crowd/; by default all.
        votes: For some sets, how many of each item's votes to keep.
        most_tasks: Stop at this many tasks, unless 0.
        train, test: The most items of each class.
        inducing: The number of optimised inducing inputs; 0 is the library's default, which is
            exact at these sizes.
        repeats: The number of splits of each task, whose seeds count from `seed`.
    """

    sets: tuple[str, ...] = ()
    votes: dict[str, int] = field(default_factory=lambda: {"vader_movie": 3})
    most_tasks: int = 0
    methods: tuple[str, ...] = _METHODS
    train: int = 200
    test: int = 250
    inducing: int = 0
    repeats: int = 10
    seed: int = 0


QUICK = Settings(most_tasks=2, train=16, test=50, repeats=2)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each task, seed and method. The methods of one seed share its split."""
    require_known("methods", settings.methods, _METHODS)
    runs = []
    for name, task in list(_tasks(settings, data))[: settings.most_tasks or None]:
        for seed in range(settings.seed, settings.seed + settings.repeats):
            train, tests = _split(name, task, settings, seed)
            runs += [
                Run(
                    {"task": name, "seed": seed, "method": method},
                    _score,
                    (method, train, tests, settings.inducing, seed),
                )
                for method in settings.methods
            ]
    return runs


def report(results: Results) -> Report:
    """Means over each task's repeats (tasks.csv), their means over tasks, and Demšar's analysis.

    Scores are in per cent. `<score>_gap` is a method's score minus GPC's on the same split.
    """
    table = tables.with_gaps(results.table, "GPC", ["task", "seed", "scenario"], _SCORES)
    scores = [*_SCORES, *(f"{score}_gap" for score in _SCORES)]
    by_task = tables.means(table, ["scenario", "task", "method"], scores)
    tasks = by_task.reset_index().assign(converged=by_task["unconverged"].to_numpy() == 0)
    summary = tables.means(tasks, ["scenario", "method"], scores).sort_index(
        level=0, sort_remaining=False
    )
    files: Report = {"summary.csv": summary.rename(columns={"runs": "tasks"}), "tasks.csv": by_task}
    return files | demsar.analysis(tasks, _SCORES, "GPC^conf")


def _tasks(settings: Settings, data: Path | None) -> Iterator[tuple[str, CrowdSet]]:
    """Each binary task with its name: "set", then "/domain" and "/class" where it has them."""
    for name in settings.sets or available(data):
        whole = load_crowd(data, name)
        if name in settings.votes:
            whole = whole.with_few_votes(settings.votes[name], settings.seed)
        parts = {name: whole}
        if "domain" in whole.side:
            rows_by_domain = whole.side.groupby("domain").indices
            parts = {
                f"{name}/{domain}": whole.take(rows) for domain, rows in rows_by_domain.items()
            }
        for title, part in parts.items():
            classes = part.votes.classes
            if len(classes) == 2:
                yield title, part
            elif len(classes) > 2:
                for positive in classes:
                    binary_votes = part.votes.one_against_rest(positive)
                    yield f"{title}/{positive}", part._replace(votes=binary_votes)


def _split(
    name: str, task: CrowdSet, settings: Settings, seed: int
) -> tuple[CrowdSet, dict[str, CrowdSet]]:
    """A balanced training set, and a balanced test set for each scenario that has any items.

    Two thirds of the groups, or items, may be trained on. Scenario A tests on any of the others
    that have a majority, and B on the unanimous ones.
    """
    labels, unanimous = task.labels, task.agreement == 1
    train, held = task.split(2 / 3, seed)
    train = _balanced(train, labels, settings.train)
    if len(train) < 2 * _FEWEST:
        raise ValueError(f"{name} has too few items of one class to train on")
    tests = {"A": held, "B": held[unanimous[held]]}
    tests = {scenario: _balanced(rows, labels, settings.test) for scenario, rows in tests.items()}
    return task.take(train), {
        scenario: task.take(rows) for scenario, rows in tests.items() if len(rows)
    }


def _balanced(rows: NDArray[np.intp], labels: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """The first `rows` of class 0 and equally many of class 1, at most `most` of each."""
    negatives, positives = rows[labels[rows] == 0], rows[labels[rows] == 1]
    size = min(most, len(negatives), len(positives))
    return np.concatenate([negatives[:size], positives[:size]])


def _score(
    method: str, train: CrowdSet, tests: dict[str, CrowdSet], inducing: int, seed: int
) -> Outcome:
    """Train one method, and give a row of scores for each scenario in `tests`.

    All the test items are predicted in one call, as decision values that are positive for class 1.
    """
    started = time.perf_counter()
    X_test = np.concatenate([test.X for test in tests.values()])
    common: Row = {"train_items": len(train.X)}
    if method in _MODELS:
        inducing_inputs = ag.Learn(inducing) if inducing else "auto"
        classifier = ag.CrowdClassifier(_MODELS[method], inducing=inducing_inputs, progress=False)
        classifier.fit(train.X, train.votes, train.confidence)
        decisions = classifier.predict_proba(X_test)[:, 1] - 0.5
        common["model"] = classifier.model_
    else:
        scale = StandardScaler().fit(train.X).transform
        privileged = train.agreement[:, None] if train.confidence is None else train.confidence
        decisions = tuned_decisions(
            scale(train.X),
            train.labels,
            scale(X_test),
            privileged if method == "SVM+" else None,
            seed,
        )
    common["seconds"] = time.perf_counter() - started
    ends = np.cumsum([len(test.X) for test in tests.values()])
    by_scenario = np.split(decisions, ends[:-1])
    rows = [
        {
            "scenario": scenario,
            "test_items": len(test_decisions),
            "accuracy": 100 * np.mean((test_decisions > 0) == test.labels),
            "average_precision": 100 * average_precision_score(test.labels, test_decisions),
            **common,
        }
        for (scenario, test), test_decisions in zip(tests.items(), by_scenario, strict=True)
    ]
    return Outcome(rows)
