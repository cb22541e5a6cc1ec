"""The inner loop of TRW: black pixels send to white ones, then white to black.

`ambigp.inference.trw` gives the updates; with ρ = ½ they double the table and take square roots.
A volume has ρ = ⅓, and takes the "potts" and "general" rules.
Only the latest message on an edge is needed, so each edge has one slot, which its two ends
overwrite in turn. The slot holds the message's reciprocal, since a cavity is a belief over the
message that it answers. Pixels are taken in blocks that stay in a CPU's cache.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ambigp.inference.trw.layout import FlatGrid
from ambigp.inference.trw.messages import DOMAINS, Edges, Rule, prepare, send

BLACK, WHITE = 0, 1
_WAVE = 2  # blocks of one colour in a row

type Slots = tuple[Array, ...]
"""[K, margin + n + margin], for the edges right, left, down and up of the n black pixels.

A volume has two more, to the next slice and to the one before.
"""


class Board(NamedTuple):
    """Each colour's unaries [K, n], and the edges of the slots, with the black end first.

    The edge in slot s of black pixel i leads to white pixel i + to_white[s].
    """

    unary: tuple[Array, ...]
    edges: tuple[Edges, ...]
    to_white: tuple[int | Array, ...]


class Blocks(NamedTuple):
    """The first `used` blocks of `size` pixels of each colour; the rest must be padding."""

    size: int
    used: int | Array


class MessageState(NamedTuple):
    """TRW between two iterations.

    A pixel's field is the product of its messages to the power ρ; its belief is unary × field.

    Attributes:
        slots: The reciprocals of the messages to black pixels.
        field: [K, n], that of the white pixels.
        residual: The largest change of the field's logarithm in the last iteration.
        iterations: How many have been run.
    """

    slots: Slots
    field: Array
    residual: Array
    iterations: Array


class _Carry(NamedTuple):
    """What passes from one block to the next within an iteration."""

    slots: Slots
    field: Array
    change: Array  # the largest change of the field, at each place in a block


type _Visit = Callable[[int | Array, _Carry], _Carry]


def start(rule: Rule, grid: FlatGrid) -> tuple[Board, MessageState]:
    """Split a grid by colour, and set every message to one."""
    axes = [(grid.right, 1), (grid.down, grid.stride)]
    if grid.deep is not None:
        axes.append((grid.deep, grid.area))
    domain, table = DOMAINS[rule], len(axes) * grid.table
    # The longest axis is the outermost, which bounds the step along it.
    margin = int(len(grid.unary) ** (1 - 1 / len(axes))) // 2 + 2
    sides, to_white = [], list[int | Array]()
    for strengths, offset in axes:
        sides += [(strengths, table), (jnp.roll(strengths, offset), table.T)]
        to_white += [offset // 2, -(offset // 2) - 1]
    edges = tuple(
        prepare(rule, jnp.pad(side_strengths[BLACK::2], margin), side_table)
        for side_strengths, side_table in sides
    )
    logits = grid.unary.reshape(-1, 2, len(table)).transpose(1, 2, 0)
    unary = tuple(
        domain.from_log(colour_logits - reduce(jnp.maximum, lax.stop_gradient(colour_logits)))
        for colour_logits in logits
    )
    field = jnp.full_like(unary[WHITE], domain.one)
    slots = (jnp.pad(field, ((0, 0), (margin, margin)), constant_values=domain.one),) * len(sides)
    state = MessageState(slots, field, jnp.array(jnp.inf, field.dtype), jnp.zeros((), int))
    return Board(unary, edges, tuple(to_white)), state


def step(
    rule: Rule, board: Board, state: MessageState, blocks: Blocks | None = None
) -> MessageState:
    """One iteration: renew every message once, from the black pixels and then from the white.

    Args:
        rule, board: How messages are computed, and the grid as `start` prepared it for that rule.
        state: The messages so far.
        blocks: Visit the pixels a block at a time, which is faster on a CPU. Reverse-mode autodiff
            needs None.
    """
    domain, size = DOMAINS[rule], blocks.size if blocks else state.field.shape[1]

    def black(block: int | Array, carry: _Carry) -> _Carry:
        return carry._replace(slots=_relay(rule, board, BLACK, carry.slots, block * size, size)[0])

    def white(block: int | Array, carry: _Carry) -> _Carry:
        slots, new_field = _relay(rule, board, WHITE, carry.slots, block * size, size)
        old_field = _cut(carry.field, block * size, size)
        change = reduce(jnp.maximum, map(domain.change, new_field, old_field), carry.change)
        if blocks:  # unless the write depends on the read, XLA copies the whole field each time
            new_field = jnp.where(jnp.isnan(change), jnp.nan, new_field)
        return _Carry(slots, _paste(carry.field, new_field, block * size), change)

    carry = _Carry(state.slots, state.field, jnp.zeros(size, state.field.dtype))
    if blocks is None:
        slots, field, change = white(0, black(0, carry))
    else:
        lag = math.ceil(_margin(board) / size)  # the blocks that a pixel's neighbours may lie ahead
        slots, field, change = _wave(black, white, blocks.used, lag, carry)
    # The first iteration has compared nothing about the messages to black pixels.
    residual = jnp.where(state.iterations > 0, lax.stop_gradient(change).max(), jnp.inf)
    return MessageState(slots, field, residual, state.iterations + 1)


def converge(
    rule: Rule,
    board: Board,
    state: MessageState,
    tol: float,
    max_iterations: int,
    blocks: Blocks | None = None,
) -> MessageState:
    """Repeat `step` until the messages settle.

    Args:
        rule, board, state, blocks: As for `step`.
        tol, max_iterations: The residual, and the count of iterations, at which to stop.
    """
    return lax.while_loop(
        lambda state: (state.residual > tol) & (state.iterations < max_iterations),
        lambda state: step(rule, board, state, blocks),
        state,
    )


def marginals(rule: Rule, board: Board, state: MessageState) -> Array:
    """Each pixel's class probabilities [N, K]."""
    domain = DOMAINS[rule]
    beliefs = map(domain.times, board.unary, _fields(rule, board, state))
    return _interleave(*map(domain.normalise, beliefs))


