"""Fits side by side, in one table.

The table has up to four groups of columns: how each fit went, its leave-one-out (LOO) density, its
scores on held-out data, and its distance from an MCMC fit of the same model.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ambigp.diagnostics.draws import Fitted, as_fit
from ambigp.diagnostics.leave_one_out import loo
from ambigp.diagnostics.metrics import Predictions, score_table
from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws
from ambigp.inference.predict.scoring import class_site
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import PyTree
from ambigp.inference.trace.call import unmasked
from ambigp.models.base.checks import as_labels
from ambigp.models.base.model import BuiltInModel
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.gp.prior import Moments

_MOST_INPUTS = 2000  # at which two posteriors are compared
# The columns that can be compared only between fits to the same observations.
_OF_OBSERVATIONS = ("loo", "loo_difference", "log_evidence")
_HIGHER_IS_BETTER = (
    *_OF_OBSERVATIONS,
    "converged",
    "accuracy",
    "average_precision",
    "log_predictive",
)


def compare(
    fits: Mapping[str, Fitted],
    X: Any = None,
    *,
    rank_by: str | None = None,
    leave_out: ArrayLike | pd.Series | None = None,
    **data: Any,
) -> pd.DataFrame:
    """A table with a row for each fit.

    Args:
        fits: By name. A `CrowdClassifier` may stand for its fit, and then takes held-out features
            and labels or votes in the forms that it was given.
        X: Held-out features, if there are any.
        rank_by: A column to sort by, best first. By default the rows stay in order.
        leave_out: A group for each training item. LOO then leaves out a whole group at a time, as
            `diagnostics.loo` describes, and its standard errors are over the groups.
        **data: The held-out observations `y`, and whatever else a model of your own takes.

    Returns:
        The columns `method`, `seconds`, `converged` and `log_evidence`; `loo`, its standard
        error, its `loo_difference` from the best with a paired standard error, and `loo_kind`;
        the held-out scores, each with the paired standard error of its difference from the
        best; and `mcmc_distance` and `sd_ratio`, which measure each posterior against that of
        an MCMC fit of the same model. What does not apply is NaN. Observations that are not
        classes have one held-out score, their mean `log_predictive` density.

    Raises:
        ValueError: For a ranking by LOO or evidence, if the fits' observations differ. Without
            `rank_by` that gives a warning, and no `loo_difference`.

    Example:
        >>> import ambigp as ag
        >>> model, X = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0)), [[-1.0], [0.0], [1.0]]
        >>> methods = {"ep": ag.EP(), "laplace": ag.Laplace()}
        >>> fits = {name: ag.fit(model, X, y=[0, 1, 1], method=m) for name, m in methods.items()}
        >>> ag.compare(fits, [[2.0]], y=[1])["accuracy"].to_dict()
        {'ep': 1.0, 'laplace': 1.0}
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("fits must be a dict of fits by name, such as {'ep': fit}")
    if X is None and any(value is not None for value in data.values()):
        raise TypeError(
            f"{', '.join(data)} cannot be scored without X; give the model's first argument by "
            "position, after the fits, and the others by name"
        )
    bare_fits = {name: as_fit(fitted) for name, fitted in fits.items()}
    if (conflict := _conflict(bare_fits)) is not None and rank_by in _OF_OBSERVATIONS:
        raise ValueError(conflict)
    if conflict is not None and rank_by is None:
        warnings.warn(conflict, stacklevel=2)
    rows = [
        (fit.method.name, fit.seconds, fit.converged, fit.log_evidence)
        for fit in bare_fits.values()
    ]
    table = pd.DataFrame(rows, list(fits), ["method", "seconds", "converged", "log_evidence"])
    parts = [
        table.astype({"log_evidence": float}),
        _loo_table(bare_fits, leave_out, paired=conflict is None),
    ]
    if X is not None:  # an estimator prepares held-out data itself, which its bare fit cannot
        parts.append(_held_out_table(fits, X, data))
    table = pd.concat([*parts, _distance_table(bare_fits)], axis=1).rename_axis("fit")
    if rank_by is None:
        return table
    if rank_by not in table:
        raise ValueError(f"rank_by must be one of {', '.join(table)}, not {rank_by!r}")
    return table.sort_values(rank_by, ascending=rank_by not in _HIGHER_IS_BETTER, kind="stable")


def held_out(fits: Mapping[str, Fitted], X: Any, data: dict[str, Any]) -> dict[str, Predictions]:
    """Each fit's class probabilities for held-out items, beside their labels.

    Args:
        fits: Fits or fitted estimators, by name.
        X: The held-out features.
        data: The labels as `y`, or under the name of the model's observed site; and any other
            arguments of a user's own model.
    """
    predictions = {}
    for name, predictor in fits.items():
        fit = as_fit(predictor)
        built_in = isinstance(fit.model, BuiltInModel)
        own_site = "y" if built_in else class_site(fit.problem, fit.run())["name"]
        site = "y" if "y" in data else own_site
        if data.get(site) is None:  # a model of one's own may take its labels under any name
            error = ValueError if built_in else UnsupportedModelError
            raise error(f"held-out features need their labels, as {site}=...")
        arguments = {} if built_in else {key: value for key, value in data.items() if key != site}
        predictions[name] = _predictions(predictor, X, data[site], arguments)
    return predictions


