"""`active_dims`: a kernel that sees only some columns of its inputs.

`Kernel` wraps the methods of each subclass, so that no kernel has to select the columns itself and
none can forget to. The wrapper runs the method on those columns, and on a copy of the kernel that
has no `active_dims`. A method that calls another, or its parent's, therefore selects only once.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import jax
import numpy as np

from ambigp.models.base.checks import AnyArray

type KernelMethod = Callable[..., Any]

# The methods that are wrapped already, which a subclass inherits without a second wrapper.
_WRAPPED: WeakSet[KernelMethod] = WeakSet()


@jax.tree_util.register_static
class Columns(tuple[int, ...]):
    """Column numbers that count as a pytree's structure, so that JAX never traces them."""


def support_active_dims(kernel_class: type) -> None:
    """Make a kernel's class check its `active_dims`, and apply them in its methods."""
    if sum("active_dims" in _declared_by(base) for base in kernel_class.__mro__) > 1:
        raise TypeError(
            f"{kernel_class.__name__} declares active_dims, which every kernel has already; "
            "delete it, and the code that selects columns: the methods get only those columns"
        )
    wrappers: dict[str, Callable[[KernelMethod], KernelMethod]] = {
        "__post_init__": _checking,
        "declare": functools.partial(_selecting, inputs=(2,)),
        "__call__": functools.partial(_selecting, inputs=(1, 2)),
        "diagonal": functools.partial(_selecting, inputs=(1,)),
    }
    for name, wrap in wrappers.items():
        method = getattr(kernel_class, name)
        if method not in _WRAPPED and not getattr(method, "__isabstractmethod__", False):
            wrapped = wrap(method)
            _WRAPPED.add(wrapped)
            setattr(kernel_class, name, wrapped)


def _declared_by(cls: type) -> set[str]:
    """The names of the fields and attributes in the body of a class."""
    return {*inspect.get_annotations(cls), *vars(cls)}


def _as_columns(active_dims: object) -> Columns | None:
    """A user's `active_dims`, checked to be distinct numbers from 0. Their order is kept."""
    if active_dims is None:
        return None
    try:
        indices = np.asarray(active_dims)
    except ValueError:  # a ragged list
        indices = np.asarray(None)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(
            f"active_dims must be a list of integers, such as [0, 2], not {active_dims!r}"
        )
    columns = indices.tolist()
    if not columns:
        raise ValueError("active_dims is empty; leave it out to use every column")
    if min(columns) < 0:
        raise ValueError(f"active_dims counts columns from 0, but has {min(columns)}")
    if len(set(columns)) < len(columns):
        raise ValueError(f"active_dims repeats column {max(columns, key=columns.count)}")
    return Columns(columns)


def _checking(post_init: KernelMethod) -> KernelMethod:
    """Wrap a `__post_init__` so that `active_dims` is checked first.

    `Kernel.__post_init__` cannot do that itself, because a subclass need not call its parent's.
    """

    @functools.wraps(post_init)
    def checked(self: Any, *args: object) -> None:
        object.__setattr__(self, "active_dims", _as_columns(self.active_dims))
        post_init(self, *args)

    return checked


def _selecting(method: KernelMethod, inputs: tuple[int, ...]) -> KernelMethod:
    """Wrap a kernel's `method` so that it sees only the active columns.

    Args:
        method: `declare`, `__call__` or `diagonal`.
        inputs: The positions of its arguments that are inputs [N, D], where `self` is at 0.
    """

    @functools.wraps(method)
    def selected(self: Any, *args: object, **kwargs: object) -> object:
        if self.active_dims is None:
            return method(self, *args, **kwargs)
        bound = inspect.signature(method).bind(_with_columns(self, None), *args, **kwargs)
        arguments = list(bound.args)
        for position in inputs:
            arguments[position] = _select(arguments[position], self)
        result = method(*arguments, **bound.kwargs)
        # `declare` returns a kernel, which must go on selecting.
        return _with_columns(result, self.active_dims) if hasattr(result, "active_dims") else result

    return selected


def _select(X: AnyArray, kernel: Any) -> AnyArray:
    """The columns of `X` [N, D] that the `kernel`'s `active_dims` lists, which must exist."""
    if (last := max(kernel.active_dims)) >= X.shape[1]:
        raise ValueError(
            f"active_dims of {type(kernel).__name__} has column {last}, but its inputs have only "
            f"{X.shape[1]}, counted from 0"
        )
    return X[:, np.array(kernel.active_dims)]


def _with_columns[K](kernel: K, columns: Columns | None) -> K:
    """A copy of a `kernel` with other `active_dims`.

    Unlike `replace`, this skips `__post_init__`, whose checks may not suit traced parameters.
    """
    kernel = copy.copy(kernel)
    object.__setattr__(kernel, "active_dims", columns)
    return kernel
