"""Choosing a crowd model by how well it predicts left-out labels from features alone.

The evidence cannot be used. The models observe different things, and a confidence that leaks the
label raises the evidence while it makes predictions worse.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr

from ambigp.estimators.crowd.data import CrowdData, majority
from ambigp.inference.errors import ConvergenceWarning, NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start
from ambigp.inference.runtime import progress
from ambigp.models.gp.inducing import canonical_order

MOST_ITEMS = 3000
"""Models are compared on at most this many items; the winner is then fitted to all."""

_NEGLIGIBLE = 0.002  # nats an item: near-identical fits differ by little, however surely
_USEFUL = 0.95  # of the loss of guessing: a better fit's kernel is where the next one starts
_COMPLEXITY = {"gpc": 0, "votes": 0, "gpc-conf": 1, "gpc-plus": 1, "annotators": 2}
"""One GP; two GPs; a table for each annotator."""


class Selection(NamedTuple):
    """The chosen model's name, the table of scores, and those fits that saw every item."""

    name: str
    scores: pd.DataFrame
    fits: dict[str, Fit]


def candidates(data: CrowdData) -> list[str]:
    """The models that the data give something to work with."""
    counts = data.votes.counts()
    labels = majority(counts)
    labelled = len(np.unique(labels[labels >= 0])) > 1
    disagreement = (np.count_nonzero(counts, axis=1) > 1).any()
    confident = labelled and np.ptp(data.side_information()[labels >= 0], axis=0).any()
    allowed = {
        "gpc": labelled,
        "votes": disagreement,
        "gpc-conf": confident,
        "gpc-plus": confident,
        "annotators": len(data.votes.annotators) > 1 and (disagreement or counts.sum(1).max() == 1),
    }
    return [name for name, possible in allowed.items() if possible]


def select(
    names: list[str], data: CrowdData, fit: Callable[[str, CrowdData, Start], Fit]
) -> Selection:
    """Fit each model, and take the best of the simplest within one standard error of the best."""
    whole = len(data.X) <= MOST_ITEMS
    data = data if whole else data.take(_stratified(data))
    fits, losses, start = {}, {}, Start({}, {}, sparing=True)
    with progress.task("Comparing models", len(names)) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the table reports it
        for name in names:
            advance(0, name)
            alike = name != "gpc-plus"  # whose f is divided by a noise, and so has another scale
            try:
                fits[name] = fit(name, data, start if alike else start._replace(values={}))
                losses[name] = _losses(fits[name], data)
            except NumericalError:
                losses[name] = None
            each = losses[name]
            if alike and each is not None and each.mean() < _USEFUL * _guessing(data):
                start = _shared_start(fits[name])
            advance(1, "")
    scores = _table(losses, fits)
    chosen = choose(scores)
    scores["chosen"] = scores.index == chosen
    return Selection(chosen, scores, {k: f for k, f in fits.items() if whole and f.converged})


def _shared_start(fit: Fit) -> Start:
    """The kernel and the inducing inputs of f, which the next model has in common with this one."""
    values = {name: value for name, value in fit.result.fixed.items() if name.startswith("f_")}
    sparse = "f" in fit.placements and not fit.placements["f"].exact
    # Learned inducing inputs, and an exact prior's, belong to the rows that this model used.
    values = {k: v for k, v in values.items() if k != "f_inducing"}
    return Start(values, {"f": fit.placements["f"]} if sparse else {}, sparing=True)


def _guessing(data: CrowdData) -> float:
    """The log-loss of the classes' shares, which a kernel that has lost the signal would match."""
    shares = data.votes.counts().sum(axis=0) / len(data.votes.label)
    return float(entr(shares).sum())


def choose(scores: pd.DataFrame) -> str:
    """The name that `select` takes from its table; the first if none could be scored."""
    close = scores[scores["difference"] <= np.maximum(scores["standard_error"], _NEGLIGIBLE)]
    if close.empty:
        return str(scores.index[0])
    return str(min(close.index, key=lambda k: (_COMPLEXITY[k], close.loc[k, "log_loss"])))


def _losses(fit: Fit, data: CrowdData) -> NDArray[np.float64] | None:
    """The leave-one-out log-loss of each voted item's majority label, or mean of tied leaders'.

    It is None if the fit cannot give it.
    """
    if not (fit.converged and fit.has_cavities):
        return None
    counts = data.votes.counts()
    voted = counts.any(axis=1)
    leaders = counts == counts.max(axis=1, keepdims=True)
    log_loss = -np.log(np.maximum(data.left_out(fit, "label"), 1e-12))
    return np.asarray(np.mean(log_loss, axis=1, where=leaders))[voted]


def _table(losses: dict[str, NDArray[np.float64] | None], fits: dict[str, Fit]) -> pd.DataFrame:
    scored = {name: each for name, each in losses.items() if each is not None}
    columns = ["log_loss", "difference", "standard_error"]
    table = pd.DataFrame(np.nan, pd.Index(list(losses), name="model"), columns)
    for name, each in scored.items():
        excess = each - min(scored.values(), key=np.mean)
        table.loc[name] = each.mean(), excess.mean(), excess.std(ddof=1) / np.sqrt(len(excess))
    table["converged"] = [name in fits and fits[name].converged for name in losses]
    return table


def _stratified(data: CrowdData) -> NDArray[np.intp]:
    """About `MOST_ITEMS` voted rows, with every class among them, whatever the rows' order."""
    counts = data.votes.counts()
    order = canonical_order(data.X)
    order = order[counts[order].any(axis=1)]
    labels, step = majority(counts)[order], max(1.0, len(order) / MOST_ITEMS)
    groups = [order[labels == label] for label in np.unique(labels)]
    return np.concatenate([rows[np.arange(0, len(rows), step).astype(int)] for rows in groups])
