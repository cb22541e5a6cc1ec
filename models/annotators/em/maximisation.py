"""The M step: values of the sites that raise the posterior, given expected counts.

Modes are taken on the unconstrained scale, as NumPyro samples, so that of a Dirichlet or a Beta is
its counts plus its concentrations, normalised. The tables have no closed form. Each of their
effects in turn takes a Newton step, which is halved wherever it would lower the posterior.
"""

import numpy as np
from scipy.special import log_softmax

from ambigp.arrays import Floats
from ambigp.models.annotators.em.expectation import Counts, Sites
from ambigp.models.annotators.readings import States
from ambigp.models.annotators.tables import DEGREES_OF_FREEDOM, Effect, Tables

_LONGEST_STEP = 2.0  # in a logit
_MOST_HALVINGS = 8


def state_sites(
    counts: Counts, states: States, concentrations: dict[str, Floats]
) -> dict[str, Floats]:
    """The mode of each site that has `concentrations`: the ambiguity, lures and base rates."""
    ambiguous = states.level > 0
    lures = np.zeros_like(concentrations["lures"])
    np.add.at(lures, (states.main[ambiguous], states.lure[ambiguous]), counts.states[ambiguous])
    site_counts = {
        "ambiguity": np.bincount(states.level, counts.states),
        "lures": lures,
        "base_rates": np.bincount(states.main, counts.states),
    }
    return {name: normalised(site_counts[name] + prior) for name, prior in concentrations.items()}


def table_sites(counts: Floats, tables: Tables, sites: Sites) -> dict[str, Floats]:
    """The tables' sites after one Newton step for each effect in turn.

    Args:
        counts: [A, C, R, K] the E step's counts of annotator, context, perceived shade and answer.
        tables: The form of the tables.
        sites: The values to step from.
    """
    log_tables = log_softmax(tables.logits(sites), axis=-1)
    new_sites = {}
    for name, effect in tables.effects.items():
        values = sites[name].reshape(effect.spread_shape)
        values, log_tables = _improved(effect, values, log_tables, counts)
        new_sites[name] = values.reshape(effect.shape)
    return new_sites


def normalised(counts: Floats) -> Floats:
    """`counts` as shares along their last axis."""
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def log_student(values: Floats) -> Floats:
    """The log prior of each of an effect's `values`, less a constant."""
    return -(DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(values**2 / DEGREES_OF_FREEDOM)


def _improved(
    effect: Effect, values: Floats, log_tables: Floats, counts: Floats
) -> tuple[Floats, Floats]:
    """One effect's `values` after a step that lowers no part of the posterior, and the log tables.

    The parts are the annotators, or the contexts for an effect that all annotators share.
    """
    step = _newton_step(effect, values, np.exp(log_tables), counts)
    within_part = (*(axis for axis in (0, 1) if values.shape[axis] == 1), 2, 3)

    def log_posterior(values: Floats, log_tables: Floats) -> Floats:
        log_likelihood = np.sum(counts * log_tables, within_part, keepdims=True)
        return np.asarray(log_likelihood + log_student(values).sum(within_part, keepdims=True))

    baseline = log_posterior(values, log_tables)
    for _ in range(_MOST_HALVINGS):
        proposed = log_softmax(log_tables + step * effect.pattern, axis=-1)
        worse = log_posterior(values + step, proposed) < baseline - 1e-9 * np.abs(baseline)
        if not worse.any():
            return values + step, proposed
        step = np.where(worse, step / 2, step)
    step = np.where(worse, 0.0, step)
    return values + step, log_softmax(log_tables + step * effect.pattern, axis=-1)


def _newton_step(effect: Effect, values: Floats, tables: Floats, counts: Floats) -> Floats:
    """The Newton step for one effect's `values`, with a diagonal curvature.

    `tables` [A, C, R, K] are the current probabilities, and `counts` has the same shape. The
    Student-t prior with nu degrees of freedom enters as the Gaussian that touches it at `values`,
    whose precision is (nu + 1) / (nu + values²). The step is clipped, so that it moves no logit by
    more than `_LONGEST_STEP`.
    """
    pattern, row_counts = effect.pattern, counts.sum(axis=-1, keepdims=True)
    gradient = (counts - row_counts * tables) * pattern
    if values.shape[-1] == 1:  # one value moves a whole row
        mean = np.sum(tables * pattern, axis=-1, keepdims=True)
        curvature = row_counts * tables * (pattern - mean) ** 2
    else:  # twice the diagonal bounds a softmax's Hessian
        curvature = 2 * pattern**2 * row_counts * tables * (1 - tables)
    shared_axes = tuple(axis for axis, size in enumerate(values.shape) if size == 1)
    precision = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + values**2)
    step = gradient.sum(shared_axes, keepdims=True) - precision * values
    step /= curvature.sum(shared_axes, keepdims=True) + precision
    longest = _LONGEST_STEP / max(np.abs(pattern).max(), 1e-9)
    return np.asarray(np.clip(step, -longest, longest))
