"""Means and standard deviations of the sites outside the GPs, and a table of them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ambigp.inference.method import Result
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.predict.components import on_own_scales
from ambigp.inference.trace.problem import Problem

_DRAWS = 2000
_MOST_LISTED = 8  # elements of a site


class Estimate(NamedTuple):
    """A site's mean, or the one value that it was set to; and its sd, if that is known."""

    value: Any
    sd: Any


def estimates(problem: Problem, result: Result, names: Collection[str]) -> dict[str, Estimate]:
    """The estimates of some sites, on their own scales."""
    weights = [weight for weight, _ in result.parts]
    parts = [_of_part(problem, part, names) for _, part in result.parts]
    found = {}
    for name in names:
        if name in result.fixed or len(parts) == 1:
            found[name] = parts[0][name]
            continue
        each = [part[name] for part in parts]
        mean = np.average([value for value, _ in each], 0, weights)
        squares = [(value - mean) ** 2 + (0 if sd is None else sd**2) for value, sd in each]
        found[name] = Estimate(mean, np.sqrt(np.average(squares, 0, weights)))
    return found


def _of_part(problem: Problem, result: Result, names: Collection[str]) -> dict[str, Estimate]:
    found = {name: Estimate(result.fixed[name], None) for name in names if name in result.fixed}
    posterior = result.posterior
    if isinstance(posterior, Draws):
        rest = {name: posterior.values[name] for name in names if name not in found}
        return found | {
            k: Estimate(x.mean(axis=(0, 1)), x.std(axis=(0, 1))) for k, x in rest.items()
        }
    assert isinstance(posterior, Gaussian)
    for name in set(names).intersection(problem.roles.gaussian):
        found[name] = Estimate(posterior.mean[name], np.sqrt(posterior.variance(name)))
    if rest := set(names) - found.keys():  # type: ignore[assignment]
        draws = unconstrained_draws(problem, result, posterior.marginal(sorted(rest)), _DRAWS, 0)
        found |= {k: Estimate(x.mean(axis=0), x.std(axis=0)) for k, x in draws.items()}
    if result.spread is not None:
        draws = unconstrained_draws(problem, result, result.spread, _DRAWS, 0)
        found |= {k: found[k]._replace(sd=x.std(axis=0)) for k, x in draws.items() if k in found}
    return found


def unconstrained_draws(
    problem: Problem, result: Result, gaussian: Gaussian, count: int, seed: int
) -> dict[str, Any]:
    """Draws [count, ...] of a Gaussian over some unconstrained sites, on their own scales."""
    return on_own_scales(problem, result.fixed, gaussian.colour(gaussian.noise(count, [seed, 2])))


def table(found: Mapping[str, Estimate]) -> list[str]:
    """Aligned lines with a row for each element of a small site, and one for a large site."""
    rows = [("site", "estimate", "sd")]
    for name, (value, sd) in found.items():
        value = np.asarray(value)
        if value.size > _MOST_LISTED:
            spread = "" if sd is None else f"{np.min(sd):.3g} to {np.max(sd):.3g}"
            rows.append(
                (f"{name} {list(value.shape)}", f"{value.min():.3g} to {value.max():.3g}", spread)
            )
            continue
        for index in np.ndindex(value.shape):
            spread = "" if sd is None else f"{np.asarray(sd)[index]:.3g}"
            rows.append((f"{name}{list(index) or ''}", f"{value[index]:.4g}", spread))
    if not any(row[2] for row in rows[1:]):
        rows[0] = ("site", "estimate", "")
    left, middle, right = (max(len(row[i]) for row in rows) for i in range(3))
    return [f"{a:{left}}  {b:>{middle}}  {c:>{right}}".rstrip() for a, b, c in rows]
