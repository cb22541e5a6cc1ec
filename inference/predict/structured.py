"""A structured model's probabilities: each posterior draw's marginals, and then their average.

A node's class depends on f at every node of its graph, so the moments of f at one input are not
enough. For each draw of f, which comes from `unaries.py`, `beliefs.py` solves the random field. A
model with `smoothing` is instead solved once, at the mean of f, by `smoothed.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from ambigp.arrays import Floats
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.predict.beliefs import (
    NodeProbabilities,
    graph_marginals,
    warn_unless_converged,
)
from ambigp.inference.predict.components import Components, components, independent_draws
from ambigp.inference.predict.new_data import FittedModel
from ambigp.inference.predict.smoothed import smoothed
from ambigp.inference.predict.sparse_features import draws_without_weights, should_draw_by_row
from ambigp.inference.predict.unaries import unary_draws
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import PyTree, jit
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.sparse import SparseRows
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.link import GraphLink, StructuredModel
from ambigp.models.crf.structures import Structure, joined_features

_MOST_NODES = 16_384  # of the chains and trees that are solved together
_MOST_UNARIES = 2**24  # of several draws together


def probabilities(
    trained: FittedModel,
    link: GraphLink,
    X: object,
    *,
    num_draws: int = 64,
    edges: Iterable[ArrayLike] | None = None,
    given: object = None,
) -> Any:
    """Class probabilities for the nodes of users' images, sequences or graphs.

    Args:
        trained, link: The fitted model, and its link for the target that is wanted.
        X, edges: The new features and edges, in the forms that fitting takes.
        num_draws: About how many draws of the posterior to average over.
        given: Labels or annotations of the new nodes, to condition on.

    Returns:
        One array [images, *shape, K] for images of one size. Otherwise a list, with an array
        [*shape, K] for each image, or [nodes, K] for each sequence or graph.
    """
    structures = link.model.structures(X, given, edges)
    features, fitted = structures[0].features, trained.run.priors["f"].inputs
    if features.shape[-1] != fitted.shape[1]:
        raise ValueError(f"X has {features.shape[-1]} features, but f has {fitted.shape[1]}")
    if (was_sparse := isinstance(fitted, SparseRows)) != issparse(features):
        raise ValueError(f"X must be {'sparse' if was_sparse else 'dense'}, as in fitting")
    by_graph = predict(link.model, trained.problem, trained.result, structures, num_draws)
    if link.confusion is not None:
        by_graph = [clean @ link.confusion for clean in by_graph]
    if by_graph[0].ndim == 2:
        return by_graph
    maps = [image.astype(np.float32) for image in by_graph]
    return np.stack(maps) if len({image.shape for image in maps}) == 1 else maps


def predict(
    model: StructuredModel,
    problem: Problem,
    result: Result,
    structures: Sequence[Structure],
    num_draws: int,
) -> list[Floats]:
    """Class probabilities [*shape, K] for each structure, given what is observed of it.

    Args:
        model, problem, result: The fitted model, its trace and its posterior.
        structures: The new graphs, each with its features.
        num_draws: About how many draws of the posterior to average over.
    """
    for_mean = model.smoothing is not None
    is_sparse = issparse(structures[0].features)
    if is_sparse and not for_mean and should_draw_by_row(problem, result, num_draws):
        mixtures = draws_without_weights(problem, result, num_draws)
    else:
        mixtures = posterior_draws(problem, result, num_draws, for_mean=for_mean)
    by_structure, converged = [], []
    with progress.task("Predicting", len(structures)) as advance:
        for batch in _batches(structures):
            graphs = [structure.graph for structure in batch]
            graph = graphs[0] if len(graphs) == 1 else Graph.joined(graphs)
            X = joined_features(batch)
            observed = None if batch[0].observed is None else model.observations(batch)
            solve = _summed_over_draws if model.smoothing is None else _at_mean
            total, has_converged = solve(model, problem, mixtures, graph, X, observed)
            if not np.isfinite(total).all():
                raise NumericalError(
                    "the prediction is not finite; check the scale of the features"
                )
            total /= total.sum(axis=1, keepdims=True)
            pieces = np.split(total, np.cumsum([member.size for member in graphs])[:-1])
            by_structure += [
                piece.reshape(*structure.graph.shape, -1)
                for piece, structure in zip(pieces, batch, strict=True)
            ]
            converged += [has_converged] * len(batch)
            advance(len(batch), "")
    warn_unless_converged(converged)
    return by_structure


def posterior_draws(
    problem: Problem, result: Result, count: int, *, for_mean: bool = False
) -> list[Components]:
    """Draws of a posterior, in groups that each share their fixed hyperparameters.

    Args:
        problem, result: The fitted model and its posterior.
        count: About how many draws to make.
        for_mean: Whether only the mean of f is wanted. A single Gaussian then gives its centre
            alone, unless a GP's prior depends on it.
    """
    if len(result.parts) > 1:
        return independent_draws(problem, result, max(count, 2), seed=0)
    return [components(problem, result, max(count, 2), draws=not for_mean)._replace(gaussian=None)]


def _summed_over_draws(
    model: StructuredModel,
    problem: Problem,
    mixtures: Sequence[Components],
    graph: Graph,
    X: NDArray[np.floating] | SparseRows,
    observed: PyTree,
) -> NodeProbabilities:
    """The marginals [n, K] summed over the draws, for the caller to normalise."""
    (gp,) = problem.gps.values()
    total, converged = np.zeros((graph.size, gp.weights[1])), True
    for chunk in _chunks(mixtures, max(_MOST_UNARIES // total.size, 1)):
        sites = chunk._replace(undrawn=None)  # which compiled code has no use for
        tables = np.asarray(_tables(model, sites))
        unaries = unary_draws(
            problem, chunk, X, graph.shape, "joint" if tables.any() else "marginal"
        )
        if observed is not None:
            unaries += np.asarray(_evidence(model, sites, observed))
        solved = graph_marginals(graph, unaries, tables)
        total += chunk.size * solved.probabilities
        converged &= solved.converged
    return NodeProbabilities(total, converged)


def _at_mean(
    model: StructuredModel,
    problem: Problem,
    mixtures: Sequence[Components],
    graph: Graph,
    X: NDArray[np.floating] | SparseRows,
    observed: PyTree,
) -> NodeProbabilities:
    """The marginals [n, K] at the mean of f. `Smoothing`'s weights allow for its uncertainty."""
    assert model.smoothing is not None
    chunks, evidence = list(_chunks(mixtures, 1)), None
    means = (unary_draws(problem, chunk, X, graph.shape, "none")[0] for chunk in chunks)
    f = sum(means) / len(chunks)
    if observed is not None:
        by_chunk = (np.asarray(_evidence(model, chunk, observed))[0] for chunk in chunks)
        evidence = np.asarray(sum(by_chunk)) / len(chunks)
    return smoothed(model.smoothing, graph, np.asarray(f), evidence)


