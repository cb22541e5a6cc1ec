"""A conditional random field's marginals at given potentials.

They are exact on a graph without loops. Any other gets tree-reweighted belief propagation (TRW),
from `inference/trw/`.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import softmax

from ambigp.inference.errors import ConvergenceWarning
from ambigp.inference.trw import edges
from ambigp.inference.trw.prediction import predict_marginals
from ambigp.models.crf import forest
from ambigp.models.crf.graph import Graph

TRW_TOL = 1e-2
TRW_ITERATIONS = 2000


class NodeProbabilities(NamedTuple):
    """Class probabilities [n, K], and whether every run of TRW behind them converged."""

    probabilities: NDArray[np.floating]
    converged: bool


def graph_marginals(
    graph: Graph, unaries: NDArray[np.floating], tables: NDArray[np.floating]
) -> NodeProbabilities:
    """Each node's class probabilities [n, K], averaged over S draws of the potentials.

    Args:
        graph: The n nodes and their edges.
        unaries: [S, n, K], the log-potential of each class at each node.
        tables: [S, K, K], the log-potential of each pair of classes on an edge.
    """
    if not tables.any():
        return NodeProbabilities(softmax(unaries, axis=-1).mean(axis=0), True)
    if graph.is_forest:
        layout, draws = forest.lay_out(graph, coarse=True), zip(unaries, tables, strict=True)
        total = sum(
            np.asarray(_exact(layout.links, layout.spread(unary), table)) for unary, table in draws
        )
        return NodeProbabilities(layout.gathered(np.swapaxes(total, 1, 2)) / len(tables), True)
    solutions = list(_by_trw(graph, unaries, tables))
    mean = sum(beliefs for beliefs, _ in solutions) / len(solutions)
    converged = all(has_converged for _, has_converged in solutions)
    return NodeProbabilities(np.reshape(mean, (graph.size, -1)), converged)


def _by_trw(
    graph: Graph, unaries: NDArray[np.floating], tables: NDArray[np.floating]
) -> Iterator[NodeProbabilities]:
    """Each draw's approximate marginals on a graph with loops; [H, W, K] if that is a grid."""
    if len(graph.shape) == 2:
        strengths = (graph.strengths[1], graph.strengths[0]) if graph.strengths else None
        for unary, table in zip(unaries, tables, strict=True):
            grid = unary.reshape(*graph.shape, -1)
            solved = predict_marginals(
                grid, table, strengths, tol=TRW_TOL, max_iterations=TRW_ITERATIONS
            )
            yield NodeProbabilities(solved.probabilities, bool(solved.converged))
        return
    links = jax.device_put((*graph.edges(), edges.appearance(graph)))
    for unary, table in zip(unaries, tables, strict=True):
        beliefs, converged = edges.marginals(
            unary.astype("f4"), table.astype("f4"), *links, TRW_TOL / 10, TRW_ITERATIONS
        )
        yield NodeProbabilities(np.asarray(beliefs), bool(converged))


def warn_unless_converged(converged: Sequence[bool]) -> None:
    """Warn if TRW ran out of iterations, given whether it `converged` on each image."""
    if failed := len(converged) - sum(converged):
        message = (
            f"belief propagation did not converge in {TRW_ITERATIONS} iterations on {failed} of "
            f"{len(converged)} images; their probabilities are those of the last iteration"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


@jax.jit
def _exact(links: forest.Links, unary: Array, table: Array) -> Array:
    return forest.marginals(links, unary, table)
