"""Exact inference in chains and trees, by passing messages from the leaves to the roots [1].

With b_i(k) = exp(unary[i, k]) Π_children m_c(k), node i sends its parent

    m_i(l) = Σ_k exp(strength_i · table[l, k]) b_i(k) / z_i,    z_i = Σ_k b_i(k),

and log Z = Σ_i log z_i. Autodiff does the work of the second pass; plain chains have quicker passes
in `chains`. All the trees go through one loop, side by side and end to end, so that sentences of
very different lengths need little padding.

For that, the nodes are placed in a table of *slots*, with L rows and B columns. Each tree takes a
rectangle of it, with its root in the top row and every child one row below its parent. The loop
then goes up the rows, and handles all the columns at once.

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
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, dijkstra

from ambigp.arrays import Indices
from ambigp.models.base.checks import AnyArray
from ambigp.models.crf import chains
from ambigp.models.crf.graph import Graph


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
        links: The edges between the slots.
    """

    nodes: AnyArray
    slots: AnyArray
    links: Links

    def spread(self, values: Any) -> Any:
        """The nodes' `values` [n, K] in the slots: [L, K, B], so that loops over B vectorise."""
        return values[self.nodes].swapaxes(1, 2)

    def gathered(self, values: Any) -> Any:
        """The nodes' values [n, ...] from the slots' [L, B, ...]."""
        return values.reshape(-1, *values.shape[2:])[self.slots]


def lay_out(graph: Graph, *, coarse: bool = False) -> Forest:
    """Place the nodes of a `graph` without loops in slots. Each tree's root is its first node.

    With `coarse`, L and B are rounded up to powers of two, so that similar forests get slots of
    one shape, and share compiled code.
    """
    # 1. Find each node's tree, its depth, and its rank among that tree's nodes at that depth.
    adjacency = graph.adjacency()
    _, tree = connected_components(adjacency)
    roots = np.unique(tree, return_index=True)[1]
    depth = dijkstra(adjacency, False, roots, unweighted=True, min_only=True).astype(np.intp)
    order = np.lexsort((depth, tree))
    tree_and_depth = (tree.astype(np.intp) * graph.size + depth)[order]
    rank = np.empty_like(order)
    rank[order] = np.arange(graph.size) - np.searchsorted(tree_and_depth, tree_and_depth)

    # 2. Depth and rank are a node's row and column in its tree's rectangle. Pack the rectangles.
    extents = np.zeros((len(roots), 2), np.intp)
    np.maximum.at(extents, tree, np.column_stack([depth, rank]) + 1)
    round_up = _power_of_two if coarse else int
    height = round_up(int(extents[:, 0].max()))
    row, column = (_corners(extents, height)[tree] + np.column_stack([depth, rank])).T
    shape = height, round_up(int(column.max()) + 1)

    def in_slots[T: np.generic](nodes: Indices, values: NDArray[T]) -> NDArray[T]:
        slots = np.zeros(shape, values.dtype)
        slots[row[nodes], column[nodes]] = values
        return slots

    # 3. Record each edge in its child's slot.
    pairs, strengths = graph.edges()
    flipped = depth[pairs[:, 0]] > depth[pairs[:, 1]]
    parent, child = np.where(flipped[:, None], pairs[:, ::-1], pairs).T
    are_plain_chains = not rank.any() and not flipped.any() and np.all(strengths == 1)
    if are_plain_chains:
        links = Links(in_slots(child, strengths), None, None)
    else:
        links = Links(
            in_slots(child, strengths), in_slots(child, column[parent]), in_slots(child, flipped)
        )
    nodes = np.arange(graph.size)
    return Forest(in_slots(nodes, nodes), row * shape[1] + column, links)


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
    """An exact draw of the slots' labels [L, B], from the roots down.

    Args:
        key: A JAX random key.
        links: The edges between the slots.
        unary: [L, K, B], as `Forest.spread` gives it.
        table: [K, K], with the class of an edge's first node first.
    """
    rows, _, columns = unary.shape
    if links.parents is None:
        straight = jnp.broadcast_to(jnp.arange(columns), (rows, columns))
        links = Links(links.strengths, straight, jnp.zeros((rows, columns), bool))

    def draw(above: Array, row: tuple[Array, Array, Links]) -> tuple[Array, Array]:
        row_key, log_beliefs, link = row
        edge = _edges(link, table)[above[link.parents], :, jnp.arange(columns)]
        labels = jax.random.categorical(row_key, log_beliefs.T + edge).astype(above.dtype)
        return labels, labels

    by_row = jax.random.split(key, rows), _upwards(links, unary, table)[0], links
    return lax.scan(draw, jnp.zeros(columns, int), by_row)[1]


def _upwards(links: Links, unary: Array, table: Array) -> tuple[Array, Array]:
    """The pass from the leaves to the roots: each slot's log(b / z) [L, K, B] and log z [L, B]."""

    def step(incoming: Array, row: tuple[Array, Links]) -> tuple[Array, tuple[Array, Array]]:
        row_unary, link = row
        log_z = logsumexp(row_unary + incoming, axis=0)
        log_beliefs = row_unary + incoming - log_z
        messages = logsumexp(_edges(link, table) + log_beliefs, axis=1) * (link.strengths != 0)
        return jnp.zeros_like(incoming).at[:, link.parents].add(messages), (log_beliefs, log_z)

    start = jnp.zeros(unary.shape[1:], jnp.result_type(unary, table, links.strengths))
    by_row: tuple[Array, Array] = lax.scan(step, start, (unary, links), reverse=True)[1]
    return by_row


def _edges(link: Links, table: Array) -> Array:
    """The log-potentials [K, K, B] of one row's edges, by the parent's class, then the child's."""
    return jnp.multiply(
        jnp.where(link.flipped, table.T[..., None], table[..., None]), link.strengths
    )


def _corners(extents: Indices, height: int) -> Indices:
    """The top left slot [trees, 2] of each tree's rectangle, given its `extents` [trees, 2].

    The widest go first. They are stacked downwards until one does not fit in `height`, and that one
    starts a new stack to the right.
    """
    corners, row, column, width = np.zeros_like(extents), 0, 0, 0
    for i in np.argsort(-extents[:, 1], kind="stable"):
        if row + extents[i, 0] > height:
            row, column, width = 0, column + width, 0
        corners[i] = row, column
        row, width = row + extents[i, 0], max(width, extents[i, 1])
    return corners


def _power_of_two(size: int) -> int:
    """The smallest power of two that is at least `size`, and at least 8."""
    return 1 << max(3, int(size - 1).bit_length())
