"""The parts of `speed` with many classes, each beside cross-validated logistic regression."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import ambigp as ag
from ambigp.experiments.baselines import peers
from ambigp.experiments.benchmarks.measurements import timed
from ambigp.experiments.data.crowds import load_crowd
from ambigp.experiments.isolation import Measurement
from ambigp.experiments.runs import Row
from ambigp.io.votes import Votes

_TEST_ITEMS = 2000


class VotedTask(NamedTuple):
    """Features `X` [N, D] with `votes`, and `test` features [M, D] with their classes, `gold`."""

    X: NDArray[np.float64]
    votes: Votes
    test: NDArray[np.float64]
    gold: NDArray[np.intp]


class Simulation(NamedTuple):
    """The size of a simulated crowd, whose data are drawn in the process that is measured.

    Without `annotators`, each item has one unnamed vote, which is its true class.
    """

    items: int
    features: int
    classes: int
    annotators: int = 0

    def task(self, seed: int = 0) -> VotedTask:
        """Draw the items, and three votes on each by annotators who are 55% to 95% right.

        The classes are overlapping clusters in 32 dimensions, which are mixed linearly into the
        features, with more noise.
        """
        rng, size = np.random.default_rng(seed), self.items + _TEST_ITEMS
        centres = 0.6 * rng.normal(size=(self.classes, 32))
        gold = rng.integers(self.classes, size=size)
        signal = centres[gold] + rng.normal(size=(size, 32))
        mixing = rng.normal(size=(32, self.features))
        X = signal @ mixing + 3 * rng.normal(size=(size, self.features))
        item, label = np.arange(self.items), gold[: self.items]
        annotator: NDArray[np.intp] = np.full(self.items, -1)
        if self.annotators:
            first = rng.integers(self.annotators, size=self.items)
            item = np.repeat(item, 3)
            annotator = (first[:, None] + np.array([0, 1, 3])).ravel() % self.annotators
            is_right = rng.random(len(item)) < rng.uniform(0.55, 0.95, self.annotators)[annotator]
            wrong_label = (gold[item] + rng.integers(1, self.classes, len(item))) % self.classes
            label = np.where(is_right, gold[item], wrong_label)
        names = map(np.arange, (self.classes, self.annotators, self.items))
        votes = Votes(item, annotator, label, *names)
        return VotedTask(X[: self.items], votes, X[self.items :], gold[self.items :])


def cases(data: Path | None, name: str, items: int) -> Iterator[Measurement]:
    """The cases of the part "classes", in the form that `speed` takes.

    They are the real crowd `name`, if there is `data`; a simulated crowd with 700 annotators; and
    true labels of ten and of a hundred classes. Each simulation has so many `items`.
    """
    works: list[tuple[str, VotedTask | Simulation, list[str]]] = []
    if data is not None:
        works.append((name, real_task(data, name), ["annotators", "auto"]))
    works.append(("simulated crowd, 10 classes", Simulation(items, 512, 10, 700), ["annotators"]))
    works += [(f"simulated, {k} classes", Simulation(items, 128, k), ["gpc"]) for k in (10, 100)]
    for work, task, models in works:
        for model in ("logistic", *models):
            yield work, model if model == "logistic" else f"ambigp, {model}", measure, (model, task)


def measure(model: str, work: VotedTask | Simulation) -> list[Row]:
    """One fit of a `CrowdClassifier`, or of "logistic" regression to the most-voted labels.

    The time of the model "auto" includes its audit. Logistic regression has one BLAS thread, on
    which it is quickest.
    """
    X, votes, test, gold = work.task() if isinstance(work, Simulation) else work
    is_ambigp = model != "logistic"
    estimator = ag.CrowdClassifier(model) if is_ambigp else peers.logistic()

    def fit() -> None:
        estimator.fit(X, votes if is_ambigp else votes.counts().argmax(axis=1))
        if model == "auto":
            estimator.audit()

    with threadpool_limits(None if is_ambigp else 1):
        _, row = timed(fit)
    probabilities = estimator.predict_proba(test)
    row["accuracy"] = 100 * np.mean(probabilities.argmax(axis=1) == gold)
    row["log_loss"] = log_loss(gold, probabilities)
    if is_ambigp:
        row |= {"model": estimator.model_, "converged": estimator.fit_.converged}
    return [row]


def real_task(data: Path, name: str) -> VotedTask:
    """The items with votes to train on, and those that gold.csv marks as "test" to test on."""
    crowd = load_crowd(data, name)
    splits = pd.read_csv(data / "crowd" / name / "gold.csv", dtype=str).set_index("item")["split"]
    train = crowd.take(crowd.votes.counts().any(axis=1))
    test = crowd.take((splits.reindex(crowd.side.index) == "test").to_numpy())
    return VotedTask(train.X, train.votes, test.X, test.side["gold"].to_numpy())
