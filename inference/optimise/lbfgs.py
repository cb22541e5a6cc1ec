"""L-BFGS ascent on a function that cannot be evaluated everywhere.

SciPy's L-BFGS has no way to hear that a trial point failed, and ours fail wherever an inner
iteration does not converge. Here a failure counts as a step that went too far.

The direction is from the two-loop recursion, Algorithm 7.4 of Nocedal and Wright, *Numerical
Optimization* (2006). The step length t along it meets their weak Wolfe conditions (3.6),

    f(x + t d) ≥ f(x) + c₁ t ∇f(x)·d    and    ∇f(x + t d)·d ≤ c₂ ∇f(x)·d.

As there, s is a step and y is the change of the gradient over it, here with its sign reversed.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float64]
"""A position, a step or a gradient [P]."""

_MEMORY = 20  # the steps that inform the curvature, by default
_SUFFICIENT_GAIN, _SUFFICIENT_FLATTENING = 1e-4, 0.9  # c₁ and c₂
_MOST_TRIALS = 12  # evaluations in one line search


class Point[S](NamedTuple):
    """A position [P], the function's value and gradient [P] there, and the caller's own state."""

    x: Vector
    value: float
    gradient: Vector
    state: S


type Function[S] = Callable[[Vector, S], Point[S] | None]
"""Takes a position and the state of the best point so far. Gives None where it fails."""


def ascend[S](
    function: Function[S],
    point: Point[S],
    limits: Vector | float = np.inf,
    first_step: float = 0.0,
    remembered: int = _MEMORY,
    precondition: Callable[[Vector], Vector] = np.array,
) -> Iterator[Point[S]]:
    """Yield ever higher points from `point`, until none is found. The caller decides when to stop.

    Args:
        function: What to maximise.
        point: The start.
        limits: The furthest that each coordinate may move in one step.
        first_step: The multiple of the gradient to try first. By default, a step of length 1.
        remembered: How many steps inform the curvature.
        precondition: Multiplies a gradient by a guess at the inverse curvature, into a new vector.
    """
    memory: deque[tuple[Vector, Vector]] = deque(maxlen=remembered)
    while point.gradient.any():
        if memory:
            direction = _direction(point.gradient, memory, precondition)
        else:
            direction = precondition(point.gradient)
            direction *= first_step if first_step else 1 / np.linalg.norm(direction)
        higher = _line_search(function, point, direction, limits)
        if higher is None and not memory:
            return
        if higher is None:  # the remembered curvature misleads, so try again without it
            memory.clear()
            continue
        s, y = higher.x - point.x, point.gradient - higher.gradient
        if s @ y > 1e-10 * np.linalg.norm(s) * np.linalg.norm(y):  # the function curves downwards
            memory.append((s, y))
        point = higher
        yield point


def _direction(
    gradient: Vector,
    memory: deque[tuple[Vector, Vector]],
    precondition: Callable[[Vector], Vector],
) -> Vector:
    """The gradient times the inverse curvature that the remembered steps imply."""
    direction, alphas = gradient.copy(), []
    for s, y in reversed(memory):
        alphas.append(s @ direction / (s @ y))
        direction -= alphas[-1] * y
    s, y = memory[-1]
    direction = precondition(direction)
    direction *= s @ y / (y @ precondition(y))
    for (s, y), alpha in zip(memory, reversed(alphas), strict=True):
        direction += (alpha - y @ direction / (s @ y)) * s
    return direction


def _line_search[S](
    function: Function[S], start: Point[S], direction: Vector, limits: Vector | float
) -> Point[S] | None:
    """A higher point along `direction` from `start`, or None if no trial gains enough.

    The step is shortened until it gains enough, or lengthened while the slope stays steep.
    """
    slope = float(start.gradient @ direction)
    longest = 1 / max(float(np.max(np.abs(direction) / limits)), 1e-12)
    length, best = min(1.0, longest), start
    for _ in range(_MOST_TRIALS):
        trial = function(start.x + length * direction, best.state)
        value_to_beat = max(start.value + _SUFFICIENT_GAIN * length * slope, best.value)
        if trial is not None and trial.value > value_to_beat:
            best = trial
            if trial.gradient @ direction <= _SUFFICIENT_FLATTENING * slope or length >= longest:
                break
            length = min(4 * length, longest)
        elif best is not start:
            break
        else:
            # Try the top of the parabola through both values, within 0.1 to 0.5 of this step.
            shortfall = 0.0 if trial is None else start.value + length * slope - trial.value
            longest = length / 2
            vertex = slope * length**2 / (2 * shortfall) if shortfall > 0 else longest
            length = longest = float(np.clip(vertex, length / 10, longest))
    return None if best is start else best
