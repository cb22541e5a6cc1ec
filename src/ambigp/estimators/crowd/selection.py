"""The automatic choice of a crowd model: one fit where the votes settle it, and at most two.

Two models are compared by how well they predict left-out labels from features alone. The evidence
cannot be used. The models observe different things, and a confidence that leaks the label raises
the evidence while it makes predictions worse.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from ambigp.arrays import Floats
from ambigp.estimators.crowd.data import CrowdData, leaders, majority
from ambigp.estimators.crowd.targets import VotesAlone
from ambigp.inference.errors import ConvergenceWarning, NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start
from ambigp.inference.runtime import progress

FEWEST_GOLD = 30
"""With so many gold labels, models of the true class are compared on them."""

_NEGLIGIBLE = 0.002  # nats an item: near-identical fits differ by little, however surely
_NOTICEABLE_GAP = 0.02  # between the accuracy and the mean stated probability
_USEFUL = 0.95  # of the loss of guessing: a better fit's kernel is where the next one starts
_COMPLEXITY = {"gpc": 0, "votes": 0, "ordinal": 0, "gpc-conf": 1, "annotators": 2}
"""One GP; two GPs; a table for each annotator."""

_OF_THE_TRUTH = ("ordinal", "annotators")
"""The models that tell an item's true class from what its annotators say."""


class Selection(NamedTuple):
    """The chosen model's name, the scores if two were compared, and the fits that converged."""

    name: str
    scores: pd.DataFrame | None
    fits: dict[str, Fit]


def candidates(data: CrowdData, target: str | None, alone: VotesAlone) -> list[str]:
    """The model that suits the data and the `target`; and a rival, if the votes leave a doubt."""
    data = data.take(np.flatnonzero(data.usable))
    labels = majority(data.counts())
    labelled = len(np.unique(labels[labels >= 0])) > 1
    disagreement = (np.count_nonzero(data.votes.counts(), axis=1) > 1).any()
    plain = "votes" if disagreement or target == "share" or not labelled else "gpc"
    ratings = [] if data.scale is None else ["ordinal"]
    has_confidence = labelled and data.confidence is not None and target != "share"
    if has_confidence and np.ptp(data.side_information()[labels >= 0], axis=0).any():
        of_the_panel = [plain, "gpc-conf"]
    else:
        of_the_panel = [plain, *ratings]

    if target == "clean" and _has_tables(data):
        # Without gold, only another model of the true class can be compared with this one.
        rivals = ratings or ([of_the_panel[-1]] if scored_on(data, target) == "clean" else [])
        return ["annotators", *rivals]
    if len(of_the_panel) == 1 and target in ("label", "share") and alone.is_spoilt:
        return [plain, "annotators"]
    if of_the_panel == ["votes"] and labelled and target != "share":
        return ["votes", "gpc"]  # `select` tries the second only if the first is too unsure
    return of_the_panel


def scored_on(data: CrowdData, target: str | None) -> str:
    """What the candidates are to predict: gold ("clean"), a vote ("share") or the majority.

    Without gold, the majority would punish a model of the true class for correcting it. If there
    is a table for each annotator to learn, only such models compete, on the votes.
    """
    if target != "clean" or np.sum(data.trusted & data.usable) >= FEWEST_GOLD:
        return target or "label"
    return "share" if _has_tables(data) else "label"


def _has_tables(data: CrowdData) -> bool:
    """Whether anything tells one annotator's errors: others' votes, the features, or gold."""
    cast = data.votes.counts()[data.usable]
    if data.gold is not None:
        return data.votes.named
    informative = (np.count_nonzero(cast, axis=1) > 1).any() or cast.sum(axis=1).max() == 1
    return len(data.votes.annotators) > 1 and bool(informative)


