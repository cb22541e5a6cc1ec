"""The audit of a classifier, in which the features have a say.

An item's true class has the posterior

    p(class | features, votes) ∝ p(reading | features, the other items) · p(votes, class | reading).

The first factor is a GP model's leave-one-out prediction, so that no vote counts twice, and the
second is the model of annotators.
"""

import numpy as np
from scipy.special import entr

from ambigp.arrays import Floats
from ambigp.estimators.annotators.posterior import Truth
from ambigp.estimators.crowd.audit.assemble import assembled, audit_of_crowd
from ambigp.estimators.crowd.audit.doubts import not_converged
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.estimators.crowd.data import CrowdData
from ambigp.estimators.crowd.fair_coin import flip_chances
from ambigp.estimators.crowd.targets import VotesAlone
from ambigp.inference.errors import NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.method import Method
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.crowd.ordinal import GPOrdinal
from ambigp.models.crowd.votes import GPVotes

_READINGS: dict[object, str] = {GPVotes: "reading", GPOrdinal: "share"}
"""By model, the target that predicts an item's main reading, where that is not "clean".

GPVotes's true class already allows for slips, which the model of annotators would add again.
GPOrdinal's own true levels shrink the ends of the scale, where raters may be unanimous.
"""


def model_for(data: CrowdData, chosen: str) -> str:
    """The GP model that the audit uses, when the classifier itself is the `chosen` one."""
    if data.scale is not None and (data.scale.certain or chosen == "ordinal"):
        return "ordinal"
    single = data.votes.counts().sum(axis=1).max() == 1 and not data.votes.named
    return "gpc-conf" if single and data.confidence is not None else "annotators"


def can_stand_in(chosen: str, name: str, data: CrowdData) -> bool:
    """Whether the classifier's `chosen` model can tell the audit all that the model `name` would.

    "votes" can stand in for "annotators". It trusts everyone alike, so it does only where they are.
    """
    is_plain = (chosen, name) == ("votes", "annotators") and data.groups is None
    return is_plain and not VotesAlone(data).is_spoilt


@numerics()
def audit_with_features(
    name: str, fit: Fit, data: CrowdData, method: Method | None, seed: int
) -> Audit:
    """Audit a classifier's training data, with its leave-one-out predictions as the prior.

    Args:
        name: The GP model's name, as `model_for` gives it.
        fit: That model's fit to `data`.
        data: What is audited.
        method, seed: The user's, with which the model of annotators is fitted.
    """
    if not fit.has_cavities:
        raise NumericalError("the audit needs leave-one-out predictions, which this fit lacks")
    expected = data.left_out(fit, _READINGS.get(type(fit.model), "clean"))
    notes = not_converged("GP", fit.result.failures)
    if name == "gpc-conf":
        truth, vote_values = _by_confidence(fit, data, expected)
        caveat = "Each item has one label, so only the features and the confidence judge it."
        return assembled(data, truth, vote_values, [caveat, *notes], ordered=False)
    ordered = name == "ordinal"
    return audit_of_crowd(data, ordered, expected=expected, method=method, seed=seed, notes=notes)


def _by_confidence(fit: Fit, data: CrowdData, expected: Floats) -> tuple[Truth, Floats]:
    """The true classes under GPC^conf, in which a label is a guess with the chance Φ(g).

    Also what one more label would tell of each [N], in bits: H(label) - E H(label | true class).
    """
    assert isinstance(fit.model, Classifier)
    rows, num_classes = data.arguments(fit.model)[0], expected.shape[1]
    p_guess = np.maximum(flip_chances(fit), 1e-12)[:, None]
    joint = np.maximum(expected, 1e-300)
    joint[rows] *= (1 - p_guess) * np.eye(num_classes)[fit.kwargs["y"]] + p_guess / num_classes
    truth = Truth.independent(joint / joint.sum(axis=1, keepdims=True), data.gold)

    table, probabilities = fit.label_noise("label").confusion, truth.probabilities
    nats = entr(probabilities @ table).sum(axis=1) - probabilities @ entr(table).sum(axis=1)
    return truth, np.maximum(nats, 0) / np.log(2)
