"""Exact message passing along all the rows of a grid, as if it had no vertical edges.

This is the forward-backward algorithm, in logs. The message into pixel j + 1 from its left is

    m_(j+1)(l) = log Σ_k exp(unary[j, k] + m_j(k) + strength[j] · table[k, l]),

and the messages from the right are those of the mirrored row.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp


def log_partition(unary: Array, table: Array, strengths: Array) -> Array:
    """The sum of log Z over rows with unaries [H, W, K] and edge strengths [H, W - 1]."""
    return _forward(unary, table, strengths)[1].sum()


def log_field(unary: Array, table: Array, strengths: Array) -> Array:
    """What the rest of its row adds to each pixel's logits, as [H, W, K]."""
    forward, _ = _forward(unary, table, strengths)
    backward, _ = _forward(unary[:, ::-1], table.T, strengths[:, ::-1])
    return forward + backward[:, ::-1]


def _forward(unary: Array, table: Array, strengths: Array) -> tuple[Array, Array]:
    """The log-messages [H, W, K] from the left, and the log-normalisers [W, H]."""

    def step(incoming: Array, column: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        unary, strengths = column
        joint = unary + incoming
        log_normaliser = logsumexp(joint, axis=0)
        outgoing = logsumexp(
            (joint - log_normaliser)[:, None] + strengths * table[..., None], axis=0
        )
        return outgoing, (incoming, log_normaliser)

    columns = unary.transpose(1, 2, 0), jnp.pad(strengths, ((0, 0), (0, 1))).T
    history: tuple[Array, Array] = jax.lax.scan(step, jnp.zeros_like(columns[0][0]), columns)[1]
    messages, log_normalisers = history
    return messages.transpose(2, 0, 1), log_normalisers
