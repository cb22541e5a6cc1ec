"""Declaring a kernel's parameters as NumPyro sites, and reading their values."""

from jax import Array
from jax.typing import ArrayLike

from ambigp.models.gp.hyperparameters import Hyperparameter, hyperparameter
from ambigp.models.numerics.arrays import xp


def declare_scalar(name: str, parameter: str, value: Hyperparameter, start: ArrayLike) -> Array:
    """Declare one positive number, as the site `<name>_<parameter>`."""
    declared = hyperparameter(f"{name}_{parameter}", value, positive=True, start=start)
    if declared.shape:
        raise ValueError(f"{name}'s {parameter} must be one number, not of shape {declared.shape}")
    return declared


def declare_scale(
    name: str,
    parameter: str,
    value: Hyperparameter,
    start: ArrayLike,
    features: int,
    *,
    per_feature: bool = False,
) -> Array:
    """Declare a positive number for each feature or, unless `per_feature`, one for them all."""
    declared = hyperparameter(f"{name}_{parameter}", value, positive=True, start=start)
    if declared.shape not in ([(features,)] if per_feature else [(), (1,), (features,)]):
        raise ValueError(
            f"{name}'s {parameter} has shape {declared.shape}, but one per feature "
            f"would have shape ({features},)"
        )
    return declared


def number(value: object) -> Array:
    """A parameter's value as floats. It must have been given as numbers, or declared."""
    if not isinstance(value, int | float) and not hasattr(value, "dtype"):
        raise TypeError("a kernel can be evaluated only when all its parameters are numbers")
    return xp.asarray(value, dtype=float)
