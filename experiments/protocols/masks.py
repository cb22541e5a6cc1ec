"""Several workers' masks of one cell: their consensus, and one worker's pixel on new images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import ambigp as ag
from ambigp.experiments.baselines.staple import staple
from ambigp.experiments.data.images import Outlined, outlined
from ambigp.experiments.runner import Report
from ambigp.experiments.runs import Outcome, Results, Row, Run
from ambigp.experiments.tables import means, with_gaps


@dataclass(frozen=True)
class Settings:
    """A segmenter is fitted to the even-numbered images of each set. Gold is for scoring alone.

    The consensus is scored on all the images, and predictions on the odd-numbered ones.

    Attributes:
        images: A folder of images/, which holds a file for each of the `sets`.
        masks: The numbers of workers' masks to keep for each image, picked at random. Predictions
            are scored only at the first of these numbers.
        most: The most images of a set.
        small: Whether to shrink the learners, for a quick run.
    """

    images: str = "bu_bil"
    sets: tuple[str, ...] = ("set2", "set3", "set4")
    masks: tuple[int, ...] = (7, 3)
    most: int = 1000
    small: bool = False
    seed: int = 0


QUICK = Settings(sets=("set4",), masks=(3,), most=12, small=True)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each set and number of masks. Without `data`, the cells are simulated."""
    runs = []
    for name in settings.sets:
        cells = outlined(data, settings.images, name, settings.seed)[: settings.most]
        for num_masks in settings.masks:
            rng = np.random.default_rng(settings.seed)
            thinned = [
                cell._replace(crowd=rng.permutation(cell.crowd)[:num_masks]) for cell in cells
            ]
            arguments = thinned, num_masks == settings.masks[0], settings.small, settings.seed
            labels = {"set": name if data else "simulated", "masks": num_masks}
            runs.append(Run(labels, _score, arguments))
    return runs


def report(results: Results) -> Report:
    """Three tables of means over images, for each set and for "all" sets together.

    summary.csv has the merged mask's intersection over union with gold, and new-images.csv the
    losses in predicting a worker's pixel. In both, `<score>_gap` is a method's score minus that of
    the model of annotators.

    In calibration.csv, `gap` is the consensus's mean stated probability minus its accuracy against
    gold, in points. `contested_gap` is the same over the pixels on which the workers disagree.
    """
    calibration = results.table.dropna(subset="gap")
    calibration = pd.concat([calibration, calibration.assign(set="all")])
    files: Report = {
        "calibration.csv": means(calibration, ["masks", "set"], ["gap", "contested_gap"])
    }
    for file, scores in ("summary.csv", ["iou"]), ("new-images.csv", ["log_loss", "brier"]):
        rows = results.table.dropna(subset=scores)
        rows = with_gaps(rows, "annotators", ["set", "masks", "image"], scores)
        columns = [*scores, *(f"{score}_gap" for score in scores)]
        pooled = pd.concat([rows, rows.assign(set="all")])
        files[file] = means(pooled, ["masks", "set", "method"], columns)
    return files


def _score(cells: list[Outlined], predict: bool, small: bool, seed: int) -> Outcome:
    """Merge each cell's masks in three ways, and score the results against gold.

    With `predict`, the segmenter of the workers' masks and one of their majority are also scored on
    the odd-numbered images, which neither was fitted to.
    """
    sizes: dict[str, Any] = {"num_learners": 3, "pixels": 1000, "inducing": 12} if small else {}
    images, masks = [cell.image for cell in cells], [{"crowd": cell.crowd} for cell in cells]
    majority = [cell.crowd.mean(axis=0) > 0.5 for cell in cells]
    segmenter = ag.Segmenter(random_state=seed, **sizes).fit(images[::2], masks[::2])
    consensus = [maps[..., 1] for maps in segmenter.consensus(images, masks)]
    merged = {
        "annotators": [p_cell > 0.5 for p_cell in consensus],
        "majority": majority,
        "STAPLE": [staple(cell.crowd) > 0.5 for cell in cells],
    }
    rows: list[Row] = [
        {"method": method, "image": i, "iou": np.sum(mask & gold) / np.sum(mask | gold)}
        for method, merged_masks in merged.items()
        for i, (mask, (_, _, gold)) in enumerate(zip(merged_masks, cells, strict=True))
    ]
    for i, (p_cell, cell) in enumerate(zip(consensus, cells, strict=True)):
        rows.append({"method": "annotators", "image": i, **_calibration(p_cell, cell)})
    if predict:
        of_majority = ag.Segmenter(random_state=seed, **sizes).fit(images[::2], majority[::2])
        for method, model in ("annotators", segmenter), ("majority", of_majority):
            predictions = model.iter_proba(images[1::2], target="share")
            for i, shares in zip(range(1, len(cells), 2), predictions, strict=True):
                rows.append({"method": method, "image": i, **_losses(shares, cells[i].crowd)})
    return Outcome(rows)


def _calibration(p_cell: NDArray[np.float32], cell: Outlined) -> Row:
    """How much too sure, in points, the consensus's probabilities `p_cell` [H, W] are."""
    stated = np.maximum(p_cell, 1 - p_cell)
    is_right = (p_cell > 0.5) == cell.gold
    excess = 100 * (stated - is_right)
    contested = cell.crowd.any(axis=0) & ~cell.crowd.all(axis=0)
    return {"gap": float(excess.mean()), "contested_gap": float(excess[contested].mean())}


def _losses(probabilities: NDArray[np.float32], crowd: NDArray[np.bool_]) -> Row:
    """Mean losses of `probabilities` [H, W, 2] over every pixel of the masks [R, H, W]."""
    p_answer = np.where(crowd, probabilities[..., 1], probabilities[..., 0]).astype(float)
    return {
        "log_loss": -np.log(p_answer.clip(1e-15)).mean(),
        "brier": np.square(1 - p_answer).mean(),
    }
