"""Draws of a vector-valued GP at the nodes of a graph, which are a random field's unaries.

At new inputs, f is mean + A u plus a residual with the covariance K - A Aᵀ. Edges make a node's
class depend on its neighbours' values, so the residual is drawn with that covariance, and not only
with the right variances. That is done within blocks of up to 1,024 nodes: tiles of a lattice, or
consecutive nodes of any other graph. Only across the seams between blocks is the covariance wrong.
"""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ambigp.arrays import Floats, Indices
from ambigp.inference.predict.components import Components, fitted_replay
from ambigp.inference.predict.marginals import in_blocks, paired_noise
from ambigp.inference.predict.simulation import residual_root
from ambigp.inference.predict.sparse_features import sparse_unaries
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.sparse import SparseRows

type Residual = Literal["joint", "marginal", "none"]
"""How an exact prior's residual is drawn. A sparse vector-valued GP has no residual.

"joint" gives it its covariance. "marginal" gives all nodes the same noise, which is cheaper, and is
right only without edges. "none" leaves it out, for the mean of f.
"""

_BLOCK, _SMALL_BLOCK = 1024, 256  # nodes that are drawn together


def unary_draws(
    problem: Problem,
    draws: Components,
    X: NDArray[np.floating] | SparseRows,
    shape: tuple[int, ...],
    residual: Residual,
) -> Floats:
    """The values [S, n, K] of a model's one GP at a graph's nodes.

    Args:
        problem, draws: The fitted model, and S draws of its posterior.
        X: The nodes' features, [n, D].
        shape: The graph's `shape`, which has several axes for a lattice.
        residual: How to draw an exact prior's residual.
    """
    (name,) = problem.gps
    if isinstance(X, SparseRows):
        return sparse_unaries(problem, draws, name, X)
    size = _SMALL_BLOCK if len(X) <= _SMALL_BLOCK else _BLOCK
    order = _tile_by_tile(shape)
    in_order: Floats = np.asarray(
        in_blocks(_on_block, problem, draws, size, name, X[order], residual)
    )
    return in_order[np.argsort(order)].swapaxes(0, 1)


def _tile_by_tile(shape: tuple[int, ...]) -> Indices:
    """A lattice's nodes, in an order that goes through tiles of about `_BLOCK` nodes in turn."""
    side = round(_BLOCK ** (1 / len(shape)))
    tiles = np.indices(shape).reshape(len(shape), -1) // side  # each node's, along each axis
    order: Indices = np.lexsort(tiles[::-1])
    return order


@jit
def _on_block(
    problem: Problem, draws: Components, _: None, name: str, X: Array, residual: Residual
) -> Array:
    """The draws [n, S, K] for one block of dense features."""

    def of_draw(values: Values, index: Array) -> Array:
        prior = fitted_replay(problem, values).prior(name)
        A, variance = prior.basis(X, prior.whitening())
        f: Array = prior.mean + A @ values[f"{name}_weights"]
        if residual == "none" or not prior.exact:
            return f
        if residual == "marginal":
            return f + jnp.sqrt(variance)[:, None] * paired_noise(index, f.shape[1:])
        root = residual_root(prior, X, A, variance, joint=True)
        assert root is not None
        return f + root @ paired_noise(index, f.shape)

    return draws.map(of_draw).swapaxes(0, 1)
