"""TRW on any graph, from its list of edges: for users' own graphs, and volumes with a table.

All messages are updated together, in logs, and damped. The edges' ρ come from spanning forests:
a lattice has one along each axis, and any other graph is covered by a few.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import log_softmax, logsumexp
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from ambigp.models.crf.graph import Graph

_DAMPING = 0.3
_FEWEST_FORESTS = 8


def appearance(graph: Graph) -> NDArray[np.float64]:
    """ρ [E]: the share of some spanning forests, which cover all edges, that holds each edge."""
    pairs = graph.edges()[0].astype(np.int32)
    if graph.pairs is None:
        return np.full(len(pairs), 1 / sum(length > 1 for length in graph.shape))
    uses, forests = np.zeros(len(pairs), int), 0
    while forests < _FEWEST_FORESTS or not uses.all():
        order = np.argsort(uses, kind="stable")  # the cheapest edges are the least used so far
        costs = coo_array((1.0 + np.arange(len(order)), tuple(pairs[order].T)), (graph.size,) * 2)
        uses[order[minimum_spanning_tree(costs).data.astype(int) - 1]] += 1
        forests += 1
    return np.asarray(uses / forests)


@jax.jit
def marginals(
    unary: Array,
    table: Array,
    pairs: Array,
    strengths: Array,
    rho: Array,
    tol: float,
    max_iterations: int,
) -> tuple[Array, Array]:
    """The beliefs [n, K], and whether no log-message moved by more than `tol` in the end.

    Args:
        unary: [n, K] each node's log-potentials.
        table: [K, K] an edge's log-potentials, by the classes of its first and its second end.
        pairs: [E, 2] the nodes that each edge joins.
        strengths: [E] each edge's multiple of the table.
        rho: [E] the edges' probabilities of `appearance`.
    """
    targets, scale = pairs.T, (strengths / rho).astype(unary.dtype)
    tables = jnp.stack([table.T, table])[..., None]  # [end, the sender's class, the target's, 1]

    def beliefs(messages: Array) -> Array:
        """[K, n], from the messages [2, K, E] into the first and the second ends."""
        weighted = (rho * messages).astype(unary.dtype)
        return unary.T.at[:, targets[0]].add(weighted[0]).at[:, targets[1]].add(weighted[1])

    def update(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        messages, _, iterations = state
        cavities = (beliefs(messages)[:, targets].swapaxes(0, 1) - messages)[::-1]
        sent = logsumexp(cavities[:, :, None] + scale * tables, axis=1)
        step = log_softmax(sent, axis=1) - messages
        return messages + (1 - _DAMPING) * step, jnp.abs(step).max(), iterations + 1

    blank = jnp.zeros((2, len(table), len(pairs)), unary.dtype)
    start = blank, jnp.array(jnp.inf, unary.dtype), jnp.array(0)
    messages, change, _ = lax.while_loop(
        lambda state: (state[1] > tol) & (state[2] < max_iterations), update, start
    )
    return jax.nn.softmax(beliefs(messages).T), change <= tol
