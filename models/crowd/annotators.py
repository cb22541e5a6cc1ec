"""GPAnnotators: a classifier that learns how each annotator errs.

An item's true class k is summed out of the likelihood of its votes v_r, given by annotators a_r:

    p(votes | f) = Σ_k p(k | f) Π_r confusion[a_r, k, v_r]

This is the model of [1], with a GP classifier in place of its fixed class proportions, and with
the anchored tables of `ambigp.models.annotators`.

References:
    [1] Dawid and Skene. Maximum likelihood estimation of observer error-rates using the EM
        algorithm. Applied Statistics 28(1), 1979.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import NDArray

from ambigp.models.annotators import beside_gp
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.panels import Panels
from ambigp.models.base.checks import AnyArray, require_known_annotators, require_same_length
from ambigp.models.base.immutable import is_concrete
from ambigp.models.base.model import PreparedData, SiteValues, Training
from ambigp.models.crowd.classifier import Classifier, LabelNoise, items
from ambigp.models.crowd.vote_likelihoods import ConfusedVotes

_SIMULATED_PANELS = 20_000  # over all the true classes


class GPAnnotators(Classifier):
    """Each item has a true class, which each annotator reports through a confusion matrix.

    The tables are those of `Annotators`, and inference starts them where the votes alone put them.
    The variational method also tries a start that trusts the votes as they are.

    Its data are features `X` [N, D] and `votes` [N, R], with -1 for none. Each column is one
    annotator, unless `annotators` [N, R] says who gave each vote. `gold` [N] may hold the true
    classes of some items, with -1 for the others.

    Args:
        f: The GP over the features.
        num_classes: Read from the data if left out.
        variation: How far annotators differ, as a share of the lead in logits that makes three
            answers in four right.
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
    variation: float = beside_gp.VARIATION
    num_annotators: int | None = None

    targets = ("clean", "label", "share")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.variation >= 0:
            raise ValueError(f"variation must not be negative, but is {self.variation}")

    def __call__(
        self,
        X: AnyArray,
        votes: AnyArray | None = None,
        annotators: AnyArray | None = None,
        *,
        overflow: AnyArray | None = None,
        gold: AnyArray | None = None,
        weight: AnyArray | None = None,
    ) -> None:
        """The NumPyro program.

        Args:
            X: Features, [N, D].
            votes: Classes [N, R], with -1 for an empty seat; or None to simulate them.
            annotators: [N, R], who gave each vote. Without it each column of `votes` is one
                annotator, so it is needed to simulate.
            overflow: [W, 3], further votes, as in `Panels`.
            gold: [N] known true classes, with -1 for none.
            weight: [N], the number of times that each item counts.
        """
        if annotators is None:
            votes = self._required(votes, "votes")
            annotators = np.broadcast_to(np.arange(votes.shape[1]), votes.shape)
        require_same_length(X=X, votes=votes, annotators=annotators)
        if not is_concrete(annotators) and None in (self.num_annotators, self.num_classes):
            raise ValueError("give num_annotators and num_classes when JAX traces the data")
        classes = self.num_classes or (2 if votes is None else max(2, np.asarray(votes).max() + 1))
        num_annotators = self.num_annotators or np.asarray(annotators).max() + 1
        f = self._latent(X, classes, weight)
        tables = beside_gp.gp_tables(self.variation, num_annotators, classes)
        log_confusion = self.log_confusion(beside_gp.sampled_sites(tables))
        numpyro.deterministic("confusion", jnp.exp(log_confusion))
        with items(len(X), weight):
            confused = ConfusedVotes(f, log_confusion, annotators, overflow, gold)
            numpyro.sample("votes", confused, obs=votes)

    def log_confusion(self, values: SiteValues) -> Array:
        """log p(answer | annotator, true class) as [A, K, K], from a fit's hyperparameters."""
        tables = beside_gp.gp_tables(self.variation, *values["leaning"].shape)
        return beside_gp.log_tables(tables, values)[:, 0]

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"votes": ("item", "vote"), **beside_gp.DIMS}

    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Self, PreparedData]:
        model, data = super().prepare(*args, **kwargs)
        _, annotator, _ = Panels.of(data).long()
        num_seen = int(annotator.max(initial=0)) + 1
        require_known_annotators(self.num_annotators, num_seen)
        return model.replace(num_annotators=self.num_annotators or num_seen), data

    def starts(self, data: PreparedData) -> Sequence[SiteValues]:
        """Two starts for the tables: their mode given the votes alone, and the votes as given."""
        tables = beside_gp.gp_tables(
            self.variation, self.num_annotators or 1, self.num_classes or 2
        )
        ballots = Ballots(*Panels.of(data).long(), gold=data.get("gold"), weight=data.get("weight"))
        return beside_gp.starting_sites(tables, self.variation, ballots)

    def _checked(self, data: PreparedData) -> PreparedData:
        votes = self._required(data.get("votes"), "votes")
        return Panels.checked(votes, data.get("annotators"), data.get("overflow")).arguments()

    def counts(self, data: PreparedData) -> NDArray[np.int64]:
        return Panels.of(data).counts(self.num_classes or 2)

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        """How f leads to each target.

        The "clean" class is the true one. A "share" is one vote, by an annotator picked in
        proportion to their votes in training. A "label" is the majority of one of the training
        panels.
        """
        scales, identity = np.ones(1), np.eye(self.num_classes or 2)
        if target == "clean":
            return LabelNoise(scales, identity)
        confusion = np.exp(self.log_confusion(training.hyperparameters))
        if target == "share":
            _, annotator, _ = Panels.of(training.data).long()
            num_votes = np.bincount(annotator, minlength=len(confusion))
            return LabelNoise(scales, np.average(confusion, axis=0, weights=num_votes))
        return LabelNoise(scales, _majority_confusion(confusion, training.data["annotators"]))


def _majority_confusion(
    confusion: NDArray[np.float64], annotators: NDArray[np.integer]
) -> NDArray[np.float64]:
    """p(a panel's most frequent answer | true class) as [K, K], by simulation. Ties are split.

    Args:
        confusion: [A, K, K], each annotator's table.
        annotators: [N, R] panels, with -1 for an empty seat. S of them are picked at random, and
            each votes once on every true class.
    """
    rng, classes = np.random.default_rng(0), confusion.shape[-1]
    panels = rng.choice(annotators[(annotators >= 0).any(axis=1)], _SIMULATED_PANELS // classes)
    cumulative = confusion.cumsum(axis=2)[panels]  # [S, R, true class, answer]
    answers = np.sum(rng.random((*cumulative.shape[:3], 1)) > cumulative[..., :-1], axis=3)
    is_vote = (answers[..., None] == range(classes)) & (panels >= 0)[..., None, None]
    counts = np.sum(is_vote, axis=1)  # [S, true class, answer]
    winners = counts == counts.max(axis=2, keepdims=True)
    # Half a win for every answer, so that none is impossible.
    wins = np.sum(winners / winners.sum(axis=2, keepdims=True), axis=0) + 0.5
    return np.asarray(wins / wins.sum(axis=1, keepdims=True))
