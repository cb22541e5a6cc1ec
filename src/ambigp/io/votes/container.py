"""Votes as integer arrays, with the names that they stand for."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ambigp.arrays import Codes
from ambigp.io.messages import listing, quote
from ambigp.io.names import label_key
from ambigp.io.tags import have_tag, split_tags
from ambigp.io.votes.items import rows_by_index
from ambigp.io.votes.labels import Names, encode, native


@dataclass(frozen=True, eq=False, repr=False)
class Votes:
    """V votes on N items, among K classes, by A annotators. An item may have no votes.

    `read_votes` and `Votes.from_counts` make them, and `CrowdClassifier.fit` takes them.

    Attributes:
        item: [V] the row of the features that each vote is about.
        annotator: [V] an index into `annotators`, or -1 where the annotator is unnamed.
        label: [V] an index into `classes`.
        classes: [K] the names of the classes; sorted, except by `one_against_rest`.
        annotators: [A] the sorted names of the annotators.
        items: [N] the ids of the items.

    Example:
        >>> import ambigp as ag
        >>> votes = ag.Votes.from_counts([[2, 1], [0, 1]])
        >>> votes.item.tolist(), votes.label.tolist()
        ([0, 0, 0, 1], [0, 0, 1, 1])
    """

    item: Codes
    annotator: Codes
    label: Codes
    classes: Names
    annotators: Names
    items: Names

    @classmethod
    def from_counts(cls, counts: ArrayLike | pd.DataFrame, items: pd.Index | None = None) -> Self:
        """Unnamed votes, from the number that each class got.

        Args:
            counts: [N, K] whole numbers. A DataFrame's columns name the classes; an array's
                classes are 0, 1, ...
            items: [N] the items' ids; by default a DataFrame's index, or row numbers.

        Example:
            >>> import pandas as pd
            >>> import ambigp as ag
            >>> ag.Votes.from_counts(pd.DataFrame({"cat": [3, 0], "dog": [1, 2]}))
            <Votes: 6 on 2 items by 0 named annotators, among 'cat', 'dog'>
        """
        if np.ndim(counts) != 2:
            raise ValueError(f"counts: expected the shape [items, classes], not {np.shape(counts)}")
        items = pd.DataFrame(counts).index if items is None else items
        if isinstance(counts, pd.DataFrame):
            frame, rows = counts, rows_by_index(counts.index, items, "counts")
        else:
            frame = pd.DataFrame(np.asarray(counts))
            rows = rows_by_index(frame.index, pd.RangeIndex(len(items)), "counts")
        if not frame.columns.is_unique:
            raise ValueError("counts: two columns name the same class; add them up or rename one")
        values = frame.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        invalid = ~np.isfinite(values) | (values < 0) | (values != np.round(values))
        if invalid.any():
            row, column = np.argwhere(invalid)[0]
            raise ValueError(
                f"counts, row {frame.index[row]}, column {quote(frame.columns[column])}: "
                f"{quote(frame.iat[row, column])} is not a count; use 0, 1, 2, ..."
            )
        codes, classes = encode(frame.columns)
        repeats = values.astype(np.intp)
        item = np.repeat(rows, repeats.sum(axis=1))
        label = np.repeat(np.tile(codes, len(rows)), repeats.ravel())
        return cls(item, np.full_like(item, -1), label, classes, np.array([], str), native(items))

    def __repr__(self) -> str:
        return (
            f"<Votes: {len(self.item):,} on {len(self.items):,} items by {len(self.annotators):,} "
            f"named annotators, among {listing(self.classes.tolist())}>"
        )

    @property
    def named(self) -> bool:
        """Whether annotators are known. Single votes may be unnamed even so."""
        return len(self.annotators) > 0

    def counts(self) -> Codes:
        """The number of votes [N, K] that each item got for each class."""
        n_items, n_classes = len(self.items), len(self.classes)
        cells = np.bincount(self.item * n_classes + self.label, minlength=n_items * n_classes)
        return cells.reshape(n_items, n_classes)

    def panels(self) -> tuple[Codes, Codes]:
        """Each item's labels [N, R] and annotators [N, R], padded with -1 to the largest panel."""
        sizes = np.bincount(self.item, minlength=len(self.items))
        order = np.argsort(self.item, kind="stable")
        has_vote = np.arange(sizes.max(initial=0)) < sizes[:, None]
        labels, annotators = np.full((2, *has_vote.shape), -1)
        labels[has_vote], annotators[has_vote] = self.label[order], self.annotator[order]
        return labels, annotators

    def take(self, rows: ArrayLike | slice) -> Self:
        """The votes on `X[rows]`, in that order. Classes and annotators keep their codes.

        Args:
            rows: Positions [M], a boolean mask [N] or a slice.

        Example:
            >>> Votes.from_counts([[2, 1], [0, 1], [3, 0]]).take([2, 0]).counts().tolist()
            [[3, 0], [2, 1]]
        """
        chosen = pd.RangeIndex(len(self.items))[rows].to_numpy()
        sizes = np.bincount(self.item, minlength=len(self.items))
        new_sizes = sizes[chosen]
        # Where each chosen item's votes start, among the votes sorted by item and among the new.
        old_starts = (np.cumsum(sizes) - sizes)[chosen]
        new_starts = np.cumsum(new_sizes) - new_sizes
        item = np.repeat(np.arange(len(chosen)), new_sizes)
        place_in_panel = np.arange(len(item)) - new_starts[item]
        taken_votes = np.argsort(self.item, kind="stable")[old_starts[item] + place_in_panel]
        return replace(
            self,
            item=item,
            annotator=self.annotator[taken_votes],
            label=self.label[taken_votes],
            items=self.items[chosen],
        )

    def one_against_rest(self, positive: object) -> Self:
        """Votes between two classes: all the others, then `positive`.

        Two classes keep their names. More become the text "not <name>" and "<name>".

        Args:
            positive: One of the classes. It may be given as text and in any letter case. Labels
                with several tags, such as "a;b", count as positive if it is one of them.

        Example:
            >>> votes = Votes.from_counts([[2, 1, 4]]).one_against_rest(1)
            >>> votes.classes.tolist(), votes.counts().tolist()
            (['not 1', '1'], [[6, 1]])
        """
        names = self.classes.tolist()
        positives = np.flatnonzero(have_tag(names, positive))
        exact = [code for code in positives if label_key(names[code]) == label_key(positive)]
        if len(positives) == 0 or len(exact) > 1:
            tags = sorted(set(chain(*split_tags(map(str, names)).values())))
            choices = listing(names if set(tags) == set(map(str, names)) else tags, 30)
            raise ValueError(f"{quote(positive)} is not one of the labels; choose from {choices}")
        if len(names) == 2 and len(positives) == 1:
            classes = self.classes[[1 - positives[0], positives[0]]]
        else:
            name = names[exact[0]] if exact else positive
            classes = np.array([f"not {name}", str(name)])
        return replace(self, label=np.isin(self.label, positives).astype(np.intp), classes=classes)
