"""The automatic choice of a crowd model: one fit where the votes settle it, and at most two.

Two models are compared by how well they predict left-out labels from features alone. The evidence
cannot be used. The models observe different things, and a confidence that leaks the label raises
the evidence while it makes predictions worse.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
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
_NOTICEABLE_GAP = 0.02  # between how often a prediction comes true and its mean probability
_USEFUL = 0.95  # a fit whose loss is below this share of guessing's gives the next one its start
_COMPLEXITY = {"gpc": 0, "votes": 0, "ordinal": 0, "gpc-conf": 1, "annotators": 2}
"""0 for one GP, 1 for two GPs, and 2 for a GP with a table for each annotator."""

_OF_THE_TRUTH = ("ordinal", "annotators")
"""The models that tell an item's true class from what its annotators say."""


class Selection(NamedTuple):
    """The chosen model's name, the scores if two were compared, and the fits that converged."""

    name: str
    scores: pd.DataFrame | None
    fits: dict[str, Fit]


def candidates(data: CrowdData, target: str | None, alone: VotesAlone) -> list[str]:
    """The model that suits the data and the `target`; and a rival, if the votes leave a doubt.

    Most models predict what a panel would say. "annotators" looks beyond that, to the true class.
    """
    data = data.take(np.flatnonzero(data.usable))
    labels = majority(data.counts())
    has_majorities = len(np.unique(labels[labels >= 0])) > 1
    disagreement = (np.count_nonzero(data.votes.counts(), axis=1) > 1).any()
    plain = "votes" if disagreement or target == "share" or not has_majorities else "gpc"
    ratings = [] if data.scale is None else ["ordinal"]
    has_confidence = has_majorities and data.confidence is not None and target != "share"
    if has_confidence and np.ptp(data.side_information()[labels >= 0], axis=0).any():
        panel_models = [plain, "gpc-conf"]
    else:
        panel_models = [plain, *ratings]

    if target == "clean" and _can_learn_tables(data):
        # Without gold, only another model of the true class can be compared with this one.
        rivals = ratings or ([panel_models[-1]] if scored_on(data, target) == "clean" else [])
        return ["annotators", *rivals]
    if len(panel_models) == 1 and target in ("label", "share") and alone.is_spoilt:
        return [plain, "annotators"]
    if panel_models == ["votes"] and has_majorities and target != "share":
        return ["votes", "gpc"]  # `select` tries the second only if the first is miscalibrated
    return panel_models


def scored_on(data: CrowdData, target: str | None) -> str:
    """What the candidates are to predict: gold ("clean"), a vote ("share") or the majority.

    Without gold, the majority would punish a model of the true class for correcting it. If there
    is a table for each annotator to learn, only such models compete, on the votes.
    """
    if target != "clean" or np.sum(data.trusted & data.usable) >= FEWEST_GOLD:
        return target or "label"
    return "share" if _can_learn_tables(data) else "label"