def select(
    names: list[str],
    data: CrowdData,
    fit: Callable[[str, CrowdData, Start], Fit],
    target: str | None,
) -> Selection:
    """Fit each model, and `choose` between them.

    Args:
        names: The models, from `candidates`.
        data: What they learn from.
        fit: Fits the model of a name, from a start that an earlier fit may have given.
        target: What the winner is to predict, or None.
    """
    yardstick, data = scored_on(data, target), data.take(np.flatnonzero(data.usable))
    fits, losses, start = {}, dict[str, Floats | None].fromkeys(names), Start({}, {})
    weights, useful = _weights(data, yardstick), _USEFUL * _guessing(data)
    with progress.fitting(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the table reports it
        for name in names:
            with suppress(NumericalError):  # the ordinal model's f has a scale of its own
                fits[name] = fit(name, data, Start({}, {}) if name == "ordinal" else start)
                losses[name] = _losses(fits[name], data, yardstick)
            is_scored_votes = name == "votes" and losses[name] is not None
            if is_scored_votes and "gpc" in names and not _is_too_unsure(fits[name], data):
                return Selection(name, None, fits)
            if (loss := losses[name]) is not None and np.average(loss, weights=weights) < useful:
                start = _shared_start(fits[name])
    scores = _table(losses, fits, weights)
    chosen = choose(scores, of_the_truth=yardstick == "clean")
    scores["chosen"] = scores.index == chosen
    return Selection(chosen, scores, {name: fit for name, fit in fits.items() if fit.converged})


def _is_too_unsure(fit: Fit, data: CrowdData) -> bool:
    """Whether a fit's left-out predictions of the majority are right more often than they say.

    The model "votes" takes all disagreement for a sign of the item's ambiguity. If people merely
    slip now and then, also on the clearest items, it can never become as sure as it should be.
    """
    labels = majority(data.counts())
    probabilities = data.left_out(fit, "label")[labels >= 0]
    stated = probabilities.max(axis=1)
    is_right = probabilities.argmax(axis=1) == labels[labels >= 0]
    excess = np.sum(is_right - stated)
    standard_error = np.sqrt(np.sum(stated * (1 - stated)))
    return bool(excess > max(2 * standard_error, _NOTICEABLE_GAP * len(stated)))


def _shared_start(fit: Fit) -> Start:
    """The kernel and the inducing inputs of f, which the next model has in common with this one."""
    values = {name: value for name, value in fit.result.fixed.items() if name.startswith("f_")}
    sparse = "f" in fit.placements and not fit.placements["f"].exact
    # Learned inducing inputs, and an exact prior's, belong to the rows that this model used.
    values = {k: v for k, v in values.items() if k != "f_inducing"}
    return Start(values, {"f": fit.placements["f"]} if sparse else {})


def _guessing(data: CrowdData) -> float:
    """The log-loss of the classes' shares, which a kernel that has lost the signal would match."""
    shares = data.votes.counts().sum(axis=0) / len(data.votes.label)
    return float(entr(shares).sum())


def choose(scores: pd.DataFrame, *, of_the_truth: bool = False) -> str:
    """The best of the simplest models within one standard error of the best; else the first.

    Gold labels are few, so on them a model `of_the_truth` is kept unless another clearly beats it.
    """
    close = scores[scores["difference"] <= np.maximum(scores["standard_error"], _NEGLIGIBLE)]
    if close.empty:
        return str(scores.index[0])
    rank = _COMPLEXITY | dict.fromkeys(_OF_THE_TRUTH if of_the_truth else (), -1)
    return str(min(close.index, key=lambda k: (rank[k], close.loc[k, "log_loss"])))


def _losses(fit: Fit, data: CrowdData, yardstick: str) -> Floats | None:
    """The leave-one-out log-loss [N] of each item's gold label, mean vote, or majority label.

    Tied leaders share an item's loss. It is None if the fit cannot give it.
    """
    if not (fit.converged and fit.has_cavities):
        return None
    counts = data.votes.counts() if yardstick == "share" else leaders(data.counts())
    log_loss = -np.log(np.maximum(data.left_out(fit, yardstick), 1e-12))
    return np.asarray(np.sum(counts * log_loss, axis=1) / np.maximum(counts.sum(axis=1), 1))


def _weights(data: CrowdData, yardstick: str) -> Floats:
    """How much each item [N] counts in the score."""
    scored = {"clean": data.trusted, "share": data.votes.counts().any(axis=1), "label": data.usable}
    return np.asarray(scored[yardstick] * (1.0 if data.weight is None else data.weight))


def _table(losses: dict[str, Floats | None], fits: dict[str, Fit], weights: Floats) -> pd.DataFrame:
    """Each model's mean log-loss, and its excess over the best with a paired standard error."""
    scored = {name: by_item for name, by_item in losses.items() if by_item is not None}
    columns, shares = ["log_loss", "difference", "standard_error"], weights / weights.sum()
    table = pd.DataFrame(np.nan, pd.Index(list(losses), name="model"), columns)
    size = np.count_nonzero(shares)
    for name, by_item in scored.items():
        excess = by_item - min(scored.values(), key=shares.dot)
        variance = np.sum((shares * (excess - shares @ excess)) ** 2) * size / max(int(size) - 1, 1)
        table.loc[name] = shares @ by_item, shares @ excess, np.sqrt(variance)
    table["converged"] = [name in fits and fits[name].converged for name in losses]
    return table
