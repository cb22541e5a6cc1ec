"""A latent Gaussian model at given hyperparameters, as independent parts that add up to predictors.

Each block is one part. A block with many outputs is split further: its vector-valued GP is a part
of `Outputs`, and whatever else it has is another.
"""

from typing import Any, Literal, NamedTuple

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
"""The weights of a vector-valued GP beyond which its outputs are kept apart, by how the likelihood
is averaged over them."""


class Part(NamedTuple):
    """A part's block, cut down to the part's own sources; and its outputs, or 0 if it has none."""

    block: Block
    outputs: int

    @property
    def width(self) -> int:
        """The dimension of each of its sites."""
        return 1 if self.outputs else self.block.width

    def repeated(self, each: Any) -> Any:
        """A number for each of its sites, from one [N] for each item."""
        return jnp.repeat(each, self.outputs) if self.outputs else each


def parts(problem: Problem, sharing: Sharing) -> dict[str, Part]:
    """The parts by name. One that is a whole block has the block's."""
    structure, found = problem.structure, {}
    assert structure is not None
    in_means = problem.program.lineage(*problem.roles.gaussian)
    sampled = len(structure.numerical(structure.blocks)) > MOST_QUADRATURE
    most = 0 if sharing == "pooled" else _MOST_JOINT["sampled" if sampled else "exact"]
    for block in structure.blocks:
        source = block.shared
        if source and source.latent not in in_means and source.size > most:
            found[source.site] = Part(block.replace(dense=()), source.shape[1])
            block = block.replace(shared=None)
        if block.sources:
            found[block.name] = Part(block, 0)
    return found


class Target(NamedTuple):
    """The predictors of each block are its offset, plus its parts' B w, plus its residual.

    Attributes:
        values: The hyperparameters.
        offsets: By block, [N, D].
        residuals: By block, covariances [N, D, D] or None.
        bases: By part.
    """

    problem: Problem
    values: Values
    offsets: dict[str, Array]
    residuals: dict[str, Array | None]
    bases: dict[str, Basis | Outputs]
    sharing: Sharing

    @property
    def parts(self) -> dict[str, Part]:
        return parts(self.problem, self.sharing)

    def placed(self, name: str, each: Array) -> Array:
        """A part's numbers for its sites, [..., sites, width], as [..., N, D] of its block."""
        block, outputs = self.parts[name]
        if not outputs:
            return each
        margins = [(0, 0)] * (each.ndim - 1) + [
            (block.shared_at, block.width - block.shared_at - outputs)
        ]
        return jnp.pad(each.reshape(*each.shape[:-2], -1, outputs), margins)

    def predictors(self, of_parts: dict[str, Moments]) -> dict[str, Moments]:
        """The blocks' moments from their parts'. Outputs alone give variances [N, D]."""
        found = {k: Moments(offset, self.residuals[k]) for k, offset in self.offsets.items()}
        for name, (block, outputs) in self.parts.items():
            (mean, variance), total = of_parts[name], found[block.name]
            variance = self.placed(name, variance[..., 0]) if outputs else variance
            if total.variance is not None:
                variance = small.full(variance) + small.full(total.variance)
            found[block.name] = Moments(total.mean + self.placed(name, mean), variance)
        return found


def target(problem: Problem, values: Values, gps: Designs, sharing: Sharing) -> Target:
    """The problem at the hyperparameters `values`, at which its GPs have the designs `gps`."""
    assert problem.structure is not None
    models = {b.name: linear_model(problem, b, values, gps) for b in problem.structure.blocks}
    bases: dict[str, Basis | Outputs] = {}
    for name, (block, outputs) in parts(problem, sharing).items():
        basis = models[block.name][1]
        if outputs and basis.shared:
            bases[name] = Outputs(basis.shared, pooled=sharing == "pooled")
        else:
            bases[name] = basis if block.shared else basis.replace(shared=None)
    offsets = {name: offset for name, (offset, _) in models.items()}
    return Target(
        problem, values, offsets, residual_covariances(problem, values, gps), bases, sharing
    )
