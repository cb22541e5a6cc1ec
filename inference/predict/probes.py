"""Running a model on two sets of data at the same values, to see what the data alone change."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import biject_to

from ambigp.inference.predict.extension import leading, overlaid
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Execution, Message, bare, is_observed, observed_name
from ambigp.models.base.checks import AnyArray
from ambigp.models.base.sparse import SparseRows
from ambigp.models.gp.prior import Prior


def probe(call: Call, values: Values) -> Execution:
    """Run a model so that rows in the same place, and equal inputs of a GP, get equal values.

    A site's first rows come from `values`, and any others from a fixed pattern. Each GP is one
    fixed, rough function of its inputs. So whatever differs between two probes is due to the data.
    """

    def site_value(site: Message) -> AnyArray | None:
        if site["type"] == "param":
            known = values.get(site["name"])
            return None if known is None else jnp.asarray(known)
        if is_observed(site):
            return None
        shape = site["kwargs"]["sample_shape"] + site["fn"].shape()
        known = values.get(site["name"])
        if known is not None and np.shape(known) == shape:
            return jnp.asarray(known)
        pattern = _pattern(site["fn"].support, shape)
        if known is None or np.ndim(known) != len(shape):
            return pattern  # as inside a `scan`, where a site is one step of the fitted array
        return overlaid(pattern, known)

    return call.run(site_value, lambda _, prior: _rough_function(prior))


def share_changed(
    first: Execution, second: Execution, sites: Collection[str], *, observations: bool = False
) -> dict[str, float]:
    """How much each site differs between two runs, in the first rows that both have.

    Args:
        first, second: The runs.
        sites: The sites to compare. Those that either run lacks are left out, as is a scalar
            `numpyro.factor`.
        observations: Also compare a site's values, if both runs observe them.

    Returns:
        By site, the largest share of differing elements in any parameter of its distribution, or in
        its values.
    """
    first_sites, second_sites = (
        {observed_name(name): site for name, site in run.sites.items() if site["type"] == "sample"}
        for run in (first, second)
    )
    shares = {}
    for name in sorted({*map(observed_name, sites)} & first_sites.keys() & second_sites.keys()):
        pair = first_sites[name], second_sites[name]
        if any(np.shape(site["value"]) == (0,) for site in pair):  # a `factor` of all the items
            continue
        arrays = [jax.tree.leaves(bare(site["fn"])) for site in pair]
        if observations and all(map(is_observed, pair)):
            arrays = [[site["value"], *leaves] for site, leaves in zip(pair, arrays, strict=True)]
        shares[name] = max(map(_share_differing, *arrays), default=0.0)
    return shares


def _share_differing(first: ArrayLike, second: ArrayLike) -> float:
    """The share of elements that differ, among the first rows that two arrays both have."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.ndim != second.ndim:
        return 1.0
    first = np.asarray(leading(first, second.shape))
    second = np.asarray(leading(second, first.shape))
    tolerance = 1e-12 * np.abs(first[np.isfinite(first)]).max(initial=0)
    # The model may have computed in single precision, in NumPy.
    close = np.isclose(first, second, rtol=1e-5, atol=tolerance, equal_nan=True)
    return float(np.mean(~close)) if close.size else 0.0


def _pattern(support: Constraint, shape: tuple[int, ...]) -> AnyArray:
    """Values inside a support, made from the indices of each element."""
    try:
        transform = biject_to(support)
    except NotImplementedError:  # whole numbers, or a sphere
        template = np.zeros(shape, int if support.is_discrete else float)
        feasible: AnyArray = support.feasible_like(template)
        return feasible
    places = np.indices(transform.inverse_shape(shape)).sum(axis=0)
    return jnp.asarray(transform(jnp.asarray(0.3 + 0.2 * np.cos(places))))


def _rough_function(prior: Prior) -> jax.Array:
    """Stand-in values for a GP, between 0.1 and 0.9, each a function of its own input alone."""
    if isinstance(prior.inputs, SparseRows):
        phases = np.asarray(prior.inputs.squared_norms())
    else:
        inputs = np.asarray(prior.inputs, float)
        phases = np.arcsinh(inputs) @ np.sqrt(np.arange(2, inputs.shape[1] + 2))
    phases = np.add.outer(phases, np.arange(prior.outputs)) if prior.outputs else phases
    return jnp.asarray(0.5 + 0.4 * np.sin(phases))
