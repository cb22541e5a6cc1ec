"""GPAnnotators: a classifier that learns how each annotator errs.

An item's true class k is summed out of the likelihood of its votes v_r, given by annotators a_r:

    p(votes | f) = Σ_k p(k | f) Π_r confusion[a_r, k, v_r]

This is the model of [1], with a GP classifier in place of its fixed class proportions, and with a
hierarchical prior on the confusion matrices.

References:
    [1] Dawid and Skene. Maximum likelihood estimation of observer error-rates using the EM
        algorithm. Applied Statistics 28(1), 1979.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import NDArray

from ambigp.models.base.checks import AnyArray, as_integers, require_same_length
from ambigp.models.base.immutable import is_concrete
from ambigp.models.crowd.classifier import Classifier, LabelNoise, Training
from ambigp.models.crowd.vote_likelihoods import ConfusedVotes
from ambigp.models.gp.hyperparameters import hyperparameter


class GPAnnotators(Classifier):
    """Each item has a true class, which each annotator reports through a confusion matrix.

    Annotator a's row for true class k is the softmax over answers l of

        pool[k, l] + variation · gap · (skill[a] · [k = l] + leaning[a, l] + ⅔ habits[a, k, l]),

    where skill, leaning and habits are standard normal. An annotator with few votes therefore
    stays near the pool. The pool's prior puts the true class ahead by gap = log(3 (K - 1)), which
    is to say that three votes in four are right.

    Its data are features `X` [N, D] and `votes` [N, R], with -1 for none. Each column is one
    annotator, unless `annotators` [N, R] says who gave each vote.

    Args:
        f: The GP over the features.
        num_classes: Read from the data if left out.
        variation: How far annotators differ, as a share of that gap.
        num_annotators: Read from the data if left out.

    Example:
        The third annotator contradicts the other two, and is found to be the least skilled.

        >>> import ambigp as ag
        >>> X, votes = [[-2.0], [-1.0], [1.0], [2.0]], [[0, 0, 1], [0, 0, 1], [1, 1, 0], [1, 1, -1]]
        >>> model = ag.GPAnnotators(ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0))
        >>> fit = ag.fit(model, X, votes=votes, progress=False)
        >>> print(fit.hyperparameters["skill"].argmin())
        2
    """

    _: dataclasses.KW_ONLY
    variation: float = 0.45
    num_annotators: int | None = None

    targets = ("clean", "label")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.variation >= 0:
            raise ValueError(f"variation must not be negative, but is {self.variation}")

    def __call__(
        self, X: AnyArray, votes: AnyArray | None = None, annotators: AnyArray | None = None
    ) -> None:
        """Classes `votes` [N, R] given by `annotators` [N, R], with -1 for an empty place.

        Without `annotators`, each column of `votes` is one annotator. To simulate votes, give
        `annotators` alone.
        """
        if annotators is None:
            votes = self._required({"votes": votes}, "votes")
            annotators = np.broadcast_to(np.arange(votes.shape[1]), votes.shape)
        require_same_length(X=X, votes=votes, annotators=annotators)
        if not is_concrete(annotators) and None in (self.num_annotators, self.num_classes):
            raise ValueError("give num_annotators and num_classes when JAX traces the data")
        classes = self.num_classes or (2 if votes is None else max(2, np.asarray(votes).max() + 1))
        num_annotators = self.num_annotators or np.asarray(annotators).max() + 1
        f = self._latent(X, classes)
        priors = {
            "pool": dist.Normal(_gap(classes) * np.eye(classes), 1.0),
            "skill": dist.Normal().expand([num_annotators]),
            "leaning": dist.Normal().expand([num_annotators, classes]),
            "habits": dist.Normal().expand([num_annotators, classes, classes]),
        }
        log_confusion = self.log_confusion({k: hyperparameter(k, v) for k, v in priors.items()})
        numpyro.deterministic("confusion", jnp.exp(log_confusion))
        with numpyro.plate("item", len(X)):
            numpyro.sample("votes", ConfusedVotes(f, log_confusion, annotators), obs=votes)

    def log_confusion(self, values: dict[str, Any]) -> Array:
        """log p(answer | annotator, true class) as [A, K, K], from a fit's hyperparameters."""
        classes = len(values["pool"])
        deviation = values["skill"][:, None, None] * np.eye(classes) + values["leaning"][:, None]
        deviation += 2 / 3 * values["habits"]
        return jax.nn.log_softmax(values["pool"] + self.variation * _gap(classes) * deviation)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        table = ("annotator", "class", "answer")
        names = {"pool": table[1:], "skill": table[:1], "habits": table, "confusion": table}
        return {"votes": ("item", "vote"), "leaning": ("annotator", "answer"), **names}

    def prepare(self, *args: Any, **kwargs: Any) -> tuple["GPAnnotators", dict[str, Any]]:
        model, data = super().prepare(*args, **kwargs)
        found = int(data["annotators"].max()) + 1
        if found > (self.num_annotators or found):
            raise ValueError(f"the model has {self.num_annotators} annotators, the data {found}")
        return model.replace(num_annotators=self.num_annotators or found), data

    def _checked(self, data: dict[str, Any]) -> dict[str, Any]:
        votes = np.asarray(self._required(data, "votes"))
        votes = np.nan_to_num(votes, nan=-1) if votes.dtype.kind == "f" else votes
        votes = as_integers(votes, "votes", ndim=2, lowest=-1)
        annotators = data.get("annotators")
        if annotators is None:  # move each row's votes to its front, so that gaps cost nothing
            width = max(1, (votes >= 0).sum(axis=1).max())
            annotators = np.argsort(votes < 0, axis=1, kind="stable")[:, :width]
            votes = np.take_along_axis(votes, annotators, axis=1)
        annotators = as_integers(annotators, "annotators", ndim=2, lowest=-1)
        if annotators.shape != votes.shape or (annotators[votes >= 0] < 0).any():
            raise ValueError("annotators must have the shape of votes, and name every voter")
        return {"votes": votes, "annotators": np.where(votes >= 0, annotators, -1)}

    def counts(self, data: dict[str, Any]) -> NDArray[np.int64]:
        classes = max(self.num_classes or 2, int(data["votes"].max()) + 1)
        return np.asarray(np.sum(data["votes"][..., None] == np.arange(classes), axis=1))

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        """The "label" is the majority of panels like those seen; "clean" is the true class."""
        scales, identity = super().label_noise(training, target)
        if target == "clean":
            return LabelNoise(scales, identity)
        rng, classes = np.random.default_rng(0), len(identity)
        panels = training.data["annotators"]
        panels = rng.choice(panels[(panels >= 0).any(axis=1)], 20_000 // classes)
        cumulative = np.exp(self.log_confusion(training.hyperparameters)).cumsum(axis=2)[panels]
        answers = np.sum(rng.random((*cumulative.shape[:3], 1)) > cumulative[..., :-1], axis=3)
        counts = np.sum((answers[..., None] == range(classes)) & (panels >= 0)[..., None, None], 1)
        winners = counts == counts.max(axis=2, keepdims=True)
        wins = np.sum(winners / winners.sum(axis=2, keepdims=True), axis=0) + 0.5
        return LabelNoise(scales, wins / wins.sum(axis=1, keepdims=True))


def _gap(classes: int) -> float:
    """The lead of the true class's logit at which three votes in four are right."""
    return math.log(3 * (classes - 1))
