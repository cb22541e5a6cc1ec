"""Leave-one-out (LOO) predictive density, in the form that `arviz.compare` takes.

It is Σ_i log p(item i | all the other items), and is found in one of two ways without refitting.
An item's *cavity* is a Gaussian method's posterior with that item's own term taken out. For fits
without cavities, Pareto-smoothed importance sampling (PSIS) reweights the posterior's draws.
"""

import warnings
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from numpy.typing import ArrayLike, NDArray

from ambigp.diagnostics.draws import Fitted, as_fit, simulate
from ambigp.diagnostics.export import coordinates, default_draws
from ambigp.diagnostics.leave_groups_out import GroupScores, group_scores
from ambigp.inference.fitted import Fit
from ambigp.inference.predict.scoring import require_items
from ambigp.inference.runtime.compilation import numerics

GOOD_K = 0.7  # the highest Pareto k at which importance sampling counts as reliable


class _FromCavities(ELPDDataLOO):
    """LOO without importance sampling, which therefore has no draws and no Pareto k."""

    def _header(self) -> str:
        return f"Computed from the cavities of {self.n_data_points} observations."


class _ByGroup(ELPDDataLOO):
    """LOO in which a data point is a group of items."""

    def _header(self) -> str:
        return f"Computed by leaving out each of {self.n_data_points} groups."


def loo(fit: Fitted, leave_out: ArrayLike | pd.Series | None = None) -> ELPDDataLOO:
    """LOO from the cavities of EP, `Variational` or Laplace's method, and otherwise by PSIS.

    Either way the learned hyperparameters stay as they were learned from all items. Masked
    items are left out. The result's `warning` is set where it should not be relied on. Only PSIS
    has a `pareto_k`. For a `CrowdClassifier`, the values for each item carry its id.

    Args:
        fit: A fit, or a fitted estimator.
        leave_out: A group for each training item, such as its patient or its site. Each item is
            then predicted without its whole group, and the values are the groups' sums. Under EP
            with one predictor an item, that needs no refit; otherwise it takes one for each group.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> fit = ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1])
        >>> ag.diagnostics.loo(fit).n_data_points
        3
    """
    ids, fit = coordinates(fit).get("item"), as_fit(fit)
    if leave_out is not None:
        return _by_group(group_scores(fit, leave_out, ids))
    if not fit.has_cavities:
        return _importance_sampled(fit, ids)
    seen = np.flatnonzero(fit.problem.factors.seen)
    left_out = fit.loo_log_predictive()[seen]
    pointwise = xr.DataArray(left_out, coords={"item": seen if ids is None else ids[seen]})
    # Score the training items once more, as the very units that the latent sites were fitted to.
    kwargs: dict[str, Any] = {"units": dict.fromkeys(fit.problem.roles.latent, "same")}
    in_sample = fit.log_predictive(*fit.args, **(kwargs | fit.kwargs))[seen]
    improper = any(part.stats.get("improper_cavities") for _, part in fit.result.parts)
    return _FromCavities(
        elpd=float(left_out.sum()),
        se=float(np.sqrt(len(left_out) * left_out.var())),
        p=float(np.sum(in_sample - left_out)),
        n_samples=0,
        n_data_points=len(left_out),
        scale="log",
        warning=improper or not fit.converged,
        good_k=GOOD_K,
        elpd_i=pointwise,
    )


def _by_group(scores: GroupScores) -> ELPDDataLOO:
    """The `scores` of groups in ArviZ's form, with the number of refits as an attribute."""
    sums = scores.left_out.to_numpy()
    by_group = xr.DataArray(sums, coords={"group": scores.left_out.index.to_numpy()})
    return _ByGroup(
        elpd=float(sums.sum()),
        se=float(np.sqrt(len(sums) * sums.var())),
        p=scores.in_sample - float(sums.sum()),
        n_samples=0,
        n_data_points=len(sums),
        scale="log",
        warning=not scores.converged,
        good_k=GOOD_K,
        elpd_i=by_group.assign_attrs(refits=scores.refits),
    )


@numerics()
def _importance_sampled(fit: Fit, ids: NDArray[Any] | None) -> ELPDDataLOO:
    """LOO by PSIS, with the log likelihoods of all the sites that observe an item summed."""
    require_items(fit.problem)
    factors, draws = fit.problem.factors, simulate(fit, default_draws(fit), seed=0).log_likelihood
    shape = next(iter(draws.values())).shape[:2]
    log_likelihood = np.zeros((*shape, fit.problem.items))
    for term in factors.terms:
        log_likelihood[..., term.first : term.last] += draws[term.site].reshape(*shape, -1)
    seen = np.flatnonzero(factors.seen)
    coords = {"item": seen if ids is None else ids[seen]}
    group = xr.Dataset({"all": (("chain", "draw", "item"), log_likelihood[..., seen])}, coords)
    tree = xr.DataTree.from_dict({"posterior": group, "log_likelihood": group})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a high Pareto k is in the result's `warning`
        result: ELPDDataLOO = arviz_stats.loo(tree, pointwise=True, reff=1.0)
    return result
