"""The GPstruct paper's baselines: grid CRFs whose unaries are linear in the features.

- Independent: no edges, which is multinomial logistic regression.
- PL: learned by pseudo-likelihood, and predicted by TRW run to convergence.
- LBMO: loss-based marginal optimisation (Domke, 2013). It minimises the log-loss of the marginals
  after a few TRW iterations, and predicts with those same iterations.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray
from scipy.optimize import minimize

from ambigp.experiments.baselines.differentiable_trw import truncated_trw
from ambigp.inference.predict.beliefs import TRW_ITERATIONS, TRW_TOL, warn_unless_converged
from ambigp.inference.trw.prediction import predict_marginals
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.grid import GridCRF
from ambigp.models.crf.maps import FeatureMap, PixelData, sample_pixels
from ambigp.models.crf.pseudo import Neighbours, pseudo_logits
from ambigp.models.crf.structures import Structure, conditional_rows

type EdgeKind = Literal["none", "potts", "table", "contrast"]

_PIXELS = 50_000
_ITERATIONS = 8
_SHARPNESSES = np.array([0, 1, 4, 16], np.float32)  # those that `Segmenter` chooses from
_MOST_EDGE = 9.0  # within what TRW's fast rules allow
_ADAM = optax.scale_by_adam(b2=0.99)


class Grid(NamedTuple):
    """One image, as the linear CRFs take it.

    Attributes:
        features: [H, W, D].
        labels: [H, W], with -1 for unknown; None for an image that is only predicted.
        contrast: The strengths of its horizontal [H, W - 1] and vertical [H - 1, W] edges.
    """

    features: FeatureMap
    labels: Any
    contrast: tuple[NDArray[np.floating], NDArray[np.floating]]


class Parameters(NamedTuple):
    """What a linear CRF learns. Its unaries are features @ weights + bias.

    Attributes:
        weights: [D, K].
        bias: [K].
        table: [K, K], the edges' log-potentials. LBMO squashes them to keep them bounded.
        mixture: A logit for each sharpness, from which LBMO makes the strengths of Potts edges.
    """

    weights: Array
    bias: Array
    table: Array
    mixture: Array


class LinearCRF(NamedTuple):
    """A fitted baseline. If `truncated`, it predicts by the TRW iterations it was trained on."""

    parameters: Parameters
    edges: EdgeKind
    truncated: bool

    def predict(self, grid: Grid) -> NDArray[np.float32]:
        """Probabilities [H, W, K]."""
        if self.truncated:
            return np.exp(np.asarray(_log_marginals(self.parameters, grid, self.edges)))
        unary = grid.features @ self.parameters.weights + self.parameters.bias
        table = np.asarray(_table(self.parameters, self.edges))
        marginals = predict_marginals(unary, table, tol=TRW_TOL, max_iterations=TRW_ITERATIONS)
        warn_unless_converged([bool(marginals.converged)])
        return marginals.probabilities


def by_pseudo_likelihood(
    grids: Sequence[Grid], classes: int, edges: EdgeKind, ridge: float
) -> LinearCRF:
    """Maximise the mean log pseudo-likelihood of a sample of pixels, less a ridge penalty.

    Args:
        grids: The training images.
        classes: K.
        edges: The kind of edges to learn. With "none", this is logistic regression.
        ridge: The weight of the penalty on the squared `weights`.
    """
    structures = [Structure(grid.features, Graph(grid.labels.shape)) for grid in grids]
    labels = [grid.labels.ravel() for grid in grids]
    chosen = sample_pixels(labels, _PIXELS)
    y = [flat[pixels] for flat, pixels in zip(labels, chosen, strict=True)]
    rows = conditional_rows(structures, labels, chosen, classes)
    rows = jax.device_put(rows | {"y": np.concatenate(y).astype(np.int64)})
    shapes = (rows["X"].shape[1], classes), classes, (classes, classes), len(_SHARPNESSES)
    start, unravel = ravel_pytree(Parameters(*(jnp.zeros(shape) for shape in shapes)))

    def loss(x: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        value, gradient = _pseudo_loss(unravel(jnp.asarray(x, float)), rows, ridge, edges)
        return float(value), np.asarray(ravel_pytree(gradient)[0], float)

    optimum = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return LinearCRF(jax.device_get(unravel(jnp.asarray(optimum.x, float))), edges, truncated=False)


def by_marginal_loss(
    start: LinearCRF, grids: Sequence[Grid], edges: EdgeKind, ridge: float, steps: int, seed: int
) -> LinearCRF:
    """Train by LBMO: Adam on the marginals' log-loss, one image at a time.

    Args:
        start: The model whose parameters the training starts from.
        grids: The training images.
        edges: The kind of edges to learn.
        ridge: The weight of the penalty on the squared `weights`.
        steps: Of Adam, over which its learning rate decays to zero.
        seed: Fixes the order of the images.
    """
    parameters, rng = start.parameters, np.random.default_rng(seed)
    state = _ADAM.init(parameters)
    order = np.concatenate([rng.permutation(len(grids)) for _ in range(1 + steps // len(grids))])
    for step, index in enumerate(order[:steps]):
        rate = 0.03 * min(1, (step + 1) / 10) * (1 + np.cos(np.pi * step / steps)) / 2
        parameters, state = _step(parameters, state, grids[int(index)], ridge, float(rate), edges)
    return LinearCRF(jax.device_get(parameters), edges, truncated=True)


def _table(parameters: Parameters, edges: EdgeKind) -> Array:
    """The edges' log-potentials [K, K] under PL. For Potts edges, the reward is `table[0, 0]`."""
    table = jnp.asarray(parameters.table)
    if edges == "table":
        return table
    return jnp.eye(len(table)) * (0.0 if edges == "none" else table[0, 0])


