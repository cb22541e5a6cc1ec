"""scikit-learn's tools give the right number or none, where they could misread the labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, get_scorer, make_scorer, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from support import annotated

import ambigp as ag

X, TRUTH, _ = annotated(120, 3, [1.0], seed=0)
LABELS = np.array(["ant", "bee", "wasp"])[TRUTH]
WIDE = annotated(120, 2, [0.9, 0.85], seed=0)[2]


def classifier(**settings):
    return ag.CrowdClassifier("gpc", inducing=12, **settings)


@pytest.mark.parametrize("name", ["accuracy", "f1_macro", "roc_auc", "neg_log_loss"])
@pytest.mark.parametrize("positive", ["ant", "wasp"])
def test_a_scorer_is_right_about_one_class_against_the_rest_or_refuses(name, positive):
    fitted, scorer = make_pipeline(classifier(positive=positive)).fit(X, LABELS), get_scorer(name)
    with pytest.raises(ValueError, match="pass y == positive"):
        scorer(fitted, X, LABELS)
    advised = scorer(classifier().fit(X, positive == LABELS), X, positive == LABELS)
    merged = np.where(positive == LABELS, positive, f"not {positive}")
    if positive == "ant" and name in ("roc_auc", "neg_log_loss"):  # "not ant" sorts last
        with pytest.raises(ValueError, match="pass y == positive"):
            scorer(fitted, X, merged)
    else:
        assert scorer(fitted, X, merged) == pytest.approx(advised)


def test_a_scorer_that_names_the_class_is_served():
    fitted = classifier(positive="ant").fit(X, LABELS)
    named = make_scorer(f1_score, labels=["ant"], average="macro", pos_label=None)
    assert named(fitted, X, LABELS) == f1_score(LABELS == "ant", fitted.predict(X) == "ant")
    own = make_scorer(lambda y, p: roc_auc_score(y == "ant", p), response_method="predict_proba")
    assert own(fitted, X, LABELS) > 0.9


@pytest.mark.filterwarnings("ignore:.*tied")
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_wide_table_is_not_taken_for_several_outputs(form):
    with pytest.raises(ValueError, match="would take each annotator for a class"):
        cross_val_predict(classifier(), X, form(WIDE), cv=KFold(2), method="predict_proba")
    found = cross_val_predict(classifier(), X, form(WIDE), cv=KFold(2))
    fitted = classifier().fit(X[:60], WIDE[:60])
    np.testing.assert_array_equal(found[60:], fitted.predict(X[60:]))
    with pytest.raises(ValueError, match="cannot read several votes"):
        get_scorer("neg_log_loss")(fitted, X, form(WIDE))
