"""Each value's polynomial degree in the latents. An operation that is not listed is nonlinear."""

from collections.abc import Mapping

import numpy as np

from ambigp.inference.trace.graph import Equation, Graph, Variable
from ambigp.inference.trace.links import MOVES

NONLINEAR = 3
"""The degree of anything but a constant (0), an affine function (1) and a quadratic (2)."""

_SUMS = frozenset(["add", "add_any", "sub", "neg", "copy", "device_put", "reduce_sum", "cumsum"])
_PRODUCTS = frozenset(["mul", "dot_general", "conv_general_dilated"])


def degrees(graph: Graph, given: Mapping[Variable, int]) -> list[int]:
    """Each variable's polynomial degree, given that of some variables. Other inputs have 0."""
    found = [given.get(variable, 0) for variable in range(len(graph.shapes))]
    for equation in graph.equations:
        degree = min(_degree(equation, [found[each] for each in equation.inputs]), NONLINEAR)
        for output in equation.outputs:
            found[output] = given.get(output, degree)
    return found


def _degree(equation: Equation, of: list[int]) -> int:
    name = equation.primitive.name
    if not any(of):
        return 0
    if name in _SUMS or (name in MOVES and sum(of[MOVES[name]]) == sum(of)):
        return max(of)
    if name in _PRODUCTS:
        return sum(of)
    if (name == "div" and not of[1]) or (name == "triangular_solve" and not of[0]):
        return max(of)
    if name == "square" or (name == "integer_pow" and equation.params["y"] > 0):
        return of[0] * int(equation.params.get("y", 2))
    if name == "convert_element_type" and np.issubdtype(equation.params["new_dtype"], np.floating):
        return of[0]
    return NONLINEAR
