"""Who counts as one voice on an item: an annotator, or a whole group that errs together.

A group perceives an item once. It turns that reading into its own through a table, as an annotator
would, and each member then reports the group's reading through theirs:

    p(the members' votes | perceived r) = Σ_j table[group, r, j] Π_members table[member, j, vote].

However many members agree, they are therefore worth no more than their group's one reading.
"""

from typing import NamedTuple, Self

import numpy as np

from ambigp.arrays import Codes
from ambigp.models.annotators.ballots import Ballots


class Voices(NamedTuple):
    """V votes, sorted into those cast alone and the G joint votes of groups.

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
