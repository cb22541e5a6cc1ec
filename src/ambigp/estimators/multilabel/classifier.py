"""A scikit-learn classifier for items that may each have several tags."""

import copy
import os
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ambigp.arrays import Codes, Flags, Floats
from ambigp.encoders.base import Encoder
from ambigp.estimators.crowd import inputs, matching, suggestion
from ambigp.estimators.crowd.audit.crowd import Crowd
from ambigp.estimators.crowd.audit.doubts import not_converged
from ambigp.estimators.crowd.data import CrowdData
from ambigp.estimators.crowd.features import TakesInputs
from ambigp.estimators.crowd.inputs import AnnotatorGroups, Features, Gold
from ambigp.estimators.crowd.targets import check_target
from ambigp.estimators.crowd.training import Trainer
from ambigp.estimators.methods import RandomState, as_method, as_seed
from ambigp.estimators.multilabel.audit import MultiLabelAudit, audit_of_tags
from ambigp.estimators.multilabel.crowd import fit_crowd, readings, refit_crowd
from ambigp.estimators.multilabel.data import TagData, likeliest_sets
from ambigp.estimators.multilabel.reading import read_sets, with_text_labels
from ambigp.estimators.multilabel.targets import TargetCalibrations
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start, fit_from
from ambigp.inference.method import Method
from ambigp.inference.runtime.progress import showing
from ambigp.inference.variational.method import Variational
from ambigp.io.reviews import split_review
from ambigp.io.votes.labels import Names
from ambigp.io.votes.memory import VotesLike, as_votes
from ambigp.models.crowd.tags import GPTags
from ambigp.models.gp.hyperparameters import Learn
from ambigp.models.kernels import Kernel

_SUREST = 1e-15
_LEAST_DISPERSION = 0.25  # votes that say nothing give labels with no variance at all