def _batches(structures: Sequence[Structure]) -> Iterator[list[Structure]]:
    """Batch the structures: chains and users' graphs, which are often small, several at once.

    A grid always begins a new batch.
    """
    batch: list[Structure] = []
    nodes = 0
    for structure in structures:
        if batch and (len(structure.graph.shape) > 1 or nodes + structure.graph.size > _MOST_NODES):
            yield batch
            batch, nodes = [], 0
        batch.append(structure)
        nodes += structure.graph.size
    yield batch


def _chunks(mixtures: Sequence[Components], size: int) -> Iterator[Components]:
    """The draws, at most `size` at a time."""
    done = 0
    for mixture in mixtures:
        for first in range(0, mixture.size, size):
            varying = {name: x[first : first + size] for name, x in mixture.varying.items()}
            yield mixture._replace(varying=varying, first=np.array(done + first))
        done += mixture.size


@jit
def _tables(model: StructuredModel, draws: Components) -> Array:
    """Each draw's log-potentials [S, K, K] of an edge."""
    return draws.map(lambda sites, _: model.table_at(sites))


@jit
def _evidence(model: StructuredModel, draws: Components, observed: PyTree) -> Array:
    """Each draw's log likelihood [S, n, K] of what is observed at each node, given its class."""
    return draws.map(lambda sites, _: model.evidence(sites, observed))
