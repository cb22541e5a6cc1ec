"""The probabilities of a `GPStruct` whose edges were set on held-out pixels."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ambigp.inference.predict.beliefs import (
    TRW_ITERATIONS,
    TRW_TOL,
    NodeProbabilities,
    graph_marginals,
)
from ambigp.inference.trw.prediction import volume_marginals
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.smoothing import Smoothing

type Box = tuple[slice, ...]

_TINY = 1e-30
_TILE = 192  # the longest side of the part of a volume that is solved at once
_MARGIN = 8  # voxels at a tile's border that are solved only as context for the others
_VOLUME_TOL = TRW_TOL / 4  # messages settle more slowly than in a plane, so a step says less


def smoothed(
    smoothing: Smoothing,
    graph: Graph,
    f: NDArray[np.floating],
    evidence: NDArray[np.floating] | None = None,
) -> NodeProbabilities:
    """Calibrated probabilities [n, K]: softmax(own_weight · f + smoothed_weight · log q).

    Here q is the Potts field's marginals, from `log_marginals`.

    Args:
        smoothing: The field's settings and the two weights.
        graph: The field's graph, from `Smoothing.sharpened`.
        f: [n, K], the nodes' logits before smoothing.
        evidence: [n, K], the log likelihood of what is observed at each node. It joins the field's
            unaries, and is topped up afterwards so that it counts at least once.
    """
    logits, converged = smoothing.own_weight * f, True
    if smoothing.smoothed_weight:
        log_q, converged = log_marginals(smoothing, graph, f, evidence)
        logits += smoothing.smoothed_weight * log_q
    if evidence is not None:  # q holds it once already
        logits += max(1 - smoothing.smoothed_weight, 0) * evidence
    return NodeProbabilities(softmax(logits, axis=-1), converged)


def log_marginals(
    smoothing: Smoothing,
    graph: Graph,
    f: NDArray[np.floating],
    evidence: NDArray[np.floating] | None = None,
) -> tuple[NDArray[Any], bool]:
    """The Potts field's log-marginals log q [n, K], and whether belief propagation converged.

    A large volume is solved in overlapping tiles.

    Args:
        smoothing, graph: The field's settings, and its graph.
        f: [n, K], the nodes' logits before smoothing.
        evidence: [n, K], the log likelihood of what is observed at each node.
    """
    unary = smoothing.unary_weight * f + (0 if evidence is None else evidence)
    if len(graph.shape) < 3 or 1 in graph.shape:
        tables = smoothing.strength * np.eye(f.shape[-1], dtype=f.dtype)[None]
        beliefs = graph_marginals(graph, unary[None], tables)
        return floored_log(beliefs.probabilities), beliefs.converged
    unary, converged = unary.reshape(*graph.shape, -1), True
    q = np.empty_like(unary)
    for outer, inner in _tiles(graph.shape):
        rewards = [smoothing.strength * edges for edges in cropped(graph, outer).strengths or ()]
        marginals, has_converged = volume_marginals(
            unary[outer], rewards, tol=_VOLUME_TOL, max_iterations=TRW_ITERATIONS
        )
        q[outer][inner], converged = marginals[inner], converged and has_converged
    return floored_log(q.reshape(f.shape)), converged


def cropped(graph: Graph, box: Box) -> Graph:
    """The part of a lattice inside a `box`, which is a slice along each axis."""
    assert graph.strengths is not None
    strengths = tuple(
        axis_strengths[*box[:axis], box[axis].start : box[axis].stop - 1, *box[axis + 1 :]].copy()
        for axis, axis_strengths in enumerate(graph.strengths)
    )
    return Graph(tuple(side.stop - side.start for side in box), strengths=strengths)


def floored_log(probabilities: NDArray[np.floating]) -> NDArray[Any]:
    """The logarithms of `probabilities`, which are first raised to 1e-30 to stay finite."""
    return np.asarray(np.log(np.maximum(probabilities, _TINY)))


def _tiles(shape: tuple[int, ...]) -> Iterator[tuple[Box, Box]]:
    """Overlapping boxes of one shape, each with the part of itself that is not margin."""
    sides = []
    for size in shape:
        count = max(math.ceil((size - 2 * _MARGIN) / (_TILE - 2 * _MARGIN)), 1)
        length = math.ceil((size - 2 * _MARGIN) / count) + 2 * _MARGIN
        starts = np.linspace(0, size - length, count).round().astype(int).tolist()
        sides.append([(slice(i, i + length), slice(_MARGIN if i else 0, None)) for i in starts])
    for boxes in itertools.product(*sides):  # a later tile overwrites an earlier one's margin
        outer, inner = zip(*boxes, strict=True)
        yield outer, inner
