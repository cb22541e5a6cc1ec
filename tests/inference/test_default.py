"""The default is the quickest method that passes, and finds the highest optimum."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax
from support import rbf

import ambigp as ag
from ambigp.experiments.data import posteriors
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.summary import estimates


@numerics()
def moments(fit, name):
    return estimates(fit.problem, fit.result, [name])[name]


def on_grid(grid, log_density):
    """The mean and the sd of a density on an even grid."""
    weights = softmax(log_density)
    return weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)


X = np.sort(np.random.default_rng(0).uniform(0, 10, 60))
WAVE = np.sin(2 * np.pi * X / 1.3) + np.random.default_rng(1).normal(0, 0.3, 60)
PERIODS = np.linspace(0.3, 6, 20_000)


def sinusoid(x, y, known_amplitude):
    period = numpyro.sample("period", dist.LogNormal(0.7, 0.7))
    amplitude = 1.0 if known_amplitude else numpyro.sample("amplitude", dist.Normal())
    numpyro.sample("y", dist.Normal(amplitude * jnp.sin(2 * np.pi * x / period), 0.3), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(("known_amplitude", "method"), [(False, "EP"), (True, "Laplace")])
def test_a_period_is_found_far_from_its_priors_centre(known_amplitude, method):
    fit = ag.fit(sinusoid, X, WAVE, known_amplitude)
    waves = np.sin(2 * np.pi * X / PERIODS[:, None])
    match, size = waves @ WAVE / 0.09, np.sum(waves**2, axis=1) / 0.09
    evidence = match - size / 2 if known_amplitude else (match**2 / (1 + size) - np.log1p(size)) / 2
    mean, sd = on_grid(PERIODS, evidence + stats.lognorm.logpdf(PERIODS, 0.7, scale=np.exp(0.7)))
    assert fit.method.name == method
    assert mean == pytest.approx(1.3, abs=0.01)
    assert_allclose(moments(fit, "period"), [mean, sd], atol=0.1 * sd)


@pytest.mark.slow
def test_a_kernels_learned_period_is_found():
    def model(x, y):
        f = ag.GP(ag.kernels.Periodic(1.0, 1.0), 0.0).prior("f", x)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

    assert ag.fit(model, X, WAVE).hyperparameters["f_period"] == pytest.approx(1.3, abs=0.01)


@pytest.mark.slow
def test_two_optima_of_a_hyperparameter_are_both_integrated():
    """A loading's sign cannot be told from the data, so its prior weighs the two modes."""

    def model(y):
        loading = numpyro.sample("loading", dist.Normal(0.2, 1.0))
        with numpyro.plate("item", len(y)):
            numpyro.sample(
                "y", dist.Normal(loading * numpyro.sample("z", dist.Normal()), 0.1), obs=y
            )

    grid = np.linspace(-3, 3, 6000)
    evidence = stats.norm.logpdf(WAVE[:, None], 0, np.hypot(grid, 0.1)).sum(axis=0)
    mean, sd = on_grid(grid, evidence + stats.norm.logpdf(grid, 0.2))
    assert_allclose(moments(ag.fit(model, WAVE), "loading"), [mean, sd], atol=0.03 * sd)


@pytest.mark.slow
def test_laplace_leaves_a_start_where_the_likelihood_is_flat():
    case = posteriors.simulated("cloglog")
    x, days, y = case.data.values()
    a, b = (axis.ravel() for axis in np.meshgrid(np.linspace(-10, -7, 90), np.linspace(-1, 2, 90)))
    hazard = np.exp(a[:, None] + b[:, None] * x) * days
    log_density = np.where(y, np.log(-np.expm1(-hazard)), -hazard).sum(axis=1)
    mean, sd = on_grid(a, log_density - a**2 / 200 - b**2 / 2)
    for method in (ag.EP(), ag.Laplace()):
        fit = ag.fit(case.model, **case.data, method=method)
        assert_allclose(moments(fit, "intercept"), [mean, sd], atol=0.05 * sd)


