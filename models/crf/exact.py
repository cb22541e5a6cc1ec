"""Exact inference in chains and narrow grids, by the forward algorithm along the long side.

A narrow grid is a chain whose states are the labellings r of one row across the short side. With
score_t(r) the log-potentials within row t, and edges_t(r', r) those that join it to the row above,

    α_t(r) = exp(score_t(r)) Σ_r' α_(t-1)(r') exp(edges_t(r', r)),    Z = Σ_r α_H(r).

α is held in logs, as a tensor with an axis of length K per pixel, and is normalised at each row as
in [1]. The sum over r' goes one pixel at a time, so a step costs K^(width + 1) where a row-to-row
transfer matrix would cost K^(2 width). All of it is differentiable but sampling, and autodiff does
the work of the backward pass.

References:
    [1] Rabiner. A tutorial on hidden Markov models and selected applications in speech
        recognition. Proceedings of the IEEE 77(2), 1989.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp
from jax.typing import ArrayLike

from ambigp.models.crf.grid import GridCRF

MAX_STATES = 2**16
# Finite, because a log-sum-exp over nothing but -inf has no gradient.
IMPOSSIBLE = -1e20


def is_narrow(height: int, width: int, num_classes: int) -> bool:
    """Whether a grid's short side has at most `MAX_STATES` labellings, as exact inference needs."""
    return bool(int(num_classes) ** int(min(height, width)) <= MAX_STATES)


def require_narrow(height: int, width: int, num_classes: int) -> None:
    """Refuse a grid that is too wide for exact inference."""
    if not is_narrow(height, width, num_classes):
        raise ValueError(
            f"exact inference on a {height}×{width} grid with {num_classes} classes needs "
            f"{num_classes}^{min(height, width)} states, and the limit is {MAX_STATES:,}; "
            "use the pseudo-likelihood, TRW or Gibbs sampling for a grid this wide"
        )


def clamping(labels: ArrayLike, num_classes: int) -> Array:
    """Unaries [..., K] that rule out every class but a node's label, for `labels` [...].

    They are 0 at the label and `IMPOSSIBLE` elsewhere. The label -1 rules out nothing.
    """
    y = jnp.asarray(labels)[..., None]
    return jnp.where((y < 0) | (y == jnp.arange(num_classes)), 0.0, IMPOSSIBLE)


@jax.jit
def log_expectation(crf: GridCRF, evidence: Array) -> Array:
    """The log probability of some observations, with the labels y summed out.

    With `evidence` [H, W, K] the log probability of each pixel's observations given its class,

        log E exp(Σ_i evidence[i, y_i]) = log Z(unary + evidence) - log Z(unary).
    """
    conditioned = crf._replace(unary=crf.unary + evidence)
    difference: Array = _filter(_upright(conditioned))[1] - _filter(_upright(crf))[1]
    return difference.sum()


@jax.jit
def sample(key: Array, crf: GridCRF) -> Array:
    """An exact draw of a label map [H, W], by forward filtering and backward sampling."""
    upright = _upright(crf)
    height, width, _ = upright.unary.shape
    filtered, _ = _filter(upright)

    def draw_row(below: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        row_key, state, strengths = row
        for j in range(width):
            state += _along(strengths[j] * crf.table[:, below[j]], j, width)
        index = jax.random.categorical(row_key, state.ravel())
        labels = jnp.stack(jnp.unravel_index(index, state.shape)).astype(below.dtype)
        return labels, labels

    edges_below = jnp.pad(upright.vertical, ((0, 1), (0, 0)))
    rows = jax.random.split(key, height), filtered, edges_below
    _, labels = jax.lax.scan(draw_row, jnp.zeros(width, int), rows, reverse=True)
    return labels if upright is crf else labels.T


def _upright(crf: GridCRF) -> GridCRF:
    """The grid turned, if need be, so that its rows are its short side."""
    height, width, num_classes = crf.unary.shape
    require_narrow(height, width, num_classes)
    return crf if width <= height else crf.transpose()


def _filter(crf: GridCRF) -> tuple[Array, Array]:
    """The forward pass, over a grid whose rows are its short side.

    Returns:
        Each row's log α, normalised, as [H, K, ..., K]: the log probabilities of its labellings if
        the grid ended there. And the rows' log-normalisers [H], which sum to log Z.
    """
    _, width, num_classes = crf.unary.shape

    def advance(state: Array, row: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        unary, horizontal, vertical = row
        for j in range(width):
            # Sum out the first axis, the pixel above j, and append j as the last.
            above = state.reshape(num_classes, -1, 1)
            state = logsumexp(above + vertical[j] * crf.table[:, None, :], axis=0) + unary[j]
            if j > 0:
                state = state.reshape(-1, *crf.table.shape) + horizontal[j - 1] * crf.table
        log_normaliser = logsumexp(state)
        state = (state - log_normaliser).reshape((num_classes,) * width)
        return state, (state, log_normaliser)

    # The first row follows an imaginary one, to which it has edges of strength 0.
    uniform = jnp.full((num_classes,) * width, -width * jnp.log(num_classes), jnp.result_type(*crf))
    edges_above = jnp.pad(crf.vertical, ((1, 0), (0, 0)))
    rows = crf.unary, crf.horizontal, edges_above
    history: tuple[Array, Array] = jax.lax.scan(jax.checkpoint(advance), uniform, rows)[1]
    return history


def _along(vector: Array, axis: int, ndim: int) -> Array:
    """A vector shaped to broadcast along one of `ndim` axes."""
    return vector.reshape([-1 if i == axis else 1 for i in range(ndim)])
