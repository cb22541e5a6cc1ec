"""Variance components: at the mode of their marginal posterior, or integrated over."""

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from statsmodels.datasets import grunfeld
from support import reference_case

import ambigp as ag
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.summary import estimates
from ambigp.models.crowd.likelihoods import Probit

TABLE = grunfeld.load_pandas().data
FIRM = TABLE["firm"].factorize()[0]
LOGS = np.log(TABLE[["invest", "value", "capital"]].to_numpy())
Y, X = LOGS[:, 0] - LOGS[:, 0].mean(), stats.zscore(LOGS[:, 1:])
SAME_FIRM = FIRM[:, None] == FIRM


def firms(X, firm, y=None, centred=False):
    sd, noise = (numpyro.sample(name, dist.HalfNormal(1.0)) for name in ("sd", "noise"))
    beta = numpyro.sample("beta", dist.Normal().expand([2]).to_event())
    with numpyro.plate("firm", firm.max() + 1):
        effect = numpyro.sample("effect", dist.Normal(0.0, sd if centred else 1.0))
    mean = X @ beta + (1.0 if centred else sd) * effect[firm]
    numpyro.sample("y", dist.Normal(mean, noise), obs=y)


@pytest.fixture(scope="module")
def exact():
    """The posterior on a grid of log sd and log noise, with the latents integrated out."""
    sd, noise = np.exp(np.meshgrid(np.linspace(-2, 1.2, 65), np.linspace(-1.6, -0.9, 29))).reshape(
        2, -1
    )
    found = []
    for a in np.unique(sd):
        values, vectors = np.linalg.eigh(X @ X.T + a**2 * SAME_FIRM)
        for b in np.unique(noise):
            spectrum, rotated = values + b**2, Y @ vectors
            weights, inverse = vectors @ (rotated / spectrum), vectors**2 @ (1 / spectrum)
            evidence = stats.norm.logpdf(rotated, 0, np.sqrt(spectrum)).sum()
            prior = np.sum(stats.halfnorm.logpdf([a, b]) + np.log([a, b]))
            variance = 1 - (X.T @ vectors) ** 2 @ (1 / spectrum)
            loo = stats.norm.logpdf(weights / inverse, 0, inverse**-0.5)
            found.append((a, b, evidence + prior, X.T @ weights, variance, loo))
    names = "sd", "noise", "log_density", "beta", "beta_variance", "loo"
    return dict(zip(names, map(np.array, zip(*found, strict=True)), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("kind", [ag.EP, ag.Laplace])
def test_a_groups_sd_is_at_its_marginal_mode_however_it_is_written(exact, kind, centred):
    fit = ag.fit(firms, X, FIRM, y=Y, centred=centred, method=kind(hyperparameters="mode"))
    best = exact["log_density"].argmax()
    assert fit.hyperparameters["sd"] == pytest.approx(exact["sd"][best], rel=0.03)
    assert fit.hyperparameters["noise"] == pytest.approx(exact["noise"][best], rel=0.02)
    weights = softmax(exact["log_density"])
    spread = np.sqrt(np.cov(np.log(exact["sd"]), aweights=weights, bias=True))
    assert np.log(ag.to_arviz(fit).posterior["sd"]).std() == pytest.approx(spread, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ag.EP, ag.Laplace])
def test_the_default_integrates_and_matches_the_grid(exact, kind, tmp_path):
    fit = ag.fit(firms, X, FIRM, y=Y, method=kind())
    weights, tree = softmax(exact["log_density"]), ag.to_arviz(fit)
    for name in ("sd", "noise"):
        mean = weights @ exact[name]
        deviation = np.sqrt(weights @ (exact[name] - mean) ** 2)
        assert fit.hyperparameters[name] == pytest.approx(mean, abs=0.06 * deviation)
        assert tree.posterior[name].std() == pytest.approx(deviation, rel=0.12)
    mean = weights @ exact["beta"]
    deviation = np.sqrt(weights @ (exact["beta_variance"] + (exact["beta"] - mean) ** 2))
    summary = az.summary(tree, var_names="beta", kind="stats", round_to="none")
    assert_allclose(summary["mean"] / deviation, mean / deviation, atol=0.1)
    assert_allclose(summary["sd"], deviation, rtol=0.06)
    area = 0.05 * 0.025
    assert fit.log_evidence == pytest.approx(logsumexp(exact["log_density"], b=area), abs=0.05)
    loo = -logsumexp(-exact["loo"], b=weights[:, None], axis=0)
    assert fit.loo_log_predictive().sum() == pytest.approx(loo.sum(), abs=0.2)
    assert ag.diagnose(fit, num_draws=100).trusted

    ag.save(fit, tmp_path / "fit")
    again = ag.load(tmp_path / "fit", model=firms)
    assert repr(again) == repr(fit)
    assert_allclose(again.log_predictive(X, FIRM, y=Y), fit.log_predictive(X, FIRM, y=Y))


@pytest.mark.slow
def test_a_new_firm_gets_a_new_effect_and_a_known_one_keeps_its_own():
    fit = ag.fit(firms, X, FIRM, y=Y, centred=True, method=ag.EP(hyperparameters="mode"))
    sd, noise = fit.hyperparameters["sd"], fit.hyperparameters["noise"]
    new = np.zeros((3, 2)), np.array([11, 11, 0])
    y = fit.predictive(*new, centred=True, num_draws=20_000)["y"]
    assert_allclose(np.cov(y[:, :2].T), sd**2 + noise**2 * np.eye(2), rtol=0.05)
    assert y[:, 2].mean() == pytest.approx(fit.result.posterior.mean["effect"][0], abs=0.02)
    found = fit.log_predictive(*new, y=np.ones(3), centred=True)
    assert found[0] == pytest.approx(stats.norm.logpdf(1, 0, np.hypot(sd, noise)), abs=1e-6)
    few = fit.predictive(new[0][:1], np.array([0]), centred=True, num_draws=20_000)["y"]
    assert few.mean() == pytest.approx(y[:, 2].mean(), abs=0.02)


@pytest.mark.slow
def test_a_fit_prints_its_sites_with_their_intervals(exact):
    text = repr(ag.fit(firms, X, FIRM, y=Y))
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert rows["items"] == ["220"]
    assert rows["site"] == ["estimate", "sd", "5%", "95%"]
    weights, levels = softmax(exact["log_density"]), [0.05, 0.95]
    grid, place = np.unique(exact["sd"], return_inverse=True)
    mass = np.bincount(place, weights)
    _, sd, *limits = map(float, rows["sd"])
    assert_allclose(limits, np.interp(levels, np.cumsum(mass) - mass / 2, grid), atol=0.15 * sd)
    limits = np.array(rows["beta[0]"][2:], float)[:, None]
    below = stats.norm.cdf(limits, exact["beta"][:, 0], exact["beta_variance"][:, 0] ** 0.5)
    assert_allclose(below @ weights, levels, atol=0.002)
    assert rows["effect"][0] == "[11]"


@pytest.mark.slow
def test_a_built_in_model_integrates_its_kernel_as_mcmc_does():
    _, X, data = reference_case("fitc", "gpc")
    model = ag.GPC(ag.GP(ag.kernels.RBF(dist.LogNormal(0.5, 1.0), 1.2), 0.0, 6))
    fit = ag.fit(model, X, method=ag.EP(hyperparameters="integrate"), **data)
    exact = ag.fit(model, X, method=ag.MCMC("nuts"), **data)
    assert_allclose(fit.predict_proba(X), exact.predict_proba(X), atol=0.015)
    assert fit.hyperparameters["f_variance"] == pytest.approx(
        exact.hyperparameters["f_variance"], 0.12
    )
    own = fit.loo_proba()[np.arange(len(X)), data["y"]]
    assert_allclose(np.log(own), fit.loo_log_predictive(), atol=1e-6)


def test_integrating_needs_priors():
    _, X, data = reference_case("tiny", "gpc")
    with pytest.warns(UserWarning, match="nothing to integrate"):
        ag.fit(ag.GPC(), X, method=ag.EP(hyperparameters="integrate"), **data)
    with pytest.raises(ValueError, match="'auto' or 'mode' or 'integrate'"):
        ag.Laplace(hyperparameters="sample")


@pytest.mark.slow
def test_integrated_laplace_finds_the_mean_of_an_intercept_that_many_small_groups_share():
    """The joint mode is not near it. The exact posterior is on a grid."""
    rng, size, trials = np.random.default_rng(0), 400, 6
    counts = rng.binomial(trials, expit(1 + rng.normal(size=size)))

    def model(y):
        intercept = numpyro.sample("intercept", dist.Normal())
        sd = numpyro.sample("sd", dist.LogNormal(0.0, 0.05))
        with numpyro.plate("group", size):
            effect = numpyro.sample("effect", dist.Normal(0.0, sd))
            numpyro.sample("y", dist.Binomial(trials, logits=intercept + effect), obs=y)

    a, sd = np.linspace(0.5, 1.5, 101)[:, None], np.exp(np.linspace(-0.25, 0.25, 41))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    each = stats.binom.pmf(
        np.arange(trials + 1), trials, expit(a + sd * nodes[:, None, None])[..., None]
    )
    log_density = np.log(np.tensordot(weights, each, 1)) @ np.bincount(counts)
    posterior = softmax(log_density - a**2 / 2 + stats.norm.logpdf(np.log(sd), 0, 0.05))
    mean = np.sum(posterior * a)
    deviation = np.sqrt(np.sum(posterior * (a - mean) ** 2))
    fit = ag.fit(model, counts, method=ag.Laplace(hyperparameters="integrate"))
    with numerics():
        found, _ = estimates(fit.problem, fit.result, ["intercept"])["intercept"]
    assert found == pytest.approx(mean, abs=0.2 * deviation)


@pytest.mark.slow
def test_integrated_laplace_does_not_overshoot_the_mean_at_a_cliff():
    """N(0, 16²) times Φ(x) has its mean at 12.7. Its mode is 2.7, and the expansion says 44."""

    def model():
        x = numpyro.sample("x", dist.Normal(0.0, numpyro.sample("sd", dist.LogNormal(2.77, 0.01))))
        numpyro.sample("y", Probit(x[None]), obs=np.ones(1))

    fit = ag.fit(model, method=ag.Laplace(hyperparameters="integrate"))
    with numerics():
        found, _ = estimates(fit.problem, fit.result, ["x"])["x"]
    assert 2 * 2.7 < found < 12.7


@pytest.mark.slow
def test_integrated_laplace_averages_a_softmax_over_its_gaussians():
    X = np.random.default_rng(0).normal(size=(240, 2))
    y = np.column_stack([X, -X.sum(axis=1)]).argmax(axis=1)
    model = ag.GPC(ag.GP(ag.kernels.RBF(dist.LogNormal(3.0, 0.05), 2.0), 0.0, inducing=8))
    methods = ag.Laplace(hyperparameters="integrate"), ag.Variational()
    found, expected = (ag.fit(model, X[:40], y=y[:40], method=m).predict_proba(X) for m in methods)
    assert np.abs(found - expected).mean() < 0.015
