"""Textbook TRW in vectorised NumPy: the baseline for speed, and an independent check.

`ambigp.inference.trw` gives the updates and their source. Here all messages are renewed at once,
undamped, in logs, with edge probability ½. The class axis comes first, arithmetic is in the
unaries' precision, and a Potts table costs O(K) per message.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating]


def numpy_trw(
    unary: Floats,
    table: Floats,
    horizontal: Floats,
    vertical: Floats,
    *,
    tol: float = 1e-3,
    max_iterations: int = 1000,
) -> tuple[Floats, int]:
    """The marginals [H, W, K] of a grid with moderate edges, and the iterations that they took.

    The arguments are the fields of a `GridCRF`. It stops once no logit moves by more than `tol`.
    """
    theta = np.ascontiguousarray(np.moveaxis(unary, -1, 0))
    table = (2 * (table - table.min())).astype(theta.dtype)
    head, tail, every = slice(None, -1), slice(1, None), slice(None)
    left, right = (every, every, head), (every, every, tail)
    upper, lower = (every, head, every), (every, tail, every)
    # Each direction's senders, receivers and edges; directions 2i and 2i + 1 are opposite.
    directions = (
        (left, right, _edge(table, horizontal)),
        (right, left, _edge(table.T, horizontal)),
        (upper, lower, _edge(table, vertical)),
        (lower, upper, _edge(table.T, vertical)),
    )
    messages, renewed = np.zeros((2, 4, *theta.shape), theta.dtype)
    belief, change, iterations = theta, np.inf, 0
    while change > tol and iterations < max_iterations:
        for i, (senders, receivers, cross) in enumerate(directions):
            cavity = belief[senders] - messages[i ^ 1][senders]
            np.log(cross(_softmax(cavity)), out=renewed[i][receivers])
        messages, renewed = renewed, messages
        previous, belief = belief, theta + messages.sum(axis=0) / 2
        change, iterations = np.abs(belief - previous).max(), iterations + 1
    return np.moveaxis(_softmax(belief), 0, -1), iterations


def _edge(table: Floats, strengths: Floats) -> Callable[[Floats], Floats]:
    """The map from senders' probabilities [K, h, w] to their messages."""
    strengths = strengths.astype(table.dtype)
    if np.array_equal(table, table[0, 0] * np.eye(len(table))):
        gain = np.expm1(table[0, 0] * strengths)
        return lambda p: 1 + gain * p
    if np.all(strengths == 1):
        return lambda p: np.tensordot(np.exp(table.T), p, axes=1)
    potentials = np.exp(table[..., None, None] * strengths)
    return lambda p: np.einsum("abhw,ahw->bhw", potentials, p)


def _softmax(logits: Floats) -> Floats:
    weights: Floats = logits - logits.max(axis=0)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=0)
    return weights
