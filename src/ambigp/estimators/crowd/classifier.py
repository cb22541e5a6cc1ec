"""A scikit-learn classifier that learns from crowd votes."""

import copy
import os
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ambigp.arrays import Codes, Floats
from ambigp.encoders.base import Encoder
from ambigp.estimators.crowd import inputs, matching, selection, suggestion, targets
from ambigp.estimators.crowd.audit.features import audit_with_features, can_stand_in, model_for
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.estimators.crowd.data import MODELS, CrowdData, Numbering, majority
from ambigp.estimators.crowd.features import TakesInputs
from ambigp.estimators.crowd.inputs import AnnotatorGroups, Confidence, Features, Gold
from ambigp.estimators.crowd.ratings import find_scale
from ambigp.estimators.crowd.recalibration import recalibrations
from ambigp.estimators.crowd.training import Trainer, check_choice
from ambigp.estimators.methods import RandomState, as_method, as_seed
from ambigp.inference.fitted import Fit
from ambigp.inference.method import Method
from ambigp.inference.runtime.progress import showing
from ambigp.io.reviews import split_review
from ambigp.io.votes.labels import Names
from ambigp.io.votes.memory import VotesLike
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.gp.hyperparameters import Learn
from ambigp.models.kernels import Kernel


class CrowdClassifier(ClassifierMixin, TakesInputs):
    """A calibrated Gaussian-process classifier for labels that people disagree on.

    Args:
        model: "gpc", "gpc-conf", "gpc-plus", "votes", "annotators", "ordinal", or "auto" for the
            one that suits the votes. Where two might, it fits both and compares them.
        target: What to predict, and to choose the model for. "clean" is an item's true class,
            "label" the majority of a panel like those in training, and "share" one vote. None
            chooses by the majority and leaves the rest to the model; but with gold labels or
            groups, or where bad annotators plainly spoil the majority, it means "clean".
        ordered: True if the labels are ratings, and False if numbers are mere codes. None leaves it
            to the model, if that is "ordinal" or "annotators", and otherwise to the votes.
        encoder: `TextEncoder()` or `ImageEncoder()`, with which X is always [N] texts or images.
        method: "ep", "variational", "laplace", "svi", "nuts", "elliptical", or a method such as
            `EP(tol=1e-4)`. "auto" is EP for two classes and the variational method for more.
            With either sampler, the audit's model of annotators is sampled too, by NUTS.
        kernel: The kernel over the standardised features; by default `RBF()`.
        inducing: The number of inducing inputs, an array [M, D] of them in standardised units,
            None for an exact GP, or "auto"; as for `GP`.
        positive: A label to set against all the others; `classes_` is then "not <label>" and
            "<label>". Two classes keep their names and their order.
        random_state: Seeds SVI and MCMC. The other methods are deterministic.
        progress: Whether to show progress on standard error.

    Attributes:
        classes_: [K] the labels, as they were given.
        model_: The name of the model that was fitted.
        target_: The `target` that was given or settled on; None if it was left to the model.
        scores_: The table that "auto" chose from; None if it fitted one model.
        encoder_: The encoder, held to the revision that it had in training; or None.
        fit_: The underlying `Fit`, which works on standardised features.

    Example:
        >>> import ambigp as ag
        >>> X = [[-3], [-2], [-1], [1], [2], [3]]
        >>> votes = ag.Votes.from_counts([[3, 0], [3, 0], [2, 1], [1, 2], [0, 3], [0, 3]])
        >>> ag.CrowdClassifier("gpc", progress=False).fit(X, votes).predict([[-2.5], [2.5]])
        array([0, 1])
    """

    _is_clone = False

    def __init__(
        self,
        model: str = "auto",
        *,
        target: str | None = None,
        ordered: bool | None = None,
        encoder: Encoder | None = None,
        method: str | Method = "auto",
        kernel: Kernel | None = None,
        inducing: int | str | ArrayLike | Learn | None = "auto",
        positive: object = None,
        random_state: RandomState = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.target = target
        self.ordered = ordered
        self.encoder = encoder
        self.method = method
        self.kernel = kernel
        self.inducing = inducing
        self.positive = positive
        self.random_state = random_state
        self.progress = progress

    def __sklearn_clone__(self) -> Self:
        """Mark each clone. It may be fitted to a fold, so its `fit` makes further checks."""
        clone: Self = super().__sklearn_clone__()
        clone._is_clone = True
        return clone

    def fit(
        self,
        X: Features,
        y: VotesLike,
        confidence: Confidence | None = None,
        *,
        gold: Gold | None = None,
        groups: AnnotatorGroups | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from features and votes.

        Args:
            X: [N, D] numbers, with NaN for a gap; a DataFrame may also hold categories and times.
                With an encoder, [N] texts, or images as arrays or paths. The index of a DataFrame
                or a Series holds the items' ids.
            y: Labels [N]; a long DataFrame (item, annotator, label), whose items are X's index; a
                wide table [N, annotators] with NaN for no vote; or `Votes`, as from
                `Votes.from_counts`.
            confidence: [N] or [N, C]: anything known about the training labels' reliability. By
                default it is the share of the votes that the majority has.
            gold: Trusted labels for some items, as a Series or a dict keyed by X's index, or as
                [N] labels with None for the other items. They are never overruled. The file that
                the audit's page downloads is taken as a DataFrame, with its column "picked".
            groups: For annotators who err together, each one's group, as in
                `{"gpt-4o": "models", "llama": "models"}`. A group then has one voice on an item.
            sample_weight: [N] how many times each item counts. Zero leaves it out.

        Returns:
            The classifier itself.

        Example:
            >>> import ambigp as ag
            >>> X = [[-3], [-2], [-1], [1], [2], [3]]
            >>> wide = [["cat", "cat"]] * 3 + [["dog", None]] * 3
            >>> ag.CrowdClassifier("gpc", progress=False).fit(X, wide).classes_.tolist()
            ['cat', 'dog']
        """
        fitted = copy.copy(self)  # so that a failure leaves an earlier fit as it was
        fitted._learn(fitted._read(X, y, confidence, gold, groups, sample_weight))
        self.__dict__ = fitted.__dict__
        return self

    def predict_proba(self, X: Features, *, target: str | None = None) -> Floats:
        """The probability of each class.

        Args:
            X: [N, D] the features of new items. A DataFrame's columns may be in any order.
            target: "label" for the majority of a panel like those in training, "clean" for the
                class without labelling noise, or "share" for one vote. Each model offers some of
                these, and "votes" also "reading", the majority of a vast panel. The default is
                `target_`, or else the model's own.

        Returns:
            Probabilities [N, K], in the order of `classes_`.

        Example:
            >>> import ambigp as ag
            >>> X, y = [[-3], [-2], [-1], [1], [2], [3]], ["cat"] * 3 + ["dog"] * 3
            >>> clf = ag.CrowdClassifier("gpc", progress=False).fit(X, y)
            >>> clf.predict_proba([[0]]).round(2)
            array([[0.5, 0.5]])
        """
        check_is_fitted(self, "fit_")
        probabilities = self._probabilities(self._scaled(X)[0], target)
        return probabilities[:, pd.Index(self._numbering.classes).get_indexer(self.classes_)]

    def predict(self, X: Features) -> Names:
        """The most probable label of each item.

        Args:
            X: [N, D] the features of new items. A DataFrame's columns may be in any order.

        Returns:
            Labels [N], from `classes_`.

        Example:
            >>> import ambigp as ag
            >>> X, y = [[-3], [-2], [-1], [1], [2], [3]], ["cat"] * 3 + ["dog"] * 3
            >>> clf = ag.CrowdClassifier("gpc", progress=False).fit(X, y)
            >>> clf.predict([[-2.5], [2.5]]).tolist()
            ['cat', 'dog']
        """
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def expected_rating(self, X: Features, *, target: str | None = None) -> Floats:
        """The mean of each item's rating; an ordered Categorical's levels count from 0.

        Args:
            X: [N, D] the features of new items.
            target: As for `predict_proba`. By default it is "share", one more person's rating,
                unless the classifier's own target is "clean".

        Returns:
            Ratings [N].

        Example:
            >>> import ambigp as ag
            >>> X, y = [[-3], [-2], [-1], [1], [2], [3]], [1, 1.5, 2, 2, 2.5, 3]
            >>> clf = ag.CrowdClassifier("ordinal", progress=False).fit(X, y)
            >>> clf.expected_rating([[0]]).round(1)
            array([2.])
        """
        scaled, _ = self._scaled(X)
        if (scale := self._numbering.scale) is None:
            raise ValueError("the labels were not read as ratings; fit the model 'ordinal'")
        if target is None and self.target_ != "clean" and "share" in MODELS[self.model_].targets:
            target = "share"
        return np.asarray(self._probabilities(scaled, target) @ scale.values)

    def suggest(self, X: Features, n: int = 10) -> pd.DataFrame:
        """Which items to have labelled next: those whose two likeliest classes are closest.

        Args:
            X: [P, D] the features of the pool. Items that have votes or gold already are skipped.
            n: The size of the batch.

        Returns:
            A row for each of `n` items, the most useful first, indexed by X's ids or row numbers:
            its `rank`, and its likeliest `label` with that `probability`. With an encoder, also its
            `text`, or the path of its `image`.

        Example:
            >>> import ambigp as ag
            >>> X, y = [[-3], [-2], [-1], [1], [2], [3]], ["cat"] * 3 + ["dog"] * 3
            >>> clf = ag.CrowdClassifier("gpc", progress=False).fit(X, y)
            >>> clf.suggest([[-2.5], [0.0], [2.5]], 1).index.tolist()
            [1]
        """
        pool = suggestion.Pool.unlabelled(self, X, n)
        probabilities = self._probabilities(pool.X, None)
        runner_up, best = np.sort(probabilities, axis=1)[:, -2:].T
        labels = self._numbering.classes[probabilities.argmax(axis=1)]
        return pool.batch(best - runner_up, labels, best)

    def score(self, X: Features, y: VotesLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy against the majority. Ties, and items without votes, are not scored.

        Args:
            X: [N, D] the features of new items. A DataFrame's columns may be in any order.
            y: Votes on them, in any form that `fit` takes.
            sample_weight: [N] the weight of each item.

        Example:
            >>> import ambigp as ag
            >>> X, y = [[-3], [-2], [-1], [1], [2], [3]], ["cat"] * 3 + ["dog"] * 3
            >>> clf = ag.CrowdClassifier("gpc", progress=False).fit(X, y)
            >>> clf.score([[-2.5], [2.5]], ["cat", "cat"])
            0.5
        """
        probabilities, labels = self.held_out(X, y)
        weights = (labels >= 0) * np.asarray(1.0 if sample_weight is None else sample_weight)
        if not weights.any():
            raise ValueError("no item has a majority label to score against")
        return float(np.average(probabilities.argmax(axis=1) == labels, weights=weights))

    def held_out(self, X: Features, y: VotesLike) -> tuple[Floats, Codes]:
        """Probabilities [N, K] and majority classes [N], as `fit_` numbers them; for `compare`.

        A tie, or an item without votes, has the class -1. Unseen labels have classes from K.
        """
        scaled, items = self._scaled(X)
        matching.require_ids(X, y, None, items)
        classes, scale = self._numbering
        votes = inputs.checked_votes(y, items, None, training=False, ratings=scale is not None)
        votes = inputs.recoded(votes, classes, against_rest=self.positive is not None)
        return self._probabilities(scaled, None), majority(votes.counts())

    def audit(self, *, report: str | os.PathLike[str] | None = None) -> Audit:
        """Which training labels are likely wrong, and how accurate each annotator is.

        This is `aggregate`, in which the features also have a say. They speak through the model
        "annotators" or "votes", or "ordinal" for ratings, which is fitted now if need be.
        Where each item has only one label and a confidence, "gpc-conf" judges them instead.

        Args:
            report: An HTML page to write, with the labels to check, the most similar items as
                evidence, and each annotator's confusion table.

        Returns:
            The DataFrames `items` [N rows] and `annotators` [A rows], and more, with a `summary()`.

        Example:
            >>> import ambigp as ag
            >>> X = [[-3], [-2], [-1], [1], [2], [3]]
            >>> wide = [[0, 0, 0], [0, 0, 1], [0, 0, 1], [1, 1, 0], [1, 1, 0], [1, 1, 1]]
            >>> audit = ag.CrowdClassifier("annotators", progress=False).fit(X, wide).audit()
            >>> audit.items["consensus"].tolist()
            [0, 0, 0, 1, 1, 1]
        """
        check_is_fitted(self, "fit_")
        name = model_for(self.training_, self.model_)
        with showing(self.progress):
            fit = self._fit_for_audit(name)
            method, seed = as_method(self.method), as_seed(self.random_state or 0)
            audit = audit_with_features(name, fit, self.training_, method, seed)
        return self._presented(audit, report)

    def coords(self) -> dict[str, Names]:
        """The ids and labels along the axes of `fit_`, which `to_arviz` uses."""
        check_is_fitted(self, "fit_")
        model, votes = self.fit_.model, self.training_.numbered_for(self.model_).votes
        assert isinstance(model, Classifier)
        coordinates = {"item": votes.items[self.training_.arguments(model)[0]]}
        coordinates |= {"class": votes.classes, "answer": votes.classes}
        if getattr(model, "num_annotators", None) == len(votes.annotators):
            coordinates["annotator"] = votes.annotators
        return coordinates

    def _fit_for_audit(self, name: str) -> Fit:
        """A fit of the model `name` that has cavities: one from training if possible."""
        if self.fit_.has_cavities and name == self.model_:
            return self.fit_
        if self.annotator_fit_:
            return self.annotator_fit_
        if self.fit_.has_cavities and can_stand_in(self.model_, name, self.training_):
            return self.fit_
        return Trainer(self.kernel, self.inducing).fit(name, self.training_)

    @property
    def _numbering(self) -> Numbering:
        """The classes and their scale, in the order that `fit_` has them."""
        return Numbering(self.voted_classes_, self.scale_).of_model(self.model_)

    def _read(
        self,
        X: Features,
        y: VotesLike,
        confidence: Confidence | None,
        gold: Gold | None,
        groups: AnnotatorGroups | None,
        sample_weight: ArrayLike | None,
    ) -> CrowdData:
        """Check the settings and the data, and learn the features' scaling and the classes."""
        if self.model not in ("auto", *MODELS):
            raise ValueError(f"model must be one of auto, {', '.join(MODELS)}, not {self.model!r}")
        targets.check_target(self.target, self.model)
        ordered = self.ordered
        if self.model == "ordinal":
            if ordered is not None and not ordered:
                raise ValueError("the model 'ordinal' is for ratings, so ordered cannot be False")
            ordered = True
        checked, items = self._check_training(X)
        gold, picked = split_review(gold, items)
        matching.require_ids(X, y, gold, items)
        as_voted = inputs.checked_votes(y, items, None, ratings=bool(ordered))
        if self._is_clone:
            matching.require_safe_in_folds(X, y, gold, items, as_voted, self.positive)
        votes = inputs.checked_votes(as_voted, items, self.positive, ratings=bool(ordered))
        if self.positive is None:
            inputs.note_sets_of_tags(votes)
        trusted = inputs.checked_gold(gold, items, as_voted, self.positive)
        weight = inputs.checked_weight(sample_weight, items)
        confidence = inputs.checked_confidence(confidence, items, votes)
        scaled = self._learn_features(checked, weight)
        scale = find_scale(
            y, votes, scaled, ordered=ordered, may_be_codes=self.model == "annotators"
        )
        group_names = inputs.checked_groups(groups, votes)
        data = CrowdData(scaled, votes, confidence, trusted, weight, scale, group_names, picked)
        # scikit-learn's scorers take two classes to be sorted, whichever is the positive one.
        order = as_voted if len(as_voted.classes) == 2 else data.numbered_for(self.model).votes
        self.classes_, self.voted_classes_, self.scale_ = order.classes, votes.classes, scale
        return data

    def _learn(self, data: CrowdData) -> None:
        """Choose the target and the model, and fit that model to the checked `data`."""
        method, seed = as_method(self.method), as_seed(self.random_state)
        trainer, alone = Trainer(self.kernel, self.inducing), targets.VotesAlone(data)
        with showing(self.progress):
            target = self.target or targets.default_target(self.model, alone)
            is_auto = self.model == "auto"
            names = selection.candidates(data, target, alone) if is_auto else [self.model]
            name, scores, fits = selection.select(names, data, trainer.fit, target)
            check_choice(name, data, alone)
            reusable = name in fits and (method is None or repr(method) == repr(fits[name].method))
            self.fit_ = fits[name] if reusable else trainer.fit(name, data, None, method, seed)
        self.recalibrations_ = recalibrations(self.fit_)
        auditor = model_for(data, name)  # a rival's fit is kept if the audit would need it
        self.annotator_fit_ = None if auditor in (name, "gpc-conf") else fits.get(auditor)
        self.model_, self.scores_, self.target_, self.training_ = name, scores, target, data

    def _probabilities(self, scaled: Floats, target: str | None) -> Floats:
        """The probabilities [N, K] at `scaled` features [N, D], with `fit_`'s order of classes."""
        target = target or self.target_ or MODELS[self.model_].targets[0]
        with showing(self.progress):
            probabilities = self.fit_.predict_proba(scaled, target=target)
        corrections = self.recalibrations_ or {}
        return corrections[target](probabilities) if target in corrections else probabilities
