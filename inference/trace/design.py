"""The predictors as a linear model of standard normal weights: η = offset + B w + residual.

B is found by differentiating the model's own graph, which `predictors` has proved to be linear.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Basis, Grouped, Shared
from ambigp.inference.runtime.blocks import join, map_blocks, split
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import Block, Source
from ambigp.models.base.sparse import SparseRows
from ambigp.models.gp.prior import Prior, WeightPrior


class Design(NamedTuple):
    """A GP at its inputs: mean + A u + sqrt(residual) e, with u and e standard normal.

    Attributes:
        blocks: A [N, M], in blocks of rows; or whole, as `SparseRows`.
        mean: [N] or [N, K].
        residual: [N], or None where the prior has no residual.
    """

    blocks: Any
    mean: Array
    residual: Array | None

    @property
    def matrix(self) -> Any:
        return (
            self.blocks
            if isinstance(self.blocks, SparseRows)
            else join(self.blocks, len(self.mean))
        )

    def at(self, name: str, white: Values) -> Array:
        """The values of the GP of that name. A residual that `white` lacks is left out."""
        values: Array = self.mean + self.matrix @ white[f"{name}_weights"]
        if self.residual is not None and f"{name}_residual" in white:
            values += jnp.sqrt(self.residual) * white[f"{name}_residual"]
        return values


type Designs = Mapping[str, Design]


def design(prior: Prior) -> Design:
    """Evaluate a prior's basis, a block of rows at a time."""
    if isinstance(prior, WeightPrior):
        A = prior.basis(prior.inputs, prior.whitening())[0]
        return Design(A, jnp.broadcast_to(prior.mean, prior.shape), None)
    if prior.exact:
        factor = prior.cholesky()
        blocks = map_blocks(lambda X: factor[prior.own_inducing(X)], split(prior.inputs))
        return Design(blocks, jnp.broadcast_to(prior.mean, prior.shape), None)
    whitening = prior.whitening()

    def block(X: Array) -> tuple[Array, Array]:
        A, residual = prior.basis(X, whitening)
        return A[:, None], residual  # shaped as in a `Basis`, or XLA would copy all of A into one

    blocks, residual = map_blocks(block, split(prior.inputs))
    residual = join(residual, len(prior.inputs)) if prior.has_residual else None
    return Design(blocks[:, :, 0], jnp.broadcast_to(prior.mean, prior.shape), residual)


def designs(problem: Problem, values: Values) -> dict[str, Design]:
    """Each GP's design, given the hyperparameters."""
    replay = problem.replay(values)
    return {name: design(replay.prior(name)) for name in problem.gps}


def predictors(
    problem: Problem, block: Block, values: Values, white: Values | None = None
) -> Array:
    """A block's predictors [N, D]. The arguments are as for `Problem.replay`."""
    assert problem.structure is not None
    replay, total = problem.replay(values, white), jnp.zeros(())
    for cut, first in problem.structure.cuts:
        if block.first <= first < block.last:
            margins = first - block.first, block.last - first - cut.width
            total += jnp.pad(cut.by_item(replay[cut.variable]), ((0, 0), margins))
    return total


class Linearised(NamedTuple):
    """A block's predictors as an affine function of the GPs' values and the sites' noise.

    Attributes:
        values: The hyperparameters, and the point at which the offset is taken.
        white: Zeros, for each Gaussian site that is to be reached through its noise.
    """

    problem: Problem
    block: Block
    values: Values
    white: Values

    @property
    def offset(self) -> Array:
        return predictors(*self)

    def response(self, changes: Values, noise: Values | None = None) -> Array:
        """How the predictors [N, D] move with `changes` to values, and with the sites' `noise`."""

        def moved(values: Values, white: Values) -> Array:
            own = {**self.values, **values}, {**self.white, **white}
            return predictors(self.problem, self.block, *own)

        steps = dict(changes), dict(noise or {})
        start = [
            {k: jnp.asarray(old[k], float) for k in new}
            for old, new in zip(self[2:], steps, strict=True)
        ]
        response: Array = jax.jvp(moved, tuple(start), steps)[1]
        return response

    def spread(self, name: str, variance: Array) -> Array:
        """The covariances [N, D, D] from independent noise [rows] on a GP, one row to an item."""
        assert self.problem.structure is not None
        rows = self.problem.structure.rows[name]
        each = variance if rows is None else variance[rows]
        return small.outer(self.response({name: jnp.ones_like(variance)})) * each[:, None, None]


