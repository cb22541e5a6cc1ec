"""A conditional random field as a NumPyro distribution over whole structures."""

import math
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from ambigp.models.crf.fields import Field


class Labels(Distribution):
    """The labels of N structures, in which a node labelled -1 is summed out.

    Args:
        unary: [n, K], for all their nodes.
        table: [K, K].
        field: The structures.
    """

    arg_constraints: ClassVar = {"unary": constraints.real_matrix, "table": constraints.real_matrix}
    pytree_data_fields = ("field",)

    def __init__(self, unary: Array, table: Array, field: Field, *more_axes: int) -> None:
        self.unary, self.table, self.field = unary, table, field
        super().__init__(field.shape[:1], (*field.shape[1:], *more_axes), validate_args=False)

    @constraints.dependent_property(is_discrete=True)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        each = constraints.integer_interval(-1, len(self.table) - 1)
        return constraints.independent(each, self.event_dim)

    def log_likelihood(self, observed: Array) -> Array:
        """Each structure's log probability [N] of what is `observed` [n, ...] at the nodes."""
        return self.field.log_likelihood(self.unary, self.table, observed)

    def observe(self, key: Array, labels: Array) -> Array:
        """A draw of what is observed at nodes with these `labels` [n]."""
        return labels

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def one(key: Array) -> Array:
            label_key, observation_key = jax.random.split(key)
            labels = self.field.sample(label_key, self.unary, self.table)
            return self.field.by_structure(self.observe(observation_key, labels))

        return over_samples(one, jax.random.split(key, sample_shape), sample_shape)

    def log_prob(self, value: Array) -> Array:
        def one(observed: Array) -> Array:
            return self.log_likelihood(self.field.by_node(observed))

        samples = value.shape[: max(value.ndim - 1 - self.event_dim, 0)]
        value = jnp.broadcast_to(value, self.shape(samples))
        return over_samples(one, value, samples)


def over_samples(
    function: Callable[[Array], Array], values: Array, shape: tuple[int, ...]
) -> Array:
    """`function` of each element along the leading axes of `values`, which have that `shape`."""
    if not shape:
        return function(values)
    found = jax.vmap(function)(values.reshape(math.prod(shape), *values.shape[len(shape) :]))
    return found.reshape(shape + found.shape[1:])
