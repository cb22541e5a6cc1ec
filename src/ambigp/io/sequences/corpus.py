"""Sentences with their tags, whichever file they came from."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.io.exports.export import Export

GOLD = "gold"
"""The name of a column of trusted tags."""
PROBABILITY = "probability"
"""The name of the column by which a file that a tagger wrote is known."""
MOST_TOKENS = 10_000
"""The most tokens that one sentence may have."""


class Corpus(NamedTuple):
    """N sentences.

    Attributes:
        ids: [N], as the file has them, or numbers from 1.
        tokens: For each, T tuples of a word and its attributes.
        tags: For each, T tags by annotator or by column, with None for an unknown one.
        texts: In plain text, each sentence's line as it was typed. None for other formats.
        offsets: For each of those `texts`, the characters [T, 2] at which its words start and end.
        export: The annotation tool's file that the sentences came from, if any.
    """

    ids: list[Any]
    tokens: list[list[tuple[str, ...]]]
    tags: list[dict[str, list[Any]]]
    texts: list[str] | None = None
    offsets: list[NDArray[np.int32]] | None = None
    export: Export | None = None

    @property
    def annotators(self) -> list[str]:
        """The names of the columns of tags, or of those who gave them."""
        return list(dict.fromkeys(name for by_name in self.tags for name in by_name))

    @property
    def overlaps(self) -> bool:
        """Whether any sentence was tagged more than once."""
        return any(len(by_name) > 1 for by_name in self.tags)

    def targets(self, *, crowd: bool) -> list[Any]:
        """A tagger's `y`. In a `crowd`, the column "gold" stands where it tags a whole sentence."""

        def target(by_name: dict[str, list[Any]]) -> Any:
            trusted = (tags for name, tags in by_name.items() if name.lower() == GOLD)
            whole = (tags for tags in trusted if None not in tags)
            return next(whole if crowd else iter(by_name.values()), by_name)

        return [target(by_name) for by_name in self.tags]


def too_long(place: str) -> ValueError:
    """The error for the sentence at `place`, which has more than `MOST_TOKENS` tokens."""
    return ValueError(
        f"{place}: the sentence has over {MOST_TOKENS:,} tokens; put an empty line after each "
        "sentence, or cut the text up"
    )
