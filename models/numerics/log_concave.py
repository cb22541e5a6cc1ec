"""Gaussian expectations of log-concave likelihoods over an interval, item by item.

The integrand has one peak, and falls away from it at least as fast as the Gaussian does. Newton's
method finds the peak, and then the point on each side where the integrand has become negligible.
A Gauss-Legendre rule covers each side. Its nodes crowd towards both ends, which is where a sharp
likelihood has its edges.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial.legendre import leggauss

_NEGLIGIBLE = 18.0  # nats below the peak
_NODES, _WEIGHTS = leggauss(16)
_MOST_STEPS = 60

type Elementwise = Callable[[Array], Array]


def log_truncated_expectation(
    log_function: Elementwise, mean: Array, variance: Array, low: Array, high: Array
) -> Array:
    """log ∫ N(x | mean, variance) exp(log_function(x)) dx from `low` to `high`, as [N].

    Args:
        log_function: Maps [N, Q] to [N, Q] elementwise. It must be concave and finite.
        mean, variance, low, high: Each [N], and finite.
    """
    mean, variance, low, high = (x[:, None] for x in (mean, variance, low, high))

    def log_integrand(x: Array) -> Array:
        return log_function(x) - (x - mean) ** 2 / (2 * variance)

    start, spread, *limits = lax.stop_gradient((mean, variance, low, high))
    peak = jnp.clip(_peak(log_integrand, start, spread), *limits)
    # Only a limit that cuts the integrand off moves the nodes, as far as autodiff can see.
    ends = _ends(log_integrand, peak, spread)
    first = jnp.where(ends[:, :1] < low, low, ends[:, :1])
    last = jnp.where(ends[:, 1:] > high, high, ends[:, 1:])
    sides = jnp.concatenate([first, last], axis=1)[..., None] - peak[..., None]
    x = (peak[..., None] + sides * (1 + _NODES) / 2).reshape(len(peak), -1)
    weights = (sides * np.outer([-0.5, 0.5], _WEIGHTS)).reshape(x.shape)
    values = log_integrand(x)
    top = lax.stop_gradient(values.max(axis=1))
    total = jnp.sum(weights * jnp.exp(values - top[:, None]), axis=1)
    return top + jnp.log(total) - jnp.log(2 * math.pi * variance[:, 0]) / 2


def _with_slope(function: Elementwise, x: Array) -> tuple[Array, Array]:
    found: tuple[Array, Array] = jax.jvp(function, (x,), (jnp.ones_like(x),))
    return found


def _peak(log_integrand: Elementwise, mean: Array, variance: Array) -> Array:
    """The mode [N, 1], by Newton's steps, or by bisection where one would leave its bracket."""
    type State = tuple[Array, Array, Array, Array, int]

    def step(state: State) -> State:
        x, low, high, _, steps = state
        slope, curvature = lax.stop_gradient(
            _with_slope(lambda x: _with_slope(log_integrand, x)[1], x)
        )
        furthest = x + slope * variance  # the Gaussian alone would undo the slope by there
        low = jnp.maximum(low, jnp.minimum(x, furthest))
        high = jnp.minimum(high, jnp.maximum(x, furthest))
        precision = jnp.maximum(-curvature, 1 / variance)
        newton = x + slope / precision
        x = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        return x, low, high, jnp.any(slope**2 > 1e-2 * precision), steps + 1

    far = jnp.full_like(mean, jnp.inf)
    start = mean, -far, far, jnp.array(True), 0
    return lax.while_loop(lambda s: s[3] & (s[4] < _MOST_STEPS), step, start)[0]


def _ends(log_integrand: Elementwise, peak: Array, variance: Array) -> Array:
    """Where the integrand becomes negligible, [N, 2]. Newton's steps come there from outside."""
    type State = tuple[Array, Array, int]
    floor = lax.stop_gradient(log_integrand(peak)) - _NEGLIGIBLE

    def step(state: State) -> State:
        x, _, steps = state
        value, slope = lax.stop_gradient(_with_slope(log_integrand, x))
        x -= jnp.where(value < floor, (value - floor) / slope, 0.0)
        return x, jnp.any(value < floor - _NEGLIGIBLE), steps + 1

    start = peak + jnp.sqrt(2 * _NEGLIGIBLE * variance) * np.array([-1, 1]), jnp.array(True), 0
    return lax.while_loop(lambda s: s[1] & (s[2] < _MOST_STEPS), step, start)[0]
