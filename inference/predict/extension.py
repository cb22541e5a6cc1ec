"""Drawing the rows that new data add to a fitted site, given the rows that were fitted.

Rows that are independent in the prior are simply drawn from it. Within a Gaussian event, such as a
random walk, a joint draw z of the prior becomes a draw x given the fitted elements by

    x_a = z_a - P_aa⁻¹ P_ao (x_o - z_o),

where o are the fitted elements, a are the added ones, and P is the prior's precision. P is read
from the derivatives of `log_prob`, so this serves any Gaussian, whatever its class.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ambigp.arrays import Indices
from ambigp.inference.trace.call import bare
from ambigp.models.base.checks import AnyArray

type Shape = tuple[int, ...]


def leading(array: AnyArray, shape: Shape) -> AnyArray:
    """The first rows of an array along every axis, as far as `shape` reaches."""
    return array[tuple(slice(length) for length in shape)]


def overlaid(fresh: AnyArray, fitted: AnyArray) -> Array:
    """`fresh`, with its first rows along every axis replaced by those of `fitted`."""
    fitted = leading(fitted, jnp.shape(fresh))
    return jax.lax.dynamic_update_slice(
        jnp.asarray(fresh), jnp.asarray(fitted, jnp.result_type(fresh)), (0,) * jnp.ndim(fresh)
    )


def extended(prior: dist.Distribution, fresh: Array, fitted: AnyArray) -> Array:
    """A draw of a site given its `fitted` first rows, made from `fresh`, a draw of its `prior`."""
    value, event = overlaid(fresh, fitted), _Event(bare(prior), fresh.shape, jnp.shape(fitted))
    if not event.added.size:
        return value
    _, change_in_gradient = jax.linearize(event.gradient, fresh)
    pull = change_in_gradient(value - fresh)  # -P_ao (x_o - z_o)
    return event.moved(value, event.precision(change_in_gradient), pull)


def log_marginal(prior: dist.Distribution, value: Array, shape: Shape) -> Array | None:
    """The log prior density of the first rows of `value`, up to `shape`, for each of their events.

    The A elements that an event has beyond those are integrated out, which gives

        log p(x_o) = log p(x_o, the peak in x_a) + (A log 2π - log |P_aa|) / 2.

    That needs a Gaussian; for any other event that has such elements the result is None.
    """
    base = bare(prior)
    event = _Event(base, value.shape, shape)
    batch = shape[: len(shape) - base.event_dim]
    if not event.added.size:
        return jnp.asarray(leading(jnp.broadcast_to(base.log_prob(value), event.batch), batch))
    support = base.support
    if getattr(support, "base_constraint", support) is not dist.constraints.real:
        return None
    gradient, change_in_gradient = jax.linearize(event.gradient, value)
    precision = event.precision(change_in_gradient)
    peak = event.moved(value, precision, gradient)
    if not jnp.abs(event.gradient(peak)).max() <= 1e-6 * (1 + jnp.abs(gradient).max()):
        return None  # one Newton step would have found a Gaussian's peak
    log_volume = event.added.size * math.log(2 * math.pi) - jnp.linalg.slogdet(precision)[1]
    return jnp.asarray(leading(base.log_prob(peak) + log_volume / 2, batch))


class _Event:
    """The elements that each event of a site has gained, and the prior's derivatives in them.

    Attributes:
        prior, shape: The site's distribution and its shape, on the new data.
        batch: That shape without the event's axes.
        added: [A], the places of the gained elements in a flattened event.
    """

    def __init__(self, prior: dist.Distribution, shape: Shape, fitted_shape: Shape) -> None:
        self.prior, self.shape = prior, shape
        self.batch = shape[: len(shape) - prior.event_dim]
        is_added = np.ones(prior.event_shape, bool)
        is_added[tuple(slice(length) for length in fitted_shape[len(self.batch) :])] = False
        self.added: Indices = np.flatnonzero(is_added)

    def gradient(self, value: Array) -> Array:
        """The gradient [*batch, A] of the log density in the added elements."""
        gradient: Array = jax.grad(lambda x: self.prior.log_prob(x).sum())(value)
        return gradient.reshape(*self.batch, -1)[..., self.added]

    def precision(self, change_in_gradient: Callable[[Array], Array]) -> Array:
        """P_aa [*batch, A, A], from the linearisation of `gradient`."""
        one_hot = self.added[:, None] == np.arange(math.prod(self.prior.event_shape))

        def column(direction: Array) -> Array:
            step = jnp.broadcast_to(direction.reshape(self.prior.event_shape), self.shape)
            return -change_in_gradient(step)

        return jax.vmap(column, out_axes=-1)(jnp.asarray(one_hot, float))

    def moved(self, value: Array, precision: Array, gradient: Array) -> Array:
        """`value` with its added elements moved by P_aa⁻¹ `gradient`."""
        step = jnp.linalg.solve(precision, gradient[..., None])[..., 0]
        return value.reshape(*self.batch, -1).at[..., self.added].add(step).reshape(self.shape)
