"""A scikit-learn style estimator that gives each token of a sequence probabilities of its tags."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from ambigp.encoders.text import TextEncoder
from ambigp.estimators.annotators.posterior import Truth
from ambigp.estimators.methods import RandomState, as_method, as_seed
from ambigp.estimators.tag import training
from ambigp.estimators.tag.audit import TagAudit, audited
from ambigp.estimators.tag.consensus import TagConsensus, agreed, token_ballots
from ambigp.estimators.tag.features import Sequences, TokenFeatures
from ambigp.estimators.tag.potentials import by_sequence
from ambigp.estimators.tag.scores import coded, summary
from ambigp.estimators.tag.spans import Grammar
from ambigp.estimators.tag.tags import Known, TagCoding, Tagged, checked_tags
from ambigp.inference.method import Method
from ambigp.inference.runtime import progress
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.kernels import Kernel


class Tagger(BaseEstimator):
    """Tags for sequences, from `GPStruct` on chains with the exact likelihood.

    Each sequence of `X` is a list of words, a list of tuples of a word and its attributes, an array
    [T, D] or a sparse matrix. Each element of `y` is T tags, with None for an unknown one; or a
    dict from annotator to such tags, or to several lists of them if the annotators are anonymous.

    Args:
        encoder: A `TextEncoder`, whose features of each word join the built-in ones.
        kernel: By default `Linear` for words and sparse features, which take no other, and `RBF`
            over standardised dense ones.
        method: "auto" for the variational method; "nuts", "elliptical", or a method object.
            With a sampler, NUTS fits the model of annotators too.
        random_state: Fixes the held-out sequences and the samplers.
        progress: Whether to show progress on standard error.

    Attributes:
        classes_: The tags that occurred, in order.
        fit_: The `Fit` that predicts. With annotators, it has learned their consensus.
        annotator_fit_: The `Fit` of the CRF that is the consensus's prior, or None.
        crowd_: The posterior of the model `Annotators`, or None.
        temperature_: What the mean potentials are divided by, as held-out sequences chose; or None,
            if predictions average over the posterior.
        validation_: Scores on training sequences, from fits that left them out: the number of
            `tokens`, the `accuracy`, the `log_loss`, the `f1_by_tag`, and for tags such as BIO's
            the `span_f1`. With annotators their consensus stands for the truth. It is None if
            there were too few tags to hold some out.

    Example:
        >>> import ambigp as ag
        >>> X = [["Ada", "Lovelace", "wrote", "it"], ["ask", "Alan", "Turing"], ["it", "ran"]]
        >>> y = [["B-PER", "I-PER", "O", "O"], ["O", "B-PER", "I-PER"], ["O", None]]
        >>> tagger = ag.Tagger(random_state=0, progress=False).fit(X, y)
        >>> tagger.predict([["ask", "Grace", "Hopper"]])[0].tolist()
        ['O', 'B-PER', 'I-PER']
        >>> tagger.predict_proba(X)[0].shape, tagger.score(X, y)
        ((4, 3), 1.0)
    """

    def __init__(
        self,
        *,
        encoder: TextEncoder | None = None,
        kernel: Kernel | None = None,
        method: str | Method = "auto",
        random_state: RandomState = None,
        progress: bool = True,
    ) -> None:
        self.encoder = encoder
        self.kernel = kernel
        self.method = method
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Sequence[Any], y: Sequence[Any]) -> Self:
        """Learn from tagged sequences.

        Args:
            X, y: As the class describes, whose example shows this method and the others. Where
                some elements of `y` are dicts, the others are trusted.

        Returns:
            The tagger itself.
        """
        method, seed = as_method(self.method), as_seed(self.random_state)
        if not isinstance(self.encoder, TextEncoder | None):
            raise TypeError(f"encoder must be a TextEncoder, not {self.encoder!r}")
        sequences = Sequences.checked(X)
        tagged = _filled(checked_tags(y, sequences.lengths.tolist()), sequences)
        coding = TagCoding.of(tagged)
        encoder = self.encoder and clone(self.encoder).set_params(progress=self.progress).fit()
        with progress.showing(self.progress):
            features, rows = TokenFeatures.fitted(sequences, encoder)
            data = training.TaggedSequences.known(rows, coding.coded(tagged), coding)
            grammar, prior, crowd = Grammar.of(coding.classes.tolist(), data.examples()), None, None
            if coding.annotators:
                prior, crowd = consensus = TagConsensus.fitted(
                    data, grammar, self.kernel, method, seed
                )
                data = agreed(data, consensus.truth(data.X, data.y), grammar)
            self.fit_, self.temperature_, held_out = training.trained(
                data, self.kernel, method, seed
            )
        self.classes_, self.annotators_ = coding
        self.encoder_, self.features_ = encoder, features
        self.project_: Any = None  # the Label Studio project whose export `ambigp tag fit` read
        self.reviewed_: str | None = None  # the sentences of that command's --gold, as JSON
        self.grammar_, self.annotator_fit_, self.crowd_ = grammar, prior, crowd
        self.validation_ = held_out and self._validation(held_out)
        return self

    def predict_proba(self, X: Sequence[Any]) -> list[NDArray[np.float64]]:
        """Each token's probability of each of `classes_`.

        Args:
            X: Sequences in the form that `fit` had.

        Returns:
            [T, classes] for each.
        """
        sequences = Sequences.checked(X)
        check_is_fitted(self, "fit_")
        with progress.showing(self.progress):
            marginals = training.marginals(
                self.fit_, self._rows(sequences), None, self.temperature_
            )
        return by_sequence(np.concatenate(marginals), sequences.lengths)

    def predict(self, X: Sequence[Any]) -> list[NDArray[Any]]:
        """The most probable tags, among those that are valid in BIO or its variants.

        Args:
            X: As for `predict_proba`.

        Returns:
            [T] for each sequence.
        """
        return self.decode(self.predict_proba(X))

    def decode(self, probabilities: Sequence[NDArray[np.floating]]) -> list[NDArray[Any]]:
        """The valid tags [T] for each array [T, classes] of `predict_proba` or `consensus`."""
        check_is_fitted(self, "fit_")
        return [self.classes_[self.grammar_.best(marginals)] for marginals in probabilities]

    def consensus(self, X: Sequence[Any], y: Sequence[Any]) -> list[NDArray[np.float64]]:
        """The probabilities of the true tags, given the sequences and what was said of them.

        Args:
            X, y: As for `fit`, by annotators whom it saw. Trusted tags are taken as they are.

        Returns:
            [T, classes] for each sequence.
        """
        sequences = Sequences.checked(X)
        _, truth = self._judged(sequences, checked_tags(y, sequences.lengths.tolist()))
        return by_sequence(truth.probabilities, sequences.lengths)

    def audit(self, X: Sequence[Any], y: Sequence[Any]) -> TagAudit:
        """The consensus token by token, where people disagree, and each annotator's reliability.

        Args:
            X, y: As for `consensus`.

        Returns:
            The tables `tokens` and `annotators`.
        """
        sequences = Sequences.checked(X)
        tagged = checked_tags(y, sequences.lengths.tolist())
        ballots, truth = self._judged(sequences, tagged)
        coding = TagCoding(self.classes_, self.annotators_)
        return audited(tagged, sequences.lengths, ballots, truth, coding, self.grammar_)

    def score(self, X: Sequence[Any], y: Sequence[Any]) -> float:
        """The F1 of exact spans for tags such as BIO's, and otherwise the share of right tags.

        Args:
            X, y: As for `fit`, with one tag for each token. Unknown ones are not scored.
        """
        probabilities = self.predict_proba(X)
        truth, predicted = true_tags(y, probabilities), self.decode(probabilities)
        scores = summary(truth, predicted, probabilities, self.classes_)
        return float(scores.get("span_f1", scores["accuracy"]))

    def held_out(self, X: Sequence[Any], y: Sequence[Any]) -> tuple[Any, Any]:
        """For `compare`: each sequence's probabilities [T, K] and classes [T], with -1 for none."""
        probabilities = self.predict_proba(X)
        labels = np.maximum(coded(true_tags(y, probabilities), self.classes_), -1)
        return probabilities, np.split(labels, np.cumsum([*map(len, probabilities)])[:-1])

    def coords(self) -> dict[str, Any]:
        """The names along the dimensions of `to_arviz`."""
        check_is_fitted(self, "fit_")
        return dict.fromkeys(("class", "neighbour_class"), self.classes_)

    def _validation(self, held_out: training.HeldOutTokens) -> dict[str, Any]:
        """The value of `validation_`."""
        names = [*self.classes_.tolist(), None]  # so that the label -1 is an unknown tag
        truth = [[names[label] for label in labels] for labels in held_out.labels]
        probabilities = held_out.probabilities
        return summary(truth, self.decode(probabilities), probabilities, self.classes_)

    def _rows(self, sequences: Sequences) -> list[Any]:
        """The features [T, D] of each sequence that is not empty."""
        encoder = self.encoder_ and self.encoder_.set_params(progress=self.progress)
        return self.features_(sequences, encoder)

    def _judged(self, sequences: Sequences, tagged: list[Tagged]) -> tuple[Ballots, Truth]:
        """The votes on all tokens of the sequences, and the posterior of their true tags."""
        check_is_fitted(self, "fit_")
        labels = TagCoding(self.classes_, self.annotators_).coded(_filled(tagged, sequences))
        with progress.showing(self.progress):
            rows = self._rows(sequences)
            if self.annotator_fit_ is None or self.crowd_ is None:
                marginals = training.marginals(self.fit_, rows, labels, self.temperature_)
                return token_ballots(rows, labels), Truth.independent(np.concatenate(marginals))
            ballots = TagConsensus(self.annotator_fit_, self.crowd_).ballots(rows, labels)
            return ballots, self.crowd_.truth(ballots)


def true_tags(y: Sequence[Any], predicted: Sequence[Any]) -> list[Known]:
    """The user's `y`, checked to hold one tag for each token that was `predicted`."""
    tagged = checked_tags(y, [*map(len, predicted)])
    truth = [tags for tags in tagged if isinstance(tags, list)]
    if len(truth) < len(tagged):
        raise ValueError("scores need one true tag for each token, not several annotators' tags")
    if all(tag is None for tags in truth for tag in tags):
        raise ValueError("there is no known tag to score against")
    return truth


def _filled(tagged: list[Tagged], sequences: Sequences) -> list[Tagged]:
    """The tags of the sequences that are not empty."""
    return [item for item, length in zip(tagged, sequences.lengths, strict=True) if length]