def test_a_factor_with_a_term_for_each_item_is_an_observation():
    def model(x, y):
        f = ag.GP(ag.kernels.RBF(1.0, 0.4), 0.0).prior("f", x)
        numpyro.factor("y", dist.Normal(f, 0.3).log_prob(y))

    precision = np.linalg.inv(rbf(X[:, None], X[:, None], 1.0, 0.4) + 0.09 * np.eye(60))
    sd = np.diag(precision) ** -0.5
    expected = stats.norm.logpdf(precision @ WAVE * sd**2, 0, sd)
    assert_allclose(ag.diagnostics.loo(ag.fit(model, X, WAVE)).elpd_i, expected, atol=1e-4)


@pytest.mark.slow
def test_an_autoregression_in_numpyros_scan_takes_a_jax_array():
    case = posteriors.simulated("autoregression")
    fit, y = ag.fit(case.model, **case.data), np.asarray(case.data["y"], float)
    lags = np.column_stack([y[1:-1], y[:-2], np.ones(len(y) - 2)])
    noise = fit.hyperparameters["noise"]
    covariance = np.linalg.inv(lags.T @ lags / noise**2 + np.eye(3))
    mean, sd = covariance @ lags.T @ y[2:] / noise**2, np.sqrt(np.diag(covariance))
    assert_allclose(moments(fit, "first"), [mean[0], sd[0]], atol=0.03 * sd[0])
    assert noise == pytest.approx(np.std(y[2:] - lags @ mean), rel=0.03)
    assert fit.method.name == "Laplace"
    assert "Note: EP cannot fit this model, as" in repr(fit)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("method", [None, ag.EP(tol=1e-3)], ids=repr)
def test_zero_inflated_poisson_regression(method):
    """The exact moments are by importance sampling, from a wider Gaussian than the fit's."""
    case = posteriors.simulated("zero_inflated")
    fit, (X, y) = ag.fit(case.model, **case.data, method=method), case.data.values()
    q = fit.result.posterior
    noise = np.random.default_rng(0).normal(size=(8000, 8))
    draws = q.colour(1.2 * noise)
    gate, rate = expit(draws["b_gate"] @ X.T), np.exp(draws["b_rate"] @ X.T)
    log_likelihood = np.log(gate * (y == 0) + (1 - gate) * stats.poisson.pmf(y, rate)).sum(axis=1)
    both = np.hstack([draws["b_gate"], draws["b_rate"]])
    weights = softmax(log_likelihood + np.sum(noise**2 - both**2, axis=1) / 2)
    for name, values in draws.items():
        mean = weights @ values
        sd = np.sqrt(weights @ (values - mean) ** 2)
        assert_allclose(moments(fit, name) / sd, [mean / sd, np.ones(4)], atol=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
def test_two_rules_for_one_function_do_not_share_compiled_code(kind):
    def with_slope(slope):
        identity = kind(lambda x: x)
        if kind is jax.custom_jvp:
            identity.defjvp(lambda x, dx: (identity(*x), slope * dx[0]))
        else:
            identity.defvjp(lambda x: (x, None), lambda _, dy: (slope * dy,))

        def model(y):
            shift = identity(numpyro.param("shift", 0.0))
            numpyro.sample(
                "y", dist.Poisson(jnp.exp(shift + numpyro.sample("a", dist.Normal()))), obs=y
            )

        return ag.fit(model, np.array([20]))

    assert with_slope(0.0).hyperparameters["shift"] == 0.0
    assert with_slope(1.0).hyperparameters["shift"] == pytest.approx(np.log(20), abs=0.05)
    assert with_slope(0.5).problem.program.graph == with_slope(0.5).problem.program.graph


def skewed(y):
    numpyro.sample("y", dist.Normal(0.0, numpyro.sample("sd", dist.HalfNormal(3.0))), obs=y)


@pytest.mark.slow
def test_the_default_goes_on_to_nuts_and_says_why():
    y, sds = np.array([0.2, -0.1]), np.linspace(1e-3, 20, 20_000)
    fit = ag.fit(skewed, y)
    mean, sd = on_grid(sds, stats.norm.logpdf(y[:, None], 0, sds).sum(axis=0) - sds**2 / 18)
    assert fit.method.name == "NUTS"
    assert_allclose(moments(fit, "sd"), [mean, sd], atol=0.15 * sd)
    assert [note.split(" ")[0] for note in fit.result.notes[:2]] == ["EP", "Laplace"]
    assert ag.fit(skewed, y, method=ag.Laplace()).method.name == "Laplace"


@pytest.mark.slow
def test_the_default_warns_where_nuts_would_take_too_long(monkeypatch):
    monkeypatch.setattr("ambigp.inference.ladder._MOST_SAMPLER_WORK", 0)
    with pytest.warns(ag.ConvergenceWarning, match="Laplace did not converge.*use MCMC"):
        assert not ag.fit(skewed, np.array([0.2, -0.1])).converged


def many_scales(y, at_mode):
    prior = dist.LogNormal(0.0, 0.1).expand([len(y)])
    noise = ag.hyperparameter("noise", prior, positive=True, at_mode=at_mode)
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()), noise), obs=y)


