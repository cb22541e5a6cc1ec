"""Sentences with their tags, whichever file they came from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.io.exports.export import Export

type TagSequence = Sequence[str | None]
"""A tag for each token of a sentence, or None where it is unknown."""

GOLD = "gold"
"""The name of a column of trusted tags."""
PROBABILITY = "probability"
"""The name of the column by which a file that a tagger wrote is known."""
MOST_TOKENS = 10_000
"""The most tokens that one sentence may have."""


class Corpus(NamedTuple):
    """N sentences, each of its own number T of tokens, with any tags that were given them.

    Attributes:
        ids: [N], as the file has them, or numbers from 1.
        tokens: For each sentence, T tuples of a word and its attributes.
        tags: For each sentence, its T tags by annotator or by column.
        texts: In plain text, each sentence's line as it was typed. None for other formats.
        offsets: For each of those `texts`, the characters [T, 2] at which its words start and end.
        export: The annotation tool's file that the sentences came from, if any.
    """

    ids: Sequence[str | int]
    tokens: list[list[tuple[str, ...]]]
    tags: Sequence[Mapping[str, TagSequence]]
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

    def targets(self, *, crowd: bool) -> list[TagSequence | Mapping[str, TagSequence]]:
        """The `y` for a tagger: each sentence's first sequence of tags, or all of them by name.

        Args:
            crowd: Whether to give all. Even then, a sentence that the column "gold" tags in full
                gets those tags alone.
        """

        def target(by_name: Mapping[str, TagSequence]) -> TagSequence | Mapping[str, TagSequence]:
            for name, tags in by_name.items():
                if not crowd or (name.lower() == GOLD and None not in tags):
                    return tags
            return by_name

        return [target(by_name) for by_name in self.tags]


def too_long(place: str) -> ValueError:
    """The error for the sentence at `place`, which has more than `MOST_TOKENS` tokens."""
    return ValueError(
        f"{place}: the sentence has over {MOST_TOKENS:,} tokens; put an empty line after each "
        "sentence, or cut the text up"
    )
