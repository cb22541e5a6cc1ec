"""Hyperparameters: fixed, learned, or given a prior."""

from typing import Any

import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.primitives import Messenger

from ambigp.models.base.immutable import Immutable, is_concrete

MARK = "ambigp_hyperparameter"
"""The `infer` key that tells a hyperparameter's sample site from any other."""
AT_MODE = "ambigp_at_mode"
"""The `infer` key of a hyperparameter that the Gaussian methods leave at its mode by default."""
CEILING = "ambigp_ceiling"
"""The keyword of a `numpyro.param` site that holds its `Ceiling`."""


class Learn(Immutable):
    """A quantity that is set by maximising the evidence, from `start`.

    Example:
        >>> import ambigp as ag
        >>> ag.kernels.RBF(variance=1.0, lengthscale=ag.Learn(0.5))
        RBF(variance=1.0, lengthscale=Learn(start=0.5))
    """

    start: Any


type Hyperparameter = ArrayLike | Learn | Distribution | None
"""A number (fixed), `Learn`, a prior, or None (learned from a start that suits the data)."""


def hyperparameter(
    name: str,
    value: Hyperparameter,
    *,
    positive: bool = False,
    start: ArrayLike | None = None,
    at_mode: bool = False,
) -> Array:
    """Declare a hyperparameter inside a NumPyro model, and return its value.

    Args:
        name: The site's name.
        value: A number is returned as it is. `Learn` becomes a `numpyro.param`. A distribution
            becomes a sample site, which MCMC samples and which other methods integrate over.
        positive: Whether a learned value must stay above zero.
        start: Where learning starts if `value` is None; by default 1 if positive, else 0.
        at_mode: Whether a prior only regularises a point estimate, as suits a large table. The
            Gaussian methods then leave the site at its mode, unless told to "integrate".

    Example:
        >>> import ambigp as ag
        >>> float(ag.hyperparameter("noise", ag.Learn(0.5), positive=True))
        0.5
    """
    result: Array
    if isinstance(value, Distribution):
        result = numpyro.sample(name, value.to_event(), infer={MARK: True, AT_MODE: at_mode})
    elif value is None or isinstance(value, Learn):
        if value is not None:
            start = value.start
        elif start is None:
            start = 1.0 if positive else 0.0
        constraint = constraints.positive if positive else constraints.real
        result = numpyro.param(name, _as_floats(start), constraint=constraint)
    else:
        result = _as_floats(value)
    return result


class Ceiling(Messenger):
    """Gives the parameter `name` a ceiling, if it is declared inside this block.

    The search for hyperparameters pays 2 (log value - log ceiling)² nats above the ceiling, and
    nothing below it. The limit travels with the site, so it holds under every method, and when the
    model is called from inside another.
    """

    def __init__(self, name: str, ceiling: ArrayLike) -> None:
        super().__init__()
        self.name, self.ceiling = name, ceiling

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "param" and msg["name"] == self.name:
            msg["kwargs"] = msg["kwargs"] | {CEILING: self.ceiling}


def validate(name: str, value: Hyperparameter, *, positive: bool = False) -> None:
    """Refuse a hyperparameter that is not finite, or that should be positive and is not.

    `Learn` is judged by its start, and a prior by its support. None always passes, and so does a
    value that JAX is tracing. `name` is for the error's message.
    """
    if isinstance(value, Distribution):
        support = getattr(value.support, "base_constraint", value.support)  # of one element
        lower = getattr(support, "lower_bound", -1)  # without a bound, it allows negative values
        if positive and is_concrete(lower) and np.any(np.asarray(lower) < 0):
            raise ValueError(
                f"{name} must be positive, but its prior {type(value).__name__} allows "
                "negative values; use LogNormal or Gamma, say"
            )
        return
    number = value.start if isinstance(value, Learn) else value
    if value is None or not is_concrete(number):
        return
    array = np.asarray(number)
    if array.dtype.kind not in "iuf":
        raise TypeError(
            f"{name} must be a number, Learn(start) or a NumPyro distribution, not {value!r}"
        )
    if not np.isfinite(array).all() or (positive and (array <= 0).any()):
        requirement = "positive and finite" if positive else "finite"
        raise ValueError(f"{name} must be {requirement}, not {number}")


def _as_floats(value: Any) -> Any:
    """`value` as floats. A JAX array passes untouched, so a sample site is known by its value."""
    return value if isinstance(value, Array) else np.asarray(value, dtype=float)
