"""The description of one saved class."""

import copy
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Kind:
    """How one class is saved. Each field is an attribute, and an argument of the constructor.

    An estimator's fields that end in an underscore are what it learned, and are set afterwards.

    Attributes:
        home: Today's class, as "module:Class" below `ambigp`.
        fields: The names in the file, with spaces between.
        added: Names that earlier files lack, each with the plain value that its absence means.
            A field is left out while it has that value, so earlier releases still open the file.
        renamed: Today's name, by the name in the file, where the two differ.
        private: The fields that stay out of a model file, with spaces between. Opened alone, it
            gives a value that raises a clear error when used. In any other field, a `Fit` of a
            built-in model is cut down to a `Predictor`.
        disguised: For a field that prediction needs, a function that gives a less telling value.
    """

    home: str
    fields: str
    added: Mapping[str, object] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    private: str = ""
    disguised: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)

    def imported(self) -> type:
        """Today's class."""
        cls: type = pkgutil.resolve_name(f"ambigp.{self.home}")
        return cls

    def describes(self, cls: type) -> bool:
        return f"ambigp.{self.home}" == f"{cls.__module__}:{cls.__qualname__}"

    @property
    def attributes(self) -> dict[str, str]:
        """Today's name of every field, by its name in the file."""
        return {name: self.renamed.get(name, name) for name in [*self.fields.split(), *self.added]}

    def to_file(self, values: Mapping[str, object]) -> dict[str, object]:
        """Values by today's names, as the file has them. Names of a user's own stay as they are."""
        names = {attribute: name for name, attribute in self.attributes.items()}
        saved = {names.get(attribute, attribute): value for attribute, value in values.items()}
        for name, default in self.added.items():
            if name in saved and type(saved[name]) is type(default) and saved[name] == default:
                del saved[name]
        return saved

    def from_file(self, saved: Mapping[str, object]) -> dict[str, object]:
        """The inverse of `to_file`."""
        whole = {**copy.deepcopy(self.added), **saved}
        return {self.renamed.get(name, name): value for name, value in whole.items()}
