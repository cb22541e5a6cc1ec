import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.base import clone
from sklearn.metrics import average_precision_score, get_scorer, log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import annotated, coin_flip_data

import ambigp as ag
from ambigp.estimators.crowd import selection
from ambigp.estimators.crowd.training import Trainer

X, TRUTH, VOTES = annotated(120, 2, [0.9, 0.85, 0.8, 0.6], seed=0)
NAMES = np.array(["no", "yes"])


def classifier(model="auto", **settings):
    return ag.CrowdClassifier(model, inducing=12, **settings)


INEXACT = {
    "check_sample_weight_equivalence_on_dense_data": "It wants seven digits of an iterative fit. "
    "test_weights_count_as_repeated_items checks the same to two."
}


@pytest.mark.slow
@parametrize_with_checks([ag.CrowdClassifier()], expected_failed_checks=lambda _: INEXACT)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_every_form_of_votes_gives_the_same_fit():
    ids = [f"item {i}" for i in range(len(X))]
    frame = pd.DataFrame(X, ids, ["a", "b"])
    wide = pd.DataFrame(VOTES, ids, list("wxyz")).astype(float)
    wide.iloc[:10] = np.nan
    wide.iloc[10:30, 0] = np.nan
    long = wide.stack().dropna().rename_axis(["task", "worker"]).reset_index(name="label")
    counts = np.sum(wide.to_numpy()[..., None] == [0, 1], axis=1)
    forms = [wide, wide.to_numpy(), long[::-1], ag.Votes.from_counts(counts)]
    first, *rest = (classifier("votes").fit(frame, form) for form in forms)
    assert first.fit_.problem.items == 110
    for other in rest:
        np.testing.assert_allclose(other.predict_proba(frame), first.predict_proba(frame))
    np.testing.assert_allclose(first.predict_proba(frame[["b", "a"]]), first.predict_proba(frame))


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [0, 1], [-1, 1]])
def test_labels_come_back_as_given(classes):
    labels = np.array(classes)[TRUTH]
    fitted = classifier().fit(X, labels)
    assert fitted.classes_.tolist() == classes
    assert fitted.predict(X).dtype.kind == labels.dtype.kind
    assert np.mean(fitted.predict(X) == labels) == fitted.score(X, labels) > 0.85


def test_one_class_against_the_rest():
    X, truth, _ = annotated(120, 3, [1.0], seed=0)
    labels = np.array(["ant", "bee", "cat"])[truth]
    fitted = classifier(positive="ant").fit(X, labels)
    assert fitted.classes_.tolist() == ["not ant", "ant"]
    assert fitted.score(X, labels) == np.mean((fitted.predict(X) == "ant") == (truth == 0)) > 0.8


@pytest.mark.slow
def test_works_in_pipelines_and_searches_with_wide_votes():
    pipeline = make_pipeline(StandardScaler(), classifier("votes"))
    assert cross_val_score(pipeline, X, VOTES, cv=3).mean() > 0.75
    search = GridSearchCV(
        classifier("gpc"), {"model": ["gpc", "votes"]}, cv=2, scoring="neg_log_loss"
    )
    best = search.fit(X, NAMES[TRUTH]).best_estimator_
    again = pickle.loads(pickle.dumps(best))
    np.testing.assert_array_equal(again.predict_proba(X), best.predict_proba(X))
    assert not hasattr(clone(best), "fit_")


