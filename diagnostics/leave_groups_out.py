"""How well a model predicts the items of a group that it has not seen."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ambigp.inference.ep.method import EP
from ambigp.inference.fitted import Fit
from ambigp.inference.predict.groups import has_scalar_sites, without_each_group
from ambigp.inference.predict.scoring import scorer
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import numerics


class GroupScores(NamedTuple):
    """A fit's scores by group.

    Attributes:
        left_out: By group, the sum over its items of log p(the item | all other groups).
        in_sample: The sum over all items of log p(the item | all items).
        refits: The number of groups without which the model was fitted again.
        converged: Whether the fit and all those refits did.
    """

    left_out: pd.Series
    in_sample: float
    refits: int
    converged: bool


@numerics()
def group_scores(fit: Fit, labels: ArrayLike | pd.Series, ids: NDArray[Any] | None) -> GroupScores:
    """Score each group's items under the posterior that has not seen that group.

    That posterior comes from EP's sites where they serve, and otherwise from a refit in which the
    learned hyperparameters are held.

    Args:
        fit: The fit to all the items.
        labels: The group of each training item.
        ids: The names of the fit's items, if they have any. A pandas Series of `labels` that is
            indexed by them is matched by name.
    """
    problem = fit.problem
    score = scorer(fit.trained, fit.call, dict.fromkeys(problem.roles.latent, "same"))
    groups = _members(fit, labels, ids)
    by_item = np.full(problem.factors.size, np.nan)
    if isinstance(fit.method, EP) and fit.has_cavities and has_scalar_sites(problem, fit.result):
        by_item = without_each_group(problem, fit.result, list(groups.values()))
    unscored = [rows for rows in groups.values() if np.isnan(by_item[rows]).any()]
    converged = True
    refit_problem = problem.replace(held=dict(fit.result.fixed), pilot=None, restarts=())
    with progress.task("Fitting without each group", len(unscored)) as advance:
        for rows in unscored:
            copies = np.array(problem.factors.copies)
            copies[rows] = 0  # the shapes stay, so nothing is compiled again
            without_group = refit_problem.replace(factors=problem.factors.replace(copies=copies))
            result = fit.method.run(without_group, seed=0)
            by_item[rows] = score(result)[rows]
            converged &= not result.failures
            advance(1, "")
    left_out = pd.Series([by_item[rows].sum() for rows in groups.values()], list(groups))
    in_sample = score(fit.result)[np.flatnonzero(problem.factors.seen)].sum()
    return GroupScores(left_out, float(in_sample), len(unscored), converged and fit.converged)


def _members(
    fit: Fit, labels: ArrayLike | pd.Series, ids: NDArray[Any] | None
) -> dict[Hashable, NDArray[np.intp]]:
    """The numbers of each group's observed items, with the groups in order of first appearance."""
    if ids is not None and isinstance(labels, pd.Series) and pd.Index(ids).isin(labels.index).all():
        labels = labels.loc[ids]
    seen = np.flatnonzero(fit.problem.factors.seen)
    codes, names = pd.factorize(_by_item(fit, np.asarray(labels))[seen])
    if missing := np.count_nonzero(codes < 0):
        raise ValueError(f"leave_out gives no group for {missing:,} of the observed items")
    if len(names) < 2:
        raise ValueError("leave_out must name at least two groups")
    by_group = np.split(seen[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(names, by_group, strict=True))


def _by_item(fit: Fit, labels: NDArray[Any]) -> NDArray[Any]:
    """The group of each item, from `labels` for the items or for the rows of the observations.

    In the second case, a row's label is repeated for all the items in that row.
    """
    factors = fit.problem.factors
    count = int(np.sum(factors.scored))
    if labels.size == count:
        return labels.ravel()
    by_item = np.empty(count, labels.dtype)
    for term in (term for term in factors.terms if factors.scored[term.first]):
        shape = fit.problem.program.sites[term.site].batch_shape
        if term.axis is not None or not labels.ndim or shape[: labels.ndim] != labels.shape:
            raise ValueError(
                f"leave_out must hold a group for each of the {count:,} training items, but has "
                f"shape {list(labels.shape)}"
            )
        by_item[term.first : term.last] = np.repeat(labels, (term.last - term.first) // labels.size)
    return by_item
