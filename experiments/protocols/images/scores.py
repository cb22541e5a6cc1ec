"""Scoring a method on test images, and the tables and pictures made of those scores."""

import time
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ambigp.diagnostics.metrics import Predictions
from ambigp.diagnostics.plots import panels
from ambigp.experiments.data.images import Split
from ambigp.experiments.protocols.images.methods import METHODS, Effort
from ambigp.experiments.runs import Outcome, Results
from ambigp.experiments.tables import ratio_of_sums
from ambigp.inference.runtime import progress
from ambigp.io.images.arrays import as_images

_BAG_SIZES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50)
_EXAMPLES = 3


def score(method: str, split: Split, effort: Effort) -> Outcome:
    """Per-pixel scores, with each image's totals, a few examples, and a bag's log-loss curve.

    Times are CPU seconds.
    """
    (train, test), started = split, time.process_time()
    predict = METHODS[method](train, effort)
    trained_at, classes = time.process_time(), int(max(train.labels.max(), test.labels.max())) + 1
    maps, curve = np.zeros((*test.labels.shape, classes), np.float32), []
    with progress.task(f"Testing {method}", len(maps)) as advance:
        for image, labels, image_map in zip(as_images(test.images), test.labels, maps, strict=True):
            members = np.stack(predict(image))
            image_map[..., : members.shape[-1]] = members.mean(axis=0)
            if len(members) > 1 and members.shape[-1] == classes:
                rows, columns = np.nonzero(labels >= 0)
                curve.append(_bag_losses(members[:, rows, columns, labels[rows, columns]]))
            advance(1, "")
    seconds = {
        "train_seconds": trained_at - started,
        "test_seconds": time.process_time() - trained_at,
    }
    predictions = Predictions(maps, test.labels)
    by_pixel = {
        "error": 100.0 * ~predictions.by_label["accuracy"],
        "log_loss": predictions.by_label["log_loss"],
    }
    row = {name: values.mean() for name, values in by_pixel.items()}
    row["calibration_error"] = predictions.scores()["calibration_error"]
    arrays = {
        name: np.bincount(predictions.unit, values, len(maps)) for name, values in by_pixel.items()
    }
    arrays["pixels"] = np.bincount(predictions.unit, minlength=len(maps))
    arrays |= {"images": test.images[:_EXAMPLES], "labels": test.labels[:_EXAMPLES]}
    arrays["examples"] = maps[:_EXAMPLES].astype(np.float16)
    if curve:
        losses = np.sum(curve, axis=0) / len(predictions.y)
        arrays["curve"] = np.column_stack([_sizes(len(members)), losses])
    return Outcome([row | seconds], arrays)


def _sizes(members: int) -> list[int]:
    """The sizes of bag at which the curve of a bag with so many `members` is measured."""
    return [size for size in _BAG_SIZES if size < members] + [members]


def _bag_losses(p_of_truth: NDArray[np.float32]) -> list[float]:
    """Summed log-losses of smaller bags, from the members' probabilities [L, n] of the truth.

    As in the paper, a size s is the mean of max(5, L / s) bags. Size 1 takes each member once.
    """
    rng, losses = np.random.default_rng(0), []
    for size in _sizes(len(p_of_truth)):
        bags = rng.permutation(len(p_of_truth))[: len(p_of_truth) // size * size].reshape(-1, size)
        extra_bags = [
            rng.permutation(len(p_of_truth))[:size] for _ in range(5 - len(bags)) if size > 1
        ]
        probabilities = np.stack([p_of_truth[bag].mean(axis=0) for bag in [*bags, *extra_bags]])
        losses.append(
            -float(np.log(np.maximum(probabilities, 1e-15)).sum(dtype=float)) / len(probabilities)
        )
    return losses


def summary(results: Results, by: Sequence[str]) -> pd.DataFrame:
    """Scores over all test images of each group. `_gap` is the score less the default's.

    Standard errors treat images as the independent units.
    """
    keys = [*by, "method"]
    rows: dict[tuple[Hashable, ...], dict[str, float]] = {}
    images = pd.concat(
        pd.DataFrame({name: arrays[name] for name in ("error", "log_loss", "pixels")})
        .assign(**labels)
        .reset_index(names="image")
        for labels, arrays in results.arrays
    ).set_index(["fold", "image"] if "fold" in results.table else "image")
    groups = dict(iter(images.groupby(keys, sort=False)))
    for key, totals in groups.items():
        rows[key], default_totals = {}, groups.get((*key[:-1], "default"))
        for name in ("error", "log_loss"):
            rows[key][name], rows[key][f"{name}_se"] = ratio_of_sums(totals[name], totals["pixels"])
            if default_totals is not None:
                gap = ratio_of_sums(
                    totals[name] - default_totals[name].reindex(totals.index), totals["pixels"]
                )
                rows[key][f"{name}_gap"], rows[key][f"{name}_gap_se"] = gap
    run_columns = ["calibration_error", "train_seconds", "test_seconds", "converged"]
    means = results.table.groupby(keys, sort=False)[run_columns].mean()
    means["converged"] = means["converged"] == 1
    return pd.DataFrame(rows).T.rename_axis(keys).join(means)


def examples(runs: dict[str, dict[str, NDArray[Any]]]) -> Figure:
    """A few test images, their labels and each method's answer: probabilities, for two classes."""
    first = next(iter(runs.values()))
    classes, (count, height, width) = first["examples"].shape[-1], first["labels"].shape
    style: dict[str, object] = {"cmap": "gray", "vmin": 0, "vmax": 1}
    if classes != 2:
        style = {"cmap": "tab10", "vmin": -0.5, "vmax": max(9.5, classes)}
    is_picture = first["images"].shape[3:] in ((), (1,), (3,))
    inputs = first["images"] if is_picture else first["images"][..., 0]
    rows = {"input": inputs, "truth": np.ma.masked_less(first["labels"], 0)}
    for name, arrays in runs.items():
        probabilities = arrays["examples"].astype(float)
        rows[name] = probabilities[..., 1] if classes == 2 else probabilities.argmax(axis=-1)
    with panels(len(rows), count, 2.8, 0.1 + 2.3 * height / width) as (figure, axes):
        for line, (name, pictures) in zip(axes, rows.items(), strict=True):
            for ax, picture in zip(line, pictures, strict=True):
                ax.imshow(
                    picture,
                    interpolation="nearest",
                    **({"cmap": "gray"} if name == "input" else style),
                )
                ax.set(xticks=[], yticks=[], frame_on=False)
            line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    return figure
