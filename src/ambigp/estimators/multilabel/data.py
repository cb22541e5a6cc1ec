"""Votes that are each a set of tags, and the same votes as single ticks."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.arrays import Flags, Floats
from ambigp.estimators.crowd.data import CrowdData
from ambigp.io.tags import as_label, tags_of
from ambigp.io.votes.labels import Names


class TagData(NamedTuple):
    """V votes on N items, each for one of K distinct sets of T tags.

    Attributes:
        sets: The votes and the gold labels, with each set as a class.
        tags: [T] the tags' names.
        membership: [K, T] which tags each set holds.
    """

    sets: CrowdData
    tags: Names
    membership: Flags

    @classmethod
    def of(cls, sets: CrowdData, tags: Names) -> Self:
        """Work out the tags in each class of `sets`, whose names `labels_of` wrote from `tags`."""
        names = pd.Index([str(tag) for tag in tags.tolist()])
        membership = np.array([names.isin(tags_of(label)) for label in sets.votes.classes])
        return cls(sets, tags, membership)

    @property
    def num_votes(self) -> NDArray[np.intp]:
        """How many votes [N] each item has."""
        return np.bincount(self.sets.votes.item, minlength=len(self.sets.X))

    @property
    def item_weight(self) -> Floats:
        """How many times each item counts [N], with 0 for one that has no votes."""
        return (self.num_votes > 0) * (1.0 if self.sets.weight is None else self.sets.weight)

    def tick_counts(self) -> NDArray[np.intp]:
        """How many of each item's votes hold each tag, as [N, T]."""
        counts = np.zeros((len(self.sets.X), len(self.tags)), np.intp)
        np.add.at(counts, self.sets.votes.item, self.membership[self.sets.votes.label])
        return counts

    def majority(self) -> Floats:
        """Each item's majority on each tag [N, T]: 1 for, 0 against, ½ for a tie or no votes."""
        return np.asarray((1 + np.sign(2 * self.tick_counts() - self.num_votes[:, None])) / 2)

    def contradicts_majority(self, present: Flags) -> Flags:
        """Which items [N] have a tag on which `present` [N, T] goes against a clear majority."""
        return np.asarray((self.majority() == np.where(present, 0, 1)).any(axis=1))

    def ticks(self) -> CrowdData:
        """The same data as votes of no or yes, in which item n · T + t asks if n has the tag t."""
        sets, votes, num_tags = self.sets, self.sets.votes, len(self.tags)
        num_questions = len(sets.X) * num_tags
        ticks = replace(
            votes,
            item=(votes.item[:, None] * num_tags + np.arange(num_tags)).ravel(),
            annotator=np.repeat(votes.annotator, num_tags),
            label=self.membership[votes.label].ravel().astype(np.intp),
            classes=np.array([False, True]),
            items=np.arange(num_questions),
        )
        gold = weight = None
        if sets.gold is not None:
            gold = np.where(sets.trusted[:, None], self.membership[sets.gold], -1).ravel()
        if sets.weight is not None:
            weight = np.repeat(sets.weight, num_tags)
        no_features = np.empty((num_questions, 0))
        return CrowdData(no_features, ticks, None, gold, weight, groups=sets.groups)


def labels_of(present: Flags, tags: Names) -> Names:
    """Each item's label [N], such as "a;b", from which of the `tags` [T] it has [N, T]."""
    distinct, codes = np.unique(present, axis=0, return_inverse=True)
    return np.array([as_label(tags[row], lone_is_class=False) for row in distinct], object)[codes]


def likeliest_sets(probabilities: Floats, tags: Names) -> tuple[Names, Floats]:
    """Each item's likeliest label [N] and its probability [N], from those of the `tags` [N, T]."""
    p_right = np.maximum(probabilities, 1 - probabilities)
    return labels_of(probabilities > 0.5, tags), p_right.prod(axis=1)
