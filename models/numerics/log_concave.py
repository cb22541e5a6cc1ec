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
        mean, variance: Each item's Gaussian, both [N].
        low, high: Each item's limits of integration, both [N] and finite.
    """
    mean, variance, low, high = (x[:, None] for x in (mean, variance, low, high))

    def log_integrand(x: Array) -> Array:
        return log_function(x) - (x - mean) ** 2 / (2 * variance)

    # 1. Find the peak, and how far the integrand reaches on each side.
    fixed_mean, fixed_variance, *limits = lax.stop_gradient((mean, variance, low, high))
    peak = jnp.clip(_peak(log_integrand, fixed_mean, fixed_variance), *limits)
    # Only a limit that cuts the integrand off moves the nodes, as far as autodiff can see.
    ends = _ends(log_integrand, peak, fixed_variance)
    left_end = jnp.where(ends[:, :1] < low, low, ends[:, :1])
    right_end = jnp.where(ends[:, 1:] > high, high, ends[:, 1:])

    # 2. Lay a rule from the peak to each end. The left side's length is negative, hence the -0.5.
    side_lengths = jnp.concatenate([left_end, right_end], axis=1)[..., None] - peak[..., None]
    x = (peak[..., None] + side_lengths * (1 + _NODES) / 2).reshape(len(peak), -1)
    weights = (side_lengths * np.outer([-0.5, 0.5], _WEIGHTS)).reshape(x.shape)

    # 3. Sum, with the largest term factored out so that nothing underflows.
    log_values = log_integrand(x)
    log_largest = lax.stop_gradient(log_values.max(axis=1))
    total = jnp.sum(weights * jnp.exp(log_values - log_largest[:, None]), axis=1)
    return log_largest + jnp.log(total) - jnp.log(2 * math.pi * variance[:, 0]) / 2


def _with_slope(function: Elementwise, x: Array) -> tuple[Array, Array]:
    """The values of an elementwise `function` at `x`, and its derivatives there."""
    value_and_slope: tuple[Array, Array] = jax.jvp(function, (x,), (jnp.ones_like(x),))
    return value_and_slope


def _peak(log_integrand: Elementwise, mean: Array, variance: Array) -> Array:
    """The integrand's mode [N, 1], searched for from the Gaussian's `mean`.

    Each step narrows a bracket around the mode. It then takes Newton's step, or bisects the bracket
    if that step would leave it.
    """
    type State = tuple[Array, Array, Array, Array, int]

    def unfinished(state: State) -> Array:
        *_, is_moving, steps = state
        return is_moving & (steps < _MOST_STEPS)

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

    infinity = jnp.full_like(mean, jnp.inf)
    start = mean, -infinity, infinity, jnp.array(True), 0
    return lax.while_loop(unfinished, step, start)[0]


def _ends(log_integrand: Elementwise, peak: Array, variance: Array) -> Array:
    """The points [N, 2] left and right of the `peak` at which the integrand is negligible.

    The search starts as far out as the Gaussian alone would need. The log of the integrand is
    concave, so Newton's steps then move inwards without overshooting.
    """
    type State = tuple[Array, Array, int]
    floor = lax.stop_gradient(log_integrand(peak)) - _NEGLIGIBLE

    def unfinished(state: State) -> Array:
        _, is_far_out, steps = state
        return is_far_out & (steps < _MOST_STEPS)

    def step(state: State) -> State:
        x, _, steps = state
        value, slope = lax.stop_gradient(_with_slope(log_integrand, x))
        x -= jnp.where(value < floor, (value - floor) / slope, 0.0)
        return x, jnp.any(value < floor - _NEGLIGIBLE), steps + 1

    start = peak + jnp.sqrt(2 * _NEGLIGIBLE * variance) * np.array([-1, 1]), jnp.array(True), 0
    return lax.while_loop(unfinished, step, start)[0]