@pytest.mark.parametrize("size", [3, 30])
def test_a_site_that_asks_to_stays_at_its_mode_whatever_its_size(size):
    fit = ag.fit(many_scales, WAVE[:size], at_mode=True)
    assert (fit.method.name, list(fit.result.fixed)) == ("EP", ["noise"])


def test_a_named_method_warns_of_more_hyperparameters_than_it_can_integrate():
    with pytest.warns(ag.ConvergenceWarning, match="30 hyperparameters with priors"):
        ag.fit(many_scales, WAVE[:30], at_mode=False, method=ag.EP())


@pytest.mark.slow
def test_eight_schools_matches_quadrature_in_its_quantiles_too():
    """The data are Rubin's (1981)."""
    y, sigma = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)
    taus = np.linspace(0.01, 80, 4000)
    evidence = [
        stats.multivariate_normal.logpdf(y, cov=25 + np.diag(sigma**2 + t**2)) for t in taus
    ]
    log_density = evidence + stats.halfcauchy.logpdf(taus, scale=5)
    mean, sd = on_grid(taus, log_density)
    limits = np.interp([0.05, 0.95], np.cumsum(softmax(log_density)), taus)
    fit = ag.fit(posteriors.eight_schools, sigma, y)
    draws = ag.to_arviz(fit, num_draws=4000).posterior["tau"].to_numpy()
    assert_allclose([draws.mean(), draws.std()], [mean, sd], atol=0.03 * sd)
    assert_allclose(np.quantile(draws, [0.05, 0.95]), limits, atol=0.1 * sd)
    assert len(np.unique(draws)) > 200


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("name", "method", "site", "mean", "sd"),
    [("irt_2pl", "NUTS", "s_a", 0.51, 0.19), ("glmm_poisson", "EP", "sigma", 0.037, 0.024)],
)
def test_published_models(name, method, site, mean, sd):
    """The expected moments are from long runs of NumPyro's NUTS."""
    folder = Path(os.environ.get("AMBIGP_DATA", ""))
    if not (folder / "posteriors").is_dir():
        pytest.skip(
            "needs posteriordb's data; set AMBIGP_DATA to the folder that holds posteriors/"
        )
    case = posteriors.published(name, folder)
    fit = ag.fit(case.model, **case.data)
    assert fit.method.name == method
    assert_allclose(moments(fit, site), [mean, sd], atol=0.15 * sd)


@pytest.mark.slow
def test_nuts_starts_nearer_the_centre_where_the_likelihood_overflows():
    x = np.linspace(-4000, 4000, 20)
    y = np.random.default_rng(0).poisson(np.exp(x / 4000))

    def model(x, y):
        numpyro.sample("y", dist.Poisson(jnp.exp(numpyro.sample("b", dist.Normal()) * x)), obs=y)

    slopes = np.linspace(-1e-3, 1e-3, 2000)
    mean, sd = on_grid(slopes, stats.poisson.logpmf(y, np.exp(slopes[:, None] * x)).sum(axis=1))
    assert_allclose(moments(ag.fit(model, x, y, method=ag.MCMC("nuts")), "b"), [mean, sd], 0.1)
