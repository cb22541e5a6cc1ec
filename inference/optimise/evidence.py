"""Type-II maximum likelihood: the hyperparameters at which the evidence is highest.

Each evaluation of the evidence is itself an iteration (EP's sweeps, or the climb to a mode). It
starts from the state in which the best evaluation so far ended, and it may fail. The type S is that
state's.

The search runs on unconstrained values, called `free` throughout inference: for a positive
hyperparameter, its logarithm.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ambigp.inference.optimise.lbfgs import Point, Vector, ascend
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.vectors import Values, ravel, unravel

_LONGEST_MOVE = 3.0  # how far a logarithm may move in one step
_FREE_RANGE = 12.0  # how far a logarithm may go from its start before it meets a gentle barrier
MANY_HYPERPARAMETERS = 20  # with so many, one step's gain says little about the next
_STEEP = 0.5  # in nats per unit: a search that is blocked on such a slope has not converged

CANNOT_START = "the hyperparameters were not learned, as inference fails at their start"
OUT_OF_STEPS = "the evidence was still rising when the steps ran out; raise max_steps"
BLOCKED = (
    "the evidence was still rising where inference began to fail; fix a hyperparameter, "
    "or give it a prior"
)

type Stage = Literal["whole", "costly", "coarse", "rough", "polish"]
"""The kind of a search, which sets when it stops; see `_stopping_rule`.

The ordinary one is "whole". It is called "costly" if its evaluations are slow, and "coarse" if they
are inexact. A problem with very many items has a "rough" search on a subset of them, and then a
"polish" on all.
"""


class Evaluation[S](NamedTuple):
    """The log evidence plus the log prior, its gradient, and the inner iteration's last state."""

    value: float
    gradient: Values
    state: S


type Evaluate[S] = Callable[[Values, S], Evaluation[S] | None]
"""Takes unconstrained hyperparameters and a state to start from. Gives None where it fails."""


class Optimum[S](NamedTuple):
    """Where a search ended.

    Attributes:
        free: The unconstrained hyperparameters.
        state: The state of the inner iteration at those hyperparameters.
        steps: The number of evaluations that were made.
        failures: In plain words, each way in which the search did not converge.
        value: The log evidence plus the log prior; -inf if it was not evaluated.
    """

    free: Values
    state: S
    steps: int
    failures: tuple[str, ...]
    value: float = -np.inf


def maximise[S](
    evaluate: Evaluate[S],
    start: Values,
    state: S,
    *,
    items: int,
    logarithms: Collection[str],
    max_steps: int,
    stage: Stage = "whole",
    units: Mapping[str, float] | None = None,
) -> Optimum[S]:
    """Climb the evidence by L-BFGS, until it stops rising.

    Args:
        evaluate: Computes the evidence and its gradient.
        start: The first unconstrained values.
        state: The inner iteration's first state.
        items: The number of observations, which sets what counts as a gain.
        logarithms: The sites whose values are logarithms, or the like, and must not move far.
        max_steps: The most evaluations.
        stage: The kind of search, which sets the stopping rule.
        units: The size of a natural step, for the sites where that is not 1.
    """
    if not start:
        return Optimum(start, state, 0, ())
    tolerance, window, max_gradient = _stopping_rule(stage, items, len(ravel(start)))
    with progress.fitting() as advance:
        unit = _step_units(start, items, stage)
        is_logarithm = _by_element(start, {name: name in logarithms for name in start})
        limits = np.where(is_logarithm, _LONGEST_MOVE / unit, np.inf)
        unit *= _by_element(start, dict.fromkeys(start, 1.0) | dict(units or {}))
        search = _Search(evaluate, start, unit, is_logarithm, max_steps, advance)
        best = search(np.zeros_like(unit), state)
        if best is None:
            return Optimum(start, state, search.steps, (CANNOT_START,))
        values = [best.value]
        converged = _steepest(best) <= tolerance
        points = ascend(search, best, limits)
        while not converged and (higher := next(points, None)) is not None:
            best = higher
            values.append(best.value)
            gains_little = (
                len(values) > window and values[-1] - values[-1 - window] < window * tolerance
            )
            # A step that was cut short by a failure gains little even on a steep slope.
            flattened = (
                gains_little and _steepest(best) <= max_gradient and not search.last_step_failed
            )
            converged = _steepest(best) <= tolerance or flattened
            search.last_step_failed = False
    failures: tuple[str, ...] = ()
    if not converged and search.steps >= max_steps:
        failures = (OUT_OF_STEPS,)
    elif not converged and search.last_step_failed and _steepest(best) > max(_STEEP, tolerance):
        failures = (BLOCKED,)
    return Optimum(search.values(best.x), best.state, search.steps, failures, best.value)


