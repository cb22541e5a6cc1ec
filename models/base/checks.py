"""Checks of the data that models are called with.

Each `as_...` function returns its argument in a standard form, or raises an error that calls the
argument by `name`.
"""

from collections.abc import Sized
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.immutable import is_concrete

type AnyArray = jax.Array | NDArray[Any]
"""What a model computes on: a JAX array, which may be traced, or a NumPy array."""


def as_matrix(values: ArrayLike, name: str) -> Any:
    """`values` [N, D] or [N] as a matrix of finite floats, [N, D] or [N, 1].

    A JAX array stays one. While JAX traces it, there are no numbers to look at, so only its shape
    is checked.
    """
    if isinstance(values, jax.Array):
        values = values.astype(float)
    else:
        try:
            values = _as_floats(values)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers only ({error})") from None
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(f"{name} must have shape [items, features], not {list(values.shape)}")
    values = values.reshape(len(values), -1)
    if is_concrete(values) and not (finite := np.isfinite(np.asarray(values))).all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(
            f"{name} has NaN or infinite values, first in row {row}, column {column}; "
            "fill them in or leave those items out"
        )
    return values


def _as_floats(values: ArrayLike) -> NDArray[np.float64]:
    """`values` as floats, with NaN for a missing date or time, which NumPy would cast to -2⁶³."""
    floats = np.asarray(values, dtype=float)
    if np.asarray(values).dtype.kind in "mMO":
        return np.where(floats == np.iinfo(np.int64).min, np.nan, floats)
    return floats


def as_integers(values: ArrayLike, name: str, ndim: int, lowest: int) -> NDArray[np.int64]:
    """`values` as int64, which must be whole numbers.

    Args:
        values: Booleans, integers, or floats without a fraction.
        name: What an error calls them.
        ndim: The number of axes that they must have.
        lowest: The least value allowed, which is -1 where a label may be missing.
    """
    array = np.asarray(values)
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} axes, but has shape {list(array.shape)}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold whole numbers; CrowdClassifier takes other labels")
    wrong = ~np.isfinite(array) | (array < lowest) | (array != np.floor(array))
    if wrong.any():
        raise ValueError(
            f"{name} must hold whole numbers from {lowest}, but has {array[wrong][0]} "
            f"in row {np.argwhere(wrong)[0, 0]}"
        )
    return array.astype(np.int64)


def as_labels(y: ArrayLike) -> NDArray[np.int64]:
    """Labels `y` [N] as class numbers from 0. Booleans and ±1 become 0 and 1."""
    y = np.asarray(y)
    if y.dtype.kind in "if" and np.isin(y, (-1, 1)).all():
        y = y > 0
    return as_integers(y, "y", ndim=1, lowest=0)


def require_same_length(**arrays: Sized | None) -> None:
    """Refuse `arrays` of different lengths, naming them by their keywords. None is skipped."""
    lengths = {name: len(array) for name, array in arrays.items() if array is not None}
    if len(set(lengths.values())) > 1:
        listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"each argument needs one row for each item, but {listing}")


def require_known_annotators(num_annotators: int | None, num_seen: int) -> None:
    """Refuse data that number `num_seen` annotators, if the model was told of fewer."""
    if num_annotators and num_seen > num_annotators:
        raise ValueError(f"the model has {num_annotators} annotators, the data {num_seen}")


def as_list(stack: Any, name: str) -> list[Any]:
    """The arrays in a `stack`, which is a list of them or one array with an extra first axis.

    An empty stack is refused, and so are strings and dicts, although Python could iterate over
    them.
    """
    try:
        items = list(stack)
    except TypeError:
        items = None
    if items is None or isinstance(stack, str | bytes | dict):
        raise TypeError(f"{name} must be an array or a list of arrays, not {type(stack).__name__}")
    if not items:
        raise ValueError(f"{name} is empty")
    return items


def as_real(values: ArrayLike, name: str) -> NDArray[Any]:
    """`values` as an array of booleans, integers or floats, without a change of dtype."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array