class MultiLabelClassifier(ClassifierMixin, TakesInputs):
    """A Gaussian-process classifier for votes that each hold any number of tags.

    One fit gives a probability for each tag. The tags share the kernel, and each annotator's skill.

    Args:
        target: What to predict. "clean" is an item's true tags, "label" those that most of a panel
            like those in training would tick, and "share" one vote. None means "label", or "clean"
            if there are gold labels or groups.
        encoder: `TextEncoder()` or `ImageEncoder()`, with which X is always [N] texts or images.
        method: As for `CrowdClassifier`. "auto" is the variational method, whose cost grows slowly
            with the number of tags.
        kernel: The kernel over the standardised features; by default `RBF()`.
        inducing: The number of inducing inputs, an array [M, D] of them in standardised units,
            None for an exact GP, or "auto"; as for `GP`.
        random_state: Seeds SVI and MCMC. The other methods are deterministic.
        progress: Whether to show progress on standard error.

    Attributes:
        classes_: [T] the tags: sorted, or in the order of y's columns if it has one for each.
        target_: The `target` that was given or settled on.
        calibration_: What turns the GP's probabilities into each target's.
        encoder_: The encoder, held to the revision that it had in training; or None.
        fit_: The underlying `Fit` of `GPTags`, which works on standardised features.

    Example:
        >>> import ambigp as ag
        >>> X = [[x] for x in range(-9, 9)]
        >>> y = ["cold"] * 6 + ["cold;wet"] * 6 + ["wet"] * 6
        >>> tags = ag.MultiLabelClassifier(progress=False).fit(X, y)
        >>> tags.classes_.tolist(), tags.predict([[-8], [0]]).tolist()
        (['cold', 'wet'], [[True, False], [True, True]])
    """

    def __init__(
        self,
        *,
        target: str | None = None,
        encoder: Encoder | None = None,
        method: str | Method = "auto",
        kernel: Kernel | None = None,
        inducing: int | str | ArrayLike | Learn | None = "auto",
        random_state: RandomState = None,
        progress: bool = True,
    ) -> None:
        self.target = target
        self.encoder = encoder
        self.method = method
        self.kernel = kernel
        self.inducing = inducing
        self.random_state = random_state
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags

    def fit(
        self,
        X: Features,
        y: VotesLike,
        *,
        gold: Gold | None = None,
        groups: AnnotatorGroups | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from features and votes.

        Args:
            X: As for `CrowdClassifier.fit`.
            y: Votes in any form that `CrowdClassifier.fit` takes, in which a label is "a;b", a list
                or a set. An empty one, or "none", is a vote for no tag, and None is no vote. Or a
                matrix [N, T] of 0 and 1 with a column for each tag; as a DataFrame, it may have a
                row for each vote, with the columns item and annotator.
            gold: Trusted sets of tags for some items, which are never overruled.
            groups, sample_weight: As for `CrowdClassifier.fit`.

        Returns:
            The classifier itself.
        """
        fitted = copy.copy(self)  # so that a failure leaves an earlier fit as it was
        data = fitted._read(X, y, gold, groups, sample_weight)
        with showing(self.progress):
            fitted._learn(data)
        self.__dict__ = fitted.__dict__
        return self

    def predict_proba(self, X: Features, *, target: str | None = None) -> Floats:
        """The probability [N, T] of each tag in `classes_`. A row need not add up to 1.

        Args:
            X: [N, D] the features of new items.
            target: "label", "clean" or "share"; by default `target_`.
        """
        return self._probabilities(self._scaled(X)[0], target)

    def decision_function(self, X: Features) -> Floats:
        """The log odds [N, T] of each tag, by which scikit-learn's scorers rank the items `X`."""
        return np.asarray(logit(self.predict_proba(X).clip(_SUREST, 1 - _SUREST)))

    def predict(self, X: Features) -> Flags:
        """Which tags [N, T] of items with the features `X` [N, D] are likelier than not."""
        return self.predict_proba(X) > 0.5

    def score(self, X: Features, y: VotesLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the items whose predicted tags are exactly the majority's.

        Args:
            X: [N, D] the features of new items.
            y: Votes on them, in any form that `fit` takes. A tied tag is right either way, and
                items without votes are not scored. A matrix's columns are those of `classes_`.
            sample_weight: [N] the weight of each item.
        """
        data = self._new_votes(X, y)
        is_wrong = data.contradicts_majority(self._probabilities(data.sets.X, None) > 0.5)
        weights = (data.num_votes > 0) * np.asarray(1.0 if sample_weight is None else sample_weight)
        return float(np.average(~is_wrong, weights=weights))

    def held_out(self, X: Features, y: VotesLike) -> tuple[list[Floats], list[Codes]]:
        """For `compare`: each item's chances [T, 2] of no and yes for each tag, and majorities [T].

        A tie, or an item without votes, has the majority -1.
        """
        data = self._new_votes(X, y)
        present, majority = self._probabilities(data.sets.X, None), data.majority()
        labels = np.where(majority == 0.5, -1, majority).astype(np.intp)
        return list(np.stack([1 - present, present], axis=-1)), list(labels)

    def suggest(self, X: Features, n: int = 10) -> pd.DataFrame:
        """Which items to have labelled next: those with the most tags expected to be wrong.

        Args:
            X: [P, D] the features of the pool. Items that have votes or gold already are skipped.
            n: The size of the batch.

        Returns:
            The table of `CrowdClassifier.suggest`, whose `label` is a set such as "a;b".
        """
        pool = suggestion.Pool.unlabelled(self, X, n)
        probabilities = self._probabilities(pool.X, None)
        num_right = np.maximum(probabilities, 1 - probabilities).sum(axis=1)
        return pool.batch(num_right, *likeliest_sets(probabilities, self.classes_))

    def audit(self, *, report: str | os.PathLike[str] | None = None) -> MultiLabelAudit:
        """Which training items' tags are likely wrong, and how accurate each annotator is.

        This is `aggregate`, in which the features also have a say.

        Args:
            report: An HTML page to write, with the labels to check.
        """
        check_is_fitted(self, "fit_")
        data, seed = TagData.of(self.training_, self.classes_), as_seed(self.random_state or 0)
        with showing(self.progress):
            crowd = fit_crowd(data)
            left_out = self._left_out(data, crowd)
            crowd = refit_crowd(data, crowd, left_out, as_method(self.method), seed)
        notes = not_converged("GP", self.fit_.result.failures)
        return self._presented(audit_of_tags(data, crowd, notes), report)

    def coords(self) -> dict[str, Names]:
        """The ids and the tags along the axes of `fit_`, which `to_arviz` uses."""
        check_is_fitted(self, "fit_")
        return {"item": self.training_.votes.items[self.training_.usable], "tag": self.classes_}

    def _new_votes(self, X: Features, y: VotesLike) -> TagData:
        """New items' scaled features and their votes, read by the fitted tags."""
        scaled, items = self._scaled(X)
        labels, columns = with_text_labels(y)
        is_unnamed = columns is not None and columns.tolist() == list(range(len(self.classes_)))
        tags = np.arange(len(self.classes_)) if is_unnamed else self.classes_
        matching.require_ids(X, labels, None, items)
        votes = read_sets(as_votes(labels, items), (), tags)[0]
        return TagData.of(CrowdData(scaled, votes, None), tags)

    def _read(
        self,
        X: Features,
        y: VotesLike,
        gold: Gold | None,
        groups: AnnotatorGroups | None,
        sample_weight: ArrayLike | None,
    ) -> TagData:
        """Check the settings and the data, and learn the features' scaling and the tags."""
        check_target(self.target)
        as_method(self.method)  # to refuse an unknown one before any work
        if y is None:
            raise ValueError(
                "MultiLabelClassifier requires y to be passed, but the target y is None"
            )
        features, items = self._check_training(X)
        labels, tags = with_text_labels(y)
        gold, picked = split_review(gold, items)
        matching.require_ids(X, labels, gold, items)
        votes, trusted, self.classes_ = read_sets(as_votes(labels, items), [gold], tags)
        if len(votes.classes) < 2:
            raise ValueError("every vote is for the same tags; a classifier needs two classes")
        weight = inputs.checked_weight(sample_weight, items)
        group_names = inputs.checked_groups(groups, votes)
        scaled = self._learn_features(features, weight)
        self.training_ = CrowdData(
            scaled, votes, None, trusted, weight, groups=group_names, picked=picked
        )
        return TagData.of(self.training_, self.classes_)

    def _learn(self, data: TagData) -> None:
        """Fit the GP to what the votes say of each item, and then calibrate each target."""
        crowd = fit_crowd(data)
        self.fit_ = self._fit_gp(data, crowd, as_method(self.method) or Variational())
        left_out = self._left_out(data, crowd)
        crowd = refit_crowd(data, crowd, left_out)
        self.calibration_ = TargetCalibrations.fitted(data, left_out, crowd)
        asks_for_truth = data.sets.gold is not None or data.sets.groups is not None
        self.target_ = self.target or ("clean" if asks_for_truth else "label")

    def _fit_gp(self, data: TagData, crowd: Crowd, method: Method) -> Fit:
        """Fit `GPTags` to the usable items, with the `crowd`'s readings as soft labels."""
        rows = data.sets.usable
        tags = readings(crowd)[rows]
        weight = np.ones(len(tags)) if data.sets.weight is None else data.sets.weight[rows]
        arguments = {
            "X": data.sets.X[rows],
            "tags": tags,
            "weight": weight / _dispersion(tags, weight),
        }
        model = GPTags(Trainer(self.kernel, self.inducing).gp)
        return fit_from(Start({}, {}), model, (), arguments, method, as_seed(self.random_state))

    def _left_out(self, data: TagData, crowd: Crowd) -> Floats:
        """Each item's probability [N, T] of each tag, from its features and the other items."""
        fit = self.fit_ if self.fit_.has_cavities else self._fit_gp(data, crowd, Variational())
        usable, probabilities = data.sets.usable, np.empty((len(data.sets.X), len(data.tags)))
        probabilities[usable] = fit.loo_proba()
        if not usable.all():
            probabilities[~usable] = fit.predict_proba(data.sets.X[~usable])
        return probabilities

    def _probabilities(self, scaled: Floats, target: str | None) -> Floats:
        """The calibrated probabilities [N, T] of a `target`, at `scaled` features [N, D]."""
        check_target(target)
        with showing(self.progress):
            return self.calibration_(self.fit_.predict_proba(scaled), target or self.target_)


def _dispersion(tags: Floats, weight: Floats) -> float:
    """The variance of probabilities `tags` [N, T], over that of 0s and 1s with the same means.

    A probability is a less noisy label than a 0 or a 1. Quasi-likelihood (Wedderburn, 1974) allows
    for that by dividing each item's `weight` [N] by this ratio.
    """
    means = np.average(tags, axis=0, weights=weight)
    variances = np.average((tags - means) ** 2, axis=0, weights=weight)
    return max(float(variances.sum() / np.sum(means * (1 - means))), _LEAST_DISPERSION)
