"""Which labels interact: a chain, a grid in two or three dimensions, or any list of edges.

The log-potential of labels y on a graph is

    Σ_i unary[i, y_i] + Σ_(i, j) strength_ij · table[y_i, y_j].

On a lattice, i comes just before j along one axis, and the nodes are numbered in row-major order.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from ambigp.arrays import Indices
from ambigp.models.base.checks import as_integers


class Incident(NamedTuple):
    """Some of the edges that touch a chosen set of nodes, each seen from its chosen end.

    Attributes:
        other_is_first: Whether the other end comes first in these edges, and so indexes the table's
            rows.
        places: [e], the position of each edge's chosen end in the list of chosen nodes.
        neighbours: [e], the node at its other end.
        strengths: [e], its strength.
    """

    other_is_first: bool
    places: Indices
    neighbours: Indices
    strengths: NDArray[np.floating]


class Graph(NamedTuple):
    """The nodes and the edges of one sequence, image, volume or network.

    Attributes:
        shape: The shape of its labels: (T,), (H, W) or (Z, H, W) for a lattice, and otherwise (n,).
        pairs: The edges [E, 2]; None for a lattice, which joins neighbours along each axis.
        strengths: An array for each axis of a lattice, which is one shorter along that axis; or
            one array [E] for `pairs`. None stands for ones.

    Example:
        >>> Graph((2, 2)).edges()[0].tolist()
        [[0, 2], [1, 3], [0, 1], [2, 3]]
    """

    shape: tuple[int, ...]
    pairs: Indices | None = None
    strengths: tuple[NDArray[np.floating], ...] | None = None

    @classmethod
    def from_pairs(cls, size: int, pairs: ArrayLike, name: str = "edges") -> Self:
        """A graph of `size` nodes from a user's edges [E, 2], which are checked."""
        pairs = as_integers(pairs if np.size(pairs) else np.zeros((0, 2)), name, ndim=2, lowest=0)
        if pairs.shape[1] != 2:
            raise ValueError(f"{name} must have shape [edges, 2], not {list(pairs.shape)}")
        if pairs.max(initial=0) >= size:
            raise ValueError(f"{name} names node {pairs.max()}, but there are only {size} nodes")
        if (loops := pairs[:, 0] == pairs[:, 1]).any():
            raise ValueError(f"{name} joins node {pairs[loops][0, 0]} to itself")
        distinct, counts = np.unique(np.sort(pairs, axis=1), axis=0, return_counts=True)
        if (counts > 1).any():
            i, j = distinct[counts > 1][0]
            raise ValueError(
                f"{name} joins nodes {i} and {j} twice; list each edge in one direction"
            )
        return cls((size,), pairs)

    @classmethod
    def chains(cls, lengths: Sequence[int]) -> Self:
        """One graph of separate chains with these positive `lengths`, and edges of strength 1."""
        is_last = np.zeros(sum(lengths), bool)
        is_last[np.cumsum(lengths) - 1] = True
        first = np.flatnonzero(~is_last)
        return cls((len(is_last),), np.column_stack([first, first + 1]))

    @classmethod
    def joined(cls, graphs: Sequence["Graph"]) -> Self:
        """Several graphs as one, with their nodes numbered one graph after another."""
        if all(len(g.shape) == 1 and g.pairs is None and g.strengths is None for g in graphs):
            return cls.chains([graph.size for graph in graphs])
        starts = np.cumsum([0, *(graph.size for graph in graphs)])
        pairs, strengths = zip(*(graph.edges() for graph in graphs), strict=True)
        renumbered = [
            graph_pairs + start for graph_pairs, start in zip(pairs, starts[:-1], strict=True)
        ]
        return cls((int(starts[-1]),), np.concatenate(renumbered), (np.concatenate(strengths),))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return math.prod(self.shape)

    @property
    def is_forest(self) -> bool:
        """Whether the graph has no loop, which holds if edges + connected parts = nodes."""
        if self.pairs is None:
            return self.size == max(self.shape)
        return bool(len(self.pairs) + connected_components(self.adjacency())[0] == self.size)

    def edges(self) -> tuple[Indices, NDArray[np.float64]]:
        """Every edge's two nodes [E, 2], and its strength [E]."""
        ends = self._ends(np.arange(self.size).reshape(self.shape))
        pairs = np.concatenate([np.stack(part, axis=-1).reshape(-1, 2) for part in ends])
        if self.strengths is None:
            return pairs, np.ones(len(pairs))
        return pairs, np.concatenate([part.ravel() for part in self.strengths], dtype=float)

    def adjacency(self) -> csr_array:
        """A sparse matrix [n, n] with an entry at (i, j) for each edge."""
        pairs = self.edges()[0].astype(np.int32)
        return coo_array((np.ones(len(pairs)), tuple(pairs.T)), (self.size, self.size)).tocsr()

    def incident(self, nodes: Indices) -> Iterator[Incident]:
        """The edges that touch some distinct `nodes` [m], in groups of one direction each.

        On a lattice the work goes with m, since the graph's other edges are never listed.
        """
        if self.pairs is not None:
            pairs, strengths = self.edges()
            places = np.full(self.size, -1)
            places[nodes] = np.arange(len(nodes))
            for end in (0, 1):
                touches = places[pairs[:, end]] >= 0
                chosen, neighbours = pairs[touches, end], pairs[touches, 1 - end]
                yield Incident(end == 1, places[chosen], neighbours, strengths[touches])
            return
        coordinates = np.array(np.unravel_index(nodes, self.shape))
        for axis, length in enumerate(self.shape):
            stride = math.prod(self.shape[axis + 1 :])
            for step, border in ((-1, 0), (1, length - 1)):
                (inside,) = np.nonzero(coordinates[axis] != border)
                first = coordinates[:, inside]  # an edge's strength is stored at its first node
                first[axis] += min(step, 0)
                edge_strengths = (
                    self.strengths[axis][*first] if self.strengths else np.ones(len(inside))
                )
                yield Incident(step < 0, inside, nodes[inside] + step * stride, edge_strengths)

    def with_contrast(self, features: NDArray[np.number]) -> Self:
        """The graph with strengths that fall from 1 towards 0 where `features` [*shape, D] change.

        With d² the squared distance between an edge's two ends, its strength is
        exp(-d² / (2 mean(d²))), so the features' units do not matter.
        """
        differences = (b - a for a, b in self._ends(features.astype(np.float32, copy=False)))
        squares = [
            np.einsum("...c,...c->...", difference, difference) for difference in differences
        ]
        total = float(sum(square.sum() for square in squares))
        rate = sum(square.size for square in squares) / (2 * total) if total > 0 else 0.0
        return self._replace(strengths=tuple(np.exp(-rate * square) for square in squares))

    def _ends[T: np.generic](self, values: NDArray[T]) -> Iterator[tuple[NDArray[T], NDArray[T]]]:
        """For each array of `strengths`, the `values` [*shape, ...] at its edges' two ends."""
        if self.pairs is not None:
            yield values[self.pairs[:, 0]], values[self.pairs[:, 1]]
            return
        for axis in range(len(self.shape)):
            earlier_axes = (slice(None),) * axis
            yield values[*earlier_axes, :-1], values[*earlier_axes, 1:]
