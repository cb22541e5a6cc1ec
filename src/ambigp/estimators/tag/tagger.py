"""A scikit-learn style estimator that gives each token of a sequence probabilities of its tags."""

from collections.abc import Sequence, Sized
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from ambigp.arrays import Codes, Floats
from ambigp.encoders.text import TextEncoder
from ambigp.estimators.annotators.posterior import Truth
from ambigp.estimators.methods import RandomState, as_method, as_seed
from ambigp.estimators.tag import training
from ambigp.estimators.tag.audit import TagAudit, audited
from ambigp.estimators.tag.consensus import AnnotatedSequences, TagConsensus, token_ballots
from ambigp.estimators.tag.features import FeatureMatrix, SequenceLike, Sequences, TokenFeatures
from ambigp.estimators.tag.prediction import by_sequence, marginals
from ambigp.estimators.tag.scores import TagScores, coded, summary
from ambigp.estimators.tag.spans import Grammar
from ambigp.estimators.tag.tags import (
    TagArray,
    TagCoding,
    Tagging,
    TaggingLike,
    TagList,
    checked_taggings,
    stacked,
    trusted,
)
from ambigp.inference.method import Method
from ambigp.inference.runtime import progress
from ambigp.io.exports.project import Project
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
        annotators_: The annotators' names, in order; empty if all tags were trusted.
        fit_: The `Fit` that predicts. With annotators, it has learned their consensus.
        annotator_fit_: The `Fit` of the CRF that is the consensus's prior, or None.
        crowd_: The posterior of the model `Annotators`, or None.
        temperature_: What the mean potentials are divided by, as held-out sequences chose; or None,
            if predictions average over the posterior, as they do with annotators or a sampler.
        validation_: Scores on training sequences, from fits that left them out: the number of
            `tokens`, the `accuracy`, the `log_loss`, the `f1_by_tag`, and for tags such as BIO's
            the `span_f1`. With annotators their consensus stands for the truth. It is None if
            there were too few tags to hold some out.
        project_: The Label Studio project whose export `ambigp tag fit` read, or None.
        reviewed_: The sentences of that command's `--gold`, as JSON; or None.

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

    def fit(self, X: Sequence[SequenceLike], y: Sequence[TaggingLike]) -> Self:
        """Learn from tagged sequences.

        Args:
            X, y: The sequences and their tags, in the forms that `Tagger` lists. If some elements
                of `y` are dicts by annotator, the plain lists among them are trusted.

        Returns:
            The tagger itself.
        """
        method, seed = as_method(self.method), as_seed(self.random_state)
        if not isinstance(self.encoder, TextEncoder | None):
            raise TypeError(f"encoder must be a TextEncoder, not {self.encoder!r}")
        sequences = Sequences.checked(X)
        taggings = _not_empty(checked_taggings(y, sequences.lengths.tolist()), sequences)
        coding = TagCoding.of(taggings)
        encoder = None
        if self.encoder is not None:
            encoder = clone(self.encoder).set_params(progress=self.progress).fit()
        with progress.showing(self.progress):
            features, matrices = TokenFeatures.fitted(sequences, encoder)
            annotated = AnnotatedSequences(matrices, coding.coded(taggings), coding)
            annotated = annotated.without_untagged()
            examples = (tags for tagging in annotated.y for tags in stacked(tagging))
            grammar = Grammar.of(coding.classes.tolist(), examples)
            if coding.annotators:
                consensus = TagConsensus.fitted(annotated, grammar, self.kernel, method, seed)
                truth = consensus.crowd.truth(consensus.ballots(annotated.X, annotated.y))
                data = annotated.as_agreed(truth, grammar)
            else:
                consensus, data = None, annotated.as_given()
            chain = training.trained(data, self.kernel, method, seed)
        self.fit_, self.temperature_ = chain.fit, chain.temperature
        self.classes_, self.annotators_ = coding.classes, coding.annotators
        self.encoder_, self.features_, self.grammar_ = encoder, features, grammar
        self.annotator_fit_ = consensus.prior if consensus else None
        self.crowd_ = consensus.crowd if consensus else None
        self.validation_ = self._validation(chain.held_out) if chain.held_out else None
        self.project_: Project | None = None
        self.reviewed_: str | None = None
        return self

    def predict_proba(self, X: Sequence[SequenceLike]) -> list[Floats]:
        """Each token's probability of each of `classes_`.

        Args:
            X: Sequences in the form that `fit` had.

        Returns:
            [T, classes] for each.
        """
        sequences = Sequences.checked(X)
        check_is_fitted(self, "fit_")
        with progress.showing(self.progress):
            probabilities = marginals(self.fit_, self._matrices(sequences), self.temperature_)
        return by_sequence(np.concatenate(probabilities), sequences.lengths)  # with the empty ones

    def predict(self, X: Sequence[SequenceLike]) -> list[TagArray]:
        """The most probable tags, among those that are valid in BIO or its variants.

        Args:
            X: As for `predict_proba`.

        Returns:
            [T] for each sequence.
        """
        return self.decode(self.predict_proba(X))

    def decode(self, probabilities: Sequence[NDArray[np.floating]]) -> list[TagArray]:
        """The valid tags [T] for each array [T, classes] of `predict_proba` or `consensus`."""
        check_is_fitted(self, "fit_")
        return [self.classes_[self.grammar_.best(of_sequence)] for of_sequence in probabilities]

    def consensus(self, X: Sequence[SequenceLike], y: Sequence[TaggingLike]) -> list[Floats]:
        """The probabilities of the true tags, given the sequences and what was said of them.

        Args:
            X, y: As for `fit`, by annotators whom it saw. Trusted tags are taken as they are.

        Returns:
            [T, classes] for each sequence.
        """
        sequences = Sequences.checked(X)
        _, truth = self._votes_and_truth(sequences, checked_taggings(y, sequences.lengths.tolist()))
        return by_sequence(truth.probabilities, sequences.lengths)

    def audit(self, X: Sequence[SequenceLike], y: Sequence[TaggingLike]) -> TagAudit:
        """The consensus token by token, where people disagree, and each annotator's reliability.

        Args:
            X, y: As for `consensus`, except that a trusted tag need not be one of `classes_`.

        Returns:
            The tables `tokens` and `annotators`.
        """
        sequences = Sequences.checked(X)
        taggings = checked_taggings(y, sequences.lengths.tolist())
        check_is_fitted(self, "fit_")
        # The model takes a trusted tag that it never saw as unknown, and `audited` puts it back.
        classes = set(self.classes_.tolist())
        within_classes: list[Tagging] = [
            tags if isinstance(tags, dict) else [tag if tag in classes else None for tag in tags]
            for tags in taggings
        ]
        ballots, truth = self._votes_and_truth(sequences, within_classes)
        coding = TagCoding(self.classes_, self.annotators_)
        return audited(taggings, sequences.lengths, ballots, truth, coding, self.grammar_)

    def score(self, X: Sequence[SequenceLike], y: Sequence[TaggingLike]) -> float:
        """The F1 of exact spans for tags such as BIO's, and otherwise the share of right tags.

        Args:
            X, y: As for `fit`, with one tag for each token. Unknown ones are not scored.
        """
        probabilities = self.predict_proba(X)
        truth, predicted = true_tags(y, probabilities), self.decode(probabilities)
        scores = summary(truth, predicted, probabilities, self.classes_)
        return float(scores.get("span_f1", scores["accuracy"]))

    def held_out(
        self, X: Sequence[SequenceLike], y: Sequence[TaggingLike]
    ) -> tuple[list[Floats], list[Codes]]:
        """For `compare`: each sequence's probabilities [T, K] and classes [T], with -1 for none."""
        probabilities = self.predict_proba(X)
        labels = np.maximum(coded(true_tags(y, probabilities), self.classes_), -1)
        return probabilities, np.split(labels, np.cumsum([*map(len, probabilities)])[:-1])

    def coords(self) -> dict[str, TagArray]:
        """The names along the dimensions of `to_arviz`."""
        check_is_fitted(self, "fit_")
        return dict.fromkeys(("class", "neighbour_class"), self.classes_)

    def _validation(self, held_out: training.HeldOutTokens) -> TagScores:
        """The scores of the tokens that training held out, for `validation_`."""
        names = [*self.classes_.tolist(), None]  # so that the label -1 is an unknown tag
        truth = [[names[label] for label in labels] for labels in held_out.labels]
        probabilities = held_out.probabilities
        return summary(truth, self.decode(probabilities), probabilities, self.classes_)

    def _matrices(self, sequences: Sequences) -> list[FeatureMatrix]:
        """The features of each sequence that is not empty."""
        if self.encoder_ is not None:
            self.encoder_.set_params(progress=self.progress)
        return self.features_(sequences, self.encoder_)

    def _votes_and_truth(
        self, sequences: Sequences, taggings: list[Tagging]
    ) -> tuple[Ballots, Truth]:
        """The votes on all tokens of the sequences, and the posterior of their true tags."""
        check_is_fitted(self, "fit_")
        y = TagCoding(self.classes_, self.annotators_).coded(_not_empty(taggings, sequences))
        with progress.showing(self.progress):
            X = self._matrices(sequences)
            if self.annotator_fit_ is None or self.crowd_ is None:
                # Without annotators there are no votes, and the CRF fills in the unknown tags.
                probabilities = marginals(self.fit_, X, self.temperature_, trusted(y))
                return token_ballots(X, y), Truth.independent(np.concatenate(probabilities))
            ballots = TagConsensus(self.annotator_fit_, self.crowd_).ballots(X, y)
            return ballots, self.crowd_.truth(ballots)


def true_tags(y: Sequence[TaggingLike], predicted: Sequence[Sized]) -> list[TagList]:
    """The user's `y`, checked to hold one tag for each token that was `predicted`."""
    taggings = checked_taggings(y, [*map(len, predicted)])
    truth = [tags for tags in taggings if isinstance(tags, list)]
    if len(truth) < len(taggings):
        raise ValueError("scores need one true tag for each token, not several annotators' tags")
    if all(tag is None for tags in truth for tag in tags):
        raise ValueError("there is no known tag to score against")
    return truth


def _not_empty(taggings: list[Tagging], sequences: Sequences) -> list[Tagging]:
    """The taggings of the sequences that are not empty."""
    return [tags for tags, length in zip(taggings, sequences.lengths, strict=True) if length]
