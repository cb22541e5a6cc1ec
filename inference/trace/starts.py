"""Where inference starts each site."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from ambigp.arrays import Floats
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Message, SiteSupply, is_observed


def starting_from(known: Values) -> SiteSupply:
    """A `values` function for `Call.run`: a site's value in `known`, or its `starting_value`."""
    return lambda site: known[site["name"]] if site["name"] in known else starting_value(site)


def starting_value(site: Message) -> Array | None:
    """A latent site's prior mean; failing that its median, or the middle of its support.

    The median is that of 31 draws, and the middle is where an unconstrained zero maps to. The
    result is None for any site but a continuous latent one, which leaves that site as it is.
    """
    if site["type"] != "sample" or is_observed(site) or site["fn"].support.is_discrete:
        return None
    prior, shape = site["fn"], site["kwargs"]["sample_shape"] + site["fn"].shape()
    error_inside_a_loop = jax.errors.TracerArrayConversionError
    guesses: list[Callable[[], ArrayLike]] = [
        lambda: prior.mean,
        lambda: np.median(prior.sample(jax.random.key(0), (31,)), axis=0),
    ]
    for guess in guesses:
        try:
            value = np.broadcast_to(np.asarray(guess(), np.float64), shape)
        except (NotImplementedError, ZeroDivisionError, ValueError, error_inside_a_loop):
            continue
        if np.isfinite(value).all() and np.all(prior.support(value)):
            return jnp.asarray(value)
    transform = biject_to(prior.support)
    middle: Array = transform(jnp.zeros(transform.inverse_shape(shape)))
    return middle


def unconstrained(site: Message) -> Floats:
    """The value of a parameter or a latent site, mapped from its support to the real line."""
    value = np.asarray(site["value"], float)
    if site["type"] == "param":
        support = site["kwargs"].get("constraint", constraints.real)
    else:
        support = site["fn"].support
    with np.errstate(all="ignore"):
        if support is constraints.real:
            free = value
        elif support is constraints.positive:  # as common, and NumPy has nothing to compile
            free = np.asarray(np.log(value))
        else:
            free = np.array(biject_to(support).inv(value))
    if not np.isfinite(free).all():
        raise ValueError(f"the starting value of {site['name']!r} is outside its range")
    return free
