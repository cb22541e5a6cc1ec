"""What a bag keeps of each learner: a few draws of its potentials, without its training data."""

from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ambigp.arrays import Floats
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.predict.beliefs import NodeProbabilities, graph_marginals
from ambigp.inference.predict.structured import posterior_draws
from ambigp.inference.runtime.compilation import jit, numerics, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.immutable import Immutable
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import FeatureMap
from ambigp.models.kernels import Kernel

_BLOCK = 1024  # pixels whose kernel rows are in memory together
_MOST_UNARIES = 2**24  # of several draws together
_BY_DRAW = "coefficients", "tables", "residuals"  # the fields whose first axis counts the draws


class Potentials(Immutable):
    """S posterior draws of a `GPStruct` that share a kernel: all that prediction needs.

    Attributes:
        kernel: With numbers for its parameters.
        mean: [K] the prior mean of f.
        inducing: [M, D] the inducing inputs.
        coefficients: [S, K, M]; the unaries are mean + coefficients @ kernel(inducing, x).
        tables: [S, K, K] the log-potential of each pair of classes on an edge.
        contrast: Whether an edge weakens as its pixels' features differ.
        whitening: [M, M] for a dense prior, which leaves a residual at new pixels; else None.
        residuals: [S, K], standard normal. A draw's residual is the same all over an image.
    """

    kernel: Kernel
    mean: Floats | Array
    inducing: Floats | Array
    coefficients: Floats | Array
    tables: Floats | Array
    contrast: bool
    whitening: Floats | Array | None
    residuals: Floats | Array


def draw_potentials(
    model: GPStruct, problem: Problem, result: Result, count: int
) -> list[Potentials]:
    """Draw about `count` sets of potentials from a learner's posterior, grouped by kernel.

    Where the kernel varies from draw to draw, each draw is a group of its own. For a model with
    `smoothing` only the mean of f is needed, so the posterior's mean may stand in for the draws.

    Args:
        model: The learner's model.
        problem, result: Its trace, and the posterior that a method found.
        count: How many draws to aim for.
    """
    (name,) = problem.gps
    for_mean = model.smoothing is not None
    mixtures = posterior_draws(problem, result, count, for_mean=for_mean)

    # Residuals come in antithetic pairs. They add nothing to the mean of f.
    num_classes = problem.gps[name].weights[1]
    normals = np.random.default_rng(0).normal(size=(max(count, 2), num_classes))
    if for_mean:
        normals = np.zeros_like(normals)
    residuals = np.stack([normals, -normals], axis=1).reshape(-1, num_classes)

    groups = []
    for mixture in mixtures:
        group_size = mixture.size if problem.fixes_priors(mixture.fixed) else 1
        for first in range(0, mixture.size, group_size):
            draws = {
                site: values[first : first + group_size] for site, values in mixture.varying.items()
            }
            group_residuals, residuals = residuals[:group_size], residuals[group_size:]
            groups.append(
                to_numpy(_potentials(model, problem, mixture.fixed, draws, group_residuals))
            )
    return groups


