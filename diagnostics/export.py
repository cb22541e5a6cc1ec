"""Any fit as ArviZ's `DataTree`.

`draws` supplies the numbers. This module names their axes, and puts names and labels in forms that
a netCDF file can hold.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import arviz_base
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ambigp.diagnostics.draws import Fitted, as_fit, simulate
from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.call import Message, unmasked
from ambigp.models.base.model import BuiltInModel

_GAUSSIAN_DRAWS = 2000
_MOST_VALUES = 10_000_000  # draws × items, which keeps each array to 80 MB
_DRAWN = "sample", "deterministic"  # the types of site that have a value in every draw
_NOTE = "Independent draws from a Gaussian approximation: R-hat and ESS say nothing about it."


@numerics()
def to_arviz(
    fit: Fitted,
    *,
    num_draws: int | None = None,
    coords: Mapping[str, Iterable[object]] | None = None,
    seed: int = 0,
    predictions: Mapping[str, ArrayLike] | None = None,
) -> xr.DataTree:
    """The posterior, log likelihood, posterior predictive, data and sampler statistics.

    Args:
        fit: A `Fit`, or a fitted `CrowdClassifier`, whose ids and labels become coordinates.
            A MultiIndex's id ("a", 1) becomes the text "a, 1", since netCDF holds no tuples.
        num_draws: In all chains together. By default MCMC's draws, or 2,000 from a Gaussian
            approximation, and fewer where there are many items. A Gaussian has one chain.
        coords: Labels for dimensions, such as `{"item": ids}`.
        seed: For the draws that are made here.
        predictions: What `fit.predictive` gave, for the group `predictions`.

    Returns:
        A tree with ArviZ's groups. A "/" in a site's name, as from `handlers.scope`, becomes ".".
        Masked observations are left out of the groups that describe observations.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> fit = ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1])
        >>> ag.to_arviz(fit, num_draws=10).posterior["f"].shape
        (1, 10, 3)
    """
    labels: dict[str, Any] = coordinates(fit, coords)
    fit = as_fit(fit)
    is_mcmc = isinstance(fit.result.posterior, Draws)
    num_draws = default_draws(fit) if num_draws is None else num_draws
    if num_draws < 1:
        raise ValueError(f"num_draws must be at least 1, not {num_draws}")
    draws, sites = simulate(fit, num_draws, seed), fit.run().sites
    groups = {
        **draws._asdict(),
        "observed_data": {k: np.asarray(sites[k]["value"]) for k in draws.posterior_predictive},
        "constant_data": fit.result.fixed,
        "predictions": {name: np.asarray(x)[None] for name, x in (predictions or {}).items()},
    }
    tree = {}
    for name, group in groups.items():
        per_draw = name not in ("observed_data", "constant_data")
        leading = 2 if per_draw else 0  # the axes of the chains and the draws
        dims = {key: _dims(fit, sites, key, np.ndim(x) - leading) for key, x in group.items()}
        if name == "log_likelihood":
            by_row = (term.site for term in fit.problem.factors.terms if term.axis is not None)
            dims |= {site: [_item_dimension(fit, site)] for site in by_row}
        if group:
            tree[name] = arviz_base.dict_to_dataset(
                {_without_slash(key): value for key, value in group.items()},
                dims={
                    _without_slash(key): list(map(_without_slash, axes))
                    for key, axes in dims.items()
                },
                coords={} if name == "predictions" else labels,
                sample_dims=["chain", "draw"] if per_draw else [],
                attrs=_attributes(fit, is_mcmc),
                check_conventions=False,
            )
    return xr.DataTree.from_dict(_without_masked(fit, tree))


def coordinates(
    fit: Fitted, extra: Mapping[str, Iterable[object]] | None = None
) -> dict[str, NDArray[Any]]:
    """Labels by dimension, in forms that netCDF can hold: an estimator's, then any `extra` ones."""
    coords = {**(fit.coords() if hasattr(fit, "coords") else {}), **(extra or {})}
    return {dimension: _storable(labels) for dimension, labels in coords.items()}


