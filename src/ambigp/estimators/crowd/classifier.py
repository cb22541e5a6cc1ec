"""A scikit-learn classifier that learns from crowd votes."""

import warnings
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ambigp.estimators.crowd import audit, selection
from ambigp.estimators.crowd.data import MODELS, CrowdData, majority
from ambigp.estimators.crowd.inputs import (
    Confidence,
    Features,
    checked_confidence,
    checked_votes,
    item_ids,
    note_id_columns,
    recoded,
)
from ambigp.estimators.methods import RandomState, as_method, as_seed
from ambigp.estimators.scaling import Scaling
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start, fit_from
from ambigp.inference.method import Method
from ambigp.inference.runtime.memory import require_memory_for_prior
from ambigp.inference.runtime.progress import showing
from ambigp.io.votes.labels import Names
from ambigp.io.votes.memory import VotesLike
from ambigp.models.base.checks import as_matrix
from ambigp.models.crowd.annotators import GPAnnotators
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.gp.hyperparameters import Learn
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel


class CrowdClassifier(ClassifierMixin, BaseEstimator):
    """A calibrated Gaussian-process classifier for labels that people disagree on.

    Args:
        model: "gpc", "gpc-conf", "gpc-plus", "votes", "annotators", or "auto" for the one whose
            leave-one-out predictions are best.
        method: "ep", "variational", "laplace", "svi", "nuts", "elliptical", or a method such as
            `EP(tol=1e-4)`. "auto" is EP for two classes and the variational method for more.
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
        scores_: The table that "auto" chose from; None if there was no choice to make.
        fit_: The underlying `Fit`, which works on standardised features.

    Example:
        >>> import ambigp as ag
        >>> X = [[-3], [-2], [-1], [1], [2], [3]]
        >>> votes = ag.Votes.from_counts([[3, 0], [3, 0], [2, 1], [1, 2], [0, 3], [0, 3]])
        >>> ag.CrowdClassifier("gpc", progress=False).fit(X, votes).predict([[-2.5], [2.5]])
        array([0, 1])
    """

    def __init__(
        self,
        model: str = "auto",
        *,
        method: str | Method = "auto",
        kernel: Kernel | None = None,
        inducing: int | str | ArrayLike | Learn | None = "auto",
        positive: object = None,
        random_state: RandomState = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.method = method
        self.kernel = kernel
        self.inducing = inducing
        self.positive = positive
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Features, y: VotesLike, confidence: Confidence | None = None) -> Self:
        """Learn from features and votes.

        Args:
            X: [N, D] numbers. A DataFrame's index holds the items' ids.
            y: Labels [N]; a long DataFrame (item, annotator, label); a wide table
                [N, annotators] with NaN for no vote; or `Votes`, as from `Votes.from_counts`.
            confidence: [N] or [N, C]: anything known about the training labels' reliability. By
                default it is the share of the votes that the majority has.

        Returns:
            The classifier itself.

        Example:
            >>> import ambigp as ag
            >>> X = [[-3], [-2], [-1], [1], [2], [3]]
            >>> wide = [["cat", "cat"]] * 3 + [["dog", None]] * 3
            >>> ag.CrowdClassifier("gpc", progress=False).fit(X, wide).classes_.tolist()
            ['cat', 'dog']
        """
        if self.model not in ("auto", *MODELS):
            raise ValueError(f"model must be one of auto, {', '.join(MODELS)}, not {self.model!r}")
        method, seed = as_method(self.method), as_seed(self.random_state)
        features = self._features(X, reset=True)
        items = item_ids(X, len(features))
        note_id_columns(X)
        given = checked_votes(y, items, None)
        votes = checked_votes(given, items, self.positive)
        scaling = Scaling.standardising(features)
        data = CrowdData(scaling(features), votes, checked_confidence(confidence, items, votes))

        names = selection.candidates(data) if self.model == "auto" else [self.model]
        with showing(self.progress):
            name, scores, fits = names[0], None, dict[str, Fit]()
            if len(names) > 1:
                self._require_memory(len(features))
                name, scores, fits = selection.select(names, data, self._fit)
            self._check_choice(name, data)
            reusable = name in fits and (method is None or repr(method) == repr(fits[name].method))
            self.fit_ = fits[name] if reusable else self._fit(name, data, None, method, seed)
        self.annotator_fit_ = None if name == "annotators" else fits.get("annotators")
        self.model_, self.scores_ = name, scores
        # scikit-learn's scorers take two classes to be sorted, whichever is the positive one.
        self.classes_ = given.classes if len(given.classes) == 2 else votes.classes
        self.scaling_, self.training_ = scaling, data
        return self

    def predict_proba(self, X: Features, *, target: str | None = None) -> NDArray[np.float64]:
        """The probability of each class.

        Args:
            X: [N, D] the features of new items. A DataFrame's columns may be in any order.
            target: "label" for the majority of a panel like those in training, "clean" for the
                class without labelling noise, or "share" for one vote. Each model offers some of
                these, and has its own default.

        Returns:
            Probabilities [N, K], in the order of `classes_`.

        Example:
            >>> import ambigp as ag
            >>> X, y = [[-3], [-2], [-1], [1], [2], [3]], ["cat"] * 3 + ["dog"] * 3
            >>> clf = ag.CrowdClassifier("gpc", progress=False).fit(X, y)
            >>> clf.predict_proba([[0]]).round(2)
            array([[0.5, 0.5]])
        """
        probabilities = self._probabilities(X, target)
        same_order = self.classes_[0] == self.training_.votes.classes[0]
        return probabilities if same_order else probabilities[:, ::-1]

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

    def held_out(self, X: Features, y: VotesLike) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Probabilities [N, K] and majority classes [N], as `fit_` numbers them; for `compare`.

        A tie, or an item without votes, has the class -1. Unseen labels have classes from K.
        """
        probabilities, known = self._probabilities(X, None), self.training_.votes.classes
        votes = checked_votes(y, item_ids(X, len(probabilities)), None, training=False)
        return probabilities, majority(recoded(votes, known, self.positive is not None).counts())

    def audit(self) -> audit.Audit:
        """Which training labels are likely wrong, and how accurate each annotator is.

        The audit uses the model "annotators", or "gpc-conf" where each item has only one label
        and a confidence. If the classifier is another model, that one is fitted now.

        Returns:
            The DataFrames `items` [N rows] and `annotators` [A rows], with a `summary()`.

        Example:
            >>> import ambigp as ag
            >>> X = [[-3], [-2], [-1], [1], [2], [3]]
            >>> wide = [[0, 0, 0], [0, 0, 1], [0, 0, 1], [1, 1, 0], [1, 1, 0], [1, 1, 1]]
            >>> audit = ag.CrowdClassifier("annotators", progress=False).fit(X, wide).audit()
            >>> audit.items["consensus"].tolist()
            [0, 0, 0, 1, 1, 1]
        """
        check_is_fitted(self, "fit_")
        name = audit.model_for(self.training_)
        if name == self.model_ and self.fit_.has_cavities:
            return audit.audit(self.fit_, self.training_)
        if self.annotator_fit_ is not None and name == "annotators":
            return audit.audit(self.annotator_fit_, self.training_)
        with showing(self.progress):
            return audit.audit(self._fit(name, self.training_), self.training_)

    def coords(self) -> dict[str, Names]:
        """The ids and labels along the axes of `fit_`, which `to_arviz` uses."""
        check_is_fitted(self, "fit_")
        model, votes = self.fit_.model, self.training_.votes
        assert isinstance(model, Classifier)
        found = {"item": votes.items[self.training_.arguments(model)[0]]}
        found |= {"class": votes.classes, "answer": votes.classes}
        if getattr(model, "num_annotators", None) == len(votes.annotators):
            found["annotator"] = votes.annotators
        return found

    def _probabilities(self, X: Features, target: str | None) -> NDArray[np.float64]:
        check_is_fitted(self, "fit_")
        with showing(self.progress):
            scaled = self.scaling_(self._features(X, reset=False))
            return self.fit_.predict_proba(scaled, target=target)

    def _require_memory(self, items: int) -> None:
        """Models are compared on a part of the items, which may fit where the whole does not."""
        if self.inducing is None or isinstance(self.inducing, int | np.integer):
            require_memory_for_prior(items, min(items, int(self.inducing or items)))

    def _fit(
        self,
        name: str,
        data: CrowdData,
        start: Start | None = None,
        method: Method | None = None,
        seed: int = 0,
    ) -> Fit:
        model = self._model(name, data)
        return fit_from(start or Start({}, {}), model, (), data.arguments(model)[1], method, seed)

    def _model(self, name: str, data: CrowdData) -> Classifier:
        f = GP(RBF() if self.kernel is None else self.kernel, inducing=self.inducing)
        model = MODELS[name](f, num_classes=len(data.votes.classes))
        if isinstance(model, GPAnnotators):
            unnamed = bool((data.votes.annotator < 0).any())
            return model.replace(num_annotators=len(data.votes.annotators) + unnamed)
        return model

    def _check_choice(self, name: str, data: CrowdData) -> None:
        counts = data.votes.counts()
        if name == "annotators" and not data.votes.named:
            raise ValueError("the model 'annotators' needs to know who cast each vote")
        if name in ("gpc-conf", "gpc-plus") and data.confidence is None and counts.sum(1).max() < 2:
            raise ValueError(f"the model {name!r} needs a confidence, or several votes an item")
        ties = np.sum(counts.any(axis=1) & (majority(counts) < 0))
        if ties and name.startswith("gpc"):
            if ties == counts.any(axis=1).sum():
                raise ValueError(
                    f"every item's votes are tied; use the model 'votes', not {name!r}"
                )
            message = f"{name!r} leaves out {ties:,} items whose votes are tied; 'votes' uses them"
            if 2 * ties > len(counts):
                message += ". If the table holds counts for each class, use Votes.from_counts"
            warnings.warn(message, stacklevel=3)

    def _features(self, X: Features, *, reset: bool) -> NDArray[np.float64]:
        known = getattr(self, "feature_names_in_", None)
        if not reset and isinstance(X, pd.DataFrame) and known is not None:
            X = X[known] if sorted(map(str, X.columns)) == sorted(known) else X
        array = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
        matrix: NDArray[np.float64] = as_matrix(array, "X")
        return matrix
