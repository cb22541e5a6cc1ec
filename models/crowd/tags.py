"""GPTags: a classifier for items that may each have several tags.

Tag t has a function f_t of the features, and all T functions share one kernel:

    p(item has tag t | f) = Φ(f_t).

A training item's tag need not be certain. If it has the probability q, it counts as the share q of
an item that has the tag, and 1 - q of one that has not:

    log p(tags | f) = Σ_t q_t log Φ(f_t) + (1 - q_t) log Φ(-f_t).
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import Distribution, constraints
from scipy.special import ndtri

from ambigp.models.base.checks import AnyArray, as_matrix, require_same_length
from ambigp.models.base.model import PreparedData, SiteValues, Training
from ambigp.models.crowd.classifier import Classifier, as_weights, items
from ambigp.models.gp.prior import Moments
from ambigp.models.numerics.arrays import ndtr, xp
from ambigp.models.numerics.normal_cdf import log_ndtr


class ProbitTags(Distribution):
    """Tags [..., T] that are each present with the probability Φ(f).

    An observed value is 0, 1, or between them the probability that the item has the tag.
    """

    holds_labels = True  # though its values are continuous
    pytree_data_fields = ("f",)
    support = constraints.independent(constraints.unit_interval, 1)

    def __init__(self, f: Array) -> None:
        self.f = f
        super().__init__(jnp.shape(f)[:-1], jnp.shape(f)[-1:], validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        present = jax.random.bernoulli(key, ndtr(self.f), sample_shape + self.f.shape)
        return present.astype(self.f.dtype)

    def log_prob(self, value: Array) -> Array:
        # One log Φ serves both answers: that of the smaller probability, which is accurate.
        is_likely = self.f > 0
        log_rarer = log_ndtr(jnp.where(is_likely, -1.0, 1.0) * self.f)
        for_rarer = jnp.where(is_likely, 1 - value, value)
        log_probs = for_rarer * log_rarer + (1 - for_rarer) * jnp.log1p(-jnp.exp(log_rarer))
        return log_probs.sum(axis=-1)


class TagLink(NamedTuple):
    """The probability [N, T] of each tag, which is E Φ(f) = Φ(mean / √(1 + variance))."""

    def __call__(self, f: Moments, index: Array, draws: int) -> Array:
        variance = 0.0 if f.variance is None else f.variance
        if xp.ndim(variance) == 3:
            variance = xp.diagonal(variance, axis1=1, axis2=2)
        probabilities = ndtr(f.mean / xp.sqrt(1 + variance))
        return probabilities.reshape(len(probabilities), -1)  # one tag's cavities are scalar


class GPTags(Classifier):
    """Each item has any number of T tags, whose functions of the features share one kernel.

    Its data are features `X` [N, D] and `tags` [N, T]: 1 where an item has a tag, 0 where it has
    not, or the probability that it has. `predict_proba` gives each tag's probability, so its rows
    need not add up to 1.

    Args:
        f: The GP over the features. Each tag has a mean of its own, unless one is given.
        num_tags: T, which is read from the data if left out.

    Example:
        >>> import ambigp as ag
        >>> X, tags = [[-2.0], [-1.0], [1.0], [2.0]], [[0, 1], [0, 1], [1, 1], [1, 0.5]]
        >>> model = ag.GPTags(ag.GP(ag.kernels.RBF(4.0, 2.0), mean=0.0))
        >>> fit = ag.fit(model, X, tags=tags, progress=False)
        >>> (fit.predict_proba([[-2.0], [1.0]]) > 0.5).tolist()
        [[False, True], [True, True]]
    """

    num_tags: int | None = dataclasses.field(default=None, kw_only=True)

    targets = ("clean",)

    def __call__(
        self, X: AnyArray, tags: AnyArray | None = None, *, weight: AnyArray | None = None
    ) -> None:
        """Declare the sites. Without `tags` [N, T], they are simulated."""
        num_tags = self.num_tags or self._required(tags, "tags").shape[1]
        with self._variance_ceiling(X, weight):
            f = self.f.prior("f", X, outputs=num_tags)
        with items(len(X), weight):
            numpyro.sample("tags", ProbitTags(f), obs=tags)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"f": ("item", "tag"), "f_mean": ("tag",), "tags": ("item", "tag")}

    def prepare(
        self, X: ArrayLike, tags: ArrayLike | None = None, *, weight: ArrayLike | None = None
    ) -> tuple[Self, PreparedData]:
        data = {"X": as_matrix(np.asarray(X), "X"), **self._checked({"tags": tags})}
        if weight is not None:
            data["weight"] = as_weights(weight, "weight")
        require_same_length(**data)
        return self.replace(num_tags=data["tags"].shape[1]), data

    def _checked(self, data: PreparedData) -> PreparedData:
        tags = np.asarray(as_matrix(np.asarray(self._required(data.get("tags"), "tags")), "tags"))
        if tags.min() < 0 or tags.max() > 1:
            raise ValueError("tags must hold numbers from 0 to 1")
        if self.num_tags and tags.shape[1] != self.num_tags:
            raise ValueError(f"the model has {self.num_tags} tags, but the data {tags.shape[1]}")
        return {"tags": tags}

    def require_learnable(self, data: PreparedData) -> None:
        if not np.ptp(data["tags"], axis=0).any():
            raise ValueError("every item has the same tags, so there is nothing to learn")

    def starts(self, data: PreparedData) -> Sequence[SiteValues]:
        """Means at which a function of unit variance gives each tag as often as it is seen."""
        if self.f.mean is not None:
            return []
        shares = (data["tags"].sum(axis=0) + 0.5) / (len(data["tags"]) + 1)
        return [{"f_mean": np.sqrt(2) * ndtri(shares)}]

    def counts(self, data: PreparedData) -> NDArray[np.int64]:
        return np.asarray(data["tags"] > 0.5, np.int64)

    def label_noise(self, training: Training, target: str) -> TagLink:
        return TagLink()
