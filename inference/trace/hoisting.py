"""A function that is called many times while only some of its arguments move.

Whatever depends only on the other arguments is computed once: it is hoisted out of the loop. For a
kernel with one lengthscale, that is the matrix of distances. The compiled code is keyed on the
function's graph, so all models with the same kernel and sizes share it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
from jax import Array
from jax.typing import ArrayLike

from ambigp.inference.runtime.compilation import jit
from ambigp.inference.trace.graph import ComputationGraph, GraphValues, Variable, flatten


class Hoisted(NamedTuple):
    """A function of a list of arrays, together with the values in it that do not change.

    Attributes:
        graph, constants: The function, as `flatten` gives it.
        moving: The graph's inputs that do change.
        known: The values of the other inputs, and of the last variables that depend only on those.
    """

    graph: ComputationGraph
    constants: list[ArrayLike]
    moving: tuple[Variable, ...]
    known: dict[Variable, Array]

    @classmethod
    def of(
        cls,
        function: Callable[[Sequence[Array]], Sequence[Array]],
        arguments: Sequence[Array],
        moves: Sequence[bool],
    ) -> Self:
        """Evaluate as much of `function` as is possible without the arguments that move.

        Args:
            function: From a list of arrays to a list of arrays.
            arguments: A value for each argument. Only the shape and type of a moving one matter.
            moves: For each argument, whether it will change between calls.
        """
        graph, constants = flatten(jax.make_jaxpr(function)(arguments))
        moving = tuple(variable for variable, move in zip(graph.inputs, moves, strict=True) if move)
        is_still = [ancestors.isdisjoint(moving) for ancestors in graph.ancestors]
        read_at_each_call = set(graph.outputs)
        for equation in graph.equations:
            if not all(is_still[operand] for operand in equation.inputs):
                read_at_each_call.update(equation.inputs)
        # What depends on no argument at all, such as an identity matrix, is cheaper to make anew.
        hoisted = sorted(
            variable
            for variable in read_at_each_call
            if is_still[variable] and graph.ancestors[variable] and variable in graph.producers
        )
        known = dict(zip(graph.inputs, arguments, strict=True))
        if hoisted:
            values = _compiled_evaluate(cls(graph, constants, (), known), [], hoisted)
            known |= zip(hoisted, values, strict=True)
        known = {variable: value for variable, value in known.items() if variable not in moving}
        return cls(graph, constants, moving, known)

    def __call__(self, moving: Sequence[Array]) -> list[Array]:
        """The function's results at new values of the arguments that move."""
        return _compiled_evaluate(self, moving, self.graph.outputs)

    def pull_back(self, moving: Sequence[Array], cotangents: Sequence[ArrayLike]) -> list[Array]:
        """The cotangents of the arguments that move, from those of the results."""
        return _pull_back(self, list(moving), list(cotangents)) if moving else []


def _evaluate(
    function: Hoisted, moving: Sequence[Array], wanted: Sequence[Variable]
) -> list[Array]:
    """The values of the `wanted` variables, at these values of the arguments that move."""
    supply = dict(zip(function.moving, moving, strict=True)).__getitem__
    values = GraphValues(function.graph, function.constants, supply, function.known)
    return [jax.numpy.asarray(values[variable]) for variable in wanted]


_compiled_evaluate = jit(_evaluate)


@jit
def _pull_back(function: Hoisted, moving: list[Array], cotangents: list[ArrayLike]) -> list[Array]:
    _, backwards = jax.vjp(lambda x: _evaluate(function, x, function.graph.outputs), moving)
    pulled_back: list[Array] = backwards(cotangents)[0]
    return pulled_back
