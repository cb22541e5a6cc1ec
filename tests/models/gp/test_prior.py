import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy.special import ndtr
from support import REFERENCE, rbf, reference_case

import ambigp as ag
from ambigp.models.gp.inducing import place

X = np.random.default_rng(0).normal(size=(6, 2))
KERNEL = ag.kernels.RBF(2.0, 0.9)


@pytest.mark.slow
@pytest.mark.parametrize("inducing", [None, "auto", X[:3] + 0.2])
def test_draws_have_the_dense_or_the_fitc_covariance(inducing):
    def model():
        ag.GP(KERNEL, 1.5, inducing).prior("f", X)

    f = np.asarray(Predictive(model, num_samples=40_000, parallel=True)(jax.random.key(0))["f"])
    expected = rbf(X, X, 2.0, 0.9)
    if isinstance(inducing, np.ndarray):
        cross = rbf(X, inducing, 2.0, 0.9)
        expected = cross @ np.linalg.solve(rbf(inducing, inducing, 2.0, 0.9), cross.T)
        np.fill_diagonal(expected, 2.0)
    np.testing.assert_allclose(f.mean(axis=0), 1.5, atol=0.03)
    np.testing.assert_allclose(np.cov(f.T), expected, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [None, 3])
def test_predictive_reuses_weights_only_at_the_inputs_that_they_were_drawn_on(outputs):
    def model(X):
        with handlers.scope(prefix="part"):
            ag.GP(KERNEL, 0.0, 4).prior("f", X, outputs)

    key = jax.random.key(0)
    samples = Predictive(model, num_samples=3)(key, X)
    again = Predictive(model, samples)(jax.random.key(1), X)
    np.testing.assert_allclose(again["part/f"], samples["part/f"], atol=1e-4)
    for other in (X[:5], X[:3], X**2):
        with pytest.raises(Exception, match=r"fit\.predictive"):
            jax.block_until_ready(Predictive(model, samples)(key, other))
    with pytest.warns(UserWarning, match="hold only for the inputs"):
        Predictive(model, {"part/f_weights": samples["part/f_weights"]})(key, X)


def test_placement_ignores_the_order_of_rows():
    rows = np.random.default_rng(1).normal(size=(300, 3))
    np.testing.assert_array_equal(place(rows, 10).points, place(rows[::-1], 10).points)


def test_few_distinct_values_are_exact_inducing_inputs():
    points, exact, _ = place(np.tile([[1.0], [0.6], [0.8]], (50, 1)), None)
    assert exact
    assert points.ravel().tolist() == [0.6, 0.8, 1.0]


@pytest.mark.parametrize("bad", [0, -3, "many", 2.5, True, ag.Learn(None)])
def test_refuses_impossible_inducing_inputs(bad):
    with pytest.raises(ValueError, match="inducing must be"):
        ag.GP(inducing=bad)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "chance"),
    [
        ("gpc", lambda d: ndtr(d["f"])),
        ("gpc-conf", lambda d: ndtr(d["f"]) * ndtr(-d["g"]) + ndtr(d["g"]) / 2),
        ("gpc-plus", lambda d: ndtr(d["f"] * np.exp(-d["g"] / 2))),
    ],
)
def test_predictive_simulates_labels_by_the_stated_link(name, chance):
    model, X, data = reference_case("fitc", name)
    simulate = Predictive(model, num_samples=3000, parallel=True)
    draws = jax.tree.map(np.asarray, simulate(jax.random.key(0), X, confidence=data["confidence"]))
    expected = chance(draws)
    bins = np.minimum(expected * 5, 4).astype(int).ravel()
    gaps = np.bincount(bins, (draws["y"] - expected).ravel()) / np.bincount(bins)
    np.testing.assert_allclose(gaps, 0, atol=0.015)


@pytest.mark.slow
def test_numpyros_nuts_runs_on_the_model_unchanged():
    model, X, data = reference_case("tiny", "gpc-conf")
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), X, **data)
    exact = REFERENCE["tiny"]["exact"]["gpc-conf"]
    np.testing.assert_allclose(mcmc.get_samples()["f"].mean(axis=0), exact["f_mean"], atol=0.12)
