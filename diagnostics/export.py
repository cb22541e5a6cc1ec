"""Any fit as ArviZ's `DataTree`."""

from collections.abc import Mapping
from typing import Any

import arviz_base
import numpy as np
import xarray as xr

from ambigp.diagnostics.draws import as_fit, latent_draws, simulate
from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.call import Site
from ambigp.models.base.model import BuiltInModel

_GAUSSIAN_DRAWS = 2000
_MOST_VALUES = 10_000_000  # draws × items, which keeps each array to 80 MB
_NOTE = "Independent draws from a Gaussian approximation: R-hat and ESS say nothing about it."


@numerics()
def to_arviz(
    fit: Any,
    *,
    num_draws: int | None = None,
    coords: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> xr.DataTree:
    """The posterior, log likelihood, posterior predictive, data and sampler statistics.

    Args:
        fit: A `Fit`, or a fitted `CrowdClassifier`, whose ids and labels become coordinates.
        num_draws: In all chains together. By default MCMC's draws, or 2,000 from a Gaussian
            approximation, and fewer where there are many items. A Gaussian has one chain.
        coords: Labels for dimensions, such as `{"item": ids}`.
        seed: For the draws that are made here.
    """
    coords = {**(fit.coords() if hasattr(fit, "coords") else {}), **(coords or {})}
    fit = as_fit(fit)
    sampled = isinstance(fit.result.posterior, Draws)
    if num_draws is None:
        size = max((np.prod(gp.shape) for gp in fit.run().priors.values()), default=1)
        num_draws = max(400, _MOST_VALUES // int(size))
        num_draws = num_draws if sampled else min(num_draws, _GAUSSIAN_DRAWS)
    if num_draws < 1:
        raise ValueError(f"num_draws must be at least 1, not {num_draws}")
    draws = latent_draws(fit, num_draws, seed)
    found = simulate(fit, draws, seed)
    sites = fit.run().sites
    groups = {
        **found._asdict(),
        "observed_data": {k: np.asarray(sites[k]["value"]) for k in found.posterior_predictive},
        "sample_stats": draws.stats,
        "constant_data": fit.result.fixed,
    }
    dims = {
        name: _dims(fit, sites[name])
        for group in groups.values()
        for name in group
        if name in sites
    }
    tree = {}
    for name, group in groups.items():
        per_draw = name not in ("observed_data", "constant_data")
        own = {k: dims.get(k, [])[: np.ndim(v) - 2 * per_draw] for k, v in group.items()}
        if name == "log_likelihood":
            own |= {term.site: ["item"] for term in fit.problem.terms}
        if group:
            tree[name] = arviz_base.dict_to_dataset(
                group,
                dims={k: list(v) for k, v in own.items()},
                coords=coords,
                sample_dims=["chain", "draw"] if per_draw else [],
                attrs=_attributes(fit, sampled),
                check_conventions=False,
            )
    return xr.DataTree.from_dict(tree)


def _dims(fit: Fit, site: Site) -> list[str]:
    """Names for a site's axes: the model's own, its plates', and "item" for the GPs' rows."""
    name, shape = site["name"], np.shape(site["value"])
    if isinstance(fit.model, BuiltInModel) and name in fit.model.dims:
        return list(fit.model.dims[name])
    dims = [f"{name}_dim_{axis}" for axis in range(len(shape))]
    lengths = {gp.values[0] for gp in fit.problem.gps.values()}
    if name in fit.problem.gps:
        output = "class" if isinstance(fit.model, BuiltInModel) else f"{name}_output"
        return ["item" if len(lengths) == 1 else f"{name}_item", output][: len(shape)]
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    for plate in site.get("cond_indep_stack", []):
        if batch + plate.dim >= 0 and shape[batch + plate.dim] == plate.size:
            dims[batch + plate.dim] = plate.name
    for term in fit.problem.terms:
        if term.site == name and batch + term.axis >= 0:
            dims[batch + term.axis] = "item"
    return dims


def _attributes(fit: Fit, sampled: bool) -> dict[str, Any]:
    """Numbers and text only, since netCDF takes no None or bool."""
    attributes: dict[str, Any] = {
        "inference_library": "ambigp",
        "method": repr(fit.method),
        "converged": int(fit.converged),
        "sampling_time": fit.seconds,
    }
    if fit.log_evidence is not None:
        attributes["log_evidence"] = fit.log_evidence
    if isinstance(fit.model, BuiltInModel):
        attributes |= {"model": repr(fit.model), "likelihood": fit.model.likelihood_name}
    return attributes if sampled else attributes | {"note": _NOTE}
