import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from sklearn.gaussian_process import kernels as sk

import ambigp as ag
from ambigp.models.kernels import (
    RBF,
    Constant,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    White,
)

SCALES = np.array([0.5, 2.0, 1.0])
X, Z = np.random.default_rng(0).normal(size=(2, 7, 3))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF(2.0, 1.5), 2.0 * sk.RBF(1.5)),
        (RBF(2.0, SCALES), 2.0 * sk.RBF(SCALES)),
        (Matern12(0.5, 1.5), 0.5 * sk.Matern(1.5, nu=0.5)),
        (Matern12(0.5, SCALES), 0.5 * sk.Matern(SCALES, nu=0.5)),
        (RationalQuadratic(2.0, 1.5, 0.3), 2.0 * sk.RationalQuadratic(1.5, 0.3)),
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda v, scale: Matern12(v, scale), 2.0 * sk.Matern(1.5, nu=0.5)),
        (lambda v, *scales: Matern12(v, jnp.stack(scales)), 2.0 * sk.Matern(SCALES, nu=0.5)),
        (lambda v, a, scale: RationalQuadratic(v, scale, a), 2.0 * sk.RationalQuadratic(1.5, 0.3)),
        (Periodic, 2.0 * sk.ExpSineSquared(0.7, 1.3)),
    ],
)
def test_gradients_in_the_parameters_match_scikit_learn(ours, theirs):
    inputs = np.concatenate([X, X[:2]])[:, : 1 if ours is Periodic else 3]  # two are repeats
    with jax.enable_x64(True):

        def covariance(theta):
            return ours(*jnp.exp(theta))(inputs, inputs)

        values, gradients = theirs(inputs, eval_gradient=True)
        np.testing.assert_allclose(covariance(theirs.theta), values, atol=1e-12)
        np.testing.assert_allclose(jax.jacrev(covariance)(theirs.theta), gradients, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [
        *(Matern12(1.0, SCALES), Matern32(1.0, 1.0), RationalQuadratic(1.0, 1.0, 0.5)),
        *(Periodic(1.0, 1.0, 2.0), White(1.0)),
    ],
    ids=repr,
)
def test_gradient_in_the_inputs_is_zero_where_points_coincide(kernel, x64):
    with jax.enable_x64(x64):
        np.testing.assert_array_equal(jax.grad(lambda Z: jnp.trace(kernel(X, Z)))(X), 0)


@pytest.mark.parametrize(("x64", "atol"), [(False, 1e-6), (True, 1e-12)])
def test_matern12_has_its_closed_form_gradient_in_the_inputs(x64, atol):
    steps = (X[:, None] - Z) / SCALES
    r = np.linalg.norm(steps, axis=2, keepdims=True)
    with jax.enable_x64(x64):
        found = jax.grad(lambda Z: Matern12(1.0, SCALES)(X, Z).sum())(Z)
    np.testing.assert_allclose(found, np.sum(np.exp(-r) * steps / (r * SCALES), axis=0), atol=atol)


def test_matern12_is_accurate_for_near_points_in_single_precision():
    x = np.random.default_rng(0).normal(size=(500, 1)).astype(np.float32)
    np.testing.assert_allclose(Matern12(1.0, 0.1)(x, x), np.exp(-abs(x - x.T) / 0.1), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("lengthscale", "period"), [(0.7, 1.3), (SCALES, SCALES[::-1])])
def test_periodic_sums_over_dimensions_and_is_positive_definite(lengthscale, period):
    kernel, many = Periodic(2.0, lengthscale, period), np.random.default_rng(1).normal(size=(60, 3))

    def closed_form(Z):
        sines = jnp.sin(np.pi * (X[:, None] - Z) / period) / lengthscale
        return 2 * jnp.exp(-2 * jnp.sum(sines**2, axis=2))

    with jax.enable_x64(True):
        np.testing.assert_allclose(kernel(X, Z), closed_form(Z), atol=1e-12)
        found, expected = jax.jacrev(lambda Z: kernel(X, Z))(Z), jax.jacrev(closed_form)(Z)
        np.testing.assert_allclose(found, expected, atol=1e-12)
        np.testing.assert_allclose(kernel.diagonal(X), np.diag(kernel(X, X)), atol=1e-12)
        assert np.linalg.eigvalsh(kernel(many, many)).min() > 0


def test_periodic_starts_from_a_period_in_the_units_of_the_inputs():
    near, far, flat = (Periodic().declare("f", inputs) for inputs in (X, 50 * X + 9, 0 * X))
    np.testing.assert_allclose(far.period, 50 * near.period)
    assert far.lengthscale == near.lengthscale
    assert flat.period == 1


@pytest.mark.slow
def test_a_period_is_learned_and_the_new_kernels_are_saved(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, size=(60, 1))
    small = Matern12(0.01, 1.0) + RationalQuadratic(0.01, 1.0, 2.0) + White(0.01)
    model = ag.GPC(ag.GP(Periodic(9.0, 1.0, ag.Learn(4.2)) + small, mean=0.0))
    fit = ag.fit(model, x, y=np.sin(2 * np.pi * x[:, 0] / 4) > 0)
    assert fit.hyperparameters["f_0_period"] == pytest.approx(4, abs=0.05)
    ag.save(fit, tmp_path / "m")
    again = ag.load(tmp_path / "m")
    assert repr(again.model) == repr(model.replace(num_classes=2))
    np.testing.assert_array_equal(again.predict_proba(x + 1), fit.predict_proba(x + 1))


@pytest.mark.parametrize(
    ("kind", "parameter"), [(RationalQuadratic, "alpha"), (Periodic, "period"), (White, "variance")]
)
def test_refuses_a_parameter_that_is_negative_or_of_the_wrong_shape(kind, parameter):
    with pytest.raises(ValueError, match=f"{parameter} must be positive"):
        kind(**{parameter: -1.0})
    with pytest.raises(ValueError, match=rf"f's {parameter} .* shape \(2,\)"):
        kind(**{parameter: np.ones(2)}).declare("f", X)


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


@pytest.mark.parametrize("kernel", [ag.kernels.RBF(1.0, 1.0), ag.kernels.Linear(1.0)])
def test_single_precision_products_do_not_fall_to_tf32(kernel):
    X = np.ones((4, 3), np.float32)
    program = jax.jit(kernel.__call__).lower(X, X).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
