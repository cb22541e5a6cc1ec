"""The predictive density of observations under any model: of new items, and of left-out ones."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from numpyro import handlers

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.method import Result
from ambigp.inference.predict.predictive import (
    Mixture,
    as_mixture,
    modelled,
    moments_at,
    trained_priors,
)
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Site
from ambigp.inference.trace.likelihood import item_log_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.models.crowd.classifier import DRAWS, gaussian_draws
from ambigp.models.gp.prior import Moments, Prior


def log_predictive(problem: Problem, result: Result, new: Call) -> NDArray[np.float64]:
    """log p(each new item's observations | training data), as [N]."""
    return np.asarray(_log_predictive(problem, _mixture(problem, result), new, None))


def label_probabilities(problem: Problem, result: Result, new: Call) -> NDArray[np.float64]:
    """The probability [N, K] of each value of the model's one observed site, for new items."""
    mixture = _mixture(problem, result)
    sites = problem.call.run(problem.completed(result.fixed)).sites
    site, *more = (sites[term.site] for term in problem.terms)
    if more or not site["fn"].has_enumerate_support or np.ndim(site["value"]) != 1:
        raise UnsupportedModelError(
            f"predict_proba needs one observed site with a class for each item, and "
            f"{site['name']!r} is not that; use latent() or log_predictive()"
        )
    labels = np.asarray(site["fn"].enumerate_support(expand=False)).ravel()
    found = np.exp([_log_predictive(problem, mixture, new, np.asarray(k)) for k in labels]).T
    return np.asarray(found / found.sum(axis=1, keepdims=True))


@jit
def cavity_log_likelihood(problem: Problem, values: Values, cavities: dict[str, Moments]) -> Array:
    """log p(each training item's observations | all other items), as [N]."""
    scalar = {name: moments for name, moments in cavities.items() if moments.mean.ndim == 1}
    means = {name: moments.mean for name, moments in scalar.items()}
    variances = {name: moments.variance for name, moments in scalar.items()}
    vector = {name: gaussian_draws(m) for name, m in cavities.items() if name not in scalar}
    if not vector:
        return problem.log_likelihood(values, means, variances)
    each = lax.map(lambda draw: problem.log_likelihood(values, means | draw, variances), vector)
    total: Array = jax.nn.logsumexp(each, axis=0)
    return total - math.log(DRAWS)


def _mixture(problem: Problem, result: Result) -> Mixture:
    if not problem.terms:
        raise UnsupportedModelError(f"items cannot be scored one by one: {problem.coupling}")
    draws = bool(problem.others) or not _integrable(problem)
    return as_mixture(problem, result, 1024, draws=draws)


def _integrable(problem: Problem) -> bool:
    scalar = all(len(gp.values) == 1 for gp in problem.gps.values())
    return problem.collapsed and scalar and len(problem.gps) <= 2


@jit
def _log_predictive(problem: Problem, mixture: Mixture, new: Call, label: Any) -> Array:
    """With `label`, every item observes that label in place of any data."""
    observed = {term.site for term in problem.terms}

    def one(values: Values, index: Array) -> Array:
        priors = trained_priors(problem, values)
        means, variances = {}, {}

        def supply(name: str, prior: Prior) -> Any:
            weights, scale = values[f"{name}_weights"], mixture.scales.get(name)
            found = moments_at(priors[name], prior.inputs, weights, scale)
            means[name], variances[name] = modelled(priors[name], *found, index)
            if variances[name] is not None and not _integrable(problem):
                key = jax.random.fold_in(jax.random.key(index), len(means))
                means[name] += jnp.sqrt(variances.pop(name)) * jax.random.normal(key)
            return means[name]

        def given(site: Site) -> Any:
            if site["type"] != "sample" or site["name"] not in observed:
                return values.get(site["name"])
            if label is None and not site["is_observed"]:
                raise ValueError(f"the new items' observations of {site['name']!r} are missing")
            return None if label is None else jnp.broadcast_to(label, site["fn"].batch_shape)

        with handlers.block(), handlers.trace() as sites, handlers.substitute(substitute_fn=given):
            new(supply)
        everything = {**values, **{name: sites[name]["value"] for name in observed}}
        return item_log_likelihood(new, problem.terms, everything, means, variances)

    total: Array = jax.nn.logsumexp(mixture.map(one), axis=0)
    return total - math.log(mixture.size)
