"""The shared calibration, against scikit-learn, known temperatures and brute force."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from ambigp.estimators.calibration import Calibration


def labelled(logits, rng, votes=1):
    return rng.multinomial(votes, softmax(logits, axis=1))


def test_two_classes_give_logistic_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    terms = X.T[:, :, None] * [0.0, 1.0]
    counts = labelled(np.tensordot([1.0, -2.0, 0.0], terms, 1), rng)
    calibration = Calibration.fitted(terms, counts, prior_scale=1.0)
    peer = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, counts[:, 1])
    np.testing.assert_allclose(calibration.weights, peer.coef_[0], atol=1e-3)
    np.testing.assert_allclose(calibration(terms), peer.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("temperature", [0.5, 3.0])
def test_both_searches_recover_a_temperature(temperature):
    rng = np.random.default_rng(1)
    logits = 2 * rng.normal(size=(2000, 4))
    counts = labelled(logits / temperature, rng, votes=10)
    linear = Calibration.fitted([logits], counts)
    solved = Calibration.tempering(lambda t: softmax(logits / t, axis=1), counts, (0.1, 10.0))
    assert linear.temperature == pytest.approx(temperature, rel=0.05)
    assert solved.temperature == pytest.approx(linear.temperature, rel=0.02)
    assert solved.loss == pytest.approx(linear.loss, abs=1e-4)


def test_bounds_keep_separable_labels_from_certainty():
    logits = np.eye(2)
    assert Calibration.fitted([logits], np.eye(2), bounds=(0, 4)).weights.tolist() == [4.0]


def test_the_loss_with_a_prior_is_close_to_leaving_each_item_out():
    rng = np.random.default_rng(2)
    terms, offset = rng.normal(size=(5, 120, 3)), rng.normal(size=(120, 3))
    counts = labelled(offset + terms[0], rng)

    def fitted(rows):
        return Calibration.fitted(terms[:, rows], counts[rows], offset=offset[rows], prior_scale=1)

    items = np.arange(120)
    left_out = np.array([fitted(items != n)(terms[:, n], offset[n]) for n in items])
    exact = -np.log(left_out[counts == 1]).mean()
    in_sample = -np.log(fitted(items)(terms, offset)[counts == 1]).mean()
    assert abs(fitted(items).loss - exact) < (exact - in_sample) / 5


def test_a_row_with_repeats_counts_as_so_many_items():
    rng = np.random.default_rng(3)
    terms, repeats = rng.normal(size=(2, 40, 3)), rng.integers(1, 4, 40)
    counts = labelled(terms[0], rng)
    merged = Calibration.fitted(terms, repeats[:, None] * counts, prior_scale=1, repeats=repeats)
    apart = Calibration.fitted(terms.repeat(repeats, 1), counts.repeat(repeats, 0), prior_scale=1)
    assert merged.loss == pytest.approx(apart.loss)


def test_a_temperature_and_a_table_are_recovered_from_reported_labels():
    rng, table = np.random.default_rng(4), np.array([[0.9, 0.1], [0.3, 0.7]])
    logits = 8 * rng.normal(size=(1, 3000, 2))
    truth = softmax(logits[0] / 2, axis=1) @ table
    counts = rng.multinomial(20, truth)
    assert Calibration.fitted(logits, counts, table=table).temperature == pytest.approx(2, rel=0.1)
    learned = Calibration.reported(logits, counts, np.array([[0.7, 0.3], [0.4, 0.6]]), (0.02, 4))
    np.testing.assert_allclose(learned.table, table, atol=0.01)
    np.testing.assert_allclose(learned(logits), truth, atol=0.02)
