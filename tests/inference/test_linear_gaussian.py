"""EP and Laplace's method are exact for random linear-Gaussian programs."""

import numpy as np
import pytest
from linear_gaussian import NEW, NOISE, OLD, Program
from numpy.testing import assert_allclose
from scipy import stats

import ambigp as ag

SEEDS = [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 16))]


@pytest.mark.slow
@pytest.mark.parametrize("method", [ag.EP(), ag.Laplace(tol=1e-10)], ids=["EP", "Laplace"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_closed_form_holds(seed, method):
    program = Program(seed)
    fit = program.fit(method)
    assert fit.log_evidence == pytest.approx(program.log_evidence(), abs=1e-4)
    assert_allclose(fit.loo_log_predictive()[program.seen], program.loo(), atol=1e-4)

    for part in program.parts:
        mean, covariance = program.posterior(*program.values(part))
        if part.inputs is None:
            found = fit.result.posterior.mean[part.name], fit.result.posterior.variance(part.name)
        else:
            found = fit.latent(part.name, part.inputs)
        assert_allclose(np.reshape(found, (2, -1)), [mean, np.diag(covariance)], atol=1e-4)

    assert_predicts(fit, program, np.arange(OLD, OLD + NEW))


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 7))]
)
def test_any_order_or_subset_of_old_and_new_items_is_predicted_by_the_closed_form(seed):
    program, rng = Program(seed), np.random.default_rng(seed)
    fit = program.fit(ag.EP())
    for items in (
        rng.permutation(OLD),
        rng.choice(OLD, 3, replace=False),
        rng.permutation(OLD + NEW),
    ):
        assert_predicts(fit, program, items, count=16_000)


def assert_predicts(fit, program, items, count=8000):
    """The items' log densities, and the joint draws of their signal and their y."""
    y, (mean, covariance) = program.y[OLD + items], program.predicted(items)
    expected = stats.norm.logpdf(y, mean, np.sqrt(np.diag(covariance) + NOISE**2))
    assert_allclose(fit.log_predictive(items, y=y), expected, atol=1e-4)

    draws = fit.predictive(items, num_draws=count)
    drawn = np.hstack([draws["y"], draws["signal"]])
    mean, covariance = np.tile(mean, 2), np.tile(covariance, (2, 2))
    covariance += NOISE**2 * np.diag(np.arange(len(mean)) < len(items))
    scale = np.sqrt(np.diag(covariance) + 1e-8)
    assert_allclose(drawn.mean(axis=0) / scale, mean / scale, atol=4.5 / np.sqrt(count))
    units = np.outer(scale, scale)
    assert_allclose(np.cov(drawn.T) / units, covariance / units, atol=6.5 / np.sqrt(count))
