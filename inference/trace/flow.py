"""Following labels through a graph, to prove which elements each value reads, or is read by.

A *label* here is a whole number that is attached to an element of an array, such as its row or its
item. Label each element of f with its row and follow the labels forward: every later element then
shows which rows of f it reads. Label each log density with its item and follow them backward: every
earlier element shows which items read it.

Only the least and the greatest label that reach an element are kept. That is enough to tell none
from one and from several, which is all that the proofs ask.

The result does not depend on the latents' values, so a threshold that random probes would miss
makes no difference to it.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from ambigp.arrays import Flags
from ambigp.inference.trace.graph import ComputationGraph, Equation, GraphValues, Variable, apply
from ambigp.inference.trace.links import Keys, link


class LabelRanges(NamedTuple):
    """For each element of an array, the least and the greatest of the labels that reach it.

    Where none does, `high` is -1 and `low` is `_BEYOND`, so that a union needs no special case.
    """

    low: NDArray[np.int32]
    high: NDArray[np.int32]

    @classmethod
    def of(cls, labels: ArrayLike) -> Self:
        """The ranges for one label on each element, where -1 stands for none."""
        high = np.asarray(labels, np.int32)
        return cls(np.where(high < 0, _BEYOND, high), high)

    @classmethod
    def along(cls, shape: tuple[int, ...], axis: int) -> Self:
        """An array of that shape, with each element labelled by its index along `axis`."""
        return cls.of(np.broadcast_to(np.indices(shape, sparse=True)[axis], shape))

    @property
    def single(self) -> bool:
        """Whether no element has several labels, so that `high` holds the label or -1."""
        return bool(np.all(self.high <= self.low))

    def match_positions(self, shape: tuple[int, ...], axis: int) -> bool:
        """Whether, in an array of that shape, each element's only label is its index along `axis`.

        Elements without a label pass.
        """
        positions = self.along(shape, axis).high
        return self.single and bool(np.all((self.high == positions) | (self.high < 0)))

    def union(self, other: "LabelRanges | None") -> "LabelRanges":
        """The labels of both, element by element. None has no labels."""
        if other is None:
            return self
        return LabelRanges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def pooled(self, keys: Keys, size: int) -> "LabelRanges":
        """For each key from 0 to `size` - 1, the union over the elements that have that key.

        `keys` has one for each element. Elements whose key is -1 are dropped.
        """
        low, high = np.full(size + 1, _BEYOND), np.full(size + 1, -1, np.int32)
        np.minimum.at(low, keys.ravel(), self.low.ravel())
        np.maximum.at(high, keys.ravel(), self.high.ravel())
        return LabelRanges(low[:size], high[:size])

    def take(self, keys: Keys) -> "LabelRanges":
        """The labels of the elements at the flat positions `keys`; none where a key is -1."""
        return LabelRanges(
            np.append(self.low, _BEYOND)[keys], np.append(self.high, np.int32(-1))[keys]
        )


_BEYOND = np.int32(2**31 - 1)  # greater than any label


class Flow:
    """Follows labels through a graph, element by element, in either direction.

    It needs the values of the graph's `constants`, since the data hold the indices.
    """

    def __init__(self, graph: ComputationGraph, constants: list[ArrayLike]) -> None:
        self.graph = graph
        self._data = GraphValues(graph, constants)
        self._links: dict[tuple[Variable, int], tuple[Keys, Keys] | None] = {}

    def constant(self, variable: Variable) -> NDArray[Any]:
        """The value of a variable that depends on the data alone."""
        return np.asarray(self._data[variable])

    def forward(self, start: Mapping[Variable, LabelRanges]) -> dict[Variable, LabelRanges]:
        """For each variable that depends on those in `start`, the labels that its elements read."""
        reached = dict(start)
        for equation in self.graph.expanded:
            for position, operand in enumerate(equation.inputs):
                if operand not in reached:
                    continue
                for output in equation.outputs:
                    labels = reached[operand]
                    if (keys := self._link(equation, position, output)) is not None:
                        output_keys, operand_keys = keys
                        labels = carry(labels, operand_keys, output_keys)
                    reached[output] = labels.union(reached.get(output))
        return reached

    def backward(
        self,
        start: Mapping[Variable, LabelRanges],
        inputs: Collection[Variable],
        stop: Collection[Variable] = (),
    ) -> dict[Variable, LabelRanges]:
        """For each variable that `start` depends on, the labels of the elements that read it.

        Args:
            start: The labels of some late variables, such as log densities.
            inputs: Only variables that depend on one of these inputs of the graph are followed.
            stop: Variables that labels reach, but do not pass through.
        """
        reached = dict(start)
        for equation in reversed(self.graph.expanded):
            for output in equation.outputs:
                if output not in reached or output in stop:
                    continue
                for position, operand in enumerate(equation.inputs):
                    if not self.graph.ancestors[operand].isdisjoint(inputs):
                        keys = self._link(equation, position, output)
                        labels = reached[output] if keys is None else carry(reached[output], *keys)
                        reached[operand] = labels.union(reached.get(operand))
        return reached

    def out_of_range(self, equation: Equation) -> Flags | None:
        """Which results of `array[index]` have an index past the end, which JAX would clamp.

        None if the equation is no such step, if its index depends on the graph's inputs, or if the
        model chose a mode for indices that are out of range.
        """
        if equation.primitive.name != "gather" or self.graph.ancestors[equation.inputs[1]]:
            return None
        if equation.params["mode"] != lax.GatherScatterMode.PROMISE_IN_BOUNDS:
            return None
        return ~in_range(equation, self._data)

    def _link(
        self, equation: Equation, position: int, output: Variable
    ) -> tuple[Keys, Keys] | None:
        """`links.link` for an equation's operand at `position` and an output, computed once."""
        if (output, position) not in self._links:
            self._links[output, position] = link(self.graph, self._data, equation, position, output)
        return self._links[output, position]


def in_range(gather: Equation, data: GraphValues) -> Flags:
    """Which results of `array[index]` have an index inside the array. `data` holds the index."""
    operands = np.ones(data.graph.shapes[gather.inputs[0]]), data[gather.inputs[1]]
    (ones,) = apply(gather, operands, mode=lax.GatherScatterMode.FILL_OR_DROP, fill_value=0)
    return np.asarray(ones == 1)


def carry(labels: LabelRanges, source_keys: Keys, target_keys: Keys) -> LabelRanges:
    """Carry labels from one array to another, along a link.

    Args:
        labels, source_keys: The label range and the key of each element of the first array.
        target_keys: The key of each element of the second, which gets the labels of all the first
            array's elements that have that key.
    """
    size = 1 + int(max(source_keys.max(initial=0), target_keys.max(initial=0)))
    return labels.pooled(source_keys, size).take(target_keys)