def _can_learn_tables(data: CrowdData) -> bool:
    """Whether each annotator's confusion table can be learned.

    It can from gold labels, from others who disagree with them, or from the features if every item
    has a single vote.
    """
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
    """Fit each model, and `choose` between them. A lone model is chosen without a fit.

    Args:
        names: The models, from `candidates`.
        data: What they learn from.
        fit: Fits the model of a name, from a start that an earlier fit may have given.
        target: What the winner is to predict, or None.
    """
    if len(names) == 1:
        return Selection(names[0], None, {})
    yardstick = scored_on(data, target)
    data = data.take(np.flatnonzero(data.usable))
    weights, useful_loss = _weights(data, yardstick), _USEFUL * _guessing(data)
    fits: dict[str, Fit] = {}
    losses: dict[str, Floats | None] = dict.fromkeys(names)
    start = Start({}, {})
    with progress.fitting(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the table reports it
        for name in names:
            with suppress(NumericalError):
                # The ordinal model's f has a scale of its own, so no other kernel suits it.
                fits[name] = fit(name, data, Start({}, {}) if name == "ordinal" else start)
                left_out = cache(partial(data.left_out, fits[name]))
                if fits[name].converged and fits[name].has_cavities:
                    losses[name] = _losses(left_out(yardstick), data, yardstick)
            if (loss := losses[name]) is None:
                continue
            has_fallback = name == "votes" and "gpc" in names
            if has_fallback and not _is_miscalibrated(left_out("label"), data):
                return Selection(name, None, fits)
            if np.average(loss, weights=weights) < useful_loss:
                start = _shared_start(fits[name])
    scores = _table(losses, fits, weights)
    chosen = choose(scores, of_the_truth=yardstick == "clean")
    scores["chosen"] = scores.index == chosen
    return Selection(chosen, scores, {name: fit for name, fit in fits.items() if fit.converged})


def _is_miscalibrated(left_out: Floats, data: CrowdData) -> bool:
    """Whether `left_out` predictions [N, K] of the majority come true more often than they say.

    The model "votes" takes all disagreement for a sign of the item's ambiguity, which fails in two
    ways. If people merely slip now and then, it never becomes as sure of its likeliest class as it
    should be. And if they agree on one class but split over another, it predicts that one too
    seldom. So the likeliest class is checked, and then each class by itself.
    """
    labels = majority(data.counts())
    probabilities, labels = left_out[labels >= 0], labels[labels >= 0]
    is_label = np.eye(left_out.shape[1])[labels]
    stated = np.column_stack([probabilities.max(axis=1), probabilities])
    came_true = np.column_stack([probabilities.argmax(axis=1) == labels, is_label])
    excess = np.sum(came_true - stated, axis=0)
    standard_error = np.sqrt(np.sum(stated * (1 - stated), axis=0))
    return bool(np.any(excess > np.maximum(2 * standard_error, _NOTICEABLE_GAP * len(labels))))


def _shared_start(fit: Fit) -> Start:
    """The kernel and the inducing inputs of f, which the next model has in common with this one."""
    values = {name: value for name, value in fit.result.fixed.items() if name.startswith("f_")}
    # Learned inducing inputs, and an exact prior's, belong to the rows that this model used.
    values.pop("f_inducing", None)
    is_sparse = "f" in fit.placements and not fit.placements["f"].exact
    return Start(values, {"f": fit.placements["f"]} if is_sparse else {})


def _guessing(data: CrowdData) -> float:
    """The log-loss of the classes' shares, which a kernel that has lost the signal would match."""
    shares = data.votes.counts().sum(axis=0) / len(data.votes.label)
    return float(entr(shares).sum())


def choose(scores: pd.DataFrame, *, of_the_truth: bool = False) -> str:
    """The simplest model in `scores` that is within one standard error of the best.

    Among equally simple ones the log-loss decides, and if none was scored the first is taken.
    `of_the_truth` says that the scores are on gold labels. Those are few, so a model of the true
    class then counts as the simplest, and is kept unless another clearly beats it.
    """
    close = scores[scores["difference"] <= np.maximum(scores["standard_error"], _NEGLIGIBLE)]
    if close.empty:
        return str(scores.index[0])
    rank = _COMPLEXITY | dict.fromkeys(_OF_THE_TRUTH if of_the_truth else (), -1)
    return str(min(close.index, key=lambda name: (rank[name], close.loc[name, "log_loss"])))


def _losses(left_out: Floats, data: CrowdData, yardstick: str) -> Floats:
    """The log-loss [N] of `left_out` predictions [N, K], on what `scored_on` named.

    That is each item's gold label, its mean vote, or its majority. Tied leaders share its loss.
    """
    counts = data.votes.counts() if yardstick == "share" else leaders(data.counts())
    log_loss = -np.log(np.maximum(left_out, 1e-12))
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
