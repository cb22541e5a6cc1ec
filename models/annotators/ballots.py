"""The data of the model of annotators: a list of votes, and what else is known of their items."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ambigp.arrays import Codes, Floats
from ambigp.models.base.checks import as_integers, as_real
from ambigp.models.base.model import PreparedData


class Ballots(NamedTuple):
    """V votes on N items, among K classes. The fields are the arguments of `Annotators`.

    Attributes:
        item: [V] the item that each vote is about.
        annotator: [V] who cast it.
        answer: [V] the class that it names; None to simulate the votes.
        context: [V] a circumstance that changes how everyone answers, such as the tag that the
            annotator gave to the token before; or None.
        gold: [N] the true classes, with -1 where unknown; or None.
        expected: [N, K] the probabilities of each item's main reading from its features alone;
            None to learn the classes' base rates instead.
        weight: [N] how many times each item counts; or None.
    """

    item: Codes
    annotator: Codes
    answer: Any = None
    context: Codes | None = None
    gold: Codes | None = None
    expected: Floats | None = None
    weight: Floats | None = None

    def checked(self) -> Self:
        """The same ballots as arrays, once their types and lengths have been checked."""
        arrays = self.arguments()
        by_vote: list[str] = [
            name for name in ("item", "annotator", "answer", "context") if name in arrays
        ]
        for name in by_vote:
            arrays[name] = as_integers(arrays[name], name, ndim=1, lowest=0).astype(np.intp)
        if len({len(arrays[name]) for name in by_vote}) > 1 or not len(arrays["item"]):
            raise ValueError(f"{', '.join(by_vote)} must each have one element for each vote")
        if "gold" in arrays:
            arrays["gold"] = as_integers(arrays["gold"], "gold", ndim=1, lowest=-1)
        for name, ndim in (("expected", 2), ("weight", 1)):
            if name in arrays:
                arrays[name] = as_real(arrays[name], name).astype(float)
                valid = np.isfinite(arrays[name]).all() and (arrays[name] >= 0).all()
                if arrays[name].ndim != ndim or not valid:
                    raise ValueError(f"{name} must have {ndim} axes, and numbers from 0 upwards")
        lengths = {len(arrays[name]) for name in ("gold", "expected", "weight") if name in arrays}
        if len(lengths) > 1 or any(length <= arrays["item"].max() for length in lengths):
            raise ValueError("gold, expected and weight must each have one row for each item")
        return type(self)(**arrays)

    def arguments(self) -> PreparedData:
        """The fields that are not None, by name."""
        return {name: array for name, array in self._asdict().items() if array is not None}

    @property
    def num_items(self) -> int:
        """N, which counts items without votes only if an array by item shows them."""
        for by_item in (self.gold, self.expected, self.weight):
            if by_item is not None:
                return len(by_item)
        return int(self.item.max()) + 1

    @property
    def floored_expected(self) -> Any:
        """`expected` [N, K] plus 1e-12, so that its logarithm is finite; None if it is None."""
        return None if self.expected is None else self.expected + 1e-12

    def counts(self, num_classes: int, vote_weight: Floats | None = None) -> sparse.csr_array:
        """Each item's votes for each class [N, K]. A vote is worth 1, or its `vote_weight` [V]."""
        worth = np.ones(len(self.item)) if vote_weight is None else vote_weight
        return sparse.csr_array((worth, (self.item, self.answer)), (self.num_items, num_classes))


class Voices(NamedTuple):
    """V votes, sorted into those cast alone and the G joint votes of groups.

    A *joint vote* is all the votes on one item by the members of one group, who err together. It
    counts as one voice; `likelihood` has the formula.

    Attributes:
        alone: The positions of the votes of annotators who are in no group.
        grouped: [M] the positions of the other votes.
        joint: [M] which joint vote each of those is part of.
        joint_item: [G] the item of each joint vote.
        joint_table: [G] its group's table. The groups' tables follow the annotators'.
        joint_context: [G] the context of that table: the tag that is voted on, or 0.
    """

    alone: Codes
    grouped: Codes
    joint: Codes
    joint_item: Codes
    joint_table: Codes
    joint_context: Codes

    @classmethod
    def of(cls, ballots: Ballots, groups: Codes, num_tags: int = 1) -> Self:
        """The voices of `ballots`, given each annotator's group [A], with -1 for none."""
        group = groups[ballots.annotator]
        grouped, num_groups = np.flatnonzero(group >= 0), max(int(groups.max()) + 1, 1)
        keys = ballots.item[grouped] * num_groups + group[grouped]
        keys, joint = np.unique(keys, return_inverse=True)
        joint_item, joint_group = np.divmod(keys, num_groups)
        alone, joint_table = np.flatnonzero(group < 0), len(groups) + joint_group
        return cls(alone, grouped, joint, joint_item, joint_table, joint_item % num_tags)
