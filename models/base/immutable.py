"""The base of ambigp's small objects: frozen dataclasses that are also JAX pytrees."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from numpyro.distributions import Distribution


class Immutable(eqx.Module):
    """A frozen dataclass that JAX can trace through, as its fields are the children of a pytree.

    It differs from a plain Equinox module in two ways. It equals only itself, as a function does,
    so it can be hashed even when it holds arrays. And its `repr` is short: fields at their defaults
    are left out, and large arrays are shown by their shapes.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={text}"
            for field in dataclasses.fields(self)
            if (text := describe(getattr(self, field.name))) != repr(field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def describe(value: object) -> str:
    """A short `repr`: the shape of a large array, the parameters of a distribution."""
    if isinstance(value, Distribution):
        arguments = [describe(getattr(value, name, None)) for name in value.arg_constraints]
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, np.ndarray | np.generic | jax.Array) and is_concrete(value):
        if value.size > 4:
            return f"<array {list(value.shape)}>"
        return np.array2string(np.asarray(value), precision=4, separator=", ")
    return repr(value)


def is_concrete(value: object) -> bool:
    """Whether `value` has numbers to look at, as opposed to being traced by JAX."""
    return not isinstance(value, jax.core.Tracer)
