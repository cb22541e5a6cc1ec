"""Which rows of a latent site keep their posterior on new data, against closed forms."""

import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.contrib.control_flow import scan
from scipy import stats
from support import rbf

import ambigp as ag
from ambigp.experiments.data import posteriors

RNG = np.random.default_rng(0)
DRAWS, NOISE = 4000, 0.3


def conditioned(covariance, y, reads=None):
    """The moments of a zero-mean Gaussian, given noisy `reads` of it: by default its first rows."""
    reads = np.eye(len(y), len(covariance)) if reads is None else reads
    observed = reads @ covariance @ reads.T + NOISE**2 * np.eye(len(y))
    gain = np.linalg.solve(observed, reads @ covariance).T
    return gain @ y, covariance - gain @ reads @ covariance


def assert_drawn_from(draws, mean, covariance):
    scale, count = np.sqrt(np.diag(covariance)), len(draws)
    assert_allclose(draws.mean(axis=0) / scale, mean / scale, atol=4.5 / np.sqrt(count))
    units = np.outer(scale, scale)
    assert_allclose(np.cov(draws.T) / units, covariance / units, atol=6.5 / np.sqrt(count))


def log_density(y, mean, covariance):
    return stats.norm.logpdf(y, mean, np.sqrt(np.diag(covariance) + NOISE**2))


def observe(mean, y):
    numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", mean), NOISE), obs=y)


def walk_covariance(steps):
    return 0.25 * np.minimum.outer(*[np.arange(1, steps + 1)] * 2)


def scanned(steps):
    def step(level, _):
        return (numpyro.sample("level", dist.Normal(level, 0.5)),) * 2

    return scan(step, 0.0, None, length=steps)[1]


WALKS = {
    "GaussianRandomWalk": lambda T: numpyro.sample("level", dist.GaussianRandomWalk(0.5, T)),
    "covariance": lambda T: numpyro.sample(
        "level", dist.MultivariateNormal(np.zeros(T), walk_covariance(T))
    ),
    "precision": lambda T: numpyro.sample(
        "level", dist.MultivariateNormal(0.0, precision_matrix=np.linalg.inv(walk_covariance(T)))
    ),
    "cumsum": lambda T: jnp.cumsum(numpyro.sample("level", dist.Normal(0, 0.5).expand([T]))),
    "Cholesky": lambda T: (
        np.linalg.cholesky(walk_covariance(T))
        @ numpyro.sample("level", dist.Normal(), sample_shape=(T,))
    ),
    "scan": scanned,
}
SERIES = 0.5 * np.arange(45) + 0.3 * RNG.normal(size=45)


def series_model(form):
    return lambda steps, y=None: observe(WALKS[form](steps), y)


@pytest.mark.slow
@pytest.mark.parametrize("form", WALKS)
def test_a_longer_series_is_forecast_from_the_fitted_one(form):
    fit = ag.fit(series_model(form), 40, y=SERIES[:40])
    mean, covariance = conditioned(walk_covariance(45), SERIES[:40])
    assert_drawn_from(fit.predictive(45, num_draws=DRAWS)["mean"], mean, covariance)
    tolerance = 1e-5 if fit.has_cavities else 0.15  # else it is an average over draws
    expected = log_density(SERIES, mean, covariance)
    assert_allclose(fit.log_predictive(45, y=SERIES), expected, atol=tolerance, rtol=tolerance)
    again = fit.predictive(40, num_draws=DRAWS)["mean"]
    assert_drawn_from(again, mean[:40], covariance[:40, :40])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["GaussianRandomWalk", "cumsum", "scan"])
def test_a_shorter_series_might_be_the_start_or_another_one(form):
    fit = ag.fit(series_model(form), 40, y=SERIES[:40])
    with pytest.raises(ValueError, match=r"site 'level' .* units=\{'level': 'same'\}"):
        fit.predictive(5)
    mean, covariance = conditioned(walk_covariance(40), SERIES[:40])
    start = fit.predictive(5, units={"level": "same"}, num_draws=DRAWS)["mean"]
    assert_drawn_from(start, mean[:5], covariance[:5, :5])
    another = fit.predictive(5, units={"level": "new"}, num_draws=DRAWS)["mean"]
    assert_drawn_from(another, np.zeros(5), walk_covariance(5))