@partial(jax.jit, static_argnames="edges")
@jax.value_and_grad
def _pseudo_loss(parameters: Parameters, rows: PixelData, ridge: float, edges: EdgeKind) -> Array:
    """The mean negative log pseudo-likelihood of the `rows`, plus the penalty."""
    unary = rows["X"] @ parameters.weights + parameters.bias
    neighbours = Neighbours(rows["neighbours"][:, 0], rows["neighbours"][:, 1])
    logits = pseudo_logits(unary, _table(parameters, edges), neighbours)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, rows["y"])
    return jnp.mean(losses) + ridge * (
        jnp.sum(parameters.weights**2) + jnp.sum(parameters.table**2) / 100
    )


@partial(jax.jit, static_argnames="edges")
def _log_marginals(parameters: Parameters, grid: Grid, edges: EdgeKind) -> Array:
    """The log-marginals [H, W, K] after the few iterations of TRW that LBMO trains through."""
    unary = grid.features @ parameters.weights + parameters.bias
    if edges == "table":
        table = _MOST_EDGE / 2 * jnp.tanh(2 * parameters.table / _MOST_EDGE * 2)
        crf = GridCRF.uniform(unary, table)
        return truncated_trw(crf, _ITERATIONS, rule="uniform").log_marginals  # type: ignore[no-any-return]
    powers = _SHARPNESSES if edges == "contrast" else np.zeros_like(_SHARPNESSES)
    shares = _MOST_EDGE * jax.nn.softmax(jnp.append(2 * parameters.mixture - 3, 0.0))[:-1]
    across, down = (
        jnp.stack([contrast ** int(power) for power in powers], axis=-1) @ shares
        for contrast in grid.contrast
    )
    crf = GridCRF(unary, jnp.eye(unary.shape[-1]), across, down)
    return truncated_trw(crf, _ITERATIONS, rule="potts").log_marginals  # type: ignore[no-any-return]


@partial(jax.jit, static_argnames="edges")
def _step(
    parameters: Parameters,
    state: optax.OptState,
    grid: Grid,
    ridge: float,
    rate: float,
    edges: EdgeKind,
) -> tuple[Parameters, optax.OptState]:
    """One step of Adam at this learning `rate`, on the marginals' log-loss in one `grid`."""

    def loss(parameters: Parameters) -> Array:
        log_p = _log_marginals(parameters, grid, edges)
        one_hot = jax.nn.one_hot(grid.labels, log_p.shape[-1])
        return -jnp.sum(one_hot * log_p, axis=-1).mean() + ridge * jnp.sum(parameters.weights**2)

    updates, state = _ADAM.update(jax.grad(loss)(parameters), state)
    return jax.tree.map(lambda x, update: x - rate * update, parameters, updates), state
