"""Annotators' reports of hidden labels, as NumPyro distributions.

Given the labels, each vote adds log p(vote | label) to its node's unaries. So summing the labels
out of a whole structure takes two partition functions:

    log p(votes) = log Z(unary + evidence) - log Z(unary).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_sigmoid, log_softmax, logsumexp
from numpyro.distributions import Distribution, constraints

from ambigp.models.annotators.panels import Panels
from ambigp.models.base.checks import AnyArray
from ambigp.models.crf.exact import clamping
from ambigp.models.crf.fields import Field
from ambigp.models.crf.likelihood import CRFLabels, over_samples


class Reporters(NamedTuple):
    """Who reports on each of n nodes, and how.

    Attributes:
        log_tables: log p(answer | annotator, true class) [A, K, K]. With `first` it is
            [A, K + 1, K, K], by the annotator's previous answer too, of which the last is none.
        annotators: [n, R], with -1 for an empty seat.
        gold: [n] trusted classes, with -1 for none.
        overflow: [W, 4], the votes without a seat, as `unseated` gives them.
        first: [n], whether a node starts its chain.
    """

    log_tables: Array
    annotators: AnyArray
    gold: AnyArray | None = None
    overflow: AnyArray | None = None
    first: AnyArray | None = None

    def evidence(self, votes: Array) -> Array:
        """log p(the `votes` [n, R], the overflow and the gold | each node's class), as [n, K]."""
        classes = self.log_tables.shape[-1]
        table_numbers, overflow = self.annotators, self.overflow
        if self.first is not None:
            # To `Panels`, an annotator with each previous answer is an annotator of its own.
            previous = jnp.where(self.first[:, None], -1, jnp.roll(votes, 1, axis=0))
            table_numbers = self._table_of(table_numbers, previous)
            if overflow is not None:
                overflow_tables = self._table_of(overflow[:, 1], overflow[:, 3])
                overflow = jnp.asarray(overflow).at[:, 1].set(overflow_tables)
        panels = Panels(votes, table_numbers, None if overflow is None else overflow[:, :3])
        log_tables = self.log_tables.reshape(-1, classes, classes)
        total = panels.log_likelihood(log_tables)
        return total if self.gold is None else total + clamping(self.gold, classes)

    def report(self, key: Array, labels: Array) -> Array:
        """A draw of the votes [n, R] on nodes with these `labels` [n]."""
        log_tables = jnp.asarray(self.log_tables)
        if self.first is None:
            votes = jax.random.categorical(key, log_tables[self.annotators, labels[:, None]])
            return jnp.where(self.annotators >= 0, votes, -1)

        def step(previous: Array, node: tuple[Array, ...]) -> tuple[Array, Array]:
            node_key, annotators, label, first = node
            answer_logits = log_tables[annotators, jnp.where(first, -1, previous), label]
            votes = jnp.where(annotators >= 0, jax.random.categorical(node_key, answer_logits), -1)
            return votes, votes

        annotators, first = jnp.asarray(self.annotators), jnp.asarray(self.first)
        nodes = jax.random.split(key, len(labels)), annotators, labels, first
        return lax.scan(step, jnp.zeros(self.annotators.shape[1], int), nodes)[1]

    def _table_of(self, annotators: AnyArray, previous: AnyArray) -> AnyArray:
        """The flat index of an annotator's table after a `previous` answer; -1 gives their last."""
        contexts = self.log_tables.shape[1]
        return annotators * contexts + previous % contexts


class ReportedLabels(CRFLabels):
    """Votes [N, ..., R] on N whole structures, whose true labels are summed out."""

    pytree_data_fields = ("reporters",)

    def __init__(self, unary: Array, table: Array, field: Field, reporters: Reporters) -> None:
        self.reporters = reporters
        super().__init__(unary, table, field, reporters.annotators.shape[1])

    def log_likelihood(self, observed: Array) -> Array:
        evidence = self.reporters.evidence(observed)
        return self.field.log_expectation(self.unary, self.table, evidence)

    def observe(self, key: Array, labels: Array) -> Array:
        return self.reporters.report(key, labels)


class ReportedNodes(Distribution):
    """Votes [n, R] on n nodes, whose true classes have these `logits` [n, K] and are summed out."""

    pytree_data_fields = ("logits", "reporters")

    def __init__(self, logits: Array, reporters: Reporters) -> None:
        self.logits, self.reporters = logits, reporters
        shape = reporters.annotators.shape
        super().__init__(shape[:1], shape[1:], validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=1)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        return constraints.independent(
            constraints.integer_interval(-1, self.logits.shape[1] - 1), 1
        )

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def draw(key: Array) -> Array:
            label_key, vote_key = jax.random.split(key)
            return self.reporters.report(vote_key, jax.random.categorical(label_key, self.logits))

        return over_samples(draw, jax.random.split(key, sample_shape), sample_shape)

    def log_prob(self, value: Array) -> Array:
        if self.logits.shape[1] == 2:  # one predictor, the log-odds, is far cheaper for EP than two
            log_odds = self.logits[:, 1] - self.logits[:, 0]
            log_prior = jnp.stack([log_sigmoid(-log_odds), log_sigmoid(log_odds)], axis=1)
        else:
            log_prior = log_softmax(self.logits)
        evidence = over_samples(self.reporters.evidence, value, value.shape[:-2])
        return logsumexp(log_prior + evidence, axis=-1)