@pytest.mark.slow
def test_a_trend_with_its_observations_inside_a_scan_is_forecast():
    def model(steps, y=None):
        def step(state, observation):
            slope = numpyro.sample("slope", dist.Normal(state[1], 0.5))
            level = numpyro.sample("level", dist.Normal(state[0] + slope, 0.5))
            numpyro.sample("y", dist.Normal(level, NOISE), obs=observation)
            return (level, slope), None

        scan(step, (0.0, 0.0), y, length=steps)

    sums = np.tril(np.ones((11, 11)))
    prior = walk_covariance(11) + sums @ walk_covariance(11) @ sums.T
    mean, covariance = conditioned(prior, SERIES[:8])
    fit = ag.fit(model, 8, y=SERIES[:8])
    assert_drawn_from(
        fit.predictive(11, num_draws=DRAWS)["y"], mean, covariance + NOISE**2 * np.eye(11)
    )
    replicates = fit.predictive(8, y=SERIES[:8], num_draws=DRAWS)["y"]
    assert_drawn_from(replicates, mean[:8], covariance[:8, :8] + NOISE**2 * np.eye(8))


@pytest.mark.slow
def test_an_autoregression_is_forecast_from_its_last_observation():
    def model(y, future=0):
        drift = numpyro.sample("drift", dist.Normal())

        def step(previous, _):
            return (numpyro.sample("y", dist.Normal(previous + drift, NOISE)),) * 2

        with numpyro.handlers.condition(data={"y": jnp.asarray(y[1:])}):
            scan(step, y[0], None, length=len(y) - 1 + future)

    fit, ahead = ag.fit(model, SERIES[:20]), np.arange(1, 4)
    (drift,), variance = conditioned(np.eye(1), np.diff(SERIES[:20]), np.ones((19, 1)))
    covariance = variance * np.outer(ahead, ahead) + NOISE**2 * np.minimum.outer(ahead, ahead)
    draws = fit.predictive(SERIES[:20], future=3, num_draws=DRAWS)["y"]
    assert_drawn_from(draws[:, -3:], SERIES[19] + drift * ahead, covariance)


@pytest.mark.slow
def test_several_walks_gain_steps_and_a_new_walk_at_once():
    def model(walks, steps, y=None):
        level = numpyro.sample(
            "level", dist.GaussianRandomWalk(0.5, steps).expand([walks.max() + 1])
        )
        observe(level[walks], y)

    y = np.stack([SERIES[:6], -SERIES[6:12]])
    draws = ag.fit(model, np.arange(2), 6, y=y).predictive(np.arange(3), 8, num_draws=DRAWS)["mean"]
    for walk in range(2):
        assert_drawn_from(draws[:, walk], *conditioned(walk_covariance(8), y[walk]))
    assert_drawn_from(draws[:, 2], np.zeros(8), walk_covariance(8))


@pytest.mark.slow
@pytest.mark.parametrize("centred", [True, False])
def test_a_hand_written_gp_is_extended_but_not_moved_to_other_inputs(centred):
    def covariance(X):
        return rbf(X, X, 1.0, 1.0) + 1e-4 * np.eye(len(X))

    def model(X, y=None):
        root = np.linalg.cholesky(covariance(X))
        if centred:
            return observe(numpyro.sample("f", dist.MultivariateNormal(0.0, scale_tril=root)), y)
        return observe(root @ numpyro.sample("f", dist.Normal().expand([len(X)])), y)

    X = np.random.default_rng(1).uniform(0, 6, (14, 1))
    y = np.sin(X[:10, 0])
    fit = ag.fit(model, X[:10], y=y)
    assert_drawn_from(fit.predictive(X, num_draws=DRAWS)["mean"], *conditioned(covariance(X), y))
    for other in (X[4:], X[::-1]):
        with pytest.raises(ValueError, match=r"site 'f' .* units="):
            fit.predictive(other)


