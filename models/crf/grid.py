"""A conditional random field on a 4-connected grid of pixels.

The log-potential of a label map y is

    Σ_i unary[i, y_i] + Σ_(i, j) strength_ij · table[y_i, y_j],

where pixel i lies to the left of, or above, its neighbour j. Given its neighbours, a pixel's class
depends only on the terms in which it appears. Gibbs sampling [1] draws from those conditionals.

References:
    [1] Geman and Geman. Stochastic relaxation, Gibbs distributions, and the Bayesian restoration
        of images. IEEE TPAMI 6(6), 1984.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class GridCRF(NamedTuple):
    """The log-potentials of one H×W grid with K classes.

    Attributes:
        unary: [H, W, K], each pixel's log-potential for each class.
        table: [K, K], shared by all edges. Its first index is the left or upper pixel's class.
        horizontal: [H, W - 1] non-negative strengths of the edges within rows; 0 is no edge.
        vertical: [H - 1, W] strengths of the edges within columns.
    """

    unary: Array
    table: Array
    horizontal: Array
    vertical: Array

    @classmethod
    def uniform(cls, unary: ArrayLike, table: ArrayLike) -> Self:
        """The grid in which every edge has strength 1."""
        unary = jnp.asarray(unary)
        ones = jnp.ones(unary.shape[:-1], unary.dtype)
        return cls(unary, jnp.asarray(table), ones[..., 1:], ones[..., 1:, :])

    def transpose(self) -> Self:
        """The same distribution with rows and columns exchanged."""
        return type(self)(self.unary.swapaxes(0, 1), self.table, self.vertical.T, self.horizontal.T)


def conditional_logits(crf: GridCRF, labels: ArrayLike) -> Array:
    """Logits [H, W, K] of each pixel's class, given its neighbours' labels [H, W]."""
    one_hot = jax.nn.one_hot(labels, len(crf.table), dtype=crf.unary.dtype)
    # What each pixel adds to a neighbour's logits, when it is their edge's first or second node.
    as_first, as_second = one_hot @ crf.table, one_hot @ crf.table.T
    horizontal, vertical = crf.horizontal[..., None], crf.vertical[..., None]
    logits = jnp.asarray(crf.unary)
    logits = logits.at[:, 1:].add(horizontal * as_first[:, :-1])
    logits = logits.at[:, :-1].add(horizontal * as_second[:, 1:])
    logits = logits.at[1:].add(vertical * as_first[:-1])
    return logits.at[:-1].add(vertical * as_second[1:])


@jax.jit
def gibbs_sample(key: Array, crf: GridCRF, num_sweeps: int = 200) -> Array:
    """A label map [H, W] after `num_sweeps` sweeps of checkerboard Gibbs sampling.

    No two pixels of one colour are neighbours, so all of them are drawn at once, from
    softmax(`conditional_logits`); a sweep does so for each colour in turn.

    The chain starts from the unaries alone. It suits grids too wide for exact sampling, and
    mixes slowly once the edges are strong enough to order the whole grid.
    """
    colour = jnp.indices(crf.unary.shape[:2]).sum(axis=0) % 2
    start_key, sweep_key = jax.random.split(key)

    def update(step: Array, labels: Array) -> Array:
        logits = conditional_logits(crf, labels)
        draw = jax.random.categorical(jax.random.fold_in(sweep_key, step), logits)
        return jnp.where(colour == step % 2, draw, labels)

    start = jax.random.categorical(start_key, crf.unary)
    labels: Array = jax.lax.fori_loop(0, 2 * num_sweeps, update, start)
    return labels
