"""Each value's polynomial degree in the latents.

Degree 1 shows where the model is still linear, and a log likelihood of degree 2 can be integrated
exactly. The degrees are upper bounds: an operation that is not listed here counts as nonlinear.
"""

from collections.abc import Mapping

import numpy as np

from ambigp.inference.trace.graph import ComputationGraph, Equation, Variable
from ambigp.inference.trace.links import MOVES

NONLINEAR = 3
"""The degree of anything but a constant (0), an affine function (1) and a quadratic (2)."""

_SUMS = frozenset(["add", "add_any", "sub", "neg", "copy", "device_put", "reduce_sum", "cumsum"])
_PRODUCTS = frozenset(["mul", "dot_general", "conv_general_dilated"])


def degrees(graph: ComputationGraph, known: Mapping[Variable, int]) -> list[int]:
    """Each variable's polynomial degree, as a list indexed by variable.

    Args:
        graph: The graph.
        known: The degrees of some variables, which hold even if the graph computes those from
            others. An input that is left out has degree 0.
    """
    by_variable = [known.get(variable, 0) for variable in range(len(graph.shapes))]
    for equation in graph.equations:
        operand_degrees = [by_variable[operand] for operand in equation.inputs]
        degree = min(_degree(equation, operand_degrees), NONLINEAR)
        for output in equation.outputs:
            by_variable[output] = known.get(output, degree)
    return by_variable


def _degree(equation: Equation, operand_degrees: list[int]) -> int:
    """The degree of an equation's results, from the degrees of its operands."""
    name = equation.primitive.name
    if not any(operand_degrees):
        return 0
    # Moving elements about is linear, as long as the indices do not depend on the latents.
    is_plain_move = name in MOVES and sum(operand_degrees[MOVES[name]]) == sum(operand_degrees)
    if name in _SUMS or is_plain_move:
        return max(operand_degrees)
    if name in _PRODUCTS:
        return sum(operand_degrees)
    if name == "div" and not operand_degrees[1]:  # by a constant
        return max(operand_degrees)
    if name == "triangular_solve" and not operand_degrees[0]:  # with a constant matrix
        return max(operand_degrees)
    if name == "square" or (name == "integer_pow" and equation.params["y"] > 0):
        return operand_degrees[0] * int(equation.params.get("y", 2))
    if name == "convert_element_type" and np.issubdtype(equation.params["new_dtype"], np.floating):
        return operand_degrees[0]
    return NONLINEAR
