"""A function that is called many times while only some of its arguments move.

Whatever depends on the others alone is computed once. For a kernel with one lengthscale, that is
the matrix of distances. The compiled code is keyed on the function's graph, so all models with the
same kernel and sizes share it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
from jax import Array

from ambigp.inference.runtime.compilation import jit
from ambigp.inference.trace.graph import Evaluation, Graph, Variable, flatten


class Hoisted(NamedTuple):
    """A function of a list of arrays, with the values that do not change.

    Attributes:
        moving: The graph's inputs that do change.
        known: The other inputs, and the last values that depend only on those.
    """

    graph: Graph
    constants: list[Any]
    moving: tuple[Variable, ...]
    known: dict[Variable, Array]

    @classmethod
    def of(
        cls,
        function: Callable[[Sequence[Array]], Sequence[Array]],
        arguments: Sequence[Array],
        moves: Sequence[bool],
    ) -> Self:
        """Evaluate as much of `function` as is possible without the arguments that move."""
        graph, constants = flatten(jax.make_jaxpr(function)(arguments))
        moving = tuple(each for each, move in zip(graph.inputs, moves, strict=True) if move)
        still = [ancestors.isdisjoint(moving) for ancestors in graph.ancestors]
        later = (each for each in graph.equations if not all(still[i] for i in each.inputs))
        read = {*graph.outputs, *(i for equation in later for i in equation.inputs)}
        # What depends on no argument at all, such as an identity matrix, is cheaper to make anew.
        wanted = sorted(i for i in read if still[i] and graph.ancestors[i] and i in graph.producers)
        known = dict(zip(graph.inputs, arguments, strict=True))
        found = _values(cls(graph, constants, (), known), [], wanted) if wanted else []
        known |= zip(wanted, found, strict=True)
        return cls(graph, constants, moving, {k: v for k, v in known.items() if k not in moving})

    def __call__(self, moving: Sequence[Array]) -> list[Array]:
        """The function's results at new values of the arguments that move."""
        return _values(self, moving, self.graph.outputs)

    def pull_back(self, moving: Sequence[Array], cotangents: Sequence[Any]) -> list[Array]:
        """The cotangents of the arguments that move, from those of the results."""
        return _pull_back(self, list(moving), list(cotangents)) if moving else []


def _evaluate(
    function: Hoisted, moving: Sequence[Array], wanted: Sequence[Variable]
) -> list[Array]:
    supply = dict(zip(function.moving, moving, strict=True)).__getitem__
    evaluation = Evaluation(function.graph, function.constants, supply, function.known)
    return [jax.numpy.asarray(evaluation[each]) for each in wanted]


_values = jit(_evaluate)


@jit
def _pull_back(function: Hoisted, moving: list[Array], cotangents: list[Any]) -> list[Array]:
    _, backwards = jax.vjp(lambda x: _evaluate(function, x, function.graph.outputs), moving)
    found: list[Array] = backwards(cotangents)[0]
    return found
