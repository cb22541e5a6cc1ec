"""Sites that are used linearly are latents, whatever their prior and their size."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import ambigp as ag
from ambigp.experiments.data.posteriors import simulated
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.summary import estimates

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(30), RNG.normal(50, 10, 30)])
Y = X @ [400.0, -3.0] + RNG.normal(0, 2, 30)
BOTH = pytest.mark.parametrize("method", [ag.EP(), ag.Laplace()], ids=repr)


@numerics()
def moments(fit, name):
    return estimates(fit.problem, fit.result, [name])[name]


@BOTH
@pytest.mark.parametrize(
    ("prior", "log_density"),
    [
        (dist.ImproperUniform(dist.constraints.real, (), (2,)), 0.0),
        (dist.Uniform(-1e3, 1e3).expand([2]).to_event(), -2 * np.log(2e3)),
    ],
    ids=["flat", "uniform"],
)
def test_a_flat_prior_gives_least_squares(prior, log_density, method, tmp_path):
    def model(X, y=None):
        mean = numpyro.deterministic("mean", X @ numpyro.sample("b", prior))
        numpyro.sample("y", dist.Normal(mean, 2.0), obs=y)

    fit = ag.fit(model, X, y=Y, method=method)
    best, covariance = np.linalg.lstsq(X, Y)[0], 4 * np.linalg.inv(X.T @ X)
    assert fit.factored == ("b",)
    assert_allclose(moments(fit, "b"), [best, np.sqrt(np.diag(covariance))], rtol=1e-5)
    volume = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    evidence = stats.norm.logpdf(Y, X @ best, 2).sum() + volume + log_density
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-4)
    leverage = np.sum(X @ covariance * X, axis=1) / 4
    loo = stats.norm.logpdf((Y - X @ best) / (1 - leverage), 0, 2 / np.sqrt(1 - leverage))
    assert_allclose(fit.loo_log_predictive(), loo, atol=1e-4)

    ag.save(fit, tmp_path / "fit")
    draws = ag.load(tmp_path / "fit", model=model).predictive(X[:3], num_draws=4000)["mean"]
    assert_allclose(draws.std(axis=0), 2 * np.sqrt(leverage[:3]), rtol=0.05)
    assert_allclose(draws.mean(axis=0), X[:3] @ best, atol=0.05)


GRID = np.linspace(-12, 12, 4801)


@pytest.mark.parametrize(
    "prior",
    [dist.StudentT(4.0, 0.5, 0.7), dist.Laplace(0.5, 0.7), dist.Cauchy(0.5, 0.7)],
    ids=lambda prior: type(prior).__name__,
)
@pytest.mark.parametrize("size", [5, 130])  # the larger is eliminated group by group
def test_ep_is_exact_for_independent_effects(prior, size):
    y = np.linspace(-3, 4, size)

    def model(y):
        with numpyro.plate("group", size):
            numpyro.sample("y", dist.Normal(numpyro.sample("u", prior), 0.8), obs=y)

    fit = ag.fit(model, y)
    joint = np.asarray(prior.log_prob(GRID)) + stats.norm.logpdf(y[:, None], GRID, 0.8)
    mean = softmax(joint, axis=1) @ GRID
    sd = np.sqrt(softmax(joint, axis=1) @ GRID**2 - mean**2)
    assert (fit.method.name, bool(fit.result.posterior.groups)) == ("EP", size > 128)
    assert_allclose(moments(fit, "u"), [mean, sd], atol=5e-3)
    evidence = logsumexp(joint, b=GRID[1] - GRID[0], axis=1)
    assert fit.log_evidence == pytest.approx(evidence.sum(), abs=2e-3 * size)


def test_the_default_keeps_a_heavy_tail_that_separable_labels_leave_open():
    x = np.linspace(-2, 2, 20)

    def model(x, y=None):
        slope = numpyro.sample("slope", dist.Cauchy(0.0, 2.5))
        numpyro.sample("y", dist.Bernoulli(logits=slope * x), obs=y)

    fit = ag.fit(model, x, y=x > 0)
    slopes = stats.cauchy.ppf(np.linspace(0, 1, 20_001)[1:-1], scale=2.5)
    weights = softmax(-np.logaddexp(0, -np.outer(slopes, np.abs(x))).sum(axis=1))
    draws = fit.predictive(x[:1], num_draws=4000)["slope"]
    assert fit.result.notes[0].startswith("EP did not pass")
    assert np.mean(draws > 40) == pytest.approx(weights @ (slopes > 40), abs=0.06)


def group_effects(group, y=None, centred=False):
    sd, df = numpyro.sample("sd", dist.HalfNormal(1.0)), 4.0
    with numpyro.plate("groups", group.max() + 1):
        z = numpyro.sample("z", dist.StudentT(df, 0.0, sd if centred else 1.0))
    numpyro.sample("y", dist.Normal((z if centred else sd * z)[group], 0.3), obs=y)


@pytest.mark.parametrize(("groups", "centred"), [(16, False), (17, False), (16, True)])
def test_the_sd_of_student_t_effects_matches_quadrature(groups, centred):
    data = simulated("robust_groups", groups).data
    fit = ag.fit(group_effects, **data, centred=centred)
    sds, means = np.linspace(0.02, 1.5, 149), data["y"].reshape(groups, 6).mean(axis=1)
    effects = GRID[::4] / 3
    likelihood = stats.norm.pdf(means[:, None], effects, 0.3 / np.sqrt(6))
    evidence = np.log(likelihood @ stats.t.pdf(effects[:, None], 4, 0, sds)).sum(axis=0)
    weights = softmax(evidence + stats.halfnorm.logpdf(sds))
    mean = weights @ sds
    deviation = np.sqrt(weights @ sds**2 - mean**2)
    assert (fit.method.name, fit.factored) == ("EP", ("z",))
    assert_allclose(moments(fit, "sd"), [mean, deviation], atol=0.03 * deviation)


def test_the_degrees_of_freedom_are_learned_by_the_exact_evidence():
    y = np.random.default_rng(1).standard_t(3, 60)

    def model(y):
        df = numpyro.param("df", 10.0, constraint=dist.constraints.positive)
        with numpyro.plate("group", len(y)):
            numpyro.sample("y", dist.Normal(numpyro.sample("u", dist.StudentT(df)), 0.5), obs=y)

    dfs = np.geomspace(1, 30, 200)
    evidence = np.log(stats.norm.pdf(y[:, None], GRID, 0.5) @ stats.t.pdf(GRID[:, None], dfs))
    best = dfs[evidence.sum(axis=0).argmax()]
    assert ag.fit(model, y).hyperparameters["df"] == pytest.approx(best, rel=0.03)


def test_student_t_coefficients_keep_their_uncertainty_in_predictions():
    """With so wide a prior, the posterior is that of a flat one: generalised least squares."""
    X, group, y = simulated("robust_coefficients").data.values()

    def model(X, group, y=None):
        b = numpyro.sample("b", dist.StudentT(3.0, 0.0, 50.0).expand([3]).to_event())
        numpyro.deterministic("slope", b[1])
        with numpyro.plate("groups", 16):
            u = numpyro.sample("u", dist.Normal(0.0, 0.7))
        numpyro.sample(
            "y", dist.Normal(numpyro.deterministic("mean", X @ b + u[group]), 0.5), obs=y
        )

    design, new = np.hstack([X, np.eye(16)[group]]), np.array([[1.0, 9.0, -9.0]])
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.diag([0] * 3 + [0.7**-2] * 16))
    row = np.append(new, np.eye(16)[0])
    draws = ag.fit(model, X, group, y=y).predictive(new, np.array([0]), num_draws=4000)
    assert draws["mean"].std() == pytest.approx(np.sqrt(row @ covariance @ row), rel=0.04)
    assert draws["slope"].std() == pytest.approx(np.sqrt(covariance[1, 1]), rel=0.04)


@pytest.mark.parametrize(("slope", "factored"), [(2.0, ("b",)), (0.0, ())])
def test_a_bounded_coefficient_is_a_latent_only_far_from_its_bound(slope, factored):
    x = np.linspace(-1, 1, 20)

    def model(x, y=None):
        a, b = numpyro.sample("a", dist.Normal()), numpyro.sample("b", dist.Exponential(1.0))
        numpyro.sample("y", dist.Normal(a + b * x, 0.5), obs=y)

    fit = ag.fit(model, x, y=slope * x)
    sd = 0.5 / np.linalg.norm(x)
    exact = stats.truncnorm((sd**2 - slope) / sd, np.inf, slope - sd**2, sd)
    assert (fit.method.name, fit.factored) == ("EP", factored)
    assert_allclose(moments(fit, "b"), [exact.mean(), exact.std()], atol=0.03 * exact.std())


RING = np.roll(np.eye(12), 1, 0) + np.roll(np.eye(12), -1, 0)
PRECISION = 2.0 * (2 * np.eye(12) - 0.9 * RING)


def random_walk(steps):
    covariance = 0.25 * np.minimum.outer(*[np.arange(1, steps + 1)] * 2)
    return lambda: dist.GaussianRandomWalk(0.5, steps), covariance


@pytest.mark.parametrize(
    ("prior", "covariance"),
    [
        random_walk(16),
        random_walk(17),
        (lambda: dist.CAR(0.0, 0.9, 2.0, RING), np.linalg.inv(PRECISION)),
        (lambda: dist.CAR(0.0, 0.9, 2.0, RING, is_sparse=True), np.linalg.inv(PRECISION)),
        (lambda: dist.MultivariateNormal(0.0, None, PRECISION), np.linalg.inv(PRECISION)),
    ],
    ids=["walk of 16", "walk of 17", "CAR", "sparse CAR", "precision"],
)
def test_ep_takes_gaussians_in_other_forms(prior, covariance):
    y = np.sin(np.arange(len(covariance)))

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("level", prior()), 0.3), obs=y)

    fit, total = ag.fit(model, y, method=ag.EP()), covariance + 0.09 * np.eye(len(y))
    gain = covariance @ np.linalg.inv(total)
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(y, cov=total), 1e-5)
    assert_allclose(moments(fit, "level"), [gain @ y, np.sqrt(0.09 * np.diag(gain))], atol=1e-5)


def test_a_dispersion_for_each_group_stays_a_hyperparameter():
    group = np.arange(30) % 2

    def model(y):
        shape = numpyro.sample("shape", dist.Gamma(4.0, 1.0).expand([2]).to_event())
        rate = jnp.exp(numpyro.sample("a", dist.StudentT(3.0)) + X[:, 1] / 100)
        numpyro.sample("y", dist.Gamma(shape[group], rate), obs=y)

    fit = ag.fit(model, np.exp(np.sin(Y)), method=ag.EP(hyperparameters="mode"))
    assert (list(fit.hyperparameters), fit.factored) == (["shape"], ("a",))
