"""From raw texts and images with crowd votes to the true class of new ones."""

import io
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits

import ambigp as ag
from ambigp.experiments.baselines.aggregation import dawid_skene, plurality
from ambigp.experiments.baselines.peers import logistic
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Run
from ambigp.io.votes.memory import as_votes


@dataclass(frozen=True)
class Settings:
    """Each set is split as its source splits it. Needs the extra `pretrained`.

    Attributes:
        sets: Among labelme (images), polarity (texts) and digits, whose votes are simulated.
        size: The `size` of the `ImageEncoder`.
    """

    sets: tuple[str, ...] = ("labelme", "polarity")
    size: int = 224
    seed: int = 0


QUICK = Settings(sets=("digits",), size=56)


class _Raw(NamedTuple):
    """A set before encoding: N items to train on, followed by M to test on.

    Attributes:
        inputs: [N + M] texts, or the bytes of image files.
        votes: The votes on the first N.
        gold: [N + M] the true classes, as indices into the votes' classes.
    """

    inputs: list[Any]
    votes: ag.Votes
    gold: NDArray[np.intp]


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each set, in which all the methods share one encoding."""
    require_known("sets", settings.sets, ("labelme", "polarity", "digits"))
    return [
        Run({"set": name}, _compare, (_load(name, data, settings.seed), settings))
        for name in settings.sets
    ]


def report(results: Results) -> Report:
    """A row for each set and method.

    Accuracy is in per cent. `accuracy_gap` is a method's accuracy minus ambigp's, and
    `accuracy_gap_se` is its standard error over the test items. Times are CPU seconds.
    """
    return {"summary.csv": results.table.set_index(["set", "method"])}


def _compare(raw: _Raw, settings: Settings) -> Outcome:
    """Encode once, which is all that `CrowdClassifier(encoder=)` adds, and fit every method."""
    votes, num_train = raw.votes, len(raw.votes.items)
    started = time.process_time()
    if isinstance(raw.inputs[0], str):
        X = ag.TextEncoder().transform(raw.inputs)
    else:
        images = [Image.open(io.BytesIO(file)) for file in raw.inputs]
        X = ag.ImageEncoder(size=settings.size).transform(images)
    encoding_seconds = time.process_time() - started
    methods = {
        "ambigp": (ag.CrowdClassifier(target="clean", random_state=settings.seed), votes),
        "logistic, majority": (logistic(), plurality(votes)),
        "logistic, Dawid-Skene": (logistic(), dawid_skene(votes).argmax(axis=1)),
        "logistic, gold": (logistic(), raw.gold[:num_train]),
    }
    truth = raw.gold[num_train:]
    rows, right = [], {}  # `right` has 100 or 0 for each test item, by method
    for method, (classifier, labels) in methods.items():
        started = time.process_time()
        probabilities = classifier.fit(X[:num_train], labels).predict_proba(X[num_train:])
        right[method] = 100.0 * (probabilities.argmax(axis=1) == truth)
        gaps = right[method] - right["ambigp"]
        rows.append(
            {
                "method": method,
                "accuracy": right[method].mean(),
                "accuracy_gap": np.mean(gaps),
                "accuracy_gap_se": pd.Series(gaps).sem(),
                "log_loss": -np.log(probabilities[np.arange(len(truth)), truth]).mean(),
                "seconds": time.process_time() - started,
                "encoding_seconds": encoding_seconds,
            }
        )
    return Outcome(rows)


def _load(name: str, data: Path | None, seed: int) -> _Raw:
    """Read the texts of polarity or the images of labelme, or simulate votes on digits."""
    if name == "digits":
        return _digits(seed)
    if data is None:
        raise ValueError(f"the set {name} needs --data DIR")
    folder = data / ("texts" if name == "polarity" else "crowd") / name
    gold = pd.read_csv(folder / "gold.csv", dtype=str, index_col="item")
    if name == "polarity":
        texts = pd.read_csv(folder / "texts.csv", dtype=str, index_col="item", na_filter=False)
        inputs = texts["text"]
    else:
        with np.load(folder / "images.npz") as arrays:
            files = np.split(arrays["jpeg"], arrays["offsets"][1:-1])
        ids = ag.read_features(folder / "features.npz").index
        inputs = pd.Series([file.tobytes() for file in files], ids)
    train, test = (gold.index[gold["split"] == split] for split in ("train", "test"))
    votes, items = ag.read_votes(folder / "votes.csv", train), train.append(test)
    classes = pd.Index(votes.classes.astype(str)).get_indexer(gold["label"][items])
    return _Raw(inputs[items].tolist(), votes, classes)


def _digits(seed: int) -> _Raw:
    """200 of scikit-learn's noughts and ones, with three simulated voters on the first 100."""
    digits, files = load_digits(n_class=2), []
    for image in digits.images[:200]:
        Image.fromarray(np.uint8(15 * image)).save(stream := io.BytesIO(), "PNG")
        files.append(stream.getvalue())
    right = np.random.default_rng(seed).random((100, 3)) < [0.9, 0.8, 0.7]
    wide = (right == (digits.target[:100, None] == 1)).astype(int)
    return _Raw(files, as_votes(wide, pd.RangeIndex(100)), digits.target[:200])
