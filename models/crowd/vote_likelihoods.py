"""Distributions of several votes per item, given latent functions.

`ambigp.models.crowd.likelihoods` explains `smoothable` and `smooth`.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, ndtr
from jax.typing import ArrayLike
from numpyro.distributions import Binomial, Distribution, constraints

from ambigp.models.annotators.panels import Panels
from ambigp.models.base.checks import AnyArray
from ambigp.models.crowd.likelihoods import shrink
from ambigp.models.numerics.normal_cdf import log_ndtr
from ambigp.models.numerics.quadrature import log_expectation

_IMPOSSIBLE = -1e30  # a log probability that keeps derivatives finite


class ProbitBinomial(Distribution):
    """Counts [..., 2] of `panel` votes, each for class 1 with probability Φ(f + e).

    The item's own offset e ~ N(0, spread²) is integrated out, by quadrature. Gaussian uncertainty
    in f acts as e does, so `smooth` adds its variance to spread².
    """

    arg_constraints: ClassVar = {
        "f": constraints.real,
        "spread": constraints.positive,
        "panel": constraints.nonnegative_integer,
    }
    support = constraints.independent(constraints.nonnegative_integer, 1)
    smoothable = ("f",)

    def __init__(self, f: Array, spread: Array, panel: ArrayLike) -> None:
        self.f, self.spread, self.panel = f, spread, panel
        super().__init__(jnp.shape(f), (2,), validate_args=False)

    def smooth(self, f: Array) -> "ProbitBinomial":
        return ProbitBinomial(self.f, jnp.sqrt(self.spread**2 + f), self.panel)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        offset_key, vote_key = jax.random.split(key)
        offset = self.spread * jax.random.normal(offset_key, sample_shape + self.batch_shape)
        positive = Binomial(self.panel, ndtr(self.f + offset)).sample(vote_key)
        return jnp.stack([self.panel - positive, positive], axis=-1).astype(int)

    def log_prob(self, value: Array) -> Array:
        no, yes, f, spread = jnp.broadcast_arrays(value[..., 0], value[..., 1], self.f, self.spread)

        def log_votes(x: Array) -> Array:
            # One log Φ serves both answers: that of the smaller probability, which is accurate.
            log_unlikely = log_ndtr(-jnp.abs(x))
            log_likely = jnp.log1p(-jnp.exp(log_unlikely))
            return jnp.where(
                x > 0, yes * log_likely + no * log_unlikely, yes * log_unlikely + no * log_likely
            )

        log_choose = gammaln(no + yes + 1.0) - gammaln(no + 1.0) - gammaln(yes + 1.0)
        return log_choose + log_expectation(log_votes, f, jnp.maximum(spread**2, 1e-6))


class ConfusedVotes(Distribution):
    """Votes [N, R] on each item's unseen true class, which is summed out. -1 is no vote.

    Args:
        f: [N] or [N, K]. The true class follows it through a probit or a softmax.
        log_confusion: [A, K, K], log p(answer | annotator, true class), with the answer last.
        annotators: [N, R], who gives each vote, with -1 for an empty seat.
        overflow: [W, 3], further votes, as in `Panels`. The density is joint with theirs.
        gold: [N] known true classes, with -1 for none. The density is joint with theirs too.
    """

    pytree_data_fields = ("f", "log_confusion", "annotators", "overflow", "gold")
    smoothable = ("f",)

    def __init__(
        self,
        f: Array,
        log_confusion: Array,
        annotators: AnyArray,
        overflow: AnyArray | None = None,
        gold: AnyArray | None = None,
    ) -> None:
        self.overflow, self.gold = overflow, gold
        self.f, self.log_confusion, self.annotators = f, log_confusion, annotators
        super().__init__(annotators.shape[:1], annotators.shape[1:], validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=1)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        classes = self.log_confusion.shape[-1]
        return constraints.independent(constraints.integer_interval(-1, classes - 1), 1)

    def smooth(self, f: Array) -> "ConfusedVotes":
        return ConfusedVotes(
            shrink(self.f, f), self.log_confusion, self.annotators, self.overflow, self.gold
        )

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        class_key, vote_key = jax.random.split(key)
        shape = sample_shape + self.batch_shape
        truth = jax.random.categorical(class_key, self._log_prior(), shape=shape)
        answer_logits = self.log_confusion[self.annotators, truth[..., None]]
        return jnp.where(self.annotators >= 0, jax.random.categorical(vote_key, answer_logits), -1)

    def log_prob(self, value: Array) -> Array:
        evidence = Panels(value, self.annotators, self.overflow).log_likelihood(self.log_confusion)
        return jax.nn.logsumexp(self._log_prior() + evidence, axis=-1)

    def _log_prior(self) -> Array:
        """log p(true class, gold | f) as [N, K]."""
        f, gold = self.f, self.gold
        log_prior = jax.nn.log_softmax(f) if f.ndim == 2 else log_ndtr(jnp.stack([-f, f], axis=-1))
        if gold is None:
            return log_prior
        possible = (gold[:, None] < 0) | (gold[:, None] == jnp.arange(log_prior.shape[1]))
        return log_prior + jnp.where(possible, 0.0, _IMPOSSIBLE)
