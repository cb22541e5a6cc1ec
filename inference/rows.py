"""A tall matrix held as blocks of rows, and the products that inference takes with it.

Each block stays in cache while it is worked on, and no temporary is as large as the matrix.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ambigp.models.immutable import Immutable

BLOCK = 2048


def split(array: Array, block: int = BLOCK) -> Array:
    """[N, ...] as [B, rows, ...], with at most `block` rows each and zeros to fill the last."""
    blocks = -(-len(array) // block)
    rows = -(-len(array) // blocks)
    padding = [(0, blocks * rows - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(blocks, rows, *array.shape[1:])


def join(blocks: Array, size: int) -> Array:
    """The inverse of `split`."""
    return blocks.reshape(-1, *blocks.shape[2:])[:size]


def map_blocks(function: Callable[..., Any], *blocks: Array) -> Any:
    """Stack `function` of each block. Gradients recompute a block instead of storing it."""
    if len(blocks[0]) == 1:
        return jax.tree.map(lambda x: x[None], function(*[b[0] for b in blocks]))
    return lax.map(jax.checkpoint(lambda parts: function(*parts), prevent_cse=False), blocks)


def sum_blocks(function: Callable[..., Array], *blocks: Array) -> Array:
    """Sum `function` of each block."""
    if len(blocks[0]) == 1:
        return function(*[b[0] for b in blocks])
    like = jax.eval_shape(function, *[b[0] for b in blocks])
    term = jax.checkpoint(function, prevent_cse=False)
    zero = jnp.zeros(like.shape, like.dtype)
    return lax.scan(lambda total, parts: (total + term(*parts), None), zero, blocks)[0]


class Rows(Immutable):
    """A matrix A [N, M], stored as `split` gives it."""

    blocks: Array

    @property
    def width(self) -> int:
        return self.blocks.shape[-1]

    def dot(self, weights: Array, size: int) -> Array:
        """A @ weights, [size] or [size, K]."""
        return (self.blocks.reshape(-1, self.width) @ weights)[:size]

    def transposed_dot(self, values: Array) -> Array:
        """Aᵀ @ values [N], as [M]."""
        return split(values).ravel() @ self.blocks.reshape(-1, self.width)

    def gram(self, weights: Array, other: "Rows") -> Array:
        """Aᵀ diag(weights) B for another matrix B [N, L], as [M, L]."""
        return sum_blocks(lambda a, w, b: (a.T * w) @ b, self.blocks, split(weights), other.blocks)

    def variances(self, scale: Array, size: int) -> Array:
        """diag(A S Sᵀ Aᵀ) [size], for `scale` S [M, P]."""
        return join(map_blocks(lambda a: jnp.sum((a @ scale) ** 2, axis=1), self.blocks), size)
