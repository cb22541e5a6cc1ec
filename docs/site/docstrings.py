"""A Griffe extension, so that mkdocstrings reads ambigp's source as Python does."""

import re

import griffe

_IMMUTABLE = "ambigp.models.base.immutable.Immutable"
_DATACLASS = griffe.ExprName("dataclass", "dataclasses")


class Conventions(griffe.Extension):
    """Teaches Griffe the heading "Example:", and that an `Immutable` is a dataclass."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Griffe sets a doctest as code only under the plural heading."""
        if obj.docstring:
            obj.docstring.value = re.sub("^Example:$", "Examples:", obj.docstring.value, flags=re.M)

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """An `Immutable` is a dataclass without the decorator, so its fields are its arguments."""
        for member in pkg.members.values():
            if isinstance(member, griffe.Module):
                self.on_package(pkg=member)
            elif isinstance(member, griffe.Class) and _IMMUTABLE in {c.path for c in member.mro()}:
                member.decorators.append(griffe.Decorator(_DATACLASS, lineno=None, endlineno=None))
