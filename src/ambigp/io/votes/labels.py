"""Turn the names of classes and annotators into integer codes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.arrays import Codes, Flags

type Names = NDArray[Any]
"""The names of classes, annotators or items, in the user's own dtype: text, numbers or booleans."""


def native(values: pd.Index) -> Names:
    """The values with a dtype of NumPy's own, or as objects if they are of mixed kinds."""
    array = np.asarray(values)
    uniform = {"string", "boolean", "integer", "floating", "mixed-integer-float"}
    if array.dtype == object and pd.api.types.infer_dtype(array, skipna=False) in uniform:
        return np.array(array.tolist())
    return array


def encode(values: pd.Series | pd.Index, *, gaps: bool = False) -> tuple[Codes, Names]:
    """Codes [V], -1 where a value is missing, and the sorted names [K] that they index.

    pandas stores integers as floats once a column has gaps. Where there are gaps, or `gaps`
    says that some were removed, whole numbers therefore become integers again.
    """
    codes, distinct = pd.factorize(values)
    names = native(distinct)
    if names.dtype == object:
        names = np.array([str(name) for name in names], dtype=str)
    had_gaps = gaps or (codes < 0).any()
    if had_gaps and names.dtype.kind == "f" and all(float(name).is_integer() for name in names):
        names = names.astype(np.int64)
    names, rank = np.unique(names, return_inverse=True)
    return np.append(rank, -1)[codes], names


def blank(values: pd.Series) -> Flags:
    """Which of the values [V] are NaN, None, NA or empty text."""
    missing = values.isna()
    if values.dtype.kind == "O":
        missing |= values.isin([""])
    return np.asarray(missing, dtype=bool)
