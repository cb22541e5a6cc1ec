"""The built-in features of a word in its sentence.

They are hashed, so there is no vocabulary to keep, and a new word has a column of its own, whose
weight is as unsure as the prior.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

type Token = tuple[str, ...]
"""A word, and any attributes of it, such as its part of speech."""

COLUMNS = 2**30  # so many that two features seldom share one


def word_features(sentences: Sequence[Sequence[Token]]) -> sparse.csr_array:
    """The features [n, `COLUMNS`] of all the sentences' tokens: a 1 at the hash of each name."""
    hasher = FeatureHasher(COLUMNS, input_type="string", alternate_sign=False)
    return sparse.csr_array(
        hasher.transform(row for sentence in sentences for row in feature_names(sentence))
    )


def feature_names(sentence: Sequence[Token]) -> Iterator[list[str]]:
    """The names of each token's features. Saved taggers depend on them, so they must not change.

    They are the lower-cased words up to two places away, the shapes and attributes up to one
    place away, and the word's first three, last two and last three letters.

    Example:
        >>> print(*next(feature_names([("Ada",), ("wrote",)])))
        w-2= w-1= w0=ada w1=wrote w2= s-1= s0=Xx s1=x first=ada last2=da last3=ada
    """
    words = [unicodedata.normalize("NFC", token[0]) for token in sentence]
    # An empty text stands for each place beyond the sentence's ends.
    lower = ["", "", *(word.lower() for word in words), "", ""]
    shapes = ["", *map(_shape, words), ""]
    attributes = [("", *column, "") for column in list(zip(*sentence, strict=True))[1:]]
    for i, word in enumerate(lower[2:-2]):
        yield [
            *(f"w{step}={lower[i + 2 + step]}" for step in range(-2, 3)),
            *(f"s{step}={shapes[i + 1 + step]}" for step in range(-1, 2)),
            *(f"first={word[:3]}", f"last2={word[-2:]}", f"last3={word[-3:]}"),
            *(
                f"a{j},{step}={column[i + 1 + step]}"
                for j, column in enumerate(attributes)
                for step in range(-1, 2)
            ),
        ]


@lru_cache(2**16)
def _shape(word: str) -> str:
    """X for each run of capitals, x for other letters and d for digits: "F-16" gives "X-d"."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))
