"""Objects as JSON and arrays. Anything but a plain value or a list is `{"kind": ..., ...}`."""

import dataclasses
import inspect
import math
import os
import warnings
from collections.abc import Mapping

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from numpyro import distributions

from ambigp.inference.fitted import Fit
from ambigp.models.annotators.model import Annotators
from ambigp.models.kernels import Kernel
from ambigp.models.kernels.active_dims import Columns
from ambigp.storage import fingerprints, kinds, nodes
from ambigp.storage.archive import Document
from ambigp.storage.nodes import Arrays, Json, Node
from ambigp.storage.predictors import Missing, predictor_of, shortcuts_of


def encode_whole(fitted: object) -> Document:
    """All of an object, for one file."""
    encoder = _Encoder(sharing=False)
    return Document(encoder.encode(fitted), encoder.arrays)


def encode_pair(fitted: object) -> tuple[Document, Document | None]:
    """The documents of a model file and of its private file, which is None if none is needed.

    The first has what prediction needs. The second describes the whole object, but holds only the
    arrays that the first lacks.
    """
    encoder = _Encoder(sharing=True)
    shared = Document(encoder.encode(fitted), dict(encoder.arrays))
    if not encoder.has_withheld or encoder.is_incomplete:
        return shared, None
    encoder.sharing = False
    whole = encoder.encode(fitted)
    further = {
        index: array for index, array in encoder.arrays.items() if index not in shared.arrays
    }
    return shared, Document(whole, further)


class _Encoder:
    """Encodes values, and collects their arrays. While `sharing`, it withholds what is private."""

    def __init__(self, *, sharing: bool) -> None:
        self.sharing = sharing
        self.arrays: Arrays = {}
        self.has_withheld = False
        self.is_incomplete = False  # whether the object itself came from a model file alone
        self._index_by_identity: dict[int, int] = {}

    def encode(self, value: object) -> Json:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "text": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, os.PathLike):
            return str(value)
        if isinstance(value, np.random.RandomState):
            return None  # it has been spent on the fit
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"kind": "objects", "items": self._objects(value)}
        if isinstance(value, np.ndarray | jax.Array):
            return self._array(np.asarray(value))
        if type(value) is list:
            return [self.encode(item) for item in value]
        if type(value) is tuple or type(value) is Columns:
            return {"kind": "tuple", "items": self.encode(list(value))}
        if type(value) is dict:
            return {"kind": "dict", "items": self.encode([list(pair) for pair in value.items()])}
        if isinstance(value, pd.DataFrame):
            columns = {name: column.to_numpy() for name, column in value.items()}
            parts = {"columns": columns, "index": value.index.to_numpy(), "name": value.index.name}
            return {"kind": "table", "fields": self._fields(parts)}
        return self._instance(value)

    def _instance(self, value: object) -> Node:
        """The node of a NumPyro distribution, one of ambigp's objects, or a user's kernel."""
        name = type(value).__name__
        is_distribution = isinstance(value, distributions.Distribution)
        if is_distribution and kinds.distribution(name) is type(value):
            keys = inspect.signature(type(value).__init__).parameters.keys() - {"validate_args"}
            arguments = {key: getattr(value, key) for key in sorted(keys) if hasattr(value, key)}
            return {"kind": "distribution", "name": name, "fields": self._fields(arguments)}
        if isinstance(value, Fit) and self.sharing and _predicts_alone(value.model):
            self.has_withheld = True
            return self._instance(predictor_of(value))
        if (kind := kinds.name_of(type(value))) is not None:
            return self._described(value, kind)
        if isinstance(value, Kernel):
            values = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
            saved = kinds.inherited_by(type(value)).to_file(values)
            return {"kind": "own kernel", "name": name, "fields": self._fields(saved)}
        raise TypeError(f"a {name} cannot be saved; use arrays, numbers and text")

    def _described(self, value: object, name: str) -> Node:
        """One of ambigp's own objects, with the fields that its kind lists."""
        kind, is_estimator = kinds.named(name), kinds.is_estimator(value)
        arguments = (key for key in kind.attributes.values() if not kinds.is_learned(key))
        values = {key: getattr(value, key) for key in arguments}
        if is_estimator:
            values |= {key: field for key, field in vars(value).items() if kinds.is_learned(key)}
        node: Node = {"kind": name, "fields": {}} | ({"fitted": {}} if is_estimator else {})
        for key, field in kind.to_file(values).items():
            section = node["fitted" if kinds.is_learned(key) else "fields"]
            if isinstance(value, Fit) and key == "model" and not _is_built_in(field):
                model_name = getattr(field, "__name__", type(field).__name__)
                section[key] = {"kind": "own model", "name": model_name}
            else:
                section[key] = self._field(kind, key, field)
        if isinstance(value, Fit) and _predicts_alone(value.model):
            node["shortcuts"] = self.encode(shortcuts_of(value))
        if fingerprint := _fingerprint(value, node):
            node["fingerprint"] = self.encode(fingerprint)
        return node

    def _field(self, kind: kinds.Kind, key: str, value: object) -> Json:
        """One field of an object of this `kind`, withheld or disguised if it may not be shared."""
        if isinstance(value, Missing):
            self.is_incomplete = True
            return {"kind": "private"}
        if not self.sharing or value is None or (type(value) is list and not value):
            return self.encode(value)
        if key in kind.private.split():
            self.has_withheld = True
            return {"kind": "private"}
        if key in kind.disguised and (disguised := kind.disguised[key](value)) != value:
            self.has_withheld = True
            return self.encode(disguised)
        return self.encode(value)

    def _fields(self, fields: Mapping[str, object]) -> dict[str, Json]:
        return {name: self.encode(field) for name, field in fields.items()}

    def _array(self, array: NDArray[np.generic]) -> Node:
        """An array is saved once, however many fields hold it."""
        index = self._index_by_identity.setdefault(id(array), len(self.arrays))
        self.arrays[index] = array
        return {"kind": "array", "index": index}

    def _objects(self, values: NDArray[np.generic]) -> Json:
        try:
            return self.encode(values.tolist())
        except TypeError:
            warnings.warn(f"ids such as {values[0]!r} are saved as text", stacklevel=2)
            return list(map(str, values))


def _predicts_alone(model: object) -> bool:
    """Whether a fit of the model is of use without its data. One of votes alone is not."""
    return _is_built_in(model) and not isinstance(model, Annotators)


def _is_built_in(model: object) -> bool:
    """Whether a file can hold a model. A part of the user's, such as a prior, may prevent that."""
    try:
        encode_whole(model)
    except TypeError:
        return False
    return kinds.name_of(type(model)) is not None


def _fingerprint(value: object, node: Node) -> fingerprints.Fingerprint | None:
    """The record of the user's own code in an object that holds a posterior, if it has any."""
    if not fingerprints.has_posterior(value):
        return None
    inner_kinds = {inner["kind"] for inner in nodes.walk(node)}
    if inner_kinds.isdisjoint(["own model", "own kernel"]):
        return None
    return fingerprints.take(value, whole_model="own model" in inner_kinds)
