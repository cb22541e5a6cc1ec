"""EP and Laplace's method are exact for random linear-Gaussian programs."""

import numpy as np
import pytest
from linear_gaussian import NOISE, OLD, Program
from numpy.testing import assert_allclose
from scipy import stats

import ambigp as ag

SEEDS = [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 16))]


@pytest.mark.parametrize("method", [ag.EP(), ag.Laplace()], ids=repr)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_closed_form_holds(seed, method):
    program = Program(seed)
    fit = ag.fit(program.model, False, y=program.y[:OLD], method=method)
    assert fit.log_evidence == pytest.approx(program.log_evidence(), abs=1e-4)
    assert_allclose(fit.loo_log_predictive()[program.seen], program.loo(), atol=1e-4)

    for part in program.parts:
        mean, covariance = program.posterior(*program.values(part))
        if part.inputs is None:
            found = fit.result.posterior.mean[part.name], fit.result.posterior.variance(part.name)
        else:
            found = fit.latent(part.name, part.inputs)
        assert_allclose(np.reshape(found, (2, -1)), [mean, np.diag(covariance)], atol=1e-4)

    mean, covariance = program.posterior(program.mean[OLD:], program.loadings[OLD:])
    expected = stats.norm.logpdf(program.y[OLD:], mean, np.sqrt(np.diag(covariance) + NOISE**2))
    assert_allclose(fit.log_predictive(True, y=program.y[OLD:]), expected, atol=1e-4)

    count, gps = 8000, [part for part in program.parts if part.inputs is not None]
    draws = fit.predictive(True, num_draws=count)
    drawn = np.hstack([draws["y"], draws["signal"], *(draws[part.name] for part in gps)])
    priors = [(program.mean[OLD:], program.loadings[OLD:])] * 2 + [*map(program.values, gps)]
    mean, covariance = program.posterior(*(np.concatenate(x) for x in zip(*priors, strict=True)))
    covariance += NOISE**2 * np.diag(np.arange(len(mean)) < draws["y"].shape[1])
    scale = np.sqrt(np.diag(covariance) + 1e-8)
    assert_allclose(drawn.mean(axis=0) / scale, mean / scale, atol=4.5 / np.sqrt(count))
    units = np.outer(scale, scale)
    assert_allclose(np.cov(drawn.T) / units, covariance / units, atol=6.5 / np.sqrt(count))
