"""From what a user has, be it a table, texts or images, to the features that the GP sees."""

import json
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ambigp.arrays import Floats
from ambigp.encoders.base import Encoder
from ambigp.estimators.crowd.inputs import Features, item_ids, note_id_columns
from ambigp.estimators.crowd.shown import Shown, as_series, has_several_texts
from ambigp.estimators.preparation import Cells, Preparation
from ambigp.estimators.scaling import Scaling
from ambigp.inference.runtime.progress import showing
from ambigp.io.exports.project import Project, task_texts
from ambigp.io.messages import listing, plural

type Checked = Cells | pd.Series


class TakesInputs(BaseEstimator):
    """The part of an estimator that reads X, and keeps what it needs to read new items alike.

    Checking is a step of its own, so that a fault in the votes shows before anything is encoded.

    Attributes:
        project_: The Label Studio project whose export `ambigp fit` read, or None.
        tasks_: That export's tasks by item, as JSON, or None.
    """

    encoder: Encoder | None
    progress: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_training(self, X: Features) -> tuple[Checked, pd.Index]:
        """The inputs [N] and their ids. This forgets those of an earlier fit."""
        self.encoder_: Encoder | None = None
        self.shown_: Shown | None = None
        self.input_name_: str | tuple[str, ...] | None = None
        self.project_: Project | None = None
        self.tasks_: str | None = None
        self.preparation_: Preparation | None = None
        if self.encoder is not None:
            if not isinstance(self.encoder, Encoder):
                raise ValueError(
                    f"encoder must be ag.TextEncoder() or ag.ImageEncoder(), not {self.encoder!r}"
                )
            raw = as_series(X, self.encoder)
            return raw, raw.index
        note_id_columns(X := _as_table(X))
        self.preparation_ = Preparation.for_table(X) if isinstance(X, pd.DataFrame) else None
        cells = self._cells(X, reset=True)
        return cells, cells.items

    def _learn_features(self, X: Checked, weight: Floats | None) -> Floats:
        """Learn the encoding or the preparation, and the scaling; give the features [N, D]."""
        if isinstance(X, Cells):
            preparation = (self.preparation_ or Preparation.plain()).learned(X)
            self.preparation_ = preparation if any(preparation) else None
            matrix = preparation.matrix(X)
            self.scaling_ = preparation.scaling(matrix, weight)
            return _without_gaps(self.scaling_(matrix))
        assert self.encoder is not None
        inputs = X.explode() if has_several_texts(X, self.encoder) else X
        self.encoder_ = encoder = clone(self.encoder).fit(inputs)
        with showing(self.progress):
            matrix = validate_data(self, _encoded(X, encoder), dtype=np.float64)
            self.shown_ = Shown.of(X, encoder)
        self.input_name_ = self.shown_.name
        self.scaling_ = Scaling.standardising(matrix, weight)
        return self.scaling_(matrix)

    def _scaled(self, X: Features) -> tuple[Floats, pd.Index]:
        """The features [N, D] of new items, and their ids."""
        check_is_fitted(self, "fit_")
        if self.encoder_ is not None:
            raw = self._raw_as_trained(X)
            with showing(self.progress):
                return self.scaling_(_encoded(raw, self.encoder_)), raw.index
        cells = self._cells(_as_table(X), reset=False)
        preparation = self.preparation_ or Preparation.plain()
        scaled = _without_gaps(self.scaling_(preparation.matrix(cells)))
        preparation.note_far(cells, scaled)
        return scaled, cells.items

    def _task_texts(self) -> pd.DataFrame:
        """By id, the texts in the export that the votes came from; empty without one."""
        return task_texts(json.loads(self.tasks_ or "{}"))

    def _raw_as_trained(self, X: Features) -> pd.Series:
        """New texts or images [N]. Several texts are put in the order that they had in training."""
        assert self.encoder_ is not None
        names = self.input_name_
        if not isinstance(names, tuple):
            if has_several_texts(raw := as_series(X, self.encoder_), self.encoder_):
                raise ValueError("the model was trained on one text an item; pass X[column]")
            return raw
        if isinstance(X, pd.DataFrame):
            if set(names) <= set(map(str, X.columns)):
                X = X.rename(columns=str)[list(names)]
            elif any(isinstance(column, str) for column in X) and not names[0].isdecimal():
                raise ValueError(f"X must have the texts {listing(names)}, not {listing(X)}")
        raw = as_series(X, self.encoder_)
        count = len(raw.iloc[0]) if has_several_texts(raw, self.encoder_) else 1
        if count != len(names):
            raise ValueError(
                f"the model was trained on the texts {listing(names)} of each item, "
                f"but X has {plural(count, 'text')} an item"
            )
        return raw

    def _cells(self, X: Any, *, reset: bool) -> Cells:
        preparation = self.preparation_ or Preparation.plain()
        known = None if reset else getattr(self, "feature_names_in_", None)
        if (preparation.categories or preparation.times) and not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X).infer_objects()
        if isinstance(X, pd.DataFrame):
            if known is not None and sorted(map(str, X.columns)) == sorted(known):
                X = X[known]
            validate_data(self, X, reset=reset, skip_check_array=True)
            X = preparation.coded(X, new=not reset)
        values = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
        columns = list(getattr(X, "columns", range(values.shape[1])))
        return Cells(values, item_ids(X, len(values)), columns)


def _encoded(raw: pd.Series, encoder: Encoder) -> Floats:
    """The features [N, D] of texts or images.

    Several texts are encoded apart, as u, v, ..., and each two also give |u - v|, as in
    Sentence-BERT (Reimers and Gurevych, 2019). Without that, a kernel of distances could hardly
    learn a label that depends on how alike the texts are.
    """
    if not has_several_texts(raw, encoder):
        return np.asarray(encoder.transform(raw))
    columns = (pd.Series(texts, raw.index, object) for texts in zip(*raw, strict=True))
    parts = [np.asarray(encoder.transform(column)) for column in columns]
    return np.hstack([*parts, *(np.abs(u - v) for u, v in combinations(parts, 2))])


def _as_table(X: Any) -> Any:
    """X as it is, unless it is an array of times, which NumPy would cast with -2⁶³ for NaT."""
    is_vector = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    if is_vector and isinstance(next(iter(X), None), str):
        raise ValueError(
            "X holds text; pass encoder=ag.TextEncoder() for texts, encoder=ag.ImageEncoder() "
            "for images' paths, or a DataFrame for categories"
        )
    is_times = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "mM"
    return pd.DataFrame(X) if is_times else X


def _without_gaps(scaled: Floats) -> Floats:
    """Zero is the mean in training."""
    scaled[np.isnan(scaled)] = 0
    return scaled
