"""Draws of everything in a model, from any kind of posterior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import handlers

from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws
from ambigp.inference.predict.predictive import colour
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import log_prob
from ambigp.inference.trace.density import Density, density
from ambigp.inference.trace.likelihood import item_log_likelihood
from ambigp.inference.trace.tracing import trace_model

_CHUNK = 50


class Groups(NamedTuple):
    """Arrays [chain, draw, ...] by site name, for each of ArviZ's groups."""

    posterior: dict[str, Any]
    log_likelihood: dict[str, Any]
    posterior_predictive: dict[str, Any]


def as_fit(fitted: Any) -> Fit:
    """A `Fit`, or the one inside an estimator."""
    fit = getattr(fitted, "fit_", fitted)
    if not isinstance(fit, Fit):
        raise TypeError(f"expected the result of fit(), not {type(fitted).__name__}")
    return fit


def latent_draws(fit: Fit, count: int, seed: int) -> Draws:
    """About `count` draws of the latent sites: MCMC's, thinned, or a Gaussian's as one chain."""
    posterior = fit.result.posterior
    if isinstance(posterior, Draws):
        chains, length = next(iter(posterior.values.values())).shape[:2]
        step = -(-chains * length // max(count, chains))
        thinned: Draws = jax.tree.map(lambda x: x[:, ::step], posterior)
        if "diverging" in posterior.stats:  # thinning must not hide one
            starts = np.arange(0, length, step)
            thinned.stats["diverging"] = np.logical_or.reduceat(
                posterior.stats["diverging"], starts, axis=1
            )
        return thinned
    values = colour(fit.problem, fit.result, posterior.noise(count, seed))
    return Draws({name: x[None] for name, x in values.items()}, {})


def simulate(fit: Fit, draws: Draws, seed: int) -> Groups:
    """Run the model at each draw.

    Where FITC's residual is integrated out, the log likelihood stays so, which is what LOO
    needs. The GP's values and the simulated observations get a fresh residual, as a new item
    with the same features would.
    """
    problem = trace_model(fit.model, fit.args, fit.kwargs, fit.placements, pad=False)
    target = density(to_device(problem), fit.result.fixed)
    chains, length = next(iter(draws.values.values())).shape[:2]
    total = chains * length
    flat = {name: x.reshape(total, *x.shape[2:]) for name, x in draws.values.items()}
    keys = np.random.default_rng([seed, 1]).integers(2**32, size=(total, 2), dtype=np.uint32)
    found: Any = None
    with progress.task("Drawing from the posterior", total) as advance:
        for first in range(0, total, _CHUNK):
            rows = np.minimum(np.arange(first, first + _CHUNK), total - 1)
            part = to_numpy(_simulate(target, {k: x[rows] for k, x in flat.items()}, keys[rows]))
            found = found or jax.tree.map(lambda x: np.empty((total, *x.shape[1:]), x.dtype), part)
            for whole, piece in zip(jax.tree.leaves(found), jax.tree.leaves(part), strict=True):
                whole[rows] = piece
            advance(min(_CHUNK, total - first), "")
    groups: Groups = jax.tree.map(lambda x: x.reshape(chains, length, *x.shape[1:]), found)
    return groups


@jit
def _simulate(target: Density, draws: Values, keys: Any) -> Groups:
    problem = target.problem

    def one(draw: Values, key: Array) -> Groups:
        values = {**target.fixed, **draw}
        with handlers.substitute(data=values):
            _, means, variances = problem.evaluate(values, target.designs)
        latents = dict(means)
        for name, variance in variances.items():
            if variance is not None:
                key, own = jax.random.split(key)
                latents[name] += jnp.sqrt(variance) * jax.random.normal(own, variance.shape)
        run = problem.call.run(values, latents)
        posterior = {k: s["value"] for k, s in run.sites.items() if s["type"] == "deterministic"}
        posterior |= {name: draw[name] for name in problem.start if name in draw}
        observed = {k: s for k, s in run.observed.items() if jnp.size(s["value"])}
        likelihood = {name: log_prob(site) for name, site in observed.items()}
        for term in problem.terms:
            each = item_log_likelihood(problem.call, (term,), values, means, variances)
            likelihood[term.site] = each
        simulated = {}
        for name, site in observed.items():
            key, own = jax.random.split(key)
            batch = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(site["value"]))
            fn = site["fn"].expand(batch[: len(batch) - site["fn"].event_dim])
            simulated[name] = fn.sample(own)
        return Groups(posterior, likelihood, simulated)

    groups: Groups = lax.map(lambda pair: one(*pair), (dict(draws), keys))
    return groups
