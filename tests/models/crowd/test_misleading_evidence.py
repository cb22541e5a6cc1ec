"""Simulated data on which the evidence's own optimum predicts badly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.metrics import log_loss

import ambigp as ag

pytestmark = pytest.mark.slow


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
    confidence = np.where(contested, 0.6, 1.0)

    def recalls(fitted):
        right = fitted.predict_proba(X[size:]).argmax(axis=1) == y[size:]
        return np.bincount(y[size:], right) / np.bincount(y[size:])

    paper = ag.fit(ag.GPCConf(ag.GP(inducing=8)), X[:size], y=y[:size], confidence=confidence)
    assert recalls(paper).min() < 0.25
    classifier = ag.CrowdClassifier("gpc-conf", inducing=8)
    chosen = recalls(classifier.fit(X[:size], y[:size], confidence=confidence))
    assert chosen.min() > 0.45
    assert chosen.mean() > norm.cdf(0.6) - 0.04  # Bayes's accuracy


@pytest.mark.parametrize("weight", [None, np.linspace(1, 2, 20)], ids=["plain", "weighted"])
def test_the_ceiling_holds_inside_a_plain_function_too(weight):
    X = np.linspace(-1, 1, 20)[:, None]
    y, model = (X[:, 0] > 0).astype(int), ag.GPC()
    built_in = ag.fit(model, X, y=y, weight=weight)
    wrapped = ag.fit(lambda X, y=None, weight=None: model(X, y, weight=weight), X, y, weight)
    ceiling = (2 + (20 if weight is None else 30) / 8) ** 2
    assert ceiling < wrapped.hyperparameters["f_variance"] < 2 * ceiling
    assert_allclose(wrapped.latent("f", X), built_in.latent("f", X), rtol=1e-3, atol=1e-3)
    assert_allclose(wrapped.predict_proba(X + 0.03), built_in.predict_proba(X + 0.03), atol=1e-4)
