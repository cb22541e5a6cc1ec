"""Tree-reweighted belief propagation (TRW) on a grid, with its bound on log Z and its gradients.

`ambigp.inference.trw` gives the updates. Since log Z is convex in the log-potentials θ,

    log Z(θ) ≤ ½ log Z(θ_rows) + ½ log Z(θ_columns)    whenever ½ θ_rows + ½ θ_columns = θ,

and the messages find the split for which that is tightest. When the rows or the columns have no
edges, as in a chain or a chain padded into a larger array, the other forest has probability 1 and
the result is exact. Differentiating through a fixed number of iterations follows [1].

These functions take one grid and compose with `jax.jit` and `jax.vmap`. To predict on NumPy
arrays of many sizes, use `ambigp.inference.trw.prediction`.

References:
    [1] Domke. Learning graphical model parameters with approximate marginal inference. IEEE TPAMI
        35(10), 2013.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ambigp.inference.trw import chains, checkerboard
from ambigp.inference.trw.checkerboard import Board, MessageState
from ambigp.inference.trw.layout import flat_size, flatten, unflatten
from ambigp.inference.trw.messages import DOMAINS, Rule
from ambigp.models.crf.grid import GridCRF


class TRWResult(NamedTuple):
    """The marginals of a grid under TRW, its bound on log Z, and how the iterations ended.

    Attributes:
        log_marginals: [H, W, K], normalised.
        bound: An upper bound on log Z. It holds after any number of iterations, and is tightest
            at convergence, where its gradient in the unaries is the marginals.
        converged: Whether the residual is within the tolerance.
        residual: The largest change of a logit in the last iteration, at every other pixel.
        iterations: How many were run; none for chains.
    """

    log_marginals: Array
    bound: Array
    converged: Array
    residual: Array
    iterations: Array

    @property
    def marginals(self) -> Array:
        """Each pixel's class probabilities [H, W, K]."""
        return jnp.exp(self.log_marginals)


@partial(jax.jit, static_argnames="rule")
def trw(
    crf: GridCRF, *, tol: float = 1e-3, max_iterations: int = 500, rule: Rule = "general"
) -> TRWResult:
    """Iterate until the residual is within `tol`; the result says whether that happened.

    Args:
        crf: The grid's log-potentials.
        tol: The largest change of a logit in one iteration that counts as converged.
        max_iterations: It stops after so many in any case.
        rule: How messages are computed. The default is right for any finite potentials.
            `ambigp.inference.trw.messages` describes the faster ones, and `fastest_rule` picks one.

    Example:
        The first pixel favours class 1, and the edges pass that on to its undecided neighbours.

        >>> unary = jnp.zeros((2, 2, 2)).at[0, 0, 1].set(2.0)
        >>> result = trw(GridCRF.uniform(unary, table=jnp.eye(2)))
        >>> bool(result.converged), bool((result.marginals[..., 1] > 0.5).all())
        (True, True)
    """
    solve = partial(checkerboard.converge, rule, tol=tol, max_iterations=max_iterations)
    return _run(crf, rule, solve, tol)


@partial(jax.jit, static_argnames=("iterations", "rule"))
def truncated_trw(
    crf: GridCRF, iterations: int, *, tol: float = 1e-3, rule: Rule = "general"
) -> TRWResult:
    """Run a fixed number of iterations, in a form that reverse-mode autodiff can go through.

    Args:
        crf: The grid's log-potentials.
        iterations: How many to run.
        tol: It only decides whether the result counts as `converged`.
        rule: As for `trw`. Under "potts" and "uniform", gradients in the table and the strengths
            are right only along the directions in which that rule stays valid.
    """

    def solve(board: Board, state: MessageState) -> MessageState:
        step = jax.checkpoint(partial(checkerboard.step, rule, board))
        return jax.lax.scan(lambda state, _: (step(state), None), state, length=iterations)[0]

    return _run(crf, rule, solve, tol)


def _run(
    crf: GridCRF, rule: Rule, solve: Callable[[Board, MessageState], MessageState], tol: float
) -> TRWResult:
    """Solve a forest exactly, and any other grid by the iterations of `solve`."""
    if rule not in DOMAINS:
        raise ValueError(f"unknown rule {rule!r}; choose from {', '.join(DOMAINS)}")
    dtype = jnp.result_type(float, *crf)
    crf = GridCRF(*(x.astype(dtype) for x in crf))
    peak = jax.lax.stop_gradient(crf.unary.max(axis=-1, keepdims=True))
    crf = crf._replace(unary=crf.unary - peak)
    height, width, _ = crf.unary.shape

    def exactly() -> tuple[Array, Array, Array, Array]:
        rows = chains.log_field(crf.unary, crf.table, crf.horizontal)
        columns = chains.log_field(crf.unary.swapaxes(0, 1), crf.table, crf.vertical.T)
        field = rows + columns.swapaxes(0, 1)
        return field, jnp.zeros_like(field), jnp.zeros((), dtype), jnp.zeros((), int)

    def iteratively() -> tuple[Array, Array, Array, Array]:
        board, state = checkerboard.start(rule, flatten(crf, flat_size(height, width)))
        state = solve(board, state)
        field = unflatten(checkerboard.log_field(rule, board, state), height, width)
        tilt = unflatten(checkerboard.log_tilt(rule, board, state), height, width)
        return field, -tilt if height < width else tilt, state.residual, state.iterations

    is_forest = ~(crf.horizontal.any() & crf.vertical.any())
    field, shift, residual, iterations = jax.lax.cond(is_forest, exactly, iteratively)
    log_marginals = jax.nn.log_softmax(crf.unary + field)
    bound = peak.sum() + _bound(crf, shift, is_forest)
    converged = (residual <= tol) & ~jnp.isnan(log_marginals).any()
    return TRWResult(log_marginals, bound, converged, residual, iterations)


def _bound(crf: GridCRF, shift: Array, is_forest: Array) -> Array:
    """Split the potentials between the two forests, and average their log Z.

    The rows get the unaries plus `shift` [H, W, K], and the columns the unaries minus it. Since
    log Z is convex, any shift gives an upper bound.
    """
    table = jnp.where(is_forest, crf.table, 2 * crf.table)
    rows = chains.log_partition(crf.unary + shift, table, crf.horizontal)
    columns = chains.log_partition((crf.unary - shift).swapaxes(0, 1), table, crf.vertical.T)
    exact = jnp.where(crf.horizontal.any(), rows, columns)
    return jnp.where(is_forest, exact, (rows + columns) / 2)
