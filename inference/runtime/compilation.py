"""How inference runs on JAX: precision, compilation and threads."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import numpyro
import scipy.linalg  # noqa: F401  (loads the BLAS behind JAX's Cholesky, so that it can be limited)
from threadpoolctl import ThreadpoolController

_LOCK = threading.RLock()
_THREADS = ThreadpoolController()


@contextmanager
def numerics() -> Iterator[None]:
    """Double precision and one BLAS thread, for the length of a block or decorated function.

    Idle BLAS threads spin and take cores from XLA. Models run under a lock, because NumPyro
    keeps one handler stack for all threads, and without NumPyro's argument checks, because
    quadrature and samplers visit values that are far out.
    """
    with (
        _LOCK,
        jax.enable_x64(True),
        _THREADS.limit(limits=1, user_api="blas"),
        numpyro.validation_enabled(False),
    ):
        yield


def jit[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit` for arguments that mix arrays, which are traced, with anything else.

    Compiled code is reused whenever the shapes and the other leaves are the same.
    """

    def run(static: Any, arrays: list[Any]) -> T:
        structure, others = static
        leaves = [a if o is None else o[1] for a, o in zip(arrays, others, strict=True)]
        args, kwargs = jax.tree.unflatten(structure, leaves)
        return function(*args, **kwargs)

    run.__name__ = function.__name__
    compiled = jax.jit(run, static_argnums=0)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = [leaf if is_array(leaf) else None for leaf in leaves]
        others = tuple(None if is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
        result: T = compiled((structure, others), arrays)
        return result

    return call


def is_array(leaf: Any) -> bool:
    """Whether `jit` traces this leaf."""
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
