"""The predictive density of observations under any model: of new items, and of left-out ones."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers
from scipy.special import logsumexp, softmax

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.method import Result
from ambigp.inference.predict.components import (
    components,
    in_chunks,
    independent_draws,
)
from ambigp.inference.predict.integration import integrated_log_predictive, is_integrable
from ambigp.inference.predict.simulation import (
    Novelty,
    chunk_size,
    novelty,
    run_at_draw,
    unweighted,
)
from ambigp.inference.runtime.compilation import jit, to_device
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Message, Run, unmasked
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.starts import starting_value
from ambigp.inference.trace.tracing import trace_new_data
from ambigp.models.gp.prior import Moments

_DRAWS = 1024


class _NewData(NamedTuple):
    """A fitted model's call on new data, a run of it, its problem, and what is new about it."""

    call: Call
    example: Run
    problem: Problem
    changes: Novelty


def _new_data(trained: Problem, training: Run, call: Call) -> _NewData:
    call = unweighted(call)
    example = call.run(starting_value)
    changes, new = novelty(trained, training, example), trace_new_data(call, example, trained)
    apart = new.gps.keys() & new.structure.rows.keys() if new.structure else ()
    return _NewData(call, example, to_device(new), changes._replace(apart=tuple(sorted(apart))))


def _averaged(
    log_density: Callable[[Run], Array], trained: Problem, result: Result, new: _NewData
) -> NDArray[np.float64]:
    """The log of a density's mean over joint draws of the model on new data."""

    def one(_: None, values: Values, key: Array) -> Array:
        return log_density(run_at_draw(trained, new.call, new.changes, values, key, observe=True))

    groups, total = independent_draws(trained, result, _DRAWS, seed=0), -np.inf
    for each in in_chunks(one, groups, chunk=chunk_size(trained, result, new.example), seed=0):
        total = np.logaddexp(total, logsumexp(each, axis=0))
    return np.asarray(total - math.log(_DRAWS))


def log_predictive(
    problem: Problem, result: Result, training: Run, call: Call
) -> NDArray[np.float64]:
    """log p(each new item's observations | training data), as [N].

    A few Gaussian predictors are integrated over. Any other case is averaged over joint draws.
    """
    require_items(problem)
    return _log_predictive(problem, result, _new_data(problem, training, call))


def _log_predictive(trained: Problem, result: Result, new: _NewData) -> NDArray[np.float64]:
    def log_likelihood(run: Run) -> Array:
        sites = {name: run.sites[name]["value"] for name in (*run.unknown, *run.priors)}
        return new.problem.factors.log_likelihood(new.problem.replay(sites), weighted=False)

    if is_integrable(new.problem, result):
        each = integrated_log_predictive(trained, result, new.problem, new.changes)
    else:
        each = _averaged(log_likelihood, trained, result, new)
    return each[np.flatnonzero(new.problem.factors.scored)]


def label_probabilities(
    problem: Problem, result: Result, training: Run, call: Call
) -> NDArray[np.float64]:
    """The probability [N, K] of each value of the model's one observed site, for new items."""
    site = class_site(problem, training)
    names = {site["name"], site["name"].removesuffix("_observed")}
    labels = np.asarray(site["fn"].enumerate_support(expand=False)).ravel()

    def all_labelled(label: Any) -> _NewData:
        def observe(site: Message) -> Any:
            if site["type"] != "sample" or site["name"] not in names:
                return None
            site["fn"] = unmasked(site["fn"])[0]
            return np.full(site["fn"].batch_shape, label)

        model = handlers.condition(call.model, condition_fn=observe)
        return _new_data(problem, training, call._replace(model=model))

    def every_label(run: Run) -> Array:
        (name,) = names & run.observed.keys()
        return jnp.asarray(jax.vmap(run.sites[name]["fn"].log_prob, out_axes=1)(labels))

    first = all_labelled(labels[0])
    if is_integrable(first.problem, result):
        each = (first, *map(all_labelled, labels[1:]))
        found = np.column_stack([_log_predictive(problem, result, new) for new in each])
    else:
        found = _averaged(every_label, problem, result, first)
    return np.asarray(softmax(found, axis=1))


def class_site(problem: Problem, training: Run) -> Message:
    """The model's one observed site, if it has a class for each item."""
    require_items(problem)
    terms = (term for term in problem.factors.terms if problem.factors.scored[term.first])
    site, *more = (training.sites[term.site] for term in terms)
    if more or not site["fn"].has_enumerate_support or len(site["fn"].batch_shape) != 1:
        raise UnsupportedModelError(
            f"predict_proba needs one observed site with a class for each item, and "
            f"{site['name']!r} is not that; use predictive(), latent() or log_predictive()"
        )
    return site


def require_items(problem: Problem) -> None:
    """Refuse a model whose observations are one joint event."""
    rows = max((gp.values[0] for gp in problem.gps.values()), default=1)
    if np.sum(problem.factors.scored) < min(rows, 2):
        raise UnsupportedModelError(f"items cannot be scored one by one: {problem.obstacle}")


def left_out_log_likelihood(problem: Problem, result: Result) -> NDArray[np.float64]:
    """log p(each training item's observations | all other items), as [N], from the cavities."""
    cavities, rows = {}, np.arange(problem.factors.size)
    for name, (mean, variance) in result.cavities.items():
        own = rows % len(mean)  # the padding may differ from that of a saved fit
        mean, variance = (mean, variance) if mean.ndim > 1 else (mean[:, None], variance[:, None])
        cavities[name] = Moments(mean[own], variance[own])
    centre = components(problem, result, 1).varying
    values = result.fixed | {name: centre[name][0] for name in centre.keys() & problem.start}
    each = np.asarray(_unweighted_likelihood(problem, values, cavities))
    return each[np.flatnonzero(problem.factors.scored)]


@jit
def _unweighted_likelihood(problem: Problem, values: Values, beliefs: dict[str, Moments]) -> Array:
    return log_expected_likelihood(problem, values, beliefs, weighted=False)