def test_ties_are_reported_by_the_models_that_drop_them():
    ties = np.sum(VOTES.sum(axis=1) == 2)
    with pytest.warns(UserWarning, match=f"leaves out {ties} items"):
        assert classifier("gpc").fit(X, VOTES).fit_.problem.items == len(X) - ties


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"model": "svm"}, {}, "model must be one of auto, gpc"),
        ({"method": "hmc"}, {}, "method must be one of"),
        ({"model": "gpc-conf"}, {}, "needs a confidence"),
        ({"model": "annotators"}, {}, "who cast each vote"),
        ({"positive": 7}, {}, "not one of the labels"),
        ({}, {"y": np.ones(120)}, "only one class"),
        ({}, {"confidence": np.ones(3)}, "confidence has 3 rows"),
        ({}, {"X": np.where(X > 2, np.inf, X)}, "infinit"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        ag.CrowdClassifier(**settings).fit(**({"X": X, "y": TRUTH} | arguments))


@pytest.mark.slow
def test_auto_takes_confidence_where_it_helps_and_not_where_it_is_noise():
    X, y, agreement, clean = coin_flip_data(500, seed=0)
    helped = classifier().fit(X, y, confidence=agreement)
    assert helped.model_ == "gpc-conf"
    assert list(helped.scores_.index) == ["gpc", "gpc-conf"]
    assert classifier().fit(X, clean, confidence=agreement).model_ == "gpc"


@pytest.mark.slow
def test_auto_is_not_fooled_when_the_minority_is_the_contested_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3500, 2))
    y = (rng.random(3500) < ndtr(1.5 * X[:, 0] - 2.2)).astype(int)
    agreement = np.where(rng.random(3500) < np.where(y, 0.9, 0.1), 0.6, 1.0)
    fits = {
        m: classifier(m).fit(X[:400], y[:400], agreement[:400]) for m in ("gpc", "gpc-conf", "auto")
    }
    chances = {name: fitted.predict_proba(X[400:])[:, 1] for name, fitted in fits.items()}
    losses = {name: log_loss(y[400:], p) for name, p in chances.items()}
    assert fits["gpc-conf"].fit_.log_evidence > fits["gpc"].fit_.log_evidence + 5
    assert losses["gpc-conf"] > losses["gpc"] + 0.02
    assert losses["auto"] <= losses["gpc"]
    precision = {name: average_precision_score(y[400:], p) for name, p in chances.items()}
    assert precision["auto"] >= precision["gpc"]


def test_the_simpler_model_wins_within_noise():
    columns = {"log_loss": [0.52, 0.51, 0.50], "difference": [0.02, 0.01, 0.0]}
    scores = pd.DataFrame(columns, ["gpc", "votes", "annotators"])
    assert selection.choose(scores.assign(standard_error=[0.03, 0.03, 0])) == "votes"
    assert selection.choose(scores.assign(standard_error=[0.03, 0.005, 0])) == "gpc"
    assert selection.choose(scores.assign(standard_error=[0.01, 0.005, 0])) == "annotators"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*annotators differ")
@pytest.mark.parametrize(
    ("accuracies", "model"),
    [([0.9, 0.9, 0.9], "votes"), ([0.97, 0.97, 0.5, 0.5, 0.5], "annotators")],
)
def test_the_default_and_its_audit_share_one_fit(accuracies, model, monkeypatch):
    X, truth, votes = annotated(120, 2, accuracies, seed=0)
    fit, names = Trainer.fit, []
    monkeypatch.setattr(Trainer, "fit", lambda *args: names.append(args[1]) or fit(*args))
    fitted = classifier().fit(X, votes)
    assert np.mean(fitted.audit().items["consensus"] == truth) > 0.93
    assert (names, fitted.scores_) == ([model], None)


