import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from ambigp.models.crowd.vote_likelihoods import ProbitBinomial
from ambigp.models.numerics.quadrature import log_expectation


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


def test_a_gaussian_likelihood_however_narrow_or_far():
    y, noise = np.array([0.3, 2.0, 80.0, -3.0, 0.0]), np.array([1.0, 1e-3, 0.5, 100.0, 1e-2])
    mean, variance = np.zeros(5), np.array([1.0, 4.0, 1.0, 1e-6, 1e4])

    def total(mean):
        each = log_expectation(lambda x: jax.scipy.stats.norm.logpdf(y, x, noise), mean, variance)
        return each.sum(), each

    slope, found = jax.grad(total, has_aux=True)(mean)
    np.testing.assert_allclose(found, stats.norm.logpdf(y, 0, np.sqrt(variance + noise**2)), 1e-6)
    np.testing.assert_allclose(slope, y / (variance + noise**2), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("no", "yes", "mean", "spread"),
    [(2, 3, 0.3, 0.8), (0, 25, -1, 6), (0, 5, 20, 40), (400, 600, 2, 3), (5000, 0, 3, 1)],
)
def test_votes_under_a_wide_cavity_match_scipy(no, yes, mean, spread):
    def integrand(x):
        votes = stats.binom.pmf(yes, no + yes, stats.norm.cdf(x))
        return votes * stats.norm.pdf(x, mean, spread)

    ends = mean - 12 * spread, mean + 12 * spread
    expected = integrate.quad(integrand, *ends, points=np.linspace(-5, 5, 41), epsabs=0, limit=500)
    votes = ProbitBinomial(jnp.array([mean], float), spread, no + yes)
    assert votes.log_prob(jnp.array([[no, yes]]))[0] == pytest.approx(np.log(expected[0]), abs=1e-5)
