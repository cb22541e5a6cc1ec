"""A fit does not depend on the data's units, and its prior is as fine as the noise demands."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import cho_factor, cho_solve
from support import rbf

import ambigp as ag
from ambigp.kernels import RBF, Constant, Linear, Matern32


def regression(x, y=None, *, gp, intercept=False, likelihood=dist.Normal):
    f = gp.prior("f", x) + (numpyro.sample("a", dist.Normal(0.0, 5.0)) if intercept else 0.0)
    noise = ag.hyperparameter("noise", None, positive=True)
    numpyro.sample("y", likelihood(numpyro.deterministic("mean", f), noise), obs=y)


def closed_form(covariance, noise, y):
    """The log evidence, and the posterior mean of the noise-free values."""
    factor = cho_factor(covariance + noise**2 * np.eye(len(y)))
    weights = cho_solve(factor, y)
    log_volume = np.log(np.diag(factor[0]) * np.sqrt(2 * np.pi)).sum()
    return -y @ weights / 2 - log_volume, y - noise**2 * weights


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, ag.Laplace()], ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_rescaling_y_or_shifting_x_rescales_the_answer(seed, method):
    rng = np.random.default_rng(seed)
    x, new = rng.uniform(0, 10, 40), rng.uniform(0, 10, 5)
    y = np.sin(x * rng.uniform(0.5, 2)) + rng.normal(0, 0.1, 40)
    plain = ag.fit(regression, x, y=y, gp=ag.GP(), method=method)
    mean, variance = plain.latent("f", new)
    assert plain.hyperparameters["noise"] == pytest.approx(0.1, abs=0.03)
    for scale, level, shift in [(1e3, 0, 0), (10 ** rng.uniform(-5, 5), rng.normal(0, 1e3), 2e3)]:
        fit = ag.fit(regression, x + shift, y=scale * (y + level), gp=ag.GP(), method=method)
        moved = fit.latent("f", new + shift)
        assert fit.log_evidence + 40 * np.log(scale) == pytest.approx(plain.log_evidence, abs=0.02)
        assert_allclose(moved.mean / scale - level, mean, atol=2e-3)
        assert_allclose(moved.variance / scale**2, variance, rtol=0.02)


@pytest.mark.slow
def test_a_learned_sd_of_group_effects_follows_the_scale_of_y():
    def model(group, y):
        sd, noise = (ag.hyperparameter(name, None, positive=True) for name in ("sd", "noise"))
        effect = numpyro.sample("effect", dist.Normal(0.0, sd).expand([10]).to_event())
        numpyro.sample("y", dist.Normal(effect[group], noise), obs=y)

    rng, group = np.random.default_rng(0), np.arange(60) % 10
    y = 1e4 * rng.normal(rng.normal(size=10)[group], 0.5).reshape(6, 10)
    noise = y.var(axis=0, ddof=1).mean()  # the maximum likelihood of a balanced design
    expected = np.sqrt([np.mean(y.mean(axis=0) ** 2) - noise / 6, noise])
    learned = ag.fit(model, group, y.ravel()).hyperparameters
    assert_allclose([learned["sd"], learned["noise"]], expected, rtol=0.01)


YEARS = np.linspace(1990, 2020, 100)
WAVE = np.sin(YEARS) + np.random.default_rng(0).normal(0, 0.045, 100)


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [False, True], ids=["scalar engine", "compiled engine"])
@pytest.mark.parametrize(
    ("term", "covariance", "trend"),
    [(Constant(1e6), 1e6, 300.0), (Linear(1.0), np.outer(YEARS, YEARS), YEARS / 2)],
    ids=["constant", "linear"],
)
def test_the_jitter_does_not_take_the_noises_place(term, covariance, trend, intercept, tmp_path):
    settings = {"gp": ag.GP(RBF(1.0, 1.5) + term, 0.0), "intercept": intercept}

    def model(x, y=None):
        regression(x, y, **settings)

    ag.save(ag.fit(model, YEARS, y=WAVE + trend), tmp_path / "fit")
    fit = ag.load(tmp_path / "fit", model=model)
    covariance = covariance + rbf(YEARS[:, None], YEARS[:, None], 1.0, 1.5) + 25 * intercept
    evidence, mean = closed_form(covariance, fit.hyperparameters["noise"], WAVE + trend)
    assert fit.hyperparameters["noise"] == pytest.approx(0.045, abs=0.005)
    assert fit.log_evidence == pytest.approx(evidence, abs=0.01)
    draws = fit.predictive(YEARS)["mean"]
    assert_allclose(draws.mean(axis=0), mean, atol=0.005)
    assert draws.std(axis=0).max() < 0.045


@pytest.mark.slow
def test_a_learned_wave_on_a_trend_over_calendar_years():
    fit = ag.fit(regression, YEARS, y=WAVE + YEARS / 2, gp=ag.GP(RBF() + Linear(), 0.0))
    assert fit.hyperparameters["noise"] == pytest.approx(0.045, abs=0.005)


TIMES = np.arange(600.0)
DISTANCES = np.sqrt(3) * np.abs(TIMES[:, None] - TIMES) / 4
MATERN = (1 + DISTANCES) * np.exp(-DISTANCES)
ROUGH = np.random.default_rng(0).multivariate_normal(np.full(600, 2), MATERN + 0.01 * np.eye(600))


@pytest.mark.slow
@pytest.mark.optimised
def test_auto_adds_inducing_inputs_until_they_suffice():
    fit = ag.fit(regression, TIMES, y=ROUGH, gp=ag.GP(Matern32(1.0, 4.0), 0.0), intercept=True)
    evidence, mean = closed_form(MATERN + 25, fit.hyperparameters["noise"], ROUGH)
    assert fit.placements["f"].exact
    assert fit.log_evidence == pytest.approx(evidence, abs=0.01)
    assert_allclose(fit.latent("f", TIMES).mean + fit.result.posterior.mean["a"], mean, atol=1e-3)


@pytest.mark.slow
def test_auto_stays_sparse_where_that_suffices():
    y = np.random.default_rng(0).normal(np.sin(TIMES / 50), 0.1)
    fit = ag.fit(regression, TIMES, y=y, gp=ag.GP(RBF(1.0, 50.0), 0.0), intercept=True)
    assert len(fit.placements["f"].points) == 128


@pytest.mark.slow
def test_a_sparse_prior_may_have_a_mean_for_each_output():
    def two_curves(x, y=None):
        f = ag.GP(RBF(1.0, 2.0), np.array([0.0, 5.0]), inducing=10).prior("f", x, outputs=2)
        with numpyro.plate("item", len(x)):
            numpyro.sample("y", dist.Normal(f, 0.1).to_event(1), obs=y)

    x = np.linspace(0, 3, 30)
    y = np.column_stack([np.sin(x), 5 + np.cos(x)])
    fit = ag.fit(two_curves, x, y=y, method=ag.Laplace())
    assert_allclose(fit.latent("f", x).mean, y, atol=0.1)


def test_auto_warns_where_it_cannot_afford_enough(monkeypatch):
    monkeypatch.setattr("ambigp.models.gp.inducing._MOST_REFINED_WORK", 600 * 130**2)
    with pytest.warns(ag.ConvergenceWarning, match="inducing inputs of 'f' leave out"):
        fit = ag.fit(regression, TIMES, y=ROUGH, gp=ag.GP(Matern32(1.0, 4.0), 0.0), intercept=True)
    assert fit.method.name == "EP"