def _storable(labels: Iterable[object]) -> NDArray[Any]:
    """`labels` as an array. Numbers, text and dates stay; others, such as tuples, become text."""
    index = pd.Index(list(labels), tupleize_cols=False)
    if isinstance(index.dtype, np.dtype) and index.dtype != object:
        return np.asarray(index)
    return np.array([", ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in index])


def default_draws(fit: Fit) -> int:
    """How many draws to make if the user does not say.

    It is as many as keep each array small, but at least 400. A Gaussian approximation gets at most
    2,000.
    """
    sizes = [np.size(site["value"]) for site in fit.run().sites.values() if site["type"] in _DRAWN]
    most = max(400, _MOST_VALUES // max(1, *sizes))
    return most if isinstance(fit.result.posterior, Draws) else min(most, _GAUSSIAN_DRAWS)


def _without_slash(name: str) -> str:
    """A site's name without any "/", which a `DataTree` would take for a path."""
    return name.replace("/", ".")


def _without_masked(fit: Fit, tree: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """The `tree` without masked items, whose log likelihood is a constant that LOO refuses.

    If the model has one observed site, with one dimension, that dimension is simply shortened.
    Otherwise the site's remaining items get a new dimension, `<site>_seen`.
    """
    for name, site in fit.run().observed.items():
        key, mask = _without_slash(name), unmasked(site["fn"])[1]
        if mask is None or key not in tree["log_likelihood"]:
            continue
        shape = fit.problem.program.sites[name].batch_shape
        seen, dims = np.broadcast_to(mask, shape), tree["log_likelihood"][key].dims[2:]
        for term in fit.problem.factors.terms:
            if term.site == name and term.axis is not None:
                seen = term.by_item(seen).any(axis=1)
        if seen.all() or not dims:
            continue
        can_shorten = len(dims) == 1 and len(tree["log_likelihood"]) == 1
        positions = {
            dimension: xr.DataArray(indices, dims=f"{key}_seen")
            for dimension, indices in zip(dims, seen.nonzero(), strict=True)
        }
        for group in ("log_likelihood", "posterior_predictive", "observed_data"):
            if key in tree.get(group, ()) and set(dims) <= set(tree[group][key].dims):
                if can_shorten:
                    tree[group] = tree[group].isel({dims[0]: seen})
                else:
                    tree[group][key] = tree[group][key].isel(positions).drop_vars(dims)
    return tree


def _item_dimension(fit: Fit, site: str) -> str:
    """The name of the dimension of a `site`'s items.

    It is "item", unless the model has sets of items that differ in number, and then `<site>_item`.
    """
    factors = fit.problem.factors
    lengths = {gp.values[0] for gp in fit.problem.gps.values()}
    lengths &= {term.last - term.first for term in factors.terms if term.axis is not None}
    return "item" if len(lengths) <= 1 else f"{site}_item"


def _dims(fit: Fit, sites: dict[str, Message], name: str, ndim: int) -> list[str]:
    """Names for the `ndim` axes of one draw of the site `name`.

    A built-in model's own names come first. Otherwise a GP's axes are its items and its outputs,
    and another site's are named after its plates and its items. The rest are `<name>_dim_<axis>`.
    """
    dims = [f"{name}_dim_{axis}" for axis in range(ndim)]
    model = fit.model
    if isinstance(model, BuiltInModel) and (model_dims := model.dims_for(fit.kwargs).get(name)):
        return [*model_dims, *dims[len(model_dims) :]][:ndim]
    if name not in sites or ndim > np.ndim(sites[name]["value"]):
        return dims
    site, shape = sites[name], np.shape(sites[name]["value"])
    if name in fit.problem.gps:
        # "item" would clash with GPs of other lengths, or with a plate "item" of another size.
        lengths = {gp.values[0] for gp in fit.problem.gps.values()}
        plate_differs = any(
            other["type"] == "plate" and key == "item" and other["args"][0] != shape[0]
            for key, other in sites.items()
        )
        item = f"{name}_item" if len(lengths) > 1 or plate_differs else "item"
        output = "class" if isinstance(model, BuiltInModel) else f"{name}_output"
        return [item, output][:ndim]
    # A plate's `dim` is negative, and counts back from the end of the batch axes.
    batch_ndim = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    for plate in site.get("cond_indep_stack", []):
        axis = batch_ndim + plate.dim
        if 0 <= axis < ndim and shape[axis] == plate.size:
            dims[axis] = plate.name
    for term in fit.problem.factors.terms:
        if term.site == name and term.axis is not None:
            axis = batch_ndim + term.axis - len(fit.problem.program.sites[name].batch_shape)
            if axis >= 0:
                dims[axis] = _item_dimension(fit, name)
    return dims[:ndim]


def _attributes(fit: Fit, is_mcmc: bool) -> dict[str, str | float]:
    """What each group records of the fit: numbers and text, as netCDF takes no None or bool."""
    attributes: dict[str, str | float] = {
        "inference_library": "ambigp",
        "method": repr(fit.method),
        "converged": int(fit.converged),
        "sampling_time": fit.seconds,
    }
    if fit.log_evidence is not None:
        attributes["log_evidence"] = fit.log_evidence
    if isinstance(fit.model, BuiltInModel):
        attributes |= {"model": repr(fit.model), "likelihood": fit.model.likelihood_name}
    return attributes if is_mcmc else attributes | {"note": _NOTE}
