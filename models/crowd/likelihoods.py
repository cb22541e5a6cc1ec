"""Distributions of one label per item, given latent functions.

A distribution takes part in closed-form inference by naming, in `smoothable`, the parameters
whose Gaussian uncertainty it can absorb. `smooth(**variances)` then returns the distribution of
the observation when those parameters are Gaussian around their present values. Each case rests on

    E Φ(x) = Φ(mean / sqrt(1 + variance))    for x ~ N(mean, variance).
"""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ambigp.models.numerics.normal_cdf import log_ndtr


class _Label(Distribution):
    """A distribution over `num_classes` classes, which are numbered from 0."""

    has_enumerate_support = True
    num_classes = 2

    @constraints.dependent_property(is_discrete=True, event_dim=0)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.num_classes - 1)

    def enumerate_support(self, expand: bool = True) -> Array:
        values = jnp.arange(self.num_classes).reshape(-1, *[1] * len(self.batch_shape))
        return jnp.broadcast_to(values, (self.num_classes, *self.batch_shape)) if expand else values


class Probit(_Label):
    """Class 1 with probability Φ(f / scale), else class 0 (which may be written -1)."""

    arg_constraints: ClassVar = {"f": constraints.real, "scale": constraints.positive}
    smoothable = ("f",)

    def __init__(self, f: Array, scale: ArrayLike = 1.0) -> None:
        self.f, self.scale = f, scale
        super().__init__(lax.broadcast_shapes(jnp.shape(f), jnp.shape(scale)), validate_args=False)

    def smooth(self, f: Array) -> "Probit":
        """The distribution when f is Gaussian around its value, with the variance `f`."""
        return Probit(self.f, jnp.sqrt(self.scale**2 + f))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        probability = ndtr(self.f / self.scale)
        return jax.random.bernoulli(key, probability, self.shape(sample_shape)).astype(int)

    def log_prob(self, value: Array) -> Array:
        return log_ndtr(jnp.where(value > 0, self.f, -self.f) / self.scale)


class CoinFlip(_Label):
    """With probability Φ(g) a uniform draw among the classes, else a label that follows f.

    `f` is [...] for two classes and a probit link, or [..., K] for a softmax; `g` is [...].
    """

    arg_constraints: ClassVar = {"f": constraints.real, "g": constraints.real}
    pytree_aux_fields = ("num_classes",)
    smoothable = ("f", "g")

    def __init__(self, f: Array, g: Array) -> None:
        self.f, self.g = f, g
        self.num_classes = f.shape[-1] if jnp.ndim(f) > jnp.ndim(g) else 2
        super().__init__(jnp.shape(g), validate_args=False)

    def smooth(self, f: Array | None = None, g: Array | None = None) -> "CoinFlip":
        """The distribution when f and g are Gaussian, with the variances `f` and `g`.

        For f this holds only with two classes. None leaves a parameter as it is.
        """
        return CoinFlip(shrink(self.f, f), shrink(self.g, g))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        logits = jax.vmap(self.log_prob, out_axes=-1)(jnp.arange(self.num_classes))
        return jax.random.categorical(key, logits, shape=self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        if jnp.ndim(self.f) > jnp.ndim(self.g):
            chosen = jax.nn.one_hot(value, self.num_classes)
            log_follows_f = jnp.sum(chosen * jax.nn.log_softmax(self.f), axis=-1)
        else:
            log_follows_f = Probit(self.f).log_prob(value)
        log_flip = log_ndtr(self.g) - math.log(self.num_classes)
        return jnp.logaddexp(log_follows_f + log_ndtr(-self.g), log_flip)


def shrink(mean: Array, variance: Array | None) -> Array:
    """The x for which Φ(x) = E Φ(N(mean, variance)), which is mean / sqrt(1 + variance)."""
    return mean if variance is None else mean * lax.rsqrt(1 + variance)