def _stopping_rule(stage: Stage, items: int, size: int) -> tuple[float, int, float]:
    """A tolerance, a window and a largest gradient, for a search over `size` hyperparameters.

    The search has converged once its mean gain over the window's steps is under the tolerance, and
    no element of the gradient exceeds that largest one; or once none exceeds the tolerance itself.
    The tolerance, in nats, depends on the stage:

    - "whole": 1e-5 for each item and hyperparameter.
    - "rough": 1e-3 for each hyperparameter, since many of them would overfit a subset.
    - "polish": 1e-4 an item, in one step, since it starts near the optimum and steps are costly.
    - "costly": 1e-4 an item, in one step, if the gradient shows that the optimum is near.
    - "coarse": 5e-4 an item, since the variational bound is itself known to 5e-5 an item.

    With `MANY_HYPERPARAMETERS`, "costly" and "coarse" searches stop as a "whole" one does.
    """
    if stage == "coarse" and size < MANY_HYPERPARAMETERS:
        return max(1e-2, 5e-4 * items), 2, math.inf
    if stage == "polish":
        return max(1e-3, 1e-4 * (items + size)), 1, math.inf
    if stage == "costly" and size < MANY_HYPERPARAMETERS:
        return 1e-4 * items, 1, 2e-3 * items
    tolerance = max(1e-3 * (size if stage == "rough" else 1), 1e-5 * (items + size))
    window = 3 if size < MANY_HYPERPARAMETERS else 8
    return tolerance, window, math.inf


def _is_finite[S](evaluation: Evaluation[S]) -> bool:
    return bool(np.isfinite([evaluation.value, *ravel(evaluation.gradient)]).all())


def _steepest[S](point: Point[S]) -> float:
    """The largest absolute element of the gradient at a point."""
    return float(np.max(np.abs(point.gradient)))


def _by_element(template: Values, by_site: Mapping[str, float]) -> Vector:
    """A number for each site, repeated over its elements and flattened as `template` is."""
    return ravel({name: np.full(np.shape(template[name]), by_site[name]) for name in template})


def _step_units(start: Values, items: int, stage: Stage) -> Vector:
    """How far each flat hyperparameter moves in a step of length 1, which is L-BFGS's first.

    The elements of a large site share the items' information, so each may move further than a
    scalar does. A "polish" begins near the optimum, and takes shorter steps.
    """
    by_site = {
        name: math.sqrt((10 + items) / (10 + items / max(np.size(value), 1)))
        for name, value in start.items()
    }
    return _by_element(start, by_site) * (0.25 if stage == "polish" else 1.0)


@dataclass
class _Search[S]:
    """The evidence as L-BFGS sees it: a function of one vector x, in units that suit each site.

    The flat unconstrained hyperparameters are `start + unit * x`, so a search starts at x = 0.
    `is_logarithm` is 1 for the elements that must stay within `_FREE_RANGE`, and else 0. Calls are
    counted in `steps`, and give None once `max_steps` are spent.
    """

    evaluate: Evaluate[S]
    start: Values
    unit: Vector
    is_logarithm: Vector
    max_steps: int
    advance: progress.Advance
    steps: int = 0
    last_step_failed: bool = False

    def values(self, x: Vector) -> Values:
        """The unconstrained hyperparameters at x."""
        return unravel(ravel(self.start) + self.unit * x, self.start)

    def __call__(self, x: Vector, state: S) -> Point[S] | None:
        if self.steps >= self.max_steps:
            return None
        self.steps += 1
        evaluation = self.evaluate(self.values(x), state)
        self.advance(1, "")
        if evaluation is None or not _is_finite(evaluation):
            self.last_step_failed = True
            return None
        # Logarithms pay a quadratic penalty for going beyond their free range.
        distance = self.is_logarithm * self.unit * x
        beyond = distance - np.clip(distance, -_FREE_RANGE, _FREE_RANGE)
        value = evaluation.value - beyond @ beyond / 2
        gradient = ravel(evaluation.gradient) - beyond
        return Point(x, float(value), self.unit * gradient, evaluation.state)
