"""From the posteriors of the parts' weights to one Gaussian over the model's own sites.

The methods work on weights whose prior is standard normal. A `Result` keeps a GP's weights as they
are, but has a site such as `Normal(loc, scale)` on its own scale, and not as the noise behind it.
That map is affine, so the posterior is still Gaussian.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ambigp.inference.algebra.basis import Root
from ambigp.inference.algebra.outputs import OutputRoots
from ambigp.inference.approximation.target import Part
from ambigp.inference.posterior import Gaussian, NoisyGroups
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, unravel
from ambigp.inference.trace.design import designs
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import Block
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments


class Weights(NamedTuple):
    """The Gaussian posterior of one part's weights.

    Attributes:
        block: The part's block.
        mean: The flat weights' mean, in the order that `Basis` has them.
        root: A root of their covariance.
        centred: For `OutputRoots`, as in `NoisyGroups`.
    """

    block: Block
    mean: AnyArray
    root: Root | OutputRoots
    centred: bool = False


def by_source(block: Block, rows: AnyArray) -> dict[str, AnyArray]:
    """Split an array [weights, ...] in a block's order into [*shape, ...] for each source's site.

    The shared and dense sources come one after another. The grouped ones follow, interleaved: all
    the weights of group 0, then those of group 1, and so on.
    """
    by_site: dict[str, AnyArray] = {}
    first = 0
    for source in (source for source in block.sources if source not in block.grouped):
        last = first + source.size
        by_site[source.site] = rows[first:last].reshape(source.shape + rows.shape[1:])
        first = last
    if block.grouped:
        groups = block.grouped[0].shape[0]
        by_group = rows[first:].reshape(groups, (len(rows) - first) // groups, *rows.shape[1:])
        first = 0
        for source in block.grouped:
            last = first + source.size // groups
            by_site[source.site] = by_group[:, first:last].reshape(source.shape + rows.shape[1:])
            first = last
    return by_site


def assemble(problem: Problem, values: Values, parts: Sequence[Weights]) -> Gaussian:
    """The posterior of the GPs' weights and the Gaussian sites, at the hyperparameters `values`.

    It is built from "directions": each site's response to each column of standard normal noise. The
    parts' ungrouped weights have a column each, and those columns become the `Gaussian`'s `scale`.
    A part's groups are independent given those, so all share Q further columns, which become
    `NoisyGroups`.
    """
    by_output = [part for part in parts if isinstance(part.root, OutputRoots)]
    joint = [(block, centre, root) for block, centre, root, _ in parts if isinstance(root, Root)]
    # Joint part i has the columns dense[i]:dense[i + 1], and for its groups local[i]:local[i + 1].
    dense = np.cumsum([0, *(len(root.scale) for *_, root in joint)])
    group_widths = [0 if root.local is None else root.local.shape[1] for *_, root in joint]
    local = dense[-1] + np.cumsum([0, *group_widths], dtype=int)
    num_columns = local[-1]

    mean, directions = dict[str, AnyArray](), dict[str, AnyArray]()
    for i, (block, centre, root) in enumerate(joint):
        columns, size = np.zeros((len(centre), num_columns)), len(root.scale)
        columns[:size, dense[i] : dense[i + 1]] = root.scale
        if root.local is not None and root.coupling is not None:
            # The groups' response to the ungrouped weights' noise, as `Root` describes it.
            through = -root.local @ root.coupling @ root.scale
            columns[size:, dense[i] : dense[i + 1]] = through.reshape(len(centre) - size, size)
            columns[size:, local[i] : local[i + 1]] = root.local.reshape(-1, group_widths[i])
        mean |= by_source(block, centre)
        directions |= by_source(block, columns)
    for block, centre, *_ in by_output:  # all their variance goes into `NoisyGroups`, below
        mean |= by_source(block, centre)
        directions |= by_source(block, np.zeros((len(centre), num_columns)))
    if problem.roles.gaussian:
        site_means, site_directions = to_numpy(_unwhitened(problem, values, mean, directions))
        mean, directions = mean | site_means, directions | site_directions

    rows = np.concatenate([directions[k].reshape(mean[k].size, num_columns) for k in sorted(mean)])
    places, groups = unravel(np.arange(len(rows)), mean), []
    for i, (block, *_) in enumerate(joint):
        if group_widths[i]:
            by_group = [places[s.site].reshape(s.shape[0], -1) for s in block.grouped]
            members = np.concatenate(by_group, axis=1)
            groups.append(NoisyGroups(members, rows[members, local[i] : local[i + 1]]))
    for part in by_output:  # each output's weights are a group
        members = places[part.block.sources[0].site].T
        groups.append(NoisyGroups(members, part.root.scale, part.centred))
    means = {site: np.asarray(value) for site, value in mean.items()}
    return Gaussian(means, np.ascontiguousarray(rows[:, : dense[-1]]), tuple(groups))


@jit
def _unwhitened(
    problem: Problem, values: Values, mean: Values, directions: Values
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The Gaussian sites' means and directions on their own scales, from those of the weights."""
    gps = designs(problem, values)

    def sites(white: Values) -> dict[str, Array]:
        known = {**values, **{name: gp.at(name, white) for name, gp in gps.items()}}
        replay = problem.replay(known, {name: white[name] for name in problem.roles.gaussian})
        return {name: replay.value(name) for name in problem.roles.gaussian}

    centre, response = jax.linearize(sites, mean)
    return centre, jax.vmap(response, -1, -1)(directions)


def cavity_for_result(cavity: Moments) -> Moments:
    """A block's cavities as a `Result` has them: in NumPy, and as [N] for a single predictor."""
    mean, variance = map(np.asarray, cavity)
    return Moments(mean[:, 0], variance[:, 0, 0]) if mean.shape[1] == 1 else Moments(mean, variance)


def require_memory_for_parts(
    problem: Problem, parts: Iterable[Part], method: str, *, pooled: bool = False
) -> None:
    """Raise `MemoryError` if any part's precision and dense basis would not fit in memory.

    Args:
        problem, parts: The model, and the parts that a method would fit.
        method: The method's name, for the message.
        pooled: Whether outputs that are kept apart share one covariance.
    """
    for block, outputs in parts:
        dense = sum(source.size for source in block.dense)
        size = dense + (block.shared.size if block.shared else 0)
        covariances = outputs if outputs and not pooled else 1
        squares = covariances * (size // max(outputs, 1)) ** 2
        # Room for ten copies of the precision and three of the basis, in double precision.
        needed = 80.0 * squares + 24.0 * problem.factors.size * block.width * dense
        job = f"{method} on {size:,} values"
        require_memory(needed, job, "use fewer inducing inputs, or MCMC('nuts')")
