"""The audit's consensus beside the majority and Dawid-Skene, on many simulated crowds."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import ambigp as ag
from ambigp.experiments import tables
from ambigp.experiments.baselines.aggregation import dawid_skene, plurality
from ambigp.experiments.data.simulated_crowds import CROWDS, simulate
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Run

_SCORES = ("majority", "dawid_skene", "consensus", "stated", "test_accuracy", "doubted")
_TEST_ITEMS = 1000


@dataclass(frozen=True)
class Settings:
    """Each crowd is simulated and audited at each shape, several times.

    Attributes:
        crowds: Keys of `simulated_crowds.CROWDS`.
        shapes: Pairs of the numbers of training items and of classes.
        repeats: The number of seeds, counted from `seed`.
    """

    crowds: tuple[str, ...] = tuple(CROWDS)
    shapes: tuple[list[int], ...] = ([200, 2], [300, 4], [400, 10])
    repeats: int = 8
    seed: int = 0


QUICK = Settings(crowds=("spammers", "constant"), shapes=([100, 2],), repeats=2)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each shape, crowd and seed. All is simulated, so `data` is not used."""
    require_known("crowds", settings.crowds, CROWDS)
    return [
        Run({"crowd": crowd, "classes": classes, "seed": seed}, _fit, (crowd, size, classes, seed))
        for size, classes in settings.shapes
        for crowd in settings.crowds
        for seed in range(settings.seed, settings.seed + settings.repeats)
    ]


def report(results: Results) -> Report:
    """The means of `_fit`'s scores for each crowd and number of classes.

    `gap` is the consensus's accuracy minus that of the baseline which is better on average there,
    and `worst_gap` is the least gap of any seed.
    """
    table, by = results.table, ["crowd", "classes"]
    mean_accuracy = table.groupby(by)[["majority", "dawid_skene"]].transform("mean")
    better_baseline = table["majority"].where(
        mean_accuracy.idxmax(axis=1) == "majority", table["dawid_skene"]
    )
    table = table.assign(gap=table["consensus"] - better_baseline)
    summary = tables.means(table, by, [*_SCORES, "gap"])
    summary["worst_gap"] = table.groupby(by)["gap"].min()
    return {"summary.csv": summary.drop(columns=[f"{score}_se" for score in _SCORES])}


def _fit(crowd: str, size: int, classes: int, seed: int) -> Outcome:
    """Fit the model of annotators to one simulated crowd, and score it against the true classes.

    `majority`, `dawid_skene` and `consensus` are accuracies on the training items, from 0 to 1, and
    `stated` is the mean probability that the audit gives its consensus. `test_accuracy` is on new
    items, from their features alone. `doubted` is 1 if the audit says that the votes cannot settle
    the classes.
    """
    whole = simulate(crowd, size + _TEST_ITEMS, classes, seed)
    train, test = whole.take(np.arange(size)), whole.take(np.arange(size, size + _TEST_ITEMS))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "votes: ")
        fitted = ag.CrowdClassifier("annotators").fit(train.X, train.votes)
    audit, class_names = fitted.audit(), pd.Index(fitted.classes_)
    gold = train.side["gold"].to_numpy()
    row = {
        "majority": np.mean(plurality(train.votes) == gold),
        "dawid_skene": np.mean(dawid_skene(train.votes).argmax(axis=1) == gold),
        "consensus": np.mean(class_names.get_indexer(audit.items["consensus"]) == gold),
        "stated": audit.items["probability"].mean(),
        "test_accuracy": np.mean(
            class_names.get_indexer(fitted.predict(test.X)) == test.side["gold"]
        ),
        "doubted": float(any("would settle it" in note for note in audit.notes)),
    }
    return Outcome([row])
