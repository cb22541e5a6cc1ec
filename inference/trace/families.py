"""What inference needs to know of NumPyro's families of distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from ambigp.inference.trace.call import unmasked, unwrapped
from ambigp.models.base.checks import AnyArray

_MULTIVARIATE = dist.MultivariateNormal, dist.LowRankMultivariateNormal
_LOCATION_SCALE = (
    dist.StudentT,
    dist.Cauchy,
    dist.Laplace,
    dist.SoftLaplace,
    dist.Logistic,
    dist.Gumbel,
)
_FLAT = dist.ImproperUniform, dist.Uniform
_LABELS = (
    dist.BernoulliLogits,
    dist.BernoulliProbs,
    dist.CategoricalLogits,
    dist.CategoricalProbs,
    dist.MultinomialLogits,
    dist.MultinomialProbs,
    dist.Unit,
)


def gaussian_parameters(distribution: dist.Distribution) -> tuple[Array, Array] | None:
    """A Gaussian's location and scale at the site's shape; None for any other distribution.

    The scale of a multivariate Gaussian is its Cholesky factor, and has one more axis.
    """
    shape, base = distribution.shape(), unwrapped(distribution)
    if type(base) is dist.Normal:
        return _broadcast(base.loc, shape), _broadcast(base.scale, shape)
    if type(base) is dist.CAR:
        base = dist.MultivariateNormal(base.loc, precision_matrix=base.precision_matrix)
    if type(base) in _MULTIVARIATE:
        loc, factor = base.loc, base.scale_tril
    elif type(base) is dist.GaussianRandomWalk:
        loc, factor = 0.0, jnp.expand_dims(base.scale, (-2, -1)) * jnp.tri(base.num_steps)
    else:
        return None
    return _broadcast(loc, shape), _broadcast(factor, (*shape, shape[-1]))


def standardisation(
    distribution: dist.Distribution, start: AnyArray
) -> tuple[ArrayLike, ...] | None:
    """A location and a scale for a site of independent elements, then its other parameters.

    They let inference treat a prior that is not Gaussian in standard units: the density of (value -
    location) / scale depends on those other parameters alone.

    A family without a location and a scale of its own is centred on `start`, the site's starting
    value. Its scale is 1, or half the distance to the nearer bound if that is less.

    Returns:
        (location, scale, *other parameters), the first two at the site's shape. None if the
        elements are not independent, or do not range over an interval.
    """
    base, shape = unwrapped(distribution), np.shape(start)
    support = elementwise(base.support)
    if support.event_dim or support.is_discrete or (base.event_shape and not is_flat(base)):
        return None
    if type(base) in _LOCATION_SCALE:
        shape_parameters = [
            getattr(base, name) for name in base.arg_constraints if name not in ("loc", "scale")
        ]
        return _broadcast(base.loc, shape), _broadcast(base.scale, shape), *shape_parameters
    if support is not constraints.real and not is_bounded(support):
        return None
    lower, upper = bounds(support)
    distance_to_bound = jnp.minimum(start - lower, upper - start)
    scale = _broadcast(jnp.minimum(1.0, distance_to_bound / 2), shape)
    return _broadcast(start, shape), scale, *jax.tree.leaves(base)


def element_log_densities(distribution: dist.Distribution, value: Array) -> Array:
    """The log density of each element of a site that has a `standardisation`."""
    base = unwrapped(distribution)
    if isinstance(base, dist.Uniform):
        return _broadcast(-jnp.log(base.high - base.low), value.shape)
    return _broadcast(0.0 if is_flat(base) else base.log_prob(value), value.shape)


def is_flat(distribution: dist.Distribution) -> bool:
    """Whether a distribution's density is the same all over its support."""
    return isinstance(unwrapped(distribution), _FLAT)


def elementwise(support: constraints.Constraint) -> constraints.Constraint:
    """A constraint without the wrappers that make several elements one event."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def is_bounded(support: constraints.Constraint) -> bool:
    """Whether a constraint gives each element a lower or an upper bound."""
    return any(hasattr(elementwise(support), name) for name in ("lower_bound", "upper_bound"))


def bounds(support: constraints.Constraint) -> tuple[Array | float, Array | float]:
    """The lower and the upper bound of each element, which may be infinite."""
    support = elementwise(support)
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def location_and_noise(distribution: dist.Distribution) -> tuple[Array, Array] | None:
    """The parameters `loc` and `scale` of an observed site, if they are in the data's units."""
    base = unwrapped(unmasked(distribution)[0])
    while not isinstance(base, dist.TransformedDistribution) and hasattr(base, "base_dist"):
        base = base.base_dist  # past censoring and truncation
    if type(base) in (dist.Normal, *_LOCATION_SCALE):
        return jnp.asarray(base.loc, float), jnp.asarray(base.scale, float)
    return None


def is_measurement(distribution: dist.Distribution) -> bool:
    """Whether an observation is a quantity, which may be very precise, as opposed to a label."""
    base = unwrapped(unmasked(distribution)[0])
    holds_labels = hasattr(base, "smoothable") or getattr(base, "holds_labels", False)
    return not (isinstance(base, _LABELS) or holds_labels)


def _broadcast(parameter: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A parameter as floats of the given shape."""
    return jnp.broadcast_to(parameter, shape).astype(float)
