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

from ambigp.inference.ep.sweep import Sites, Sweep
from ambigp.inference.runtime.progress import Advance

_MEMORY = 8
_MANY_SITES = 2e6  # numbers, beyond which half the memory is kept
_MOST_RISE = 100.0  # of the residual, at an accelerated trial
_PLAIN_SWEEPS = 15
_LEAST_DAMPING = 1e-4
_PATIENCE = 25  # sweeps without a new smallest residual, before the damping is halved


class FixedPoint(NamedTuple):
    """The last proper sites, the sweep at them, the largest residual and the sweeps taken.

    If no sites were proper, the sweep has no beliefs and its evidence is NaN.
    """

    sites: Sites
    sweep: Sweep
    change: float
    sweeps: int


def iterate(
    sweep: Callable[[Sites], Sweep | None],
    sites: Sites,
    damping: float,
    tol: float,
    max_sweeps: int,
    advance: Advance | None = None,
) -> FixedPoint:
    """Sweep from `sites` until no residual exceeds `tol`. An improper sweep may give None."""
    # The prior is always proper, so at first a roll-back shrinks the given sites towards it.
    zeros, trial = np.zeros(np.shape(sites)), np.asarray(sites)
    best = FixedPoint(zeros, Sweep({}, trial / 2, zeros, np.nan), np.inf, 0)
    memory = _MEMORY // 2 if trial.size > _MANY_SITES else _MEMORY
    history: deque[tuple[Sites, Sites]] = deque(maxlen=memory)
    most_damping, accelerated = damping, True
    record, since_record = np.inf, 0
    plain_left, plain_after_stall = 0, _PLAIN_SWEEPS

    while best.change > tol and best.sweeps < max_sweeps and damping > _LEAST_DAMPING:
        new, old, first = _if_proper(sweep(trial)), best.sweep, np.isinf(best.change)
        if new is None and first and not trial.any():  # there is nothing to roll back to
            break
        size = np.inf if new is None else float(np.linalg.norm(new.residual))
        old_size = float(np.linalg.norm(old.residual))
        accept = new is not None and (first or not accelerated or size < _MOST_RISE * old_size)
        if new is not None and accept:
            best = FixedPoint(trial, new, float(np.max(np.abs(new.residual))), best.sweeps)
        best = best._replace(sweeps=best.sweeps + 1)
        if advance:
            advance(1, "")

        overlap = np.vdot(best.sweep.residual, old.residual)
        reverses = overlap < -0.5 * old_size**2
        creeps = plain_left > 0 and overlap > 0.99 * size * old_size
        improved = accept and size < 0.9 * record
        stalled = not improved and since_record >= _PATIENCE
        slow_down = stalled or (not accelerated and (not accept or reverses))
        if slow_down:
            damping /= 2
        elif accept and (size < old_size or creeps) and len(history) <= 1:
            damping = min(1.2 * damping, most_damping)

        trial = best.sites + damping * best.sweep.step
        if slow_down or not accept or plain_left:
            history.clear()
            plain_left = max(plain_left - 1, 0)
        else:
            history.append((trial, best.sweep.residual))
        if stalled:
            plain_left, plain_after_stall = plain_after_stall, 2 * plain_after_stall
        record = size if improved or stalled else record
        since_record = 0 if improved or plain_left else since_record + 1
        if (accelerated := len(history) > 1) and best.change > tol:
            trial = _extrapolate(history)
    return best


def _if_proper(sweep: Sweep | None) -> Sweep | None:
    """A sweep with its step and its residual in NumPy, or None unless they are finite."""
    if sweep is None:
        return None
    step, residual, log_evidence = map(np.asarray, sweep[1:])
    proper = all(np.isfinite(x).all() for x in (step, np.vdot(residual, residual), log_evidence))
    return Sweep(sweep.beliefs, step, residual, float(log_evidence)) if proper else None


def _extrapolate(history: Sequence[tuple[Sites, Sites]]) -> Sites:
    """The affine combination of updates whose residuals combine to the least."""
    gram = np.array([[np.vdot(a, b) for _, a in history] for _, b in history])
    weights = np.linalg.solve(gram + 1e-9 * np.diag(np.diag(gram)), np.ones(len(gram)))
    shares = zip(weights / weights.sum(), history, strict=True)
    return sum(share * update for share, (update, _) in shares)
