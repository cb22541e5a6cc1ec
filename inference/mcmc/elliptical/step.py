"""One elliptical slice transition, free of NumPyro.

For a posterior N(f | 0, Σ) L(f), and ν ~ N(0, Σ), every point f cos θ + ν sin θ has the prior as
its distribution. Slice sampling over θ therefore needs the likelihood L alone. The comments number
the steps as in Figure 2 of [1].

References:
    [1] Murray, Adams and MacKay. Elliptical slice sampling. AISTATS 2010.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ambigp.inference.runtime.compilation import PyTree

MOST_PROPOSALS = 100


class Ellipse(NamedTuple):
    """The curve `position · cos θ + noise · sin θ`, and the likelihood along it.

    Attributes:
        position: The present point, a pytree with a Gaussian prior of mean zero.
        noise: An independent draw from that prior.
        evaluate: Gives a point's log likelihood, and a payload: any pytree that the caller
            wants back if that point is accepted.
    """

    position: PyTree
    noise: PyTree
    evaluate: Callable[[PyTree], tuple[Array, PyTree]]


class Move(NamedTuple):
    """The outcome of a transition.

    Attributes:
        payload: What `Ellipse.evaluate` gave for the point at which the chain now is.
        log_likelihood: The log likelihood of that point.
        proposals: The number of proposals that were made.
    """

    payload: PyTree
    log_likelihood: Array
    proposals: Array


class _Search(NamedTuple):
    """The move so far, the next angle to propose, and the bracket [low, high] that holds it."""

    move: Move
    accepted: Array
    angle: Array
    low: Array
    high: Array


def step(uniform: Array, ellipse: Ellipse, payload: PyTree, log_likelihood: Array) -> Move:
    """Shrink a bracket of angles until a proposal lies on the slice.

    A proposal whose likelihood is NaN or infinite is rejected.

    Args:
        uniform: Random numbers in [0, 1): two, and one for each proposal that is allowed. After
            so many the chain stays where it is, at the point that the bracket shrinks towards.
        ellipse: The result of step 1, which chooses the ellipse by drawing ν from the prior.
        payload: What `ellipse.evaluate` would give for the present point.
        log_likelihood: The log likelihood of the present point.
    """
    max_proposals = len(uniform) - 2
    # 2. The log-likelihood threshold: log y = log L(f) + log u.
    threshold = log_likelihood + jnp.log1p(-uniform[-1])
    # 3. The first angle, which also defines the bracket.
    angle = 2 * jnp.pi * uniform[-2]
    stay = Move(payload, log_likelihood, jnp.zeros((), int))
    start = _Search(stay, jnp.array(False), angle, angle - 2 * jnp.pi, angle)

    def propose(search: _Search) -> _Search:
        move, _, angle, low, high = search
        # 4. f' = f cos θ + ν sin θ.
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        point = jax.tree.map(
            lambda f, nu: (f * cos + nu * sin).astype(f.dtype), ellipse.position, ellipse.noise
        )
        # 5, 6. Accept f' if log L(f') > log y.
        proposed, candidate = ellipse.evaluate(point)
        accept = jnp.isfinite(proposed) & (proposed > threshold)
        chosen = jax.tree.map(lambda new, old: jnp.where(accept, new, old), candidate, move.payload)
        moved = Move(chosen, jnp.where(accept, proposed, move.log_likelihood), move.proposals + 1)
        # 7, 8. Otherwise shrink the bracket towards θ = 0, which is f.
        low, high = jnp.where(angle < 0, angle, low), jnp.where(angle < 0, high, angle)
        # 9. Draw the next angle from the bracket.
        return _Search(moved, accept, low + (high - low) * uniform[move.proposals], low, high)

    # 10. Go back to step 4.
    def unfinished(search: _Search) -> Array:
        return ~search.accepted & (search.move.proposals < max_proposals)

    return lax.while_loop(unfinished, propose, start).move
