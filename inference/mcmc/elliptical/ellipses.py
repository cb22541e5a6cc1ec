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
from typing import NamedTuple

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

type BoundModel = Callable[[], object]
"""A model that is bound to its arguments."""


class ChainPoint(NamedTuple):
    """Where a chain is.

    Attributes:
        z: The sampled sites' values, under NumPyro's name for them.
        white: The standard normal noise [P] from which the guide gives `z`; None without a guide.
    """

    z: dict[str, Array]
    white: Array | None


def is_gaussian(site: Message) -> bool:
    """Whether a sample site's prior is a Gaussian that an ellipse can follow."""
    families = (dist.Normal, dist.MultivariateNormal, dist.LowRankMultivariateNormal)
    return site["scale"] is None and isinstance(unwrapped(site["fn"]), families)


def sites_at(
    model: BoundModel, z: Values | Callable[[Message], Array | None]
) -> dict[str, Message]:
    """The model's trace with its latent sites set to `z`: values, or a function of a site."""
    substitution = {"substitute_fn": z} if callable(z) else {"data": dict(z)}
    sites: dict[str, Message] = handlers.trace(
        handlers.substitute(model, **substitution)
    ).get_trace()
    return sites


def log_density(sites: dict[str, Message], without: Container[str] = ()) -> Array:
    """The total log density of a trace's sample sites, leaving out those named in `without`."""
    counted = [s for name, s in sites.items() if s["type"] == "sample" and name not in without]
    return sum((_log_prob(site) for site in counted), jnp.zeros(()))


def around_prior(key: Array, model: BoundModel, point: ChainPoint) -> Ellipse:
    """An ellipse around the prior's mean, for sites whose priors do not depend on one another."""
    sites = sites_at(model, point.z)
    keys = dict(zip(sorted(point.z), jax.random.split(key, len(point.z)), strict=True))
    mean = {name: unwrapped(sites[name]["fn"]).mean for name in keys}
    noise = {name: sites[name]["fn"].sample(keys[name]) - mean[name] for name in keys}

    def evaluate(offset: Values) -> tuple[Array, ChainPoint]:
        z = {name: mean[name] + offset[name] for name in keys}
        return log_density(sites_at(model, z), without=z), ChainPoint(z, None)

    return Ellipse({name: point.z[name] - mean[name] for name in keys}, noise, evaluate)


def around_hierarchy(key: Array, model: BoundModel, point: ChainPoint) -> Ellipse:
    """An ellipse for any Gaussian sites, in their non-centred form, which is standard normal."""
    sites = sites_at(model, point.z)
    white = {name: _whiten(unwrapped(sites[name]["fn"]), value) for name, value in point.z.items()}
    flat, unflatten = ravel_pytree(white)

    def evaluate(flat: Array) -> tuple[Array, ChainPoint]:
        white = unflatten(flat)

        def colour(site: Message) -> Array | None:
            moved = site["type"] == "sample" and site["name"] in white
            return _colour(unwrapped(site["fn"]), white[site["name"]]) if moved else None

        sites = sites_at(model, colour)
        z = {name: sites[name]["value"] for name in white}
        return log_density(sites, without=z), ChainPoint(z, None)

    return Ellipse(flat, jax.random.normal(key, flat.shape, flat.dtype), evaluate)


def around_guide(key: Array, model: BoundModel, point: ChainPoint, guide: Gaussian) -> Ellipse:
    """An ellipse that takes the guide q as the prior, and likelihood × prior / q as likelihood.

    Its points are pairs: standard normal values, and the guide's offsets for them. Both move along
    the ellipse together, so a proposal needs no product with the guide's root.

    Args:
        key: For the draw of ν.
        model: The model, bound to its arguments.
        point: The present point, which must have its `white`.
        guide: The Gaussian q, over exactly the sites of `point`.
    """
    assert point.white is not None
    mean, unflatten = ravel_pytree(guide.mean)
    noise = jax.random.normal(key, mean.shape, mean.dtype)

    def evaluate(pair: tuple[Array, Array]) -> tuple[Array, ChainPoint]:
        white, offset = pair
        candidate = ChainPoint(unflatten(mean + offset), white)
        return log_likelihood(model, candidate), candidate

    position = (point.white, ravel_pytree(point.z)[0] - mean)
    return Ellipse(position, (noise, guide.offsets(noise)), evaluate)


def log_likelihood(model: BoundModel, point: ChainPoint) -> Array:
    """The log likelihood at `point`; under a guide q, log(likelihood × prior / q) + a constant."""
    if point.white is None:
        return log_density(sites_at(model, point.z), without=point.z)
    return log_density(sites_at(model, point.z)) + point.white @ point.white / 2


def standardise(guide: Gaussian, z: Values) -> Array:
    """The standard normal values [P] from which the guide gives `z`: scale⁻¹ (z - mean)."""
    offset = ravel_pytree(dict(z))[0] - ravel_pytree(guide.mean)[0]
    return guide.standardised(offset)


def _log_prob(site: Message) -> Array:
    """A sample site's total log density, times its NumPyro `scale` if it has one."""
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
