"""The crowd data sets, read from a folder that the user names."""

import warnings
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.datasets import LIDC_NODULES
from ambigp.estimators.crowd.data import agreement, majority
from ambigp.io.features import read_features
from ambigp.io.votes import Votes
from ambigp.io.votes.files import read_votes
from ambigp.io.votes.memory import as_votes

SIMULATED = "simulated"


class CrowdSet(NamedTuple):
    """Items with votes.

    Attributes:
        X: Features [N, D].
        votes: On those items.
        side: A row for each item, with whichever of the columns gold (a class index, or -1),
            split, domain and group the set has.
        confidence: [N, C], if the set has a measure of its own in place of agreement.
    """

    X: NDArray[np.float64]
    votes: Votes
    side: pd.DataFrame
    confidence: NDArray[np.float64] | None = None

    @property
    def labels(self) -> NDArray[np.intp]:
        """The majority class [N], or -1."""
        return majority(self.votes.counts())

    @property
    def agreement(self) -> NDArray[np.float64]:
        """The leading class's share of the votes [N]."""
        return agreement(self.votes.counts())

    @property
    def own_test(self) -> NDArray[np.intp]:
        """The rows that have a gold label and no votes, less any that are kept for validation."""
        test = (self.agreement == 0) & (np.asarray(self.side.get("gold", -1)) >= 0)
        return np.flatnonzero(test & (np.asarray(self.side.get("split", "test")) == "test"))

    def take(self, rows: NDArray[np.intp | np.bool_]) -> Self:
        """Some of the items, by position or by mask."""
        confidence = None if self.confidence is None else self.confidence[rows]
        return type(self)(self.X[rows], self.votes.take(rows), self.side.iloc[rows], confidence)

    def with_few_votes(self, most: int, seed: int) -> Self:
        """Keep `most` of each item's votes, picked at random."""
        votes = self.votes
        order = np.random.default_rng(seed).permutation(len(votes.item))
        seat = pd.Series(votes.item[order]).groupby(votes.item[order]).cumcount().to_numpy()
        kept = np.sort(order[seat < most])
        cast = votes.item[kept], votes.annotator[kept], votes.label[kept]
        return self._replace(votes=Votes(*cast, votes.classes, votes.annotators, votes.items))

    def split(self, share: float, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Shuffled training and test rows; `share` of the groups, or items, are for training."""
        rng = np.random.default_rng(seed)
        groups = (
            pd.factorize(self.side["group"])[0] if "group" in self.side else np.arange(len(self.X))
        )
        training = rng.permutation(groups.max() + 1)[groups] < share * (groups.max() + 1)
        return rng.permutation(np.flatnonzero(training)), rng.permutation(np.flatnonzero(~training))


def available(data: Path | None) -> list[str]:
    """The names of the sets under `data`, or without it of those that need no folder."""
    if data is None:
        return [LIDC_NODULES.name, SIMULATED]
    if not (names := sorted(path.parent.name for path in data.glob("crowd/*/votes.csv"))):
        raise FileNotFoundError(f"found no crowd/NAME/votes.csv under {data}")
    return names


def simulated(size: int, features: int, seed: int = 0) -> CrowdSet:
    """Five simulated voters of unequal skill, who all guess on a third of the items."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, features))
    a, b, c = (X @ rng.normal(size=(features, 3))).T / np.sqrt(features)
    gold = 1.5 * a + 1.5 * np.sin(1.5 * b) + a * c + 0.5 * rng.normal(size=size) > 0
    accuracy = np.where(rng.random((size, 1)) < 1 / 3, 0.5, np.linspace(0.8, 0.98, 5))
    wide = (rng.random(accuracy.shape) < accuracy) == gold[:, None]
    side = pd.DataFrame({"gold": gold.astype(int)})
    return CrowdSet(X, as_votes(wide.astype(int), side.index), side)


def load_crowd(data: Path | None, name: str) -> CrowdSet:
    """Read `data/crowd/name`. The shipped lidc_nodules stand in where there is no such folder."""
    if name == SIMULATED:
        return simulated(600, 9)
    folder = None if data is None else data / "crowd" / name
    if name == LIDC_NODULES.name and not (folder and folder.is_dir()):
        folder = LIDC_NODULES
    if folder is None or not (paths := sorted(folder.glob("features.*"))):
        raise FileNotFoundError(f"found no crowd/{name}/features.* under --data {data}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(did not use|exact repeat)")
        X = read_features(paths[0])
        votes = read_votes(folder / "votes.csv", X.index)
    side = pd.DataFrame(index=X.index)
    if paths[0].suffix == ".npz":
        with np.load(paths[0]) as arrays:
            side = side.assign(domain=arrays["domain"]) if "domain" in arrays else side
    if (path := folder / "gold.csv").exists():
        gold = pd.read_csv(path, dtype=str).set_index("item").reindex(X.index)
        side["gold"] = pd.Index(votes.classes.astype(str)).get_indexer(gold["label"])
        side = side.assign(split=gold["split"]) if "split" in gold else side
    for path in (folder / "patients.csv", folder / "groups.csv"):
        if path.exists():
            side["group"] = pd.read_csv(path, dtype=str).set_index("item").iloc[:, 0]
    if not (path := folder / "confidence.csv").exists():
        return CrowdSet(X.to_numpy(), votes, side)
    confidence = read_features(path)
    if len(absent := X.index.difference(confidence.index)):
        raise ValueError(f"{path} has no row for the item {absent[0]!r}")
    return CrowdSet(X.to_numpy(), votes, side, confidence.loc[X.index].to_numpy())
