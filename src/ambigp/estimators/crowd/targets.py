"""What to predict when the user has not said: a panel's majority, or the true class.

Votes cannot tell whether an item has a true class. Where it has one, as a scene does, careless
annotators spoil the majority. Where it has none, as with offensiveness, their differences are the
very thing to predict. So the majority stays the target unless there is good reason to leave it.
"""

from ambigp.estimators.crowd.data import MODELS, CrowdData
from ambigp.estimators.crowd.differences import differences
from ambigp.io.messages import note

TARGETS = ("label", "clean", "share")

_MATTERS, _SPOILT = 0.03, 0.2  # shares of the items whose majority the annotators' tables overturn


def check_target(model: str, target: str | None) -> None:
    """Refuse a target that is unknown, or that the named model does not offer."""
    if target is not None and target not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    if target is not None and model in MODELS and target not in MODELS[model].targets:
        others = ", ".join(name for name, each in MODELS.items() if target in each.targets)
        raise ValueError(f"the model {model!r} has no target {target!r}; use auto, {others}")


def default_target(model: str, data: CrowdData) -> str | None:
    """The target "clean" if gold says that true classes exist, or the majority is plainly spoilt.

    None leaves it to the model. Where the choice matters, a note says so.
    """
    if data.gold is not None:
        return "clean" if model == "auto" or "clean" in MODELS[model].targets else None
    if model in ("annotators", "ordinal") or not (found := differences(data)).clear:
        return None
    finding = (
        "the annotators differ, and weighing them overturns the majority on "
        f"{found.overturned:.0%} of the items"
    )
    if found.overturned >= _SPOILT and model == "auto":
        advice = "for the majority, set the target to 'label'"
        note("votes", f"{finding}, so the true class is predicted; {advice}")
        return "clean"
    if found.overturned >= _SPOILT:
        note("votes", f"{finding}; the model {model!r} trusts all alike, and 'annotators' does not")
    elif found.overturned >= _MATTERS and model == "auto":
        advice = (
            "if each item has a true class, set the target to 'clean', and otherwise to 'label'"
        )
        note("votes", f"{finding}; {advice}")
    return None
