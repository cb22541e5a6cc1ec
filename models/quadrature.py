"""Gaussian expectations of likelihoods, by quadrature that adapts to each item.

The rule is the trapezoid rule after the change of variable z = centre + width · sinh(t). Its
nodes are dense near the centre and still reach across the whole Gaussian. The centre and the
width move to wherever the integrand bends most, be that a narrow peak or a sharp edge.
"""

import math
from collections.abc import Callable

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

    centre, width = _locate(lambda z: lax.stop_gradient(evaluate(z)) - z * z / 2, origin, nodes)
    z, spacing = _grid(centre, width, nodes)
    standardised = (origin - mean + unit * z) / scale
    log_weights = jnp.log(spacing) - standardised**2 / 2
    total = jax.nn.logsumexp(evaluate(z) + log_weights, axis=0)
    return total + jnp.log(unit / scale) - math.log(2 * math.pi) / 2


def _grid(centre: Array, width: Array, nodes: int) -> tuple[Array, Array]:
    """Nodes and their spacings, both [nodes, N], in standard deviations of the Gaussian."""
    first = jnp.arcsinh((2 * jnp.minimum(centre, 0) - _REACH - centre) / width)
    last = jnp.arcsinh((2 * jnp.maximum(centre, 0) + _REACH - centre) / width)
    step = (last - first) / (nodes - 1)
    rising = jnp.exp(first + step * jnp.arange(nodes).reshape(-1, *[1] * centre.ndim))
    return centre + width * (rising - 1 / rising) / 2, step * width * (rising + 1 / rising) / 2


def _locate(
    log_integrand: Callable[[Array], Array], like: Array, nodes: int
) -> tuple[Array, Array]:
    """The mean and the spread of the integrand's squared second derivative."""
    type State = tuple[Array, Array, Array, int]

    def zoom(state: State) -> State:
        centre, width, settled, rounds = state
        z, spacing = _grid(centre, width, max(nodes // 2, 28))
        height = log_integrand(z)
        slope = jnp.diff(jnp.exp(height - height.max(axis=0)), axis=0) / jnp.diff(z, axis=0)
        bend = jnp.diff(slope, axis=0) ** 2 / spacing[1:-1]
        bend /= bend.sum(axis=0)
        new_centre = jnp.sum(bend * z[1:-1], axis=0)
        new_width = jnp.sqrt(jnp.sum(bend * (z[1:-1] - new_centre) ** 2, axis=0))
        keep = settled | ~(new_width > 0)  # an item's result must not depend on the others
        close = (jnp.abs(new_centre - centre) < width) & (new_width > 0.7 * width)
        centre, width = jnp.where(keep, centre, new_centre), jnp.where(keep, width, new_width)
        return centre, width, keep | close, rounds + 1

    start = (jnp.zeros_like(like), jnp.ones_like(like), jnp.zeros_like(like, dtype=bool), 0)
    centre, width, _, _ = lax.while_loop(lambda s: ~s[2].all() & (s[3] < _MOST_ROUNDS), zoom, start)
    return centre, width
