"""Iterating sweeps to EP's fixed point, with damping, roll-back and Anderson acceleration.

A trial is the combination of recent updates whose residuals cancel best. If its posterior or
cavities are improper, a plain step replaces it; if those of a plain step are, the damping halves.
The residual is allowed to rise on the way, since following a slow direction (in GPC+, the scale
that f and g trade) stirs up the fast ones. If progress stalls, plain sweeps take over, for
twice as long each time: where a fixed point has only just vanished, acceleration keeps returning
to its place, and plain sweeps creep past it. While they keep one direction, the damping recovers.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ambigp.inference.ep.sweep import PackedSites, Sweep
from ambigp.inference.runtime.progress import Advance

_MEMORY = 8  # the recent updates that acceleration combines
_MANY_SITES = 2e6  # with more numbers than this in the sites, half as many updates are kept
_MOST_RESIDUAL_GROWTH = 100.0  # the factor that an accelerated trial may raise the residual by
_PLAIN_SWEEPS = 15  # sweeps without acceleration, after the first stall
_LEAST_DAMPING = 1e-4
_PATIENCE = 25  # sweeps without a new smallest residual, before the damping is halved


class FixedPoint(NamedTuple):
    """Where the iteration ended, which is a fixed point if `change` is small.

    Attributes:
        sites: The last sites that were accepted, whose posterior and cavities are proper.
        sweep: The sweep at them. If no sites were proper, it has no beliefs and its evidence is
            NaN.
        change: The largest element of that sweep's residual.
        sweeps: The number of sweeps that were made.
    """

    sites: PackedSites
    sweep: Sweep
    change: float
    sweeps: int


def iterate(
    sweep: Callable[[PackedSites], Sweep | None],
    sites: PackedSites,
    damping: float,
    tol: float,
    max_sweeps: int,
    advance: Advance | None = None,
) -> FixedPoint:
    """Repeat sweeps until no element of the residual exceeds `tol`.

    It gives up after `max_sweeps`, or once the damping has fallen to almost nothing.

    Args:
        sweep: Makes one sweep. For improper sites it gives None, or numbers that are not finite.
        sites: Where to start.
        damping: The largest share of a step that is applied.
        tol: The residual at which to stop.
        max_sweeps: The most calls of `sweep`.
        advance: Is told of each sweep.
    """
    # The prior is always proper, so at first a roll-back shrinks the given sites towards it.
    zeros = np.zeros(np.shape(sites))
    trial: PackedSites = np.asarray(sites)
    best = FixedPoint(zeros, Sweep({}, trial / 2, zeros, np.nan), np.inf, 0)
    memory = _MEMORY // 2 if trial.size > _MANY_SITES else _MEMORY
    history: deque[tuple[PackedSites, PackedSites]] = deque(maxlen=memory)
    most_damping = damping
    accelerated = True  # whether `trial` is anything but a plain step from `best`
    smallest_size, since_smallest = np.inf, 0  # of the residual's norm, and the sweeps since
    plain_left, plain_after_stall = 0, _PLAIN_SWEEPS  # counts of sweeps without acceleration

    while best.change > tol and best.sweeps < max_sweeps and damping > _LEAST_DAMPING:
        # 1. Sweep at the trial sites, and accept them or roll back.
        new, old = _if_proper(sweep(trial)), best.sweep
        none_accepted = np.isinf(best.change)
        if new is None and none_accepted and not trial.any():  # there is nothing to roll back to
            break
        size = np.inf if new is None else float(np.linalg.norm(new.residual))
        old_size = float(np.linalg.norm(old.residual))
        overshot = accelerated and not none_accepted and size >= _MOST_RESIDUAL_GROWTH * old_size
        accept = new is not None and not overshot
        if new is not None and accept:
            best = FixedPoint(
                trial, new, float(np.abs(np.asarray(new.residual)).max()), best.sweeps
            )
        best = best._replace(sweeps=best.sweeps + 1)
        if advance:
            advance(1, "")

        # 2. Adjust the damping, by how the residual's size and direction have changed.
        overlap = np.vdot(best.sweep.residual, old.residual)
        reverses = overlap < -0.5 * old_size**2
        creeps = plain_left > 0 and overlap > 0.99 * size * old_size
        improved = accept and size < 0.9 * smallest_size
        stalled = not improved and since_smallest >= _PATIENCE
        slow_down = stalled or (not accelerated and (not accept or reverses))
        if slow_down:
            damping /= 2
        elif accept and (size < old_size or creeps) and len(history) <= 1:
            damping = min(1.2 * damping, most_damping)

        # 3. Choose the next trial: a damped step, or a combination of the recent ones.
        trial = best.sites + damping * best.sweep.step
        if slow_down or not accept or plain_left:
            history.clear()
            plain_left = max(plain_left - 1, 0)
        else:
            history.append((trial, best.sweep.residual))
        if stalled:
            plain_left, plain_after_stall = plain_after_stall, 2 * plain_after_stall
        smallest_size = size if improved or stalled else smallest_size
        since_smallest = 0 if improved or plain_left else since_smallest + 1
        accelerated = len(history) > 1
        if accelerated and best.change > tol:
            trial = _extrapolate(history)
    return best


def _if_proper(sweep: Sweep | None) -> Sweep | None:
    """A sweep with its step and its residual in NumPy, or None unless they are finite."""
    if sweep is None:
        return None
    step, residual, log_evidence = map(np.asarray, sweep[1:])
    proper = all(np.isfinite(x).all() for x in (step, np.vdot(residual, residual), log_evidence))
    return Sweep(sweep.beliefs, step, residual, float(log_evidence)) if proper else None


def _extrapolate(history: Sequence[tuple[PackedSites, PackedSites]]) -> PackedSites:
    """Anderson's combination of the pairs (updated sites, residual) in `history`.

    Its weights sum to 1, and minimise the norm of the same combination of the residuals.
    """
    gram = np.array([[np.vdot(a, b) for _, a in history] for _, b in history])
    weights = np.linalg.solve(gram + 1e-9 * np.diag(np.diag(gram)), np.ones(len(gram)))
    shares = zip(weights / weights.sum(), history, strict=True)
    return np.asarray(sum(share * update for share, (update, _) in shares))
