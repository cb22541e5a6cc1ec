"""What the encoders share: a model, its revision, and scikit-learn's conventions."""

import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from ambigp.encoders.files import ModelFiles, locate
from ambigp.encoders.network import require_extra


class Encoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A pretrained model as a transformer. It learns nothing, so it works without `fit`."""

    model: str | os.PathLike[str]
    revision: str | None
    batch_size: int

    def fit(self, X: object = None, y: object = None) -> Self:
        """Get the model, and keep to this revision of it from now on. The data are not used.

        Returns:
            The encoder itself, with `model_` and `revision_` set.
        """
        require_extra()
        self.model_, self.revision_, _ = locate(self.model, self.revision)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _files(self) -> ModelFiles:
        require_extra()
        if not isinstance(self.batch_size, int | np.integer) or self.batch_size < 1:
            raise ValueError(f"batch_size must be 1 or more, not {self.batch_size!r}")
        if hasattr(self, "revision_"):
            return locate(self.model_, self.revision_)
        return locate(self.model, self.revision)


def named_inputs(X: Iterable[Any], noun: str) -> list[tuple[str, Any]]:
    """Each of the raw inputs [N], after what messages call it: its id, or else its position."""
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
