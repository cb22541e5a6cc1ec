"""Declaring a kernel's parameters as NumPyro sites, and reading their values."""

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.hyperparameters import Hyperparameter, hyperparameter
from ambigp.models.numerics.arrays import xp


def declare_scalar(name: str, parameter: str, value: Hyperparameter, start: ArrayLike) -> Array:
    """Declare a parameter that is one positive number, and return its value.

    Args:
        name: The kernel's name. The site is called `<name>_<parameter>`.
        parameter: The parameter's name, such as "variance".
        value: What the user gave for it: a number, `Learn`, a prior, or None.
        start: Where learning starts if `value` is None.
    """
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
    """Declare a positive parameter that may have a value for each feature, and return its value.

    Args:
        name, parameter, value, start: As for `declare_scalar`.
        features: D, the number of features.
        per_feature: Whether the shape must be [D]. Otherwise one number for all will do too.
    """
    declared = hyperparameter(f"{name}_{parameter}", value, positive=True, start=start)
    if declared.shape not in ([(features,)] if per_feature else [(), (1,), (features,)]):
        raise ValueError(
            f"{name}'s {parameter} has shape {declared.shape}, but one per feature "
            f"would have shape ({features},)"
        )
    return declared


def one_if_zero(size: AnyArray | np.floating) -> AnyArray | np.floating:
    """`size`, with 1 in place of 0, so that constant inputs still suggest a positive start.

    It uses operators alone, so that a NumPy array stays one even while JAX traces the model.
    """
    return size + (size == 0)


def number(value: object) -> Array:
    """A parameter's value as floats. It must have been given as numbers, or declared."""
    if not isinstance(value, int | float) and not hasattr(value, "dtype"):
        raise TypeError("a kernel can be evaluated only when all its parameters are numbers")
    return xp.asarray(value, dtype=float)
