"""Exact inference in chains and trees, by passing messages from the leaves to the roots [1].

With b_i(k) = exp(unary[i, k]) Π_children m_c(k), node i sends its parent

    m_i(l) = Σ_k exp(strength_i · table[l, k]) b_i(k) / z_i,    z_i = Σ_k b_i(k),

and log Z = Σ_i log z_i. Autodiff does the work of the second pass; plain chains have quicker passes
in `chains`. All the trees go through one loop, side by side and end to end, so that sentences of
very different lengths need little padding.

References:
    [1] Kschischang, Frey and Loeliger. Factor graphs and the sum-product algorithm. IEEE
        Transactions on Information Theory 47(2), 2001.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp
from scipy.sparse.csgraph import connected_components, dijkstra

from ambigp.models.crf import chains
from ambigp.models.crf.graph import Graph, Indices


class Links(NamedTuple):
    """How the slots of L rows and B columns are joined. A parent is in the row above its child.

    Attributes:
        strengths: [L, B], of each slot's edge to its parent; 0 for a root and for an empty slot.
        parents: [L, B], the parent's column. None for plain chains: each parent is then straight
            above its child, it is the first node of their edge, and that edge's strength is 1.
        flipped: [L, B], whether the child is the first node of that edge; None as for `parents`.
    """

    strengths: Any
    parents: Any
    flipped: Any


class Forest(NamedTuple):
    """A graph without loops, laid out in slots.

    Attributes:
        nodes: [L, B], the node in each slot; an empty one repeats node 0.
        slots: [n], each node's slot, as a flat index.
    """

    nodes: Any
    slots: Any
    links: Links

    def spread(self, values: Any) -> Any:
        """The nodes' `values` [n, K] in the slots: [L, K, B], so that loops over B vectorise."""
        return values[self.nodes].swapaxes(1, 2)

    def gathered(self, values: Any) -> Any:
        """The nodes' values [n, ...] from the slots' [L, B, ...]."""
        return values.reshape(-1, *values.shape[2:])[self.slots]


def lay_out(graph: Graph, *, coarse: bool = False) -> Forest:
    """Root each tree at its first node. With `coarse`, similar forests get slots of one shape."""
    adjacency, (pairs, strengths) = graph.adjacency(), graph.edges()
    _, tree = connected_components(adjacency)
    roots = np.unique(tree, return_index=True)[1]
    depth = dijkstra(adjacency, False, roots, unweighted=True, min_only=True).astype(np.intp)
    order = np.lexsort((depth, tree))
    level = (tree.astype(np.intp) * graph.size + depth)[order]
    rank = np.empty_like(order)  # among the nodes of one tree at one depth
    rank[order] = np.arange(graph.size) - np.searchsorted(level, level)
    extents = np.zeros((len(roots), 2), np.intp)
    np.maximum.at(extents, tree, np.column_stack([depth, rank]) + 1)
    fitted = _rounded if coarse else int
    height = fitted(int(extents[:, 0].max()))
    row, column = (_corners(extents, height)[tree] + np.column_stack([depth, rank])).T
    shape = height, fitted(int(column.max()) + 1)

    flipped = depth[pairs[:, 0]] > depth[pairs[:, 1]]
    parent, child = np.where(flipped[:, None], pairs[:, ::-1], pairs).T

    def placed(nodes: Indices, values: Any) -> Any:
        slots = np.zeros(shape, values.dtype)
        slots[row[nodes], column[nodes]] = values
        return slots

    links = Links(*(placed(child, each) for each in (strengths, column[parent], flipped)))
    if not rank.any() and not flipped.any() and np.all(strengths == 1):
        links = Links(links.strengths, None, None)
    every = np.arange(graph.size)
    return Forest(placed(every, every), row * shape[1] + column, links)


def log_normalisers(links: Links, unary: Array, table: Array) -> Array:
    """Each slot's log z [L, B], for `unary` [L, K, B]. Those of a tree sum to its log Z."""
    if links.parents is None:
        return chains.log_normalisers(links.strengths, unary, table)
    return _upwards(links, unary, table)[1]


def marginals(links: Links, unary: Array, table: Array) -> Array:
    """Each slot's class probabilities [L, K, B], which are the gradient ∂ log Z / ∂ unary."""
    gradient: Array = jax.grad(lambda u: log_normalisers(links, u, table).sum())(unary)
    return gradient


def sample(key: Array, links: Links, unary: Array, table: Array) -> Array:
    """An exact draw of the slots' labels [L, B], from the roots down."""
    rows, _, columns = unary.shape
    if links.parents is None:
        straight = jnp.broadcast_to(jnp.arange(columns), (rows, columns))
        links = Links(links.strengths, straight, jnp.zeros((rows, columns), bool))

    def draw(above: Array, row: tuple[Array, Array, Links]) -> tuple[Array, Array]:
        row_key, beliefs, link = row
        edge = _edges(link, table)[above[link.parents], :, jnp.arange(columns)]
        labels = jax.random.categorical(row_key, beliefs.T + edge).astype(above.dtype)
        return labels, labels

    each = jax.random.split(key, rows), _upwards(links, unary, table)[0], links
    return lax.scan(draw, jnp.zeros(columns, int), each)[1]


def _upwards(links: Links, unary: Array, table: Array) -> tuple[Array, Array]:
    """log(b / z) as [L, K, B], and log z as [L, B]."""

    def step(incoming: Array, row: tuple[Array, Links]) -> tuple[Array, tuple[Array, Array]]:
        own, link = row
        log_z = logsumexp(own + incoming, axis=0)
        beliefs = own + incoming - log_z
        messages = logsumexp(_edges(link, table) + beliefs, axis=1) * (link.strengths != 0)
        return jnp.zeros_like(incoming).at[:, link.parents].add(messages), (beliefs, log_z)

    start = jnp.zeros(unary.shape[1:], jnp.result_type(unary, table, links.strengths))
    found: tuple[Array, Array] = lax.scan(step, start, (unary, links), reverse=True)[1]
    return found


def _edges(link: Links, table: Array) -> Array:
    """One row's edges, as [the parent's class, the child's class, B]."""
    return jnp.multiply(
        jnp.where(link.flipped, table.T[..., None], table[..., None]), link.strengths
    )


def _corners(extents: Indices, height: int) -> Indices:
    """Where each rectangle [trees, 2] starts, when they fill columns of `height` in turn."""
    corners, row, column, width = np.zeros_like(extents), 0, 0, 0
    for i in np.argsort(-extents[:, 1], kind="stable"):
        if row + extents[i, 0] > height:
            row, column, width = 0, column + width, 0
        corners[i] = row, column
        row, width = row + extents[i, 0], max(width, extents[i, 1])
    return corners


def _rounded(size: int) -> int:
    return 1 << max(3, int(size - 1).bit_length())
