"""From users' sequences to the features that the tagger's GP sees."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import PCA

from ambigp.arrays import Floats
from ambigp.encoders.text import TextEncoder
from ambigp.estimators.scaling import Scaling
from ambigp.estimators.tag.words import Token, word_features
from ambigp.models.base.checks import as_list, as_real

type SequenceLike = (
    Sequence[str]
    | Sequence[Sequence[str | float]]
    | NDArray[np.generic]
    | pd.DataFrame
    | sparse.sparray
)
"""A user's sequence: T words, T tuples of a word and its attributes, or features [T, D]."""
type FeatureMatrix = Floats | sparse.csr_array
"""The features [T, D] of one sequence's tokens."""
type Form = Literal["words", "dense", "sparse"]

_COMPONENTS = 256  # the most principal components of an encoder's features that are kept
_ENCODED_SIZE = 11.0  # their mean squared norm, which is that of the built-in features
_EXPECTED = "a list of words, an array [tokens, features] or a sparse matrix"


class _Sequence(NamedTuple):
    """One sequence that is not empty. It has `tokens` if its form is words, or else a `matrix`."""

    form: Form
    width: int
    length: int
    tokens: list[Token] | None = None
    matrix: FeatureMatrix | None = None


class Sequences(NamedTuple):
    """Users' sequences, checked.

    Attributes:
        form: Whether they hold words, arrays or sparse matrices.
        width: The number of features. For words, it is the number of texts in a token.
        lengths: The number of tokens in each sequence, [N].
        sentences: The sequences that are not empty, if they hold words.
        matrices: The sequences that are not empty, if they hold features.
    """

    form: Form
    width: int
    lengths: NDArray[np.intp]
    sentences: list[list[Token]]
    matrices: list[FeatureMatrix]

    @classmethod
    def checked(cls, X: Sequence[SequenceLike]) -> Self:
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
        sentences = [sequence.tokens for sequence in filled.values() if sequence.tokens]
        matrices = [sequence.matrix for sequence in filled.values() if sequence.matrix is not None]
        return cls(form, width, lengths, sentences, matrices)


class TokenFeatures(NamedTuple):
    """The rule, learned in training, by which sequences become features.

    Dense features are standardised, and sparse ones are left as they are. Words get the built-in
    sparse features, and beside them the principal components of an encoder's. Those are
    uncorrelated, which suits a posterior that takes sparse features' weights to be independent.

    Attributes:
        form, width: Those of the training `Sequences`, which new ones must share.
        scaling: For dense features, or for an encoder's E features; otherwise None.
        directions: [E, components] the principal axes of an encoder's features, or None.
    """

    form: Form
    width: int
    scaling: Scaling | None = None
    directions: Floats | None = None

    @classmethod
    def fitted(
        cls, sequences: Sequences, encoder: TextEncoder | None
    ) -> tuple[Self, list[FeatureMatrix]]:
        """Learn the rule from the training sequences, and also return their features."""
        scaling = directions = None
        if (encoded := _encoded(sequences, encoder)) is not None:
            scaling, directions = _principal_components(encoded)
        elif sequences.form == "dense":
            scaling = Scaling.standardising(np.concatenate(sequences.matrices))
        rule = cls(sequences.form, sequences.width, scaling, directions)
        return rule, rule._applied(sequences, encoded)

    def __call__(self, sequences: Sequences, encoder: TextEncoder | None) -> list[FeatureMatrix]:
        """The features of each sequence that is not empty."""
        if (sequences.form, sequences.width) != (self.form, self.width):
            actual = _described(sequences.form, sequences.width)
            expected = _described(self.form, self.width)
            raise ValueError(f"X holds {actual}, but the tagger was trained on {expected}")
        return self._applied(sequences, _encoded(sequences, encoder))

    def _applied(
        self, sequences: Sequences, encoded: NDArray[np.float32] | None
    ) -> list[FeatureMatrix]:
        """Each sequence's features, given the `encoded` words [n, E] if there is an encoder."""
        if self.form != "words":
            return [self.scaling(x) if self.scaling else x for x in sequences.matrices]
        matrix = word_features(sequences.sentences)
        if encoded is not None:
            assert self.scaling is not None
            assert self.directions is not None
            components = sparse.csr_array(self.scaling(encoded) @ self.directions)
            matrix = sparse.hstack([matrix, components], "csr")
        boundaries = np.cumsum([0, *map(len, sequences.sentences)])
        return [matrix[start:end] for start, end in pairwise(boundaries)]


def _principal_components(encoded: NDArray[np.float32]) -> tuple[Scaling, Floats]:
    """The `scaling` and the `directions` of `TokenFeatures`, for the `encoded` words [n, E]."""
    num_words, width = encoded.shape
    with np.errstate(invalid="ignore"):  # identical words have no variance to share out
        pca = PCA(min(_COMPONENTS, num_words, width), svd_solver="covariance_eigh")
        pca.fit(encoded.astype(float))
    mean_square = pca.explained_variance_.sum() * (num_words - 1) / num_words
    factor = np.sqrt(_ENCODED_SIZE / max(mean_square, 1e-12))
    return Scaling(pca.mean_, np.full(width, factor)), pca.components_.T


def _encoded(sequences: Sequences, encoder: TextEncoder | None) -> NDArray[np.float32] | None:
    """The encoder's features [n, E] of all n words; None without an encoder."""
    if encoder is None:
        return None
    if sequences.form != "words":
        raise ValueError("with an encoder, each sequence must be a list of words")
    return np.concatenate(
        encoder.tokens([[token[0] for token in tokens] for tokens in sequences.sentences])
    )


def _checked(sequence: SequenceLike, name: str) -> _Sequence | None:
    """One of the user's sequences, which errors call `name`. None if it is empty."""
    if sparse.issparse(sequence) and np.ndim(sequence) == 2:
        matrix = sparse.csr_array(sequence)
        length, width = matrix.shape
        return _Sequence("sparse", width, length, matrix=matrix) if length else None
    if isinstance(sequence, str | bytes | dict) or not hasattr(sequence, "__len__"):
        message = f"{name} must be {_EXPECTED}"
        if isinstance(sequence, str):
            message += "; split a text into words, and pass a list of such lists"
        raise TypeError(message)
    if not len(sequence):
        return None
    is_frame = hasattr(sequence, "columns")
    if not is_frame and (tokens := _as_tokens(as_list(sequence, name), name)):
        return _Sequence("words", len(tokens[0]), len(tokens), tokens=tokens)
    array = as_real(sequence, name).astype(float)
    if array.ndim != 2 or not array.size:
        raise ValueError(f"{name} must be {_EXPECTED}, but has shape {list(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has NaN or infinite values")
    return _Sequence("dense", array.shape[1], len(array), matrix=array)


def _as_tokens(items: Sequence[object], name: str) -> list[Token]:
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
    """What sequences hold, for an error message: for example "12 dense features"."""
    if form == "words":
        return "words" if width == 1 else f"words with {width - 1} more columns"
    return f"{width:,} {form} features"
