import numpy as np
import pandas as pd
import pytest
from scipy.special import log_ndtr
from sklearn.base import clone
from sklearn.metrics import accuracy_score, get_scorer, log_loss, roc_auc_score

import ambigp as ag
from ambigp.experiments.data.simulated_tags import simulate_tags
from ambigp.inference.runtime.compilation import numerics
from ambigp.io.tags import as_label
from ambigp.models.crowd.tags import ProbitTags

RATES = np.array([0.4, 0.25, 0.1])
X, TRUTH, VOTES = simulate_tags(600, RATES, {"ann": 0.95, "bo": 0.85, "cy": 0.5}, 2, seed=0)
TRAIN, TEST, TEST_TRUTH = X[:200], X[200:], TRUTH[200:].to_numpy()


@pytest.fixture(scope="module")
def fitted():
    return ag.MultiLabelClassifier().fit(TRAIN, VOTES[VOTES["item"] < 198])


def test_the_likelihood_is_its_formula():
    f, q = np.array([[-30.0, 0.3, 2.0, -1.0, 4.0]]), np.array([[1, 0.5, 0.2, 0.9, 0]])
    with numerics():
        log_prob = ProbitTags(f).log_prob(q)
    np.testing.assert_allclose(log_prob, np.sum(q * log_ndtr(f) + (1 - q) * log_ndtr(-f)))


def test_the_posterior_of_one_item_is_near_the_exact_one():
    """With f ~ N(0, 1), Φ(f) is uniform, and then Beta(1 + q, 2 - q)."""
    q = np.array([[1.0, 0.8, 0.5, 0.0], [0.5, 0.5, 0.5, 0.5]])
    model = ag.GPTags(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
    fit = ag.fit(model, [[0.0], [50.0]], tags=q, method=ag.Variational())
    np.testing.assert_allclose(fit.predict_proba([[0.0], [50.0]]), (1 + q) / 3, atol=0.02)


def test_predictions_beat_the_base_rates_and_suit_scikit_learn(fitted):
    assert fitted.classes_.tolist() == TRUTH.columns.tolist()
    clean, predicted = fitted.predict_proba(TEST, target="clean"), fitted.predict(TEST)
    for tag, rate in enumerate(RATES):
        truth = TEST_TRUTH[:, tag]
        assert log_loss(truth, clean[:, tag]) < 0.85 * log_loss(truth, np.full(len(TEST), rate))
    np.testing.assert_allclose(clean.mean(axis=0), RATES, atol=0.06)
    np.testing.assert_array_equal(predicted, fitted.predict_proba(TEST) > 0.5)
    assert predicted.dtype == bool
    assert fitted.score(TEST, TRUTH[200:]) == accuracy_score(TEST_TRUTH, predicted)
    assert fitted.score(TEST, TEST_TRUTH) == accuracy_score(TEST_TRUTH, predicted)
    assert get_scorer("average_precision")(fitted, TEST, TEST_TRUTH) > 0.6
    assert clone(fitted).get_params() == fitted.get_params()


def test_compare_scores_each_tag_of_held_out_items(fitted):
    table = ag.compare({"tags": fitted}, TEST, y=TEST_TRUTH)
    expected = log_loss(TEST_TRUTH.ravel(), fitted.predict_proba(TEST).ravel())
    assert table.loc["tags", "log_loss"] == pytest.approx(expected)


def test_the_features_help_the_audit(fitted):
    audit, alone = fitted.audit(), ag.aggregate(VOTES[VOTES["item"] < 198])
    truth = TRUTH[:198].to_numpy().ravel()
    losses = [log_loss(truth, a.probabilities[:198].to_numpy().ravel()) for a in (audit, alone)]
    assert losses[0] < losses[1]
    assert audit.items["majority"][198:].isna().all()
    assert {198, 199} <= set(audit.plan(60, rounds=1).requests.index)


def test_a_batch_has_the_items_with_most_tags_in_doubt(fitted):
    batch, chances = fitted.suggest(X, 5), fitted.predict_proba(X[198:])
    errors = pd.Series(np.minimum(chances, 1 - chances).sum(axis=1), X.index[198:])
    assert batch.index.tolist() == errors.nlargest(5).index.tolist()
    labels = [as_label(fitted.classes_[row]) for row in fitted.predict(X.loc[batch.index])]
    assert batch["label"].tolist() == labels


def test_it_is_saved_and_its_model_file_predicts_alone(fitted, tmp_path):
    private, expected = ag.save(fitted, tmp_path / "m"), fitted.predict_proba(TEST)
    pd.testing.assert_frame_equal(ag.load(tmp_path / "m").audit().items, fitted.audit().items)
    private.unlink()
    np.testing.assert_allclose(ag.load(tmp_path / "m").predict_proba(TEST), expected, atol=1e-9)


def test_it_opens_in_arviz(fitted):
    tree = ag.to_arviz(fitted, num_draws=20)
    assert tree.posterior["f"].dims == ("chain", "draw", "item", "tag")
    assert tree.posterior["tag"].values.tolist() == TRUTH.columns.tolist()
    assert tree.log_likelihood["tags"].shape == (1, 20, 198)


def test_bad_arguments_are_refused_before_any_fit():
    with pytest.raises(ValueError, match="target must be"):
        ag.MultiLabelClassifier(target="truth").fit(TRAIN, TRUTH[:200])
    with pytest.raises(ValueError, match="every vote is for the same tags"):
        ag.MultiLabelClassifier().fit(TRAIN, ["a;b"] * 200)


def test_sets_that_are_fitted_as_classes_are_pointed_out():
    with pytest.warns(UserWarning, match="several tags, as 'a;b' does.*MultiLabelClassifier"):
        ag.CrowdClassifier("gpc").fit(TRAIN[:20], ["a;b", "a"] * 10)


def test_two_tags_are_not_scored_as_two_classes():
    ticks = TRUTH.to_numpy()[:, :2]
    fitted = ag.MultiLabelClassifier().fit(TRAIN, ticks[:200])
    expected = roc_auc_score(ticks[200:], fitted.predict_proba(TEST))
    assert get_scorer("roc_auc")(fitted, TEST, ticks[200:]) == pytest.approx(expected)


@pytest.mark.slow
def test_random_gold_reveals_the_tags_that_everyone_misses():
    """The majority is wrong on 39 of the items with gold, and on 41 of the others."""
    rng = np.random.default_rng(0)
    truth = TRUTH[:300].to_numpy()
    noticed = truth & (rng.random(truth.shape) < 0.6)
    votes = pd.DataFrame(
        {name: [as_label(TRUTH.columns[row]) for row in noticed] for name in "abc"}
    )
    gold = {item: as_label(TRUTH.columns[truth[item]]) for item in range(150)}
    fitted = ag.MultiLabelClassifier().fit(X[:300], votes, gold=gold)
    num_wrong = np.sum((noticed != truth).any(axis=1)[150:])
    assert fitted.audit().items["p_wrong"][150:].sum() == pytest.approx(num_wrong, rel=0.25)
    assert fitted.predict_proba(X[300:]).mean() == pytest.approx(RATES.mean(), rel=0.1)
