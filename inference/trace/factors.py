"""The likelihood as a product of factors, one for each item.

Where observations line up with a GP's rows, an item is everything that is observed of one row,
at all sites and in all replicates. Otherwise each observation is an item of its own.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.arrays import Flags, Floats
from ambigp.inference.trace.flow import Flow, LabelRanges, carry
from ambigp.inference.trace.graph import Variable
from ambigp.inference.trace.links import Keys, numbered
from ambigp.inference.trace.program import Program, Replay, Site
from ambigp.models.base.immutable import Immutable


@dataclass(frozen=True)
class Term:
    """An observed site that depends on latents, and its place among the items.

    Attributes:
        site: The site's name.
        axis: The axis of its log density that runs over the items, or None if each element is an
            item of its own.
        first, last: It holds the items from `first` up to, but not including, `last`.
    """

    site: str
    axis: int | None
    first: int
    last: int

    def items(self, shape: tuple[int, ...]) -> Keys:
        """The item that each element belongs to, for a log density of that shape."""
        ignored = () if self.axis is None else set(range(len(shape))) - {self.axis}
        return self.first + numbered(shape, ignoring=ignored)

    def by_item[A: (Array, Floats)](self, elements: A) -> A:
        """Rearrange an array of the log density's shape as [items, elements of each item]."""
        ordered = elements.swapaxes(0, self.axis) if self.axis else elements
        return ordered.reshape(self.last - self.first, -1)


class Factors(Immutable):
    """The items of a model's likelihood, of which there are N.

    A weight of 3, from `handlers.scale`, makes three copies of an item. A weight below 1 is a power
    of the item's likelihood. If an item's elements differ in weight, the least weight counts its
    copies, and what is left over is a power.

    Attributes:
        terms: The observed sites that depend on latents.
        copies: [N], how often each item counts; 0 for padding, the rows that were added to reuse
            compiled code.
        scored: [N], False for padding, and for a scalar `numpyro.factor`, which is no observation.
            Both come last.
        seen: [N], as `scored`, but False also for items that are masked out altogether.
        tempered: Whether any item's likelihood is raised to a power.
    """

    terms: tuple[Term, ...]
    copies: Any
    scored: Flags
    seen: Flags
    tempered: bool

    @property
    def size(self) -> int:
        """N, the number of items, padding included."""
        return len(self.copies)

    def log_likelihood(
        self,
        replay: Replay,
        variances: Mapping[str, Mapping[str, Array]] | None = None,
        *,
        weighted: bool = True,
        only: str | None = None,
    ) -> Array:
        """The log likelihood [N] of one copy of each item.

        Args:
            replay: The model's execution.
            variances: By site, the variances of the parameters that its distribution is to smooth
                over, as for `Replay.log_density`.
            weighted: Whether to apply the powers, which belong to fitting alone.
            only: The name of one site, to leave out all the others.
        """
        total = jnp.zeros(len(self.copies))
        for term in self.terms:
            if only not in (None, term.site):
                continue
            site = replay.sites[term.site]
            density = replay.log_density(term.site, (variances or {}).get(term.site))
            density = term.by_item(jnp.broadcast_to(density, site.batch_shape))
            if weighted and site.weight is not None:
                weights = term.by_item(jnp.broadcast_to(replay[site.weight], site.batch_shape))
                density *= weights / jnp.maximum(self.copies[term.first : term.last, None], 1)
            total += jnp.pad(density.sum(axis=1), (term.first, len(total) - term.last))
        return total


