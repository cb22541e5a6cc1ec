"""A Gaussian with groups behaves as its dense form does, and guides the ellipse."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ambigp as ag
from ambigp.inference.posterior import Gaussian, NoisyGroups
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.runtime.vectors import ravel

RNG = np.random.default_rng(0)
MEAN = {"a": RNG.normal(size=(2, 3)), "b": RNG.normal(size=2)}
MEMBERS = np.arange(6).reshape(2, 3).T


@pytest.mark.parametrize(("count", "centred"), [(3, False), (1, False), (1, True)])
@numerics()
def test_groups_agree_with_the_dense_covariance(count, centred):
    own, scale = RNG.normal(size=(count, 2, 2)), RNG.normal(size=(8, 2))
    q = Gaussian(MEAN, scale, (NoisyGroups(MEMBERS, own, centred),))
    covariance, common = scale @ scale.T, np.full((3, 3), centred / 3)
    for g, h in np.ndindex(3, 3):
        block = ((g == h) - common[g, h]) * own[g % count] @ own[g % count].T
        covariance[np.ix_(MEMBERS[g], MEMBERS[h])] += block + common[g, h] * np.eye(2)
    assert_allclose(q.dense().scale @ q.dense().scale.T, covariance)
    assert_allclose(q.variance("a").ravel(), np.diag(covariance)[:6])
    noise = q.noise(1, seed=0)[0]
    point = ravel(q.colour(noise))
    assert q.log_density(noise) == pytest.approx(
        stats.multivariate_normal.logpdf(point, ravel(MEAN), covariance)
    )
    assert_allclose(q.standardised(point - ravel(MEAN)), noise)
    assert_allclose(q.covariance_times(noise), covariance @ noise)


def test_the_ellipse_follows_a_guide_with_eliminated_groups():
    group, y = np.arange(300) // 2, RNG.normal(1, 1, 300)

    def model(y):
        mean = numpyro.sample("mean", dist.Normal())
        effect = numpyro.sample("effect", dist.Normal(mean, 0.5).expand([150]))
        numpyro.sample("y", dist.Normal(effect[group], 1.0), obs=y)

    assert ag.fit(model, y).result.posterior.groups
    draws = ag.fit(model, y, method=ag.MCMC()).result.posterior
    variance = 1 / (1 + 150 / 0.75)
    assert draws.stats["n_proposals"].mean() < 1.05  # the guide is the exact posterior
    assert draws.values["mean"].mean() == pytest.approx(y.mean() * (1 - variance), abs=0.006)
    assert draws.values["mean"].var() == pytest.approx(variance, rel=0.12)
