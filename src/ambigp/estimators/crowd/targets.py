"""What to predict when the user has not said: a panel's majority, or the true class.

Votes cannot tell whether an item has a true class. Where it has one, as a scene does, careless
annotators spoil the majority. Where it has none, as with offensiveness, their differences are the
very thing to predict. So the majority stays the target unless there is good reason to leave it.
"""

from functools import cached_property

import numpy as np

from ambigp.estimators.crowd.audit.crowd import Crowd
from ambigp.estimators.crowd.audit.doubts import why_unsettled
from ambigp.estimators.crowd.data import MODELS, CrowdData, leaders
from ambigp.io.messages import note

TARGETS = ("label", "clean", "share")

_MATTERS, _SPOILT = 0.015, 0.04  # see `VotesAlone.corrected_share`


def check_target(target: str | None, model: str = "auto") -> None:
    """Refuse a target that is unknown, or that the named model does not offer."""
    if target is not None and target not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    if target is not None and model in MODELS and target not in MODELS[model].targets:
        suitable = ", ".join(name for name, kind in MODELS.items() if target in kind.targets)
        raise ValueError(f"the model {model!r} has no target {target!r}; use auto, {suitable}")


class VotesAlone:
    """What the votes say of the annotators without the features. It is found on first use."""

    def __init__(self, data: CrowdData) -> None:
        self.data = data

    @cached_property
    def crowd(self) -> Crowd:
        """The model of annotators, fitted to the votes."""
        return Crowd.fitted(self.data)

    @cached_property
    def corrected_share(self) -> float:
        """How much more often the consensus is expected to be right than the majority."""
        data, counts = self.data, self.data.votes.counts()
        if len(data.votes.annotators) < 2 or np.count_nonzero(counts, axis=1).max() < 2:
            return 0.0
        if why_unsettled(self.crowd):
            return 0.0
        probabilities = self.crowd.truth.probabilities
        gains = probabilities.max(axis=1) - np.mean(probabilities, axis=1, where=leaders(counts))
        weight = 1.0 if data.weight is None else data.weight
        return float(np.average(gains, weights=data.usable * weight))

    @property
    def is_spoilt(self) -> bool:
        """Whether the annotators differ so much that their majority is a poor label."""
        return self.corrected_share >= _SPOILT


def default_target(model: str, alone: VotesAlone) -> str | None:
    """The target "clean" if gold or groups point beyond the majority, or it is plainly spoilt.

    None leaves it to the model. Where the choice matters, a note says so.
    """
    if alone.data.gold is not None or alone.data.groups is not None:
        return "clean" if model == "auto" or "clean" in MODELS[model].targets else None
    if model in ("annotators", "ordinal") or alone.corrected_share < _MATTERS:
        return None
    finding = (
        "the annotators differ, and weighing them should correct the majority on "
        f"{alone.corrected_share:.0%} of the items"
    )
    if alone.is_spoilt and model == "auto":
        advice = "for the majority, set the target to 'label'"
        note("votes", f"{finding}, so the true class is predicted; {advice}")
        return "clean"
    if alone.is_spoilt:
        note("votes", f"{finding}; the model {model!r} trusts all alike, and 'annotators' does not")
    elif model == "auto":
        advice = (
            "if each item has a true class, set the target to 'clean', and otherwise to 'label'"
        )
        note("votes", f"{finding}; {advice}")
    return None
