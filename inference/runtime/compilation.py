"""How inference runs on JAX: precision, compilation and threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import equinox as eqx
import jax
import numpy as np
import numpyro
import scipy.linalg  # noqa: F401  (loads the BLAS behind JAX's Cholesky, so that it can be limited)
from threadpoolctl import ThreadpoolController

_LOCK = threading.RLock()
_BLAS = ThreadpoolController().select(user_api="blas")
_THREADS_ON_ENTRY: list[int] = []  # BLAS's threads before each running `numerics` began
_THREADED_WORK = 4e9  # rows × columns², from which threads gain more than their waiting costs

type PyTree = Any
"""Arrays in nested tuples, lists, dicts or Equinox modules, in any arrangement that JAX can walk.

Python has no type for these. Where a result is arranged as an argument is, use a type parameter.
"""


@contextmanager
def numerics() -> Iterator[None]:
    """Double precision and one BLAS thread, for the length of a block or decorated function.

    Idle BLAS threads spin and take cores from XLA. Models run under a lock, because NumPyro
    keeps one handler stack for all threads, and without NumPyro's argument checks, because
    quadrature and samplers visit values that are far out.
    """
    with _LOCK, jax.enable_x64(True), numpyro.validation_enabled(False):
        _THREADS_ON_ENTRY.append(
            min((library.num_threads for library in _BLAS.lib_controllers), default=1)
        )
        try:
            with _BLAS.limit(limits=1):
                yield
        finally:
            _THREADS_ON_ENTRY.pop()


def blas_threads(rows: int, columns: int) -> AbstractContextManager[object]:
    """A context that gives BLAS its threads back, if a matrix of this shape is large.

    Inside `numerics`, BLAS then has the threads that it had before. Elsewhere nothing changes.
    """
    large = _THREADS_ON_ENTRY and rows * columns**2 >= _THREADED_WORK
    return _BLAS.limit(limits=_THREADS_ON_ENTRY[0]) if large else nullcontext()


def jit[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit` that traces the arrays among its arguments, and holds all else constant."""
    return eqx.filter_jit(function)


def quick_jit[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`jit` without XLA's optimisations: it compiles in half the time, to slower code.

    The function that it returns cannot be called inside another compiled function.
    """
    options: dict[str, Any] = {"compiler_options": {"xla_backend_optimization_level": 0}}
    return eqx.filter_jit(function, **options)


def is_array(leaf: object) -> bool:
    """Whether a pytree's leaf is a JAX array, a numeric NumPy array or a NumPy float."""
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biuf"
    return isinstance(leaf, jax.Array | np.floating)


def to_numpy[T](tree: T) -> T:
    """The same pytree with NumPy arrays, which keep their precision outside `numerics`."""
    result: T = jax.tree.map(lambda x: np.array(x) if isinstance(x, jax.Array) else x, tree)
    return result


def to_device[T](tree: T) -> T:
    """The same pytree with JAX arrays, so that repeated calls do not copy them again."""
    result: T = jax.tree.map(lambda x: jax.device_put(x) if is_array(x) else x, tree)
    return result
