"""Proving that each item's likelihood reads only a few linear predictors of the latents.

The latents are followed through the graph's linear operations. The values at which they first meet
a nonlinear one are the predictors η, and the graph is cut there. The proof succeeds if each element
of each cut is read by one item at most.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.trace.degrees import degrees
from ambigp.inference.trace.factors import Factors, density_links
from ambigp.inference.trace.flow import Flow, Labels, carry
from ambigp.inference.trace.graph import Graph, Variable
from ambigp.inference.trace.links import is_listed
from ambigp.inference.trace.program import Program
from ambigp.models.base.immutable import Immutable


class Cut(Immutable):
    """A variable of the graph whose elements are predictors, `width` of them for each item.

    Attributes:
        shape: The variable's.
        take: [N, width], the flat element for each place, or -1. None if a reshape does it.
        place: The flat place of each element, or -1; likewise.
    """

    variable: Variable
    shape: tuple[int, ...]
    width: int
    take: Any
    place: Any

    def by_item(self, value: Any) -> Array:
        """The variable's value as [N, width]."""
        if self.take is None:
            return jnp.reshape(value, (-1, self.width))
        return jnp.where(self.take < 0, 0.0, jnp.ravel(value)[self.take])

    def restored(self, predictors: Array) -> Array:
        """The variable's value from [N, width]. No item reads the elements that have no place."""
        if self.place is None:
            return predictors.reshape(self.shape)
        return jnp.where(self.place < 0, 1.0, predictors.ravel()[self.place])

    def labels(self, found: Labels) -> Labels:
        """Labels of the variable's elements, as [N, width]."""
        if self.take is None:
            return Labels(*(each.reshape(-1, self.width) for each in found))
        return found.at(self.take)


@dataclass(frozen=True)
class Obstacle:
    """Why there is no proof.

    Attributes:
        reason: In words.
        shared: The latents behind values that many items read, and read nonlinearly. Those that
            only enter a loop are not among them, as nothing is known of what it does with them.
    """

    reason: str
    shared: frozenset[str] = frozenset()


class Proof(NamedTuple):
    """The cuts, and for each value that the likelihood reads, the latents that meet in it."""

    cuts: list[Cut]
    meetings: list[set[str]]


def prove(
    program: Program, flow: Flow, factors: Factors, latents: Collection[str]
) -> Proof | Obstacle:
    """Cut the graph at the predictors, if the items stay apart from there on."""
    graph, inputs = program.graph, {program.sites[name].value for name in latents}
    readers: dict[Variable, Labels] = {}
    for term in factors.terms:
        site = program.sites[term.site]
        items = Labels.of(term.items(site.batch_shape))
        for variable, own, keys in density_links(program, site):
            readers[variable] = carry(items, own, keys).union(readers.get(variable))
    owners = flow.backward(readers, inputs)
    require_in_range(program, flow, owners)

    degree = degrees(graph, dict.fromkeys(inputs, 1))
    frontier = {variable for variable in readers if degree[variable] == 1}
    for equation in graph.equations:
        if any(degree[output] > 1 and output in owners for output in equation.outputs):
            frontier |= {each for each in equation.inputs if degree[each] == 1}
    frontier = {each for each in frontier if each in owners and owners[each].high.max() >= 0}
    if not frontier:
        return Obstacle("no observation depends on a GP or a Gaussian site")
    # A distribution's own parameter is left as it is, for the sake of its closed forms.
    cuts = {
        each if each in readers else _earliest(graph, degree, owners, each) for each in frontier
    }
    for candidate in (_without_combinations(graph, inputs, cuts), cuts):
        owners = flow.backward(readers, inputs, stop=candidate)
        if not (shared := [each for each in candidate if not owners[each].single]):
            size, found = len(factors.copies), sorted(candidate)
            meetings = [program.sources(each) & {*latents} for each in frontier]
            return Proof([_cut(each, owners[each].high, size) for each in found], meetings)
    names = frozenset(program.sources(*shared) & {*latents})
    name = next(t.site for t in factors.terms if not program.parents(t.site).isdisjoint(names))
    reason = (
        f"the likelihood of site {name!r} couples items: several read the same value of "
        f"{' and '.join(map(repr, sorted(names)))} after a nonlinear step (if that step is "
        "elementwise, index before it, as in exp(f[index]))"
    )
    for equation in graph.expanded:
        if any(each in owners for each in equation.outputs) and not is_listed(
            operation := equation.primitive.name
        ):
            reason = (
                f"the likelihood of site {name!r} couples items, for all that can be proved: it "
                f"passes the latents through JAX's operation {operation!r}"
            )
    loops = (each for each in graph.equations if each.primitive.name in ("scan", "while", "cond"))
    outside = set(shared).difference(*(each.inputs for each in loops))
    return Obstacle(reason, names.intersection(program.sources(*outside)))


def _earliest(
    graph: Graph, degree: list[int], owners: dict[Variable, Labels], variable: Variable
) -> Variable:
    """Go back past shifts, scales and the like, so that f, 2 f and y - f are all one predictor."""
    while (equation := graph.producers.get(variable)) is not None:
        earlier, *more = {each for each in equation.inputs if degree[each] and each in owners}
        widths = [
            np.bincount(owners[k].high.ravel() + 1)[1:].max(initial=0) for k in (earlier, variable)
        ]
        if more or not owners[earlier].single or widths[0] > widths[1]:
            break
        variable = earlier
    return variable


def _without_combinations(
    graph: Graph, inputs: set[Variable], cuts: set[Variable]
) -> set[Variable]:
    """The cuts that do not follow from the others, as f + g does from f and g."""
    given = dict.fromkeys(inputs, 1)
    return {each for each in cuts if degrees(graph, given | dict.fromkeys(cuts - {each}, 0))[each]}


def _cut(variable: Variable, owner: np.ndarray, size: int) -> Cut:
    shape, flat = owner.shape, owner.ravel()
    width = len(flat) // size
    in_order = width * size == len(flat) and np.all(
        (flat < 0) | (flat == np.arange(len(flat)) // width)
    )
    if in_order and np.bincount(flat[flat >= 0]).max() == width:
        return Cut(variable, shape, width, None, None)
    elements = np.flatnonzero(flat >= 0)
    elements = elements[np.argsort(flat[elements], kind="stable")]
    items = flat[elements]
    columns = np.arange(len(items)) - np.searchsorted(items, items)
    width = int(columns.max()) + 1
    take, place = np.full((size, width), -1), np.full(len(flat), -1)
    take[items, columns], place[elements] = elements, items.astype(int) * width + columns
    return Cut(variable, shape, width, take, place.reshape(shape))


def require_in_range(program: Program, flow: Flow, owners: dict[Variable, Labels]) -> None:
    """Refuse an index past the end of an array, if anything reads the result."""
    for equation in program.graph.equations:
        if equation.outputs and equation.outputs[0] in owners:
            beyond = flow.out_of_range(equation)
            if beyond is not None and np.any(beyond & (owners[equation.outputs[0]].high >= 0)):
                raise _index_error(program, equation.inputs[0])


def _index_error(program: Program, indexed: Variable) -> ValueError:
    names, shape = sorted(program.sources(indexed)), list(program.graph.shapes[indexed])
    return ValueError(
        f"the model indexes past the end of an array of shape {shape}, which it made from "
        f"{', '.join(map(repr, names))}; indices count from 0"
    )
