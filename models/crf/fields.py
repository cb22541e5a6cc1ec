"""The training structures of an exact likelihood, in the two forms that can be summed over.

A `Field` is either `Grids` or `Trees`, which have the same methods. Values come in two layouts:

    by node       [n, ...], the nodes of all N structures one after another, as the GP gives them
    by structure  [N, H, W, ...] or [N, T, ...], padded to the largest, as NumPyro observes them

In the methods, `unary` is [n, K] and `table` is [K, K]. `evidence` [n, K] is the log probability of
what was observed at each node, given its class.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ambigp.models.base.checks import AnyArray
from ambigp.models.base.model import PreparedData
from ambigp.models.crf import exact, forest
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.grid import GridCRF, gibbs_sample


class Grids(NamedTuple):
    """Grids [N, H, W]. Smaller ones are padded with pixels that have no edges, and so no effect.

    Attributes:
        strengths: [N, H, W, 2], of each pixel's edges to the right and downwards.
    """

    strengths: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.strengths.shape[:3])

    def by_node(self, values: Any) -> Any:
        """`values` [N, H, W, ...] as [n, ...], in which the padding counts among the nodes."""
        return values.reshape(-1, *values.shape[3:])

    def by_structure(self, values: Array) -> Array:
        """`values` [n, ...] as [N, H, W, ...]."""
        return values.reshape(*self.shape, *values.shape[1:])

    def log_expectation(self, unary: Array, table: Array, evidence: Array) -> Array:
        """log Z(unary + evidence) - log Z(unary) for each grid, which must be narrow."""

        def of_one_grid(unary: Array, strengths: Array, evidence: Array) -> Array:
            return jnp.asarray(exact.log_expectation(_crf(unary, table, strengths), evidence))

        return jax.vmap(of_one_grid)(
            self.by_structure(unary), self.strengths, self.by_structure(evidence)
        )

    def log_likelihood(self, unary: Array, table: Array, labels: Array) -> Array:
        """Each grid's log p(`labels` [n]), in which the pixels labelled -1 are summed out."""
        return self.log_expectation(unary, table, exact.clamping(labels, len(table)))

    def sample(self, key: Array, unary: Array, table: Array) -> Array:
        """Labels [n]: exact on narrow grids, and from Gibbs sampling on others."""
        _, height, width = self.shape
        draw = exact.sample if exact.is_narrow(height, width, len(table)) else gibbs_sample

        def of_one_grid(key: Array, unary: Array, strengths: Array) -> Array:
            return jnp.asarray(draw(key, _crf(unary, table, strengths)))

        keys = jax.random.split(key, self.shape[0])
        return jax.vmap(of_one_grid)(keys, self.by_structure(unary), self.strengths).ravel()


