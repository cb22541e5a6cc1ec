"""The methods whose cost is linear in the classes, against NUTS on a small problem."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import annotated

import ambigp as ag

X, Y, VOTES = annotated(40, 3, [0.9, 0.7, 0.8], seed=0)
NEW = X + 0.3
MODEL = ag.GPC(ag.GP(ag.kernels.RBF(4.0, 1.0), 0.0, None))


@pytest.fixture(scope="module")
def nuts():
    return ag.fit(MODEL, X, y=Y, method=ag.MCMC("nuts", num_chains=2, num_samples=2000))


def contrasts(fit):
    """Draws of f less its mean over the classes, which is all that a softmax sees."""
    f = fit.predictive(NEW[:12], num_draws=4000)["f"]
    return f - f.mean(axis=2, keepdims=True)


def assert_near(fit, nuts, probability, mean, deviation):
    assert_allclose(fit.predict_proba(NEW), nuts.predict_proba(NEW), atol=probability)
    found, exact = contrasts(fit), contrasts(nuts)
    assert np.abs((found.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)).max() < mean
    assert np.median(found.std(axis=0) / exact.std(axis=0)) == pytest.approx(1, abs=deviation)


def test_ep_with_a_joint_covariance(nuts):
    fit = ag.fit(MODEL, X, y=Y, method=ag.EP())
    assert_near(fit, nuts, probability=0.02, mean=0.15, deviation=0.05)
    assert fit.loo_log_predictive().sum() == pytest.approx(ag.diagnostics.loo(nuts).elpd, abs=0.7)


def test_ep_with_a_covariance_for_each_class(nuts, monkeypatch, tmp_path):
    monkeypatch.setattr("ambigp.inference.approximation.target._MOST_JOINT", {"sampled": 0})
    fit = ag.fit(MODEL, np.c_[X, 0 * Y], y=Y, method=ag.EP())  # other shapes, so compiled anew
    assert fit.result.posterior.column_scales("f_weights").shape == (3, 40, 40)
    assert_allclose(fit.predict_proba(np.c_[NEW, 0 * Y]), nuts.predict_proba(NEW), atol=0.05)
    ag.save(fit, tmp_path / "fit")
    assert_allclose(ag.load(tmp_path / "fit").loo_proba(), fit.loo_proba())
