"""Iterating sweeps to EP's fixed point, with damping, roll-back and Anderson acceleration.

A trial is the combination of recent updates whose residuals cancel best. If its posterior or
cavities are improper, a plain step replaces it; if those of a plain step are, the damping halves.
The residual is allowed to rise on the way, since following a slow direction (in GPC+, the scale
that f and g trade) stirs up the fast ones. If progress stalls, plain sweeps take over, for
twice as long each time: where a fixed point has only just vanished, acceleration keeps returning
to its place, and plain sweeps creep past it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ambigp.inference.ep.sweep import Sites, Sweep

_MEMORY = 8
_MOST_RISE = 100.0  # of the residual, at an accelerated trial
_PLAIN_SWEEPS = 15
_LEAST_DAMPING = 1e-4
_PATIENCE = 25  # sweeps without a new smallest residual, before the damping is halved


class FixedPoint(NamedTuple):
    """The last proper sites, the sweep at them, the largest residual and the sweeps taken."""

    sites: Sites
    sweep: Sweep
    change: Array
    sweeps: Array


class _State(NamedTuple):
    best: FixedPoint
    trial: Sites
    damping: Array
    accelerated: Array
    updates: Array  # [_MEMORY, sites.size]; with more axes, XLA would copy it at every sweep
    residuals: Array  # [_MEMORY, sites.size]
    stored: Array  # negative while sweeps are plain
    record: Array
    since_record: Array
    plain_sweeps: Array  # after the next stall


def iterate(
    sweep: Callable[[Sites], Sweep], sites: Sites, damping: Any, tol: Any, max_sweeps: Any
) -> FixedPoint:
    """Sweep from `sites` until no residual exceeds `tol`, all in one compiled loop."""
    sweep = jax.jit(sweep)  # traced once, for its shapes and for the loop
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(sweep, sites))
    # The prior is always proper, so at first a roll-back shrinks the given sites towards it.
    blank = blank._replace(step=sites / 2, log_evidence=jnp.full((), jnp.nan))
    zero, infinite = jnp.zeros((), int), jnp.full((), jnp.inf)
    start = _State(
        best=FixedPoint(jnp.zeros_like(sites), blank, infinite, zero),
        trial=sites,
        damping=jnp.asarray(damping, float),
        accelerated=jnp.array(True),
        updates=jnp.zeros((_MEMORY, sites.size)),
        residuals=jnp.zeros((_MEMORY, sites.size)),
        stored=zero,
        record=infinite,
        since_record=zero,
        plain_sweeps=zero + _PLAIN_SWEEPS,
    )

    def unfinished(state: _State) -> Array:
        more: Array = (state.best.change > tol) & (state.best.sweeps < max_sweeps)
        return more & (state.damping > _LEAST_DAMPING)

    return lax.while_loop(unfinished, lambda s: _advance(s, sweep(s.trial), damping), start).best


def _advance(state: _State, new: Sweep, most_damping: Any) -> _State:
    old = state.best
    first = jnp.isinf(old.change)
    change = jnp.max(jnp.abs(new.residual))
    size, old_size = jnp.linalg.norm(new.residual), jnp.linalg.norm(old.sweep.residual)
    proper = jnp.isfinite(new.log_evidence) & jnp.isfinite(size) & jnp.isfinite(new.step).all()
    accept = proper & (first | ~state.accelerated | (size < _MOST_RISE * old_size))

    reverses = jnp.vdot(new.residual, old.sweep.residual) < -0.5 * old_size**2
    oscillates = accept & ~first & ~state.accelerated & reverses
    improved = accept & (size < 0.9 * state.record)
    stalled = ~improved & (state.since_record >= _PATIENCE)
    slow_down = (~proper & ~state.accelerated) | oscillates | stalled
    restart = slow_down | ~accept
    speed_up = accept & ~slow_down & (size < old_size) & (state.stored <= 1)
    damping = state.damping * jnp.where(slow_down, 0.5, jnp.where(speed_up, 1.2, 1.0))
    damping = jnp.minimum(damping, most_damping)

    candidate = FixedPoint(state.trial, new, change, old.sweeps)
    best = jax.tree.map(lambda a, b: jnp.where(accept, a, b), candidate, old)
    update = best.sites + damping * best.sweep.step
    slot = jnp.where(restart, 0, jnp.maximum(state.stored, 0) % _MEMORY)
    updates = state.updates.at[slot].set(update.ravel())
    residuals = state.residuals.at[slot].set(best.sweep.residual.ravel())
    stored = jnp.where(restart, jnp.minimum(state.stored + 1, 0), state.stored + 1)
    stored = jnp.where(stalled, -state.plain_sweeps, stored)
    accelerated = stored > 1
    combined = _extrapolate(updates, residuals, stored).reshape(update.shape)
    return _State(
        best=best._replace(sweeps=old.sweeps + 1),
        trial=jnp.where(accelerated, combined, update),
        damping=damping,
        accelerated=accelerated,
        updates=updates,
        residuals=residuals,
        stored=stored,
        record=jnp.where(improved | stalled, size, state.record),
        since_record=jnp.where(improved | (stored < 0), 0, state.since_record + 1),
        plain_sweeps=state.plain_sweeps * jnp.where(stalled, 2, 1),
    )


def _extrapolate(updates: Array, residuals: Array, stored: Array) -> Array:
    """The affine combination of the stored updates with the least combined residual."""
    used = jnp.arange(_MEMORY) < stored
    gram = residuals @ residuals.T
    gram = jnp.where(used & used[:, None], gram, 0.0)
    gram += jnp.diag(jnp.where(used, 1e-9 * jnp.diag(gram), 1.0))
    weights = jax.scipy.linalg.solve(gram, used.astype(float), assume_a="pos")
    return weights / weights.sum() @ updates
