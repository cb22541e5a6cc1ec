"""The base of ambigp's small objects: frozen dataclasses that are also JAX pytrees."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np
from numpyro.distributions import Distribution


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Immutable:
    """Subclasses become frozen dataclasses whose fields are pytree children."""

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        names = [field.name for field in dataclasses.fields(cls)]
        jax.tree_util.register_pytree_node(
            cls,
            lambda self: ([getattr(self, name) for name in names], None),
            lambda _, values: cls._assemble(dict(zip(names, values, strict=True))),
        )

    @classmethod
    def _assemble(cls, fields: dict[str, Any]) -> Self:
        """Build without validation, since JAX fills pytrees with tracers and placeholders."""
        self = object.__new__(cls)
        self.__dict__.update(fields)
        return self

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


def describe(value: Any) -> str:
    """A short `repr`: the shape of a large array, the parameters of a distribution."""
    if isinstance(value, Distribution):
        arguments = [describe(getattr(value, name, None)) for name in value.arg_constraints]
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, np.ndarray | np.generic | jax.Array) and is_concrete(value):
        if value.size > 4:
            return f"<array {list(value.shape)}>"
        return np.array2string(np.asarray(value), precision=4, separator=", ")
    return repr(value)


def is_concrete(value: Any) -> bool:
    """Whether `value` has numbers to look at, as opposed to being traced by JAX."""
    return not isinstance(value, jax.core.Tracer)
