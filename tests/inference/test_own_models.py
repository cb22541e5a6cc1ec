"""Inference on NumPyro models that users write."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import optimize, stats
from support import rbf

import ambigp as ag

RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(-3, 3, (40, 1)), axis=0)
NOISE = RNG.normal(size=40)
Y = np.sin(X[:, 0]) + 0.3 * NOISE
NEW = np.linspace(-4, 4, 9)[:, None]
GP = ag.GP(ag.kernels.RBF(1.5, 1.2), mean=0.4, inducing=None)


def observe(likelihood, gp=GP):
    def model(X, y=None):
        f = gp.prior("f", X)
        with numpyro.plate("item", len(X)):
            numpyro.sample("y", likelihood(f), obs=y)

    return model


def exact_regression(noise):
    covariance = rbf(X, X, 1.5, 1.2) + noise**2 * np.eye(len(X))
    cross = rbf(NEW, X, 1.5, 1.2)
    gain = np.linalg.solve(covariance, cross.T).T
    evidence = stats.multivariate_normal.logpdf(Y, np.full(len(X), 0.4), covariance)
    return evidence, 0.4 + gain @ (Y - 0.4), 1.5 - np.sum(gain * cross, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("likelihood", "method"),
    [
        (lambda f: dist.Normal(f, 0.3), ag.EP()),
        (lambda f: dist.Normal(1.0 * f + 0.0, 0.3), ag.EP()),  # by quadrature
        (lambda f: dist.Normal(f, 0.3), ag.Laplace()),
    ],
)
def test_a_gaussian_likelihood_gives_the_exact_posterior(likelihood, method):
    fit = ag.fit(observe(likelihood), X, y=Y, method=method)
    evidence, mean, variance = exact_regression(0.3)
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-5)
    np.testing.assert_allclose(fit.latent("f", NEW), [mean, variance], atol=1e-5)
    expected = stats.norm.logpdf(0.5, mean, np.sqrt(variance + 0.09))
    np.testing.assert_allclose(fit.log_predictive(NEW, y=np.full(9, 0.5)), expected, atol=1e-4)

    precision = np.linalg.inv(rbf(X, X, 1.5, 1.2) + 0.09 * np.eye(len(X)))
    scale = np.diag(precision) ** -0.5
    expected = stats.norm.logpdf(precision @ (Y - 0.4) * scale**2, 0, scale)
    np.testing.assert_allclose(fit.loo_log_predictive(), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ag.EP(), ag.Laplace()])
def test_a_likelihood_parameter_is_learned(method):
    def model(X, y=None):
        noise = numpyro.param("noise", 1.0, constraint=dist.constraints.positive)
        observe(lambda f: dist.Normal(f, noise))(X, y)

    best = optimize.minimize_scalar(lambda s: -exact_regression(s)[0], bounds=(0.05, 2))
    fit = ag.fit(model, X, y=Y, method=method)
    assert fit.hyperparameters["noise"] == pytest.approx(best.x, rel=2e-3)


def heteroscedastic(X, y=None):
    f = GP.prior("f", X)
    g = ag.GP(ag.kernels.RBF(0.5, 2.0), mean=-1.0, inducing=6).prior("g", X)
    numpyro.sample("y", dist.Normal(f, jnp.exp(g)), obs=y)


def overdispersed(X, y=None):
    f = GP.prior("f", X)
    g = ag.GP(ag.kernels.RBF(0.5, 2.0), mean=2.0, inducing=6).prior("g", X)
    numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(f), jnp.exp(jnp.clip(g, -9, 9))), obs=y)


COUNTS = RNG.poisson(np.exp(1 + np.sin(X[:, 0])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (observe(lambda f: dist.Poisson(jnp.exp(f)), GP.replace(inducing=5)), COUNTS),
        (observe(lambda f: dist.StudentT(4, f, 0.3)), Y + 4 * (np.arange(40) % 13 == 5)),
        (heteroscedastic, np.sin(X[:, 0]) + np.exp(X[:, 0] / 3 - 1) * NOISE),
        pytest.param(overdispersed, COUNTS, marks=[pytest.mark.optimised, pytest.mark.slow]),
    ],
    ids=["poisson", "student", "heteroscedastic", "two by quadrature"],
)
def test_ep_agrees_with_numpyros_nuts(model, y):
    fit = ag.fit(model, X, y=y, method=ag.EP())
    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(model), num_warmup=400, num_samples=2500, progress_bar=False)
        mcmc.run(jax.random.key(0), X, y=y)
        draws = jax.tree.map(np.asarray, mcmc.get_samples())
    posterior = fit.result.posterior
    for name in fit.problem.gps:
        prior = fit.run().priors[name]
        with jax.enable_x64(True):
            basis = np.asarray(prior.basis(X, prior.whitening())[0])
        exact = draws[f"{name}_weights"] @ basis.T
        mean = basis @ posterior.mean[f"{name}_weights"]
        deviation = np.linalg.norm(basis @ posterior.rows(f"{name}_weights"), axis=1)
        assert np.max(np.abs(mean - exact.mean(axis=0)) / exact.std(axis=0)) < 0.2
        np.testing.assert_allclose(deviation, exact.std(axis=0), rtol=0.15)


@pytest.mark.slow
def test_class_probabilities_of_a_users_model():
    fit = ag.fit(observe(lambda f: dist.Bernoulli(logits=f)), X, y=(Y > 0).astype(int))
    mean, variance = fit.latent("f", NEW)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    expected = weights @ stats.logistic.cdf(mean + np.sqrt(variance) * nodes[:, None])
    np.testing.assert_allclose(fit.predict_proba(NEW)[:, 1], expected / weights.sum(), atol=1e-7)


def test_replicates_share_their_items_function_value():
    def model(X, y=None):
        numpyro.sample("y", dist.Normal(GP.prior("f", X), 0.3 * np.sqrt(2)), obs=y)

    fit = ag.fit(model, X, y=np.stack([Y - 0.1, Y + 0.1]), method=ag.EP())
    np.testing.assert_allclose(fit.latent("f", NEW), exact_regression(0.3)[1:], atol=1e-5)


def test_a_model_sees_the_present_value_of_an_outside_variable():
    noise = [0.3]
    model = observe(lambda f: dist.Normal(f, noise[0]))
    ag.fit(model, X, y=Y)
    noise[0] = 0.6
    assert ag.fit(model, X, y=Y).log_evidence == pytest.approx(exact_regression(0.6)[0], abs=1e-5)


def with_offset(X, y=None):
    offset = numpyro.sample("offset", dist.Normal())
    observe(lambda f: dist.Normal(f + offset, 0.3))(X, y)


def hidden_coupling(X, y=None):
    pull = numpyro.param("pull", 0.0)
    observe(lambda f: dist.Normal(f + pull * jnp.tanh(jnp.roll(f, 1)), 0.3))(X, y)


def mixing_weights(X, y=None):
    effects = numpyro.sample("effects", dist.Dirichlet(np.ones(len(X))))
    observe(lambda f: dist.Normal(f + effects, 0.3))(X, y)


def joint(X, y=None):
    numpyro.sample("y", dist.MultivariateNormal(GP.prior("f", X), 0.09 * jnp.eye(len(X))), obs=y)


def deep(X, y=None):
    observe(lambda f: dist.Normal(f, 0.3))(GP.prior("warp", X), y)


@pytest.mark.parametrize(
    ("model", "site"),
    [
        (mixing_weights, "'effects'"),
        (observe(lambda f: dist.Normal(f / f.std(), 0.3)), "'y' couples"),
        (observe(lambda f: dist.Normal(f.at[32].multiply(f[0]), 0.3)), "'y' couples"),
        (hidden_coupling, "'y' couples"),
        (joint, "'y'"),
        (deep, "'warp'"),
    ],
)
def test_ep_refuses_what_it_cannot_fit(model, site):
    with pytest.raises(ag.UnsupportedModelError, match=f"{site}.*MCMC"):
        ag.fit(model, X, y=Y, method=ag.EP())


@pytest.mark.slow
def test_other_methods_fit_a_coupled_likelihood():
    evidence, mean, variance = exact_regression(0.3)
    assert ag.fit(joint, X, y=Y).log_evidence == pytest.approx(evidence, abs=1e-5)
    fit = ag.fit(joint, X, y=Y, method=ag.MCMC())
    assert np.max(np.abs(fit.latent("f", NEW).mean - mean) / np.sqrt(variance)) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "tolerance"), [(ag.EP(), 1e-5), (ag.Laplace(), 1e-5), (ag.SVI(), 0.1)]
)
def test_other_latent_sites_are_integrated_over(method, tolerance):
    covariance = rbf(X, X, 1.5, 1.2) + 1 + 0.09 * np.eye(len(X))
    evidence = stats.multivariate_normal.logpdf(Y, np.full(len(X), 0.4), covariance)
    fit = ag.fit(with_offset, X, y=Y, method=method)
    assert fit.log_evidence == pytest.approx(evidence, abs=tolerance)
    offset = np.linalg.solve(covariance, Y - 0.4).sum()
    assert fit.result.posterior.mean["offset"] == pytest.approx(offset, abs=tolerance)


def test_impossible_or_missing_observations_are_named():
    model = observe(lambda f: dist.Poisson(jnp.exp(f)))
    with pytest.raises(ValueError, match="'y' observes values"):
        ag.fit(model, X, y=-COUNTS)
    with pytest.raises(ValueError, match="observes nothing"):
        ag.fit(model, X)