@pytest.mark.slow
def test_a_walk_that_is_not_gaussian_cannot_be_extended():
    def model(steps, y=None):
        root = np.linalg.cholesky(walk_covariance(steps))
        observe(numpyro.sample("level", dist.MultivariateStudentT(4.0, np.zeros(steps), root)), y)

    fit = ag.fit(model, 6, y=SERIES[:6], method=ag.Laplace(hyperparameters="mode"))
    with pytest.raises(ValueError, match="neither independent nor jointly Gaussian"):
        fit.predictive(8, units={"level": "same"})


def test_a_walk_whose_prior_is_a_factor_is_not_extended_without_it():
    def model(steps, y=None):
        level = numpyro.sample("level", dist.Normal(0.0, 100.0).expand([steps]))
        numpyro.factor("walk", -2 * jnp.sum(jnp.diff(level) ** 2))
        observe(level, y)

    fit = ag.fit(model, 20, y=SERIES[:20])
    assert_allclose(fit.predictive(20)["mean"].mean(axis=0), SERIES[:20], atol=0.5)
    with pytest.raises(ValueError, match="the factor 'walk' is part of its prior"):
        fit.predictive(25)


@pytest.mark.slow
@pytest.mark.parametrize(
    "tie",
    [
        lambda steps: numpyro.factor("walk", dist.Normal(0.0, 0.5).log_prob(steps)),
        lambda steps: numpyro.sample("walk", dist.Normal(steps, 0.5), obs=np.zeros(len(steps))),
    ],
    ids=["factor", "observed zeros"],
)
def test_a_walk_with_a_term_for_each_step_is_not_extended_without_them(tie):
    def model(day, y=None):
        level = numpyro.sample("level", dist.Normal(0.0, 100.0).expand([day.max() + 1]))
        tie(jnp.diff(level))
        observe(level[day], y)

    fit = ag.fit(model, np.arange(8), y=SERIES[:8])
    with pytest.raises(ValueError, match="the factor 'walk' is part of its prior"):
        fit.predictive(np.array([8]))


@pytest.mark.slow
def test_a_factor_for_censored_items_allows_new_groups():
    def model(group, censored, y=None):
        u = numpyro.sample("u", dist.Normal(0.0, 1.0).expand([group.max() + 1]))
        numpyro.factor("censored", jnp.log(dist.Normal(u[censored], NOISE).cdf(0.0)))
        observe(u[group], y)

    fit = ag.fit(model, np.arange(6) % 3, np.array([0, 1]), y=np.full(6, 0.1))
    draws = fit.predictive(np.array([3]), np.array([0, 1]), num_draws=DRAWS)
    assert_allclose(draws["mean"].std(), 1.0, atol=0.05)


AREAS = 12
RING = np.roll(np.eye(AREAS), 1, axis=0) + np.roll(np.eye(AREAS), -1, axis=0)
Y = 2 * np.sin(np.arange(AREAS)) + 0.3 * RNG.normal(size=AREAS)


def test_a_map_keeps_its_spatial_effects_whatever_the_covariates():
    def model(x, neighbours, y=None):
        observe(x + numpyro.sample("phi", dist.CAR(0.0, 0.9, 0.5, neighbours)), y)

    fit = ag.fit(model, np.zeros(AREAS), RING, y=Y)
    mean, covariance = conditioned(np.linalg.inv(0.5 * (2 * np.eye(AREAS) - 0.9 * RING)), Y)
    for x in (np.zeros(AREAS), np.arange(AREAS) / 3):
        assert_drawn_from(fit.predictive(x, RING, num_draws=DRAWS)["mean"], x + mean, covariance)
    with pytest.raises(ValueError, match="'phi' has another prior"):
        fit.predictive(np.zeros(AREAS), 1 - np.eye(AREAS))


