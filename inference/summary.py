"""Means, standard deviations and intervals of the sites outside the GPs, and a table of them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ambigp.arrays import Floats
from ambigp.inference.method import Result
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.predict.components import on_own_scales
from ambigp.inference.trace.problem import Problem

_DRAWS = 2000  # for the moments and quantiles that have no closed form
_MOST_LISTED = 8  # a site with more elements gets one row of ranges in the table
_LEVELS = np.array([0.05, 0.95])


class Estimate(NamedTuple):
    """A site's mean, or the one value that it was set to; and its sd, if that is known."""

    value: Floats
    sd: Floats | None


def estimates(problem: Problem, result: Result, names: Collection[str]) -> dict[str, Estimate]:
    """The estimates of the sites `names`, on their own scales. A mixture's parts are pooled."""
    weights = [weight for weight, _ in result.parts]
    parts = [_estimates_of_part(problem, part, names) for _, part in result.parts]
    by_site = {}
    for name in names:
        if name in result.fixed or len(parts) == 1:
            by_site[name] = parts[0][name]
            continue
        by_part = [part[name] for part in parts]
        mean = np.average([value for value, _ in by_part], 0, weights)
        squares = [(value - mean) ** 2 + (0 if sd is None else sd**2) for value, sd in by_part]
        by_site[name] = Estimate(mean, np.sqrt(np.average(squares, 0, weights)))
    return by_site


def _estimates_of_part(
    problem: Problem, result: Result, names: Collection[str]
) -> dict[str, Estimate]:
    """`estimates` for a result that is not a mixture."""
    by_site = {name: Estimate(result.fixed[name], None) for name in names if name in result.fixed}
    posterior = result.posterior
    if isinstance(posterior, Draws):
        for name in names:
            if name not in by_site:
                chains = posterior.values[name]
                by_site[name] = Estimate(chains.mean(axis=(0, 1)), chains.std(axis=(0, 1)))
        return by_site
    assert isinstance(posterior, Gaussian)
    for name in set(names).intersection(problem.roles.gaussian):
        by_site[name] = Estimate(posterior.mean[name], np.sqrt(posterior.variance(name)))
    # The other latents are Gaussian on their unconstrained scales, and so need draws.
    if remaining := sorted(set(names) - by_site.keys()):
        draws = unconstrained_draws(problem, result, posterior.marginal(remaining), _DRAWS, 0)
        by_site |= {k: Estimate(x.mean(axis=0), x.std(axis=0)) for k, x in draws.items()}
    if result.spread is not None:  # hyperparameters keep their mode, and gain an sd
        draws = unconstrained_draws(problem, result, result.spread, _DRAWS, 0)
        for name in draws.keys() & by_site.keys():
            by_site[name] = by_site[name]._replace(sd=draws[name].std(axis=0))
    return by_site


def unconstrained_draws(
    problem: Problem, result: Result, gaussian: Gaussian, count: int, seed: int
) -> dict[str, Floats]:
    """Draw from a Gaussian over unconstrained sites, and give the draws on the sites' own scales.

    Args:
        problem, result: The model, and the result whose `fixed` values the sites' ranges may depend
            on.
        gaussian: The Gaussian to draw from.
        count, seed: The number of draws, and what fixes them.

    Returns:
        [count, ...] for each of the Gaussian's sites.
    """
    free = gaussian.colour(gaussian.noise(count, [seed, 2]))
    return {name: np.asarray(x) for name, x in on_own_scales(problem, result.fixed, free).items()}


def interval(problem: Problem, result: Result, name: str) -> Floats | None:
    """The 5% and 95% quantiles [2, ...] of a site; None for a point estimate with no `spread`."""
    weights = np.array([weight for weight, _ in result.parts])
    parts = [part for _, part in result.parts]
    if result.spread is not None and name in result.spread.mean:
        draws = unconstrained_draws(problem, result, result.spread, _DRAWS, 0)[name]
        return np.quantile(draws, _LEVELS, axis=0)
    if name in result.fixed:
        return None
    if isinstance(result.posterior, Draws):
        return np.quantile(result.posterior.values[name], _LEVELS, axis=(0, 1))
    if name in parts[0].fixed:  # a hyperparameter that the mixture integrates over
        return _weighted_quantiles(np.array([part.fixed[name] for part in parts]), weights)
    gaussians = [part.posterior for part in parts if isinstance(part.posterior, Gaussian)]
    if name in problem.roles.gaussian:
        means, variances = [q.mean[name] for q in gaussians], [q.variance(name) for q in gaussians]
        return _mixture_quantiles(np.array(means), np.sqrt(variances), weights)
    count = max(_DRAWS // len(parts), 32)
    outside_gps = sorted(problem.start.keys() & gaussians[0].mean)
    draws_by_part = [
        unconstrained_draws(problem, part, q.marginal(outside_gps), count, seed)[name]
        for seed, (part, q) in enumerate(zip(parts, gaussians, strict=True))
    ]
    return _weighted_quantiles(np.concatenate(draws_by_part), np.repeat(weights, count) / count)


def _weighted_quantiles(values: Floats, weights: Floats) -> Floats:
    """The quantiles [2, ...] of `values` [S, ...], whose `weights` [S] sum to 1."""

    def of_element(column: Floats) -> Floats:
        order = np.argsort(column)
        return np.interp(_LEVELS, np.cumsum(weights[order]) - weights[order] / 2, column[order])

    return np.apply_along_axis(of_element, 0, values)


def _mixture_quantiles(means: Floats, sds: Floats, weights: Floats) -> Floats:
    """The quantiles [2, ...] of a mixture of normals [parts, ...], by bisection."""
    low, high = (means - 3 * sds).min(axis=0), (means + 3 * sds).max(axis=0)
    levels = _LEVELS.reshape(2, *[1] * low.ndim)
    for _ in range(40):
        middle = np.broadcast_to((low + high) / 2, (2, *means.shape[1:]))
        below = np.tensordot(weights, ndtr((middle - means[:, None]) / sds[:, None]), 1) < levels
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.asarray((low + high) / 2)


def table(problem: Problem, result: Result, names: Collection[str]) -> list[str]:
    """The lines of a table of estimates, with a row for each element, or for a large site."""
    rows = []
    for name, (estimate, sd) in estimates(problem, result, names).items():
        value = np.asarray(estimate)
        if value.size > _MOST_LISTED:
            ranges = (f"{np.min(x):.3g} to {np.max(x):.3g}" for x in (value, sd) if x is not None)
            rows.append([f"{name} {list(value.shape)}", *ranges])
            continue
        limits = interval(problem, result, name)
        for index in np.ndindex(value.shape):
            row = [f"{name}{list(index)}" if index else name, f"{value[index]:.4g}"]
            if sd is not None and limits is not None:
                row += [f"{np.asarray(sd)[index]:.3g}", *(f"{x[index]:.4g}" for x in limits)]
            rows.append(row)
    heads = ["site", "estimate", "sd", "5%", "95%"][: max(map(len, rows))]
    rows = [row + [""] * (len(heads) - len(row)) for row in (heads, *rows)]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([site.ljust(name_width), *map(str.rjust, cells, widths)]).rstrip()
        for site, *cells in rows
    ]
