"""How often EP converges at its defaults, on varied and awkward simulated data sets."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

import ambigp as ag
from ambigp.estimators.crowd.data import MODELS
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Row, Run


@dataclass(frozen=True)
class Settings:
    """The data sets are dealt in turn to each pair of a model and a shape.

    Attributes:
        count: The number of data sets in all. Their seeds count from `seed`.
        shapes: Pairs of the numbers of items and of features.
        models: Names of `CrowdClassifier`'s models.
    """

    count: int = 500
    shapes: tuple[list[int], ...] = ([12, 2], [48, 100], [112, 5], [600, 10])
    models: tuple[str, ...] = tuple(MODELS)
    seed: int = 0


QUICK = Settings(count=10, shapes=([32, 3],), models=("gpc", "gpc-conf"))


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each data set, sorted by model and shape. `data` is not used."""
    require_known("models", settings.models, MODELS)
    cases = [(model, *shape) for model in settings.models for shape in settings.shapes]
    dealt = sorted((cases[i % len(cases)], settings.seed + i) for i in range(settings.count))
    names = "model", "items", "features", "seed"
    return [
        Run(dict(zip(names, (*case, seed), strict=True)), _fit, (*case, seed))
        for case, seed in dealt
    ]


def report(results: Results) -> Report:
    """For each model, how many fits converged, and the steps and sweeps that they took."""
    summary = results.table.groupby("model").agg(
        data_sets=("converged", "size"),
        converged=("converged", "sum"),
        median_steps=("steps", "median"),
        most_steps=("steps", "max"),
        most_final_sweeps=("sweeps", "max"),
    )
    return {"summary.csv": summary}


def simulate(items: int, features: int, seed: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Features [N, D] and five simulated votes [N, 5], of which both classes win at least once.

    The features may be clustered, heavy-tailed or nearly duplicated, at scales from 1e-8 to 1e8.
    The classes run from pure noise to separable, and from balanced to 1 in 100.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_t(rng.choice([2, 5, 100]), size=(items, features))
    # Each item lies near one of a few: nearly on it, in a cluster around it, or far away.
    centres = rng.integers(max(2, items // 6), size=items)
    X = X[centres] + X * rng.choice([1e-6, 0.1, 10.0])
    a, b = (X / X.std(axis=0) @ rng.normal(size=(features, 2))).T / np.sqrt(features)
    f = [a, np.sin(3 * a), a * b, a**2 + b**2][rng.integers(4)]
    # The quantile sets the classes' balance, and the factor on f how separable they are.
    f = (f - np.quantile(f, rng.choice([0.5, 0.5, 0.8, 0.95, 0.99]))) / f.std()
    probability = ndtr(f * rng.choice([0.01, 1.0, 3.0, 1000.0]))
    # On some items everyone guesses, perhaps twice as often in class 1. Some voters also slip.
    chance = rng.random(items)
    guess_rate = rng.choice([0.0, 0.2, 0.6]) * np.where(f > 0, rng.choice([1, 2]), 1)
    guessed = chance < guess_rate
    votes = rng.random((items, 5)) < np.where(guessed, 0.5, probability)[:, None]
    votes ^= rng.random(votes.shape) < rng.choice([0.0, 0.0, 0.1, 0.4], size=5)
    votes[f.argmax(), :3], votes[f.argmin(), :3] = True, False  # each class wins once
    return X * 10.0 ** rng.uniform(-8, 8, features), votes.astype(np.int64)


def _fit(model: str, items: int, features: int, seed: int) -> Outcome:
    """Fit one simulated set by EP. A numerical error is recorded as a failure to converge."""
    X, votes = simulate(items, features, seed)
    try:
        fit = ag.CrowdClassifier(model, method="ep").fit(X, votes).fit_
    except ag.NumericalError as error:
        return Outcome([{"converged": False, "failure": str(error)}])
    row: Row = {"converged": fit.converged, "failure": "; ".join(fit.result.failures)}
    return Outcome([row | fit.result.stats | {"seconds": fit.seconds}])
