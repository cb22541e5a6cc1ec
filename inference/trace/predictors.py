"""Proving that each item's likelihood reads only a few linear predictors of the latents.

The latents are followed through the graph's linear operations. The values at which they first meet
a nonlinear one are the predictors η, and the graph is *cut* there: before the cuts it is a linear
model, and after them it is the likelihood. The proof succeeds if each element of each cut is read
by one item at most.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ambigp.arrays import Indices
from ambigp.inference.trace.degrees import degrees
from ambigp.inference.trace.factors import Factors, density_links
from ambigp.inference.trace.flow import Flow, LabelRanges, carry
from ambigp.inference.trace.graph import ComputationGraph, Variable
from ambigp.inference.trace.links import has_rule
from ambigp.inference.trace.program import Program
from ambigp.models.base.immutable import Immutable


class Cut(Immutable):
    """A variable of the graph whose elements are predictors, `width` of them for each item.

    `take` and `place` map between the variable's own shape and the table [N, width] of its
    predictors. Both are None if a reshape does that.

    Attributes:
        variable, shape: The variable, and its shape.
        width: The most elements that any one item reads.
        take: [N, width], the flat position in the variable of each entry of the table, or -1.
        place: For each element of the variable, its flat position in the table, or -1 if no item
            reads it.
    """

    variable: Variable
    shape: tuple[int, ...]
    width: int
    take: Indices | None
    place: Indices | None

    def by_item(self, value: Array) -> Array:
        """The variable's value as a table [N, width], with 0 where an item has no element."""
        if self.take is None:
            return jnp.reshape(value, (-1, self.width))
        return jnp.where(self.take < 0, 0.0, jnp.ravel(value)[self.take])

    def restored(self, predictors: Array) -> Array:
        """The inverse of `by_item`. The elements that no item reads are set to 1."""
        if self.place is None:
            return predictors.reshape(self.shape)
        return jnp.where(self.place < 0, 1.0, predictors.ravel()[self.place])

    def labels(self, ranges: LabelRanges) -> LabelRanges:
        """The labels of the variable's elements, as a table [N, width]."""
        if self.take is None:
            return LabelRanges(*(bound.reshape(-1, self.width) for bound in ranges))
        return ranges.take(self.take)


@dataclass(frozen=True)
class Obstacle:
    """Why a model's predictors could not be proved, or could not be laid out.

    Attributes:
        reason: The explanation for the user.
        shared: The latents behind values that many items read, and read nonlinearly. Those that
            only enter a loop are not among them, as nothing is known of what it does with them.
    """

    reason: str
    shared: frozenset[str] = frozenset()


class Proof(NamedTuple):
    """Where a model's predictors are.

    Attributes:
        cuts: The variables that hold them.
        meetings: For each linear value that the likelihood reads, the latents that it depends on.
            Latents that meet in one value go in one block.
    """

    cuts: list[Cut]
    meetings: list[set[str]]


def prove(
    program: Program, flow: Flow, factors: Factors, latents: Collection[str]
) -> Proof | Obstacle:
    """Cut the graph at the predictors, if the items stay apart from there on.

    Args:
        program, flow: The traced model, and the flow of labels through its graph.
        factors: The items of its likelihood.
        latents: The GPs and the Gaussian sites, in which the predictors are to be linear.
    """
    graph, inputs = program.graph, {program.sites[name].value for name in latents}

    # 1. Label the log densities with their items, and find which items read each earlier element.
    density_parts: dict[Variable, LabelRanges] = {}
    for term in factors.terms:
        site = program.sites[term.site]
        items = LabelRanges.of(term.items(site.batch_shape))
        for variable, density_keys, variable_keys in density_links(program, site):
            labels = carry(items, density_keys, variable_keys)
            density_parts[variable] = labels.union(density_parts.get(variable))
    readers = flow.backward(density_parts, inputs)
    require_in_range(program, flow, readers)

    # 2. The frontier is the linear values that enter a density or a nonlinear operation.
    degree = degrees(graph, dict.fromkeys(inputs, 1))
    frontier = {variable for variable in density_parts if degree[variable] == 1}
    for equation in graph.equations:
        if any(degree[output] > 1 and output in readers for output in equation.outputs):
            frontier |= {operand for operand in equation.inputs if degree[operand] == 1}
    frontier = {
        variable
        for variable in frontier
        if variable in readers and readers[variable].high.max() >= 0
    }
    if not frontier:
        return Obstacle("no observation depends on a GP or a Gaussian site")

    # 3. Move each cut back as far as it goes. A distribution's own parameter is left as it is, for
    # the sake of its closed forms.
    cuts = {
        variable if variable in density_parts else _earliest(graph, degree, readers, variable)
        for variable in frontier
    }

    # 4. Check that no two items read the same element of a cut, trying the fewest cuts first.
    for candidate in (_without_combinations(graph, inputs, cuts), cuts):
        readers = flow.backward(density_parts, inputs, stop=candidate)
        shared = [variable for variable in candidate if not readers[variable].single]
        if not shared:
            meetings = [program.sources(variable) & {*latents} for variable in frontier]
            proved = [
                _cut(variable, readers[variable].high, factors.size)
                for variable in sorted(candidate)
            ]
            return Proof(proved, meetings)
    return _coupling_obstacle(program, factors, latents, shared, readers)


