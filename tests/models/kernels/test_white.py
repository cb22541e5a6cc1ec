"""`White` in Gaussian regression, where EP is exact and the posterior has a closed form."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from support import rbf

import ambigp as ag
from ambigp.kernels import RBF, White

NOISE = 0.3
RNG = np.random.default_rng(0)
DISTINCT = np.column_stack([RNG.normal(size=20), np.arange(20) % 4])  # a feature and a group
X, Y = np.concatenate([DISTINCT, DISTINCT[:5]]), RNG.normal(size=25)
# A training input, a new input in a known group, and one in a new group.
NEW = np.array([X[0], [0.25, 1], [0.25, 9]])


def regression(gp, X, y=None):
    f = gp.prior("f", X)
    with numpyro.plate("item", len(X)):
        numpyro.sample("y", dist.Normal(f, NOISE), obs=y)


def fitted(dims, inducing):
    kernel = RBF(1.0, 0.8, active_dims=[0]) + White(0.5, active_dims=dims)
    gp = ag.GP(kernel, 0.0, inducing)
    return ag.fit(lambda X, y=None: regression(gp, X, y), X, y=Y, method=ag.EP(tol=1e-9))


def covariance(A, B, dims):
    equal = (A[:, None, dims] == B[:, dims]).all(axis=2)
    return rbf(A[:, :1], B[:, :1], 1.0, 0.8) + 0.5 * equal


def assert_posterior(fit, training, cross):
    """Given the prior covariances of the training items, and between the new ones and them."""
    marginal = training + NOISE**2 * np.eye(len(X))
    gain = np.linalg.solve(marginal, cross.T).T
    mean, variance = fit.latent("f", NEW)
    assert_allclose(mean, gain @ Y, atol=1e-5)
    assert_allclose(variance, 1.5 - np.sum(gain * cross, axis=1), atol=1e-5)
    assert_allclose(fit.log_evidence, multivariate_normal(cov=marginal).logpdf(Y), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("inducing", [None, "auto"])
@pytest.mark.parametrize("dims", [[0, 1], [1]], ids=["each input", "each group"])
def test_a_dense_fit_has_the_closed_form(dims, inducing):
    assert_posterior(fitted(dims, inducing), covariance(X, X, dims), covariance(NEW, X, dims))


@pytest.mark.parametrize("dims", [[0, 1], [1]], ids=["each input", "each group"])
def test_a_sparse_fit_shares_values_only_through_its_inducing_inputs(dims):
    Z = np.column_stack([np.linspace(-2, 2, 6), np.arange(6) % 3])  # without group 3
    projection = np.linalg.solve(covariance(Z, Z, dims), covariance(Z, X, dims))
    training = covariance(X, Z, dims) @ projection
    np.fill_diagonal(training, 1.5)
    assert_posterior(fitted(dims, Z), training, covariance(NEW, Z, dims) @ projection)


def test_equality_is_exact():
    ids = np.array([[1e15], [1e15 + 1], [0.0], [-0.0]])
    with jax.enable_x64(True):
        assert_array_equal(White(2.0)(ids, ids), 2 * (ids == ids.T))
        assert_array_equal(jax.grad(lambda v: White(v)(ids, ids).sum())(2.0), 6)