def _predictions(predictor: Any, X: Any, y: Any, arguments: dict[str, Any]) -> Predictions:
    """One fit's or estimator's predictions of the labels `y`, given `X` and other `arguments`."""
    if isinstance(predictor, Fit):
        labels = y if isinstance(predictor.model, GPStruct) else as_labels(y)
        return Predictions(predictor.predict_proba(X, **arguments), labels)
    probabilities, labels = predictor.held_out(X, y)
    if isinstance(probabilities, list):  # whole structures, which are the independent units
        return Predictions(probabilities, labels)
    if not 0 <= labels.max() < probabilities.shape[1]:
        raise ValueError(f"y must hold one of {predictor.classes_.tolist()} for each held-out item")
    if unscored := np.sum(labels < 0):
        warnings.warn(f"{unscored:,} held-out items have no majority label to score", stacklevel=2)
    return Predictions(probabilities[labels >= 0], labels[labels >= 0])


def references(fits: Mapping[str, Fit]) -> dict[str, str]:
    """For each fit's name, the name of an MCMC fit to judge it against, if there is one.

    That is the best-mixed MCMC fit of the same model to the same data, which may be the fit itself.
    For a pseudo-likelihood fit, MCMC on the exact likelihood comes first.
    """
    sampled = [name for name, fit in fits.items() if isinstance(fit.result.posterior, Draws)]
    sampled.sort(key=lambda name: (not fits[name].converged, -fits[name].result.stats["ess"]))
    reference_of: dict[str, str] = {}
    for name, fit in fits.items():
        for other in sampled:
            if _stands_in_for(fit, fits[other]):
                reference_of.setdefault(name, other)
        for other in sampled:
            if repr(fit.model) == repr(fits[other].model) and _same_data(fit, fits[other]):
                reference_of.setdefault(name, other)
    return reference_of


def marginals(fit: Fit, reference: Fit) -> Moments:
    """The means and variances of a `fit`'s GP at up to 2,000 of a `reference`'s training inputs.

    The GP is "f", or else the first by name. With several outputs, the moments are flattened.
    """
    name = "f" if "f" in fit.problem.gps else min(fit.problem.gps)
    inputs = reference.inputs(name)
    mean, variance = fit.latent(name, inputs[:: math.ceil(len(inputs) / _MOST_INPUTS)])
    return Moments(mean.ravel(), variance.ravel())


def _stands_in_for(fit: Fit, other: Fit) -> bool:
    """Whether `fit` has the pseudo-likelihood of a model and data for which `other` is exact."""
    pseudo, exact = fit.model, other.model
    if not (isinstance(pseudo, GPStruct) and isinstance(exact, GPStruct)):
        return False
    twin = pseudo.replace(likelihood="exact", pixels=exact.pixels)
    if pseudo.likelihood == "exact" or repr(twin) != repr(exact):
        return False
    if "trees" in other.kwargs or type(exact) is not GPStruct:
        labels = [y[y >= 0] for y in (fit.kwargs["y"], other.kwargs["y"])]
        return _same(fit.inputs("f"), other.inputs("f")) and _same(*labels)
    rows = pseudo.prepare(other.kwargs["X"], other.kwargs["y"])[1]
    return all(np.array_equal(rows[name], fit.kwargs[name]) for name in ("X", "y"))


def _observations(fit: Fit) -> dict[str, object]:
    """What a fit observed, by site, with NaN where it was masked.

    For a built-in model, this includes what else it was told about those observations, and the
    gold labels and unseated votes, which its likelihood covers although no site holds them.
    """
    seen: dict[str, object] = {}
    for name, site in fit.run().observed.items():
        mask, value = unmasked(site["fn"])[1], np.asarray(site["value"])
        is_used = np.asarray(True if mask is None else mask)
        is_used = is_used.reshape(is_used.shape + (1,) * site["fn"].event_dim)
        seen[name.removesuffix("_observed")] = np.where(is_used, value, np.nan)
    if isinstance(fit.model, BuiltInModel):
        seen |= {key: fit.kwargs[key] for key in ("confidence", "annotators") if key in fit.kwargs}
        for key in ("gold", "overflow"):
            codes = fit.kwargs.get(key)
            if codes is not None and np.any(codes >= 0):  # all -1 is the same as none
                seen[key] = codes
        if (weight := fit.kwargs.get("weight")) is not None and np.any(weight != 1):
            seen["weight"] = weight
        seen["likelihood"] = fit.model.likelihood_name
    return seen


def _same_data(fit: Fit, other: Fit) -> bool:
    """Whether two fits have the same observations, and their GPs the same inputs."""

    def data_of(fit: Fit) -> list[object]:
        return [_observations(fit), [fit.inputs(name) for name in fit.problem.gps]]

    return _same(data_of(fit), data_of(other))


