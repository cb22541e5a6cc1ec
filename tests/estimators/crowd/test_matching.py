"""scikit-learn's tools give the right number or none, where they could misread the labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import annotated

import ambigp as ag

X, TRUTH, _ = annotated(120, 3, [1.0], seed=0)
LABELS = np.array(["ant", "bee", "wasp"])[TRUTH]
WIDE = annotated(120, 2, [0.9, 0.85], seed=0)[2]
IDS = np.random.default_rng(0).permutation(120)
FRAME = pd.DataFrame(X, IDS)
LONG = pd.DataFrame({"item": IDS, "annotator": "ann", "label": LABELS})
TWICE = pd.concat([LONG, LONG.assign(annotator="bo")])
STRICT = {"cv": KFold(2), "error_score": "raise"}


def classifier(**settings):
    return ag.CrowdClassifier("gpc", inducing=12, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        {"y": LONG},
        {"y": LONG.set_index("item")},
        {"y": LONG.set_index(["item", "annotator"])},
        {"y": pd.DataFrame({"item": IDS, "ann": LABELS, "bo": LABELS})},
        {"y": pd.DataFrame({"ann": LABELS, "bo": LABELS}, IDS)[:100]},
        {"y": TWICE.pivot(index="item", columns="annotator", values="label")},
        {"y": pd.Series(LABELS, IDS), "gold": pd.Series(LABELS, IDS).sort_index()[:20]},
        {"y": LABELS, "gold": {IDS[0]: LABELS[0]}},
        {"y": LABELS, "gold": pd.Series(LABELS, IDS)[:20]},
        {"y": LABELS, "gold": pd.Series(LABELS, IDS)},
    ],
)
def test_ids_that_a_pipeline_has_dropped_are_not_taken_for_row_numbers(data):
    pipeline = make_pipeline(StandardScaler(), classifier())
    gold = {"crowdclassifier__gold": data.get("gold")}
    with pytest.raises(ValueError, match=r'set_output\(transform="pandas"\)'):
        pipeline.fit(FRAME, data["y"], **gold)
    read = pipeline.set_output(transform="pandas").fit(FRAME, data["y"], **gold)[-1].training_
    assert (read.votes.classes[read.votes.label] == LABELS[read.votes.item]).all()
    if read.gold is not None:
        assert (read.votes.classes[read.gold] == LABELS)[read.trusted].all()


def test_a_pipeline_does_not_score_against_the_wrong_rows():
    fitted = make_pipeline(StandardScaler(), classifier()).fit(FRAME, LABELS)
    with pytest.raises(ValueError, match="X has no ids"):
        fitted.score(FRAME, LONG)


@pytest.mark.slow
def test_gold_for_some_rows_stays_on_them_in_each_fold_or_is_refused():
    first = pd.Series(LABELS[:20])
    assert classifier().fit(X, LABELS, gold=first).training_.trusted.sum() == 20
    half = pd.Series(LABELS[:60])  # as long as a fold
    for features, gold in ((X, first), (X, half), (pd.DataFrame(X), half)):
        with pytest.raises(ValueError, match="would land on other rows in each fold"):
            cross_validate(classifier(), features, LABELS, params={"gold": gold}, **STRICT)
    params = {"gold": np.where(np.arange(120) % 6 == 0, LABELS, None)}
    folds = cross_validate(classifier(), X, LABELS, params=params, return_estimator=True, **STRICT)
    for fitted, rows in zip(folds["estimator"], (slice(60, 120), slice(60)), strict=True):
        read = fitted.training_
        assert read.votes.classes[read.gold[read.trusted]].tolist() == LABELS[rows][::6].tolist()


def test_labels_that_positive_would_merge_are_not_scored_apart():
    with pytest.raises(ValueError, match="pass y == positive"):
        cross_val_score(classifier(positive="ant"), X, LABELS, scoring="accuracy", **STRICT)
    two = np.where(LABELS == "ant", "ant", "other")
    scores = cross_val_score(classifier(positive="ant"), X, two, scoring="roc_auc", **STRICT)
    assert scores.min() > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*tied")
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_wide_table_is_not_taken_for_several_outputs(form):
    named = form(np.array(["no", "yes"])[WIDE])
    with pytest.raises(ValueError, match="would take each annotator for a class"):
        cross_val_predict(classifier(), X, named, cv=KFold(2), method="predict_proba")
    with pytest.raises(ValueError, match="would take each annotator for a class"):
        cross_val_score(classifier(), X, form(WIDE), scoring="neg_log_loss", **STRICT)
    with pytest.raises(ValueError, match="multioutput"):
        cross_val_score(classifier(), X, named, scoring="accuracy", **STRICT)
    found = cross_val_predict(classifier(), X, named, cv=KFold(2))
    np.testing.assert_array_equal(found[60:], classifier().fit(X[:60], named[:60]).predict(X[60:]))


@pytest.mark.parametrize("numbers", [(1, 2), (-1, 1), (False, True), (0.0, 1.0)])
def test_two_annotators_are_not_scored_as_two_classes_however_those_are_numbered(numbers):
    with pytest.raises(ValueError, match=r"votes\.astype\(str\)"):
        cross_val_score(classifier(), X, np.array(numbers)[WIDE], scoring="neg_log_loss", **STRICT)


@pytest.mark.parametrize("flaw", ["gaps", "an annotator with one answer"])
def test_cross_val_predict_does_not_learn_from_votes_that_it_has_renumbered(flaw):
    votes = annotated(120, 2, [0.9] * 5, seed=0)[2].astype(float)
    if flaw == "gaps":
        votes[np.arange(120), np.arange(120) % 5] = np.nan
    else:
        votes[:, 0] = 1
    with pytest.raises(ValueError, match="would take each annotator for a class"):
        cross_val_predict(classifier(), X, votes, cv=KFold(2), method="predict_proba")


def test_the_default_scorer_takes_numbered_votes():
    binary = (np.tile(TRUTH[:, None], 3) == 0).astype(int)
    assert cross_val_score(classifier(), X, binary, **STRICT).min() > 0.8
    assert cross_val_score(classifier(), X, pd.DataFrame([TRUTH] * 3).T, **STRICT).min() > 0.7
