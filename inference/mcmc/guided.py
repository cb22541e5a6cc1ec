"""A chain of guided elliptical slice transitions on all of a model's sites.

The transition is that of `EllipticalSlice` with a guide. Its random numbers do not depend on the
chain's state, so NumPy draws them for many transitions at once. The guide's root then multiplies a
matrix instead of each vector in turn, and little but the density is left to compile.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.arrays import Floats
from ambigp.inference.errors import NumericalError
from ambigp.inference.mcmc.chain import CANNOT_START, CHUNK, Recorded
from ambigp.inference.mcmc.elliptical.step import MOST_PROPOSALS, Ellipse, step
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.progress import Advance
from ambigp.inference.runtime.vectors import ravel, unravel
from ambigp.inference.trace.density import Density
from ambigp.models.base.checks import AnyArray

_FEW_VALUES = 256  # with so few unknowns, transitions are quick and chunks are longer
# The sum of the `jumps` between two draws. About five draws are then worth one independent draw.
_JUMP_PER_DRAW = 0.4
_MOST_THINNING = 20


class _ChainState(NamedTuple):
    """Where a guided chain is.

    Attributes:
        point: [2, P]: standard normal values, and the guide's offsets from its mean for them.
        log_likelihood: log(density / guide) there, up to a constant.
    """

    point: AnyArray
    log_likelihood: AnyArray


class _Trace(NamedTuple):
    """What some transitions did.

    Attributes:
        offsets: [transitions, P], the points that they reached, less the guide's mean.
        proposals: [transitions], the number of proposals that each made.
        jumps: [transitions], half the mean squared change in the standard normal values. That is
            about 1 - cos θ for the accepted angle θ, and so 1 between independent draws.
    """

    offsets: AnyArray
    proposals: AnyArray
    jumps: AnyArray


class GuidedChain:
    """One chain on `target`, which starts from a draw of the `guide`."""

    def __init__(self, target: Density, guide: Gaussian, rng: np.random.Generator) -> None:
        self.target, self.guide, self.rng = target, guide, rng
        # With a log likelihood of -inf, the first finite proposal is accepted.
        self.state = _ChainState(self._points(1)[0], np.array(-np.inf))

    def warm_up(self, transitions: int, advance: Advance) -> Floats:
        """Make some transitions, and give the `jumps` of the later half of them."""
        jumps: list[AnyArray] = [np.zeros(0)]
        for trace in self._run(transitions):
            jumps.append(trace.jumps)
            advance(len(trace.jumps), "")
        return np.concatenate(jumps)[transitions // 2 :]

    def sample(self, draws: int, thinning: int, advance: Advance) -> Recorded:
        """Each site's values [draws, ...], `thinning` transitions apart, and their statistics."""
        offsets, proposals, done = [], [], 0
        for trace in self._run(draws * thinning):
            retained = np.flatnonzero((done + 1 + np.arange(len(trace.jumps))) % thinning == 0)
            offsets.append(trace.offsets[retained])
            proposals.append(trace.proposals[retained])
            done += len(trace.jumps)
            advance(len(retained), "")
        by_site = unravel((ravel(self.guide.mean) + np.concatenate(offsets)).T, self.guide.mean)
        values = {name: np.moveaxis(site, -1, 0) for name, site in by_site.items()}
        return values, {"n_proposals": np.concatenate(proposals)}

    def _run(self, transitions: int) -> Iterator[_Trace]:
        """Advance the chain, and yield a trace for each chunk of the transitions."""
        chunk = CHUNK * (10 if self.guide.size <= _FEW_VALUES else 1)
        mean = ravel(self.guide.mean)
        for first in range(0, transitions, chunk):
            count = min(chunk, transitions - first)
            uniform = self.rng.random((chunk, MOST_PROPOSALS + 2))
            self.state, trace = _advance(
                self.target, mean, self.state, self._points(chunk), uniform, np.array(count)
            )
            if not math.isfinite(self.state.log_likelihood):
                raise NumericalError(CANNOT_START)
            yield _Trace(*(np.asarray(field)[:count] for field in trace))

    def _points(self, count: int) -> Floats:
        """Draws from the guide [count, 2, P], in the form of a state's `point`."""
        white = self.rng.standard_normal((count, self.guide.size))
        return np.stack([white, self.guide.offsets(white)], axis=1)


def thinning_for(jumps: Floats) -> int:
    """How many transitions with such `jumps` should lie between two draws."""
    jump = jumps.mean() if jumps.size else 1.0
    return min(math.ceil(_JUMP_PER_DRAW / max(jump, 1e-12)), _MOST_THINNING)


@jit
def _advance(
    target: Density,
    mean: AnyArray,
    state: _ChainState,
    noise: AnyArray,
    uniform: AnyArray,
    count: AnyArray,
) -> tuple[_ChainState, _Trace]:
    """Make `count` transitions in one compiled loop.

    Args:
        target: The log posterior.
        mean: The guide's flat mean, [P].
        state: Where the chain is.
        noise: A draw ν from the guide for each transition, [rows, 2, P], in the form of a `point`.
        uniform: The random numbers that `step` takes, with a row for each transition.
        count: At most `rows`. It is an array, so that other numbers compile nothing.

    Returns:
        The new state, and a trace of `rows` rows, of which the first `count` are filled.
    """

    def evaluate(point: Array) -> tuple[Array, Array]:
        white, offset = point
        return target(unravel(mean + offset, target.start)) + white @ white / 2, point

    def transition(i: Array, carry: tuple[_ChainState, _Trace]) -> tuple[_ChainState, _Trace]:
        (point, log_likelihood), trace = carry
        ellipse = Ellipse(point, noise[i], evaluate)
        move = step(jnp.asarray(uniform[i]), ellipse, point, jnp.asarray(log_likelihood))
        white, offset = move.payload
        row = _Trace(offset, move.proposals, jnp.mean((white - point[0]) ** 2) / 2)
        trace = jax.tree.map(lambda rows, value: rows.at[i].set(value), trace, row)
        return _ChainState(move.payload, move.log_likelihood), trace

    rows = len(noise)
    blank = _Trace(jnp.zeros((rows, len(mean))), jnp.zeros(rows, int), jnp.zeros(rows))
    end: tuple[_ChainState, _Trace] = lax.fori_loop(0, count, transition, (state, blank))
    return end
