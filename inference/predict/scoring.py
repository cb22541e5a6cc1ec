"""The predictive density of observations under any model: of new items, and of left-out ones."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers
from scipy.special import logsumexp

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.method import Result
from ambigp.inference.posterior import Gaussian
from ambigp.inference.predict.components import (
    Components,
    components,
    fitted_replay,
    for_each_draw,
    independent_draws,
)
from ambigp.inference.predict.simulation import (
    Novelty,
    chunk_size,
    novelty,
    residual_root,
    run_at_draw,
    unweighted,
)
from ambigp.inference.runtime.compilation import jit, to_device
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Message, Run, unmasked
from ambigp.inference.trace.design import Linearised, in_every_group
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.starts import starting_value
from ambigp.inference.trace.structure import MOST_QUADRATURE
from ambigp.inference.trace.tracing import trace_new_data
from ambigp.models.gp.prior import Moments

_DRAWS = 1024


def log_predictive(
    problem: Problem, result: Result, training: Run, call: Call
) -> NDArray[np.float64]:
    """log p(each new item's observations | training data), as [N].

    Where the posterior is Gaussian, each item's predictors are too, and are integrated over. Any
    other case is averaged over joint draws.
    """
    require_items(problem)
    call = unweighted(call)
    example = call.run(starting_value)
    changes = novelty(problem, training, example)
    new = to_device(trace_new_data(call, example, problem))
    scored = np.asarray(new.factors.scored)
    if not _integrable(new, result):

        def one(_: None, values: Values, key: Array) -> Array:
            run = run_at_draw(problem, call, changes, values, key, observe=True)
            sites = {name: run.sites[name]["value"] for name in (*run.unknown, *run.priors)}
            return new.factors.log_likelihood(new.replay(sites), weighted=False)

        groups, chunk = (
            independent_draws(problem, result, _DRAWS, 0),
            chunk_size(problem, result, example),
        )
        each = for_each_draw(one, groups, chunk=chunk, seed=0)
        return np.asarray(logsumexp(each, axis=0) - math.log(_DRAWS))[scored]
    parts = []
    for weight, part in result.parts:
        if isinstance(part.posterior, Gaussian) and not _one_group_each(problem, new):
            part = part.replace(posterior=part.posterior.dense())
        mixture = components(problem, part, _DRAWS)
        directions = mixture.gaussian.directions() if mixture.gaussian else {}
        found = _log_predictive(problem, new, changes, mixture._replace(gaussian=None), directions)
        parts.append(math.log(weight) + np.asarray(found))
    return np.asarray(logsumexp(parts, axis=0))[scored]


def label_probabilities(
    problem: Problem, result: Result, training: Run, call: Call
) -> NDArray[np.float64]:
    """The probability [N, K] of each value of the model's one observed site, for new items."""
    site = class_site(problem, training)
    names = site["name"], site["name"].removesuffix("_observed")

    def log_probability(label: Any) -> NDArray[np.float64]:
        def observe(site: Message) -> Any:
            if site["type"] != "sample" or site["name"] not in names:
                return None
            site["fn"] = unmasked(site["fn"])[0]
            return np.full(site["fn"].batch_shape, label)

        model = handlers.condition(call.model, condition_fn=observe)
        return log_predictive(problem, result, training, call._replace(model=model))

    labels = np.asarray(site["fn"].enumerate_support(expand=False)).ravel()
    found = np.exp([log_probability(label) for label in labels]).T
    return np.asarray(found / found.sum(axis=1, keepdims=True))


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
    if np.sum(problem.factors.scored) < min(
        2, max((gp.values[0] for gp in problem.gps.values()), default=1)
    ):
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


def _integrable(new: Problem, result: Result) -> bool:
    if new.structure is None or new.obstacle is not None:
        return False
    posterior = result.parts[0][1].posterior
    if isinstance(posterior, Gaussian) and not posterior.mean.keys().isdisjoint(new.roles.sampled):
        return False
    weights = (f"{name}_weights" for name in new.gps)
    if isinstance(posterior, Gaussian) and any(posterior.by_column(k) is not None for k in weights):
        return False
    return len(new.structure.numerical(new.structure.blocks)) <= MOST_QUADRATURE


def _one_group_each(trained: Problem, new: Problem) -> bool:
    """Whether each new item reads one at most of the groups that were eliminated in fitting."""
    assert trained.structure is not None
    assert new.structure is not None
    rows, in_order = [], np.arange(new.factors.size)
    for block in (*trained.structure.blocks, trained.structure.whole):
        if any(source.latent not in new.structure.rows for source in block.grouped):
            return False
        own = (new.structure.rows[source.latent] for source in block.grouped)
        rows = [in_order if each is None else np.asarray(each) for each in own]
        if any(np.any((each >= 0) & (each != np.max(rows, axis=0))) for each in rows):
            return False
    return True


@jit
def _log_predictive(
    trained: Problem, new: Problem, changes: Novelty, mixture: Components, directions: Values
) -> Array:
    structure = new.structure
    assert structure is not None
    unseen = [k for k in new.roles.gaussian if k in changes.fresh + changes.resized]
    white = {name: jnp.zeros(new.program.sites[name].shape) for name in unseen}

    def one(values: Values, _: Array) -> Array:
        replay, inputs = fitted_replay(trained, values), new.replay(values)
        bases = {}
        for name in new.gps.keys() - changes.unmoved:
            prior = replay.prior(name)
            bases[name] = prior.basis(inputs.prior(name).inputs, prior.whitening())

        def at_new_inputs(sites: Values) -> dict[str, Array]:
            """The GPs and the latent sites, which are affine in the posterior's sites."""
            moved = fitted_replay(trained, {**values, **sites})
            found = {
                k: moved.prior(k).mean + A @ sites[f"{k}_weights"] for k, (A, _) in bases.items()
            }
            found |= {name: moved.value(name) for name in changes.unmoved}
            return found | changes.kept({name: sites[name] for name in new.roles.gaussian})

        def noises() -> Iterator[tuple[Values, Values]]:
            """Independent directions [C, ...] of the GPs' residuals, and of unseen sites' noise."""
            for name, (A, variance) in bases.items():
                prior, shape = replay.prior(name), new.gps[name].values
                if prior.outputs is not None and not prior.exact:
                    continue
                if name in structure.rows:  # no item reads two rows, so all can move at once
                    yield (
                        {
                            name: jnp.einsum(
                                "cn...,n->cn...", in_every_group(shape), jnp.sqrt(variance)
                            )
                        },
                        {},
                    )
                    continue
                root = residual_root(prior, inputs.prior(name).inputs, A, variance)
                assert root is not None
                units = jnp.eye(math.prod(shape)).reshape(-1, *shape)
                yield (
                    {
                        name: jnp.einsum(
                            "mn,cn...->cm..." if root.ndim == 2 else "n,cn...->cn...", root, units
                        )
                    },
                    {},
                )
            for name, zero in white.items():
                units = in_every_group(zero.shape) if name in structure.rows else jnp.eye(zero.size)
                yield {}, {name: units.reshape(-1, *zero.shape)}

        latents = {
            name: values[name]
            for name in (*trained.gp_sites, *trained.roles.gaussian)
            if name in values
        }
        centre, response = jax.linearize(at_new_inputs, latents)
        steps = list(noises())
        if directions:
            steps.append((jax.vmap(response, -1)({k: directions[k] for k in latents}), {}))
        beliefs = {}
        for block in structure.blocks:
            line = Linearised(new, block, changes.kept(values) | centre, white)
            spreads = [jax.vmap(line.response)(*step) for step in steps]
            variances = [jnp.einsum("cnd,cne->nde", each, each) for each in spreads]
            beliefs[block.name] = Moments(line.offset, sum(variances) if variances else None)
        return log_expected_likelihood(new, changes.kept(values), beliefs, weighted=False)

    total: Array = jax.nn.logsumexp(mixture.map(one), axis=0)
    return total - math.log(mixture.size)