def separable(classes):
    """Classes with straight boundaries: 200 items to train on, and 1,000 to test on."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 4))
    truth = (X @ rng.normal(size=(4, classes))).argmax(axis=1)
    return X[:200], truth[:200], X[200:], truth[200:]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 5])
def test_random_slips_do_not_make_the_default_unsure(classes):
    X, truth, new, expected = separable(classes)
    shares = 0.8 * np.eye(classes)[truth] + 0.2 / classes
    votes = ag.Votes.from_counts(np.random.default_rng(0).multinomial(10, shares))
    default, informed = ag.CrowdClassifier().fit(X, votes), ag.CrowdClassifier().fit(X, truth)
    assert list(default.scores_.index) == ["votes", "gpc"]
    losses = [log_loss(expected, fitted.predict_proba(new)) for fitted in (default, informed)]
    assert losses[0] < losses[1] + 0.02


@pytest.mark.slow
def test_a_class_that_people_split_over_is_predicted_as_often_as_it_wins():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, 2))
    wins = rng.random(1300) < ndtr(1.5 * X[:, 0])
    counts = np.where(wins[:, None], [2, 3], [5, 0])
    default = classifier().fit(X[:300], ag.Votes.from_counts(counts[:300]))
    assert default.predict_proba(X[300:])[:, 1].mean() == pytest.approx(wins[300:].mean(), abs=0.04)


@pytest.mark.slow
def test_the_kernel_is_learned_under_heavy_weights():
    X, truth, _, _ = separable(5)
    learned, fixed = (
        ag.CrowdClassifier(kernel=kernel).fit(X, truth, sample_weight=np.full(200, 100)).fit_
        for kernel in (None, ag.kernels.RBF(1e5, 20.0))
    )
    assert learned.log_evidence > fixed.log_evidence


@pytest.mark.parametrize("ids", [True, False])
def test_labels_and_confidence_follow_the_same_rows(ids):
    order = np.random.default_rng(0).permutation(len(X))
    frame, y = pd.DataFrame(X, order), pd.Series(TRUTH, order)
    y = y.iloc[::-1] if ids else y.reset_index(drop=True)
    data = classifier("gpc").fit(frame, y, confidence=y.astype(float)).training_
    np.testing.assert_array_equal(data.votes.label, TRUTH)
    np.testing.assert_array_equal(data.confidence[:, 0], TRUTH)


def test_items_with_only_gold_keep_their_confidence_or_get_the_mean():
    y, confidence = TRUTH.astype(float), np.linspace(0.5, 1, len(X))
    y[:2] = confidence[1] = np.nan
    gold = {0: TRUTH[0], 1: TRUTH[1]}
    data = classifier("gpc").fit(pd.DataFrame(X), y, confidence=confidence, gold=gold).training_
    np.testing.assert_allclose(data.confidence[:2, 0], [0.5, confidence[2:].mean()])


def test_compare_takes_classifiers_with_raw_features_and_named_labels():
    raw, labels = 100 * X + 7, NAMES[TRUTH]
    fitted = classifier("gpc").fit(raw, labels)
    table = ag.compare({"gpc": fitted}, raw, y=labels)
    assert table.loc["gpc", "log_loss"] == pytest.approx(
        log_loss(labels, fitted.predict_proba(raw))
    )
    with pytest.raises(ValueError, match="must hold one of"):
        ag.compare({"gpc": fitted}, raw, y=TRUTH)


def test_compare_matches_labels_by_id_and_ranks_the_positive_class():
    frame = pd.DataFrame(X, [f"item {i}" for i in range(len(X))])
    labels = pd.Series(NAMES[TRUTH], frame.index)
    fitted = classifier("gpc", positive="no").fit(frame, labels)
    scores = ag.compare({"gpc": fitted}, frame, y=labels[::-1]).loc["gpc"]
    expected = average_precision_score(TRUTH == 0, fitted.predict_proba(frame)[:, 0])
    assert scores["average_precision"] == pytest.approx(expected)
    assert expected > 0.9


def test_a_positive_label_does_not_invert_scikit_learns_scorers():
    fits = [classifier("gpc", positive=name).fit(X, NAMES[TRUTH]) for name in NAMES]
    no, yes = (get_scorer("neg_log_loss")(fitted, X, NAMES[TRUTH]) for fitted in fits)
    assert no == pytest.approx(yes, abs=1e-3)


def test_scoring_merges_the_rest_before_it_takes_the_majority():
    fitted = classifier("gpc", positive=1).fit(X, np.where(TRUTH, 1, 2 * (X[:, 1] > 0)))
    said_rest = np.mean(fitted.predict(X) == "not 1")
    assert fitted.score(X, np.tile([1.0, 1, 0, 2, 3], (len(X), 1))) == said_rest
    assert fitted.score(X, np.ones(len(X))) == pytest.approx(1 - said_rest)


def test_ids_left_among_the_features_are_pointed_out():
    with pytest.warns(UserWarning, match="took 'item' for a feature"):
        classifier("gpc").fit(pd.DataFrame(X, columns=["item", "size"]), TRUTH)
