"""The ellipses of a NumPyro model: around its Gaussian prior, or around a guide.

Each `around_` function does step 1 of `step`: it draws ν, and says what the likelihood is along
the ellipse. A guide is any Gaussian q. Since

    posterior ∝ q × (likelihood × prior / q),

the sampler stays exact with q as its prior and the second factor as its likelihood [1]. When q is
close to the posterior that factor is nearly flat, and most first proposals are accepted.

References:
    [1] Nishihara, Murray and Adams. Parallel MCMC with generalized elliptical slice sampling.
        JMLR 15, 2014.
"""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from numpyro import handlers

from ambigp.inference.mcmc.elliptical.step import Ellipse
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Message, unwrapped

type Model = Callable[[], Any]
"""A model that is bound to its arguments."""


class Point(NamedTuple):
    """The sites' values, and their standardised form [P] under a guide."""

    z: dict[str, Array]
    white: Array | None


def is_gaussian(site: Message) -> bool:
    """Whether a sample site's prior is a Gaussian that an ellipse can follow."""
    families = (dist.Normal, dist.MultivariateNormal, dist.LowRankMultivariateNormal)
    return site["scale"] is None and isinstance(unwrapped(site["fn"]), families)


def sites_at(model: Model, z: Values | Callable[[Message], Any]) -> dict[str, Message]:
    """The model's trace with its latent sites set to `z`."""
    given = {"substitute_fn": z} if callable(z) else {"data": dict(z)}
    sites: dict[str, Message] = handlers.trace(handlers.substitute(model, **given)).get_trace()
    return sites


def log_density(sites: dict[str, Message], without: Container[str] = ()) -> Array:
    """The sum over the sample sites that are not named in `without`."""
    kept = [s for name, s in sites.items() if s["type"] == "sample" and name not in without]
    return sum((_log_prob(site) for site in kept), jnp.zeros(()))


def around_prior(key: Array, model: Model, point: Point) -> Ellipse:
    """An ellipse around the prior's mean, for sites whose priors do not depend on one another."""
    sites = sites_at(model, point.z)
    keys = dict(zip(sorted(point.z), jax.random.split(key, len(point.z)), strict=True))
    mean = {name: unwrapped(sites[name]["fn"]).mean for name in keys}
    noise = {name: sites[name]["fn"].sample(keys[name]) - mean[name] for name in keys}

    def evaluate(offset: Values) -> tuple[Array, Point]:
        z = {name: mean[name] + offset[name] for name in keys}
        return log_density(sites_at(model, z), without=z), Point(z, None)

    return Ellipse({name: point.z[name] - mean[name] for name in keys}, noise, evaluate)


def around_hierarchy(key: Array, model: Model, point: Point) -> Ellipse:
    """An ellipse for any Gaussian sites, in their non-centred form, which is standard normal."""
    sites = sites_at(model, point.z)
    white = {name: _whiten(unwrapped(sites[name]["fn"]), value) for name, value in point.z.items()}
    flat, unflatten = ravel_pytree(white)

    def evaluate(flat: Array) -> tuple[Array, Point]:
        white = unflatten(flat)

        def colour(site: Message) -> Array | None:
            moved = site["type"] == "sample" and site["name"] in white
            return _colour(unwrapped(site["fn"]), white[site["name"]]) if moved else None

        sites = sites_at(model, colour)
        z = {name: sites[name]["value"] for name in white}
        return log_density(sites, without=z), Point(z, None)

    return Ellipse(flat, jax.random.normal(key, flat.shape, flat.dtype), evaluate)


def around_guide(key: Array, model: Model, point: Point, guide: Gaussian) -> Ellipse:
    """Take the guide q as the prior, and likelihood × prior / q as the likelihood."""
    assert point.white is not None
    mean, unflatten = ravel_pytree(guide.mean)
    noise = jax.random.normal(key, mean.shape, mean.dtype)

    def evaluate(pair: tuple[Array, Array]) -> tuple[Array, Point]:
        candidate = Point(unflatten(mean + pair[1]), pair[0])
        return log_likelihood(model, candidate), candidate

    position = (point.white, ravel_pytree(point.z)[0] - mean)
    return Ellipse(position, (noise, guide.offsets(noise)), evaluate)


def log_likelihood(model: Model, point: Point) -> Array:
    """The log likelihood at `point`; under a guide q, log(likelihood × prior / q) + a constant."""
    if point.white is None:
        return log_density(sites_at(model, point.z), without=point.z)
    return log_density(sites_at(model, point.z)) + point.white @ point.white / 2


def standardise(guide: Gaussian, z: Values) -> Array:
    """The standard normal values [P] from which the guide gives `z`: scale⁻¹ (z - mean)."""
    offset = ravel_pytree(dict(z))[0] - ravel_pytree(guide.mean)[0]
    return guide.standardised(offset)


def _log_prob(site: Message) -> Array:
    density = site["fn"].log_prob(jnp.asarray(site["value"]))
    return jnp.sum(density if site["scale"] is None else density * site["scale"])


def _whiten(gaussian: dist.Distribution, value: Array) -> Array:
    """L⁻¹ (value - mean), for a Gaussian whose covariance is L Lᵀ."""
    if isinstance(gaussian, dist.Normal):
        return jnp.divide(value - gaussian.loc, gaussian.scale)
    root = jnp.broadcast_to(gaussian.scale_tril, (*value.shape, value.shape[-1]))
    return solve_triangular(root, (value - gaussian.loc)[..., None], lower=True)[..., 0]


def _colour(gaussian: dist.Distribution, white: Array) -> Array:
    """mean + L white, the inverse of `_whiten`."""
    if isinstance(gaussian, dist.Normal):
        return jnp.add(gaussian.loc, gaussian.scale * white)
    return jnp.add(gaussian.loc, jnp.matmul(gaussian.scale_tril, white[..., None])[..., 0])
