"""Users' sequences, images, volumes and networks, checked and brought into one form."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ambigp.models.base.checks import as_list
from ambigp.models.base.sparse import SparseRows
from ambigp.models.crf.fields import described, padded
from ambigp.models.crf.graph import Graph, Indices
from ambigp.models.crf.maps import as_feature_maps
from ambigp.models.crf.pseudo import neighbour_counts


class Structure(NamedTuple):
    """One graph with its data.

    Attributes:
        features: [*graph.shape, D]; or for a chain or a list of edges, a sparse matrix [n, D].
        observed: What is known of its labels, as arrays with a row for each node; or None.
    """

    features: Any
    graph: Graph
    observed: Any = None


def as_structures(X: ArrayLike, edges: Any, *, contrast: bool) -> list[Structure]:
    """Feature maps as lattices; or with `edges`, an array [E, 2] for each, as those graphs."""
    is_sparse = isinstance(X, list | tuple) and any(map(sparse.issparse, X))
    if is_sparse and contrast:
        raise ValueError("pairwise='contrast' needs dense features")
    maps = _as_sparse_maps(X) if is_sparse else as_feature_maps(X)
    graphs = [Graph(each.shape[:-1]) for each in maps]
    if edges is not None:
        edges = as_list(edges, "edges")
        if len(edges) != len(maps) or maps[0].ndim != 2:
            raise ValueError(
                "edges must be a list with an array [edges, 2] for each graph, and X a list with "
                f"its [nodes, features]; there are {len(edges)} of the first, and {len(maps)} of "
                f"the second with {maps[0].ndim} axes each"
            )
        sized = enumerate(zip(graphs, edges, strict=True))
        graphs = [Graph.from_pairs(graph.size, own, f"edges[{i}]") for i, (graph, own) in sized]
    pairs = zip(maps, graphs, strict=True)
    return [Structure(x, graph.with_contrast(x) if contrast else graph) for x, graph in pairs]


def joined_features(structures: Sequence[Structure]) -> Any:
    """All their nodes' features [n, D]."""
    if sparse.issparse(structures[0].features):
        return _stacked([each.features for each in structures])
    return _stacked([each.features.reshape(each.graph.size, -1) for each in structures])


def whole_structures(structures: Sequence[Structure]) -> dict[str, Any]:
    """The exact likelihood's `X`, with `strengths` or `trees` as `described` gives them."""
    data = described([each.graph for each in structures])
    if "trees" in data:
        return {"X": _floats(joined_features(structures)), **data}
    return {"X": padded([each.features for each in structures], mode="edge").astype(float), **data}


def conditional_rows(
    structures: Sequence[Structure], labels: Iterable[Any], nodes: Sequence[Indices], classes: int
) -> dict[str, Any]:
    """The pseudo-likelihood's `X` [m, D] and `neighbours` [m, 2, K] for some `nodes` of each.

    Their neighbours have the `labels`: classes [n], or probabilities [..., K].
    """
    X, counts = [], []
    for (features, graph, _), own, chosen in zip(structures, labels, nodes, strict=True):
        X.append(features[chosen if features.ndim == 2 else np.unravel_index(chosen, graph.shape)])
        own = own.reshape(graph.shape + own.shape[1:][-1:])
        counts.append(np.stack(neighbour_counts(graph, own, chosen, classes), axis=1))
    return {"X": _floats(_stacked(X)), "neighbours": np.concatenate(counts)}


def padded_labels(structures: Sequence[Structure], labels: Sequence[Any]) -> Any:
    """Each structure's `labels` [n, ...] as one array [N, H, W, ...] or [N, T, ...], with -1."""
    pairs = zip(structures, labels, strict=True)
    if len(structures[0].graph.shape) == 2:
        labels = [own.reshape(*each.graph.shape, *own.shape[1:]) for each, own in pairs]
    return padded(labels, constant_values=-1).astype(np.int64)


def _as_sparse_maps(X: Any) -> list[Any]:
    maps = [sparse.csr_array(each) for each in X]
    for i, each in enumerate(maps):
        if each.ndim != 2 or 0 in each.shape or each.shape[1] != maps[0].shape[-1]:
            raise ValueError(
                f"each sparse matrix must be [tokens, {maps[0].shape[-1]}], but X[{i}] has shape "
                f"{list(each.shape)}"
            )
        if each.dtype.kind not in "biuf" or not np.isfinite(each.data).all():
            raise ValueError(f"X[{i}] must hold finite numbers only")
    return maps


def _stacked(rows: Sequence[Any]) -> Any:
    if sparse.issparse(rows[0]):
        return SparseRows.of(sparse.vstack(rows, "csr"))
    return rows[0] if len(rows) == 1 else np.concatenate(rows)


def _floats(X: Any) -> Any:
    return X if isinstance(X, SparseRows) else X.astype(float)
