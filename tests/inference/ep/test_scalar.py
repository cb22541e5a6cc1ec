"""EP in LAPACK, against plain matrix inverses and against the compiled EP."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from support import coin_flip_data

import ambigp as ag
from ambigp.inference.algebra.lapack import exact_posterior, sparse_posterior
from ambigp.inference.ep import method, scalar
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.hoisting import Hoisted

RNG = np.random.default_rng(0)
X = RNG.normal(size=(9, 3))
K = np.exp(-cdist(X, X))
NU = RNG.normal(size=9)
PRECISIONS = {
    "positive": RNG.uniform(0.1, 5, 9),
    "mixed": np.array([-0.2, 2, 0, 1e-14, -1e-9, 3, -0.3, 50, 1]),
    "negative": np.full(9, -0.05),
    "flat": np.zeros(9),
}


def log_mass(K, tau):
    share = np.eye(9) + K * tau
    return (NU @ np.linalg.solve(share, K @ NU) - np.linalg.slogdet(share)[1]) / 2


@pytest.mark.parametrize("tau", PRECISIONS.values(), ids=PRECISIONS)
@pytest.mark.parametrize("exact", [True, False])
def test_the_posterior_is_that_of_the_inverted_precision(exact, tau):
    A, covariance = np.linalg.cholesky(K), np.linalg.inv(np.linalg.inv(K) + np.diag(tau))
    q = exact_posterior(K, 0.0, tau, NU) if exact else sparse_posterior(A, tau, NU)
    np.testing.assert_allclose(q.mean, covariance @ NU, rtol=1e-10)
    np.testing.assert_allclose(q.variance, np.diag(covariance), rtol=1e-10)
    assert q.log_mass == pytest.approx(log_mass(K, tau), rel=1e-10)

    mean, root = q.weights()
    np.testing.assert_allclose(A @ mean, covariance @ NU, rtol=1e-10)
    np.testing.assert_allclose(A @ root.scale @ (A @ root.scale).T, covariance, atol=1e-12)

    step = 1e-6 * np.random.default_rng(1).normal(size=(9, 9))
    step += step.T
    moved = [K + s if exact else (A + s) @ (A + s).T for s in (step, -step)]
    slope = (log_mass(moved[0], tau) - log_mass(moved[1], tau)) / 2
    gradient = q.gradient() if exact else q.gradient().of_basis
    assert np.vdot(gradient, step) == pytest.approx(slope, rel=1e-6)
    if not exact:
        np.testing.assert_allclose(q.gradient().projected, A.T @ gradient, atol=1e-10)


@pytest.mark.parametrize("tau", PRECISIONS.values(), ids=PRECISIONS)
def test_a_rough_posterior_has_five_digits(tau):
    rough, exact = (exact_posterior(K, 0.0, tau, NU, rough=each) for each in (True, False))
    for first, second in zip(rough[:3], exact[:3], strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-5)
    np.testing.assert_allclose(rough.gradient(), exact.gradient(), atol=1e-5)


def test_an_improper_posterior_is_refused():
    with pytest.raises(np.linalg.LinAlgError):
        exact_posterior(K, 0.0, np.r_[-5.0, np.ones(8)], NU)


@pytest.mark.parametrize("noise", [0.3, 1e-3])
def test_regression_on_repeated_inputs_has_its_closed_form(noise):
    rows = np.r_[np.arange(9), 2, 2, 5]
    y = np.sin(X[rows, 0]) + noise * np.random.default_rng(1).normal(size=12)

    def model(X, y):
        f = ag.GP(ag.kernels.Matern12(1.0, 1.0), mean=0.5).prior("f", X)
        numpyro.sample("y", dist.Normal(f, noise), obs=y)

    covariance = K[np.ix_(rows, rows)] + noise**2 * np.eye(12)
    expected = stats.multivariate_normal(np.full(12, 0.5), covariance).logpdf(y)
    assert ag.fit(model, X[rows], y).log_evidence == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("inducing", [None, 8])
def test_both_engines_learn_the_same_model(inducing, monkeypatch):
    X, y, agreement, _ = coin_flip_data(120, seed=0)
    model = ag.GPCConf(ag.GP(inducing=inducing), ag.GP(ag.kernels.RBF(1.0, 0.3), -1.0))
    fit = ag.fit(model, X, y=y, confidence=agreement)
    assert scalar.suits(fit.problem)
    monkeypatch.setattr(scalar, "suits", lambda _: False)
    compiled = ag.fit(model, X, y=y, confidence=agreement)
    assert fit.log_evidence == pytest.approx(compiled.log_evidence, abs=1e-3)
    np.testing.assert_allclose(fit.predict_proba(X), compiled.predict_proba(X), atol=2e-3)
    np.testing.assert_allclose(fit.loo_proba(), compiled.loo_proba(), atol=2e-3)


def test_a_search_that_spares_its_steps_ends_near_the_optimum(monkeypatch):
    X, y, _, _ = coin_flip_data(1000, seed=0)
    fits = []
    for costly_work in (np.inf, 0):
        monkeypatch.setattr(method, "_COSTLY_WORK", costly_work)
        fits.append(ag.fit(ag.GPC(ag.GP(inducing=24)), X, y=y))
    thorough, sparing = fits
    assert sparing.result.stats["steps"] < thorough.result.stats["steps"]
    assert sparing.log_evidence == pytest.approx(thorough.log_evidence, abs=0.5)


@numerics()
def test_distances_are_computed_once():
    def covariance(arrays):
        return [ag.kernels.RBF(1.0, arrays[0])(arrays[1], arrays[1])]

    hoisted = Hoisted.of(covariance, [np.array(1.0), X], [True, False])
    squares = cdist(X, X, "sqeuclidean")
    assert any(x.shape == K.shape and np.allclose(x, squares) for x in hoisted.known.values())
    np.testing.assert_allclose(hoisted([np.array(2.0)])[0], np.exp(-squares / 8))
