"""The guided ellipse where the variational guide misses strong correlations."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ambigp as ag
from ambigp.inference import Gaussian
from ambigp.inference.mcmc.curvature import mismatch, with_full_curvature
from ambigp.inference.mcmc.guided import GuidedChain, thinning_for
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.density import density

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 1)) + 0.3 * RNG.normal(size=(30, 12))
Y = X[:, 0] + RNG.normal(size=30)
COVARIANCE = np.linalg.inv(np.eye(12) + X.T @ X)
MEAN = COVARIANCE @ X.T @ Y
DIAGONAL = Gaussian({"w": np.zeros(12)}, np.diag(np.diag(np.linalg.inv(COVARIANCE)) ** -0.5))


@pytest.fixture(scope="module")
def target():
    def regression(y):
        w = numpyro.sample("w", dist.Normal().expand([12]).to_event())
        numpyro.sample("y", dist.Normal(X @ w), obs=y)

    return density(ag.fit(regression, Y, method=ag.Laplace()).problem, {})


@numerics()
def test_full_curvature_makes_a_gaussian_posterior_its_own_guide(target):
    guide = with_full_curvature(target, DIAGONAL)
    assert_allclose(guide.mean["w"], MEAN, atol=1e-8)
    assert_allclose(guide.scale @ guide.scale.T, COVARIANCE, atol=1e-8)
    assert mismatch(target, guide) < 1e-12 < 1 < mismatch(target, DIAGONAL)


@numerics()
def test_a_worse_guide_calls_for_more_thinning(target):
    def thinning(guide):
        chain = GuidedChain(target, guide, np.random.default_rng(0))
        return thinning_for(chain.warm_up(500, lambda *_: None))

    exact = Gaussian({"w": MEAN}, np.linalg.cholesky(COVARIANCE))
    assert thinning(exact) == 1
    assert 1 < thinning(exact.replace(scale=2 * exact.scale)) <= 20


@pytest.mark.optimised
def test_the_default_sampler_mixes_on_chains_with_overlapping_features():
    """Each token has a word, and that word's group; tags persist, so neighbours are correlated."""
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.random((20, 12)) < 0.2, axis=1) % 2
    words = 40 * y + rng.integers(80, size=y.shape)
    X = [sparse.csr_array(np.c_[np.eye(120)[row], np.eye(12)[row // 10]]) for row in words]
    model = ag.GPStruct(
        ag.GP(ag.kernels.Linear(1.0), 0.0), pairwise="table", pairwise_scale=2.0, likelihood="exact"
    )
    fit = ag.fit(model, X, y=list(y), method=ag.MCMC(), progress=False)
    assert fit.converged
    # The mean of all the transitions changes no probability, so it keeps its prior, N(0, 1).
    level = fit.result.posterior.values["pairwise"].mean(axis=(2, 3))
    assert_allclose([level.mean(), level.std()], [0, 1], atol=0.15)
