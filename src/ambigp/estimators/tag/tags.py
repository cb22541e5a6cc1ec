"""Users' tags, by one person or by several, as the numbers that the models take.

All that is known of one sequence's tags is its *tagging*. The user gives a `TaggingLike`,
`checked_taggings` makes a `Tagging` of it, and `TagCoding` numbers that as a `CodedTagging`.
"""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.estimators.tag.spans import marks_spans
from ambigp.io.messages import listing
from ambigp.models.base.checks import as_list

MOST_TAGS = 256

type Tag = str | int
type TagArray = NDArray[np.str_ | np.int_]
type TagList = list[Tag | None]
"""A tag for each token of a sequence, with None for an unknown one."""
type CodedTags = NDArray[np.int32]
"""The number of each token's tag [T], with -1 for an unknown one."""

type TaggingLike = Sequence[object] | NDArray[np.generic] | pd.Series | Mapping[Any, object]
"""T trusted tags, or a mapping from each annotator to T tags or to several lists of them."""
type Tagging = TagList | dict[Hashable, list[TagList]]
"""One sequence's trusted tags, or by annotator each list of tags that they gave."""
type CodedTagging = CodedTags | dict[int, NDArray[np.int32]]
"""One sequence's trusted tags [T], or by annotator's number their R lists of tags [R, T]."""


def checked_taggings(y: Sequence[TaggingLike], lengths: Sequence[int]) -> list[Tagging]:
    """The user's `y`, for sequences of these `lengths`. None, NaN, "" and -1 mean unknown."""
    items = as_list(y, "y")
    if len(items) != len(lengths):
        raise ValueError(f"X has {len(lengths):,} sequences, but y has {len(items):,}")
    taggings: list[Tagging] = []
    for i, (item, length) in enumerate(zip(items, lengths, strict=True)):
        if not isinstance(item, Mapping):
            taggings.append(_checked_list(item, length, f"y[{i}]"))
            continue
        by_annotator = {
            annotator: _checked_lists(tags, length, f"y[{i}][{annotator!r}]")
            for annotator, tags in item.items()
        }
        has_votes = any(tag is not None for tags in _lists(by_annotator) for tag in tags)
        taggings.append(by_annotator if has_votes else [None] * length)
    return taggings


def stacked(tagging: CodedTagging) -> NDArray[np.int32]:
    """All R lists of tags that a sequence has, whoever gave them, as [R, T]."""
    return np.concatenate([*tagging.values()]) if isinstance(tagging, dict) else tagging[None]


def trusted(taggings: Sequence[CodedTagging]) -> list[CodedTags]:
    """The `taggings` of a tagger that has no annotators, so that each is one list of tags."""
    return [tags for (tags,) in map(stacked, taggings)]


class TagCoding(NamedTuple):
    """The numbering of tags and of annotators.

    Attributes:
        classes: [K] the tags, each at the position that is its number.
        annotators: Their names, likewise. There are none if all tags are trusted.
    """

    classes: TagArray
    annotators: list[Hashable]

    @classmethod
    def of(cls, taggings: Sequence[Tagging]) -> Self:
        """The tags and the annotators that occur in some sequences, each in sorted order."""
        lists = [tags for tagging in taggings for tags in _lists(tagging)]
        seen = {tag for tags in lists for tag in tags if tag is not None}
        if len({isinstance(tag, str) for tag in seen}) > 1:
            raise ValueError(f"the tags mix text and numbers: {listing(sorted(seen, key=str))}")
        if len(seen) < 2:
            too_few = f"only the tag {listing(seen)}" if seen else "no known tag"
            raise ValueError(f"y holds {too_few}; at least two are needed")
        if len(seen) > MOST_TAGS:
            raise ValueError(
                f"there are {len(seen):,} different tags, and the most is {MOST_TAGS}; check that "
                f"these are the tags: {listing(sorted(seen))}"
            )
        besides_outside = seen - {"O"}
        plain = sorted(tag for tag in besides_outside if not marks_spans([tag]))
        if plain and 2 * len(plain) < len(besides_outside):
            message = f"most tags mark spans, as B-PER does, but not {listing(plain)}"
            warnings.warn(f"{message}; so all are taken as plain classes", stacklevel=3)
        names = {name for tagging in taggings if isinstance(tagging, dict) for name in tagging}
        return cls(np.array(sorted(seen)), sorted(names, key=lambda name: (str(type(name)), name)))

    def coded(self, taggings: Sequence[Tagging]) -> list[CodedTagging]:
        """The `taggings` in numbers. A tag or an annotator that has no number is an error."""
        tag_numbers = {tag: k for k, tag in enumerate(self.classes.tolist())} | {None: -1}
        annotator_numbers = {name: a for a, name in enumerate(self.annotators)}

        def coded_list(tags: TagList) -> CodedTags:
            return np.array(_looked_up(tags, tag_numbers, "tag"), np.int32)

        def coded_tagging(tagging: Tagging) -> CodedTagging:
            if not isinstance(tagging, dict):
                return coded_list(tagging)
            annotators = _looked_up(tagging, annotator_numbers, "annotator")
            by_number = dict(zip(annotators, tagging.values(), strict=True))
            return {a: np.array([*map(coded_list, by_number[a])]) for a in sorted(by_number)}

        return [coded_tagging(tagging) for tagging in taggings]


def _lists(tagging: Tagging) -> Iterator[TagList]:
    """Every list of tags that a sequence has, whoever gave it."""
    if isinstance(tagging, dict):
        for lists in tagging.values():
            yield from lists
    else:
        yield tagging


def _looked_up[Key](keys: Iterable[Key], numbers: Mapping[Key, int], kind: str) -> list[int]:
    """The number of each key. An unknown key is an error, which calls it a `kind`."""
    try:
        return [numbers[key] for key in keys]
    except KeyError as error:
        known = listing(key for key in numbers if key is not None) or "none"
        raise ValueError(
            f"the {kind} {error} was not seen in training, which had {known}"
        ) from None


def _is_list(tags: object) -> TypeGuard[Sequence[Any]]:
    """Whether `tags` can be read as a list, as arrays and Series can, but a text must not."""
    return isinstance(tags, Sized) and not isinstance(tags, str | bytes)


def _checked_lists(tags: object, length: int, name: str) -> list[TagList]:
    """One annotator's lists of tags for a sequence. An anonymous one may have several."""
    if _is_list(tags) and np.ndim(next(iter(tags), 0)) == 1:
        return [_checked_list(one_list, length, name) for one_list in tags]
    return [_checked_list(tags, length, name)]


def _checked_list(tags: object, length: int, name: str) -> TagList:
    """One list of tags, which must have a sequence's `length`. Errors call it `name`."""
    if not _is_list(tags):
        raise TypeError(f"{name} must be a list with a tag for each token, not {tags!r}")
    if len(tags) != length:
        raise ValueError(f"{name} has {len(tags):,} tags, but its sequence has {length:,} tokens")
    return [_checked_tag(tag, name) for tag in tags]


def _checked_tag(tag: object, name: str) -> Tag | None:
    """A tag as a Python text or integer, or None if it is unknown."""
    tag = tag.item() if isinstance(tag, np.generic) else tag
    if isinstance(tag, str):
        return tag or None
    if pd.api.types.is_scalar(tag) and (pd.isna(tag) or tag == -1):
        return None
    if not isinstance(tag, int | float) or tag % 1:
        raise ValueError(f"{name} holds {tag!r}; a tag is text or a whole number")
    return int(tag) if isinstance(tag, float) else tag