def at_prior_mean(problem: Problem, block: Block, values: Values, gps: Designs) -> Linearised:
    white = {name: jnp.zeros(problem.program.sites[name].shape) for name in problem.roles.gaussian}
    return Linearised(problem, block, {**values, **{k: gp.mean for k, gp in gps.items()}}, white)


def residual_covariances(problem: Problem, values: Values, gps: Designs) -> dict[str, Array | None]:
    """For each block, the covariances [N, D, D] of the residuals that are integrated out."""
    assert problem.structure is not None
    found: dict[str, Array | None] = {}
    for block in problem.structure.blocks:
        line = at_prior_mean(problem, block, values, gps)
        own = [name for name in problem.structure.private if name in block.latents]
        parts = [line.spread(name, jnp.asarray(gps[name].residual)) for name in own]
        found[block.name] = sum(parts[1:], parts[0]) if parts else None
    return found


def is_plain(problem: Problem, block: Block) -> bool:
    """Whether a block's predictor is one scalar GP, row for row, so that B is that GP's basis."""
    assert problem.structure is not None
    alone = block.name in problem.gps and block.width == len(block.sources) == 1
    return alone and problem.structure.rows.get(block.name, False) is None


def linear_model(
    problem: Problem, block: Block, values: Values, gps: Designs
) -> tuple[Array, Basis]:
    """A block's offset [N, D] and its basis B."""
    assert problem.structure is not None
    line, items = at_prior_mean(problem, block, values, gps), problem.factors.size
    if is_plain(problem, block):
        return line.offset, Basis(items, gps[block.name].blocks[:, :, None])

    def columns(source: Source, directions: Array) -> Array:
        """The responses [N, D, C] to `directions` [C, ...] of a source."""

        def one(step: Array) -> Array:
            if (gp := gps.get(source.latent)) is None:
                return line.response({}, {source.latent: step})
            change = gp.matrix @ step if source.is_weights else jnp.sqrt(gp.residual) * step  # type: ignore[arg-type]
            return line.response({source.latent: change})

        return jax.vmap(one, out_axes=-1)(directions)

    def all_columns(source: Source) -> Array:
        if source.is_weights and len(source.shape) == 1:  # spares a product with the identity
            moved = jax.vmap(partial(_to_column, line, source.latent), -1, -1)
            return jnp.asarray(moved(gps[source.latent].matrix))
        return columns(source, jnp.eye(source.size).reshape(source.size, *source.shape))

    dense = [jnp.zeros((items, block.width, 0)), *map(all_columns, block.dense)]
    shared = grouped = None
    if (source := block.shared) is not None:
        gp, rows = gps[source.latent], problem.structure.rows[source.latent]
        own = slice(block.shared_at, block.shared_at + source.shape[1])
        coefficient = line.response({source.latent: jnp.ones_like(gp.mean)})[:, own]
        shared = Shared(
            gp.blocks if rows is None else split(gp.matrix[rows]), coefficient, own.start
        )
    if block.grouped:
        # An item reads one group, so one direction can move the same weight of all groups.
        each = [columns(source, in_every_group(source.shape)) for source in block.grouped]
        grouped = Grouped(block.group, jnp.concatenate(each, axis=-1), block.grouped[0].shape[0])
    return line.offset, Basis(items, split(jnp.concatenate(dense, axis=-1)), shared, grouped)


def _to_column(line: Linearised, name: str, column: Array) -> Array:
    return line.response({name: column})


def in_every_group(shape: tuple[int, ...]) -> Array:
    """[Q, *shape]: for each of the Q elements of a row, a one at that element of every row."""
    width = math.prod(shape[1:])
    return jnp.broadcast_to(jnp.eye(width).reshape(width, 1, *shape[1:]), (width, *shape))