@pytest.mark.slow
def test_scotlands_risks_are_the_posteriors():
    """The expected risks are the means of 3,000 draws of NumPyro's NUTS."""
    folder = Path(os.environ.get("AMBIGP_DATA", ""))
    if not (folder / "posteriors").is_dir():
        pytest.skip("needs the lip cancer data; set AMBIGP_DATA to the folder of posteriors/")
    case = posteriors.published("scotland", folder)
    counts = ag.fit(case.model, **case.data).predictive(**case.data, num_draws=DRAWS)["y"]
    risks = counts.mean(axis=0) / case.data["expected"]
    assert_allclose(risks[[0, 1, 2, 48, 52]], [4.88, 4.39, 3.35, 0.35, 0.38], rtol=0.05)


def by_group(group, y=None):
    observe(numpyro.sample("u", dist.Normal(0.0, 2.0).expand([group.max() + 1]))[group], y)


@pytest.mark.slow
@pytest.mark.parametrize("order", [np.arange(AREAS), np.arange(AREAS)[::-1]], ids=["up", "down"])
def test_an_index_keeps_the_posterior_whatever_its_values(order):
    fit = ag.fit(by_group, order, y=Y[order])
    mean, covariance = conditioned(4 * np.eye(AREAS + 1), Y)
    for group in (np.arange(AREAS), np.array([3, 0, 3]), np.array([AREAS, 1])):
        moments = mean[group], covariance[np.ix_(group, group)]
        assert_drawn_from(fit.predictive(group, num_draws=DRAWS)["mean"], *moments)
        y = np.ones(len(group))
        assert_allclose(fit.log_predictive(group, y=y), log_density(y, *moments), rtol=1e-6)
    others = fit.predictive(np.arange(3), units={"u": "new"}, num_draws=DRAWS)["mean"]
    assert_drawn_from(others, np.zeros(3), 4 * np.eye(3))


@pytest.mark.slow
def test_groups_may_run_along_the_last_axis():
    def model(group, y=None):
        z = numpyro.sample("z", dist.Normal().expand([2, group.max() + 1]))
        observe((np.array([[1.0, 0.0], [0.6, 0.8]]) @ z)[1, group] * 2, y)

    fit = ag.fit(model, np.arange(AREAS), y=Y)
    draws = fit.predictive(np.arange(AREAS + 2), num_draws=DRAWS)["mean"]
    assert_drawn_from(draws, *conditioned(4 * np.eye(AREAS + 2), Y))


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("centred", [True, False])
def test_old_groups_keep_their_posterior_when_one_is_added(centred, sparse):
    W, Z = np.linspace(0, 5, 7)[:, None], np.array([[1.0], [4.0]])

    def model(w, group, y=None):
        f = ag.GP(ag.kernels.RBF(4.0, 1.0), 0.0, Z if sparse else None).prior("f", w)
        u = numpyro.sample("u", dist.Normal(f, 2.0) if centred else dist.Normal(0 * w[:, 0], 2.0))
        observe((u if centred else f + u)[group], y)

    group, prior = np.arange(AREAS) % 6, rbf(W, W, 4.0, 1.0)
    if sparse:
        low_rank = rbf(W, Z, 4.0, 1.0) @ np.linalg.solve(rbf(Z, Z, 4.0, 1.0), rbf(Z, W, 4.0, 1.0))
        prior = np.where(np.eye(7), prior, low_rank)
    fit, everyone = ag.fit(model, W[:6], group, y=Y), np.arange(7)
    moments = conditioned(prior + 4 * np.eye(7), Y, np.eye(7)[group])
    assert_drawn_from(fit.predictive(W, everyone, num_draws=DRAWS)["mean"], *moments)
    expected = log_density(Y[:7], *moments)
    assert_allclose(fit.log_predictive(W, everyone, y=Y[:7]), expected, atol=1e-4)
    if centred:
        with pytest.raises(ValueError, match="'u' has another prior"):
            fit.predictive(W[::-1], everyone)


