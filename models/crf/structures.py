"""Users' sequences, images, volumes and networks, checked and brought into one form."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ambigp.arrays import Floats, Indices
from ambigp.models.base.checks import as_list
from ambigp.models.base.model import PreparedData
from ambigp.models.base.sparse import SparseRows
from ambigp.models.crf.fields import field_arguments, padded
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import FeatureMap, LabelMap, as_feature_maps
from ambigp.models.crf.pseudo import neighbour_counts


class Structure(NamedTuple):
    """One graph with its data.

    Attributes:
        features: [*graph.shape, D]; or for a chain or a list of edges, a sparse matrix [n, D].
        graph: Its nodes and edges.
        observed: What is known of its labels, as arrays with a row for each node; or None.
    """

    features: Any
    graph: Graph
    observed: Any = None


def as_structures(
    X: ArrayLike, edges: Iterable[ArrayLike] | None, *, contrast: bool
) -> list[Structure]:
    """A user's features and edges, checked, as structures without labels.

    Args:
        X: Feature maps, as `as_feature_maps` takes them, or a list of sparse matrices [n, D].
        edges: An array [E, 2] for each element of `X`; or None, for lattices of the maps' shapes.
        contrast: Whether edges weaken where the features change, as in `Graph.with_contrast`.
    """
    is_sparse = isinstance(X, list | tuple) and any(map(sparse.issparse, X))
    if is_sparse and contrast:
        raise ValueError("pairwise='contrast' needs dense features")
    maps = _as_sparse_maps(X) if is_sparse else as_feature_maps(X)
    graphs = [Graph(features.shape[:-1]) for features in maps]
    if edges is not None:
        edges = as_list(edges, "edges")
        if len(edges) != len(maps) or maps[0].ndim != 2:
            raise ValueError(
                "edges must be a list with an array [edges, 2] for each graph, and X a list with "
                f"its [nodes, features]; there are {len(edges)} of the first, and {len(maps)} of "
                f"the second with {maps[0].ndim} axes each"
            )
        graphs = [
            Graph.from_pairs(graph.size, pairs, f"edges[{i}]")
            for i, (graph, pairs) in enumerate(zip(graphs, edges, strict=True))
        ]
    return [
        Structure(features, graph.with_contrast(features) if contrast else graph)
        for features, graph in zip(maps, graphs, strict=True)
    ]


def joined_features(structures: Sequence[Structure]) -> FeatureMap | SparseRows:
    """The features [n, D] of all the nodes of some `structures`: an array, or `SparseRows`."""
    if sparse.issparse(structures[0].features):
        return _stacked([structure.features for structure in structures])
    return _stacked([features.reshape(graph.size, -1) for features, graph, _ in structures])


def whole_structures(structures: Sequence[Structure]) -> PreparedData:
    """The exact likelihood's prepared data, but for the labels.

    Chains and trees give `X` [n, D] and `trees`. Grids give `X` [N, H, W, D] and `strengths`, where
    a smaller grid is padded with copies of its border.
    """
    data = field_arguments([structure.graph for structure in structures])
    if "trees" in data:
        return {"X": _floats(joined_features(structures)), **data}
    X = padded([structure.features for structure in structures], mode="edge")
    return {"X": X.astype(float), **data}


def conditional_rows(
    structures: Sequence[Structure],
    labels: Iterable[NDArray[np.number]],
    nodes: Sequence[Indices],
    classes: int,
) -> PreparedData:
    """The pseudo-likelihood's `X` [m, D] and `neighbours` [m, 2, K], for m chosen nodes in all.

    Args:
        structures: The graphs, with their features.
        labels: For each structure, what its nodes count as when they are neighbours: classes [n],
            or probabilities [n, K] or [*graph.shape, K].
        nodes: For each structure, the numbers of its chosen nodes.
        classes: K.
    """
    X, counts = [], []
    for (features, graph, _), known, chosen in zip(structures, labels, nodes, strict=True):
        where = chosen if features.ndim == 2 else np.unravel_index(chosen, graph.shape)
        X.append(features[where])
        class_axis = known.shape[-1:] if known.ndim > 1 else ()
        label_map = known.reshape(graph.shape + class_axis)
        counts.append(np.stack(neighbour_counts(graph, label_map, chosen, classes), axis=1))
    return {"X": _floats(_stacked(X)), "neighbours": np.concatenate(counts)}


def padded_labels(structures: Sequence[Structure], labels: Sequence[LabelMap]) -> NDArray[np.int64]:
    """Each structure's `labels` [n, ...] in one array [N, H, W, ...] or [N, T, ...].

    The smaller structures are padded with -1.
    """
    if len(structures[0].graph.shape) == 2:
        labels = [
            flat.reshape(*structure.graph.shape, *flat.shape[1:])
            for structure, flat in zip(structures, labels, strict=True)
        ]
    return padded(labels, constant_values=-1).astype(np.int64)


def _as_sparse_maps(X: Any) -> list[sparse.csr_array]:
    """A list of sparse matrices [n, D], checked to be finite and of one width."""
    maps = [sparse.csr_array(matrix) for matrix in X]
    for i, matrix in enumerate(maps):
        if matrix.ndim != 2 or 0 in matrix.shape or matrix.shape[1] != maps[0].shape[-1]:
            raise ValueError(
                f"each sparse matrix must be [tokens, {maps[0].shape[-1]}], but X[{i}] has shape "
                f"{list(matrix.shape)}"
            )
        if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix.data).all():
            raise ValueError(f"X[{i}] must hold finite numbers only")
    return maps


def _stacked(rows: Sequence[FeatureMap] | Sequence[sparse.csr_array]) -> FeatureMap | SparseRows:
    """Blocks of `rows` one below another: an array, or `SparseRows` if they are sparse."""
    if sparse.issparse(rows[0]):
        return SparseRows.of(sparse.vstack(rows, "csr"))
    return rows[0] if len(rows) == 1 else np.concatenate(rows)


def _floats(X: FeatureMap | SparseRows) -> Floats | SparseRows:
    """Features `X` as floats, which `SparseRows` hold already."""
    return X if isinstance(X, SparseRows) else X.astype(float)
