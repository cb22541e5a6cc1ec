"""Type-II maximum likelihood: L-BFGS on an evidence that is itself the result of an iteration."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from ambigp.inference.runtime import progress
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem

_LONGEST_MOVE = 3.0  # in any one logarithm, from the best point so far
_POLISH_STRIDE = 0.25  # L-BFGS's first step has unit length, too long from so near the optimum
_STEEP = 0.5  # nats a stride: a search that is blocked on such a slope has not converged
_FREE_RANGE = 12.0  # from the start; a logarithm that goes further meets a gentle barrier

type Stage = Literal["whole", "rough", "polish"]


class Evaluation[S](NamedTuple):
    """The objective, its gradient, and the inner iteration's state, to start the next from."""

    value: float
    gradient: Values
    state: S


class Optimum[S](NamedTuple):
    free: Values
    state: S
    steps: int
    failures: tuple[str, ...]


def maximise[S](
    evaluate: Callable[[Values, S], Evaluation[S] | None],
    start: Values,
    state: S,
    problem: Problem,
    *,
    max_steps: int,
    stage: Stage = "whole",
) -> Optimum[S]:
    """Maximise a log evidence over unconstrained hyperparameters.

    The search ends once several steps in a row gain less than 1e-5 nats a step for each item
    and hyperparameter, or 1e-3 nats a step if that is more.

    Args:
        evaluate: Gives None where the inner iteration fails; the search backs away from there.
        start: The first point.
        state: The inner iteration's first state.
        problem: Gives the number of items, and the sites that must not move far in one step.
        max_steps: The most evaluations.
        stage: A "rough" search has a subset of the items, to which many hyperparameters would
            overfit, so a step must gain 1e-3 nats for each. A "polish" starts from its result, and
            ends at the first step that gains less than 1e-4 nats an item.
    """
    if not start:
        return Optimum(start, state, 0, ())
    origin, polish = ravel(start), stage == "polish"
    tolerance = max(1e-3, (1e-4 if polish else 1e-5) * (problem.items + origin.size))
    tolerance = max(tolerance, 1e-3 * origin.size) if stage == "rough" else tolerance
    window = 1 if polish else 3 if origin.size < 20 else 8
    positive = ravel({k: np.full(np.shape(v), k in problem.constrained) for k, v in start.items()})
    stride = ravel({k: _stride(np.shape(v), problem.items) for k, v in start.items()})
    stride *= _POLISH_STRIDE if polish else 1.0
    best: Any = -np.inf
    best_x, slope = origin, np.zeros_like(origin)
    steps, history, blocked = 0, [best], False

    def loss(x: NDArray[np.float64]) -> tuple[Any, NDArray[np.float64]]:
        nonlocal best, best_x, slope, state, steps, blocked
        if best > -np.inf and np.array_equal(x, best_x):
            return -best, -slope
        found = None
        if steps < max_steps and np.max(np.abs(x - best_x) * positive) <= _LONGEST_MOVE:
            steps += 1
            found = evaluate(unravel(x, start), state)
            blocked |= found is None
        if found is None or not np.isfinite([found.value, *ravel(found.gradient)]).all():
            # A mirror image of the slope at the best point makes the line search halve its step.
            return -max(best, -1e30) + 0.1 * abs(slope @ (x - best_x)), slope
        beyond = positive * (x - origin - np.clip(x - origin, -_FREE_RANGE, _FREE_RANGE))
        value, gradient = found.value - beyond @ beyond / 2, ravel(found.gradient) - beyond
        if value > best:
            best, best_x, slope, state = value, x.copy(), gradient, found.state
        history[0] = max(history[0], value) if steps == 1 else history[0]
        advance(1, f"log evidence {best:.2f}")
        return -value, -gradient

    def scaled_loss(z: NDArray[np.float64], centre: NDArray[np.float64]) -> tuple[Any, Any]:
        value, gradient = loss(centre + stride * z)
        return value, stride * gradient

    def stop_when_level(_: Any) -> None:
        history.append(best)
        if len(history) > window and best - history[-1 - window] < window * tolerance:
            history.append(np.inf)
            raise StopIteration

    with progress.task("Learning hyperparameters") as advance:
        while steps < max_steps:  # a line search that fails is tried again without its memory
            before, history, blocked = best, [best], False
            options = {"maxiter": max_steps, "maxcor": 20, "maxls": 12, "gtol": tolerance}
            outcome = minimize(
                scaled_loss,
                np.zeros_like(origin),
                args=(best_x,),
                jac=True,
                method="L-BFGS-B",
                callback=stop_when_level,
                options=options,
            )
            steepest = np.max(np.abs(stride * slope))
            level = np.inf in history or steepest <= tolerance
            if level or best - before < window * tolerance or outcome.nfev == 1:
                break
    failures: tuple[str, ...] = ()
    if best == -np.inf:
        failures = ("the hyperparameters were not learned, as inference fails at their start",)
    elif steps >= max_steps:
        failures = ("the evidence was still rising when the steps ran out; raise max_steps",)
    elif blocked and not level and steepest > max(_STEEP, tolerance):
        failures = (
            "the evidence was still rising where inference began to fail; fix a hyperparameter, "
            "or give it a prior",
        )
    return Optimum(unravel(best_x, start), state, steps, failures)


def _stride(shape: tuple[int, ...], items: int) -> NDArray[np.float64]:
    """A site's unit of length. The elements of a large site share the items' information."""
    return np.full(shape, np.sqrt((10 + items) / (10 + items / max(math.prod(shape), 1))))