def _same(a: PyTree, b: PyTree) -> bool:
    """Whether two pytrees hold equal arrays in the same order, whatever their keys."""
    left, right = jax.tree.leaves(a), jax.tree.leaves(b)
    return len(left) == len(right) and all(map(_equal, left, right))


def _equal(a: ArrayLike, b: ArrayLike) -> bool:
    """Whether two arrays are equal, counting NaN as equal to NaN."""
    are_floats = np.asarray(a).dtype.kind == np.asarray(b).dtype.kind == "f"
    return np.array_equal(a, b, equal_nan=are_floats)


def _conflict(fits: Mapping[str, Fit]) -> str | None:
    """Why the `fits` cannot be ranked by LOO or evidence, or None if they can."""
    first, *later = fits
    for name in later:
        if not _same(_observations(fits[first]), _observations(fits[name])):
            return (
                f"{first!r} and {name!r} cannot be ranked by LOO or evidence, because their "
                "observations differ (a confidence counts, as it can leak the label) or their "
                "kinds of likelihood do; use held-out scores"
            )
    return None


def _loo_table(
    fits: Mapping[str, Fit], leave_out: ArrayLike | pd.Series | None, *, paired: bool
) -> pd.DataFrame:
    """The columns on LOO. Differences are given only if the fits' items can be `paired`."""
    columns = ["loo", "loo_se", "loo_difference", "loo_difference_se"]
    table = pd.DataFrame(np.nan, list(fits), columns)
    kinds, pointwise = {}, {}
    with progress.task("Leave-one-out", len(fits)) as advance:
        for name, fit in fits.items():
            try:
                result = loo(fit, leave_out)
            except UnsupportedModelError:
                kinds[name] = "none"
                continue
            assert result.elpd_i is not None
            pointwise[name] = result.elpd_i.to_numpy().ravel()
            table.loc[name, columns[:2]] = result.elpd, result.se
            kinds[name] = "cavity" if fit.has_cavities else "PSIS"
            if leave_out is not None:
                refits = result.elpd_i.attrs["refits"]
                kinds[name] = f"{result.n_data_points:,} groups, {refits:,} refitted"
            if (likelihood := getattr(fit.model, "likelihood_name", "exact")) != "exact":
                kinds[name] += f", {likelihood}"
            if result.warning:
                kinds[name] += ", unreliable"
            advance(1, "")
    if paired and len(set(map(len, pointwise.values()))) == 1:
        best = max(pointwise.values(), key=np.sum)
        for name, densities in pointwise.items():
            shortfall = densities - best
            standard_error = np.sqrt(len(shortfall) * shortfall.var())
            table.loc[name, columns[2:]] = shortfall.sum(), standard_error
    return table.assign(loo_kind=pd.Series(kinds))


def _held_out_table(fits: Mapping[str, Any], X: Any, data: dict[str, Any]) -> pd.DataFrame:
    """The columns on held-out data: the scores of `metrics`, or else the mean log density."""
    try:
        return score_table(held_out(fits, X, data))
    except UnsupportedModelError:  # the observations are not classes
        by_item = pd.DataFrame({name: fit.log_predictive(X, **data) for name, fit in fits.items()})
    shortfall = by_item.sub(by_item[by_item.mean().idxmax()], axis=0)
    return pd.DataFrame({"log_predictive": by_item.mean(), "log_predictive_se": shortfall.sem()})


def _distance_table(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """The columns that measure each fit's `marginals` against those of its MCMC reference.

    At one input, let the fit have mean m and standard deviation s, and MCMC m₀ and s₀. The squared
    2-Wasserstein distance between those two Gaussians, in units of s₀, is

        ((m - m₀) / s₀)² + (s / s₀ - 1)².

    `mcmc_distance` is the root of its mean over the inputs, and `sd_ratio` is the median of s / s₀.
    """
    table = pd.DataFrame(np.nan, list(fits), ["mcmc_distance", "sd_ratio"])
    reference_of = {
        name: other for name, other in references(fits).items() if fits[name].problem.gps
    }
    moments = {name: marginals(fits[name], fits[other]) for name, other in reference_of.items()}
    for name, other in reference_of.items():
        varies = moments[other].variance > 0  # a linear kernel, say, fixes f where x is 0
        mean, variance, exact_mean, exact_variance = (
            moment[varies] for moment in (*moments[name], *moments[other])
        )
        ratio = np.sqrt(variance / exact_variance)
        squares = (mean - exact_mean) ** 2 / exact_variance + (ratio - 1) ** 2
        table.loc[name] = np.sqrt(squares.mean()), np.median(ratio)
        if squares.mean() > 1 and not _same(fits[name].result.fixed, fits[other].result.fixed):
            message = (
                f"{name!r} is far from {other!r}, but they hold different hyperparameters fixed; "
                "its trust check judges it against the exact posterior at its own"
            )
            warnings.warn(message, stacklevel=3)
    return table
