"""A tall matrix held as blocks of rows, and the products that inference takes with it.

Each block stays in cache while it is worked on, and no temporary is as large as the matrix.
Inside `sharded()`, the blocks are dealt out to the devices and sums over them are all-reduced.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from ambigp.inference.runtime.compilation import PyTree

BLOCK = 2048  # the most rows in a block
_AXIS = "ambigp_rows"  # the name of the device mesh's only axis


def sharded() -> AbstractContextManager[object]:
    """A context in which blocks are spread over every JAX device, of every process."""
    return jax.set_mesh(Mesh(np.array(jax.devices()), (_AXIS,)))


def _num_devices() -> int:
    """How many devices share the blocks, which is 1 outside `sharded()`."""
    return int(jax.sharding.get_abstract_mesh().shape.get(_AXIS, 1))


def split(array: Array) -> Array:
    """Cut an array [N, ...] into equal blocks [B, rows, ...] of at most `BLOCK` rows.

    B is a multiple of the number of devices. Rows of zeros fill up the end.
    """
    num_blocks = math.ceil(len(array) / (BLOCK * _num_devices())) * _num_devices()
    rows = math.ceil(len(array) / num_blocks)
    padding = [(0, num_blocks * rows - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(num_blocks, rows, *array.shape[1:])


def join(blocks: Array, size: int) -> Array:
    """Undo `split`: the first `size` rows of `blocks` [B, rows, ...], whole on every device."""
    return replicated(blocks).reshape(len(blocks) * blocks.shape[1], *blocks.shape[2:])[:size]


def replicated[T](tree: T) -> T:
    """The same arrays, whole on every device, so that each process can read them."""
    whole: T = lax.with_sharding_constraint(tree, PartitionSpec()) if _num_devices() > 1 else tree
    return whole


def map_blocks(function: Callable[..., PyTree], *blocks: Array) -> PyTree:
    """Apply `function` to each block, and stack its results as [B, ...].

    Each of `blocks` is an array [B, rows, ...] from `split`, and gives `function` one argument. A
    gradient recomputes each block's intermediate values instead of storing them.
    """

    def on_one_device(*blocks: Array) -> PyTree:
        if len(blocks[0]) == 1:
            return jax.tree.map(lambda x: x[None], function(*[b[0] for b in blocks]))
        return lax.map(jax.checkpoint(lambda block: function(*block), prevent_cse=False), blocks)

    return _on_each_device(on_one_device, blocks)


def sum_blocks(function: Callable[..., PyTree], *blocks: Array) -> PyTree:
    """Apply `function` to each block as `map_blocks` does, and add up its results."""
    term = jax.checkpoint(function, prevent_cse=False)

    def add(total: PyTree, arguments: tuple[Array, ...]) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, term(*arguments)), None

    def on_one_device(*blocks: Array) -> PyTree:
        first_block = [b[0] for b in blocks]
        if len(blocks[0]) == 1:
            total = function(*first_block)
        else:
            zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *first_block))
            total = lax.scan(add, zero, blocks)[0]
        return jax.tree.map(lambda x: x[None], total)

    return jax.tree.map(lambda x: x.sum(axis=0), _on_each_device(on_one_device, blocks))


def overwrite_blocks(function: Callable[..., Array], *blocks: Array) -> Array:
    """Like `map_blocks`, but the results replace the blocks of the first array.

    No new array is allocated if the caller's `jax.jit` donates that array's buffer.
    """

    def on_one_device(overwritten: Array, *read_only: Array) -> Array:
        def write(i: Array, out: Array) -> Array:
            return out.at[i].set(function(out[i], *[b[i] for b in read_only]))

        written: Array = lax.fori_loop(0, len(overwritten), write, overwritten)
        return written

    return _on_each_device(on_one_device, blocks)


def _on_each_device[T](function: Callable[..., T], blocks: tuple[Array, ...]) -> T:
    """Call `function` on each device's share of the blocks, and join results along axis 0."""
    if _num_devices() == 1:
        return function(*blocks)
    spec = PartitionSpec(_AXIS)
    return jax.shard_map(function, in_specs=spec, out_specs=spec, check_vma=False)(*blocks)
