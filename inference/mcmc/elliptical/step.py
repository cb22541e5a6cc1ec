"""One elliptical slice transition, free of NumPyro."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Ellipse(NamedTuple):
    """The curve `position · cos θ + noise · sin θ`, and the likelihood along it.

    Attributes:
        position: The present point, a pytree with a Gaussian prior of mean zero.
        noise: An independent draw from that prior.
        evaluate: Gives a point's log likelihood, and whatever should be kept of that point.
    """

    position: Any
    noise: Any
    evaluate: Callable[[Any], tuple[Array, Any]]


class Move(NamedTuple):
    """What was kept of the chain's point, its log likelihood, and the proposals made."""

    kept: Any
    log_likelihood: Array
    proposals: Array


def step(key: Array, ellipse: Ellipse, kept: Any, log_likelihood: Array, most: int) -> Move:
    """Shrink a bracket of angles until a proposal lies on the slice.

    A proposal whose likelihood is NaN or infinite is rejected. After `most` proposals the chain
    stays where it is, which is the point that the bracket shrinks towards.
    """
    uniform = jax.random.uniform(key, (most + 2,), log_likelihood.dtype)
    level = log_likelihood + jnp.log1p(-uniform[-1])
    first = 2 * jnp.pi * uniform[-2]
    type Search = tuple[Move, Array, Array, Array, Array]

    def propose(search: Search) -> Search:
        move, _, angle, low, high = search
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        point = jax.tree.map(
            lambda x, v: (x * cos + v * sin).astype(x.dtype), ellipse.position, ellipse.noise
        )
        height, candidate = ellipse.evaluate(point)
        accept = jnp.isfinite(height) & (height > level)
        chosen = jax.tree.map(lambda new, old: jnp.where(accept, new, old), candidate, move.kept)
        low, high = jnp.where(angle < 0, angle, low), jnp.where(angle < 0, high, angle)
        angle = low + (high - low) * uniform[move.proposals]
        height = jnp.where(accept, height, move.log_likelihood)
        return Move(chosen, height, move.proposals + 1), accept, angle, low, high

    move = Move(kept, log_likelihood, jnp.zeros((), int))
    start = (move, jnp.array(False), first, first - 2 * jnp.pi, first)
    return lax.while_loop(lambda s: ~s[1] & (s[0].proposals < most), propose, start)[0]
