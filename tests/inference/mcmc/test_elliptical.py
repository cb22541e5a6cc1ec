import os
import subprocess
import sys

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Gibbs
from scipy import stats

from ambigp import UnsupportedModelError
from ambigp.inference import EllipticalSlice, Gaussian

MEAN, COVARIANCE = np.array([2.0, -1.0]), np.array([[1.0, 0.6], [0.6, 2.0]])
Y = np.array([0.5, 0.5])
POSTERIOR_COVARIANCE = np.linalg.inv(np.linalg.inv(COVARIANCE) + np.eye(2))
POSTERIOR_MEAN = POSTERIOR_COVARIANCE @ (np.linalg.solve(COVARIANCE, MEAN) + Y)


def conjugate(y=None):
    x = numpyro.sample("x", dist.MultivariateNormal(MEAN, COVARIANCE))
    numpyro.deterministic("twice", 2 * x)
    numpyro.sample("y", dist.Normal(x, 1.0), obs=y)


def run(kernel, *args, draws=6000, **settings):
    mcmc = MCMC(kernel, num_warmup=300, num_samples=draws, progress_bar=False, **settings)
    mcmc.run(jax.random.key(0), *args)
    return mcmc


@pytest.mark.slow
@pytest.mark.parametrize("chain_method", ["sequential", "vectorized"])
@pytest.mark.parametrize("guide", [None, Gaussian({"x": np.array([1.5, 0.0])}, np.eye(2))])
def test_recovers_a_closed_form_posterior_with_a_prior_mean(chain_method, guide):
    mcmc = run(EllipticalSlice(conjugate, guide=guide), Y, num_chains=3, chain_method=chain_method)
    draws = mcmc.get_samples()
    np.testing.assert_allclose(draws["x"].mean(axis=0), POSTERIOR_MEAN, atol=0.04)
    np.testing.assert_allclose(np.cov(draws["x"].T), POSTERIOR_COVARIANCE, atol=0.04)
    np.testing.assert_allclose(draws["twice"], 2 * draws["x"])
    tree = az.from_numpyro(mcmc, log_likelihood=True)
    assert tree["log_likelihood"]["y"].shape == (3, 6000, 2)


@pytest.mark.slow
def test_parallel_chains():
    script = """
import jax, numpyro, numpyro.distributions as dist
from ambigp.inference import EllipticalSlice
def model():
    numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal(3.0, 1.0))), obs=1.0)
mcmc = numpyro.infer.MCMC(EllipticalSlice(model), num_warmup=100, num_samples=4000, num_chains=2)
mcmc.run(jax.random.key(0))
assert mcmc.chain_method == "parallel"
print(*mcmc.get_samples(group_by_chain=True)["x"].mean(axis=1))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    first, second = map(float, output.split())
    assert first != second
    np.testing.assert_allclose([first, second], 2.0, atol=0.1)


def test_warmup_then_run():
    mcmc = MCMC(EllipticalSlice(conjugate), num_warmup=100, num_samples=8000, progress_bar=False)
    mcmc.warmup(jax.random.key(0), Y)
    mcmc.run(jax.random.key(1), Y, extra_fields=["num_steps"])
    np.testing.assert_allclose(mcmc.get_samples()["x"].mean(axis=0), POSTERIOR_MEAN, atol=0.06)
    assert mcmc.get_extra_fields()["num_steps"].min() >= 1


def test_sites_whose_priors_depend_on_each_other():
    def model():
        top = numpyro.sample("top", dist.Normal(1.0, 2.0))
        with numpyro.plate("group", 2):
            numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal(top, 1.0))), obs=Y)

    top = run(EllipticalSlice(model), draws=20_000).get_samples()["top"]
    assert top.mean() == pytest.approx((1 / 4 + 0.5) / 1.25, abs=0.05)
    assert top.var() == pytest.approx(1 / 1.25, abs=0.05)


def scaled(y):
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 0.5))
    x = numpyro.sample("x", dist.Normal(1.0, scale).expand([3]).to_event())
    numpyro.sample("y", dist.Normal(x, 1.0), obs=y)


@pytest.mark.slow
def test_inside_gibbs_with_nuts_on_a_hyperparameter():
    y, grid = np.array([3.0, -2.0, 2.0]), np.linspace(0.01, 10, 2000)
    weights = stats.lognorm.pdf(grid, 0.5) * stats.norm.pdf(y[:, None], 1, np.hypot(grid, 1)).prod(
        0
    )
    kernel = Gibbs(
        [(EllipticalSlice(scaled), EllipticalSlice.gaussian_sites), (NUTS(scaled), None)]
    )
    draws = run(kernel, y, draws=20_000).get_samples()
    assert draws["scale"].mean() == pytest.approx(np.average(grid, weights=weights), abs=0.06)


def test_a_site_that_is_not_gaussian_is_named():
    with pytest.raises(UnsupportedModelError, match=r"'scale'.*Gibbs"):
        run(EllipticalSlice(scaled), np.zeros(3))


def test_nan_is_never_accepted():
    def model():
        numpyro.factor("positive", 0 * jnp.log(numpyro.sample("x", dist.Normal())))

    x = run(EllipticalSlice(model), draws=10_000).get_samples()["x"]
    assert x.min() > 0
    assert x.mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.03)


def test_a_slice_of_one_point_does_not_hang():
    def model():
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("spike", jnp.where(x == 0.25, 0.0, jnp.nan))

    mcmc = MCMC(EllipticalSlice(model), num_warmup=0, num_samples=20, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params={"x": 0.25})
    assert (mcmc.get_samples()["x"] == 0.25).all()
    with pytest.raises(RuntimeError, match="no starting point"):
        run(EllipticalSlice(model))


class CountsThePriorTwice(EllipticalSlice):
    """The classic mistake: slicing on the joint density."""

    def __init__(self, model):
        def wrong(y):
            x = model(y)
            numpyro.factor("again", dist.MultivariateNormal(MEAN, COVARIANCE).log_prob(x))

        super().__init__(wrong)


@pytest.mark.parametrize(
    ("sampler", "valid"), [(EllipticalSlice, True), (CountsThePriorTwice, False)]
)
@pytest.mark.optimised
@pytest.mark.slow
def test_simulation_based_calibration(sampler, valid):
    def model(y):
        x = numpyro.sample("x", dist.MultivariateNormal(MEAN, COVARIANCE))
        numpyro.sample("y", dist.Bernoulli(logits=x), obs=y)
        return x

    def rank(key, x, y):
        mcmc = MCMC(sampler(model), num_warmup=50, num_samples=180, thinning=20, progress_bar=False)
        mcmc.run(key, y)
        return jnp.sum(mcmc.get_samples()["x"] < x, axis=0)

    rng = np.random.default_rng(0)
    x = rng.multivariate_normal(MEAN, COVARIANCE, 1000)
    y = (rng.logistic(size=x.shape) < x).astype(int)
    ranks = jax.vmap(rank)(jax.random.split(jax.random.key(0), 1000), x, y)
    worst = min(stats.chisquare(np.bincount(r, minlength=10)).pvalue for r in np.asarray(ranks).T)
    assert worst > 0.005 if valid else worst < 1e-6
