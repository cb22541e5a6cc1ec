"""Objects as JSON and arrays. Anything but a plain value or a list is `{"kind": ..., ...}`."""

import dataclasses
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from numpyro import distributions

from ambigp.inference.bagging.ensemble import Learner
from ambigp.inference.fitted import Fit
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.kernels import Kernel
from ambigp.storage import kinds, own_code


def encode(fitted: Any) -> tuple[Any, list[NDArray[Any]]]:
    """The JSON form of a fit or an estimator, and the arrays that it refers to."""
    if not (isinstance(fitted, Fit | Learner) or _is_estimator(type(fitted))):
        raise TypeError(f"only a Fit or an estimator can be saved, not {type(fitted).__name__}")
    if _is_estimator(type(fitted)) and not any(name.endswith("_") for name in vars(fitted)):
        raise ValueError(f"this {type(fitted).__name__} is not fitted yet")
    arrays: list[NDArray[Any]] = []
    return _encode(fitted, arrays), arrays


def _encode(value: Any, arrays: list[NDArray[Any]]) -> Any:
    def each(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: _encode(field, arrays) for name, field in fields.items()}

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"kind": "float", "text": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.random.RandomState):
        return None  # it has been spent on the fit
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {"kind": "objects", "items": _encode_objects(value, arrays)}
    if isinstance(value, np.ndarray | jax.Array):
        arrays.append(np.asarray(value))
        return {"kind": "array", "index": len(arrays) - 1}
    if type(value) is list:
        return [_encode(item, arrays) for item in value]
    if type(value) is tuple:
        return {"kind": "tuple", "items": _encode(list(value), arrays)}
    if type(value) is dict:
        return {"kind": "dict", "items": _encode([list(pair) for pair in value.items()], arrays)}
    if isinstance(value, pd.DataFrame):
        columns = {name: column.to_numpy() for name, column in value.items()}
        parts = {"columns": columns, "index": value.index.to_numpy(), "name": value.index.name}
        return {"kind": "table", "fields": each(parts)}
    name = type(value).__name__
    if isinstance(value, distributions.Distribution) and _distribution(name) is type(value):
        keys = set(inspect.signature(type(value).__init__).parameters) - {"self", "validate_args"}
        arguments = {key: getattr(value, key) for key in sorted(keys) if hasattr(value, key)}
        return {"kind": "distribution", "name": name, "fields": each(arguments)}
    if isinstance(value, Kernel) and not kinds.is_known(type(value)):
        return {"kind": "own kernel", "name": name, "fields": each(_fields(value))}
    if not kinds.is_known(type(value)):
        raise TypeError(f"a {name} cannot be saved; use arrays, numbers and text")
    if _is_estimator(type(value)):
        learned = {key: field for key, field in vars(value).items() if key.endswith("_")}
        return {"kind": name, "fields": each(value.get_params(deep=False)), "fitted": each(learned)}
    if isinstance(value, tuple):
        return {"kind": name, "fields": each(value._asdict())}  # type: ignore[attr-defined]
    fields = _fields(value)
    if isinstance(value, Fit):
        del fields["model"]
        return {"kind": name, "fields": {"model": _encode_model(value, arrays), **each(fields)}}
    return {"kind": name, "fields": each(fields)}


def _fields(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}


def _encode_objects(values: NDArray[Any], arrays: list[NDArray[Any]]) -> Any:
    try:
        return _encode(values.tolist(), arrays)
    except TypeError:
        warnings.warn(f"ids such as {values[0]!r} are saved as text", stacklevel=2)
        return list(map(str, values))


def _encode_model(fit: Fit, arrays: list[NDArray[Any]]) -> Any:
    try:
        return _encode(fit.model, arrays)
    except TypeError:
        name = getattr(fit.model, "__name__", type(fit.model).__name__)
        return {"kind": "own model", "name": name, "probe": own_code.probe(fit)}


def decode(
    content: Any,
    arrays: dict[int, NDArray[Any]],
    model: Callable[..., Any] | None,
    kernels: Sequence[type[Kernel]],
) -> Any:
    """The inverse of `encode`, given the user's own `model` and classes of `kernels`."""

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return [build(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {name: build(field) for name, field in node.get("fields", {}).items()}
        match node["kind"]:
            case "float":
                return float(node["text"])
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
                return _distribution(node["name"])(**fields)
            case "own model" if model is None:
                raise own_code.MismatchError(
                    f"was fitted with your own model {node['name']!r}; pass it, as in "
                    "load(path, model=...)"
                )
            case "own model":
                return model
            case "own kernel":
                return own_code.kernel_named(node["name"], kernels)(**fields)
        value = kinds.find(node["kind"])(**fields)
        if _is_estimator(type(value)):
            vars(value).update({k: build(v) for k, v in node["fitted"].items() if k.endswith("_")})
        if isinstance(value, Fit) and value.model is model:
            return own_code.checked(value, node["fields"]["model"]["probe"])
        return value

    with numerics():
        loaded = build(content)
    if not (isinstance(loaded, Fit | Learner) or _is_estimator(type(loaded))):
        raise ValueError("it holds neither a fit nor an estimator")
    return loaded


def _is_estimator(kind: type) -> bool:
    return kinds.is_known(kind) and hasattr(kind, "get_params")


def _distribution(name: str) -> Any:
    kind = getattr(distributions, name, None)
    if not (isinstance(kind, type) and issubclass(kind, distributions.Distribution)):
        raise TypeError(f"{name} is not one of NumPyro's distributions")
    return kind
