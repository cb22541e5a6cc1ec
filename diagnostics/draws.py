"""Draws of everything in a model on its training data, from any kind of posterior."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws
from ambigp.inference.predict.components import (
    Components,
    fitted_replay,
    in_chunks,
    independent_draws,
    joined,
)
from ambigp.inference.predict.simulation import simulated
from ambigp.inference.runtime.compilation import to_device
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.summary import unconstrained_draws
from ambigp.inference.trace.density import density, item_log_likelihood
from ambigp.inference.trace.design import Design, design
from ambigp.inference.trace.tracing import trace_model
from ambigp.models.base.checks import AnyArray

_MOST_VALUES = 20_000_000  # of one array, in the draws that are made together
_NODES = 64  # of the quadrature over a residual


class Estimator(Protocol):
    """A fitted estimator, such as a `CrowdClassifier`, as far as the diagnostics know it."""

    @property
    def fit_(self) -> object:
        """The `Fit` inside it, or a stand-in whose `missing` says why there is none."""


type Fitted = Fit | Estimator
"""What the diagnostics judge: a fit, or an estimator that stands for the fit inside it."""


class SiteDraws(NamedTuple):
    """Arrays [chain, draw, ...] by name, in four of ArviZ's groups.

    Attributes:
        posterior: The unknown sites that the fit did not fix, and the deterministic ones.
        log_likelihood: For each observed site, the log density of its items.
        posterior_predictive: For each observed site, simulated observations.
        sample_stats: The sampler's statistics, which only MCMC has.
    """

    posterior: dict[str, AnyArray]
    log_likelihood: Mapping[str, AnyArray]
    posterior_predictive: Mapping[str, AnyArray]
    sample_stats: dict[str, AnyArray]


def as_fit(fitted: Fitted) -> Fit:
    """`fitted` if it is a `Fit`, or the one inside it if it is an estimator."""
    fit = getattr(fitted, "fit_", fitted)
    if not isinstance(fit, Fit):
        expected = f"expected the result of fit(), not {type(fitted).__name__}"
        raise TypeError(getattr(fit, "missing", expected))
    return fit


def simulate(fit: Fit, count: int, seed: int) -> SiteDraws:
    """Run the model at about `count` draws: MCMC's, thinned, or independent ones as one chain.

    Where FITC's residual is integrated out, the log likelihood stays so, which is what LOO
    needs. The GP's values and the simulated observations get a fresh residual, as a new item
    with the same features would.
    """
    problem, result = fit.problem, fit.result
    if problem.items < problem.factors.size:  # trace again, without the rows of padding
        problem = trace_model(fit.call, pilot=False, pad=False)
    problem = to_device(problem)
    chains = 1
    stats: dict[str, AnyArray] = {}
    if isinstance(result.posterior, Draws):
        values, stats = _thinned(result.posterior, count)
        chains = len(next(iter(values.values())))
        flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in values.items()}
        groups = [Components(result.fixed, flat)]
    else:
        groups = independent_draws(problem, result, count, seed)

    def at_one_draw(designs: dict[str, Design] | None, values: Values, key: Array) -> SiteDraws:
        """Everything at one draw of the `values`. `designs` is None if they vary by draw."""
        # 1. The GPs' values, with a fresh residual where the fit has none.
        replay = fitted_replay(problem, values, designs)
        gps = designs or {name: design(replay.prior(name)) for name in problem.gps}
        known = {**values, **{name: replay.value(name) for name in gps}}
        key, *keys = jax.random.split(key, 1 + len(gps) + len(problem.program.sites))
        latents = {name: known[name] for name in gps}
        for name, gp in gps.items():
            if gp.residual is not None and f"{name}_residual" not in values:
                noise = jax.random.normal(keys.pop(), gp.mean.shape)
                latents[name] += jnp.sqrt(gp.residual) * noise

        # 2. The other sites, by running the model at those values.
        run = fit.call.run(
            lambda site: values.get(site["name"]), lambda name, _: latents[name], key
        )
        posterior = {
            name: site["value"]
            for name, site in run.sites.items()
            if site["type"] == "deterministic"
        }
        posterior |= {
            name: site["value"] for name, site in run.unknown.items() if name not in result.fixed
        }

        # 3. The log likelihood, item by item where a site has items, and new observations.
        observed = {name: site for name, site in run.observed.items() if jnp.size(site["value"])}
        likelihood = {name: replay.log_density(name) for name in observed}
        for term in problem.factors.terms:
            by_item = item_log_likelihood(problem, known, gps, weighted=False, only=term.site)
            shape = problem.program.sites[term.site].batch_shape if term.axis is None else (-1,)
            likelihood[term.site] = by_item[term.first : term.last].reshape(shape)
        replicated = {name: simulated(site, keys.pop()) for name, site in observed.items()}
        return SiteDraws(jax.tree.map(jnp.asarray, posterior), likelihood, replicated, {})

    # Make as many draws at a time as keep the widest array small.
    inducing = max((gp.weights[0] for gp in problem.gps.values()), default=1)
    width = _NODES if problem.fixes_priors(groups[0].fixed) else max(_NODES, inducing)
    size = max(site.size for site in problem.program.sites.values()) * width
    chunks = in_chunks(
        at_one_draw,
        groups,
        prepare=lambda fixed: density(problem, fixed).designs,
        chunk=min(50, _MOST_VALUES // size),
        seed=seed,
    )
    unshaped = joined(chunks, groups)
    if result.spread is not None:
        unshaped.posterior.update(unconstrained_draws(problem, result, result.spread, count, seed))
    shaped: SiteDraws = jax.tree.map(
        lambda x: x.reshape(chains, len(x) // chains, *x.shape[1:]), unshaped
    )
    return shaped._replace(sample_stats=stats)


def _thinned(draws: Draws, count: int) -> tuple[dict[str, AnyArray], dict[str, AnyArray]]:
    """The values and statistics of about `count` of MCMC's `draws`, evenly spaced in each chain."""
    chains, length = next(iter(draws.values.values())).shape[:2]
    step = math.ceil(chains * length / max(count, chains))
    thinned: Draws = jax.tree.map(lambda x: x[:, ::step], draws)
    if "diverging" in draws.stats:  # thinning must not hide one
        starts = np.arange(0, length, step)
        thinned.stats["diverging"] = np.logical_or.reduceat(
            draws.stats["diverging"], starts, axis=1
        )
    return {**thinned.values}, {**thinned.stats}
