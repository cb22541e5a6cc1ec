"""A tall matrix held as blocks of rows, and the products that inference takes with it.

Each block stays in cache while it is worked on, and no temporary is as large as the matrix.
Inside `sharded()`, the blocks are dealt out to the devices and sums over them are all-reduced.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

BLOCK = 2048
_AXIS = "ambigp_rows"


def sharded() -> AbstractContextManager[Any]:
    """Spread the blocks over every JAX device, of every process."""
    return jax.set_mesh(Mesh(np.array(jax.devices()), (_AXIS,)))


def _devices() -> int:
    return int(jax.sharding.get_abstract_mesh().shape.get(_AXIS, 1))


def split(array: Array) -> Array:
    """[N, ...] as [B, rows, ...], with at most `BLOCK` rows each and zeros to fill the last."""
    blocks = -(-len(array) // (BLOCK * _devices())) * _devices()
    rows = -(-len(array) // blocks)
    padding = [(0, blocks * rows - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(blocks, rows, *array.shape[1:])


def join(blocks: Array, size: int) -> Array:
    """The inverse of `split`. Every device gets the whole result."""
    return replicated(blocks).reshape(len(blocks) * blocks.shape[1], *blocks.shape[2:])[:size]


def replicated[T](tree: T) -> T:
    """The same arrays, whole on every device, so that each process can read them."""
    whole: T = lax.with_sharding_constraint(tree, PartitionSpec()) if _devices() > 1 else tree
    return whole


def map_blocks(function: Callable[..., Any], *blocks: Array) -> Any:
    """Stack `function` of each block. Gradients recompute a block instead of storing it."""

    def local(*blocks: Array) -> Any:
        if len(blocks[0]) == 1:
            return jax.tree.map(lambda x: x[None], function(*[b[0] for b in blocks]))
        return lax.map(jax.checkpoint(lambda parts: function(*parts), prevent_cse=False), blocks)

    return _on_each_device(local, blocks)


def sum_blocks(function: Callable[..., Any], *blocks: Array) -> Any:
    """Sum `function` of each block."""
    term = jax.checkpoint(function, prevent_cse=False)

    def add(total: Any, parts: Any) -> Any:
        return jax.tree.map(jnp.add, total, term(*parts)), None

    def local(*blocks: Array) -> Any:
        first = [b[0] for b in blocks]
        if len(blocks[0]) == 1:
            total = function(*first)
        else:
            zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *first))
            total = lax.scan(add, zero, blocks)[0]
        return jax.tree.map(lambda x: x[None], total)

    return jax.tree.map(lambda x: x.sum(axis=0), _on_each_device(local, blocks))


def overwrite_blocks(function: Callable[..., Array], *blocks: Array) -> Array:
    """`map_blocks` that writes over its first argument, in place if that buffer is donated."""

    def local(first: Array, *rest: Array) -> Any:
        def write(i: Array, out: Array) -> Array:
            return out.at[i].set(function(out[i], *[b[i] for b in rest]))

        return lax.fori_loop(0, len(first), write, first)

    result: Array = _on_each_device(local, blocks)
    return result


def _on_each_device(local: Callable[..., Any], blocks: tuple[Array, ...]) -> Any:
    if _devices() == 1:
        return local(*blocks)
    spec = PartitionSpec(_AXIS)
    return jax.shard_map(local, in_specs=spec, out_specs=spec, check_vma=False)(*blocks)
