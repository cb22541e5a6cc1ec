"""A `GPStruct` posterior's per-pixel probabilities: TRW for each draw, then the average."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Result
from ambigp.inference.predict.beliefs import TRW_ITERATIONS, TRW_TOL
from ambigp.inference.predict.components import components, independent_draws
from ambigp.inference.runtime.compilation import jit, numerics, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trw.prediction import predict_marginals
from ambigp.models.base.immutable import Immutable
from ambigp.models.crf.grid import contrast_strengths
from ambigp.models.crf.maps import FeatureMap
from ambigp.models.kernels import Kernel

_BLOCK = 1024  # pixels whose kernel rows are in memory together
_MOST_UNARIES = 2**24  # of several draws together


class Potentials(Immutable):
    """S posterior draws of a `GPStruct` that share a kernel: all that prediction needs.

    Attributes:
        kernel: With numbers for its parameters.
        mean: [K].
        inducing: [M, D].
        coefficients: [S, K, M]; the unaries are mean + coefficients @ kernel(inducing, x).
        tables: [S, K, K].
        contrast: Whether an edge weakens as its pixels' features differ.
        whitening: [M, M] for a dense prior, which leaves a residual at new pixels; else None.
        residuals: [S, K], standard normal. A draw's residual is the same all over an image.
    """

    kernel: Kernel
    mean: Any
    inducing: Any
    coefficients: Any
    tables: Any
    contrast: bool
    whitening: Any
    residuals: Any


class Prediction(NamedTuple):
    """Class probabilities [H, W, K], and whether every run of TRW behind them converged."""

    probabilities: NDArray[np.float32]
    converged: bool


class GridModel(Protocol):
    """What prediction asks of a model over grids."""

    def edges(self, sites: Values) -> tuple[Array, bool]:
        """The edges' table [K, K] at a draw, and whether they weaken as features differ."""


def draw_potentials(
    model: GridModel, problem: Problem, result: Result, count: int
) -> list[Potentials]:
    """About `count` draws, in groups that share a kernel."""
    (name,), count = problem.gps, max(count, 2)
    if len(result.parts) > 1:
        mixtures = independent_draws(problem, result, count, seed=0)
    else:
        mixtures = [components(problem, result, count, draws=True)]
    half = np.random.default_rng(0).normal(size=(count, problem.gps[name].weights[1]))
    residuals, groups = np.stack([half, -half], axis=1).reshape(-1, half.shape[1]), []
    for mixture in mixtures:
        step = mixture.size if problem.fixes_priors(mixture.fixed) else 1
        for first in range(0, mixture.size, step):
            draws = {k: values[first : first + step] for k, values in mixture.varying.items()}
            own, residuals = residuals[:step], residuals[step:]
            groups.append(to_numpy(_potentials(model, problem, mixture.fixed, draws, own)))
    return groups


@numerics()
def average_marginals(groups: Sequence[Potentials], features: FeatureMap) -> Prediction:
    """One image's marginals, averaged over all draws. Memory does not grow with their number."""
    height, width, _ = features.shape
    pixels, classes = features.reshape(height * width, -1), len(groups[0].mean)
    total, converged = np.zeros((len(pixels), classes), np.float32), True
    for group in groups:
        if not group.tables.any():
            for rows, found in _in_blocks(_summed_softmax, group, pixels):
                total[rows] += found
            continue
        strengths = contrast_strengths(features) if group.contrast else None
        for part in _split(group, max(_MOST_UNARIES // total.size, 1)):
            unaries = np.empty((len(part.tables), *total.shape), np.float32)
            for rows, found in _in_blocks(_unaries, part, pixels):
                unaries[:, rows] = found
            for unary, table in zip(unaries, part.tables, strict=True):
                grid = unary.reshape(height, width, classes)
                solved = predict_marginals(
                    grid, table, strengths, tol=TRW_TOL, max_iterations=TRW_ITERATIONS
                )
                total += solved.probabilities.reshape(total.shape)
                converged &= bool(solved.converged)
    if not np.isfinite(total).all():
        raise NumericalError("the prediction is not finite; check the scale of the features")
    total /= total.sum(axis=1, keepdims=True)
    return Prediction(total.reshape(height, width, classes), converged)


def stacked(maps: list[NDArray[Any]]) -> Any:
    """One array if the maps have one shape, and otherwise the list."""
    return np.stack(maps) if len({each.shape for each in maps}) == 1 else maps


@jit
def _potentials(
    model: GridModel, problem: Problem, fixed: Values, draws: Values, residuals: Any
) -> Potentials:
    (name,), first = problem.gps, {**fixed, **{site: x[0] for site, x in draws.items()}}
    prior = problem.replay(first).prior(name)
    whitening = prior.whitening()
    return Potentials(
        kernel=prior.kernel,
        mean=jnp.broadcast_to(prior.mean, prior.shape[1:]),
        inducing=prior.inducing,
        coefficients=jnp.einsum("ml,slk->skm", whitening, draws[f"{name}_weights"]),
        tables=jax.vmap(lambda draw: model.edges(draw)[0])(draws),
        contrast=model.edges(first)[1],
        whitening=whitening if prior.exact else None,
        residuals=residuals,
    )


def _split(group: Potentials, size: int) -> Iterator[Potentials]:
    for first in range(0, len(group.tables), size):
        names = "coefficients", "tables", "residuals"
        yield group.replace(**{name: getattr(group, name)[first : first + size] for name in names})


def _in_blocks(function: Any, group: Potentials, pixels: Any) -> Iterator[tuple[slice, Any]]:
    """Each block's rows and results [..., rows, K]. Images of all sizes share a compilation."""
    group = to_device(group)
    for first in range(0, len(pixels), _BLOCK):
        block = pixels[first : first + _BLOCK]
        padded = np.zeros((_BLOCK, block.shape[1]))
        padded[: len(block)] = block
        found = np.asarray(function(group, padded))[..., : len(block)]
        yield slice(first, first + len(block)), found.swapaxes(-1, -2)


@jit
def _unaries(group: Potentials, X: Array) -> Array:
    """[S, K, pixels], since loops over a last axis as short as K do not vectorise."""
    covariance = group.kernel(X, group.inducing)
    unaries: Array = group.mean[:, None] + jnp.einsum("skm,nm->skn", group.coefficients, covariance)
    if group.whitening is not None:
        left = group.kernel.diagonal(X) - jnp.sum((covariance @ group.whitening) ** 2, axis=1)
        unaries += group.residuals[..., None] * jnp.sqrt(jnp.maximum(left, 0))
    return unaries.astype(jnp.float32)


@jit
def _summed_softmax(group: Potentials, X: Array) -> Array:
    return jax.nn.softmax(_unaries(group, X), axis=1).sum(axis=0)