@pytest.mark.slow
def test_new_units_have_new_children():
    def model(school, y=None):
        district = numpyro.sample("district", dist.Normal().expand([2]))
        effect = numpyro.sample("school", dist.Normal(district[np.arange(4) // 2], 1.0))
        observe(effect[school], y)

    fit = ag.fit(model, np.arange(AREAS) % 4, y=Y + 3)
    draws = fit.predictive(np.arange(3), units={"district": "new"}, num_draws=DRAWS)["mean"]
    assert_drawn_from(draws, np.zeros(3), [[2, 1, 0], [1, 2, 0], [0, 0, 2]] * np.ones(1))


def per_item(x, y=None):
    observe(x + numpyro.sample("theta", dist.Normal(0.0, 2.0).expand(x.shape)), y)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(AREAS,), (4, 3)])
@pytest.mark.parametrize("method", [ag.EP(), ag.Laplace()], ids=repr)
def test_where_every_latent_is_per_item(method, shape):
    x = np.linspace(-1, 1, AREAS)
    fit = ag.fit(per_item, x.reshape(shape), y=Y.reshape(shape), method=method)
    expected = log_density(Y, x, 4 * np.eye(AREAS))
    assert_allclose(fit.log_predictive(*fit.args, **fit.kwargs), expected, atol=1e-6)
    rows = fit.args[0][:2]
    assert_allclose(
        fit.log_predictive(rows, y=fit.kwargs["y"][:2]), expected[: rows.size], atol=1e-6
    )

    mean, covariance = conditioned(4 * np.eye(AREAS), Y - x)
    in_sample = log_density(Y, x + mean, covariance)
    same = fit.log_predictive(*fit.args, **fit.kwargs, units={"theta": "same"})
    assert_allclose(same, in_sample, atol=1e-6)
    loo = ag.diagnostics.loo(fit)
    assert_allclose([loo.elpd, loo.p], [expected.sum(), np.sum(in_sample - expected)], atol=1e-4)


@pytest.mark.slow
def test_the_scales_of_per_item_effects_are_per_item_too():
    def model(x, y=None):
        precision = numpyro.sample("precision", dist.Gamma(4.0, 4.0).expand(x.shape))
        observe(x + numpyro.sample("effect", dist.Normal(0.0, precision**-0.5)), y)

    x = np.zeros(24)
    fit = ag.fit(model, x, y=np.tile(2 * Y, 2), method=ag.Laplace(hyperparameters="mode"))
    for new in (x, x[:3]):
        draws = fit.predictive(new, num_draws=DRAWS)["mean"]
        assert stats.kstest(draws[:, 1], stats.t(8).cdf).statistic < 0.03


@pytest.mark.slow
def test_class_effects_are_drawn_afresh_for_each_item():
    def model(x, y=None):
        noise = numpyro.sample("noise", dist.Normal().expand([len(x), 3]))
        numpyro.sample("y", dist.Categorical(logits=noise), obs=y)

    fit = ag.fit(model, np.zeros(AREAS), y=np.arange(AREAS) % 3, method=ag.Laplace())
    assert_allclose(fit.predict_proba(np.zeros(AREAS)), 1 / 3, atol=0.03)  # of 1,024 draws


def test_coefficients_are_not_units():
    def model(X, y=None, units=1.0):
        scale = 2.5 / X.std()  # a prior that is scaled to the data, which new data must not disturb
        observe(units * X @ numpyro.sample("beta", dist.Normal(0, scale).expand([X.shape[1]])), y)

    X = np.random.default_rng(1).normal(size=(AREAS, 4))
    fit = ag.fit(model, X[:, :3], y=Y)
    mean, covariance = conditioned((2.5 / X[:, :3].std()) ** 2 * np.eye(3), Y, X[:, :3])
    draws = fit.predictive(np.eye(3), units=2.0, num_draws=DRAWS)
    assert_drawn_from(draws["mean"], 2 * mean, 4 * covariance)
    assert_allclose(draws["mean"], 2 * draws["beta"])
    with pytest.raises(ValueError, match=r"site 'beta' .* units="):
        fit.predictive(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("units", "error", "message"),
    [
        ({"v": "same"}, ValueError, r"units names 'v', but the model's latent sites are \['u'\]"),
        ({"u": "old"}, ValueError, "must be 'same' or 'new'"),
        ("same", TypeError, "units must be a dict"),
    ],
)
def test_units_are_checked(units, error, message):
    with pytest.raises(error, match=message):
        ag.fit(by_group, np.arange(AREAS), y=Y).predictive(np.arange(2), units=units)
