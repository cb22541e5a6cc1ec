"""The predictors as a linear model of standard normal weights: η = offset + B w + residual.

The weights w are the elements of a block's sources. B is found by differentiating the model's own
graph up to the cuts, which `predictors.py` has proved to be linear. `linear_model` gives the offset
and B, and `residual_covariances` the rest.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Basis, Grouped, Shared
from ambigp.inference.runtime.blocks import join, map_blocks, split
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import Block, NoiseSource
from ambigp.models.base.sparse import SparseRows
from ambigp.models.gp.prior import Prior, WeightPrior


class Design(NamedTuple):
    """A GP at its inputs: mean + A u + sqrt(residual) e, with u and e standard normal.

    Attributes:
        blocks: A [N, M], in blocks of rows as `runtime.blocks.split` makes them; or whole, as
            `SparseRows`.
        mean: [N] or [N, K].
        residual: [N], the variance that A leaves out; None where the prior has no residual.
    """

    blocks: Any
    mean: Array
    residual: Array | None

    @property
    def matrix(self) -> Any:
        """A [N, M] in one piece: an array, or `SparseRows`."""
        if isinstance(self.blocks, SparseRows):
            return self.blocks
        return join(self.blocks, len(self.mean))

    def at(self, name: str, white: Values) -> Array:
        """The values of the GP `name`, given its u and e among the sites' values in `white`.

        If `white` has no e, the residual is left out.
        """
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
    """Each GP's design, by name, given the `values` of the hyperparameters."""
    replay = problem.replay(values)
    return {name: design(replay.prior(name)) for name in problem.gps}


def predictors(
    problem: Problem, block: Block, values: Values, white: Values | None = None
) -> Array:
    """A block's predictors [N, D], computed by the model's graph.

    Args:
        problem, block: The model, and one of the blocks of its structure.
        values, white: Values of sites and GPs, and Gaussian sites' noise, as for `Problem.replay`.
    """
    assert problem.structure is not None
    replay, total = problem.replay(values, white), jnp.zeros(())
    for cut, first in problem.structure.cuts:
        if block.first <= first < block.last:
            padding = first - block.first, block.last - first - cut.width
            total += jnp.pad(cut.by_item(replay[cut.variable]), ((0, 0), padding))
    return total


class _Linearised(NamedTuple):
    """A block's predictors as an affine function of the GPs' values and the sites' noise.

    Attributes:
        problem, block: The model, and one of the blocks of its structure.
        values: The hyperparameters, and the GPs' values at which the offset is taken.
        white: Zeros, for each Gaussian site that is to be reached through its noise.
    """

    problem: Problem
    block: Block
    values: Values
    white: Values

    @property
    def offset(self) -> Array:
        """The predictors [N, D] at `values`, with no noise."""
        return predictors(self.problem, self.block, self.values, self.white)

    def response(self, changes: Values, noise: Values | None = None) -> Array:
        """How far the predictors [N, D] move with `changes` to values, and the sites' `noise`.

        It is a Jacobian-vector product, which is exact since the predictors are affine.
        """

        def predictors_at(values: Values, white: Values) -> Array:
            values, white = {**self.values, **values}, {**self.white, **white}
            return predictors(self.problem, self.block, values, white)

        changes, noise = dict(changes), dict(noise or {})
        values = {name: jnp.asarray(self.values[name], float) for name in changes}
        white = {name: jnp.asarray(self.white[name], float) for name in noise}
        response: Array = jax.jvp(predictors_at, (values, white), (changes, noise))[1]
        return response

    def spread(self, name: str, variance: Array) -> Array:
        """The predictors' covariances [N, D, D] that come from independent noise on a GP.

        `variance` has an entry for each row of the GP `name`. No item may read two rows, so that
        moving all the rows at once shows each item's response to its own.
        """
        assert self.problem.structure is not None
        rows = self.problem.structure.rows[name]
        item_variance = variance if rows is None else variance[rows]
        gradients = self.response({name: jnp.ones_like(variance)})
        return small.outer(gradients) * item_variance[:, None, None]


