"""A conditional random field as a NumPyro distribution over whole structures."""

import math
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from ambigp.models.crf.fields import Field


class CRFLabels(Distribution):
    """The labels of N structures under a CRF, in which a node labelled -1 is summed out.

    A subclass that observes the labels indirectly replaces `log_likelihood` and `observe`.

    Args:
        unary: [n, K], the log-potentials of all the structures' nodes.
        table: [K, K], the log-potentials of an edge.
        field: The structures' graphs.
        *more_axes: The shape of what is observed at one node, if that is not a single label.
    """

    arg_constraints: ClassVar = {"unary": constraints.real_matrix, "table": constraints.real_matrix}
    pytree_data_fields = ("field",)

    def __init__(self, unary: Array, table: Array, field: Field, *more_axes: int) -> None:
        self.unary, self.table, self.field = unary, table, field
        super().__init__(field.shape[:1], (*field.shape[1:], *more_axes), validate_args=False)

    @constraints.dependent_property(is_discrete=True)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        label = constraints.integer_interval(-1, len(self.table) - 1)
        return constraints.independent(label, self.event_dim)

    def log_likelihood(self, observed: Array) -> Array:
        """Each structure's log probability [N] of what is `observed` [n, ...] at the nodes."""
        return self.field.log_likelihood(self.unary, self.table, observed)

    def observe(self, key: Array, labels: Array) -> Array:
        """A draw of what is observed at nodes with these `labels` [n]."""
        return labels

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def draw(key: Array) -> Array:
            label_key, observation_key = jax.random.split(key)
            labels = self.field.sample(label_key, self.unary, self.table)
            return self.field.by_structure(self.observe(observation_key, labels))

        return over_samples(draw, jax.random.split(key, sample_shape), sample_shape)

    def log_prob(self, value: Array) -> Array:
        def of_one_sample(observed: Array) -> Array:
            return self.log_likelihood(self.field.by_node(observed))

        sample_shape = value.shape[: max(value.ndim - 1 - self.event_dim, 0)]
        value = jnp.broadcast_to(value, self.shape(sample_shape))
        return over_samples(of_one_sample, value, sample_shape)


def over_samples(
    function: Callable[[Array], Array], values: Array, shape: tuple[int, ...]
) -> Array:
    """`function` of each element along the leading axes of `values`, which have that `shape`."""
    if not shape:
        return function(values)
    results = jax.vmap(function)(values.reshape(math.prod(shape), *values.shape[len(shape) :]))
    return results.reshape(shape + results.shape[1:])
