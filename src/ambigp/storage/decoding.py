"""Objects from the JSON and arrays that `encoding` makes of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ambigp.inference.fitted import Fit
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.kernels import Kernel
from ambigp.storage import fingerprints, kinds, migrations, own_code
from ambigp.storage.archive import Contents
from ambigp.storage.predictors import Missing, Predictor


def decode(
    contents: Contents,
    model: Callable[..., object] | None,
    kernels: Sequence[type[Kernel]],
    missing: str,
) -> object:
    """The object in a file of any format version.

    Args:
        contents: What the file holds.
        model, kernels: The user's own model, and the classes of their own kernels.
        missing: What to say when something is used that the file has left to its private file.
    """
    arrays, version = contents.arrays, contents.format_version

    def build(node: Any) -> Any:
        """The value of any piece of JSON. A node's kind decides its type."""
        if isinstance(node, list):
            return [build(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {name: build(field) for name, field in node.get("fields", {}).items()}
        match node["kind"]:
            case "float":
                return float(node["text"])
            case "private":
                return Missing(missing)
            case "array":
                return arrays[node["index"]]
            case "objects":
                return np.fromiter(build(node["items"]), dtype=object)
            case "tuple":
                return tuple(build(node["items"]))
            case "dict":
                return dict(build(node["items"]))
            case "table":
                index = pd.Index(fields["index"], name=fields["name"])
                return pd.DataFrame(fields["columns"], index=index)
            case "distribution":
                return kinds.distribution(node["name"])(**fields)
            case "own model" if model is None:
                raise own_code.MismatchError(
                    f"was fitted with your own model {node['name']!r}; pass it, as in "
                    "load(path, model=...)"
                )
            case "own model":
                return model
            case "own kernel":
                kernel: type = own_code.kernel_named(node["name"], kernels)
                return kernel(**kinds.inherited_by(kernel).from_file(fields))
        fitted = node.get("fitted", {})
        learned = {name: build(field) for name, field in fitted.items() if kinds.is_learned(name)}
        value = _decode_described(node["kind"], fields, learned)
        if isinstance(value, Predictor):
            vars(value)["missing"] = missing
        if isinstance(value, Fit) and value.model is model:
            value = own_code.with_model_completed(value)
        if isinstance(value, Fit) and node.get("shortcuts"):
            value.recall(*build(node["shortcuts"]))
        if "fingerprint" in node:
            fingerprints.require_match(value, build(node["fingerprint"]))
        return migrations.completed(value, node, version) if isinstance(value, Fit) else value

    with numerics():
        return build(migrations.migrated(contents.content, arrays, version))


def _decode_described(name: str, fields: dict[str, object], learned: dict[str, object]) -> Any:
    """One of ambigp's own objects, from its decoded fields."""
    kind = kinds.named(name)
    if unknown := sorted(fields.keys() - kind.attributes.keys()):
        raise ValueError(f"unknown field {unknown[0]!r} of {name}")
    values = kind.from_file(fields | learned)
    arguments = {key: field for key, field in values.items() if not kinds.is_learned(key)}
    value = kind.imported()(**arguments)
    if kinds.is_estimator(value):
        vars(value).update({key: field for key, field in values.items() if kinds.is_learned(key)})
    return value
