"""Several people's labels for one structure, checked, and arranged for the likelihood.

The likelihood takes the votes of all nodes as one array [n, R], whose columns are called *seats*.
If one structure had very many annotators, it would widen that array for all. So the seats may be
limited, and the votes that get none are listed apart, as in `ambigp.models.annotators.panels`.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Indices
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.base.checks import as_list, as_real
from ambigp.models.crf.maps import UNKNOWN, as_shaped


class Annotations(NamedTuple):
    """What R people said of one structure's n nodes, with -1 where they said nothing.

    Attributes:
        votes: [n, R], with a column for each labelling of the structure.
        annotators: [R], who made each column. One annotator may have made several.
        gold: [n], trusted labels.
    """

    votes: NDArray[np.int32]
    annotators: Indices
    gold: NDArray[np.int32]

    @property
    def highest(self) -> NDArray[np.int32]:
        """[n], each node's highest label, which is -1 only if nothing is known of it."""
        return np.maximum(self.votes.max(axis=1, initial=UNKNOWN), self.gold)

    def at(self, nodes: Indices | slice) -> "Annotations":
        """The annotations of only some `nodes`."""
        return Annotations(self.votes[nodes], self.annotators, self.gold[nodes])


def checked_annotations(y: object, shapes: Sequence[tuple[int, ...]]) -> list[Annotations]:
    """A user's `y` as the annotations of structures with these `shapes`.

    Each element of `y` is either a dict from an annotator's number to a label map or a stack of
    maps, or a single map of trusted labels.
    """
    items = as_list(y, "y")
    if len(items) != len(shapes):
        raise ValueError(f"X has {len(shapes)} elements, but y has {len(items)}")
    return [_checked(item, shapes[i], f"y[{i}]") for i, item in enumerate(items)]


def as_ballots(annotations: Sequence[Annotations]) -> Ballots:
    """Some structures' votes and gold labels as `Ballots`, whose items are all their nodes."""
    node, annotator, answer, _ = unseated(annotations, 0).T
    gold = np.concatenate([structure.gold for structure in annotations], dtype=np.intp)
    return Ballots(node, annotator, answer, gold=gold, weight=np.ones(len(gold)))


def anonymous_annotator(annotations: Sequence[Annotations]) -> int | None:
    """The number that stands for anonymous annotators, or None if there seems to be none.

    That is the number which most often labels one structure more than once.
    """
    repeats = Counter[int]()
    for structure in annotations:
        numbers = structure.annotators.tolist()
        repeats += Counter(numbers) - Counter(set(numbers))
    return max(repeats, key=repeats.__getitem__, default=None)


def _checked(item: Any, shape: tuple[int, ...], name: str) -> Annotations:
    """One structure's element of `y`, whose maps must have that `shape`."""
    size, annotators, maps = math.prod(shape), [], []
    gold = np.full(size, UNKNOWN, np.int32)
    if not isinstance(item, Mapping):
        item, gold = {}, as_shaped(item, shape, name).ravel()
    for annotator, labels in item.items():
        if not (isinstance(annotator, int | np.integer) and annotator >= 0):
            raise ValueError(
                f"{name} has the annotator {annotator!r}; the model takes numbers from 0, and "
                "Tagger and Segmenter take names"
            )
        entry_name = f"{name}[{annotator}]"
        array = as_real(labels, entry_name)
        is_stack = array.shape[1:] == shape
        for label_map in array if is_stack else [array]:
            annotators.append(annotator)
            maps.append(as_shaped(label_map, shape, entry_name).ravel())
    votes = np.array(maps, np.int32).reshape(len(maps), size).T
    return Annotations(votes, np.array(annotators, np.intp), gold)


def seated(
    annotations: Sequence[Annotations], seats: int | None = None
) -> dict[str, NDArray[np.int32]]:
    """The `votes` and `annotators` [n, R] of all the structures' nodes, and any `gold` [n].

    R is `seats`, and a structure's columns beyond that are left for `unseated`. By default there
    is room for all.
    """
    seats = seats or max(1, *(len(structure.annotators) for structure in annotations))
    gold = np.concatenate([structure.gold for structure in annotations])
    votes, annotators = np.full((2, len(gold), seats), UNKNOWN, np.int32)
    first = 0
    for structure in annotations:
        block = structure.votes[:, :seats]
        rows, columns = slice(first, first + len(block)), slice(block.shape[1])
        votes[rows, columns] = block
        annotators[rows, columns] = np.where(block >= 0, structure.annotators[:seats], UNKNOWN)
        first += len(block)
    arrays = {"votes": votes, "annotators": annotators}
    if (gold >= 0).any():
        arrays["gold"] = gold
    return arrays


def unseated(annotations: Sequence[Annotations], seats: int) -> Indices:
    """The W votes that `seated` leaves out with so many `seats`, as [W, 4].

    Each row holds the node, the annotator, the answer, and the answer in the same column at the
    node before, which is -1 at a structure's first node.
    """
    first, blocks = 0, [np.zeros((0, 4), np.intp)]
    for votes, annotators, _ in annotations:
        node, column = np.nonzero(votes[:, seats:] >= 0)
        column += seats
        previous = np.where(node > 0, votes[node - 1, column], UNKNOWN)
        blocks.append(
            np.column_stack([first + node, annotators[column], votes[node, column], previous])
        )
        first += len(votes)
    return np.concatenate(blocks)
