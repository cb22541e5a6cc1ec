"""Features and votes, in the form that each crowd model takes."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Codes, Flags, Floats, Indices
from ambigp.estimators.crowd.ratings import Scale
from ambigp.inference.fitted import Fit
from ambigp.io.votes import Votes
from ambigp.io.votes.labels import Names
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.panels import Panels
from ambigp.models.crowd.annotators import GPAnnotators
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.crowd.gpc import GPC, GPCConf, GPCPlus
from ambigp.models.crowd.ordinal import GPOrdinal
from ambigp.models.crowd.votes import GPVotes

MODELS: dict[str, type[Classifier]] = {
    "gpc": GPC,
    "votes": GPVotes,
    "gpc-conf": GPCConf,
    "gpc-plus": GPCPlus,
    "annotators": GPAnnotators,
    "ordinal": GPOrdinal,
}


class Numbering(NamedTuple):
    """The `classes` [K] in the order of their numbers, and their `scale` if they are ratings."""

    classes: Names
    scale: Scale | None

    def of_model(self, model: str) -> "Numbering":
        """The numbering that a `model` uses. "ordinal" sorts the classes along their scale."""
        if model != "ordinal" or self.scale is None:
            return self
        order = np.argsort(self.scale.values)
        return Numbering(self.classes[order], self.scale._replace(values=self.scale.values[order]))


class CrowdData(NamedTuple):
    """What a crowd classifier learns from.

    Attributes:
        X: [N, D] scaled features.
        votes: The votes on those items.
        confidence: [N, C] what the user knows of each label's reliability; or None.
        gold: [N] trusted classes, with -1 for none; or None.
        weight: [N] how many times each item counts; or None.
        scale: Where the classes lie, if they are ordered.
        groups: [A] the name of each annotator's group, or None for one who errs alone; or None.
        picked: [N] how each gold label's item was picked: "random", "suspect" or ""; or None.
    """

    X: Floats
    votes: Votes
    confidence: Floats | None
    gold: Codes | None = None
    weight: Floats | None = None
    scale: Scale | None = None
    groups: Names | None = None
    picked: Names | None = None

    @property
    def num_voters(self) -> int:
        """The number of voters: the named annotators, and one more for any unnamed ones."""
        return len(self.votes.annotators) + bool((self.votes.annotator < 0).any())

    @property
    def anonymous(self) -> int | None:
        """The voter who stands for all unnamed ones, if there are any."""
        return len(self.votes.annotators) if (self.votes.annotator < 0).any() else None

    @property
    def trusted(self) -> Flags:
        """Which items [N] have a gold label."""
        return np.zeros(len(self.X), bool) if self.gold is None else self.gold >= 0

    def gold_picked(self, how: str) -> Flags:
        """Which items [N] have a gold label that was `picked` in that way; "" is for no record."""
        picked = np.full(len(self.X), "") if self.picked is None else self.picked
        return np.asarray(self.trusted & (picked == how))

    @property
    def usable(self) -> Flags:
        """Which items [N] have a vote or a gold label, and some weight."""
        labelled = self.trusted | (np.bincount(self.votes.item, minlength=len(self.X)) > 0)
        return labelled if self.weight is None else labelled & (self.weight > 0)

    def take(self, rows: Indices) -> Self:
        """The data on the items at the positions `rows` [M], in that order."""
        by_item = ("X", "confidence", "gold", "weight", "picked")
        arrays = {name: getattr(self, name) for name in by_item}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return self._replace(votes=self.votes.take(rows), **taken)

    def numbered_for(self, model: str) -> Self:
        """The same data, with the classes numbered as in `Numbering.of_model`."""
        if model != "ordinal" or self.scale is None:
            return self
        classes, scale = Numbering(self.votes.classes, self.scale).of_model(model)
        level = np.append(self.scale.levels, -1)  # so that gold's -1 stays -1
        return self._replace(
            votes=replace(self.votes, label=level[self.votes.label], classes=classes),
            gold=None if self.gold is None else level[self.gold],
            scale=scale,
        )

    def voters(self) -> Codes:
        """Who cast each vote [V], out of `num_voters`."""
        return np.where(self.votes.annotator < 0, len(self.votes.annotators), self.votes.annotator)

    def members(self) -> dict[str, Codes]:
        """The annotators in each group, by its name."""
        if self.groups is None:
            return {}
        names = dict.fromkeys(name for name in self.groups if name is not None)
        return {name: np.flatnonzero(self.groups == name) for name in names}

    def ballots(self) -> Ballots:
        """The votes, as the model `Annotators` takes them."""
        weight = np.ones(len(self.X)) if self.weight is None else self.weight
        cast = self.votes.item, self.voters(), self.votes.label
        return Ballots(*cast, gold=self.gold, weight=weight)

    def panels(self) -> Panels:
        """The votes, as the GP models of annotators take them.

        A group casts one vote on an item, its members' commonest, in its first member's name.
        """
        item, voter, answer = self.votes.item, self.voters(), self.votes.label
        is_cast = np.ones(len(item), bool)
        for members in self.members().values():
            by_group = np.flatnonzero(np.isin(voter, members))
            cell = item[by_group] * len(self.votes.classes) + answer[by_group]
            # Sort by item and then from the commonest answer down, and keep each item's first.
            by_group = by_group[np.lexsort((-np.bincount(cell)[cell], item[by_group]))]
            is_cast[by_group] = np.diff(item[by_group], prepend=-1) > 0
            voter[by_group] = members[0]
        return Panels.seating(item[is_cast], voter[is_cast], answer[is_cast], len(self.X))

    def counts(self) -> NDArray[np.intp]:
        """The votes for each class [N, K], for models that take no gold labels.

        A gold label replaces its item's votes by unanimous ones, of at least the median number.
        """
        counts = self.votes.counts()
        if self.gold is not None:
            sizes = counts.sum(axis=1)
            panel = np.maximum(sizes, int(np.median(sizes[sizes > 0])))
            unanimous = panel[:, None] * (self.gold[:, None] == np.arange(counts.shape[1]))
            counts = np.where(self.trusted[:, None], unanimous, counts)
        return counts

    def side_information(self) -> Floats:
        """The user's confidence if given, else each item's agreement; [N, C]."""
        if self.confidence is not None:
            return self.confidence
        return leading_share(self.counts())[:, None]

    def arguments(self, model: Classifier) -> tuple[Indices, dict[str, Any]]:
        """The rows that a model can learn from, and its arguments for those rows.

        Ties are left out by the models that take one label.
        """
        usable = self.usable
        data: dict[str, Any] = {"X": self.X, "weight": self.weight}
        if isinstance(model, GPVotes):
            data["counts"] = self.counts()
        elif isinstance(model, GPC | GPCConf | GPCPlus):
            data["y"] = labels = majority(self.counts())
            data["confidence"] = None if isinstance(model, GPC) else self.side_information()
            usable &= labels >= 0
        else:
            data |= {**self.panels().arguments(), "gold": self.gold}
        arguments = {name: array for name, array in data.items() if array is not None}
        rows = np.flatnonzero(usable)
        return rows, arguments if usable.all() else model.take(arguments, rows)

    def left_out(self, fit: Fit, target: str) -> Floats:
        """Leave-one-out probabilities [N, K] of the votes' classes, from a `fit` to these data.

        An item that the fit did not use, such as a tie, gets an ordinary prediction.
        """
        assert isinstance(fit.model, Classifier)
        rows, _ = self.arguments(fit.model)
        probabilities = np.empty((len(self.X), len(self.votes.classes)))
        probabilities[rows] = fit.loo_proba(target=target)
        if len(unfitted := np.setdiff1d(np.arange(len(self.X)), rows)):
            probabilities[unfitted] = fit.predict_proba(self.X[unfitted], target=target)
        if isinstance(fit.model, GPOrdinal) and self.scale is not None:
            return np.take(probabilities, self.scale.levels, axis=1)
        return probabilities


def majority(counts: NDArray[np.intp]) -> Codes:
    """The class with most votes [N], or -1 for a tie or no votes, from `counts` [N, K]."""
    return np.where(leaders(counts).sum(axis=1) == 1, counts.argmax(axis=1), -1)


def leaders(counts: NDArray[np.intp]) -> Flags:
    """Which classes [N, K] have most votes."""
    return np.asarray(counts == counts.max(axis=1, keepdims=True))


def leading_share(counts: NDArray[np.intp]) -> Floats:
    """The leading class's share of the votes [N]; zero without votes."""
    return np.asarray(counts.max(axis=1) / np.maximum(counts.sum(axis=1), 1))
