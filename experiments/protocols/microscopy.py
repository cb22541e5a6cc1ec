"""The segmenter beside a random forest, on micrographs: its accuracy, and how long a user waits."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import ambigp as ag
from ambigp.estimators.segment.scores import Scores
from ambigp.experiments.baselines.pixel_forest import PixelForest
from ambigp.experiments.data.images import LabelledImages, labelled, membranes
from ambigp.experiments.isolation import isolated
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Results, Row, Run
from ambigp.experiments.tables import means

_TASKS = "scribbles", "masks", "nuclei", "volume"
_METHODS = "default", "random forest"
_SMALL: dict[str, Any] = {"num_learners": 2, "pixels": 1000, "inducing": 24}
_TREES = 100


@dataclass(frozen=True)
class Settings:
    """Each run has a new process and no compilation cache. Times are CPU seconds.

    Attributes:
        tasks: "scribbles" and "masks" train on some slices of `membranes`, and test on others.
            "nuclei" trains on half of that set. "volume" times the segmenter's prediction.
        repeats: Runs of each, with seeds from `seed` on.
        small: Whether to shrink the learners and the forest, for a quick run.
    """

    tasks: tuple[str, ...] = _TASKS
    methods: tuple[str, ...] = _METHODS
    repeats: int = 3
    small: bool = False
    seed: int = 0


QUICK = Settings(tasks=("scribbles", "volume"), repeats=1, small=True)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each task, seed and method, and one for "volume"."""
    require_known("tasks", settings.tasks, _TASKS)
    require_known("methods", settings.methods, _METHODS)
    runs, slices = [], membranes(data, settings.seed)
    for task in settings.tasks:
        train, tests = slices.scribbled if task == "scribbles" else slices.masked, slices.tests
        if task == "nuclei":
            train, test = labelled(data, task, 0, settings.seed)
            tests = {"other images": test}
        if task == "volume":
            arguments = train, settings.small, settings.seed
            runs.append(Run({"task": task, "method": "default"}, isolated, (_volume, arguments)))
            continue
        for seed in range(settings.seed, settings.seed + settings.repeats):
            for method in settings.methods:
                job = _score, (method, train, tests, task == "scribbles", settings.small, seed)
                runs.append(Run({"task": task, "method": method, "seed": seed}, isolated, job))
    return runs


def report(results: Results) -> Report:
    """Means over the seeds. `iou` is that of class 1: the membranes, or the nuclei."""
    columns = {
        "summary.csv": (["task", "test", "method"], ["iou", "error", "log_loss", "calibration"]),
        "seconds.csv": (["task", "step", "method"], ["seconds"]),
    }
    return {
        file: means(results.table.dropna(subset=scores), by, scores)
        for file, (by, scores) in columns.items()
        if scores[0] in results.table
    }


def _score(
    method: str,
    train: LabelledImages,
    tests: dict[str, LabelledImages],
    refit: bool,
    small: bool,
    seed: int,
) -> list[Row]:
    """A row for each timed step and each of the `tests`.

    To `refit`, the model is first fitted without every third stroke, and then with all of them.
    """
    images, model = list(train.images), _model(method, refit, small, seed)
    steps = {"fit": _fewer_strokes(train.labels), "refit": train.labels}
    rows: list[Row] = [
        {"step": step, "seconds": _timed(model.fit, images, labels)[1]}
        for step, labels in (steps if refit else {"fit": train.labels}).items()
    ]
    for name, test in tests.items():
        probabilities, seconds = _timed(model.predict_proba, list(test.images))
        scores = Scores.of([(probabilities, test.labels)], np.arange(probabilities.shape[-1]))
        row = {"test": name, "iou": scores.by_class()["iou"][1], "log_loss": scores.log_loss}
        row |= {"error": 100 * (1 - scores.accuracy), "calibration": scores.calibration_error}
        rows += [row, {"step": "predict an image", "seconds": seconds / len(test.images)}]
    return rows


def _volume(train: LabelledImages, small: bool, seed: int) -> list[Row]:
    """The seconds that a million pixels take to predict, as flat images and as one volume."""
    rows: list[Row] = []
    for step, (images, labels) in ("pixels", train), ("voxels", [x[None] for x in train]):
        segmenter = _model("default", False, small, seed).fit(list(images), list(labels))
        seconds = _timed(segmenter.predict_proba, list(images))[1]
        rows.append({"step": f"predict a million {step}", "seconds": 1e6 * seconds / labels.size})
    return rows


def _model(method: str, warm_start: bool, small: bool, seed: int) -> Any:
    """An unfitted `PixelForest` or `Segmenter`, which take the same calls."""
    if method == "random forest":
        return PixelForest(_TREES // 10 if small else _TREES, seed)
    return ag.Segmenter(warm_start=warm_start, random_state=seed, **(_SMALL if small else {}))


def _fewer_strokes(scribbles: NDArray[np.integer]) -> NDArray[np.integer]:
    """The `scribbles` [N, H, W] without every third stroke of each class in each image."""
    fewer = scribbles.copy()
    for mask in fewer:
        for label in range(mask.max() + 1):
            strokes, _ = ndimage.label(mask == label, np.ones((3, 3)))
            mask[(strokes > 0) & (strokes % 3 == 0)] = -1
    return fewer


def _timed[T](work: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """The result of `work(*arguments)`, and the CPU seconds that it took."""
    started = time.process_time()
    return work(*arguments), time.process_time() - started
