"""Catching NumPyro's `Predictive` when it reuses a GP's weights at other inputs.

The weights belong to the inducing inputs that were placed for the training data. On new data the
model would place others, and the same weights would mean another function altogether.
"""

import warnings
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.primitives import _PYRO_STACK

_REMEDY = (
    "the samples of {name!r} hold only for the inputs that they were drawn on, as its inducing "
    "inputs follow those; for new inputs, fit with ambigp.fit and use fit.predictive, or give the "
    "GP an array of inducing inputs"
)


def require_samples_fit(name: str, shape: tuple[int, ...], weights_shape: tuple[int, ...]) -> None:
    """Refuse samples that were drawn for another number of inputs or of inducing inputs."""
    if (weights := _sample(f"{name}_weights")) is None:
        return
    given = (_sample(site) for site in (name, f"{name}_residual"))
    rows = {jnp.shape(each)[0] for each in given if each is not None}
    if jnp.shape(weights) != weights_shape or rows - {shape[0]}:
        raise ValueError(_REMEDY.format(name=name))


def checked_against_samples(name: str, values: Array) -> Array:
    """A GP's values, once they are seen to be those that the samples have for the same weights."""
    if _sample(f"{name}_weights") is None:
        return values
    if (drawn := _sample(name)) is None:
        warnings.warn(_REMEDY.format(name=name), stacklevel=2)
        return values
    size = jnp.linalg.norm(drawn - drawn.mean())
    differs = jnp.linalg.norm(values - drawn) > 0.05 * size + 1e-3 * jnp.linalg.norm(drawn)
    checked: Array = eqx.error_if(values, differs, _REMEDY.format(name=name))
    return checked


def _sample(name: str) -> Any:
    """The value that `Predictive` has for a site, if it is what runs the model."""
    if numpyro.get_mask() is not False:
        return None
    message: dict[str, Any] = {"type": "sample", "name": name, "value": None}
    for handler in reversed(_PYRO_STACK):
        from_predictive = "_predictive" in getattr(
            vars(handler).get("substitute_fn"), "__qualname__", ""
        )
        if (
            from_predictive
            or isinstance(handler, numpyro.handlers.scope)
            or (isinstance(handler, numpyro.handlers.substitute) and handler.data is not None)
        ):
            handler.process_message(message)
    return message["value"]
