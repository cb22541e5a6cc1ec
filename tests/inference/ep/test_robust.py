import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from statsmodels.datasets import engel

import ambigp as ag

X, Y = stats.zscore(engel.load_pandas().data.to_numpy())[::4].T


def robust(gp, scale):
    def model(X, y=None):
        numpyro.sample("y", dist.StudentT(3.0, gp.prior("f", X), scale), obs=y)

    return model


@pytest.mark.slow
def test_ep_learns_a_kernel_under_a_heavy_tailed_likelihood():
    model = robust(ag.GP(), 0.2)
    fit, laplace = (ag.fit(model, X, y=Y, method=method) for method in (ag.EP(), ag.Laplace()))
    assert fit.log_evidence == pytest.approx(laplace.log_evidence, abs=1.5)


@pytest.mark.slow
def test_fractional_updates_take_over_where_whole_ones_do_not_settle():
    model = robust(ag.GP(ag.kernels.RBF(2.0, 1.0), 0.0), 0.2)
    fit, laplace = (ag.fit(model, X, y=Y, method=method) for method in (ag.EP(), ag.Laplace()))
    assert fit.result.stats["power"] < 1
    assert fit.log_evidence == pytest.approx(laplace.log_evidence, abs=1.5)
    bulk = np.quantile(X, [0.1, 0.3, 0.5, 0.7, 0.9])
    exact = ag.fit(model, X, y=Y, method=ag.MCMC("nuts", num_chains=2)).latent("f", bulk)
    mean, variance = fit.latent("f", bulk)
    assert np.abs((mean - exact.mean) / np.sqrt(exact.variance)).max() < 0.2
    np.testing.assert_allclose(np.sqrt(variance / exact.variance), 1, atol=0.15)
    assert ag.diagnostics.loo(fit).warning  # one cavity is improper