def find_factors(
    program: Program,
    flow: Flow,
    latents: Collection[str],
    axes: Mapping[str, int | None],
    unpadded: int | None = None,
) -> Factors:
    """Number the items of the observed sites that depend on `latents`, and count their copies.

    Args:
        program, flow: The traced model, and the flow of labels through its graph.
        latents: The names of the GPs and the latent sites.
        axes: For each observed site, its axis that lines up with a GP's rows, if one does.
        unpadded: The number of items that are not padding, if some are.
    """
    terms, size = [], 0
    first_by_length: dict[int, int] = {}  # sites that line up with as many rows share their items
    observed = program.named("observed")
    # A `numpyro.factor` is an observed site with an empty value. Those that are scalars come last.
    scalar_factors = [name for name in observed if program.sites[name].shape == (0,)]
    for name in sorted(observed, key=lambda name: name in scalar_factors):
        shape, axis = program.sites[name].batch_shape, axes.get(name)
        if program.parents(name).isdisjoint(latents) or not math.prod(shape):
            continue
        count = math.prod(shape) if axis is None else shape[axis]
        first = size if axis is None else first_by_length.setdefault(count, size)
        terms.append(Term(name, axis, first, first + count))
        size = max(size, first + count)

    # The least positive weight and the greatest weight among each item's elements.
    least, most = np.full(size, np.inf), np.zeros(size)
    tempered = False
    for term in terms:
        site, items = program.sites[term.site], slice(term.first, term.last)
        weights = np.ones(site.batch_shape)
        for variable in (site.mask, site.weight):
            if variable is None:
                continue
            if program.graph.ancestors[variable]:  # it is learned, so it cannot count copies
                least[items], tempered = 1.0, True
            else:
                weights = weights * flow.constant(variable)
        weights = term.by_item(weights)
        least[items] = np.minimum(least[items], np.where(weights > 0, weights, np.inf).min(axis=1))
        most[items] = np.maximum(most[items], weights.max(axis=1))
    seen = most > 0
    copies = np.where(seen, np.maximum(least, 1.0), 1.0)
    tempered |= bool(np.any(seen & ((least != copies) | (most != copies))))

    is_data = np.arange(size) < (size if unpadded is None else unpadded)
    num_scalar_factors = sum(term.site in scalar_factors for term in terms)
    scored = is_data & (np.arange(size) < size - num_scalar_factors)
    return Factors(tuple(terms), copies * is_data, scored, seen & scored, tempered)


def row_axes(program: Program, flow: Flow, gps: Collection[str]) -> dict[str, int]:
    """For each observed site, an axis along which element n reads only row n of one of `gps`.

    The axis is one of the site's log density. A site that has no such axis is left out.
    """
    axes: dict[str, int] = {}
    for name in sorted(gps):
        by_variable = indices_read(program, flow, name)
        for observed in program.named("observed"):
            site, rows_read = program.sites[observed], None
            for variable, density_keys, variable_keys in density_links(program, site):
                if variable in by_variable:
                    through_variable = carry(by_variable[variable], variable_keys, density_keys)
                    rows_read = through_variable.union(rows_read)
            if rows_read is None:
                continue
            for axis in reversed(range(len(site.batch_shape))):
                same_length = site.batch_shape[axis] == program.sites[name].shape[0]
                if same_length and rows_read.match_positions(site.batch_shape, axis):
                    axes.setdefault(observed, axis)
    return axes


def indices_read(
    program: Program, flow: Flow, name: str, axis: int = 0
) -> dict[Variable, LabelRanges]:
    """For each variable that depends on a site or a GP, which of its indices are read.

    A latent site is an input of the graph, so labels would stop at its location. Here they are
    passed on to its value, which is that location plus noise.

    Args:
        program, flow: The traced model, and the flow of labels through its graph.
        name, axis: The site or the GP, and the axis whose indices are followed.
    """
    start = {program.sites[name].value: LabelRanges.along(program.sites[name].shape, axis)}
    reached = flow.forward(start)
    affine_sites = [other for other, site in program.sites.items() if site.affine]
    parents_first = sorted(affine_sites, key=lambda other: len(program.lineage(other)))
    for other in parents_first:
        site = program.sites[other]
        if other != name and site.affine and (location := site.affine.arrays[0]) in reached:
            start[site.value] = reached[location]
            reached = flow.forward(start)
    return reached


def density_links(program: Program, site: Site) -> Iterator[tuple[Variable, Keys, Keys]]:
    """Link an observed site's log density to each of its `parts` that depends on an unknown.

    A distribution with closed forms of its own is not in the graph. It is trusted to keep its batch
    elements apart, so that each reads only its own part of a parameter.

    Yields:
        The variable, a key for each element of the density, and a key for each element of the
        variable. An element of the density reads the elements that have its key.
    """
    for variable in site.parts:
        if not program.graph.ancestors[variable]:
            continue
        shape, batch = program.graph.shapes[variable], site.batch_shape
        if site.description and variable in site.description.arrays:
            batch = site.description.filled(lambda _: None).batch_shape
        if shape[: len(batch)] == batch:
            density_keys = np.broadcast_to(numbered(batch), site.batch_shape)
            yield variable, density_keys, numbered(shape, ignoring=range(len(batch), len(shape)))
        else:  # every element may read all of it
            yield variable, np.zeros(site.batch_shape, np.intp), np.zeros(shape, np.intp)
