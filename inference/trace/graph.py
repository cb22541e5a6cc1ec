"""A jaxpr as one flat list of equations, in which any value can be asked for or overridden.

A jaxpr, JAX's record of a traced function, nests a further jaxpr for each jitted call, and can only
be run from start to finish. `flatten` inlines those calls and numbers the variables, so that the
analyses in this package can walk it in either direction. `GraphValues` computes just the variables
that are wanted.

Two graphs are equal if they differ only in their constants. Compiled code is keyed on the graph, so
a model that is fitted again to data of the same shape compiles nothing.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var
from jax.extend.core.primitives import copy_p
from jax.typing import ArrayLike

from ambigp.inference.runtime.compilation import PyTree

type Variable = int
"""A value in a graph, by its number."""

# Primitives that hold a jaxpr, each with the name of the parameter that holds it.
_INLINED = {"jit": "jaxpr", "closed_call": "call_jaxpr", "call": "call_jaxpr"}
_WRAPPERS = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "remat2": "jaxpr"}
# How many orders of custom derivatives enter a graph's key. A derivative's rule calls its own
# function, so following the rules never ends by itself.
_ORDERS = 2


class Equation(NamedTuple):
    """One step of a graph: outputs = primitive(*inputs, **params).

    A *wrapper* is a function with a custom derivative, or one under `jax.checkpoint`. Inlining
    would lose what makes it special, so it stays one equation and is evaluated whole. Its `body`
    holds the equations inside it, which show what it reads. Any other equation has no body.
    """

    primitive: Primitive
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    params: dict[str, Any]
    body: tuple["Equation", ...] = ()


@dataclass(frozen=True, eq=False)
class ComputationGraph:
    """A traced function, as equations over variables that are numbered from 0.

    Attributes:
        equations: In the order of execution.
        shapes: The shape of each variable.
        inputs, outputs: The function's flattened arguments and results.
        literals: The scalars that are whole numbers or not finite, with their values.
        constants: The variables for all other data. Their values are kept outside the graph, and
            are arguments of compiled code.
        key: Everything that compiled code depends on. Graphs with equal keys are equal.
    """

    equations: tuple[Equation, ...]
    shapes: tuple[tuple[int, ...], ...]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    literals: dict[Variable, ArrayLike]
    constants: tuple[Variable, ...]
    key: Hashable

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, ComputationGraph) and self.key == other.key)

    @cached_property
    def _hash(self) -> int:
        return hash(self.key)

    @cached_property
    def expanded(self) -> tuple[Equation, ...]:
        """The equations with each wrapper replaced by its body."""
        return tuple(_expand(self.equations))

    @cached_property
    def producers(self) -> dict[Variable, Equation]:
        """The equation that computes each variable: for a wrapper's result, the whole wrapper."""
        equations = self.expanded + self.equations  # the later entries win
        return {output: equation for equation in equations for output in equation.outputs}

    @cached_property
    def ancestors(self) -> list[frozenset[Variable]]:
        """For each variable, the inputs of the graph that it depends on."""
        ancestors = [frozenset[Variable]()] * len(self.shapes)
        for variable in self.inputs:
            ancestors[variable] = frozenset([variable])
        for equation in self.expanded:
            for output in equation.outputs:
                ancestors[output] = frozenset().union(*(ancestors[i] for i in equation.inputs))
        return ancestors


class GraphValues:
    """A graph's values, indexed by variable. Each is computed when it is first asked for.

    Args:
        graph: The graph.
        constants: The values of `graph.constants`.
        supply: Gives an input's value, and may itself ask for other values. Without it, only the
            values that depend on no input can be computed.
        overrides: Values that replace those which the graph would compute.
    """

    def __init__(
        self,
        graph: ComputationGraph,
        constants: Sequence[ArrayLike],
        supply: Callable[[Variable], ArrayLike | None] = lambda variable: None,
        overrides: Mapping[Variable, ArrayLike] | None = None,
    ) -> None:
        self.graph, self.supply = graph, supply
        self.known: dict[Variable, Any] = dict(graph.literals)
        self.known.update(zip(graph.constants, constants, strict=True))
        self.known.update(overrides or {})

    def __getitem__(self, variable: Variable) -> Array:
        stack = [variable]
        while stack:
            if stack[-1] in self.known:
                stack.pop()
            elif (equation := self.graph.producers.get(stack[-1])) is None:
                self.known[stack[-1]] = self.supply(stack[-1])
            elif missing := [operand for operand in equation.inputs if operand not in self.known]:
                stack += missing
            else:
                results = apply(equation, [self.known[operand] for operand in equation.inputs])
                for output, value in zip(equation.outputs, results, strict=True):
                    self.known.setdefault(output, value)
        result: Array = self.known[variable]
        return result


