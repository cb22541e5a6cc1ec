"""Gaussian expectations of likelihoods, by quadrature that adapts to each item.

The rule is the trapezoid rule after the change of variable z = centre + width · sinh(t). Its
nodes are dense near the centre and still reach across the whole Gaussian. The centre and the
width move to wherever the integrand bends most, be that a narrow peak or a sharp edge.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_REACH = 9.0  # standard deviations
_MOST_ROUNDS = 30


def log_expectation(
    log_function: Callable[[Array], Array], mean: Array, variance: Array, nodes: int = 64
) -> Array:
    """log E exp(log_function(x)) for x ~ N(mean, variance), item by item.

    The nodes are constants to autodiff. So derivatives of any order in `mean` and `variance`
    are moments of the tilted distribution, and `log_function` need not be smooth in x.

    Args:
        log_function: Maps [N] to [N] elementwise. NaN counts as a likelihood of zero.
        mean: [N].
        variance: [N].
        nodes: The number of nodes in the final rule.
    """
    scale = jnp.sqrt(jnp.maximum(variance, 1e-12))
    origin, unit = lax.stop_gradient(mean), lax.stop_gradient(scale)

    def evaluate(z: Array) -> Array:
        values = jax.vmap(log_function)(origin + unit * z)
        return jnp.where(jnp.isnan(values), -jnp.inf, values)

    span = _locate(lambda z: lax.stop_gradient(evaluate(z)) - z * z / 2, origin, nodes)
    z, spacing = _grid(span, nodes)
    standardised = (origin - mean + unit * z) / scale
    log_weights = jnp.log(spacing) - standardised**2 / 2
    total = jax.nn.logsumexp(evaluate(z) + log_weights, axis=0)
    return total + jnp.log(unit / scale) - math.log(2 * math.pi) / 2


class _Span(NamedTuple):
    """Where a rule's nodes go, in standard deviations of the Gaussian; each [N]."""

    centre: Array
    width: Array
    low: Array
    high: Array


def _grid(span: _Span, nodes: int) -> tuple[Array, Array]:
    """Nodes and their spacings, both [nodes, N]."""
    centre, width, low, high = span
    first, last = jnp.arcsinh((low - centre) / width), jnp.arcsinh((high - centre) / width)
    step = (last - first) / (nodes - 1)
    rising = jnp.exp(first + step * jnp.arange(nodes).reshape(-1, *[1] * centre.ndim))
    return centre + width * (rising - 1 / rising) / 2, step * width * (rising + 1 / rising) / 2


def _locate(log_integrand: Callable[[Array], Array], like: Array, nodes: int) -> _Span:
    """The mean and spread of the integrand's squared second derivative, and its mass's range."""
    type State = tuple[_Span, Array, int]

    def zoom(state: State) -> State:
        span, settled, rounds = state
        low, high = 2 * jnp.minimum(span.centre, 0), 2 * jnp.maximum(span.centre, 0)
        z, spacing = _grid(span._replace(low=low - _REACH, high=high + _REACH), max(nodes // 2, 28))
        height = log_integrand(z)
        height -= height.max(axis=0)
        slope = jnp.diff(jnp.exp(height), axis=0) / jnp.diff(z, axis=0)
        bend = jnp.diff(slope, axis=0) ** 2 / spacing[1:-1]
        bend /= bend.sum(axis=0)
        centre = jnp.sum(bend * z[1:-1], axis=0)
        width = jnp.sqrt(
            jnp.sum(bend * ((z[1:-1] - centre) ** 2 + spacing[1:-1] ** 2 / 16), axis=0)
        )
        matters = height > -(_REACH**2) / 2
        low = jnp.min(jnp.where(matters, z - 1.5 * spacing, jnp.inf), axis=0)
        high = jnp.max(jnp.where(matters, z + 1.5 * spacing, -jnp.inf), axis=0)
        found = _Span(centre, width, jnp.maximum(low, z[0]), jnp.minimum(high, z[-1]))
        keep = settled | ~(width > 0)  # an item's result must not depend on the others
        close = (jnp.abs(centre - span.centre) < span.width) & (width > 0.7 * span.width)
        span = jax.tree.map(lambda old, new: jnp.where(keep, old, new), span, found)
        return span, keep | close, rounds + 1

    zero = jnp.zeros_like(like)
    start = (_Span(zero, zero + 1, zero - _REACH, zero + _REACH), zero > 0, 0)
    return lax.while_loop(lambda s: ~s[1].all() & (s[2] < _MOST_ROUNDS), zoom, start)[0]
