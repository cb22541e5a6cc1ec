"""Array functions for the kernels and the links, which are written once for JAX and for NumPy.

`xp` stands for `jax.numpy`, except inside `in_numpy()`, where it stands for NumPy. A fitted
classifier predicts that way, so that it has nothing to compile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

_in_numpy: ContextVar[bool] = ContextVar("in_numpy", default=False)


@contextmanager
def in_numpy() -> Iterator[None]:
    """Make this module's functions NumPy's, for the length of a block. JAX must not trace in it."""
    token = _in_numpy.set(True)
    try:
        yield
    finally:
        _in_numpy.reset(token)


def is_numpy() -> bool:
    """Whether the caller is running inside `in_numpy()`."""
    return _in_numpy.get()


class _Namespace:
    """Forwards each attribute to NumPy or to `jax.numpy`, whichever applies when it is read."""

    def __getattr__(self, name: str) -> object:
        return getattr(np if is_numpy() else jnp, name)


if TYPE_CHECKING:
    xp = jnp
else:
    xp = _Namespace()


def matmul(a: Array, b: Array) -> Array:
    """The matrix product `a @ b` in full precision, where a GPU would otherwise use TF32."""
    return a @ b if is_numpy() else jnp.matmul(a, b, precision="highest")


def ndtr(x: Array) -> Array:
    """The standard normal distribution function, Φ."""
    value: Array = (scipy.special if is_numpy() else jax.scipy.special).ndtr(x)
    return value
