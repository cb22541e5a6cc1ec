"""The crowd data sets, read from a folder that the user names."""

import warnings
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.datasets import LIDC_NODULES
from ambigp.estimators.crowd.data import leading_share, majority
from ambigp.io.features import read_features
from ambigp.io.votes import Votes
from ambigp.io.votes.files import read_votes
from ambigp.io.votes.memory import as_votes

SIMULATED = "simulated"


class CrowdSet(NamedTuple):
    """N items with features and votes, as the experiments pass them around.

    Attributes:
        X: Features [N, D].
        votes: The votes on those items. An item may have none.
        side: A row for each item, with whichever of these columns the set has: "gold", the true
            class's index or -1; "split", the source's train, valid or test; "domain", the part of
            the set that the item is from; and "group", such as a patient, which a split keeps
            together.
        confidence: [N, C], if the set has a measure of confidence to use in place of agreement.
    """

    X: NDArray[np.float64]
    votes: Votes
    side: pd.DataFrame
    confidence: NDArray[np.float64] | None = None

    @property
    def labels(self) -> NDArray[np.intp]:
        """Each item's majority class [N], or -1 for a tie or no votes."""
        return majority(self.votes.counts())

    @property
    def agreement(self) -> NDArray[np.float64]:
        """The leading class's share of each item's votes [N]; 0 for an item without votes."""
        return leading_share(self.votes.counts())

    @property
    def own_test(self) -> NDArray[np.intp]:
        """The rows of the set's own test items, if it has any.

        They have a gold label and no votes, and their split, if the set names one, is "test".
        """
        has_gold = np.asarray(self.side.get("gold", -1)) >= 0
        in_test_split = np.asarray(self.side.get("split", "test")) == "test"
        return np.flatnonzero((self.agreement == 0) & has_gold & in_test_split)

    def take(self, rows: NDArray[np.intp | np.bool_]) -> Self:
        """Some of the items, by position or by mask."""
        confidence = None if self.confidence is None else self.confidence[rows]
        return type(self)(self.X[rows], self.votes.take(rows), self.side.iloc[rows], confidence)

    def with_few_votes(self, most: int, seed: int) -> Self:
        """The same items, each with at most `most` of its votes, picked at random."""
        votes = self.votes
        order = np.random.default_rng(seed).permutation(len(votes.item))
        rank_in_item = pd.Series(votes.item[order]).groupby(votes.item[order]).cumcount().to_numpy()
        chosen = np.sort(order[rank_in_item < most])
        columns = votes.item[chosen], votes.annotator[chosen], votes.label[chosen]
        return self._replace(votes=Votes(*columns, votes.classes, votes.annotators, votes.items))

    def split(self, share: float, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The training rows and the test rows of a random split, each shuffled.

        A `share` of the groups are for training. In a set without groups, each item is one.
        """
        rng = np.random.default_rng(seed)
        if "group" in self.side:
            group, _ = pd.factorize(self.side["group"])
        else:
            group = np.arange(len(self.X))
        num_groups = group.max() + 1
        training = rng.permutation(num_groups)[group] < share * num_groups
        return rng.permutation(np.flatnonzero(training)), rng.permutation(np.flatnonzero(~training))


def available(data: Path | None) -> list[str]:
    """The names of the sets in `data/crowd`; without `data`, the two that need no folder."""
    if data is None:
        return [LIDC_NODULES.name, SIMULATED]
    if not (names := sorted(path.parent.name for path in data.glob("crowd/*/votes.csv"))):
        raise FileNotFoundError(f"found no crowd/NAME/votes.csv under {data}")
    return names


def simulated(size: int, features: int, seed: int = 0) -> CrowdSet:
    """`size` items of two classes, with `features` normal features and five simulated votes each.

    The true class is a noisy, nonlinear function of three random projections of the features. The
    voters are from 80% to 98% right, except on a third of the items, where they all guess.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, features))
    a, b, c = (X @ rng.normal(size=(features, 3))).T / np.sqrt(features)
    gold = 1.5 * a + 1.5 * np.sin(1.5 * b) + a * c + 0.5 * rng.normal(size=size) > 0
    accuracy = np.where(rng.random((size, 1)) < 1 / 3, 0.5, np.linspace(0.8, 0.98, 5))
    is_right = rng.random(accuracy.shape) < accuracy
    wide = is_right == gold[:, None]  # [N, 5]: a right vote is the gold, a wrong one its opposite
    side = pd.DataFrame({"gold": gold.astype(int)})
    return CrowdSet(X, as_votes(wide.astype(int), side.index), side)


def load_crowd(data: Path | None, name: str) -> CrowdSet:
    """Read the set in `data/crowd/name`; docs/experiments.md describes its files.

    The name "simulated" gives 600 simulated items, and "lidc_nodules" gives the shipped set if
    `data` has no such folder.
    """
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
            if "domain" in arrays:
                side["domain"] = arrays["domain"]
    if (path := folder / "gold.csv").exists():
        gold = pd.read_csv(path, dtype=str).set_index("item").reindex(X.index)
        side["gold"] = pd.Index(votes.classes.astype(str)).get_indexer(gold["label"])
        if "split" in gold:
            side["split"] = gold["split"]
    for path in (folder / "patients.csv", folder / "groups.csv"):
        if path.exists():
            side["group"] = pd.read_csv(path, dtype=str).set_index("item").iloc[:, 0]
    if not (path := folder / "confidence.csv").exists():
        return CrowdSet(X.to_numpy(), votes, side)
    confidence = read_features(path)
    if len(absent := X.index.difference(confidence.index)):
        raise ValueError(f"{path} has no row for the item {absent[0]!r}")
    return CrowdSet(X.to_numpy(), votes, side, confidence.loc[X.index].to_numpy())
