"""The pseudo-likelihood of a grid: each pixel's class given its neighbours' observed labels.

It replaces p(y), whose normaliser is intractable, by Π_i p(y_i | the neighbours of i) [1], where

    p(y_i = k | neighbours) ∝ exp(unary[i, k] + Σ_l before[i, l] table[l, k]
                                              + Σ_l after[i, l] table[k, l]).

`before` and `after` count the classes of the neighbours on either side. They depend on the labels
alone, so they are found once, before any inference.

References:
    [1] Besag. Statistical analysis of non-lattice data. The Statistician 24(3), 1975.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray


class Neighbours(NamedTuple):
    """Counts of the classes around n pixels, each neighbour weighted by its edge's strength.

    Attributes:
        before: [n, K], the left and upper neighbours.
        after: [n, K], the right and lower neighbours.
    """

    before: NDArray[np.floating]
    after: NDArray[np.floating]


def neighbour_counts(
    labels: NDArray[np.integer],
    rows: NDArray[np.integer],
    columns: NDArray[np.integer],
    num_classes: int,
    strengths: tuple[NDArray[np.floating], NDArray[np.floating]] | None = None,
) -> Neighbours:
    """Count the labelled neighbours of the pixels at `rows` [n] and `columns` [n].

    Args:
        labels: [H, W]. A neighbour labelled -1, or beyond the border, counts for nothing.
        strengths: the horizontal [H, W - 1] and vertical [H - 1, W] strengths; 1 by default.
    """
    height, width = labels.shape
    if strengths is None:
        strengths = np.ones((height, width - 1), "f4"), np.ones((height - 1, width), "f4")
    horizontal, vertical = strengths
    rows, columns = np.asarray(rows, np.intp), np.asarray(columns, np.intp)

    def count(strength: NDArray[np.floating], down: int, right: int) -> NDArray[np.floating]:
        i, j = rows + down, columns + right
        inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
        i, j = i[inside], j[inside]
        weight = strength[i - max(down, 0), j - max(right, 0)]
        counts = np.zeros((len(rows), num_classes), strength.dtype)
        counts[inside] = weight[:, None] * (labels[i, j, None] == np.arange(num_classes))
        return counts

    return Neighbours(
        before=count(horizontal, 0, -1) + count(vertical, -1, 0),
        after=count(horizontal, 0, 1) + count(vertical, 1, 0),
    )


def pseudo_logits(unary: ArrayLike, table: ArrayLike, neighbours: Neighbours) -> Array:
    """Logits [n, K] of p(class | neighbours), from unaries [n, K] and the table [K, K]."""
    table = jnp.asarray(table)
    return jnp.matmul(neighbours.before, table) + jnp.matmul(neighbours.after, table.T) + unary
