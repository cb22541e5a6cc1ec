"""Users' tags, by one person or by several, as the numbers that the models take."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.estimators.tag.spans import marks_spans
from ambigp.io.messages import listing
from ambigp.models.base.checks import as_list

MOST_TAGS = 256

type Known = list[Any]
"""T tags, with None for an unknown one."""
type Tagged = Known | dict[Any, list[Known]]
"""One sequence's trusted tags, or by annotator each list of tags that they gave."""


def checked_tags(y: Any, lengths: Sequence[int]) -> list[Tagged]:
    """The tags of sequences that have these `lengths`. None, NaN, "" and -1 mean unknown."""
    items = as_list(y, "y")
    if len(items) != len(lengths):
        raise ValueError(f"X has {len(lengths):,} sequences, but y has {len(items):,}")
    tagged: list[Tagged] = []
    for i, (item, length) in enumerate(zip(items, lengths, strict=True)):
        if isinstance(item, Mapping):
            stacks = {who: _stack(said, length, f"y[{i}][{who!r}]") for who, said in item.items()}
            has_votes = any(tag is not None for tags in each_list(stacks) for tag in tags)
            tagged.append(stacks if has_votes else [None] * length)
        else:
            tagged.append(_known(item, length, f"y[{i}]"))
    return tagged


def each_list(item: Tagged) -> Iterator[Known]:
    """Every list of tags that a sequence has."""
    if isinstance(item, dict):
        for stack in item.values():
            yield from stack
    else:
        yield item


class TagCoding(NamedTuple):
    """The classes [K], and the annotators' names, of which there are none without a crowd."""

    classes: NDArray[Any]
    annotators: list[Any]

    @classmethod
    def of(cls, tagged: Sequence[Tagged]) -> Self:
        """The tags and the annotators that occur in some sequences, each in sorted order."""
        seen = {tag for item in tagged for tags in each_list(item) for tag in tags} - {None}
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
        odd = sorted(tag for tag in seen if tag != "O" and not marks_spans([tag]))
        if odd and 2 * len(odd) < len(seen) - ("O" in seen):
            message = f"most tags mark spans, as B-PER does, but not {listing(odd)}"
            warnings.warn(f"{message}; so all are taken as plain classes", stacklevel=3)
        names = {name for item in tagged if isinstance(item, dict) for name in item}
        return cls(np.array(sorted(seen)), sorted(names, key=lambda name: (str(type(name)), name)))

    def coded(self, tagged: Sequence[Tagged]) -> list[Any]:
        """For each sequence, classes [T] with -1 for unknown, or stacks [R, T] by annotator."""
        classes = {tag: k for k, tag in enumerate(self.classes.tolist())} | {None: -1}
        annotators = {name: a for a, name in enumerate(self.annotators)}

        def numbers(tags: Known) -> NDArray[np.int32]:
            return np.array(_looked_up(tags, classes, "tag"), np.int32)

        def coded_sequence(item: Tagged) -> Any:
            if not isinstance(item, dict):
                return numbers(item)
            pairs = zip(_looked_up(item, annotators, "annotator"), item.values(), strict=True)
            return {a: np.array([*map(numbers, stack)]) for a, stack in sorted(pairs)}

        return [coded_sequence(item) for item in tagged]


def _looked_up(keys: Any, codes: Mapping[Any, int], kind: str) -> list[int]:
    """The code of each key. An unknown key is an error, which calls it a `kind`."""
    try:
        return [codes[key] for key in keys]
    except KeyError as error:
        known = listing(key for key in codes if key is not None) or "none"
        raise ValueError(
            f"the {kind} {error} was not seen in training, which had {known}"
        ) from None


def _stack(tags: Any, length: int, name: str) -> list[Known]:
    """One annotator's lists of tags for a sequence. An anonymous one may have several."""
    several = hasattr(tags, "__len__") and np.ndim(next(iter(tags), 0)) == 1
    return [_known(one_list, length, name) for one_list in (tags if several else [tags])]


def _known(tags: Any, length: int, name: str) -> Known:
    """One list of tags, which must have a sequence's `length`. Errors call it `name`."""
    if isinstance(tags, str | bytes) or not hasattr(tags, "__len__"):
        raise TypeError(f"{name} must be a list with a tag for each token, not {tags!r}")
    if len(tags) != length:
        raise ValueError(f"{name} has {len(tags):,} tags, but its sequence has {length:,} tokens")
    return [_tag(tag, name) for tag in tags]


def _tag(tag: Any, name: str) -> Any:
    """A tag as a Python text or integer, or None if it is unknown."""
    tag = tag.item() if isinstance(tag, np.generic) else tag
    if isinstance(tag, str):
        return tag or None
    if np.ndim(tag) == 0 and (pd.isna(tag) or tag == -1):
        return None
    if not isinstance(tag, int | float) or tag % 1:
        raise ValueError(f"{name} holds {tag!r}; a tag is text or a whole number")
    return int(tag) if isinstance(tag, float) else tag
