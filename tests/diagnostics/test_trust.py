import dataclasses
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from support import reference_case, well_determined_fit

import ambigp as ag
from ambigp.experiments.data import posteriors
from ambigp.inference.accuracy import pareto_k


@pytest.mark.parametrize("k", [0.3, 0.8])
def test_pareto_k_recovers_a_known_tail(k):
    log_ratios = -k * np.log(np.random.default_rng(0).random(200_000))
    assert pareto_k(log_ratios) == pytest.approx(k, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ep", "nuts"])
def test_a_good_fit_is_trusted(method):
    verdict = ag.diagnose(well_determined_fit(method))
    assert verdict.trusted
    assert str(verdict).startswith("This fit can be trusted")


@pytest.mark.slow
def test_laplace_on_separable_classes_is_flagged():
    """With a large variance the posterior is a cut-off prior, far from its mode's Gaussian."""
    X = np.linspace(-2, 2, 30)
    model = ag.GPC(ag.GP(ag.kernels.RBF(1e4, 0.5), 0.0, None))
    fit = ag.fit(model, X, y=X > 0, method=ag.Laplace())
    verdict = ag.diagnose(fit)
    assert fit.converged
    assert not verdict.trusted
    assert verdict.statistics["pareto_k"] > 0.7


def test_chains_that_have_not_mixed_are_flagged():
    model, X, data = reference_case("dense", "gpc")
    with pytest.warns(ag.ConvergenceWarning):
        fit = ag.fit(model, X, method=ag.MCMC(guide=None, num_warmup=0, num_samples=30), **data)
    verdict = ag.diagnose(fit)
    assert not verdict.trusted
    assert "chains disagree" in str(verdict)


def assert_flagged(fit, words):
    verdict = ag.diagnose(fit)
    assert not verdict.trusted
    assert words in str(verdict)
    return verdict


SCHOOLS = np.array([[15, 10, 16, 11, 9, 11, 10, 18], [28, 8, -3, 7, -1, 1, 18, 12]], float)


@pytest.mark.slow
def test_hyperparameters_that_are_held_at_their_mode_are_flagged_where_that_matters():
    held = ag.fit(posteriors.eight_schools, *SCHOOLS, method=ag.EP(hyperparameters="mode"))
    assert_flagged(held, "The sites tau are held at their mode. Integrating them, as the default")
    assert ag.diagnose(ag.fit(posteriors.eight_schools, *SCHOOLS)).trusted

    def sure(sigma, y):
        tau = numpyro.sample("tau", dist.LogNormal(1.0, 0.05))
        numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal(0, tau)), sigma), obs=y)

    assert ag.diagnose(ag.fit(sure, *SCHOOLS, method=ag.EP(hyperparameters="mode"))).trusted


def test_a_mixture_whose_parts_are_weighed_wrongly_is_flagged():
    """Each part is exact, but its evidence is tilted, as an approximation's might be."""
    fit = ag.fit(posteriors.eight_schools, *SCHOOLS)
    weights, parts = zip(*fit.result.parts, strict=True)
    tilts = np.array([-0.15 * part.fixed["tau"] for part in parts])
    parts = [p.replace(log_evidence=p.log_evidence + t) for p, t in zip(parts, tilts, strict=True)]
    weights = weights * np.exp(tilts) / (weights @ np.exp(tilts))
    mixture = fit.result.posterior.replace(weights=weights, parts=tuple(parts))
    wrong = dataclasses.replace(fit, result=fit.result.replace(posterior=mixture))
    assert_flagged(wrong, "most in tau")


def test_a_gaussian_that_misses_a_skew_is_flagged_although_its_pareto_k_is_good():
    def model(y):
        numpyro.sample("y", dist.Normal(0.0, numpyro.sample("sd", dist.HalfNormal(1.0))), obs=y)

    fit = ag.fit(model, np.linspace(-1, 1, 20), method=ag.Laplace(hyperparameters="mode"))
    assert assert_flagged(fit, "most in sd").statistics["pareto_k"] < 0.7


@pytest.mark.slow
def test_short_chains_tell_good_marginals_from_bad_among_hundreds_of_latents():
    def model(y):
        with numpyro.plate("item", len(y)):
            rate = jnp.exp(numpyro.sample("u", dist.Normal(0.0, 1.5)))
            numpyro.sample("y", dist.Poisson(rate), obs=y)

    y = np.random.default_rng(0).poisson(1.0, 300)
    good = ag.diagnose(ag.fit(model, y))
    assert good.trusted
    assert "short Markov chains" in str(good)
    bad = ag.fit(model, y, method=ag.Laplace(hyperparameters="mode"))
    assert assert_flagged(bad, "short Markov chains").statistics["mean_error"] > 0.15


X = np.linspace(0, 10, 60)


def regression(x, y, gp, noise=0.1):
    numpyro.sample("y", dist.Normal(gp.prior("f", x), noise), obs=y)


@pytest.mark.slow
def test_a_lower_optimum_of_the_evidence_is_flagged():
    def model(x, y, start):
        f = ag.GP(ag.kernels.RBF(1.0, ag.Learn(start)), 0.0).prior("f", x)
        numpyro.sample("y", dist.Bernoulli(logits=3 * f), obs=y)

    y = (np.sin(4 * X) > 0).astype(int)
    assert_flagged(ag.fit(model, X, y, 5.0), "nats higher at f_lengthscale = 0.")
    assert "no higher optimum" in str(ag.diagnose(ag.fit(model, X, y, 0.3)))


def test_several_modes_of_the_latents_are_flagged():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("root", dist.Normal(0.1)) ** 2, 0.1), obs=y)

    with pytest.warns(ag.ConvergenceWarning, match="several modes"):
        fit = ag.fit(model, np.ones(5), method=ag.Laplace())
    assert_flagged(fit, "several modes")


@pytest.mark.slow
def test_observations_that_are_left_on_a_flat_stretch_are_flagged():
    """Each item has an effect of its own, and no one probe leads them all off the flat."""

    def model(y):
        with numpyro.plate("item", len(y)):
            hazard = jnp.exp(6.0 + numpyro.sample("u", dist.Normal(0.0, 5.0)))
            numpyro.sample("y", dist.Bernoulli(1 - jnp.exp(-hazard)), obs=y)

    with pytest.warns(ag.ConvergenceWarning, match="likelihood is flat"):
        fit = ag.fit(model, np.zeros(40), method=ag.Laplace())
    assert_flagged(fit, "likelihood is flat")


@pytest.mark.slow
def test_too_few_inducing_inputs_for_the_noise_are_flagged():
    few, enough = (ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0, count) for count in (6, 20))
    y = np.random.default_rng(0).normal(np.sin(X), 0.1)
    assert_flagged(ag.fit(regression, X, y, few), "use more of them")
    assert ag.diagnose(ag.fit(regression, X, y, enough)).trusted


@pytest.mark.slow
def test_a_jitter_that_double_precision_cannot_make_small_enough_is_flagged():
    gp = ag.GP(ag.kernels.RBF(1.0, 1.0) + ag.kernels.Constant(1e12), 0.0)
    y = np.random.default_rng(0).normal(np.sin(X), 0.1)
    with warnings.catch_warnings(action="ignore", category=ag.ConvergenceWarning):
        fit = ag.fit(regression, X, y, gp, method=ag.EP())
    assert_flagged(fit, "The jitter of f")
