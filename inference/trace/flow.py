"""Following labels through a graph, to prove which elements each value reads, or is read by.

The proof does not depend on the latents' values, so a threshold that random probes would miss
makes no difference to it.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jax import lax
from numpy.typing import NDArray

from ambigp.inference.trace.graph import Equation, Evaluation, Graph, Variable, apply
from ambigp.inference.trace.links import Keys, link


class Labels(NamedTuple):
    """For each element of an array, the range of the labels that reach it. Empty if none does."""

    low: NDArray[np.int32]
    high: NDArray[np.int32]

    @classmethod
    def of(cls, labels: NDArray[Any]) -> Self:
        """One label for each element, or -1 for none."""
        high = np.asarray(labels, np.int32)
        return cls(np.where(high < 0, _BEYOND, high), high)

    @classmethod
    def along(cls, shape: tuple[int, ...], axis: int) -> Self:
        """Each element's index along an axis."""
        return cls.of(np.broadcast_to(np.indices(shape, sparse=True)[axis], shape))

    @property
    def single(self) -> bool:
        """Whether no element has several labels, so that `high` holds the label or -1."""
        return bool(np.all(self.high <= self.low))

    def union(self, other: "Labels | None") -> "Labels":
        if other is None:
            return self
        return Labels(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def pooled(self, keys: Keys, size: int) -> "Labels":
        """The union [size] of the elements that have each of the `keys`; a key of -1 is dropped."""
        low, high = np.full(size + 1, _BEYOND), np.full(size + 1, -1, np.int32)
        np.minimum.at(low, keys.ravel(), self.low.ravel())
        np.maximum.at(high, keys.ravel(), self.high.ravel())
        return Labels(low[:size], high[:size])

    def at(self, keys: Keys) -> "Labels":
        """The flattened elements at `keys`, and none at a key of -1."""
        return Labels(np.append(self.low, _BEYOND)[keys], np.append(self.high, np.int32(-1))[keys])


_BEYOND = np.int32(2**31 - 1)


class Flow:
    """Follows labels through a graph, element by element, in either direction."""

    def __init__(self, graph: Graph, constants: list[Any]) -> None:
        self.graph = graph
        self._data = Evaluation(graph, constants, supply=lambda variable: None)
        self._links: dict[tuple[Variable, int], tuple[Keys, Keys] | None] = {}

    def constant(self, variable: Variable) -> NDArray[Any]:
        """The value of a variable that depends on the data alone."""
        return np.asarray(self._data[variable])

    def forward(self, start: Mapping[Variable, Labels]) -> dict[Variable, Labels]:
        """For each variable, the labels of the elements of `start` that it reads."""
        found = dict(start)
        for equation in self.graph.expanded:
            for position, operand in enumerate(equation.inputs):
                for output in equation.outputs if operand in found else ():
                    keys = self._link(equation, position, output)
                    labels = found[operand] if keys is None else carry(found[operand], *keys[::-1])
                    found[output] = labels.union(found.get(output))
        return found

    def backward(
        self,
        start: Mapping[Variable, Labels],
        inputs: Collection[Variable],
        stop: Collection[Variable] = (),
    ) -> dict[Variable, Labels]:
        """The labels of the elements of `start` that read each variable which depends on `inputs`.

        Labels reach the variables in `stop`, but do not pass through them.
        """
        found = dict(start)
        for equation in reversed(self.graph.expanded):
            for output in equation.outputs:
                if output not in found or output in stop:
                    continue
                for position, operand in enumerate(equation.inputs):
                    if not self.graph.ancestors[operand].isdisjoint(inputs):
                        keys = self._link(equation, position, output)
                        labels = found[output] if keys is None else carry(found[output], *keys)
                        found[operand] = labels.union(found.get(operand))
        return found

    def out_of_range(self, equation: Equation) -> NDArray[np.bool_] | None:
        """Which results of `array[index]` have an index past the end, which JAX would clamp."""
        if equation.primitive.name != "gather" or self.graph.ancestors[equation.inputs[1]]:
            return None
        if equation.params["mode"] != lax.GatherScatterMode.PROMISE_IN_BOUNDS:
            return None
        operands = np.ones(self.graph.shapes[equation.inputs[0]]), self._data[equation.inputs[1]]
        (found,) = apply(equation, operands, mode=lax.GatherScatterMode.FILL_OR_DROP, fill_value=0)
        return np.asarray(found == 0)

    def _link(
        self, equation: Equation, position: int, output: Variable
    ) -> tuple[Keys, Keys] | None:
        """Keys for an output and an operand: an element reads those that have its key.

        None means that each element reads its counterpart.
        """
        if (output, position) not in self._links:
            self._links[output, position] = link(self.graph, self._data, equation, position, output)
        return self._links[output, position]


def carry(labels: Labels, source: Keys, target: Keys) -> Labels:
    """Give each element of `target` the labels of the elements of `source` that have its key."""
    size = 1 + int(max(source.max(initial=0), target.max(initial=0)))
    return labels.pooled(source, size).at(target)
