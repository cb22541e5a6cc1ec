"""Simulated data on which the evidence's own optimum predicts badly."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import log_loss

import ambigp as ag


@pytest.mark.parametrize(("classes", "method"), [(2, ag.EP()), (3, ag.Laplace())])
def test_a_few_separable_items_do_not_make_it_certain(classes, method):
    """The 48 training labels are clean by luck; one in twenty of the others is wrong."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2048, 1))
    y = ((X[:, 0] + 1) * classes / 2).astype(int)
    y[48::20] = (y[48::20] + 1) % classes
    fits = [
        ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(variance))), X[:48], y=y[:48], method=method)
        for variance in (None, ag.Learn(1.0))
    ]
    default, unbounded = (float(each.hyperparameters["f_variance"]) for each in fits)
    assert default < 100 < 1000 < unbounded
    losses = [log_loss(y[48:], each.predict_proba(X[48:])) for each in fits]
    assert losses[0] < min(losses[1], 0.6 * np.log(classes))


def test_gpc_conf_keeps_both_classes_when_the_confidence_gives_the_label_away():
    """The features are weak, and nearly all the labels of class 1 have a low agreement."""
    rng, size = np.random.default_rng(0), 160
    y = rng.integers(2, size=4000)
    X = rng.normal(size=(4000, 2)) + np.outer(y, [1.2, 0])
    contested = rng.random(size) < np.where(y[:size], 0.95, 0.1)
    data = {"y": y[:size], "confidence": np.where(contested, 0.6, 1.0)}
    f, unguarded = ag.GP(inducing=8), ag.GP(ag.kernels.RBF(ag.Learn(1.0)))

    def recalls(model):
        right = ag.fit(model, X[:size], **data).predict_proba(X[size:]).argmax(axis=1) == y[size:]
        return np.bincount(y[size:], right) / np.bincount(y[size:])

    assert recalls(ag.GPCConf(f, unguarded)).min() < 0.25
    found = recalls(ag.GPCConf(f))
    assert found.min() > 0.45
    assert found.mean() > norm.cdf(0.6) - 0.04  # Bayes's accuracy
