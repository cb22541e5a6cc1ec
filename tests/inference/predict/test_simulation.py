"""Predictive draws from every method, and NumPyro's own `Predictive`."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, Predictive
from support import rbf, reference_case, reference_fit

import ambigp as ag

X = np.linspace(0, 4, 12)[:, None]
Y = np.sin(X[:, 0]) + 0.3 * np.random.default_rng(0).normal(size=12)
NEW = np.array([[1.1], [5.0], [5.5]])


def regression(inducing):
    def model(X, y=None):
        f = ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0, inducing).prior("f", X)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

    return model


@pytest.mark.slow
@pytest.mark.parametrize("method", [ag.SVI(), ag.MCMC(), ag.MCMC("nuts")], ids=repr)
def test_draws_are_joint_under_every_method(method):
    draws = ag.fit(regression("auto"), X, y=Y, method=method).predictive(NEW, num_draws=4000)
    cross = rbf(NEW, X, 1.0, 1.0)
    gain = np.linalg.solve(rbf(X, X, 1.0, 1.0) + 0.09 * np.eye(12), cross.T).T
    covariance = rbf(NEW, NEW, 1.0, 1.0) - gain @ cross.T
    assert set(draws) == {"f", "y"}
    assert_allclose(draws["f"].mean(axis=0), gain @ Y, atol=0.07)
    assert_allclose(np.cov(draws["y"].T), covariance + 0.09 * np.eye(3), atol=0.08)


@pytest.mark.slow
def test_a_built_in_models_draws_agree_with_its_probabilities():
    fit, (_, X, data) = reference_fit("fitc", "gpc-conf"), reference_case("fitc", "gpc-conf")
    new = {"X": X[:6] + 0.2, "confidence": data["confidence"][:6]}
    draws = fit.predictive(**new, num_draws=8000)
    expected = np.exp(fit.log_predictive(**new, y=np.ones(6, int)))
    assert_allclose(draws["y"].mean(axis=0), expected, atol=0.02)
    assert draws["g"].shape == (8000, 6)
    assert np.array_equal(*(fit.predictive(**new, num_draws=9, seed=1)["f"] for _ in range(2)))
    with pytest.raises(ValueError, match="2 features, but its inputs have 1"):
        fit.predictive(X[:6, :1], confidence=new["confidence"])


def test_a_model_that_counts_its_classes_from_the_labels_is_told_to_state_them():
    model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0))
    fit = ag.fit(lambda X, y=None: model(X, y), X, y=np.arange(12) % 3)
    with pytest.raises(ValueError, match="fitted with 3 outputs, but has 1"):
        fit.predictive(NEW)


@pytest.mark.slow
def test_votes_for_many_classes_are_drawn_in_the_predicted_shares():
    counts = np.random.default_rng(0).multinomial(4, [0.6, 0.3, 0.1], len(X))
    fit = ag.fit(ag.GPVotes(ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0), spread=0.5), X, counts=counts)
    votes = fit.predictive(NEW, panel=5, num_draws=4000)["counts"]
    assert_allclose(votes.mean(axis=0) / 5, fit.predict_proba(NEW, target="share"), atol=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("inducing", [4, "auto", None])
def test_numpyros_predictive_serves_the_training_inputs_and_refuses_others(inducing):
    model = regression(inducing)
    mcmc = MCMC(
        ag.inference.EllipticalSlice(model), num_warmup=20, num_samples=20, progress_bar=False
    )
    mcmc.run(jax.random.key(0), X, y=Y)
    samples, key = mcmc.get_samples(), jax.random.key(1)
    assert_allclose(Predictive(model, samples)(key, X)["f"], samples["f"], atol=1e-2)
    for new in (NEW, X**2):
        with pytest.raises(Exception, match=r"fit\.predictive"):
            jax.block_until_ready(Predictive(model, samples)(key, new))


@pytest.mark.slow
def test_compare_and_the_report_take_continuous_observations(tmp_path):
    model = regression("auto")
    fits = {"ep": ag.fit(model, X, y=Y), "mcmc": ag.fit(model, X, y=Y, method=ag.MCMC())}
    y = np.sin(NEW[:, 0])
    table = ag.diagnostics.write_report(tmp_path / "report.html", fits, NEW, y=y)
    mean, variance = fits["ep"].latent("f", NEW)
    expected = dist.Normal(mean, np.sqrt(variance + 0.09)).log_prob(y).mean()
    assert_allclose(table["log_predictive"], expected, atol=0.05)
    assert table.loc["mcmc", "loo"] == pytest.approx(table.loc["ep", "loo"], abs=0.5)
    assert "Held-out log density" in (tmp_path / "report.html").read_text()
