"""Which elements of its operands each element of an operation's result reads.

A link gives keys to the elements of both: a result reads the operand's elements that have its key.
An operation that is not listed here is taken to read them all.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from jax import lax
from numpy.typing import NDArray

from ambigp.inference.trace.graph import Equation, Evaluation, Graph, Variable, apply

type Keys = NDArray[np.intp]

_ELEMENTWISE = frozenset(
    """
    abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e bitcast_convert_type cbrt ceil clamp clz complex conj
    convert_element_type copy cos cosh cospi device_put digamma div eq eq_to erf erf_inv erfc erfcx
    exp exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma igamma_grad_a igammac imag integer_pow
    is_finite le le_to lgamma log log1p log2 log2p1 logistic lt lt_to max min mul mulhi name ne neg
    nextafter not one_minus_square optimization_barrier or polygamma polynomial population_count
    pow real reduce_precision regularized_incomplete_beta rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt square stage stop_gradient
    sub tan tanh tanpi tie xor zeta
    """.split()  # noqa: SIM905
)
MOVES: dict[str, slice] = {
    **dict.fromkeys(
        [
            "broadcast_in_dim",
            "concatenate",
            "pad",
            "reshape",
            "rev",
            "slice",
            "split",
            "squeeze",
            "stack",
            "tile",
            "transpose",
            "unstack",
        ],
        slice(None),
    ),
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, None, 2),
    "scatter-add": slice(0, None, 2),
    "scatter-sub": slice(0, None, 2),
    "select_n": slice(1, None),
}
"""Operations that only move or add up elements, and which of their operands hold those elements."""
_REDUCTIONS = frozenset(
    [
        "reduce_sum",
        "reduce_max",
        "reduce_min",
        "reduce_prod",
        "reduce_and",
        "reduce_or",
        "argmax",
        "argmin",
    ]
)
_MATRIX_FUNCTIONS = frozenset(["cholesky", "triangular_solve"])
_SCANS = frozenset(["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp", "sort"])


def is_listed(name: str) -> bool:
    """Whether it is known which elements a primitive reads."""
    return name in {*_ELEMENTWISE, *MOVES, *_REDUCTIONS, *_SCANS, *_MATRIX_FUNCTIONS, "dot_general"}


def _broadcasts(shape: tuple[int, ...], result: tuple[int, ...]) -> bool:
    return not shape or (
        len(shape) == len(result) and all(a in (1, b) for a, b in zip(shape, result, strict=True))
    )


def link(
    graph: Graph, data_values: Evaluation, equation: Equation, position: int, output: Variable
) -> tuple[Keys, Keys] | None:
    """Keys for an equation's output and for one of its operands; None if they pair off in order."""
    name, params = equation.primitive.name, equation.params
    shapes = [graph.shapes[each] for each in equation.inputs]
    shape, result = shapes[position], graph.shapes[output]
    data = range(len(shapes))[MOVES.get(name, slice(0))]
    indices = [each for i, each in enumerate(equation.inputs) if i not in data]
    if data and not any(graph.ancestors[each] for each in indices):
        operands = [
            np.zeros(shapes[i]) if i in data else data_values[each]
            for i, each in enumerate(equation.inputs)
        ]
        return _moved(equation, operands, position, equation.outputs.index(output))
    if name in _ELEMENTWISE and _broadcasts(shape, result):
        keys = numbered(shape)
        return None if shape == result else (np.broadcast_to(keys, result), keys)
    if name in _REDUCTIONS:
        return numbered(result), numbered(shape, ignoring=params["axes"])
    if name in _SCANS:
        keys = numbered(shape, ignoring=[params["dimension" if name == "sort" else "axis"]])
        return keys, keys
    if name == "triangular_solve" and position == 1:
        keys = numbered(shape, ignoring=[len(shape) - 1 - params["left_side"]])
        return keys, keys
    if name in _MATRIX_FUNCTIONS:
        return tuple(numbered(s, ignoring=[len(s) - 2, len(s) - 1]) for s in (result, shape))  # type: ignore[return-value]
    if name == "dot_general":
        contracted, batch = (each[position] for each in params["dimension_numbers"])
        free = [axis for axis in range(len(shape)) if axis not in (*contracted, *batch)]
        first = len(result) - len(free) if position else len(batch)
        kept = [*range(len(batch)), *range(first, first + len(free))]
        order = np.argsort([*batch, *free, *contracted])
        ordered = tuple(shape[axis] for axis in (*batch, *free, *contracted))
        return (
            numbered(result, ignoring=set(range(len(result))) - set(kept)),
            numbered(ordered, ignoring=range(len(kept), len(shape))).transpose(order),
        )
    return np.zeros(result, np.intp), np.zeros(shape, np.intp)


def numbered(shape: tuple[int, ...], ignoring: Collection[int] = ()) -> Keys:
    """The elements numbered in order, with one number all along the axes that are ignored."""
    kept = [1 if axis in ignoring else size for axis, size in enumerate(shape)]
    return np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), shape)


def _moved(equation: Equation, operands: list[Any], position: int, which: int) -> tuple[Keys, Keys]:
    """The link of an operation that moves elements, found by moving their numbers."""
    name, keys = equation.primitive.name, numbered(operands[position].shape)
    if name.startswith("scatter-") and position == 2:
        # Each update has one place, which a gather reads.
        places = numbered(operands[0].shape)
        numbers = equation.params["dimension_numbers"]
        windows = iter(keys.shape[axis] for axis in numbers.update_window_dims)
        single = numbers.inserted_window_dims + numbers.operand_batching_dims
        sizes = [1 if axis in single else next(windows) for axis in range(places.ndim)]
        mode, layout = equation.params["mode"], lax.GatherDimensionNumbers(*numbers)
        found = lax.gather(places, operands[1], layout, sizes, mode=mode, fill_value=-1)
        return places, np.asarray(found)
    operands = [*operands[:position], keys + 1.0, *operands[position + 1 :]]
    if name in _IN_NUMPY and equation.params.get("dimensions" * (name == "reshape")) is None:
        moved = _IN_NUMPY[name](*operands, **equation.params)
    else:
        moved = apply(equation, operands, **{"fill_value": 0} if name == "gather" else {})[which]
    return np.asarray(moved).astype(np.intp) - 1, keys


def _broadcast(x: Any, shape: tuple[int, ...], broadcast_dimensions: Any, **_: Any) -> Any:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, tuple(added)), shape)


_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, **_: x.reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "select_n": lambda which, *cases: np.choose(np.asarray(which, int), cases),
}
"""The commonest moves. JAX would compile a program for each."""
