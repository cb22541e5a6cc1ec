"""A latent Gaussian model at given hyperparameters, as parts that add up to its predictors.

A block is a set of predictors that shares no latent with the others; see `trace/structure.py`.
Usually each block is one part, with one joint posterior over its weights. A block with a large
vector-valued GP is split in two, to keep the cost linear in the outputs: that GP is a part, whose
basis is an `Outputs`, and whatever else the block has is another.

A "site" here is a Gaussian term that stands in for a likelihood, as in `algebra/`. A part has one
for each item, or one for each output of each item.
"""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Basis
from ambigp.inference.algebra.outputs import Outputs
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import Designs, linear_model, residual_covariances
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE, Block
from ambigp.models.gp.prior import Moments

type Sharing = Literal["none", "pooled"]
"""Whether the outputs of a vector-valued GP each have a covariance, or pool theirs."""

_MOST_JOINT = {"sampled": 512, "exact": 2048}
"""The most weights that a vector-valued GP may have and keep one joint covariance.

It depends on whether the likelihood is averaged over the predictors by draws, or exactly.
"""


class Part(NamedTuple):
    """Some of a block's weights, whose posterior is taken to be independent of all others.

    Attributes:
        block: The block, cut down to this part's own sources.
        outputs: The number of outputs, if the part is a GP whose outputs are kept apart; else 0.
    """

    block: Block
    outputs: int

    @property
    def width(self) -> int:
        """The number of predictors that each of the part's sites is a function of."""
        return 1 if self.outputs else self.block.width

    def repeated(self, by_item: Array) -> Array:
        """A number for each of the part's sites, from `by_item` [N]."""
        return jnp.repeat(by_item, self.outputs) if self.outputs else by_item


def parts(problem: Problem, sharing: Sharing) -> dict[str, Part]:
    """Split a problem's blocks into parts, by name.

    A GP that is split off is named for its site of weights, and any other part for its block. A GP
    that a Gaussian site's prior depends on is never split off.
    """
    structure, by_name = problem.structure, {}
    assert structure is not None
    behind_gaussians = problem.program.lineage(*problem.roles.gaussian)
    sampled = len(structure.numerical(structure.blocks)) > MOST_QUADRATURE
    averaging = "sampled" if sampled else "exact"
    most_joint = 0 if sharing == "pooled" else _MOST_JOINT[averaging]
    for block in structure.blocks:
        source = block.shared
        if source and source.latent not in behind_gaussians and source.size > most_joint:
            by_name[source.site] = Part(block.replace(dense=()), source.shape[1])
            block = block.replace(shared=None)
        if block.sources:
            by_name[block.name] = Part(block, 0)
    return by_name


class Target(NamedTuple):
    """The linear model whose weights w a method infers, at given hyperparameters.

    The predictors of each block are its offset, plus its parts' B w, plus its residual.

    Attributes:
        problem: The model with its data.
        values: The hyperparameters, on their own scales.
        offsets: By block, the predictors' prior means [N, D].
        residuals: By block, the covariances [N, D, D] of each item's own FITC noise, or None.
        bases: By part, the basis B.
        sharing: How outputs that are kept apart share covariances.
    """

    problem: Problem
    values: Values
    offsets: dict[str, Array]
    residuals: dict[str, Array | None]
    bases: dict[str, Basis | Outputs]
    sharing: Sharing

    @property
    def parts(self) -> dict[str, Part]:
        """The parts, under the names that `bases` has."""
        return parts(self.problem, self.sharing)

    def in_block(self, name: str, by_site: Array) -> Array:
        """Rearrange part `name`'s numbers [..., sites, width] as its block's [..., N, D].

        The block's predictors that the part does not drive get zeros.
        """
        block, outputs = self.parts[name]
        if not outputs:
            return by_site
        before, after = block.shared_at, block.width - block.shared_at - outputs
        margins = [(0, 0)] * (by_site.ndim - 1) + [(before, after)]
        return jnp.pad(by_site.reshape(*by_site.shape[:-2], -1, outputs), margins)

    def predictors(self, by_part: dict[str, Moments]) -> dict[str, Moments]:
        """The moments of each block's predictors, from those of each part's B w.

        The means are [N, D], and the covariances [N, D, D]. A block that has nothing but separate
        outputs gets only variances [N, D].
        """
        by_block = {k: Moments(offset, self.residuals[k]) for k, offset in self.offsets.items()}
        for name, (block, outputs) in self.parts.items():
            (mean, variance), total = by_part[name], by_block[block.name]
            variance = self.in_block(name, variance[..., 0]) if outputs else variance
            if total.variance is not None:
                variance = small.full(variance) + small.full(total.variance)
            by_block[block.name] = Moments(total.mean + self.in_block(name, mean), variance)
        return by_block


def target(problem: Problem, values: Values, gps: Designs, sharing: Sharing) -> Target:
    """Build the linear model of a latent Gaussian problem.

    Args:
        problem: The model, which must have a structure.
        values: The hyperparameters, on their own scales.
        gps: Each GP's design at those hyperparameters.
        sharing: How outputs that are kept apart share covariances.
    """
    assert problem.structure is not None
    linear_models = {
        b.name: linear_model(problem, b, values, gps) for b in problem.structure.blocks
    }
    bases: dict[str, Basis | Outputs] = {}
    for name, (block, outputs) in parts(problem, sharing).items():
        basis = linear_models[block.name][1]
        if outputs and basis.shared:
            bases[name] = Outputs(basis.shared, pooled=sharing == "pooled")
        else:
            bases[name] = basis if block.shared else basis.replace(shared=None)
    offsets = {name: offset for name, (offset, _) in linear_models.items()}
    return Target(
        problem, values, offsets, residual_covariances(problem, values, gps), bases, sharing
    )
