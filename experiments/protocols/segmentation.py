"""The GPstruct paper's scene labelling, and its supplement's log-loss against bag size."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ambigp.diagnostics.plots import panels
from ambigp.experiments.data.images import Split, labelled
from ambigp.experiments.protocols.images import scores
from ambigp.experiments.protocols.images.forest_features import as_posteriors
from ambigp.experiments.protocols.images.methods import METHODS, PRETRAINED, Effort
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Results, Run


@dataclass(frozen=True)
class Settings:
    """Every method sees the same features, but for "linear probe" and "default, encoder".

    Attributes:
        images: A folder of images/.
        features: "built-in", or "forest" for a random forest's posteriors, as in the paper.
        sizes: Numbers of training images. The first is tested on all `folds`, the rest on one.
        test: The most test images in a fold.
        once: Methods that run only at the first size, on the first fold.
        learners, pixels, steps, small: As for `Effort`.
    """

    images: str = "stanford_background"
    features: str = "built-in"
    sizes: tuple[int, ...] = (50, 25, 572)
    folds: tuple[int, ...] = (0, 1, 2, 3, 4)
    test: int = 1000
    methods: tuple[str, ...] = tuple(name for name in METHODS if name not in PRETRAINED)
    once: tuple[str, ...] = ("random forest", "default, no edges")
    learners: int = 50
    pixels: int = 5000
    steps: int = 900
    small: bool = False
    seed: int = 0


QUICK = Settings(sizes=(6,), folds=(0,), test=3, learners=3, pixels=500, steps=30, small=True)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each training size, fold and method. Without `data`, the images are simulated."""
    require_known("methods", settings.methods, METHODS)
    require_known("features", (settings.features,), ("built-in", "forest"))
    amounts = settings.learners, settings.pixels, settings.steps, settings.small, settings.seed
    is_forest = settings.features == "forest"
    effort = Effort("given" if is_forest else "built-in", ("table", "contrast"), *amounts)
    cases = [(size, fold) for size in settings.sizes[:1] for fold in settings.folds]
    cases += [(size, fold) for size in settings.sizes[1:] for fold in settings.folds[:1]]
    runs = []
    for size, fold in cases:
        train, test = labelled(data, settings.images, fold, settings.seed)
        split = Split(train.take(slice(size)), test.take(slice(settings.test)))
        split = as_posteriors(split, settings.seed) if is_forest else split
        name = settings.images if data else "simulated"
        labels = {"images": name, "train_images": len(split.train.images), "fold": fold}
        runs += [
            Run(labels | {"method": method}, scores.score, (method, split, effort))
            for method in settings.methods
            if method not in settings.once or (size, fold) == cases[0]
        ]
    return runs


def report(results: Results) -> Report:
    """Scores on all folds and on the first, examples, and the bags' log-loss by their size."""
    by, first = ["images", "train_images"], results.arrays[0][0]
    first_fold_arrays = [
        (key, arrays) for key, arrays in results.arrays if key["fold"] == first["fold"]
    ]
    one_fold = Results(results.table[results.table["fold"] == first["fold"]], first_fold_arrays)
    shown = {
        key["method"]: arrays
        for key, arrays in first_fold_arrays
        if key["train_images"] == first["train_images"]
    }
    files: Report = {
        "summary.csv": scores.summary(results, by),
        "first-fold.csv": scores.summary(one_fold, by),
        "examples.png": scores.examples(shown),
    }
    curves = [
        pd.DataFrame(arrays["curve"], columns=["learners", "log_loss"]).assign(**key)
        for key, arrays in results.arrays
        if "curve" in arrays and key["train_images"] == first["train_images"]
    ]
    if curves:
        groups = pd.concat(curves).astype({"learners": int}).groupby(["method", "learners"])
        curve = groups["log_loss"].agg(log_loss="mean", log_loss_se="sem", folds="size")
        table = results.table[results.table["train_images"] == first["train_images"]]
        files |= {"learners.csv": curve, "learners.png": _plot_curves(curve, table)}
    return files


def _plot_curves(curve: pd.DataFrame, table: pd.DataFrame) -> Figure:
    """Each bag's log-loss by its number of learners, beside the levels of two single methods."""
    levels = table.groupby("method")["log_loss"].mean()
    with panels(1, 1, 6, 3.9) as (figure, ((ax,),)):
        for method, rows in curve.reset_index().groupby("method"):
            ax.plot(rows["learners"], rows["log_loss"], "o-", markersize=4, label=method)
        for method, colour in {"CRF LBMO": "grey", "default": "C2"}.items():
            if method in levels:
                ax.axhline(levels[method], linestyle="--", color=colour, label=method)
        ax.set(xlabel="Weak learners in the bag", ylabel="Log-loss of the marginals, per pixel")
        name, size = table[["images", "train_images"]].iloc[0]
        folds = int(curve["folds"].max())
        noun = "folds" if folds > 1 else "fold"
        ax.set_title(f"{name}: {size} training images, {folds} {noun}")
        ax.legend()
    return figure