def log_field(rule: Rule, board: Board, state: MessageState) -> Array:
    """What the messages add to the logits, as [N, K]."""
    return DOMAINS[rule].to_log(_interleave(*_fields(rule, board, state)))


def log_tilt(rule: Rule, board: Board, state: MessageState) -> Array:
    """The log-field [N, K] from the vertical edges, less that from the horizontal ones.

    The directions are those of the `FlatGrid`, which may have been turned. The bound on log Z uses
    this difference to split the unaries between the rows and the columns.
    """
    size = state.field.shape[1]
    # An inbox holds the messages' reciprocals, so the signs below are reversed.
    slots = state.slots, _relay(rule, board, BLACK, state.slots, 0, size)[0]
    inboxes = (_inbox(board, colour, slots[colour], 0, size) for colour in (BLACK, WHITE))
    logs = (map(DOMAINS[rule].to_log, inbox) for inbox in inboxes)
    return _interleave(*((right + left - down - up) / 2 for right, left, down, up in logs))


def _wave(lead: _Visit, follow: _Visit, count: int | Array, lag: int, carry: _Carry) -> _Carry:
    """Take `follow` over `count` blocks, `lag` behind `lead`, while they are still in cache."""

    def advance(wave: Array, carry: _Carry) -> _Carry:
        for visit, first in ((lead, wave * _WAVE), (follow, wave * _WAVE - lag)):
            span = jnp.maximum(first, 0), jnp.minimum(first + _WAVE, count)
            carry = lax.fori_loop(*span, visit, carry)
        return carry

    result: _Carry = lax.fori_loop(0, -(-(count + lag) // _WAVE), advance, carry)  # rounded up
    return result


def _relay(
    rule: Rule, board: Board, colour: int, slots: Slots, first: int | Array, size: int
) -> tuple[Slots, Array]:
    """Send from a block of one colour. Returns the new slots, and the block's field [K, size]."""
    domain, inbox = DOMAINS[rule], _inbox(board, colour, slots, first, size)
    field = _field(rule, inbox)
    belief = domain.times(_cut(board.unary[colour], first, size), field)
    renewed = []
    for slot, back, (weights, table), place in zip(
        slots, inbox, board.edges, _places(board, colour, first), strict=True
    ):
        table = _cut(table, place, size) if table.ndim > 2 else table
        edges = Edges(
            _cut(weights, place, size), table if colour == BLACK else table.swapaxes(0, 1)
        )
        message = send(rule, belief, back, edges)
        renewed.append(_paste(slot, domain.reciprocal(message), place))
    return tuple(renewed), field


def _places(board: Board, colour: int, first: int | Array) -> list[int | Array]:
    """Where in each slot the edges of the pixels from `first` begin."""
    return [_margin(board) + first - colour * offset for offset in board.to_white]


def _margin(board: Board) -> int:
    """The padding at each end of a slot, which keeps every neighbour's offset in range."""
    return (len(board.edges[0].weights) - board.unary[BLACK].shape[1]) // 2


def _inbox(board: Board, colour: int, slots: Slots, first: int | Array, size: int) -> list[Array]:
    """The reciprocals [K, size] of the messages into a block of one colour."""
    places = _places(board, colour, first)
    return [_cut(slot, place, size) for slot, place in zip(slots, places, strict=True)]


def _field(rule: Rule, inbox: list[Array]) -> Array:
    """Π m^ρ over the messages m whose reciprocals are in `inbox`."""
    domain = DOMAINS[rule]
    if len(inbox) == 4:
        return domain.reciprocal(domain.sqrt(reduce(domain.times, inbox)))
    # The product of all six could leave float32's range.
    first, second = (domain.to_log(reduce(domain.times, inbox[i::2])) for i in (0, 1))
    return domain.from_log(-(first + second) / 3)


def _fields(rule: Rule, board: Board, state: MessageState) -> tuple[Array, Array]:
    """The fields [K, n] of the black pixels and of the white ones."""
    return _field(rule, _inbox(board, BLACK, state.slots, 0, state.field.shape[1])), state.field


def _cut(array: Array, first: int | Array, size: int) -> Array:
    """The `size` entries from `first` along the last axis."""
    return lax.dynamic_slice_in_dim(array, first, size, -1, allow_negative_indices=False)


def _paste(array: Array, block: Array, first: int | Array) -> Array:
    """The `array` with `block` written into its last axis from `first`."""
    return lax.dynamic_update_slice_in_dim(array, block, first, -1, allow_negative_indices=False)


def _interleave(black: Array, white: Array) -> Array:
    """The two colours' values [K, n] in the order of the pixels, as [2 n, K]."""
    return jnp.stack([black, white]).transpose(2, 0, 1).reshape(-1, len(black))