@numerics()
def average_marginals(groups: Sequence[Potentials], features: FeatureMap) -> NodeProbabilities:
    """The marginals [*shape, K] of an image with these `features` [*shape, D], over all draws.

    Each draw's marginals come from belief propagation under its own table, and are then averaged.
    Memory does not grow with the number of draws.
    """
    pixels, graph = features.reshape(-1, features.shape[-1]), Graph(features.shape[:-1])
    total, converged = np.zeros((len(pixels), len(groups[0].mean)), np.float32), True
    for group in groups:
        if not group.tables.any():  # without edges, a pixel's marginals are a softmax
            for rows, block_values in _in_blocks(_summed_softmax, group, pixels):
                total[rows] += block_values
            continue
        group_graph = graph.with_contrast(features) if group.contrast else graph
        for part in _split(group, max(_MOST_UNARIES // total.size, 1)):
            unaries = np.empty((len(part.tables), *total.shape), np.float32)
            for rows, block_values in _in_blocks(_unaries, part, pixels):
                unaries[:, rows] = block_values
            beliefs = graph_marginals(group_graph, unaries, np.asarray(part.tables))
            total += len(unaries) * beliefs.probabilities
            converged &= beliefs.converged
    total /= _finite(total).sum(axis=1, keepdims=True)
    return NodeProbabilities(total.reshape(*graph.shape, -1), converged)


@numerics()
def average_unaries(
    groups: Sequence[Potentials], X: FeatureMap, weights: NDArray[np.float32]
) -> NDArray[np.float32]:
    """The weighted mean [n, K] of the draws of f at `X` [n, D]; `weights` are [draws, 1 or n]."""
    total, first = np.zeros((len(X), len(groups[0].mean)), np.float32), 0
    weights = weights / weights.sum(axis=0)
    for group in _merged(groups):
        group_weights = weights[first : first + len(group.tables)]
        first += len(group.tables)
        if weights.shape[1] == 1 and len(X) > 1:
            # f is linear in a draw, so their mean costs as little as one.
            means = {
                name: np.average(getattr(group, name), 0, group_weights[:, 0])[None]
                for name in _BY_DRAW
            }
            group = group.replace(**means)
            group_weights = np.full((1, len(X)), group_weights.sum())
        for rows, unaries in _in_blocks(_unaries, group, X):
            total[rows] += np.einsum("sn,snk->nk", group_weights[:, rows], unaries)
    return _finite(total)


def _merged(groups: Sequence[Potentials]) -> list[Potentials]:
    """The same draws in order, with consecutive groups joined if they share a kernel matrix."""

    def basis(group: Potentials) -> list[Floats]:
        return jax.tree.leaves((group.kernel, group.mean, group.inducing))

    merged = [groups[0]]
    for group in groups[1:]:
        last = merged[-1]
        if all(map(np.array_equal, basis(last), basis(group))):
            joined = {k: np.concatenate([getattr(last, k), getattr(group, k)]) for k in _BY_DRAW}
            merged[-1] = last.replace(**joined)
        else:
            merged.append(group)
    return merged


def _finite(values: NDArray[np.float32]) -> NDArray[np.float32]:
    if not np.isfinite(values).all():
        raise NumericalError("the prediction is not finite; check the scale of the features")
    return values


@jit
def _potentials(
    model: GPStruct, problem: Problem, fixed: Values, draws: Values, residuals: Floats | Array
) -> Potentials:
    """Turn S `draws` of the model's sites, which must share a kernel, into `Potentials`."""
    (name,) = problem.gps
    first_draw = {site: values[0] for site, values in draws.items()}
    prior = problem.replay({**fixed, **first_draw}).prior(name)
    whitening = prior.whitening()
    return Potentials(
        kernel=prior.kernel,
        mean=jnp.broadcast_to(prior.mean, prior.shape[1:]),
        inducing=prior.inducing,
        coefficients=jnp.einsum("ml,slk->skm", whitening, draws[f"{name}_weights"]),
        tables=jax.vmap(model.table_at)(draws),
        contrast=model.pairwise == "contrast",
        whitening=whitening if prior.exact else None,
        residuals=residuals,
    )


def _split(group: Potentials, size: int) -> Iterator[Potentials]:
    """The draws of a `group`, in groups of at most `size`."""
    for first in range(0, len(group.tables), size):
        yield group.replace(**{k: getattr(group, k)[first : first + size] for k in _BY_DRAW})


def _in_blocks(
    function: Callable[..., Array], group: Potentials, pixels: FeatureMap
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Apply `function(group, block)` to the features `pixels` [n, D], a block at a time.

    Yields each block's rows and its results [..., rows, K]. Blocks are padded to one size, so that
    images of all sizes share a compilation.
    """
    group = to_device(group)
    for first in range(0, len(pixels), _BLOCK):
        block = pixels[first : first + _BLOCK]
        padded = np.zeros((_BLOCK, block.shape[1]))
        padded[: len(block)] = block
        values = np.asarray(function(group, padded))[..., : len(block)]
        yield slice(first, first + len(block)), values.swapaxes(-1, -2)


@jit
def _unaries(group: Potentials, X: Array) -> Array:
    """Each draw of f at the features `X` [n, D], as [S, K, n].

    The pixels come last, since loops over a last axis as short as K do not vectorise.
    """
    covariance = group.kernel(X, jnp.asarray(group.inducing))
    unaries = jnp.einsum("skm,nm->skn", group.coefficients, covariance) + group.mean[:, None]
    if group.whitening is not None:
        residual_variance = group.kernel.diagonal(X) - jnp.sum(
            (covariance @ group.whitening) ** 2, axis=1
        )
        unaries += group.residuals[..., None] * jnp.sqrt(jnp.maximum(residual_variance, 0))
    return unaries.astype(jnp.float32)


@jit
def _summed_softmax(group: Potentials, X: Array) -> Array:
    """The class probabilities [K, n] of pixels without edges, summed over the draws."""
    return jax.nn.softmax(_unaries(group, X), axis=1).sum(axis=0)
