"""log Φ, in a form that compiles and runs faster than JAX's, since EP spends much of its time here.

For a ≥ 0, Mills' ratio R(a) = Φ(-a) / φ(a) is smooth, and gives both tails:

    log Φ(-a) = log R(a) + log φ(a),    log Φ(a) = log(1 - R(a) φ(a)).

As in [1], (1 + a) R(a) is interpolated by one Chebyshev polynomial in q = (a - k) / (a + k), which
maps all a ≥ 0 into [-1, 1). Here k = 5, and degree 20 reaches rounding error. The derivatives are
closed forms: with s = φ(x) / Φ(x), the first is s and the second is -s (x + s).

References:
    [1] Shepherd and Laframboise. Chebyshev approximation of (1 + 2x) exp(x²) erfc x in 0 ≤ x < ∞.
        Mathematics of Computation 36(153), 1981.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from scipy.special import erfcx

_PIVOT = 5.0  # k above
_SQRT_2PI = math.sqrt(2 * math.pi)


def _scaled_mills_ratio(q: NDArray[np.float64]) -> NDArray[np.float64]:
    """(1 + a) R(a), as a function of q."""
    a = _PIVOT * (1 + q) / (1 - q)
    return np.asarray((1 + a) * erfcx(a / math.sqrt(2)) * _SQRT_2PI / 2)


_COEFFICIENTS = np.flip(
    chebyshev.cheb2poly(chebyshev.chebinterpolate(_scaled_mills_ratio, 20))
).tolist()


def log_ndtr(x: ArrayLike) -> Array:
    """log Φ(x), to within about 1e-14 times the larger of 1 and its size."""
    value: Array = _value_and_slope(jnp.asarray(x, float))[0]
    return value


@jax.custom_jvp
@jax.jit
def _value_and_slope(x: Array) -> tuple[Array, Array]:
    """log Φ(x), and its derivative φ(x) / Φ(x)."""
    a = jnp.abs(x)
    q, polynomial = 1 - 2 * _PIVOT / (a + _PIVOT), jnp.zeros_like(a)
    for coefficient in _COEFFICIENTS:  # Horner's rule
        polynomial = polynomial * q + coefficient
    # Φ(-a) is the product of these two.
    tail, gaussian = polynomial / (_SQRT_2PI * (1 + a)), jnp.exp(-a * a / 2)
    mass = jnp.where(x > 0, 1 - tail * gaussian, tail)  # Φ(x), over `gaussian` where x ≤ 0
    value = jnp.log(mass) - jnp.where(x > 0, 0, a * a / 2)
    return value, jnp.where(x > 0, gaussian, 1) / (_SQRT_2PI * mass)


@_value_and_slope.defjvp
def _derivatives(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (x,), (dx,) = primals, tangents
    value, slope = _value_and_slope(x)
    return (value, slope), (slope * dx, -slope * (x + slope) * dx)
