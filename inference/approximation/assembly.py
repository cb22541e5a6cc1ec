"""From the posteriors of the blocks' weights to one Gaussian over the model's own sites."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from ambigp.inference.algebra.basis import Root
from ambigp.inference.algebra.outputs import OutputRoots
from ambigp.inference.approximation.target import Part
from ambigp.inference.posterior import Gaussian, Groups
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, unravel
from ambigp.inference.trace.design import designs
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import Block
from ambigp.models.gp.prior import Moments


class Weights(NamedTuple):
    """The Gaussian over a block's weights: its mean, and a root of its covariance."""

    block: Block
    mean: Any
    root: Any  # a `Root`, or `OutputRoots`
    centred: bool = False  # as for `Groups`


def by_source(block: Block, rows: Any) -> dict[str, Any]:
    """An array [weights, ...] in a block's order, split into [*each source's shape, ...]."""
    found, first = {}, 0
    for source in (each for each in block.sources if each not in block.grouped):
        found[source.site] = rows[first : first + source.size].reshape(
            source.shape + rows.shape[1:]
        )
        first += source.size
    if block.grouped:
        groups = block.grouped[0].shape[0]
        rest = rows[first:].reshape(groups, (len(rows) - first) // groups, *rows.shape[1:])
        first = 0
        for source in block.grouped:
            own = rest[:, first : (first := first + source.size // groups)]
            found[source.site] = own.reshape(source.shape + rows.shape[1:])
    return found


def assemble(problem: Problem, values: Values, parts: Sequence[Weights]) -> Gaussian:
    """The posterior of the GPs' weights and the Gaussian sites, at the hyperparameters `values`."""
    outputs = [part for part in parts if isinstance(part.root, OutputRoots)]
    parts = [part for part in parts if isinstance(part.root, Root)]
    dense = np.cumsum([0, *(len(part.root.scale) for part in parts)])
    widths = [0 if part.root.local is None else part.root.local.shape[1] for part in parts]
    local = dense[-1] + np.cumsum([0, *widths], dtype=int)
    mean, directions = dict[str, Any](), dict[str, Any]()
    for i, (block, centre, root, _) in enumerate(parts):
        columns, size = np.zeros((len(centre), local[-1])), len(root.scale)
        columns[:size, dense[i] : dense[i + 1]] = root.scale
        if root.local is not None and root.coupling is not None:
            through = -root.local @ root.coupling @ root.scale
            columns[size:, dense[i] : dense[i + 1]] = through.reshape(len(centre) - size, size)
            columns[size:, local[i] : local[i + 1]] = root.local.reshape(-1, widths[i])
        mean |= by_source(block, centre)
        directions |= by_source(block, columns)
    for block, centre, *_ in outputs:
        mean |= by_source(block, centre)
        directions |= by_source(block, np.zeros((len(centre), local[-1])))
    if problem.roles.gaussian:
        own_mean, own_directions = to_numpy(_unwhitened(problem, values, mean, directions))
        mean, directions = mean | own_mean, directions | own_directions

    rows = np.concatenate([directions[k].reshape(mean[k].size, local[-1]) for k in sorted(mean)])
    places, groups = unravel(np.arange(len(rows)), mean), []
    for i, part in (pair for pair in enumerate(parts) if widths[pair[0]]):
        each = [places[source.site].reshape(source.shape[0], -1) for source in part.block.grouped]
        members = np.concatenate(each, axis=1)
        groups.append(Groups(members, rows[members, local[i] : local[i + 1]]))
    groups += [Groups(places[p.block.sources[0].site].T, p.root.scale, p.centred) for p in outputs]
    return Gaussian(mean, np.ascontiguousarray(rows[:, : dense[-1]]), tuple(groups))


@jit
def _unwhitened(problem: Problem, values: Values, mean: Values, directions: Values) -> Any:
    """The Gaussian sites at the mean of the noise, and their responses to its directions."""
    gps = designs(problem, values)

    def sites(white: Values) -> dict[str, Array]:
        known = {**values, **{name: gp.at(name, white) for name, gp in gps.items()}}
        replay = problem.replay(known, {name: white[name] for name in problem.roles.gaussian})
        return {name: replay.value(name) for name in problem.roles.gaussian}

    centre, response = jax.linearize(sites, mean)
    return centre, jax.vmap(response, -1, -1)(directions)


def stored(cavity: Moments) -> Moments:
    """A block's cavities as a `Result` has them: without the axes of a single predictor."""
    mean, variance = map(np.asarray, cavity)
    return Moments(mean[:, 0], variance[:, 0, 0]) if mean.shape[1] == 1 else Moments(mean, variance)


def require_room(
    problem: Problem, parts: Iterable[Part], method: str, *, pooled: bool = False
) -> None:
    """Refuse parts whose precisions, or whose dense bases, do not fit in memory."""
    for block, outputs in parts:
        dense = sum(source.size for source in block.dense)
        size = dense + (block.shared.size if block.shared else 0)
        squares = (size // outputs) ** 2 * (1 if pooled else outputs) if outputs else size**2
        needed = 80.0 * squares + 24.0 * problem.factors.size * block.width * dense
        job = f"{method} on {size:,} values"
        require_memory(needed, job, "use fewer inducing inputs, or MCMC('nuts')")
