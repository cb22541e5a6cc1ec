"""The distribution of an item's ratings on an ordered scale.

An item has the value z ~ N(f, spread²). Its true level is the k for which z lies between the cut
points c[k - 1] and c[k]. Rater a sees z + shift[a] through noise of their own, so that

    p(rating k | z) = Φ((c[k] - z - shift[a]) / noise[a]) - Φ((c[k - 1] - z - shift[a]) / noise[a]).

That is the ordered probit. It is log-concave in z, and so is a product of any number of them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from ambigp.models.base.checks import AnyArray
from ambigp.models.numerics.log_concave import log_truncated_expectation
from ambigp.models.numerics.normal_cdf import log_ndtr

_FAR = 1e4  # a cut point beyond each end of the scale, which keeps derivatives finite


class Raters(NamedTuple):
    """A scale, and the people who rate on it, in the units of the items' values z.

    Attributes:
        cuts: [K - 1], the rising cut points between the levels.
        shift: [A], what each rater adds to an item's value.
        noise: [A], the standard deviation of each rater's noise.
    """

    cuts: Any
    shift: Any
    noise: Any

    def bounds(self, level: AnyArray) -> tuple[Array, Array]:
        """The cut points below and above each `level`. The level -1 is the whole scale."""
        edges = jnp.pad(self.cuts, 1, constant_values=(-_FAR, _FAR))
        return edges[jnp.maximum(level, 0)], edges[jnp.where(level < 0, -1, level + 1)]

    def log_probability(self, z: Array, rater: AnyArray, rating: AnyArray) -> Array:
        """log p(rating | rater, z); the arguments broadcast. No rating, -1, is certain."""
        shift, noise = jnp.asarray(self.shift)[rater], jnp.asarray(self.noise)[rater]
        low, high = ((cut - shift - z) / noise for cut in self.bounds(rating))
        # Φ is accurate in its lower tail, so an interval in the upper one is reflected.
        reflect = low + high > 0
        log_below_low = log_ndtr(jnp.where(reflect, -high, low))
        log_below_high = log_ndtr(jnp.where(reflect, -low, high))
        return log_below_high + jnp.log(-jnp.expm1(log_below_low - log_below_high))


class Ratings(Distribution):
    """Ratings [N, R] of N items, whose values z are integrated out. -1 is no rating.

    `ambigp.models.crowd.likelihoods` explains `smoothable` and `smooth`.

    Args:
        f: [N], the mean of each item's value.
        spread: The standard deviation of that value.
        raters: The cut points, shifts and noises.
        annotators: [N, R], who gives each rating, with -1 for an empty seat.
        overflow: [W, 3], further ratings, as in `Panels`. The density is joint with theirs.
        gold: [N] known true levels, with -1 for none. The density is joint with theirs too, as z
            is then integrated over that level alone.
    """

    pytree_data_fields = ("f", "spread", "raters", "annotators", "overflow", "gold")
    smoothable = ("f",)

    def __init__(
        self,
        f: Array,
        spread: Array,
        raters: Raters,
        annotators: AnyArray,
        overflow: AnyArray | None = None,
        gold: AnyArray | None = None,
    ) -> None:
        self.f, self.spread, self.raters = f, spread, raters
        self.annotators, self.overflow, self.gold = annotators, overflow, gold
        super().__init__(annotators.shape[:1], annotators.shape[1:], validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=1)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(-1, len(self.raters.cuts)), 1)

    def smooth(self, f: Array) -> "Ratings":
        spread = jnp.sqrt(self.spread**2 + f)
        return Ratings(self.f, spread, self.raters, self.annotators, self.overflow, self.gold)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        item_key, rating_key = jax.random.split(key)
        z = self.f + self.spread * jax.random.normal(item_key, sample_shape + self.batch_shape)
        cuts, shift, noise = map(jnp.asarray, self.raters)
        errors = noise[self.annotators] * jax.random.normal(rating_key, self.shape(sample_shape))
        perceived = z[..., None] + shift[self.annotators] + errors
        return jnp.where(self.annotators >= 0, jnp.searchsorted(cuts, perceived), -1)

    def log_prob(self, value: Array) -> Array:
        def log_ratings(z: Array) -> Array:
            """log p(an item's ratings | z), at each item's nodes `z` [N, Q]."""
            log_terms = self.raters.log_probability(
                z[:, None], self.annotators[..., None], value[..., None]
            )
            total = jnp.sum(jnp.where(value[..., None] >= 0, log_terms, 0.0), axis=1)
            if self.overflow is None:
                return total
            item, rater, rating = self.overflow.T
            log_terms = self.raters.log_probability(z[item], rater[:, None], rating[:, None])
            return total.at[item].add(log_terms)

        if value.ndim > 2:
            return jax.vmap(self.log_prob)(value)
        gold = np.full(self.batch_shape, -1) if self.gold is None else self.gold
        variance = jnp.broadcast_to(self.spread**2, self.batch_shape)
        return log_truncated_expectation(log_ratings, self.f, variance, *self.raters.bounds(gold))
