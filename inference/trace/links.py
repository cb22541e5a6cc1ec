"""Which elements of its operands each element of an operation's result reads.

A *link* gives a whole number, its *key*, to each element of a result and of one operand. An element
of the result reads the operand's elements that have the same key. For `x.sum(axis=1)` with x
[2, 3], the result's keys are [0, 1], and those of x are [[0, 0, 0], [1, 1, 1]]. A key of -1 matches
nothing.

An operation that is not listed here is taken to read all the elements, which can make a proof fail,
but cannot make it wrong.
"""

import math
from collections.abc import Callable, Collection

import numpy as np
from jax import lax
from numpy.typing import NDArray

from ambigp.arrays import Floats
from ambigp.inference.trace.graph import ComputationGraph, Equation, GraphValues, Variable, apply
from ambigp.models.base.checks import AnyArray

type Keys = NDArray[np.intp]
"""A key for each element of an array, in that array's shape."""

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


def has_rule(name: str) -> bool:
    """Whether it is known which elements the JAX primitive of that name reads."""
    return name in {*_ELEMENTWISE, *MOVES, *_REDUCTIONS, *_SCANS, *_MATRIX_FUNCTIONS, "dot_general"}


def _broadcasts(shape: tuple[int, ...], result: tuple[int, ...]) -> bool:
    """Whether an operand is a scalar, or broadcasts to the result without gaining axes."""
    return not shape or (
        len(shape) == len(result) and all(a in (1, b) for a, b in zip(shape, result, strict=True))
    )


def link(
    graph: ComputationGraph,
    data_values: GraphValues,
    equation: Equation,
    position: int,
    output: Variable,
) -> tuple[Keys, Keys] | None:
    """Link one output of an equation to one of its operands.

    Args:
        graph: The graph that the equation is in.
        data_values: Its values that depend on the data alone, such as indices.
        equation, position, output: The equation, the operand's place among its inputs, and the
            output's variable.

    Returns:
        The output's keys and the operand's keys; or None if both have the same shape, and each
        element reads its counterpart.
    """
    name, params = equation.primitive.name, equation.params
    shapes = [graph.shapes[operand] for operand in equation.inputs]
    shape, result = shapes[position], graph.shapes[output]
    if name in MOVES:
        moved_positions = range(len(shapes))[MOVES[name]]
        indices = [operand for i, operand in enumerate(equation.inputs) if i not in moved_positions]
        if not any(graph.ancestors[index] for index in indices):
            operands: list[AnyArray] = [
                np.zeros(shapes[i]) if i in moved_positions else data_values[operand]
                for i, operand in enumerate(equation.inputs)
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
    if name == "triangular_solve" and position == 1:  # each right-hand side is solved by itself
        solved_axis = len(shape) - 2 if params["left_side"] else len(shape) - 1
        keys = numbered(shape, ignoring=[solved_axis])
        return keys, keys
    if name in _MATRIX_FUNCTIONS:
        return _by_matrix(result), _by_matrix(shape)
    if name == "dot_general":
        return _product_link(shape, result, params["dimension_numbers"], position)
    return np.zeros(result, np.intp), np.zeros(shape, np.intp)


def _by_matrix(shape: tuple[int, ...]) -> Keys:
    """One key for each matrix in a stack of them."""
    return numbered(shape, ignoring=[len(shape) - 2, len(shape) - 1])


def _product_link(
    shape: tuple[int, ...], result: tuple[int, ...], axes: lax.DotDimensionNumbers, position: int
) -> tuple[Keys, Keys]:
    """The link of `dot_general` to its left operand (`position` 0) or its right one (1).

    The result's axes are the batch's, the left operand's free ones, and then the right's. The key
    of an element is its place along the batch's axes and this operand's free ones.
    """
    contracted, batch = (of_both[position] for of_both in axes)
    free = [axis for axis in range(len(shape)) if axis not in (*contracted, *batch)]
    first_free = len(result) - len(free) if position else len(batch)
    keyed_axes = [*range(len(batch)), *range(first_free, first_free + len(free))]
    result_keys = numbered(result, ignoring=set(range(len(result))) - set(keyed_axes))
    order = [*batch, *free, *contracted]
    reordered_shape = tuple(shape[axis] for axis in order)
    reordered_keys = numbered(reordered_shape, ignoring=range(len(keyed_axes), len(shape)))
    return result_keys, reordered_keys.transpose(np.argsort(order).tolist())


def numbered(shape: tuple[int, ...], ignoring: Collection[int] = ()) -> Keys:
    """Keys that number an array's elements in order, and do not vary along the ignored axes.

    For example, `numbered((2, 3), ignoring=[1])` is [[0, 0, 0], [1, 1, 1]].
    """
    sizes = [1 if axis in ignoring else size for axis, size in enumerate(shape)]
    return np.broadcast_to(np.arange(math.prod(sizes)).reshape(sizes), shape)


def _moved(
    equation: Equation, operands: list[AnyArray], position: int, output_index: int
) -> tuple[Keys, Keys]:
    """The link of an operation that moves elements, found by running it on their numbers.

    `operands` has the real indices, and zeros for each array whose elements are moved.
    """
    name, keys = equation.primitive.name, numbered(operands[position].shape)
    if name.startswith("scatter-") and position == 2:
        # Updates may be added up, which would mix their numbers. But each has one place in the
        # result, which the matching gather reads.
        places = numbered(operands[0].shape)
        axes = equation.params["dimension_numbers"]
        window_sizes = iter(keys.shape[axis] for axis in axes.update_window_dims)
        unit_axes = axes.inserted_window_dims + axes.operand_batching_dims
        sizes = [1 if axis in unit_axes else next(window_sizes) for axis in range(places.ndim)]
        mode, gather_axes = equation.params["mode"], lax.GatherDimensionNumbers(*axes)
        update_places = lax.gather(
            places, operands[1], gather_axes, sizes, mode=mode, fill_value=-1
        )
        return places, np.asarray(update_places)
    # Number from 1, so that an element which comes from anywhere else is 0, and ends with key -1.
    operands = [*operands[:position], keys + 1.0, *operands[position + 1 :]]
    also_transposes = name == "reshape" and equation.params.get("dimensions") is not None
    if name in _IN_NUMPY and not also_transposes:
        moved = _IN_NUMPY[name](*operands, **equation.params)
    elif name == "gather":
        moved = apply(equation, operands, fill_value=0)[output_index]
    else:
        moved = apply(equation, operands)[output_index]
    return np.asarray(moved).astype(np.intp) - 1, keys


def _broadcast(
    x: Floats, shape: tuple[int, ...], broadcast_dimensions: Collection[int], **_: object
) -> Floats:
    """`lax.broadcast_in_dim` in NumPy."""
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, tuple(added)), shape)


_IN_NUMPY: dict[str, Callable[..., AnyArray]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, **_: x.reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "select_n": lambda which, *cases: np.choose(np.asarray(which, int), cases),
}
"""The commonest moves, in NumPy, since JAX would compile a program for each."""
