"""The pseudo-likelihood of a graph: each node's class given its neighbours' observed labels.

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

from ambigp.arrays import Indices
from ambigp.models.crf.graph import Graph


class Neighbours(NamedTuple):
    """Counts of the classes around n nodes, each neighbour weighted by its edge's strength.

    Attributes:
        before: [n, K], the neighbours that come first in their edges: the left and upper ones.
        after: [n, K], the others.
    """

    before: NDArray[np.floating]
    after: NDArray[np.floating]


def neighbour_counts(
    graph: Graph, labels: NDArray[np.number], nodes: Indices, num_classes: int
) -> Neighbours:
    """Count the classes of the labelled neighbours of some nodes.

    Args:
        graph: The edges, whose strengths weight the counts.
        labels: Classes [*graph.shape], of which -1 counts for nothing; or their probabilities
            [*graph.shape, K].
        nodes: [n] distinct nodes, as flat indices.
        num_classes: K.
    """
    counts = np.zeros((2, len(nodes), num_classes))
    is_soft = labels.ndim > len(graph.shape)
    labels = labels.reshape(graph.size, -1)
    for is_before, places, neighbours, strengths in graph.incident(np.asarray(nodes, np.intp)):
        shares = labels[neighbours] if is_soft else labels[neighbours] == np.arange(num_classes)
        np.add.at(counts[0 if is_before else 1], places, strengths[:, None] * shares)
    return Neighbours(*counts)


def pseudo_logits(unary: ArrayLike, table: ArrayLike, neighbours: Neighbours) -> Array:
    """Logits [n, K] of p(class | neighbours), from unaries [n, K] and the table [K, K]."""
    table = jnp.asarray(table)
    return jnp.matmul(neighbours.before, table) + jnp.matmul(neighbours.after, table.T) + unary
