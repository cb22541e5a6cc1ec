"""The values of a model's sites as one flat vector, and back.

The layout is that of `jax.flatten_util.ravel_pytree`: sites in sorted order, each flattened. Unlike
that function, these compile nothing when they are given NumPy arrays.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ambigp.arrays import Floats

type Values = Mapping[str, Any]
"""The value of each NumPyro site, by name: a number, a NumPy array, or JAX's traced stand-in."""


def ravel(values: Values) -> Floats:
    """Flatten the sites' values into one vector [P], in the sorted order of their names."""
    return np.concatenate([np.zeros(0), *(np.ravel(values[name]) for name in sorted(values))])


def unravel(vector: Any, template: Values) -> dict[str, Any]:
    """Undo `ravel`: cut `vector` [P, ...] into sites with the names and shapes of `template`.

    Any further axes of `vector` follow each site's own.
    """
    values, first = {}, 0
    for name in sorted(template):
        size = np.size(template[name])
        values[name] = vector[first : first + size].reshape(
            np.shape(template[name]) + vector.shape[1:]
        )
        first += size
    return values
