"""Predicting a radiologist's rating, from 1 to 5, of a nodule of a patient who was held out."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import StandardScaler

import ambigp as ag
from ambigp.arrays import Floats
from ambigp.datasets import LIDC_NODULES
from ambigp.diagnostics.plots import panels
from ambigp.experiments.data.crowds import load_crowd
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Run
from ambigp.experiments.tables import ratio_of_sums
from ambigp.models.annotators.panels import Panels

_LEVELS = np.arange(1, 6)


@dataclass(frozen=True)
class Settings:
    """The patients are cut into `folds`, and each is held out once. The ratings ship with ambigp.

    Attributes:
        train: For each comparison, the most training items; 0 is all that the other folds have.
    """

    train: tuple[int, ...] = (50, 200, 0)
    folds: int = 5
    seed: int = 0


QUICK = Settings(train=(48,), folds=2)


class _Rated(NamedTuple):
    """Features `X` [N, D], the ratings of those items, and each one's `patient` [N]."""

    X: Floats
    panels: Panels
    patient: NDArray[np.intp]

    def take(self, rows: NDArray[np.intp]) -> Self:
        """Some of the items, by position."""
        return type(self)(self.X[rows], self.panels.take(rows), self.patient[rows])


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each fold, training size and method. `data` is not used."""
    nodules, table = load_crowd(None, LIDC_NODULES.name), pd.read_csv(LIDC_NODULES / "ratings.csv")
    item = nodules.side.index.get_indexer(table["item"])
    ratings = Panels.seating(item, np.zeros_like(item), table["rating"] - 1, len(nodules.X))
    whole = _Rated(nodules.X, ratings, pd.factorize(nodules.side["group"])[0])
    folds = GroupKFold(settings.folds, shuffle=True, random_state=settings.seed)
    runs, rng = [], np.random.default_rng(settings.seed)
    for fold, (seen, held) in enumerate(folds.split(whole.X, groups=whole.patient)):
        seen = rng.permutation(seen)
        runs += [
            Run(
                {"train": size or "all", "fold": fold, "method": method},
                _score,
                (method, whole.take(seen[: size or None]), whole.take(held)),
            )
            for size in settings.train
            for method in _METHODS
        ]
    return runs


def report(results: Results) -> Report:
    """Scores for each training size and method, as means over all held-out ratings.

    `<score>_gap` is a method's score minus the ordinal model's. One patient's ratings are not
    independent, so the standard errors are over patients.
    """
    items = pd.concat(pd.DataFrame(arrays).assign(**labels) for labels, arrays in results.arrays)
    by_patient = items.groupby(["train", "method", "patient"], sort=False).sum()
    runs = results.table.groupby(["train", "method"], sort=False)
    summary = runs.agg(seconds=("seconds", "mean"), converged=("converged", "all"))
    for train, method in summary.index:
        of_method = by_patient.loc[train].loc[method]
        of_ordinal = by_patient.loc[train].loc["ordinal"]
        for score in ("log_loss", "squared_error"):
            gap = of_method[score] - of_ordinal[score]
            for name, total in {score: of_method[score], f"{score}_gap": gap}.items():
                mean_and_error = ratio_of_sums(total, of_method["ratings"])
                summary.loc[(train, method), [name, f"{name}_se"]] = mean_and_error
    return {"summary.csv": summary, "log-loss.png": _plot_gaps(summary)}


def _plot_gaps(summary: pd.DataFrame) -> Figure:
    """Each rival's log-loss minus the ordinal model's, by the number of training items."""
    rivals = summary.drop("ordinal", level="method").groupby("method", sort=False)
    sizes = summary.index.unique("train")
    with panels(1, 1, 5.5, 3.4) as (figure, ((ax,),)):
        for place, (method, rows) in enumerate(rivals):
            x, gap = np.arange(len(sizes)) + 0.1 * place - 0.1, rows["log_loss_gap"]
            ax.errorbar(x, gap, rows["log_loss_gap_se"], fmt="o", label=method)
        ax.axhline(0, color="grey", linewidth=0.6)
        ax.set_xticks(range(len(sizes)), map(str, sizes))
        ax.set(xlabel="Training nodules", ylabel="Log-loss less the ordinal's, ± 1 s.e.")
        figure.legend(loc="outside upper center", ncols=3)
    return figure


def _score(method: str, train: _Rated, test: _Rated) -> Outcome:
    """Fit one method, and score its probabilities of each level on every rating in `test`.

    The squared error is that of the expected rating. The arrays [N] hold each test item's sums over
    its ratings, the number of those, and its patient, for `report`.
    """
    started, scale = time.process_time(), StandardScaler().fit(train.X).transform
    probabilities = _METHODS[method](train._replace(X=scale(train.X)), scale(test.X))
    seconds, counts = time.process_time() - started, test.panels.counts(len(_LEVELS))
    totals = {
        "log_loss": -np.sum(counts * np.log(probabilities), axis=1),
        "squared_error": np.sum(
            counts * (_LEVELS - (probabilities @ _LEVELS)[:, None]) ** 2, axis=1
        ),
    }
    row = {"seconds": seconds} | {
        name: total.sum() / counts.sum() for name, total in totals.items()
    }
    return Outcome([row], totals | {"ratings": counts.sum(axis=1), "patient": test.patient})


def _ordinal(train: _Rated, X: Floats) -> Floats:
    """`CrowdClassifier`'s ordinal model. Each method gives probabilities [N, 5] at `X`."""
    votes = ag.Votes.from_counts(train.panels.counts(len(_LEVELS)))
    classifier = ag.CrowdClassifier("ordinal", progress=False).fit(train.X, votes)
    return classifier.predict_proba(X, target="share")


def _uncorrected(train: _Rated, X: Floats) -> Floats:
    """`GPOrdinal` fitted directly, without the classifier's recalibration."""
    model = ag.GPOrdinal(levels=_LEVELS, anonymous=0)
    fit = ag.fit(model, train.X, **train.panels.arguments(), progress=False)
    return fit.predict_proba(X, target="share")


def _votes(train: _Rated, X: Floats) -> Floats:
    """`GPVotes`, which takes the levels as classes with no order."""
    fit = ag.fit(ag.GPVotes(), train.X, counts=train.panels.counts(len(_LEVELS)), progress=False)
    return fit.predict_proba(X, target="share")


def _logistic(train: _Rated, X: Floats) -> Floats:
    """Multinomial regression on every rating, with the best penalty on held-out patients."""
    item, _, rating = train.panels.long()
    grid = {"C": np.logspace(-4, 2, 13)}
    model = LogisticRegression(max_iter=2000)
    search = GridSearchCV(model, grid, scoring=_log_score, cv=GroupKFold(5))
    return _every_level(search.fit(train.X[item], rating, groups=train.patient[item]), X)


def _every_level(model: LogisticRegression, X: Floats) -> Floats:
    """Probabilities [N, 5], with a thousandth for any level that the model has not seen."""
    probabilities = np.full((len(X), len(_LEVELS)), 1e-3)
    probabilities[:, model.classes_] = model.predict_proba(X)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


def _log_score(model: LogisticRegression, X: Floats, y: NDArray[np.intp]) -> float:
    """The mean log probability of the levels `y`, as a scorer for `GridSearchCV`."""
    return float(np.log(_every_level(model, X)[np.arange(len(y)), y]).mean())


_METHODS = {
    "ordinal": _ordinal,
    "ordinal, not recalibrated": _uncorrected,
    "votes": _votes,
    "logistic regression": _logistic,
}
