"""From users' sequences to the features that the tagger's GP sees."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ambigp.encoders.text import TextEncoder
from ambigp.estimators.scaling import Scaling
from ambigp.estimators.tag.words import Token, word_features
from ambigp.models.base.checks import as_list, as_real

type Form = Literal["words", "dense", "sparse"]

_DIRECTIONS = 256  # of an encoder's features
_ENCODED_SIZE = 11.0  # their mean squared norm, which is that of the word features
_EXPECTED = "a list of words, an array [tokens, features] or a sparse matrix"


class _Sequence(NamedTuple):
    """One sequence that is not empty. Its `rows` are a list of T tokens, or a matrix [T, D]."""

    form: Form
    width: int
    length: int
    rows: Any


class Sequences(NamedTuple):
    """Users' sequences, checked.

    Attributes:
        form: Whether they hold words, arrays or sparse matrices.
        width: The number of features. For words, it is the number of texts in a token.
        lengths: The number of tokens in each sequence, [N].
        filled: The sequences that are not empty.
    """

    form: Form
    width: int
    lengths: NDArray[np.intp]
    filled: list[Any]

    @classmethod
    def checked(cls, X: Any) -> Self:
        """The user's `X`, all of whose sequences must have one form and one width."""
        if sparse.issparse(X) or hasattr(X, "columns"):
            raise TypeError(f"X must be a list in which each sequence is {_EXPECTED}")
        checked = [_checked(sequence, f"X[{i}]") for i, sequence in enumerate(as_list(X, "X"))]
        filled = {i: sequence for i, sequence in enumerate(checked) if sequence is not None}
        if not filled:
            raise ValueError("every sequence in X is empty")
        first = min(filled)
        form, width = filled[first].form, filled[first].width
        lengths = np.zeros(len(checked), np.intp)
        for i, sequence in filled.items():
            if (sequence.form, sequence.width) != (form, width):
                odd, expected = _described(sequence.form, sequence.width), _described(form, width)
                raise ValueError(f"X[{i}] holds {odd}, but X[{first}] holds {expected}")
            lengths[i] = sequence.length
        return cls(form, width, lengths, [sequence.rows for sequence in filled.values()])


class TokenFeatures(NamedTuple):
    """How sequences of one form become features.

    Dense ones are standardised, and sparse ones are left as they are. Words get the built-in
    features, beside which an encoder's are centred and turned to their principal `directions`,
    since the weights of sparse features are taken to be independent.
    """

    form: Form
    width: int
    scaling: Scaling | None = None
    directions: Any = None

    @classmethod
    def fitted(cls, sequences: Sequences, encoder: TextEncoder | None) -> tuple[Self, list[Any]]:
        """Learn the rule from the training sequences, and also return their features [T, D]."""
        rule, encoded = cls(sequences.form, sequences.width), _encoded(sequences, encoder)
        if sequences.form == "dense":
            rule = rule._replace(scaling=Scaling.standardising(np.concatenate(sequences.filled)))
        if encoded is not None:
            centre = encoded.mean(axis=0, dtype=float)
            covariance = encoded.T @ encoded / len(encoded) - np.outer(centre, centre)
            variances, directions = (x[..., -_DIRECTIONS:] for x in np.linalg.eigh(covariance))
            factor = np.full(len(centre), np.sqrt(_ENCODED_SIZE / max(variances.sum(), 1e-12)))
            rule = rule._replace(scaling=Scaling(centre, factor), directions=directions)
        return rule, rule._applied(sequences, encoded)

    def __call__(self, sequences: Sequences, encoder: TextEncoder | None) -> list[Any]:
        """A matrix [T, D] for each sequence that is not empty."""
        if (sequences.form, sequences.width) != (self.form, self.width):
            actual, expected = _described(*sequences[:2]), _described(self.form, self.width)
            raise ValueError(f"X holds {actual}, but the tagger was trained on {expected}")
        return self._applied(sequences, _encoded(sequences, encoder))

    def _applied(self, sequences: Sequences, encoded: Any) -> list[Any]:
        """Each sequence's features [T, D], given the `encoded` words [n, E], if there are any."""
        if self.form != "words":
            return [self.scaling(x) if self.scaling else x for x in sequences.filled]
        matrix = word_features(sequences.filled)
        if self.scaling is not None:
            turned = sparse.csr_array(self.scaling(encoded) @ self.directions)
            matrix = sparse.hstack([matrix, turned], "csr")
        boundaries = np.cumsum([0, *map(len, sequences.filled)])
        return [matrix[start:end] for start, end in pairwise(boundaries)]


def _encoded(sequences: Sequences, encoder: TextEncoder | None) -> NDArray[np.float32] | None:
    """The encoder's features [n, E] of all n words; None without an encoder."""
    if encoder is None:
        return None
    if sequences.form != "words":
        raise ValueError("with an encoder, each sequence must be a list of words")
    return np.concatenate(
        encoder.tokens([[token[0] for token in tokens] for tokens in sequences.filled])
    )


def _checked(sequence: Any, name: str) -> _Sequence | None:
    """One of the user's sequences, which errors call `name`. None if it is empty."""
    if sparse.issparse(sequence) and sequence.ndim == 2:
        length, width = sequence.shape
        return _Sequence("sparse", width, length, sequence.tocsr()) if length else None
    if isinstance(sequence, str | bytes | dict) or not hasattr(sequence, "__len__"):
        message = f"{name} must be {_EXPECTED}"
        if isinstance(sequence, str):
            message += "; split a text into words, and pass a list of such lists"
        raise TypeError(message)
    if not len(sequence):
        return None
    if not hasattr(sequence, "columns") and (tokens := _as_tokens(list(sequence), name)):
        return _Sequence("words", len(tokens[0]), len(tokens), tokens)
    array = as_real(sequence, name).astype(float)
    if array.ndim != 2 or not array.size:
        raise ValueError(f"{name} must be {_EXPECTED}, but has shape {list(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has NaN or infinite values")
    return _Sequence("dense", array.shape[1], len(array), array)


def _as_tokens(items: Sequence[Any], name: str) -> list[Token]:
    """A sequence's items as tuples of texts; an empty list if the items are not text."""
    tokens = [tuple(item) if isinstance(item, tuple | list) else (item,) for item in items]
    if not any(isinstance(part, str) for token in tokens for part in token):
        return []
    for i, token in enumerate(tokens):
        if len(token) != len(tokens[0]) or not all(isinstance(part, str) for part in token):
            raise ValueError(
                f"{name}[{i}] is {items[i]!r}; each token must be a word, or all must be tuples of "
                "equally many texts (pandas reads 'NA' and 'null' as NaN unless told otherwise)"
            )
    return tokens


def _described(form: Form, width: int) -> str:
    if form == "words":
        return "words" if width == 1 else f"words with {width - 1} more columns"
    return f"{width:,} {form} features"
