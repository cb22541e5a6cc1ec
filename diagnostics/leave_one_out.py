"""Leave-one-out predictive density, in the form that `arviz.compare` takes."""

import warnings
from typing import Any

import arviz_stats
import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from ambigp.diagnostics.draws import as_fit
from ambigp.diagnostics.export import to_arviz
from ambigp.inference.errors import UnsupportedModelError

GOOD_K = 0.7


def loo(fit: Any) -> ELPDDataLOO:
    """LOO from the cavities of EP or Laplace's method, and otherwise by ArviZ's PSIS.

    Either way the learned hyperparameters stay as they were learned from all items.
    """
    fit = as_fit(fit)
    if not fit.result.cavities:
        return _importance_sampled(fit)
    each = fit.loo_log_predictive()
    pointwise = xr.DataArray(each, coords={"item": np.arange(len(each))})
    return ELPDDataLOO(
        elpd=float(each.sum()),
        se=float(np.sqrt(len(each) * each.var())),
        p=float(np.sum(fit.log_predictive(*fit.args, **fit.kwargs) - each)),
        n_samples=0,
        n_data_points=len(each),
        scale="log",
        warning=not fit.converged,
        good_k=GOOD_K,
        elpd_i=pointwise,
        pareto_k=xr.zeros_like(pointwise),  # there is no importance sampling to go wrong
    )


def _importance_sampled(fit: Any) -> ELPDDataLOO:
    tree = to_arviz(fit)
    likelihood = tree["log_likelihood"].to_dataset()
    names = [term.site for term in fit.problem.terms] or list(likelihood)
    if len({likelihood[name].dims for name in names}) != 1 or likelihood[names[0]].ndim < 3:
        raise UnsupportedModelError("LOO needs a likelihood with a factor for each item")
    tree["log_likelihood"] = xr.Dataset({"all": sum(likelihood[name] for name in names)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a high Pareto k is in the result's `warning`
        found: ELPDDataLOO = arviz_stats.loo(tree, pointwise=True, reff=1.0)
    return found
