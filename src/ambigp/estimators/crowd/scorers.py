"""Refuse those of scikit-learn's tools that would misread the labels, and give a wrong number.

They take y for one label an item, among `classes_` in sorted order. They never show an estimator
the labels that they score, and encode them before `fit`, so only their frames on the stack can
tell. If scikit-learn renames those, nothing is refused, and the tests fail.
"""

import inspect
import traceback
from typing import Any

import numpy as np
import pandas as pd

from ambigp.io.messages import quote
from ambigp.io.votes.labels import Names


def check_cross_val_predict(y: Any) -> None:
    """For probabilities it numbers each column of a wide table apart, and NaN as a class."""
    caller = _locals_of("sklearn.model_selection._validation", "_fit_and_predict")
    if caller.get("method", "predict") != "predict" and _is_wide(y):
        raise ValueError(
            "cross_val_predict would take each annotator for a class; fit and predict in a loop "
            "over the folds, or use fit_.loo_proba() for leave-one-out probabilities"
        )


def check_scorer(classes: Names, *, merged: bool) -> None:
    """Refuse a named scorer on votes, or where `positive` has `merged` the other labels."""
    caller = _locals_of("sklearn.metrics._scorer", "_score")
    scorer, y = caller.get("self"), caller.get("y_true", ())
    metric, options = getattr(scorer, "_score_func", None), getattr(scorer, "_kwargs", {})
    if not str(getattr(metric, "__module__", "")).startswith("sklearn."):
        return  # a user's own metric may know better
    if _is_wide(y):
        raise ValueError(
            "scikit-learn's named scorers cannot read several votes an item; use the default "
            "scorer, which is accuracy against the majority, or ag.compare for the log-loss"
        )
    if not merged or options.get("labels") is not None or options.get("pos_label") is not None:
        return
    ranks = getattr(scorer, "_response_method", "predict") != "predict"
    if not set(np.ravel(y).tolist()) <= set(classes) or (ranks and classes[0] > classes[1]):
        raise ValueError(
            f"scikit-learn's named scorers do not know that {quote(classes[0])} stands for the "
            "other labels; use the default scorer, or leave out positive= and pass y == positive"
        )


def _is_wide(y: Any) -> bool:
    return isinstance(y, np.ndarray | pd.DataFrame | list) and np.shape(y)[1:] > (1,)


def _locals_of(module: str, function: str) -> dict[str, Any]:
    """The variables of the nearest call of that function; none if it is not running."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (module, function):
            return dict(frame.f_locals)
    return {}
