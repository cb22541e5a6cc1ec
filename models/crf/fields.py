"""The training structures of an exact likelihood, in the two forms that can be summed over.

Both take the unaries [n, K] of all N structures' nodes together, and hold labels as an array with
a row for each structure, padded with -1.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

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
        """[n, ...] from [N, H, W, ...]."""
        return values.reshape(-1, *values.shape[3:])

    def by_structure(self, values: Array) -> Array:
        """The inverse of `by_node`."""
        return values.reshape(*self.shape, *values.shape[1:])

    def log_expectation(self, unary: Array, table: Array, evidence: Array) -> Array:
        """log Z(unary + evidence) - log Z(unary) for each grid, which must be narrow."""

        def one(unary: Array, strengths: Array, evidence: Array) -> Array:
            return jnp.asarray(exact.log_expectation(_crf(unary, table, strengths), evidence))

        return jax.vmap(one)(self.by_structure(unary), self.strengths, self.by_structure(evidence))

    def log_likelihood(self, unary: Array, table: Array, labels: Array) -> Array:
        """Each grid's log p(`labels` [n]), in which the pixels labelled -1 are summed out."""
        return self.log_expectation(unary, table, exact.clamping(labels, len(table)))

    def sample(self, key: Array, unary: Array, table: Array) -> Array:
        """Labels [n]: exact on narrow grids, and from Gibbs sampling on others."""
        _, height, width = self.shape
        draw = exact.sample if exact.is_narrow(height, width, len(table)) else gibbs_sample

        def one(key: Array, unary: Array, strengths: Array) -> Array:
            return jnp.asarray(draw(key, _crf(unary, table, strengths)))

        keys = jax.random.split(key, self.shape[0])
        return jax.vmap(one)(keys, self.by_structure(unary), self.strengths).ravel()


class Trees(NamedTuple):
    """Chains, trees and forests [N, T], of which the largest has T nodes.

    Attributes:
        layout: Of all of them together.
        filled: [N, T], False for the padding.
        structure, place: [n], each node's row and column there.
        pairs, strengths: The edges' nodes [E, 2], and their strengths [E].
    """

    layout: forest.Forest
    filled: Any
    structure: Any
    place: Any
    pairs: Any
    strengths: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.filled.shape)

    def by_node(self, values: Any) -> Any:
        """[n, ...] from [N, T, ...]."""
        return values[self.structure, self.place]

    def by_structure(self, values: Array) -> Array:
        """The inverse of `by_node`."""
        blank = jnp.full(self.shape + values.shape[1:], -1, values.dtype)
        return blank.at[self.structure, self.place].set(values)

    def log_expectation(self, unary: Array, table: Array, evidence: Array) -> Array:
        """log Z(unary + evidence) - log Z(unary) for each structure."""
        given, free = (self._log_normalisers(each, table) for each in (unary + evidence, unary))
        return self._totals(given - free)

    def log_likelihood(self, unary: Array, table: Array, labels: Array) -> Array:
        """Each structure's log p(`labels` [n]), in which the nodes labelled -1 are summed out.

        Unless some structure is labelled in part, there is nothing to sum, which saves a pass.
        """
        unary, table, labels = map(jnp.asarray, (unary, table, labels))
        is_known = labels >= 0
        has_labels = self._totals(is_known.astype(int)) > 0

        def looked_up() -> Array:
            first, second = self.pairs.T
            edges = self.strengths * table[labels[first], labels[second]]
            nodes = jnp.where(labels[:, None] == jnp.arange(len(table)), unary, 0).sum(axis=1)
            return nodes.at[second].add(edges.astype(nodes.dtype))

        @jax.checkpoint  # or a gradient would store this branch's values even when it is not taken
        def summed_out() -> Array:
            return self._log_normalisers(unary + exact.clamping(labels, len(table)), table)

        given = lax.cond(jnp.all(is_known == has_labels[self.structure]), looked_up, summed_out)
        return jnp.where(has_labels, self._totals(given - self._log_normalisers(unary, table)), 0)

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


def described(graphs: Sequence[Graph]) -> dict[str, Any]:
    """The argument of `GPStruct` that holds these graphs: `strengths` or `trees`."""
    if all(len(graph.shape) == 2 for graph in graphs):
        strengths = np.zeros((len(graphs), *np.max([graph.shape for graph in graphs], axis=0), 2))
        for own, ((height, width), _, each) in zip(strengths, graphs, strict=True):
            own[: height - 1, :width, 1], own[:height, : width - 1, 0] = each or (1.0, 1.0)
        return {"strengths": strengths}
    whole = Graph.joined(graphs)
    if not whole.is_forest:
        first = next(i for i, graph in enumerate(graphs) if not graph.is_forest)
        raise ValueError(
            f"graph {first} has loops, and only chains, trees and narrow 2-D grids can be summed "
            "over or simulated exactly; fit it with likelihood='pseudo'"
        )
    pairs, weights = whole.edges()
    sizes = np.array([graph.size for graph in graphs])
    return {"trees": {"sizes": sizes, "pairs": pairs, "strengths": weights}}


def field_of(strengths: Any = None, trees: dict[str, Any] | None = None) -> Field:
    """The inverse of `described`."""
    if trees is None:
        return Grids(strengths)
    sizes = trees["sizes"]
    layout = forest.lay_out(Graph((int(sizes.sum()),), trees["pairs"], (trees["strengths"],)))
    filled = np.arange(sizes.max()) < sizes[:, None]
    structure, place = np.nonzero(filled)
    return Trees(layout, filled, structure, place, trees["pairs"], trees["strengths"])


def padded(arrays: Sequence[NDArray[Any]], **how: Any) -> NDArray[Any]:
    """Arrays of several shapes as one, each filled out to the largest as `np.pad` does it."""
    shape: Any = np.max([each.shape for each in arrays], axis=0)
    return np.stack([np.pad(x, [(0, n) for n in shape - x.shape], **how) for x in arrays])


def _crf(unary: Array, table: Array, strengths: Array) -> GridCRF:
    return GridCRF(unary, table, strengths[:, :-1, 0], strengths[:-1, :, 1])
