import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from sklearn.gaussian_process import kernels as sk

import ambigp as ag
from ambigp.models.kernels import RBF, Constant, Linear, Matern32, Matern52

SCALES = np.array([0.5, 2.0, 1.0])
X, Z = np.random.default_rng(0).normal(size=(2, 7, 3))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF(2.0, 1.5), 2.0 * sk.RBF(1.5)),
        (RBF(2.0, SCALES), 2.0 * sk.RBF(SCALES)),
        (Matern32(0.5, 1.5), 0.5 * sk.Matern(1.5, nu=1.5)),
        (Matern52(0.5, SCALES), 0.5 * sk.Matern(SCALES, nu=2.5)),
        (Linear(3.0) + Constant(0.2), 3.0 * sk.DotProduct(0) + 0.2),
        (2 * RBF(1.0, 1.0) * Linear(1.0) + 1, 2 * sk.RBF(1.0) * sk.DotProduct(0) + 1),
    ],
)
def test_matches_scikit_learn(ours, theirs):
    with jax.enable_x64(True):
        np.testing.assert_allclose(ours(X, Z), theirs(X, Z), atol=1e-12)
        np.testing.assert_allclose(ours(X, X), theirs(X), atol=1e-12)
        np.testing.assert_allclose(ours.diagonal(X), theirs.diag(X), atol=1e-12)


def test_tiny_lengthscale_gives_the_identity():
    with jax.enable_x64(True):
        np.testing.assert_array_equal(RBF(1.0, 1e-12)(X + 1e3, X + 1e3), np.eye(len(X)))


def test_matern_gradient_is_finite_where_points_coincide():
    assert np.isfinite(jax.grad(lambda Z: Matern32(1.0, 1.0)(X, Z).sum())(X)).all()


def test_each_form_of_hyperparameter_makes_its_own_kind_of_site():
    kernel = RBF(dist.LogNormal(), per_feature=True) + Matern32(2.0, ag.Learn(3.0))
    sites = handlers.trace(handlers.seed(kernel.declare, 0)).get_trace("f", X)
    assert {name: site["type"] for name, site in sites.items()} == {
        "f_0_variance": "sample",
        "f_0_lengthscale": "param",
        "f_1_lengthscale": "param",
    }
    assert sites["f_0_lengthscale"]["value"].shape == (3,)
    assert sites["f_1_lengthscale"]["value"] == 3.0


@pytest.mark.parametrize("bad", [0.0, -1.0, np.nan, ag.Learn(-1.0), dist.Normal(), "1"])
def test_refuses_an_impossible_lengthscale(bad):
    with pytest.raises((ValueError, TypeError), match="lengthscale must be"):
        RBF(lengthscale=bad)


def test_refuses_lengthscales_for_other_features():
    with pytest.raises(ValueError, match=r"one per feature would have shape \(3,\)"):
        RBF(1.0, np.ones(2)).declare("f", X)
