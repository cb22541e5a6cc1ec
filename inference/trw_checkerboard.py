"""The inner loop of TRW: black pixels send to white ones, then white to black.

Number the pixels line by line, in lines of odd length. The even ones are then the black squares
of a checkerboard, and each of a pixel's four neighbours lies at a fixed offset among the pixels
of the other colour. A half-step is therefore element-wise work on long contiguous arrays, with
no masks or transposes, and a compilation fixes only the number of pixels, not the grid's shape.
"""

import math
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ambigp.inference.trw_messages import DOMAINS, Edges, Rule, prepare, send
from ambigp.models.grid import GridCRF

BLACK, WHITE = 0, 1

# Messages [K, margin + N / 2 + margin] that one colour got from the right, left, below and above.
type Inbox = tuple[Array, ...]


class FlatGrid(NamedTuple):
    """A grid no wider than it is high, as an even number N of pixels, row by row.

    Attributes:
        unary: [N, K].
        right: [N], the strength of each pixel's edge to the right. Padding has no edges.
        down: [N], that of its edge downwards.
        stride: the odd length of a row.
    """

    unary: Array
    table: Array
    right: Array
    down: Array
    stride: int | Array


class Board(NamedTuple):
    """For each colour, the unaries [K, N / 2] and the edges right, left, down and up."""

    unary: tuple[Array, ...]
    edges: tuple[tuple[Edges, ...], ...]
    stride: int | Array


class State(NamedTuple):
    """Each colour's inbox, the white pixels' product of messages, and how far that last moved."""

    black: Inbox
    white: Inbox
    field: Array
    residual: Array
    iterations: Array


def flat_size(height: int, width: int) -> int:
    """The fewest pixels in which `flatten` can lay out a grid."""
    size = max(height, width) * (min(height, width) | 1)
    return size + size % 2


def flatten(crf: GridCRF, size: int, xp: ModuleType) -> FlatGrid:
    """Lay a grid out as `size` pixels, turned if need be, with NumPy or `jax.numpy` as `xp`."""
    if crf.unary.shape[0] < crf.unary.shape[1]:
        crf = crf.transpose()
    stride = crf.unary.shape[1] | 1

    def flat(x: Array) -> Array:
        rest = [(0, 0)] * (x.ndim - 2)
        padded: Array = xp.pad(
            x, [(0, -(-size // stride) - x.shape[0]), (0, stride - x.shape[1]), *rest]
        )
        return padded.reshape(-1, *x.shape[2:])[:size]

    return FlatGrid(flat(crf.unary), crf.table, flat(crf.horizontal), flat(crf.vertical), stride)


def unflatten(pixels: Array, height: int, width: int) -> Array:
    """Undo `flatten` for values [N, K], giving [H, W, K]."""
    if height < width:
        return unflatten(pixels, width, height).swapaxes(0, 1)
    return pixels[: height * (width | 1)].reshape(height, width | 1, -1)[:, :width]


def start(rule: Rule, grid: FlatGrid) -> tuple[Board, State]:
    """Split a grid by colour, and set every message to one."""
    domain, table = DOMAINS[rule], 2 * grid.table
    sides = (
        (grid.right, table),
        (jnp.roll(grid.right, 1), table.T),
        (grid.down, table),
        (jnp.roll(grid.down, grid.stride), table.T),
    )
    logits = grid.unary.reshape(-1, 2, len(table)).transpose(1, 2, 0)
    unary = tuple(domain.from_log(x - x.max(axis=0)) for x in logits)
    edges = tuple(tuple(prepare(rule, s[c::2], t) for s, t in sides) for c in (BLACK, WHITE))
    field = jnp.full_like(unary[WHITE], domain.one)
    margin = math.isqrt(len(grid.unary)) // 2 + 1
    inbox = (jnp.pad(field, ((0, 0), (margin, margin)), constant_values=domain.one),) * 4
    state = State(inbox, inbox, field, jnp.array(jnp.inf, field.dtype), jnp.zeros((), int))
    return Board(unary, edges, grid.stride), state


def step(rule: Rule, board: Board, state: State) -> State:
    """Renew every message once."""
    domain = DOMAINS[rule]
    white = _relay(rule, board, BLACK, state.black, state.white)
    black = _relay(rule, board, WHITE, white, state.black)
    field = domain.times(*_pairs(rule, white, state))
    ratio = domain.over(jnp.maximum(field, state.field), jnp.minimum(field, state.field))
    residual = domain.to_log(jax.lax.stop_gradient(ratio).max()) / 2
    # The first iteration has compared nothing about the messages to black pixels.
    residual = jnp.where(state.iterations > 0, residual, jnp.inf)
    return State(black, white, field, residual, state.iterations + 1)


def converge(rule: Rule, board: Board, state: State, tol: float, max_iterations: int) -> State:
    """Step until the residual is within `tol` or the iterations run out."""
    return jax.lax.while_loop(
        lambda state: (state.residual > tol) & (state.iterations < max_iterations),
        lambda state: step(rule, board, state),
        state,
    )


def marginals(rule: Rule, board: Board, state: State) -> Array:
    """Each pixel's class probabilities [N, K]."""
    domain = DOMAINS[rule]
    black, white = (
        domain.normalise(
            domain.times(unary, domain.sqrt(domain.times(*_pairs(rule, inbox, state))))
        )
        for unary, inbox in zip(board.unary, (state.black, state.white), strict=True)
    )
    return _interleave(black, white)


def log_fields(rule: Rule, state: State) -> tuple[Array, Array]:
    """What the messages within and across the flat grid's rows add to the logits, as [N, K]."""
    pairs = zip(_pairs(rule, state.black, state), _pairs(rule, state.white, state), strict=True)
    within, across = (DOMAINS[rule].to_log(_interleave(*pair)) / 2 for pair in pairs)
    return within, across


def _relay(rule: Rule, board: Board, colour: int, own: Inbox, other: Inbox) -> Inbox:
    """Send from the pixels of one colour, and return the other colour's new inbox.

    A cavity is unary × sqrt(the product of all four messages) / the message that it answers.
    Regrouped as below, one root and two divisions serve all four cavities.
    """
    domain, unary = DOMAINS[rule], board.unary[colour]
    margin, half = (own[0].shape[1] - unary.shape[1]) // 2, board.stride // 2
    right, left, down, up = (messages[:, margin:-margin] for messages in own)
    tilt = domain.sqrt(domain.over(domain.times(down, up), domain.times(right, left)))
    within, across = domain.times(unary, tilt), domain.over(unary, tilt)
    to_right, to_left, to_below, to_above = board.edges[colour]
    deliveries = (
        (send(rule, domain.times(within, right), to_left), -1),
        (send(rule, domain.times(within, left), to_right), 0),
        (send(rule, domain.times(across, down), to_above), -half - 1),
        (send(rule, domain.times(across, up), to_below), half),
    )
    return tuple(
        jax.lax.dynamic_update_slice_in_dim(old, message, margin + colour + offset, axis=1)
        for old, (message, offset) in zip(other, deliveries, strict=True)
    )


def _pairs(rule: Rule, inbox: Inbox, state: State) -> tuple[Array, Array]:
    """The products [K, N / 2] of the two messages within a row and of the two across rows."""
    margin = (inbox[0].shape[1] - state.field.shape[1]) // 2
    right, left, down, up = (messages[:, margin:-margin] for messages in inbox)
    return DOMAINS[rule].times(right, left), DOMAINS[rule].times(down, up)


def _interleave(black: Array, white: Array) -> Array:
    return jnp.stack([black, white]).transpose(2, 0, 1).reshape(-1, len(black))
