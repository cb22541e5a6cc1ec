"""Each training item's true class z, given its features and its votes:

    p(z | features, votes) ∝ p(z | features, the other items) · p(its votes | z).

The first factor is the leave-one-out prediction, so that no vote counts twice.

The second takes votes to be independent given z, which is too sure where people err together on
hard items. The posterior is therefore raised to a power, which changes its certainty but not its
likeliest class. For an item with several votes that is ½ if the votes show hard items, 1 if they
rule them out, and in between where they leave it open. Gold labels then adjust the power.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, softmax, xlogy

from ambigp.estimators.crowd.data import CrowdData, leaders
from ambigp.estimators.crowd.hard_items import probability_of_hard_items
from ambigp.inference.errors import NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.crowd.annotators import GPAnnotators
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.crowd.ordinal import GPOrdinal
from ambigp.models.gp.prior import Moments

type Floats = NDArray[np.float64]

_POWER = 0.5  # where there are hard items
_LOG_POWER_SD = 0.7  # before gold is seen
_CORRECTIONS = 0.8  # if more of the gold than this contradicts the votes, it was picked for that


class Truth(NamedTuple):
    """What a model says of the training items, with each one's own gold label left out.

    Attributes:
        posterior: [N, K] the probabilities of the true classes.
        typical: [K, K] p(answer | true class), for the annotator of a vote picked at random.
        tables: [A, K, K] the same for each annotator, if the model has annotators.
        hard: The probability that annotators err together in ways that the model does not know.
    """

    posterior: Floats
    typical: Floats
    tables: Floats | None
    hard: float = 0.0


def model_for(data: CrowdData, chosen: str) -> str:
    """The model that explains wrong labels, when the classifier itself is the `chosen` one."""
    if data.scale is not None and (data.scale.certain or chosen == "ordinal"):
        return "ordinal"
    single = data.votes.counts().sum(axis=1).max() == 1 and not data.votes.named
    return "gpc-conf" if single and data.confidence is not None else "annotators"


@numerics()
def infer_truth(fit: Fit, data: CrowdData) -> Truth:
    """From a fit to `data` of the model that `model_for` names."""
    model = fit.model
    assert isinstance(model, Classifier)
    if not fit.has_cavities:
        raise NumericalError("the audit needs leave-one-out predictions, which this fit lacks")
    prior, (rows, _) = data.left_out(fit, "clean"), data.arguments(model)
    if isinstance(model, GPOrdinal):
        found = model.assess(fit.hyperparameters, fit.kwargs, _cavities(fit, "f", len(rows)))
        prior[rows] = data.from_levels(found.posterior)
        typical, tables = (data.from_levels(data.from_levels(x), -2) for x in found[1:])
        return Truth(prior, typical, tables)
    log_posterior = np.log(np.maximum(prior, 1e-300))
    if isinstance(model, GPAnnotators):
        log_tables = model.log_confusion(fit.hyperparameters)
        log_posterior += np.asarray(data.panels().log_likelihood(log_tables))
        typical, tables = fit.label_noise("share").confusion, np.exp(log_tables)
        hard = probability_of_hard_items(prior, tables, data.panels().long())
        return Truth(softmax(log_posterior, axis=1), typical, tables, hard)
    typical, (mean, variance) = fit.label_noise("label").confusion, _cavities(fit, "g", len(rows))
    flip = np.maximum(ndtr(mean / np.sqrt(1 + variance)), 1e-12)[:, None]
    given = np.eye(len(typical))[fit.kwargs["y"]]
    log_posterior[rows] += np.log((1 - flip) * given + flip / len(typical))
    return Truth(softmax(log_posterior, axis=1), typical, None)


def _cavities(fit: Fit, name: str, size: int) -> Moments:
    _, likeliest = max(fit.result.parts, key=lambda part: part[0])
    return Moments(*(each[:size] for each in likeliest.cavities[name]))


def calibrated(truth: Truth, data: CrowdData) -> tuple[Floats, str]:
    """The posterior [N, K] at its power, and a sentence on how that was found.

    With gold, the power is the likeliest one given how many of those items the consensus gets
    right, under a binomial whose rate is their mean stated probability.
    """
    counts = data.votes.counts()
    power = 1 - (1 - _POWER) * truth.hard * (counts.sum(axis=1) > 1)
    logits = power[:, None] * np.log(np.maximum(truth.posterior, 1e-300))
    rows = np.flatnonzero(data.trusted & counts.any(axis=1))
    unchecked = "No gold labels calibrate these probabilities, so trust their order most."
    if truth.hard > 0.9:
        unchecked = f"The annotators err together on hard items. {unchecked}"
    if data.gold is None or not len(rows) or truth.tables is None:  # GPC^conf has seen the gold
        return softmax(logits, axis=1), unchecked
    gold = data.gold[rows]
    if np.mean(~leaders(counts)[rows, gold]) > _CORRECTIONS:
        return softmax(logits, axis=1), (
            "The gold labels are nearly all corrections, so they cannot calibrate these "
            "probabilities; add the items that were checked and found right."
        )
    right, grid = np.sum(logits[rows].argmax(axis=1) == gold), np.linspace(-3, 3, 121)
    stated = np.array([softmax(np.exp(x) * logits[rows], axis=1).max(axis=1).mean() for x in grid])
    log_density = xlogy(right, stated) + xlogy(len(rows) - right, np.maximum(1 - stated, 1e-12))
    best = grid[np.argmax(log_density - (grid / _LOG_POWER_SD) ** 2 / 2)]
    return softmax(np.exp(best) * logits, axis=1), (
        f"Without their gold labels, the consensus gets {right:,} of {len(rows):,} items right; "
        "the probabilities are calibrated on that."
    )


def with_gold(posterior: Floats, data: CrowdData) -> Floats:
    """The `posterior` [N, K], made certain where there is gold."""
    if data.gold is None:
        return posterior
    return np.where(data.trusted[:, None], np.eye(posterior.shape[1])[data.gold], posterior)
