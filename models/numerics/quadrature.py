"""Gaussian expectations of likelihoods: by quadrature, or by quasi-random points.

In one dimension, `log_expectation` adapts a rule to each item. It is the trapezoid rule, whose
error falls exponentially for smooth integrands that decay [1], after the change of variable
z = centre + width · sinh(t). With t_j a step h apart,

    E L(mean + sd · z) ≈ Σ_j h · width · cosh(t_j) · φ(z_j) · L(mean + sd · z_j).

The nodes are dense near the centre and still reach across the whole Gaussian. The centre and the
width move to where the integrand's curvature is greatest, be that a narrow peak or a sharp edge.

In many dimensions, callers average over the fixed `normal_points`.

References:
    [1] Trefethen and Weideman. The exponentially convergent trapezoidal rule. SIAM Review 56(3),
        2014.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from ambigp.arrays import Floats

DRAWS = 512
"""The number of quasi-random points behind expectations that have no closed form."""

_REACH = 9.0  # standard deviations, beyond which a Gaussian is negligible
_MOST_ROUNDS = 30


def log_expectation(
    log_function: Callable[[Array], Array],
    mean: Array,
    variance: Array,
    nodes: int = 64,
    *,
    adapt: bool = True,
) -> Array:
    """log E exp(log_function(x)) for x ~ N(mean, variance), item by item.

    The nodes are constants to autodiff. So derivatives of any order in `mean` and `variance`
    are moments of the tilted distribution, and `log_function` need not be smooth in x.

    Args:
        log_function: Maps [N] to [N] elementwise. NaN counts as a likelihood of zero.
        mean: Each item's mean, [N].
        variance: Each item's variance, [N].
        nodes: The number of nodes in the final rule.
        adapt: If False, use a Gauss-Hermite rule. That is many times cheaper, but right only where
            `log_function` is smooth on the scale of the Gaussian, which the caller must check.
    """
    scale = jnp.sqrt(jnp.maximum(variance, 1e-12))
    # The nodes are x = origin + unit · z. They follow the Gaussian, but carry no derivatives.
    origin, unit = lax.stop_gradient(mean), lax.stop_gradient(scale)

    def log_likelihood_at(z: Array) -> Array:
        values = jax.vmap(log_function)(origin + unit * z)
        return jnp.where(jnp.isnan(values), -jnp.inf, values)

    if adapt:
        span = _locate(lambda z: lax.stop_gradient(log_likelihood_at(z)) - z * z / 2, origin, nodes)
        z, spacing = _grid(span, nodes)
    else:
        points, weights = hermegauss(nodes)
        z, spacing = (jnp.asarray(x[:, None]) for x in (points, weights * np.exp(points**2 / 2)))
    # This equals z, but passes derivatives to `mean` and `variance`.
    standardised = (origin - mean + unit * z) / scale
    log_weights = jnp.log(spacing) - standardised**2 / 2
    log_total = jax.nn.logsumexp(log_likelihood_at(z) + log_weights, axis=0)
    return log_total + jnp.log(unit / scale) - math.log(2 * math.pi) / 2


@functools.cache
def normal_points(dimensions: int) -> Floats:
    """Evenly spread points [DRAWS, dimensions] that stand in for standard normal draws.

    Half are a scrambled Sobol sequence with a fixed seed, passed through Φ⁻¹. The other half are
    their negatives, so that the mean is zero. The array is cached, and must not be changed.
    """
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimensions, rng=0).random(DRAWS // 2))
    return np.concatenate([half, -half])


class _Span(NamedTuple):
    """Where a rule's nodes go, in standard deviations from the Gaussian's mean.

    Attributes:
        centre, width: [N], those of the change of variable z = centre + width · sinh(t).
        low, high: [N], the first and the last node.
    """

    centre: Array
    width: Array
    low: Array
    high: Array


def _grid(span: _Span, nodes: int) -> tuple[Array, Array]:
    """The nodes z_j, and their spacings h · width · cosh(t_j), both [nodes, N]."""
    centre, width, low, high = span
    first, last = jnp.arcsinh((low - centre) / width), jnp.arcsinh((high - centre) / width)
    step = (last - first) / (nodes - 1)
    exp_t = jnp.exp(first + step * jnp.arange(nodes).reshape(-1, *[1] * centre.ndim))
    return centre + width * (exp_t - 1 / exp_t) / 2, step * width * (exp_t + 1 / exp_t) / 2


def _locate(log_integrand: Callable[[Array], Array], template: Array, nodes: int) -> _Span:
    """Find where the nodes should go, by laying a coarse rule and refitting it until it settles.

    The centre and the width are the mean and the standard deviation of z under weights that follow
    the integrand's squared curvature. `low` and `high` enclose nearly all of its mass.

    Args:
        log_integrand: Maps values of z [Q, N] to [Q, N].
        template: [N], of which only the shape and the dtype are used.
        nodes: The number in the final rule. The coarse one has half as many, but at least 28.
    """
    type State = tuple[_Span, Array, int]

    def unfinished(state: State) -> Array:
        _, settled, rounds = state
        return ~settled.all() & (rounds < _MOST_ROUNDS)

    def zoom(state: State) -> State:
        span, settled, rounds = state

        # 1. Evaluate the integrand on a rule that covers both the Gaussian and the centre.
        low, high = 2 * jnp.minimum(span.centre, 0), 2 * jnp.maximum(span.centre, 0)
        z, spacing = _grid(span._replace(low=low - _REACH, high=high + _REACH), max(nodes // 2, 28))
        log_value = log_integrand(z)
        log_value -= log_value.max(axis=0)

        # 2. Move the centre and the width to where it bends.
        slope = jnp.diff(jnp.exp(log_value), axis=0) / jnp.diff(z, axis=0)
        curvature = jnp.diff(slope, axis=0) ** 2 / spacing[1:-1]
        curvature /= curvature.sum(axis=0)
        centre = jnp.sum(curvature * z[1:-1], axis=0)
        width = jnp.sqrt(
            jnp.sum(curvature * ((z[1:-1] - centre) ** 2 + spacing[1:-1] ** 2 / 16), axis=0)
        )

        # 3. End the rule just beyond the last nodes that matter.
        matters = log_value > -(_REACH**2) / 2
        low = jnp.min(jnp.where(matters, z - 1.5 * spacing, jnp.inf), axis=0)
        high = jnp.max(jnp.where(matters, z + 1.5 * spacing, -jnp.inf), axis=0)
        refitted = _Span(centre, width, jnp.maximum(low, z[0]), jnp.minimum(high, z[-1]))

        # 4. An item that has settled keeps its span, so its result does not depend on the others.
        keep = settled | ~(width > 0)
        is_close = (jnp.abs(centre - span.centre) < span.width) & (width > 0.7 * span.width)
        span = jax.tree.map(lambda old, new: jnp.where(keep, old, new), span, refitted)
        return span, keep | is_close, rounds + 1

    zero = jnp.zeros_like(template)
    start = (_Span(zero, zero + 1, zero - _REACH, zero + _REACH), zero > 0, 0)
    return lax.while_loop(unfinished, zoom, start)[0]
