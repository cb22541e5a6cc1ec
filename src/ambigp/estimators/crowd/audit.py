"""The label audit: each item's true class, given its features and its votes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import entr

from ambigp.estimators.crowd.data import CrowdData, agreement, leaders, majority
from ambigp.estimators.crowd.differences import differences
from ambigp.estimators.crowd.reliability import reliabilities
from ambigp.estimators.crowd.truth import Floats, calibrated, infer_truth, with_gold
from ambigp.inference.fitted import Fit
from ambigp.io.messages import listing, printable
from ambigp.models.crowd.ordinal import GPOrdinal

_FEWEST_LOST = 10  # items with a class for their majority, of which the consensus keeps a tenth


@dataclass(frozen=True, repr=False)
class Audit:
    """What `CrowdClassifier.audit` found.

    Attributes:
        items: A row for each training item, in the order of X. `majority` is missing for a tie
            or no votes. `consensus` is the most probable true class, and `probability` its
            probability. `p_wrong` is the probability that the majority (in a tie, a leader picked
            at random) is not the true class; `vote_value` is what one more vote would tell about
            that class, in bits. `wrong_rank` and `vote_rank` order the items by them, from 1.
            Items with a `gold` label keep it, and are ranked last. Ratings also have the
            `expected` true rating. With an encoder, each item has its `text`, or the path of its
            `image`.
        annotators: A row for each named annotator, least accurate first: `votes`, `accuracy`,
            and the 90% interval from `lower` to `upper`. Raters also have a `shift` and a `noise`,
            in the units of their scale.
        notes: How far the probabilities can be trusted, and what the votes cannot settle.
        confusion: [A, K, K] p(answer | true class) of each annotator, in the sorted order of their
            names and of the classes; None if the model has no annotators.

    Example:
        >>> import ambigp as ag
        >>> X = [[-3], [-2], [-1], [1], [2], [3]]
        >>> wide = [[0, 0, 0], [0, 0, 1], [0, 0, 1], [1, 1, 0], [1, 1, 0], [1, 1, 1]]
        >>> audit = ag.CrowdClassifier("annotators", progress=False).fit(X, wide).audit()
        >>> int(audit.annotators["accuracy"].idxmin())  # the third column often dissents
        2
    """

    items: pd.DataFrame
    annotators: pd.DataFrame
    notes: tuple[str, ...] = ()
    confusion: Floats | None = None

    def summary(self, top: int = 5) -> str:
        """A few lines on the most suspect labels and annotators.

        Args:
            top: The number of rows in each list.
        """
        items, raw = self.items, [name for name in ("text", "image") if name in self.items]
        items = items.assign(**{name: items[name].map(_shortened) for name in raw})
        labelled = items[items["majority"].notna()]
        changed = int((labelled["majority"] != labelled["consensus"]).sum())
        shown = ["votes", "majority", "consensus", "probability"]
        parts = [
            f"{len(items):,} items, {len(labelled):,} with a majority label. About "
            f"{labelled['p_wrong'].sum():,.0f} of those labels are expected to be wrong, and the "
            f"consensus overturns {changed:,}.",
            "Most likely wrong:\n"
            + _text(labelled.nsmallest(top, "wrong_rank")[[*shown, "p_wrong", *raw]]),
            "Another vote would help most:\n"
            + _text(items.nsmallest(top, "vote_rank")[[*shown, "vote_value", *raw]]),
        ]
        if len(self.annotators):
            parts.append(
                "Least accurate annotators (90% interval):\n" + _text(self.annotators[:top])
            )
        return printable("\n\n".join([*parts, *self.notes]))

    def __repr__(self) -> str:
        return self.summary()


def audit(name: str, fit: Fit, data: CrowdData) -> Audit:
    """Audit `data` with a fit of the model `name`, which is the one that `model_for` gives."""
    truth = infer_truth(fit, data)
    stated, how = calibrated(truth, data)
    items = _items(data, with_gold(stated, data), truth.typical)
    annotators = reliabilities(data.votes, with_gold(truth.posterior, data))
    size, notes = len(annotators), [how]
    if isinstance(fit.model, GPOrdinal):
        assert data.scale is not None
        items["expected"] = with_gold(stated, data) @ data.scale.values
        _, shift, noise = fit.model.raters(fit.hyperparameters)
        unit = np.where(annotators["votes"] > 0, np.ptp(data.scale.values) / 4, np.nan)
        annotators = annotators.assign(shift=unit * shift[:size], noise=unit * noise[:size])
        notes.append("The labels were read as ratings on a scale.")
    elif name == "annotators":
        notes += [f"{doubt[0].upper()}{doubt[1:]}." for doubt in differences(data).doubts]
    if data.scale is not None and name != "ordinal":
        notes.append("The labels were read as unordered. For ratings, choose the model 'ordinal'.")
    notes += _lost_classes(data, with_gold(stated, data))
    notes += [f"The model did not converge: {failure}." for failure in fit.result.failures]
    tables = None if truth.tables is None else truth.tables[:size]
    return Audit(items, annotators.sort_values("accuracy", kind="stable"), tuple(notes), tables)


def _items(data: CrowdData, posterior: Floats, typical: Floats) -> pd.DataFrame:
    """One more vote v, from a `typical` annotator, is worth the information H(v) - E H(v | z)."""
    votes, counts = data.votes, data.votes.counts()
    names, voted = np.append(votes.classes.astype(object), np.array(None)), counts.any(axis=1)
    right = np.mean(posterior, axis=1, where=leaders(counts))
    information = entr(posterior @ typical).sum(axis=1) - posterior @ entr(typical).sum(axis=1)
    items = pd.DataFrame(
        {
            "votes": counts.sum(axis=1),
            "majority": names[majority(counts)],
            "agreement": np.where(voted, agreement(counts), np.nan),
            "consensus": votes.classes[posterior.argmax(axis=1)],
            "probability": posterior.max(axis=1),
            "p_wrong": np.where(voted, 1 - right, np.nan),
            "vote_value": np.maximum(information, 0) / np.log(2),
        },
        index=pd.Index(votes.items, name="item"),
    )
    for rank, column in (("wrong_rank", "p_wrong"), ("vote_rank", "vote_value")):
        unchecked = items[column].mask(data.trusted)
        items[rank] = unchecked.rank(ascending=False, method="first", na_option="bottom").astype(
            int
        )
    return items if data.gold is None else items.assign(gold=names[data.gold])


def _lost_classes(data: CrowdData, posterior: Floats) -> list[str]:
    """A note on the classes that many majorities chose, and the consensus all but drops."""
    size, labels = posterior.shape[1], majority(data.votes.counts())
    chosen = np.bincount(labels[labels >= 0], minlength=size)
    kept = np.bincount(posterior.argmax(axis=1), minlength=size)
    if not (lost := (chosen >= _FEWEST_LOST) & (10 * kept < chosen)).any():
        return []
    names = listing(data.votes.classes[lost].tolist())
    return [
        f"The consensus takes nearly every majority for {names} to be a mistake. "
        "Check a few such items, and give them as gold labels."
    ]


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 48 else f"{line[:32]}...{line[-13:]}"


def _text(table: pd.DataFrame) -> str:
    shown = table.reset_index().astype(object).map(lambda cell: "-" if pd.isna(cell) else cell)
    return str(shown.to_string(index=False, float_format="{:.2f}".format))
