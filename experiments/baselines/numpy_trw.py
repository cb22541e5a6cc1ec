"""Textbook TRW in vectorised NumPy: the baseline for speed, and an independent check.

`ambigp.inference.trw` gives the updates and their source. Here all messages are renewed at once,
undamped, in logs, with edge probability ½. The class axis comes first, arithmetic is in the
unaries' precision, and a Potts table costs O(K) per message.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


def numpy_trw(
    unary: NDArray[np.floating],
    table: NDArray[np.floating],
    horizontal: NDArray[np.floating],
    vertical: NDArray[np.floating],
    *,
    tol: float = 1e-3,
    max_iterations: int = 1000,
) -> tuple[NDArray[np.floating], int]:
    """The marginals [H, W, K] of a grid CRF, and the number of iterations that they took.

    The first four arguments are the fields of a `GridCRF`. The edges' potentials are exponentiated,
    so they must be moderate.

    Args:
        unary: Each pixel's log-potentials [H, W, K].
        table: The log-potentials [K, K] of an edge of strength 1.
        horizontal: The strengths [H, W - 1] of the edges within rows.
        vertical: The strengths [H - 1, W] of the edges within columns.
        tol: It stops once no logit moves by more than this in an iteration.
        max_iterations: It stops after so many in any case.
    """
    theta = np.ascontiguousarray(np.moveaxis(unary, -1, 0))
    table = (2 * (table - table.min())).astype(theta.dtype)  # over the edge probability, ½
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
        for i, (senders, receivers, send) in enumerate(directions):
            opposite = i ^ 1
            cavity = belief[senders] - messages[opposite][senders]
            np.log(send(_softmax(cavity)), out=renewed[i][receivers])
        messages, renewed = renewed, messages
        previous, belief = belief, theta + messages.sum(axis=0) / 2
        change, iterations = np.abs(belief - previous).max(), iterations + 1
    return np.moveaxis(_softmax(belief), 0, -1), iterations


def _edge(
    table: NDArray[np.floating], strengths: NDArray[np.floating]
) -> Callable[[NDArray[np.floating]], NDArray[np.floating]]:
    """The function from senders' probabilities [K, h, w] to their messages, not in logs.

    The message is m(b) = Σ_a p(a) exp(strength · table[a, b]). A Potts table, and strengths that
    are all 1, each have a cheaper form.
    """
    strengths = strengths.astype(table.dtype)
    if np.array_equal(table, table[0, 0] * np.eye(len(table))):
        gain = np.expm1(table[0, 0] * strengths)
        return lambda p: 1 + gain * p
    if np.all(strengths == 1):
        return lambda p: np.tensordot(np.exp(table.T), p, axes=1)
    potentials = np.exp(table[..., None, None] * strengths)
    return lambda p: np.einsum("abhw,ahw->bhw", potentials, p)


def _softmax(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    """The softmax over the first axis, with only one new array of the full size."""
    weights: NDArray[np.floating] = logits - logits.max(axis=0)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=0)
    return weights
