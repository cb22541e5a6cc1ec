"""Sites' values as one vector, laid out as by `ravel_pytree`, but compiling nothing for NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Values = Mapping[str, Any]
"""Values by site name."""


def ravel(values: Values) -> NDArray[np.float64]:
    """Sites' values as one vector, in sorted order."""
    return np.concatenate([np.zeros(0), *(np.ravel(values[name]) for name in sorted(values))])


def unravel(vector: Any, like: Values) -> dict[str, Any]:
    """The inverse of `ravel`. Any further axes of `vector` come last."""
    values, first = {}, 0
    for name in sorted(like):
        size = np.size(like[name])
        values[name] = vector[first : first + size].reshape(np.shape(like[name]) + vector.shape[1:])
        first += size
    return values
