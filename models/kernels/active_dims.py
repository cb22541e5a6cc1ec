"""`active_dims`: a kernel that sees only some columns of its inputs.

`Kernel` wraps the methods of each subclass, so that no kernel has to select the columns itself and
none can forget to. The wrapper runs the method on those columns, and on a copy of the kernel that
has no `active_dims`. A method that calls another, or its parent's, therefore selects only once.
A subclass with an `active_dims` of its own is left as it is: it gets every column, and selects for
itself, and its value may be anything.
"""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakSet

import jax
import numpy as np

from ambigp.models.base.checks import AnyArray
from ambigp.models.base.immutable import Immutable

type Method = Callable[..., Any]

_WRAPPED: WeakSet[Method] = WeakSet()  # which a subclass may inherit as they are
_POSITIONAL: set[dataclasses.Field[Any]] = set()  # subclasses' own, which `KernelMeta` places


@jax.tree_util.register_static
class Columns(tuple[int, ...]):
    """Indices that are part of a pytree's structure, so that JAX never traces them."""


if TYPE_CHECKING:
    from abc import ABCMeta as _ImmutableMeta
else:
    _ImmutableMeta = type(Immutable)


class KernelMeta(_ImmutableMeta):
    """Gives a subclass's own `active_dims` the place among the arguments where it was declared.

    A dataclass would put it first, where `Kernel` has it.
    """

    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        own = cls.__dataclass_fields__["active_dims"]
        if not (args and own in _POSITIONAL and cls.__dataclass_params__.init):
            return super().__call__(*args, **kwargs)
        fields = [each for each in dataclasses.fields(cls) if each.init]
        positional = {each.name for each in fields if each is own or not each.kw_only}
        declared = [
            name for base in reversed(cls.__mro__) for name in inspect.get_annotations(base)
        ]
        declared.remove("active_dims")  # `Kernel`'s
        names = [name for name in dict.fromkeys(declared) if name in positional]
        if len(args) > len(names):
            raise TypeError(f"{cls.__name__} takes only {', '.join(names)} by position")
        return super().__call__(**dict(zip(names, args, strict=False)), **kwargs)


def _keep_own_active_dims(kernel_class: Any) -> None:
    """Stop `Kernel`'s field from disturbing what a subclass has under the same name."""
    annotations, attributes = inspect.get_annotations(kernel_class), vars(kernel_class)
    if "active_dims" in annotations:
        own = attributes.get("active_dims", dataclasses.field())
        if not isinstance(own, dataclasses.Field):
            own = dataclasses.field(default=own)
        if own.kw_only is not True:
            own.kw_only = True  # or, standing first, its default would force one on every field
            _POSITIONAL.add(own)
        kernel_class.active_dims = own
    elif "active_dims" in attributes:  # a constant or a property
        kernel_class.__annotations__ = annotations | {"active_dims": ClassVar}


def support_active_dims(kernel_class: type) -> None:
    """Make a kernel's class check its `active_dims`, and apply them in its methods."""
    _keep_own_active_dims(kernel_class)
    wrappers: dict[str, Callable[[Method], Method]] = {
        "__post_init__": _checking,
        "declare": functools.partial(_selecting, inputs=(2,)),
        "__call__": functools.partial(_selecting, inputs=(1, 2)),
        "diagonal": functools.partial(_selecting, inputs=(1,)),
    }
    for name, wrap in wrappers.items():
        method = getattr(kernel_class, name)
        if method not in _WRAPPED and not getattr(method, "__isabstractmethod__", False):
            _WRAPPED.add(wrapped := wrap(method))
            setattr(kernel_class, name, wrapped)


def _as_columns(active_dims: object) -> Columns | None:
    """Distinct indices from 0, in the order given; None stays None."""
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


def _checking(post_init: Method) -> Method:
    """`__post_init__` after a check of `active_dims`, since it need not call its parent's."""

    @functools.wraps(post_init)
    def checked(self: Any, *args: Any) -> None:
        if not _selects_for_itself(type(self)):
            object.__setattr__(self, "active_dims", _as_columns(self.active_dims))
        post_init(self, *args)

    return checked


def _selecting(method: Method, inputs: tuple[int, ...]) -> Method:
    """`method` on the active columns of its arguments at the positions `inputs`."""

    @functools.wraps(method)
    def selected(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.active_dims is None or _selects_for_itself(type(self)):
            return method(self, *args, **kwargs)
        bound = inspect.signature(method).bind(_with_columns(self, None), *args, **kwargs)
        arguments = list(bound.args)
        for position in inputs:
            arguments[position] = _select(arguments[position], self)
        result = method(*arguments, **bound.kwargs)
        # `declare` returns a kernel, which must go on selecting.
        return _with_columns(result, self.active_dims) if hasattr(result, "active_dims") else result

    return selected


def _selects_for_itself(kernel_class: type) -> bool:
    """Whether a subclass declares `active_dims` again, after `Kernel` has."""
    return sum("active_dims" in inspect.get_annotations(c) for c in kernel_class.__mro__) > 1


def _select(X: AnyArray, kernel: Any) -> AnyArray:
    if (last := max(kernel.active_dims)) >= X.shape[1]:
        raise ValueError(
            f"active_dims of {type(kernel).__name__} has column {last}, but its inputs have only "
            f"{X.shape[1]}, counted from 0"
        )
    return X[:, np.array(kernel.active_dims)]


def _with_columns[K](kernel: K, columns: Columns | None) -> K:
    """A copy made without `__post_init__`, whose checks may not suit parameters that JAX traces."""
    kernel = copy.copy(kernel)
    object.__setattr__(kernel, "active_dims", columns)
    return kernel
