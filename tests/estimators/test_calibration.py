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
