"""What the encoders share: a model, its revision, and scikit-learn's conventions."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from ambigp.encoders.files import ModelFiles, find_model
from ambigp.encoders.network import require_extra


class Encoder(TransformerMixin, BaseEstimator):
    """A pretrained model as a transformer. It works without `fit` too."""

    model: str | os.PathLike[str]
    revision: str | None
    batch_size: int

    def fit(self, X: Iterable[object] | None = None, y: object = None) -> Self:
        """Get the model, and keep to this revision of it from now on.

        Args:
            X: [N] the training texts, which the model must be able to read; or the training
                images, which set the range of values for those of more than 8 bits.
            y: Not used.

        Returns:
            The encoder itself, with `model_` and `revision_` set.
        """
        require_extra()
        files = find_model(self.model, self.revision)
        self._learn(X, files)
        self.model_, self.revision_, self.processing_ = files.name, files.revision, "makers"
        return self

    def fit_transform(
        self, X: Iterable[object], y: object = None
    ) -> NDArray[np.float32] | pd.DataFrame:
        """`fit` to the inputs X [N], and give their features [N, D]."""
        X = list(X) if isinstance(X, Iterator) else X  # which is read twice
        return self.fit(X).transform(X)

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """The names [D] of the features, such as "textencoder0", for `set_output`."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{column}" for column in range(self._width())], object)

    def _learn(self, X: Iterable[Any] | None, files: ModelFiles) -> None:
        """Check the training inputs X, if any, and set what depends on them or on the model."""
        raise NotImplementedError

    def _width(self) -> int:
        """The number D of features."""
        raise NotImplementedError

    @property
    def _follows_makers(self) -> bool:
        """Whether the makers' own preparation and pooling are used.

        They are, except by an encoder from an old saved file, whose `processing_` is "plain". Its
        model was trained on features of the network's last layer alone.
        """
        return getattr(self, "processing_", "makers") == "makers"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _files(self) -> ModelFiles:
        """The model's files: at the revision that `fit` found, or before `fit` at `revision`."""
        require_extra()
        if not isinstance(self.batch_size, int | np.integer) or self.batch_size < 1:
            raise ValueError(f"batch_size must be 1 or more, not {self.batch_size!r}")
        if hasattr(self, "revision_"):
            return find_model(self.model_, self.revision_)
        return find_model(self.model, self.revision)


def named_inputs[Input](X: Iterable[Input], noun: str) -> list[tuple[str, Input]]:
    """Pairs of what messages call an input, such as "text 3", and the input, for all of X [N].

    The name is the `noun` with the input's id in a Series or a dict, or else with its position.
    """
    if isinstance(X, str | bytes | os.PathLike) or not isinstance(X, Iterable):
        raise ValueError(f"expected a list of {noun}s; for one {noun}, pass [{noun}]")
    if isinstance(X, pd.DataFrame):
        if X.shape[1] != 1:
            raise ValueError(f"expected one column of {noun}s, not {X.shape[1]}; pass X[column]")
        X = X.iloc[:, 0]
    elif isinstance(X, np.ndarray) and X.shape[1:] == (1,):
        X = X[:, 0]
    pairs = X.items() if isinstance(X, pd.Series | dict) else enumerate(X)
    if not (inputs := [(f"{noun} {key!r}", value) for key, value in pairs]):
        raise ValueError(f"there are no {noun}s to encode")
    return inputs
