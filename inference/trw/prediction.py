"""TRW for prediction: NumPy in and out, in float32, with few compilations for many sizes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ambigp.inference.trw import chains, checkerboard
from ambigp.inference.trw.layout import FlatGrid, flat_size, flatten, odd, unflatten
from ambigp.inference.trw.messages import MAX_LINEAR_EDGE_OF_VOLUME, Rule, fastest_rule
from ambigp.models.crf.grid import GridCRF

BLOCK = 960  # pixels of one colour; rows of a power of two would compete for the same cache sets


class Marginals(NamedTuple):
    """Class probabilities [..., H, W, K], and how the iterations ended for each grid [...]."""

    probabilities: NDArray[np.float32]
    converged: NDArray[np.bool_]
    iterations: NDArray[np.int32]


def predict_marginals(
    unary: NDArray[np.floating],
    table: NDArray[np.floating],
    strengths: tuple[NDArray[np.floating], NDArray[np.floating]] | None = None,
    *,
    tol: float = 1e-3,
    max_iterations: int = 500,
) -> Marginals:
    """The marginals of TRW, by the fastest rule that fits each grid.

    Grids with a similar number of pixels share a compilation, whatever their shapes.

    Args:
        unary: [..., H, W, K].
        table: [..., K, K]. Leading axes broadcast, as do those of the strengths.
        strengths: horizontal [..., H, W - 1] and vertical [..., H - 1, W]; 1 by default.
        tol: Stop once no logit moves by more than this in an iteration.
        max_iterations: Stop after this many in any case; the result says which happened.
    """
    height, width, num_classes = unary.shape[-3:]
    shapes = (
        (height, width, num_classes),
        (num_classes, num_classes),
        (height, width - 1),
        (height - 1, width),
    )
    parts = unary, table, *(strengths or (np.ones(shapes[2], "f4"), np.ones(shapes[3], "f4")))
    for name, part, shape in zip(GridCRF._fields, parts, shapes, strict=True):
        if part.shape[-len(shape) :] != shape:
            raise ValueError(f"the shape of {name} must end in {shape}, but is {part.shape}")
    if not np.isfinite(table).all():
        raise ValueError("the pairwise table must be finite")
    batch = np.broadcast_shapes(*(p.shape[: -len(s)] for p, s in zip(parts, shapes, strict=True)))
    grids = [np.broadcast_to(p, batch + s) for p, s in zip(parts, shapes, strict=True)]

    result = Marginals(
        np.empty(batch + shapes[0], "f4"), np.ones(batch, bool), np.zeros(batch, "i4")
    )
    for i in np.ndindex(batch):
        crf = GridCRF(*(cast(Array, np.asarray(part[i], np.float32)) for part in grids))
        if not crf.vertical.any():
            result.probabilities[i] = _rows_alone(crf)
        elif not crf.horizontal.any():
            result.probabilities[i] = _rows_alone(crf.transpose()).swapaxes(0, 1)
        else:
            size = flat_size(height, width)
            pixels, residual, iterations = jax.device_get(
                _loopy_marginals(
                    flatten(crf, bucket(size)), size, tol, max_iterations, fastest_rule(crf)
                )
            )
            result.probabilities[i] = unflatten(pixels, height, width)
            result.converged[i], result.iterations[i] = residual <= tol, iterations
        result.converged[i] &= not np.isnan(result.probabilities[i][..., 0]).any()
    return result


def volume_marginals(
    unary: NDArray[np.floating],
    strengths: Sequence[NDArray[np.floating]],
    *,
    tol: float,
    max_iterations: int,
) -> tuple[NDArray[np.float32], bool]:
    """A Potts field's marginals [Z, H, W, K] by TRW, and whether the iterations converged.

    Args:
        unary: [Z, H, W, K], with more than one pixel along each axis.
        strengths: The rewards for equal neighbours along each axis, as in `Graph`.
        tol, max_iterations: As for `predict_marginals`.
    """
    order: list[int] = np.argsort(unary.shape[:3])[::-1].tolist()  # of the axes, the longest first
    depth, height, width = (unary.shape[axis] for axis in order)
    padded = depth, odd(height), odd(width)
    size = math.prod(padded)

    def flat(values: NDArray[np.floating]) -> Any:
        """Values [Z, H, W, ...] as one padded line, to go into a `FlatGrid`."""
        values = np.moveaxis(values, order, range(3))
        line = np.zeros((bucket(size), *values.shape[3:]), np.float32)
        volume = line[:size].reshape(*padded, *values.shape[3:])  # a view of the line
        volume[: values.shape[0], : values.shape[1], : values.shape[2]] = values
        return line

    deep, down, right = (flat(strengths[axis]) for axis in order)
    table: Any = np.eye(unary.shape[-1], dtype=np.float32)
    grid = FlatGrid(flat(unary), table, right, down, padded[2], deep, padded[1] * padded[2])
    is_weak = max(edges.max() for edges in strengths) <= MAX_LINEAR_EDGE_OF_VOLUME
    pixels, residual, _ = jax.device_get(
        _loopy_marginals(grid, size, tol, max_iterations, "potts" if is_weak else "general")
    )
    marginals = pixels[:size].reshape(*padded, -1)[:, :height, :width]
    return np.moveaxis(marginals, range(3), order), bool(residual <= tol)


def bucket(size: int) -> int:
    """Round `size` pixels up to one of a few sizes, so that similar grids share a compilation.

    Each size is a whole number of blocks of both colours. There are two sizes to each doubling,
    and eight once padding costs more than compiling does.
    """
    num_block_pairs = math.ceil(size / (2 * BLOCK))
    significant_bits = 2 if num_block_pairs <= 128 else 4
    step: int = 2 ** max(0, num_block_pairs.bit_length() - significant_bits)
    return 2 * BLOCK * math.ceil(num_block_pairs / step) * step


@partial(jax.jit, static_argnames="rule")
def _loopy_marginals(
    flat: FlatGrid, size: int, tol: float, max_iterations: int, rule: Rule
) -> tuple[Array, Array, Array]:
    """Run TRW on a `flat` grid, whose pixels beyond the first `size` are padding.

    Returns the marginals [N, K], the last residual and the number of iterations.
    """
    # XLA cannot write the general rule's messages in place, and would copy them for every block.
    blocked = jax.default_backend() == "cpu" and rule != "general"
    blocks = checkerboard.Blocks(BLOCK, -(-size // (2 * BLOCK))) if blocked else None
    board, state = checkerboard.start(rule, flat)
    state = checkerboard.converge(rule, board, state, tol, max_iterations, blocks)
    return checkerboard.marginals(rule, board, state), state.residual, state.iterations


def _rows_alone(crf: GridCRF) -> NDArray[np.float32]:
    """The marginals of a grid without vertical edges, its rows joined into one padded chain."""
    unary = crf.unary.reshape(-1, len(crf.table))
    if not (crf.horizontal.any() and crf.table.any()):
        weights = np.exp(crf.unary - crf.unary.max(axis=-1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
    padding = (0, bucket(len(unary)) - len(unary))
    strengths = np.pad(np.pad(crf.horizontal, ((0, 0), (0, 1))).ravel(), padding)[:-1]
    marginals = _chain_marginals(np.pad(unary, (padding, (0, 0))), crf.table, strengths)
    return np.asarray(marginals)[: len(unary)].reshape(crf.unary.shape)


@jax.jit
def _chain_marginals(unary: Array, table: Array, strengths: Array) -> Array:
    unary = unary - jnp.max(unary, axis=-1, keepdims=True)
    return jax.nn.softmax(unary + chains.log_field(unary[None], table, strengths[None])[0])
