"""How a message crosses an edge in tree-reweighted belief propagation.

The "general" rule works in logs and is right for any finite potentials. The others work on
the probabilities themselves, with no exponential or logarithm per message. They allow unaries of
any size, but need edges weak enough for the products to stay inside float32's range:

- "potts": the table is a constant plus a non-negative multiple of the identity;
- "uniform": any table, and all the edges that are present have one strength;
- "tabulated": any table and strengths, at the price of a K×K matrix in memory per message.

Arrays here hold n pixels, class first, as [K, n], so that every loop vectorises over pixels.
"""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.models.crf.grid import GridCRF

type Rule = Literal["general", "potts", "uniform", "tabulated"]

# While an edge's log-potentials span at most this, no product of messages, nor its derivative,
# leaves float32's exp(±87).
MAX_LINEAR_EDGE = 10.0
MAX_LINEAR_EDGE_OF_VOLUME = 6.0
MAX_TABULATED_ENTRIES = 2**26


class Domain(NamedTuple):
    """Arithmetic on positive numbers, stored either as they are or as their logs."""

    one: float
    times: Callable[[Array, Array], Array]
    reciprocal: Callable[[Array], Array]
    sqrt: Callable[[Array], Array]
    from_log: Callable[[Array], Array]
    to_log: Callable[[Array], Array]
    normalise: Callable[[Array], Array]
    change: Callable[[Array, Array], Array]  # of the logarithm, to first order


LINEAR = Domain(
    one=1.0,
    times=operator.mul,
    reciprocal=lambda x: 1 / x,
    sqrt=jnp.sqrt,
    from_log=jnp.exp,
    to_log=jnp.log,
    normalise=lambda x: x / _sum(x),
    change=lambda new, old: jnp.abs(new / old - 1),
)
LOG = Domain(
    one=0.0,
    times=operator.add,
    reciprocal=operator.neg,
    sqrt=lambda x: x / 2,
    from_log=jnp.asarray,
    to_log=jnp.asarray,
    normalise=lambda x: jax.nn.softmax(x, axis=0),
    change=lambda new, old: jnp.abs(new - old),
)
DOMAINS: dict[Rule, Domain] = {
    "general": LOG,
    "potts": LINEAR,
    "uniform": LINEAR,
    "tabulated": LINEAR,
}


class Edges(NamedTuple):
    """n edges in the form that a rule needs: weights [n] and a table, sender's class first."""

    weights: Array
    table: Array


def fastest_rule(crf: GridCRF) -> Rule:
    """The fastest rule that is right for one grid, whose arrays must not be tracers."""
    table = np.asarray(crf.table)
    table = table - table.min()
    strengths = np.asarray(crf.horizontal), np.asarray(crf.vertical)
    strongest = max(s.max(initial=0) for s in strengths)
    if strongest * table.max() > MAX_LINEAR_EDGE:
        return "general"
    if np.array_equal(table, table[0, 0] * np.eye(len(table))):
        return "potts"
    if all(np.all((s == 0) | (s == strongest)) for s in strengths):
        return "uniform"
    return "tabulated" if 4 * crf.unary.size * len(table) <= MAX_TABULATED_ENTRIES else "general"


def prepare(rule: Rule, strengths: Array, table: Array) -> Edges:
    """Edges whose log-potentials are strengths [n] × table [K, K], up to a constant each."""
    table = table - jax.lax.stop_gradient(table.min())
    match rule:
        case "potts":
            return Edges(jnp.expm1(strengths * (table[0, 0] - table[0, -1])), table)
        case "uniform":
            return Edges((strengths > 0).astype(table.dtype), jnp.expm1(strengths.max() * table))
        case "tabulated":
            return Edges(strengths, jnp.exp(table[..., None] * strengths))
        case "general":
            return Edges(strengths, table)


def send(rule: Rule, belief: Array, back: Array, edges: Edges) -> Array:
    """Messages [K, n] proportional to Σ_a cavity[a] potential[a, b]; one where no edge is.

    The cavity, `belief` × `back`, is the sender's belief without the receiver's message. Beliefs
    and messages are logarithms under the "general" rule, and plain numbers under the others.

    Args:
        rule: How the sum is computed.
        belief: [K, n] the senders' beliefs.
        back: [K, n] the reciprocals of the messages that came the other way.
        edges: From `prepare`, under the same rule.
    """
    (weights, table), cavity = edges, DOMAINS[rule].times(belief, back)
    match rule:
        case "potts":  # written so that XLA never stores the cavity
            return 1 + weights / _sum(map(operator.mul, belief, back)) * belief * back
        case "uniform":
            return 1 + jnp.matmul(table.T, cavity, precision="highest") * (weights / _sum(cavity))
        case "tabulated":
            return _sum(map(operator.mul, cavity, table)) / _sum(cavity)
        case "general":
            cavity = cavity - cavity.max(axis=0)
            terms = [x + row[:, None] * weights for x, row in zip(cavity, table, strict=True)]
            largest = jax.lax.stop_gradient(reduce(jnp.maximum, terms))
            message = largest + jnp.log(_sum(jnp.exp(term - largest) for term in terms))
            return message - message.min(axis=0)


def _sum(terms: Iterable[Array]) -> Array:
    """A sum written out term by term, which XLA fuses with its neighbours, unlike a reduction."""
    return reduce(operator.add, terms)