def apply(equation: Equation, operands: Sequence[ArrayLike], **changes: object) -> list[Array]:
    """Run an equation on `operands`, with `changes` to its parameters, and list its results."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changes))
    return list(results) if primitive.multiple_results else [results]


def flatten(traced: Jaxpr, orders: int = _ORDERS) -> tuple[ComputationGraph, list[ArrayLike]]:
    """Turn what `jax.make_jaxpr` gives into a graph.

    Args:
        traced: The traced function. A jaxpr that has no constants will also do.
        orders: The graph's key tells apart two functions whose custom derivatives differ, up to
            this order.

    Returns:
        The graph, and the values of its constants.
    """
    parameter_keys: dict[int, Hashable] = {}  # by id, as a jitted function's equations recur
    shapes: list[tuple[int, ...]] = []
    literals: dict[Variable, ArrayLike] = {}
    constants: dict[Variable, ArrayLike] = {}
    key_parts: list[Hashable] = []

    def new_variable(aval: object) -> Variable:
        shapes.append(tuple(getattr(aval, "shape", ())))
        key_parts.append(str(aval))
        return len(shapes) - 1

    def new_constant(aval: Any, value: ArrayLike) -> Variable:
        """A variable that holds `value`, of the shape and dtype in JAX's abstract value `aval`."""
        variable = new_variable(aval)
        if np.ndim(value) == 0 and isinstance(value, np.ndarray | int | float):
            # Other numbers, such as a mean of the data, may differ from one fit to the next.
            if not np.isfinite(value) or value == np.round(value):
                literals[variable] = value
                key_parts.append(str(value))
                return variable
            value = np.asarray(value, aval.dtype)
        constants[variable] = np.asarray(value) if isinstance(value, np.ndarray) else value
        return variable

    def walk(
        traced: Jaxpr, arguments: Sequence[Variable], equations: list[Equation]
    ) -> list[Variable]:
        """Append a jaxpr's equations, applied to `arguments`, and return its results' variables."""
        jaxpr = getattr(traced, "jaxpr", traced)  # in JAX, a closed jaxpr may wrap a plain one
        constant_values = zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True)
        variables = {var: new_constant(var.aval, value) for var, value in constant_values}
        variables |= zip(jaxpr.invars, arguments, strict=True)

        def variable_of(atom: Var | Literal) -> Variable:
            if isinstance(atom, Literal):
                return new_constant(atom.aval, atom.val)
            return variables[atom]

        for eqn in jaxpr.eqns:
            name, inputs = eqn.primitive.name, tuple(map(variable_of, eqn.invars))
            if name in _INLINED:
                results = walk(eqn.params[_INLINED[name]], inputs, equations)
            else:
                results = [new_variable(var.aval) for var in eqn.outvars]
                body: list[Equation] = []
                if name in _WRAPPERS:
                    inner_results = walk(eqn.params[_WRAPPERS[name]], inputs, body)
                    for inner, outer in zip(inner_results, results, strict=True):
                        body.append(Equation(copy_p, (inner,), (outer,), {}))
                equations.append(
                    Equation(eqn.primitive, inputs, tuple(results), eqn.params, tuple(body))
                )
                if id(eqn) not in parameter_keys:
                    parameter_keys[id(eqn)] = _parameters_key(eqn, orders)
                key_parts.append((name, inputs, parameter_keys[id(eqn)]))
            variables |= zip(eqn.outvars, results, strict=True)
        return [variable_of(atom) for atom in jaxpr.outvars]

    equations: list[Equation] = []
    inputs = tuple(new_variable(var.aval) for var in getattr(traced, "jaxpr", traced).invars)
    outputs = tuple(walk(traced, inputs, equations))
    key = (*key_parts, outputs, *constants)
    graph = ComputationGraph(
        tuple(equations), tuple(shapes), inputs, outputs, literals, tuple(constants), key
    )
    return graph, list(constants.values())


def _expand(equations: Sequence[Equation]) -> Iterator[Equation]:
    for equation in equations:
        if equation.body:
            yield from _expand(equation.body)
        else:
            yield equation


def _parameters_key(eqn: JaxprEqn, orders: int) -> Hashable:
    """A key for an equation's parameters. A wrapper counts by its body and its derivative."""
    name = eqn.primitive.name
    parameters = [_WRAPPERS[name]] if name in _WRAPPERS else sorted(eqn.params)
    values = tuple((parameter, _key(eqn.params[parameter], orders)) for parameter in parameters)
    return (values, _rule_key(eqn, orders)) if orders and name.startswith("custom_") else values


def _rule_key(eqn: JaxprEqn, orders: int) -> Hashable:
    """A key for the derivative that a `custom_jvp` or `custom_vjp` function's rule computes."""

    def pulled_back(*operands: Array) -> PyTree:
        equation = Equation(eqn.primitive, (), (), eqn.params)
        results, backwards = jax.vjp(lambda *x: apply(equation, x), *operands)
        return backwards(results)

    avals: list[Any] = [atom.aval for atom in eqn.invars]
    operands = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    try:
        return _key(jax.make_jaxpr(pulled_back)(*operands), orders - 1)
    except Exception:  # a rule that cannot run here may never be needed; it then equals no other
        return object()


def _key(value: Any, orders: int) -> Hashable:
    """A key for a parameter's value. A jaxpr, such as a loop's body, counts with its constants."""
    if hasattr(value, "eqns"):
        graph, constants = flatten(value, orders)
        return graph.key, _key(constants, orders)
    if isinstance(value, tuple | list):
        return tuple(_key(element, orders) for element in value)
    if isinstance(value, np.ndarray | Array):
        return value.shape, np.asarray(value).tobytes()
    return value if callable(value) and isinstance(value, Hashable) else repr(value)
