"""A grid as one line of pixels, in which black and white squares of a checkerboard alternate.

Number the pixels row by row, in rows of odd length. The even ones are then black, and each of a
pixel's four neighbours lies at a fixed offset among the pixels of the other colour. Work on one
colour needs no masks or transposes, and a compilation fixes the number of pixels, not the shape.
A volume is laid out likewise, in slices of an odd number of rows.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.models.crf.grid import GridCRF


class FlatGrid(NamedTuple):
    """A grid no wider than it is high, as an even number N of pixels, row by row.

    Attributes:
        unary, table: The log-potentials of the pixels [N, K], and of an edge [K, K].
        right: [N], the strength of each pixel's edge to the right. Padding has no edges.
        down: [N], that of its edge downwards.
        stride: The length of a row, which is odd.
        deep: [N], in a volume, the strength of each pixel's edge to the next slice.
        area: The number of pixels in a slice of a volume, which is odd.
    """

    unary: Array
    table: Array
    right: Array
    down: Array
    stride: int | Array
    deep: Array | None = None
    area: int | Array = 1


def odd(length: int) -> int:
    """A length rounded up to an odd number."""
    return length | 1


def flat_size(height: int, width: int) -> int:
    """The fewest pixels in which `flatten` can lay out a grid."""
    size = max(height, width) * odd(min(height, width))
    return size + size % 2


def flatten(crf: GridCRF, size: int) -> FlatGrid:
    """Lay a grid out as `size` pixels, turned if need be. NumPy arrays stay on the host."""
    if crf.unary.shape[0] < crf.unary.shape[1]:
        crf = crf.transpose()
    stride = odd(crf.unary.shape[1])

    def flat(x: Any) -> Any:
        """Values [H, W, ...] as [size, ...], with zeros in the padding."""
        shape = (math.ceil(size / stride), stride, *x.shape[2:])
        if isinstance(x, np.ndarray):  # several times faster than np.pad
            padded: Any = np.zeros(shape, x.dtype)
            padded[: x.shape[0], : x.shape[1]] = x
        else:
            padded = jnp.pad(x, [(0, new - old) for new, old in zip(shape, x.shape, strict=True)])
        return padded.reshape(-1, *x.shape[2:])[:size]

    return FlatGrid(flat(crf.unary), crf.table, flat(crf.horizontal), flat(crf.vertical), stride)


def unflatten(pixels: Array, height: int, width: int) -> Array:
    """Undo `flatten` for values [N, K], giving [H, W, K]."""
    if height < width:
        return unflatten(pixels, width, height).swapaxes(0, 1)
    return pixels[: height * odd(width)].reshape(height, odd(width), -1)[:, :width]
