"""The predictive density of observations under any model: of new items, and of left-out ones.

Where each new item has a few Gaussian predictors, `integration.py` integrates over them. Otherwise
the density is averaged over joint draws from `simulation.py`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from scipy.special import logsumexp, softmax

from ambigp.arrays import Floats
from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.method import Result
from ambigp.inference.predict.components import components, in_chunks, independent_draws
from ambigp.inference.predict.integration import integrated_log_predictive, is_integrable
from ambigp.inference.predict.new_data import FittedModel, NewData, new_data
from ambigp.inference.predict.simulation import chunk_size, run_at_draw
from ambigp.inference.predict.units import Stated
from ambigp.inference.runtime.compilation import jit, to_device
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Execution, Message, bare, observed_name, unmasked
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.starts import starting_value
from ambigp.inference.trace.tracing import trace_new_data
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

_DRAWS = 1024


class _Observed(NamedTuple):
    """New data with their observations, and the problem that the fitted model poses on them."""

    data: NewData
    problem: Problem


def _observed(trained: FittedModel, new: NewData) -> _Observed:
    """Trace a model on new data that have observations, and find its `Units.apart`."""
    problem = trace_new_data(new.call, new.example, trained.problem)
    apart = problem.gps.keys() & problem.structure.rows.keys() if problem.structure else set()
    for name in new.units.resized:
        if bare(new.example.sites[name]["fn"]).event_dim:  # its added rows read all its mean's
            apart -= problem.program.lineage(name)
    units = new.units._replace(apart=tuple(sorted(apart)))
    return _Observed(new._replace(units=units), to_device(problem))


def _averaged(
    log_density: Callable[[Execution], Array], trained: FittedModel, new: NewData
) -> Floats:
    """The log of a density's mean over joint draws, given `log_density` of one run of the model."""

    def at_draw(_: None, values: Values, key: Array) -> Array:
        return log_density(run_at_draw(trained.problem, new, values, key, observe=True))

    groups, total = independent_draws(trained.problem, trained.result, _DRAWS, seed=0), -np.inf
    for chunk in in_chunks(at_draw, groups, chunk=chunk_size(trained, new), seed=0):
        total = np.logaddexp(total, logsumexp(chunk, axis=0))
    return np.asarray(total - math.log(_DRAWS))


def log_predictive(trained: FittedModel, call: Call, stated: Stated) -> Floats:
    """log p(each new item's observations | training data), as [N].

    Args:
        trained: The fitted model.
        call: The model on the new data, with their observations.
        stated: What the user says of its sites' units.
    """
    return scorer(trained, call, stated)(trained.result)


def scorer(trained: FittedModel, call: Call, stated: Stated) -> Callable[[Result], Floats]:
    """`log_predictive` as a function of the posterior, so that the data are traced only once."""
    require_items(trained.problem)
    new = _observed(trained, new_data(trained, call, stated))
    return lambda result: _log_predictive(trained._replace(result=result), new)


def _log_predictive(trained: FittedModel, new: _Observed) -> Floats:
    def log_likelihood(run: Execution) -> Array:
        sites = {name: run.sites[name]["value"] for name in (*run.unknown, *run.priors)}
        return new.problem.factors.log_likelihood(new.problem.replay(sites), weighted=False)

    units = new.data.units
    if is_integrable(new.problem, trained.result, units):
        by_item = integrated_log_predictive(trained.problem, trained.result, new.problem, units)
    else:
        by_item = _averaged(log_likelihood, trained, new.data)
    return by_item[np.flatnonzero(new.problem.factors.scored)]


def label_probabilities(trained: FittedModel, call: Call, stated: Stated) -> Floats:
    """The probability [N, K] of each value of the model's one observed site, for new items.

    It is the predictive density of the new data with every item given label k, for each k,
    normalised over the labels. The arguments are as for `log_predictive`, but `call` needs no
    observations.
    """
    site = class_site(trained.problem, trained.run)
    names = {site["name"], observed_name(site["name"])}
    labels = np.asarray(site["fn"].enumerate_support(expand=False)).ravel()
    unlabelled = new_data(trained, call, stated)

    def all_labelled(label: np.number) -> _Observed:
        """The new data, with this label observed for every item."""

        def observe(site: Message) -> AnyArray | None:
            if site["type"] != "sample" or site["name"] not in names:
                return None
            site["fn"] = unmasked(site["fn"])[0]
            return np.full(site["fn"].batch_shape, label)

        model = handlers.condition(unlabelled.call.model, condition_fn=observe)
        labelled = call._replace(model=model)
        return _observed(trained, NewData(labelled, labelled.run(starting_value), unlabelled.units))

    def every_label(run: Execution) -> Array:
        """The log probability [N, K] of each label, in one run of the model."""
        (name,) = names & run.observed.keys()
        return jnp.asarray(jax.vmap(run.sites[name]["fn"].log_prob, out_axes=1)(labels))

    first = all_labelled(labels[0])
    if is_integrable(first.problem, trained.result, first.data.units):
        cases = (first, *map(all_labelled, labels[1:]))
        log_probabilities = np.column_stack([_log_predictive(trained, case) for case in cases])
    else:
        log_probabilities = _averaged(every_label, trained, first.data)
    return np.asarray(softmax(log_probabilities, axis=1))


def class_site(problem: Problem, training: Execution) -> Message:
    """The model's one observed site. It is an error unless that has a class for each item."""
    require_items(problem)
    terms = (term for term in problem.factors.terms if problem.factors.scored[term.first])
    site, *other_sites = (training.sites[term.site] for term in terms)
    if other_sites or not site["fn"].has_enumerate_support or len(site["fn"].batch_shape) != 1:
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


def left_out_log_likelihood(problem: Problem, result: Result) -> Floats:
    """log p(each training item's observations | all other items), as [N], from the cavities."""
    cavities, rows = {}, np.arange(problem.factors.size)
    for name, (mean, variance) in result.cavities.items():
        saved_rows = rows % len(mean)  # the padding may differ from that of a saved fit
        mean, variance = (mean, variance) if mean.ndim > 1 else (mean[:, None], variance[:, None])
        cavities[name] = Moments(mean[saved_rows], variance[saved_rows])
    centre = components(problem, result, 1).varying
    values = result.fixed | {name: centre[name][0] for name in centre.keys() & problem.start}
    by_item = np.asarray(unweighted_likelihood(problem, values, cavities))
    return by_item[np.flatnonzero(problem.factors.scored)]


@jit
def unweighted_likelihood(problem: Problem, values: Values, beliefs: dict[str, Moments]) -> Array:
    """`log_expected_likelihood` [N] of one copy of each item, compiled."""
    return log_expected_likelihood(problem, values, beliefs, weighted=False)
