"""Each item's likelihood, averaged over Gaussian uncertainty in the GPs' values.

This one function serves EP (the uncertainty is the cavity's), the samplers (FITC's residual) and
prediction (the posterior's). It is exact where the distribution can absorb the uncertainty, and
uses quadrature otherwise.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, log_prob
from ambigp.models.numerics.quadrature import log_expectation


class Term(NamedTuple):
    """An observed site that has a factor for each item.

    Attributes:
        site: Its name.
        axis: The axis of its log density that runs over items, counted from the end.
        closed: Pairs of a parameter of its distribution and the GP which that parameter equals,
            for the GPs that can be integrated out in closed form.
    """

    site: str
    axis: int
    closed: tuple[tuple[str, str], ...] = ()


def smoothable(distribution: Any) -> tuple[str, ...]:
    """The parameters whose Gaussian uncertainty this distribution can absorb."""
    return (
        ("loc",) if type(distribution) is dist.Normal else getattr(distribution, "smoothable", ())
    )


def item_log_likelihood(
    call: Call, terms: tuple[Term, ...], values: Values, means: Values, variances: Values
) -> Array:
    """log E p(item's observations | its GP values), as [N].

    Args:
        call: The model and its data.
        terms: Its observed sites.
        values: All other sites' values.
        means: Each GP's values, [N] or [N, K].
        variances: Their variances [N]; a GP that is missing or None here is known exactly.
    """
    uncertain = {name: value for name, value in variances.items() if value is not None}
    closed = {gp for term in terms for _, gp in term.closed}
    numerical = [name for name in uncertain if name not in closed]
    nodes = 64 if len(numerical) == 1 else 40

    def exact(latents: Values) -> Array:
        sites = call.run(values, latents).sites
        total = jnp.zeros(())
        for term in terms:
            site = sites[term.site]
            if spread := {key: uncertain[gp] for key, gp in term.closed if gp in uncertain}:
                site = {**site, "fn": _smooth(site["fn"], spread)}
            density = jnp.moveaxis(log_prob(site), term.axis, 0)
            total += density.reshape(len(density), -1).sum(axis=1)
        return total

    def integrate(names: list[str], latents: Values) -> Array:
        if not names:
            return exact(latents)
        name, *rest = names
        return log_expectation(
            lambda x: integrate(rest, {**latents, name: x}), means[name], uncertain[name], nodes
        )

    return integrate(numerical, means)


def _smooth(distribution: Any, variances: dict[str, Array]) -> Any:
    if type(distribution) is dist.Normal:
        return dist.Normal(distribution.loc, jnp.sqrt(distribution.scale**2 + variances["loc"]))
    return distribution.smooth(**variances)
