"""log Φ, in a form that compiles and runs faster than JAX's, since EP spends much of its time here.

Mills' ratio R(a) = Φ(-a) / φ(a) is smooth, and (1 + a) R(a) is one polynomial in
(a - k) / (a + k), to rounding error, for all a ≥ 0. The value and the slope both follow from it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy.special import erfcx

_PIVOT = 5.0
_ROOT = math.sqrt(2 * math.pi)


def _scaled_mills_ratio(q: Any) -> Any:
    a = _PIVOT * (1 + q) / (1 - q)
    return (1 + a) * erfcx(a / math.sqrt(2)) * _ROOT / 2


_POWERS = np.flip(chebyshev.cheb2poly(chebyshev.chebinterpolate(_scaled_mills_ratio, 20))).tolist()


def log_ndtr(x: Any) -> Array:
    """log Φ(x), to within about 1e-14 times the larger of 1 and its size."""
    value: Array = _value_and_slope(jnp.asarray(x, float))[0]
    return value


@jax.custom_jvp
@jax.jit
def _value_and_slope(x: Array) -> tuple[Array, Array]:
    a = jnp.abs(x)
    q, total = 1 - 2 * _PIVOT / (a + _PIVOT), jnp.zeros_like(a)
    for coefficient in _POWERS:
        total = total * q + coefficient
    tail, gaussian = total / (_ROOT * (1 + a)), jnp.exp(-a * a / 2)
    mass = jnp.where(x > 0, 1 - tail * gaussian, tail)  # Φ(x), over `gaussian` where x ≤ 0
    value = jnp.log(mass) - jnp.where(x > 0, 0, a * a / 2)
    return value, jnp.where(x > 0, gaussian, 1) / (_ROOT * mass)


@_value_and_slope.defjvp
def _derivatives(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    (x,), (dx,) = primals, tangents
    value, slope = _value_and_slope(x)
    return (value, slope), (slope * dx, -slope * (x + slope) * dx)
