import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from ambigp.models.numerics.normal_cdf import log_ndtr


@jax.enable_x64(True)
def test_values_match_scipy_far_into_both_tails():
    x = np.concatenate([np.linspace(-40, 40, 4001), -np.logspace(2, 100, 50), [-np.inf, np.inf]])
    assert_allclose(log_ndtr(x), special.log_ndtr(x), rtol=1e-14, atol=1e-14)


@jax.enable_x64(True)
def test_derivatives_match_their_closed_forms():
    x = np.concatenate([np.linspace(-20, 20, 401), [-1000.0]])
    slope = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    assert_allclose(jax.vmap(jax.grad(log_ndtr))(x), slope, rtol=1e-12)
    assert_allclose(jax.vmap(jax.grad(jax.grad(log_ndtr)))(x), -slope * (x + slope), rtol=1e-7)


def test_single_precision():
    x = np.linspace(-30, 30, 601, dtype=np.float32)
    assert_allclose(log_ndtr(x), special.log_ndtr(x.astype(float)), rtol=1e-6, atol=1e-6)