class Trees(NamedTuple):
    """Chains, trees and forests [N, T], of which the largest has T nodes.

    Attributes:
        layout: All the structures as one forest, arranged for passing messages.
        filled: [N, T], True for a node and False for the padding.
        structure, place: [n], each node's row and column in `filled`.
        pairs, strengths: The edges' nodes [E, 2], and their strengths [E].
    """

    layout: forest.Forest
    filled: AnyArray
    structure: AnyArray
    place: AnyArray
    pairs: AnyArray
    strengths: AnyArray

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.filled.shape)

    def by_node(self, values: Any) -> Any:
        """`values` [N, T, ...] as [n, ...], without the padding."""
        return values[self.structure, self.place]

    def by_structure(self, values: Array) -> Array:
        """`values` [n, ...] as [N, T, ...], padded with -1."""
        blank = jnp.full(self.shape + values.shape[1:], -1, values.dtype)
        return blank.at[self.structure, self.place].set(values)

    def log_expectation(self, unary: Array, table: Array, evidence: Array) -> Array:
        """log Z(unary + evidence) - log Z(unary) for each structure."""
        with_evidence = self._log_normalisers(unary + evidence, table)
        return self._totals(with_evidence - self._log_normalisers(unary, table))

    def log_likelihood(self, unary: Array, table: Array, labels: Array) -> Array:
        """Each structure's log p(`labels` [n]), in which the nodes labelled -1 are summed out.

        Unless some structure is labelled in part, there is nothing to sum, which saves a pass.
        """
        unary, table, labels = map(jnp.asarray, (unary, table, labels))
        is_known = labels >= 0
        has_labels = self._totals(is_known.astype(int)) > 0

        def complete_scores() -> Array:
            """Each node's term [n] in the score of complete labels, with the edges into it."""
            first, second = self.pairs.T
            edges = self.strengths * table[labels[first], labels[second]]
            nodes = jnp.where(labels[:, None] == jnp.arange(len(table)), unary, 0).sum(axis=1)
            return nodes.at[second].add(edges.astype(nodes.dtype))

        @jax.checkpoint  # or a gradient would store this branch's values even when it is not taken
        def partial_scores() -> Array:
            """Each node's term [n] in the log Z of the labellings that agree with `labels`."""
            return self._log_normalisers(unary + exact.clamping(labels, len(table)), table)

        all_complete_or_blank = jnp.all(is_known == has_labels[self.structure])
        scores = lax.cond(all_complete_or_blank, complete_scores, partial_scores)
        return jnp.where(has_labels, self._totals(scores - self._log_normalisers(unary, table)), 0)

    def sample(self, key: Array, unary: Array, table: Array) -> Array:
        """Labels [n], drawn exactly."""
        layout = self.layout
        labels: Array = layout.gathered(
            forest.sample(key, layout.links, layout.spread(unary), table)
        )
        return labels

    def _log_normalisers(self, unary: Array, table: Array) -> Array:
        """A term [n] for each node. Those of a structure sum to its log Z."""
        slots = forest.log_normalisers(self.layout.links, self.layout.spread(unary), table)
        return jnp.asarray(self.layout.gathered(slots))

    def _totals(self, values: Array) -> Array:
        """Each structure's sum [N] of its nodes' `values` [n]."""
        return jax.ops.segment_sum(values, self.structure, self.shape[0])


type Field = Grids | Trees


def field_arguments(graphs: Sequence[Graph]) -> PreparedData:
    """The `graphs` as plain arrays, under the keyword by which `GPStruct` takes them.

    That is `strengths` if all are 2-D grids. Otherwise it is `trees`, and they must have no loops.
    """
    if all(len(graph.shape) == 2 for graph in graphs):
        strengths = np.zeros((len(graphs), *np.max([graph.shape for graph in graphs], axis=0), 2))
        for grid, graph in zip(strengths, graphs, strict=True):
            height, width = graph.shape
            downwards, rightwards = graph.strengths or (1.0, 1.0)
            grid[: height - 1, :width, 1] = downwards
            grid[:height, : width - 1, 0] = rightwards
        return {"strengths": strengths}
    whole = Graph.joined(graphs)
    if not whole.is_forest:
        first = next(i for i, graph in enumerate(graphs) if not graph.is_forest)
        raise ValueError(
            f"graph {first} has loops, and only chains, trees and narrow 2-D grids can be summed "
            "over or simulated exactly; fit it with likelihood='pseudo'"
        )
    pairs, edge_strengths = whole.edges()
    sizes = np.array([graph.size for graph in graphs])
    return {"trees": {"sizes": sizes, "pairs": pairs, "strengths": edge_strengths}}


def field_of(strengths: Any = None, trees: dict[str, Any] | None = None) -> Field:
    """The `Field` for what `field_arguments` returned, which is `strengths` or `trees`."""
    if trees is None:
        return Grids(strengths)
    sizes = trees["sizes"]
    layout = forest.lay_out(Graph((int(sizes.sum()),), trees["pairs"], (trees["strengths"],)))
    filled = np.arange(sizes.max()) < sizes[:, None]
    structure, place = np.nonzero(filled)
    return Trees(layout, filled, structure, place, trees["pairs"], trees["strengths"])


def padded[T: np.generic](arrays: Sequence[NDArray[T]], **pad_options: Any) -> NDArray[T]:
    """`arrays` of several shapes stacked, each padded at its ends by `np.pad` to the largest."""
    largest: Any = np.max([array.shape for array in arrays], axis=0)
    return np.stack(
        [np.pad(array, [(0, n) for n in largest - array.shape], **pad_options) for array in arrays]
    )


def _crf(unary: Array, table: Array, strengths: Array) -> GridCRF:
    """One grid's CRF, from its `unary` [H, W, K] and its `strengths` [H, W, 2]."""
    return GridCRF(unary, table, strengths[:, :-1, 0], strengths[:-1, :, 1])