def _coupling_obstacle(
    program: Program,
    factors: Factors,
    latents: Collection[str],
    shared: list[Variable],
    readers: dict[Variable, LabelRanges],
) -> Obstacle:
    """Explain a proof that failed because several items read an element of the `shared` cuts."""
    graph, names = program.graph, frozenset(program.sources(*shared) & {*latents})
    name = next(
        term.site for term in factors.terms if not program.parents(term.site).isdisjoint(names)
    )
    reason = (
        f"the likelihood of site {name!r} couples items: several read the same value of "
        f"{' and '.join(map(repr, sorted(names)))} after a nonlinear step (if that step is "
        "elementwise, index before it, as in exp(f[index]))"
    )
    for equation in graph.expanded:
        operation = equation.primitive.name
        if any(output in readers for output in equation.outputs) and not has_rule(operation):
            reason = (
                f"the likelihood of site {name!r} couples items, for all that can be proved: it "
                f"passes the latents through JAX's operation {operation!r}"
            )
    outside_loops = set(shared)
    for equation in graph.equations:
        if equation.primitive.name in ("scan", "while", "cond"):
            outside_loops.difference_update(equation.inputs)
    return Obstacle(reason, names.intersection(program.sources(*outside_loops)))


def _earliest(
    graph: ComputationGraph,
    degree: list[int],
    readers: dict[Variable, LabelRanges],
    variable: Variable,
) -> Variable:
    """Go back past shifts, scales and the like, so that f, 2 f and y - f are all one predictor.

    It stops where two operands depend on the latents, or where the earlier value would be shared by
    several items, or would give an item more predictors.
    """

    def width(variable: Variable) -> int:
        elements_of_each_item = np.bincount(readers[variable].high.ravel() + 1)[1:]
        return int(elements_of_each_item.max(initial=0))

    while (equation := graph.producers.get(variable)) is not None:
        earlier, *other_operands = {
            operand for operand in equation.inputs if degree[operand] and operand in readers
        }
        if other_operands or not readers[earlier].single or width(earlier) > width(variable):
            break
        variable = earlier
    return variable


def _without_combinations(
    graph: ComputationGraph, inputs: set[Variable], cuts: set[Variable]
) -> set[Variable]:
    """The cuts that do not follow from the others, as f + g does from f and g."""

    def moves_by_itself(cut: Variable) -> bool:
        others_held = dict.fromkeys(inputs, 1) | dict.fromkeys(cuts - {cut}, 0)
        return degrees(graph, others_held)[cut] > 0

    return {cut for cut in cuts if moves_by_itself(cut)}


def _cut(variable: Variable, item_of_element: NDArray[np.int32], num_items: int) -> Cut:
    """Make a `Cut`, given the item that reads each element of the variable, or -1."""
    shape, flat_items = item_of_element.shape, item_of_element.ravel()
    width = len(flat_items) // num_items
    in_order = width * num_items == len(flat_items) and np.all(
        (flat_items < 0) | (flat_items == np.arange(len(flat_items)) // width)
    )
    if in_order and np.bincount(flat_items[flat_items >= 0]).max() == width:
        return Cut(variable, shape, width, None, None)
    # Sort the elements by item, and give each the next free column of its item.
    elements = np.flatnonzero(flat_items >= 0)
    elements = elements[np.argsort(flat_items[elements], kind="stable")]
    items = flat_items[elements]
    columns = np.arange(len(items)) - np.searchsorted(items, items)
    width = int(columns.max()) + 1
    take, place = np.full((num_items, width), -1), np.full(len(flat_items), -1)
    take[items, columns], place[elements] = elements, items.astype(int) * width + columns
    return Cut(variable, shape, width, take, place.reshape(shape))


def require_in_range(program: Program, flow: Flow, readers: dict[Variable, LabelRanges]) -> None:
    """Refuse an index past the end of an array, if anything reads the result.

    `readers` is what `Flow.backward` gives for labels on the sites' densities.
    """
    for equation in program.graph.equations:
        if equation.outputs and equation.outputs[0] in readers:
            beyond = flow.out_of_range(equation)
            if beyond is not None and np.any(beyond & (readers[equation.outputs[0]].high >= 0)):
                raise _index_error(program, equation.inputs[0])


def _index_error(program: Program, indexed: Variable) -> ValueError:
    names, shape = sorted(program.sources(indexed)), list(program.graph.shapes[indexed])
    return ValueError(
        f"the model indexes past the end of an array of shape {shape}, which it made from "
        f"{', '.join(map(repr, names))}; indices count from 0"
    )
