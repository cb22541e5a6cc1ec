"""From what a user has, be it a table, texts or images, to the features that the GP sees."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ambigp.arrays import Floats
from ambigp.encoders.base import Encoder
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.estimators.crowd.data import CrowdData
from ambigp.estimators.crowd.inputs import Features, item_ids, note_id_columns
from ambigp.estimators.crowd.shown import Shown, as_series, has_several_texts
from ambigp.estimators.preparation import Cells, Preparation
from ambigp.estimators.scaling import Scaling
from ambigp.inference.fitted import Fit
from ambigp.inference.runtime.progress import showing
from ambigp.io.exports.project import Project, task_texts
from ambigp.io.messages import listing, plural

type CheckedInputs = Cells | pd.Series
"""A table's cells as numbers, or else the texts or images that are still to be encoded."""


class TakesInputs(BaseEstimator):
    """The part of an estimator that reads X, and keeps what it needs to read new items alike.

    Checking is a step of its own, so that a fault in the votes shows before anything is encoded.

    Attributes:
        preparation_: How a table's categories, times and gaps become numbers; None if it has none.
        scaling_: How the features are standardised.
        encoder_: The fitted encoder, or None without one.
        shown_: With an encoder, what is kept of the training texts or images.
        input_name_: With an encoder, the name of their column, or a tuple for several texts.
        project_: The Label Studio project whose export `ambigp fit` read, or None.
        tasks_: That export's tasks by item, as JSON, or None.
        training_, fit_: The checked data and the GP's fit to them, which a subclass sets.
    """

    encoder: Encoder | None
    progress: bool
    training_: CrowdData
    fit_: Fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_training(self, X: Features) -> tuple[CheckedInputs, pd.Index]:
        """Check the training inputs, and give them with their ids [N]. Forget any earlier ones."""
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
        X = _as_table(X)
        note_id_columns(X)
        self.preparation_ = Preparation.for_table(X) if isinstance(X, pd.DataFrame) else None
        cells = self._cells(X, reset=True)
        return cells, cells.items

    def _learn_features(self, X: CheckedInputs, weight: Floats | None) -> Floats:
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

    def _presented[A: Audit](self, audit: A, report: str | os.PathLike[str] | None) -> A:
        """The `audit` with the items' texts or images. Its page is written to any `report`."""
        if (shown := self.shown_) is not None:
            audit = replace(audit, items=shown.beside(audit.items, shown.captions))
        if report is not None:
            from ambigp.estimators.crowd.audit.page import write_page

            exported_texts = task_texts(json.loads(self.tasks_ or "{}"))
            write_page(report, audit, self.training_, self.fit_, shown, exported_texts)
        return audit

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

    def _cells(self, X: Features, *, reset: bool) -> Cells:
        """A table or a matrix as numbers. `reset` is scikit-learn's word for being in training."""
        preparation = self.preparation_ or Preparation.plain()
        trained_columns = None if reset else getattr(self, "feature_names_in_", None)
        if (preparation.categories or preparation.times) and not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X).infer_objects()
        if isinstance(X, pd.DataFrame):
            if trained_columns is not None and sorted(map(str, X.columns)) == sorted(
                trained_columns
            ):
                X = X[trained_columns]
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


def _as_table(X: Features) -> Features:
    """Refuse a list of texts, and put an array of times in a DataFrame. All else stays as it is.

    NumPy would cast such an array to numbers with -2⁶³ for NaT.
    """
    is_vector = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    if is_vector and isinstance(X, Iterable) and isinstance(next(iter(X), None), str):
        raise ValueError(
            "X holds text; pass encoder=ag.TextEncoder() for texts, encoder=ag.ImageEncoder() "
            "for images' paths, or a DataFrame for categories"
        )
    is_times = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "mM"
    return pd.DataFrame(X) if is_times else X


def _without_gaps(scaled: Floats) -> Floats:
    """Fill the gaps in `scaled` features [N, D], in place, with 0: their mean in training."""
    scaled[np.isnan(scaled)] = 0
    return scaled