def _at_prior_mean(problem: Problem, block: Block, values: Values, gps: Designs) -> _Linearised:
    """A block's predictors, linearised where all its sources are zero.

    Args:
        problem, block: The model, and one of the blocks of its structure.
        values, gps: The hyperparameters, and the GPs' designs under them.
    """
    white = {name: jnp.zeros(problem.program.sites[name].shape) for name in problem.roles.gaussian}
    means = {name: gp.mean for name, gp in gps.items()}
    return _Linearised(problem, block, {**values, **means}, white)


def residual_covariances(problem: Problem, values: Values, gps: Designs) -> dict[str, Array | None]:
    """For each block, the covariances [N, D, D] of the residuals that are integrated out.

    A block that has no such residual gets None. `values` are the hyperparameters, and `gps` the
    GPs' designs under them.
    """
    assert problem.structure is not None
    covariances: dict[str, Array | None] = {}
    for block in problem.structure.blocks:
        linearised = _at_prior_mean(problem, block, values, gps)
        private = [name for name in problem.structure.private if name in block.latents]
        parts = [linearised.spread(name, jnp.asarray(gps[name].residual)) for name in private]
        covariances[block.name] = sum(parts[1:], parts[0]) if parts else None
    return covariances


def is_plain(problem: Problem, block: Block) -> bool:
    """Whether a block's predictor is one scalar GP, row for row, so that B is that GP's basis."""
    assert problem.structure is not None
    is_one_gp = block.name in problem.gps and block.width == len(block.sources) == 1
    rows = problem.structure.rows
    return is_one_gp and block.name in rows and rows[block.name] is None


def linear_model(
    problem: Problem, block: Block, values: Values, gps: Designs
) -> tuple[Array, Basis]:
    """A block's offset [N, D] and its basis B, such that η = offset + B w + residual.

    Args:
        problem, block: The model, and one of the blocks of its structure.
        values, gps: The hyperparameters, and the GPs' designs under them.
    """
    assert problem.structure is not None
    linearised, num_items = _at_prior_mean(problem, block, values, gps), problem.factors.size
    if is_plain(problem, block):
        return linearised.offset, Basis(num_items, gps[block.name].blocks[:, :, None])

    def columns(source: NoiseSource, directions: Array) -> Array:
        """The responses [N, D, C] to `directions` [C, ...] of a source."""

        def response_to(step: Array) -> Array:
            if (gp := gps.get(source.latent)) is None:
                return linearised.response({}, {source.latent: step})
            if source.is_weights:
                return linearised.response({source.latent: gp.matrix @ step})
            assert gp.residual is not None
            return linearised.response({source.latent: jnp.sqrt(gp.residual) * step})

        return jax.vmap(response_to, out_axes=-1)(directions)

    def all_columns(source: NoiseSource) -> Array:
        """The columns [N, D, size] of B that belong to a dense source."""

        def response_to(column: Array) -> Array:
            return linearised.response({source.latent: column})

        if source.is_weights and len(source.shape) == 1:  # spares a product with the identity
            return jax.vmap(response_to, -1, -1)(gps[source.latent].matrix)
        return columns(source, jnp.eye(source.size).reshape(source.size, *source.shape))

    dense = [jnp.zeros((num_items, block.width, 0)), *map(all_columns, block.dense)]
    shared = grouped = None
    if (source := block.shared) is not None:
        gp, rows = gps[source.latent], problem.structure.rows[source.latent]
        output_columns = slice(block.shared_at, block.shared_at + source.shape[1])
        response = linearised.response({source.latent: jnp.ones_like(gp.mean)})
        blocks = gp.blocks if rows is None else split(gp.matrix[rows])
        shared = Shared(blocks, response[:, output_columns], block.shared_at)
    if block.group is not None:
        # An item reads one group, so one direction can move the same weight of all groups.
        by_source = [columns(source, in_every_group(source.shape)) for source in block.grouped]
        coefficient, num_groups = jnp.concatenate(by_source, axis=-1), block.grouped[0].shape[0]
        grouped = Grouped(jnp.asarray(block.group), coefficient, num_groups)
    return linearised.offset, Basis(num_items, split(jnp.concatenate(dense, -1)), shared, grouped)


def in_every_group(shape: tuple[int, ...]) -> Array:
    """Directions [Q, *shape] that each move one of a row's Q elements by 1, in all rows at once."""
    width = math.prod(shape[1:])
    return jnp.broadcast_to(jnp.eye(width).reshape(width, 1, *shape[1:]), (width, *shape))
