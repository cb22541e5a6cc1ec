import numpy as np
import pandas as pd
import pytest
from support import annotated

import ambigp as ag
from ambigp.estimators.crowd.inputs import checked_gold, checked_votes

X, TRUTH, VOTES = annotated(120, 2, [0.9, 0.8, 0.6], seed=0)
NAMES = np.array(["no", "yes"])
IDS = pd.Index([f"item {i}" for i in range(120)])
FRAME, WIDE = pd.DataFrame(X, IDS), pd.DataFrame(NAMES[VOTES], IDS)


def classifier(model="auto", **settings):
    return ag.CrowdClassifier(model, inducing=12, **settings)


@pytest.mark.parametrize(
    "gold",
    [
        pd.Series({"item 7": "yes", "item 2": "no"}),
        pd.Series({"item 7": "Yes.", "item 2": "no", "item 3": None}).to_frame(),
        {"item 2": "no", "item 7": "yes"},
        [None, np.nan, "no", *[None] * 4, "yes", *[None] * 112],
    ],
)
def test_every_form_of_gold_means_the_same(gold):
    found = checked_gold(gold, IDS, checked_votes(WIDE, IDS, None))
    assert {row: code for row, code in enumerate(found) if code >= 0} == {2: 0, 7: 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gold": {"item 999": "no"}}, "gold: item 'item 999' is not among the features"),
        ({"gold": {"item 1": "maybe"}}, "nobody voted for 'maybe', the label of item 'item 1'"),
        ({"gold": pd.Series(["no", "yes"], ["item 1"] * 2)}, "two different labels"),
        ({"gold": ["no", "yes"]}, "for each of the 120 items"),
        ({"sample_weight": np.ones(3)}, "sample_weight has the shape"),
        ({"sample_weight": -np.ones(120)}, "not negative"),
        ({"sample_weight": np.zeros(120)}, "not zero"),
    ],
)
def test_bad_gold_and_weights_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(FRAME, WIDE, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpc", "annotators"])
def test_gold_is_never_overruled(model, tmp_path):
    surest = IDS[np.argmax(X[:, 0] * (VOTES.sum(axis=1) == 0))]  # all say "no", as do its features
    gold = pd.Series(NAMES[TRUTH[:20]], IDS[:20]).drop(surest, errors="ignore")
    gold[surest] = "yes"
    ag.save(classifier(model).fit(FRAME, WIDE, gold=gold), tmp_path / "model")
    fitted = ag.load(tmp_path / "model")
    items = fitted.audit().items
    assert fitted.target_ == "clean"
    assert items.loc[gold.index, "consensus"].tolist() == gold.tolist()
    assert items["gold"].dropna().to_dict() == gold.to_dict()
    assert items.loc[surest, ["probability", "p_wrong", "vote_value"]].tolist() == [1, 1, 0]
    assert items.loc[gold.index, "wrong_rank"].min() == 121 - len(gold)


@pytest.mark.slow
def test_a_few_gold_labels_do_not_make_the_true_class_certain():
    """One feature explains the simulated votes' shares, and the truth is just one more vote."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 1))
    answers = (x + rng.normal(size=(300, 6)) > 0).astype(int)
    yes, truth = answers[:, :5].sum(axis=1), answers[:, 5]
    votes = ag.Votes.from_counts(np.column_stack([5 - yes, yes]))
    fitted = classifier("votes").fit(x, votes, gold=pd.Series(truth[:3]))
    assert fitted.predict_proba(x, target="reading")[range(300), truth].min() < 1e-3
    assert fitted.predict_proba(x)[range(300), truth].min() > 0.02


def test_gold_follows_the_positive_class():
    X, truth, votes = annotated(120, 3, [0.9, 0.8, 0.6], seed=0)
    fitted = classifier("gpc", positive=1).fit(X, votes, gold=pd.Series(truth[:30]))
    assert fitted.training_.gold.tolist() == [*(truth[:30] == 1), *[-1] * 90]


def test_enough_gold_chooses_the_model():
    gold = pd.Series(NAMES[TRUTH[:40]], IDS[:40])
    fitted = classifier().fit(FRAME, WIDE, gold=gold)
    left_out = fitted.fit_.loo_proba(target="clean")[range(40), TRUTH[:40]]
    assert list(fitted.scores_.index) == ["annotators", "votes"]
    assert fitted.scores_.loc[fitted.model_, "log_loss"] == pytest.approx(-np.log(left_out).mean())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpc", "votes", "annotators"])
def test_weights_count_as_repeated_items(model):
    """The kernel is fixed, since two searches may stop at different points of a level ridge."""
    weight = np.random.default_rng(0).integers(4, size=120)
    rows, where = np.repeat(np.arange(120), weight), np.random.default_rng(1).normal(size=(12, 2))
    estimator = ag.CrowdClassifier(model, kernel=ag.kernels.RBF(4.0, 2.0), inducing=where)
    weighted = estimator.fit(X, VOTES, sample_weight=weight).predict_proba(X)
    np.testing.assert_allclose(
        weighted, estimator.fit(X[rows], VOTES[rows]).predict_proba(X), atol=0.005
    )
    assert np.abs(weighted - estimator.fit(X, VOTES).predict_proba(X)).max() > 0.05


def test_a_failed_refit_leaves_the_earlier_model():
    fitted = classifier("gpc").fit(FRAME.rename(columns=str), WIDE)
    before = fitted.predict_proba(FRAME.rename(columns=str))
    with pytest.raises(ValueError, match="every item's votes are tied"):
        fitted.fit(np.ones((120, 5)), np.tile(NAMES, (120, 1)))
    np.testing.assert_array_equal(fitted.predict_proba(FRAME.rename(columns=str)), before)


def test_a_target_that_the_model_lacks_is_refused_before_fitting():
    with pytest.raises(ValueError, match="'gpc' has no target 'share'; use auto, votes"):
        classifier("gpc", target="share").fit(X, VOTES)
    with pytest.raises(ValueError, match="target must be one of label, clean, share"):
        classifier(target="truth").fit(X, VOTES)
