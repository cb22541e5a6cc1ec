"""The forward-backward algorithm on plain chains, with scaled probabilities in place of logs [1].

The chains lie in the slots of a `Forest`: L rows and B columns, each node below the one before it.
With T = exp(table), a pass upwards gives each node's beliefs from itself and the nodes below it,

    b_i = exp(unary_i) ∘ T b_(i+1) / z_i,    log Z = Σ_i log z_i,

where z_i makes b_i sum to 1. A pass downwards turns them into marginals:

    p(y_(i-1) = l, y_i = k) = r_i(l) T[l, k] b_i(k),    r_i = p(y_(i-1)) / T b_i.

Those are the derivatives of log Z, and take half the time that autodiff of the first pass does.

References:
    [1] Rabiner. A tutorial on hidden Markov models and selected applications in speech
        recognition. Proceedings of the IEEE 77(2), 1989.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

_matmul = partial(jnp.matmul, precision="highest")


@jax.custom_jvp
def log_normalisers(joined: Array, unary: Array, table: Array) -> Array:
    """Each slot's log z [L, B]. Only their sum over a whole chain, log Z, can be differentiated.

    Args:
        joined: [L, B], 1 where a slot continues the chain above it, and otherwise 0.
        unary: [L, K, B], each slot's log-potentials.
        table: [K, K], an edge's log-potentials, with the earlier node's class first.
    """
    return _upwards(joined, unary, table)[0]


@log_normalisers.defjvp
def _log_normalisers_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    """d log Z = E[d unary + d table], with each node's and each edge's term in its own slot."""
    joined, unary, table = primals
    _, unary_change, table_change = tangents
    log_z, beliefs, transfer = _upwards(joined, unary, table)

    def step(above: Array, row: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        belief, is_joined = row
        ratio = jnp.where(is_joined, above / _matmul(transfer, belief), 0)
        marginal = jnp.where(is_joined, belief * _matmul(transfer.T, ratio), belief)
        return marginal, (marginal, ratio)

    marginals, ratios = lax.scan(step, jnp.ones_like(beliefs[0]), (beliefs, joined > 0))[1]
    edges = ratios * jnp.einsum(
        "lk,tkb->tlb", transfer * table_change, beliefs, precision="highest"
    )
    return log_z, jnp.sum(marginals * unary_change + edges, axis=1)


def _upwards(joined: Array, unary: Array, table: Array) -> tuple[Array, Array, Array]:
    """The pass from each chain's end to its start.

    Returns:
        log z [L, B], the beliefs b [L, K, B], and T [K, K] divided by its largest element.
    """
    # The largest terms are taken out before exp, so nothing overflows, and put back in log z.
    max_unary, max_edge = lax.stop_gradient((unary.max(axis=1), table.max()))
    weights, transfer = jnp.exp(unary - max_unary[:, None]), jnp.exp(table - max_edge)

    def step(incoming: Array, row: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        weight, is_joined = row
        z = jnp.sum(weight * incoming, axis=0)
        belief = weight * incoming / z
        return jnp.where(is_joined, _matmul(transfer, belief), 1), (belief, z)

    start = jnp.ones(unary.shape[1:], jnp.result_type(weights, transfer))
    beliefs, z = lax.scan(step, start, (weights, joined > 0), reverse=True)[1]
    return jnp.log(z) + max_unary + joined * max_edge, beliefs, transfer
