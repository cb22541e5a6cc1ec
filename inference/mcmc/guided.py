"""A chain of guided elliptical slice transitions on all of a model's sites.

The transition is that of `EllipticalSlice` with a guide. Its random numbers do not depend on the
chain's state, so NumPy draws them for many transitions at once. The guide's root then multiplies a
matrix instead of each vector in turn, and little but the density is left to compile.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.errors import NumericalError
from ambigp.inference.mcmc.chain import CANNOT_START, CHUNK
from ambigp.inference.mcmc.elliptical.step import MOST_PROPOSALS, Ellipse, step
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.progress import Advance
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.density import Density

_FEW_VALUES = 256  # for which a transition is so quick that chunks should be longer


class _State(NamedTuple):
    """Standard normal values and the guide's offsets for them [2, P], and log(density / guide)."""

    point: Any
    log_likelihood: Any


def guided_chain(
    target: Density, guide: Gaussian, kept: range, rng: np.random.Generator, advance: Advance
) -> tuple[Values, dict[str, Any]]:
    """The draws [len(kept), ...] after the transitions whose numbers are `kept`, and statistics."""
    chunk, mean = CHUNK * (10 if guide.size <= _FEW_VALUES else 1), ravel(guide.mean)

    def points(count: int) -> Any:
        white = rng.standard_normal((count, guide.size))
        return np.stack([white, guide.offsets(white)], axis=1)

    state = _State(points(1)[0], np.array(-np.inf))  # the first finite proposal is accepted
    draws, proposals = [], []
    for first in range(0, kept[-1] + 1, chunk):
        count = min(chunk, kept[-1] + 1 - first)
        uniform = rng.random((chunk, MOST_PROPOSALS + 2))
        state, found = _advance(target, mean, state, points(chunk), uniform, np.array(count))
        if not np.isfinite(state.log_likelihood):
            raise NumericalError(CANNOT_START)
        wanted = [i for i in range(count) if first + i in kept]
        draws.append(mean + np.asarray(found[0])[wanted])
        proposals.append(np.asarray(found[1])[wanted])
        advance(count, "")
    by_site = unravel(np.concatenate(draws).T, guide.mean)
    values = {name: np.moveaxis(each, -1, 0) for name, each in by_site.items()}
    return values, {"n_proposals": np.concatenate(proposals)}


@jit
def _advance(
    target: Density, mean: Any, state: _State, noise: Any, uniform: Any, count: Any
) -> tuple[_State, tuple[Array, Array]]:
    """Make `count` transitions, and record the offsets [chunk, P] and the proposals [chunk]."""

    def evaluate(point: Array) -> tuple[Array, Array]:
        white, offset = point
        return target(unravel(mean + offset, target.start)) + white @ white / 2, point

    def transition(i: Array, carry: Any) -> Any:
        (point, log_likelihood), (offsets, proposals) = carry
        move = step(uniform[i], Ellipse(point, noise[i], evaluate), point, log_likelihood)
        recorded = offsets.at[i].set(move.kept[1]), proposals.at[i].set(move.proposals)
        return _State(move.kept, move.log_likelihood), recorded

    blank = jnp.zeros((len(noise), len(mean))), jnp.zeros(len(noise), int)
    found: tuple[_State, tuple[Array, Array]] = lax.fori_loop(0, count, transition, (state, blank))
    return found
