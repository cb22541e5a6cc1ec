"""Fits whose sites or cavities 0.1.0 chose differently from later releases.

Running this file under ambigp 0.1.0 wrote them. It replaces none.
"""

import dataclasses
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import ambigp as ag

FOLDER = Path(__file__).parents[1] / "data" / "0.1.0"
X = np.linspace(-2, 2, 12)[:, None]
Y = np.sin(2 * X[:, 0]) + np.cos(9 * X[:, 0]) / 4
GP = ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0, inducing=4)


def flipped(X, y=None):
    """0.1.0 inferred its residual, which is now integrated out."""
    numpyro.sample("y", dist.Normal(GP.prior("f", X)[::-1], 0.5), obs=y)


def unobserved(X, y=None):
    """0.1.0 inferred a site that nothing depends on."""
    f = GP.prior("f", X)
    numpyro.sample("spare", dist.Normal(f.mean()))
    numpyro.sample("y", dist.Normal(f, 0.5), obs=y)


def with_offset(X, y=None):
    """0.1.0 kept the cavities of f, not of the sum."""
    offset = numpyro.sample("offset", dist.Normal())
    numpyro.sample("y", dist.Normal(GP.prior("f", X) + offset, 0.5), obs=y)


CASES = [
    (flipped, "Laplace"),
    (unobserved, "Laplace"),
    (unobserved, "MCMC"),
    (with_offset, "Laplace"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "method"), CASES)
def test_it_predicts_as_it_did_and_is_checked_like_a_new_fit(model, method):
    path = FOLDER / f"{model.__name__}-{method}.ambigp"
    fit = ag.load(path, model=model)
    assert_allclose(fit.latent("f", X[:4] + 0.1), np.load(path.with_suffix(".npy")), atol=1e-5)
    if method == "Laplace":
        assert ag.diagnose(fit, num_draws=200).statistics["efficiency"] > 0.99
        expected = ag.fit(model, X, y=Y).loo_log_predictive().sum()
        assert ag.diagnostics.loo(fit).elpd == pytest.approx(expected, abs=0.3)


@pytest.mark.slow
def test_a_residual_that_it_lacks_is_given_its_prior():
    from ambigp.storage.migrations.fits import completed_from_version_1

    def repeated(X, y=None):
        numpyro.sample("y", dist.Normal(GP.prior("f", X)[np.arange(12) // 2], 0.5), obs=y)

    fit = ag.fit(repeated, X, y=Y, method=ag.Laplace())
    result = fit.result.replace(posterior=fit.result.posterior.marginal(["f_weights"]))
    lacking = dataclasses.replace(fit, result=result)
    completed = completed_from_version_1(lacking, {"fields": {"model": {}}})
    assert_allclose(completed.result.posterior.variance("f_residual"), 1)
    assert_allclose(completed.latent("f", X + 0.1), fit.latent("f", X + 0.1))
    assert np.isfinite(ag.diagnose(completed, num_draws=200).statistics["pareto_k"])
    assert completed.predictive(X, num_draws=5)["y"].shape == (5, 12)


if __name__ == "__main__":
    methods = {
        "Laplace": ag.Laplace(),
        "MCMC": ag.MCMC(num_warmup=100, num_samples=50, num_chains=2),
    }
    for model, method in CASES:
        if not (path := FOLDER / f"{model.__name__}-{method}.ambigp").exists():
            fit = ag.fit(model, X, y=Y, method=methods[method])
            ag.save(fit, path)
            np.save(path.with_suffix(".npy"), fit.latent("f", X[:4] + 0.1))
