"""Each item's votes, in a form whose size goes with the number of votes.

A table with a row for each item is as wide as the largest panel, so one item that thousands of
people answered would widen all the others. Rows therefore have a limited number of seats, and the
votes that find none are listed. That is the hybrid sparse format of Bell and Garland (2009).
"""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ambigp.arrays import Codes
from ambigp.models.base.checks import as_integers
from ambigp.models.base.model import PreparedData

_FEWEST_SEATS = 16  # panels up to this size are never cut
_ROOM = 3  # beyond that, the seats are at most this many times the mean panel


class Panels(NamedTuple):
    """V votes on N items.

    Attributes:
        votes: [N, R] answers, with -1 for an empty seat.
        annotators: [N, R] who gave them, with -1 for an empty seat.
        overflow: [W, 3] the item, the annotator and the answer of each vote without a seat.

    Example:
        >>> panels = Panels.seating([0, 0, 2], [1, 0, 1], [1, 1, 0], size=3)
        >>> panels.votes.tolist(), panels.counts(2).tolist()
        ([[1, 1], [-1, -1], [0, -1]], [[0, 2], [0, 0], [1, 0]])
    """

    votes: Any
    annotators: Any
    overflow: Any = None

    @classmethod
    def seating(cls, item: ArrayLike, annotator: ArrayLike, answer: ArrayLike, size: int) -> Self:
        """Arrange a list of votes as panels. Votes that do not fit in their item's row overflow.

        Args:
            item, annotator, answer: [V] the three codes of each vote.
            size: The number of items, N.
        """
        triples = np.column_stack([item, annotator, answer]).astype(np.intp)
        triples = triples[np.argsort(triples[:, 0], kind="stable")]
        sizes = np.bincount(triples[:, 0], minlength=size)
        width, first_of_item = num_seats(sizes), np.cumsum(sizes) - sizes
        seat = np.arange(len(triples)) - first_of_item[triples[:, 0]]
        seated = seat < width
        is_taken = np.arange(width) < sizes[:, None]
        annotators, votes = np.full((2, *is_taken.shape), -1)
        annotators[is_taken], votes[is_taken] = triples[seated, 1], triples[seated, 2]
        return cls(votes, annotators, None if seated.all() else triples[~seated])

    @classmethod
    def checked(
        cls,
        votes: ArrayLike,
        annotators: ArrayLike | None = None,
        overflow: ArrayLike | None = None,
    ) -> Self:
        """Check a user's arrays, which are as in the class's attributes; NaN is an empty seat too.

        Without `annotators`, each column of `votes` is one annotator.
        """
        votes = np.asarray(votes)
        votes = np.nan_to_num(votes, nan=-1) if votes.dtype.kind == "f" else votes
        votes = as_integers(votes, "votes", ndim=2, lowest=-1)
        if overflow is not None:
            overflow = as_integers(overflow, "overflow", ndim=2, lowest=0)
            if overflow.shape[1] != 3 or (overflow[:, 0] >= len(votes)).any():
                raise ValueError("each row of overflow must hold an item, an annotator and a vote")
        if annotators is None:
            columns = np.broadcast_to(np.arange(votes.shape[1]), votes.shape)
            return cls.seating(*cls(votes, columns, overflow).long(), len(votes))
        annotators = as_integers(annotators, "annotators", ndim=2, lowest=-1)
        if annotators.shape != votes.shape or (annotators[votes >= 0] < 0).any():
            raise ValueError("annotators must have the shape of votes, and name every voter")
        return cls(votes, np.where(votes >= 0, annotators, -1), overflow)

    @classmethod
    def of(cls, data: PreparedData) -> Self:
        """The panels among a model's prepared arguments."""
        return cls(data["votes"], data["annotators"], data.get("overflow"))

    def arguments(self) -> PreparedData:
        """The fields that are not None, by name, as a model takes them and `of` reads them."""
        return {name: array for name, array in self._asdict().items() if array is not None}

    def long(self) -> tuple[Codes, Codes, Codes]:
        """The item, the annotator and the answer [V] of each vote."""
        seats = np.nonzero(self.votes >= 0)
        triples = np.column_stack([seats[0], self.annotators[seats], self.votes[seats]])
        if self.overflow is not None:
            triples = np.vstack([triples, self.overflow])
        item, annotator, answer = triples.T
        return item, annotator, answer

    def counts(self, classes: int) -> Codes:
        """The votes [N, K] for each of `classes`, or for more if the votes name more."""
        item, _, answer = self.long()
        classes = max(classes, int(answer.max(initial=0)) + 1)
        cells = np.bincount(item * classes + answer, minlength=len(self.votes) * classes)
        return cells.reshape(-1, classes)

    def take(self, rows: Codes) -> Self:
        """The panels at the positions `rows` [M]."""
        return type(self)(
            self.votes[rows], self.annotators[rows], take_overflow(self.overflow, rows)
        )

    def log_likelihood(self, log_tables: Array) -> Array:
        """log p(an item's votes | its hidden state) [N, Z].

        Args:
            log_tables: [A, Z, K] log p(answer | annotator, hidden state).
        """
        by_answer = jnp.swapaxes(log_tables, 1, 2)
        log_by_seat = by_answer[self.annotators, self.votes]
        total = jnp.sum(jnp.where((self.votes >= 0)[..., None], log_by_seat, 0.0), axis=-2)
        if self.overflow is None:
            return total
        item, annotator, answer = self.overflow.T
        return total.at[..., item, :].add(by_answer[annotator, answer])


def num_seats(panel_sizes: ArrayLike) -> int:
    """A number of seats, at least 1, that fits most panels, but not one far above the mean."""
    sizes = np.asarray(panel_sizes)
    return max(1, min(int(sizes.max()), max(_FEWEST_SEATS, math.ceil(_ROOM * sizes.mean()))))


def take_overflow(overflow: Codes | None, rows: Codes) -> Codes | None:
    """The unseated votes [W', 3] on the items at `rows` [M], which are numbered anew."""
    if overflow is None:
        return None
    overflow = overflow[np.argsort(overflow[:, 0], kind="stable")]
    first, last = (np.searchsorted(overflow[:, 0], rows, side) for side in ("left", "right"))
    # Row i's votes are overflow[first[i] : last[i]]; `places` strings those ranges together.
    item = np.repeat(np.arange(len(rows)), last - first)
    places = last[item] - np.cumsum(last - first)[item] + np.arange(len(item))
    return np.column_stack([item, overflow[places, 1:]])
