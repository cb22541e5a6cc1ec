"""The label audit: each item's true class, given its features and its votes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr, ndtr, softmax
from scipy.stats import beta

from ambigp.estimators.crowd.data import CrowdData, agreement, majority
from ambigp.inference.errors import NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.confusion.panels import Panels
from ambigp.models.crowd.annotators import GPAnnotators
from ambigp.models.crowd.classifier import Classifier

type Floats = NDArray[np.float64]

_LOGIT_VARIANCE = 1.5  # of annotators' accuracies, before their votes are seen


@dataclass(frozen=True, repr=False)
class Audit:
    """What `CrowdClassifier.audit` found.

    Attributes:
        items: A row for each training item, in the order of X. `majority` is missing for a tie
            or no votes. `consensus` is the most probable true class, and `probability` its
            probability. `p_wrong` is the probability that the majority (in a tie, a leader picked
            at random) is not the true class; `vote_value` is what one more vote would tell about
            that class, in bits. `wrong_rank` and `vote_rank` order the items by them, from 1.
        annotators: A row for each named annotator, least accurate first: `votes`, `accuracy`,
            and the 90% interval from `lower` to `upper`.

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

    def summary(self, top: int = 5) -> str:
        """A few lines on the most suspect labels and annotators.

        Args:
            top: The number of rows in each list.
        """
        items = self.items
        labelled = items[items["majority"].notna()]
        changed = int((labelled["majority"] != labelled["consensus"]).sum())
        shown = ["votes", "majority", "consensus", "probability"]
        parts = [
            f"{len(items):,} items, {len(labelled):,} with a majority label. About "
            f"{labelled['p_wrong'].sum():,.0f} of those labels are expected to be wrong, and the "
            f"consensus overturns {changed:,}.",
            "Most likely wrong:\n"
            + _text(labelled.nsmallest(top, "wrong_rank")[[*shown, "p_wrong"]]),
            "Another vote would help most:\n"
            + _text(items.nsmallest(top, "vote_rank")[[*shown, "vote_value"]]),
        ]
        if len(self.annotators):
            parts.append(
                "Least accurate annotators (90% interval):\n" + _text(self.annotators[:top])
            )
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return self.summary()


def model_for(data: CrowdData) -> str:
    """The model that explains wrong labels: by the user's confidence if that is all there is."""
    single = data.votes.counts().sum(axis=1).max() == 1 and not data.votes.named
    return "gpc-conf" if single and data.confidence is not None else "annotators"


def audit(fit: Fit, data: CrowdData) -> Audit:
    """Audit `data` with a fit of the model that `model_for` names.

    An item's true class z has the posterior

        p(z | features, votes) ∝ p(z | features, the other items' votes) · p(its votes | z),

    whose first factor is the leave-one-out prediction, so that no vote counts twice. The value of
    one more vote v, from a typical annotator, is the mutual information H(v) - E H(v | z).
    """
    assert isinstance(fit.model, Classifier)
    if not fit.has_cavities:
        raise NumericalError("the audit needs leave-one-out predictions, which this fit lacks")
    votes, counts = data.votes, data.votes.counts()
    rows, _ = data.arguments(fit.model)
    log_posterior = np.log(np.maximum(data.left_out(fit, "clean"), 1e-300))
    evidence, typical = _vote_evidence(fit)
    log_posterior[rows] += evidence
    posterior = softmax(log_posterior, axis=1)

    labels, leaders = majority(counts), counts == counts.max(axis=1, keepdims=True)
    right = np.sum(posterior * leaders, axis=1) / leaders.sum(axis=1)
    information = entr(posterior @ typical).sum(axis=1) - posterior @ entr(typical).sum(axis=1)
    items = pd.DataFrame(
        {
            "votes": counts.sum(axis=1),
            "majority": np.where(labels >= 0, votes.classes.astype(object)[labels], np.array(None)),
            "agreement": np.where(counts.any(axis=1), agreement(counts), np.nan),
            "consensus": votes.classes[posterior.argmax(axis=1)],
            "probability": posterior.max(axis=1),
            "p_wrong": np.where(counts.any(axis=1), 1 - right, np.nan),
            "vote_value": np.maximum(information, 0) / np.log(2),
        },
        index=pd.Index(votes.items, name="item"),
    )
    for rank, column in (("wrong_rank", "p_wrong"), ("vote_rank", "vote_value")):
        items[rank] = items[column].rank(ascending=False, method="first", na_option="bottom")
    items = items.astype({"wrong_rank": int, "vote_rank": int})
    return Audit(items, _annotators(data, posterior))


@numerics()
def _vote_evidence(fit: Fit) -> tuple[Floats, Floats]:
    """log p(each item's votes | its class) [N, K], and a typical voter's confusion [K, K]."""
    if isinstance(fit.model, GPAnnotators):
        tables, who = fit.model.log_confusion(fit.hyperparameters), fit.kwargs["annotators"]
        evidence = np.asarray(Panels.of(fit.kwargs).log_likelihood(tables))
        cast = np.bincount(who[who >= 0], minlength=len(tables))
        return evidence, np.average(np.exp(tables), axis=0, weights=cast)
    _, typical = fit.label_noise("label")
    mean, variance = (
        x[: len(fit.kwargs["y"]), None]
        for x in max(fit.result.parts, key=lambda part: part[0])[1].cavities["g"]
    )
    flip = np.maximum(ndtr(mean / np.sqrt(1 + variance)), 1e-12)
    given = np.eye(len(typical))[fit.kwargs["y"]]
    return np.log((1 - flip) * given + flip / len(typical)), typical


def _annotators(data: CrowdData, posterior: Floats) -> pd.DataFrame:
    """Each annotator's probability of giving the true class, as a Beta around the pool's.

    The interval is widened by the uncertainty about which of their votes were right.
    """
    votes, size = data.votes, len(data.votes.annotators)
    named = votes.annotator >= 0
    correct = posterior[votes.item, votes.label]
    pool = np.clip(correct.mean(), 0.01, 0.99)
    cast, right, right_variance = (
        np.bincount(votes.annotator[named], weights[named], size)
        for weights in (np.ones(len(named)), correct, correct * (1 - correct))
    )
    strength = 1 / (_LOGIT_VARIANCE * pool * (1 - pool))  # the prior, as a number of votes
    total = cast + strength
    mean = (right + strength * pool) / total
    variance = mean * (1 - mean) / (total + 1) + right_variance / total**2
    weight = np.maximum(mean * (1 - mean) / variance - 1, 0.1)
    lower, upper = beta.interval(0.9, weight * mean, weight * (1 - mean))
    columns = {"votes": cast.astype(int), "accuracy": mean, "lower": lower, "upper": upper}
    table = pd.DataFrame(columns, index=pd.Index(votes.annotators, name="annotator"))
    return table.sort_values("accuracy", kind="stable")


def _text(table: pd.DataFrame) -> str:
    shown = table.reset_index().astype(object).fillna("-").infer_objects()
    return str(shown.to_string(index=False, float_format="{:.2f}".format))
