"""The consensus of several people's tags: the model of annotators, with a CRF as its prior.

1. The model `Annotators` is fitted to the votes alone.
2. A CRF learns the tags that this gives, under a narrow prior. A wide one would learn each rare
   word's votes by heart, and give them back as if the word had said so.
3. `Annotators` is fitted again, given what the CRF expects of each token from the words and from
   the votes on its neighbours.

An annotator's table of mistakes does not depend on the tag that they gave to the token before. If
it did, it could explain the insides of spans in step 1 with no help from the true tags.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ambigp.estimators.annotators import fields
from ambigp.estimators.annotators.posterior import CrowdPosterior, Truth
from ambigp.estimators.tag import training
from ambigp.estimators.tag.features import FeatureMatrix
from ambigp.estimators.tag.prediction import ChainPotentials, by_sequence
from ambigp.estimators.tag.spans import Grammar
from ambigp.estimators.tag.tags import CodedTagging, TagCoding, stacked, trusted
from ambigp.inference.fitted import Fit
from ambigp.inference.method import Method
from ambigp.inference.predict.smoothed import floored_log
from ambigp.io.messages import quote
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.model import Annotators
from ambigp.models.crf.annotations import anonymous_annotator, as_ballots, checked_annotations
from ambigp.models.kernels import Kernel


class AnnotatedSequences(NamedTuple):
    """Training sequences as the user gave them, before any consensus is taken.

    Attributes:
        X: Each sequence's features.
        y: Each sequence's trusted tags, or its annotators' tags.
        coding: The names of the tags and of the annotators.
    """

    X: list[FeatureMatrix]
    y: list[CodedTagging]
    coding: TagCoding

    def without_untagged(self) -> Self:
        """The sequences in which at least one token has a tag."""
        tagged = [i for i, tagging in enumerate(self.y) if stacked(tagging).max() >= 0]
        return self._replace(X=[self.X[i] for i in tagged], y=[self.y[i] for i in tagged])

    def as_given(self) -> training.TaggedSequences:
        """The data of a CRF, if there are no annotators and so all tags are trusted."""
        return training.TaggedSequences(self.X, trusted(self.y), self.coding)

    def as_agreed(self, truth: Truth, grammar: Grammar) -> training.TaggedSequences:
        """The data of a CRF: the likeliest valid tags under `truth`, where anybody gave a tag."""
        is_tagged = [stacked(tagging).max(axis=0) >= 0 for tagging in self.y]
        probabilities = by_sequence(truth.probabilities, [len(tokens) for tokens in is_tagged])
        y = [
            np.where(known, grammar.best(marginals), -1).astype(np.int32)
            for known, marginals in zip(is_tagged, probabilities, strict=True)
        ]
        tags = np.concatenate(y)
        if len(used := np.unique(tags[tags >= 0])) < 2:
            raise ValueError(
                f"the annotators' consensus is {quote(str(self.coding.classes[used[0]]))} for "
                "every token, so there is nothing to learn; have more sequences tagged, or give "
                "trusted tags"
            )
        return training.TaggedSequences(self.X, y, self.coding)


class TagConsensus(NamedTuple):
    """The two fitted models that together give the consensus of any sequence's annotators.

    Attributes:
        prior: The CRF of step 2, which says what tags the words lead one to expect.
        crowd: The posterior of `Annotators`, which says how each annotator errs.
    """

    prior: Fit
    crowd: CrowdPosterior

    @classmethod
    def fitted(
        cls,
        data: AnnotatedSequences,
        grammar: Grammar,
        kernel: Kernel | None,
        method: Method | None,
        seed: int,
    ) -> Self:
        """Fit the CRF and the model of annotators, in the three steps at the top of this file.

        Args:
            data: The sequences, with their annotators' tags.
            grammar: Which tags may follow which.
            kernel: The CRF's, or None for the default.
            method, seed: For the last step, which NUTS takes if `method` is a sampler.
        """
        annotations = checked_annotations(data.y, [x.shape[:1] for x in data.X])
        ballots = as_ballots(annotations)
        if np.bincount(ballots.item).max(initial=0) < 2:
            message = "no token has two annotators' tags, so their mistakes are taken for the truth"
            warnings.warn(message, stacklevel=3)
        model = Annotators(
            anonymous=anonymous_annotator(annotations),
            pooled=False,
            num_classes=len(data.coding.classes),
            num_annotators=len(data.coding.annotators),
        )
        # Trusted sequences have no votes, so they tell nothing of the annotators.
        votes_alone = CrowdPosterior.fitted(model, ballots._replace(gold=None), None, seed)
        first_consensus = data.as_agreed(votes_alone.truth(ballots), grammar)
        prior = training.narrow_fit(first_consensus, kernel, seed)
        informed = cls(prior, votes_alone).ballots(data.X, data.y)._replace(gold=None)
        return cls(prior, CrowdPosterior.fitted(model, informed, method, seed))

    def ballots(self, X: list[FeatureMatrix], y: Sequence[CodedTagging]) -> Ballots:
        """The votes on all tokens, with what the CRF expects of each from all but its own votes."""
        ballots = token_ballots(X, y)
        evidence = fields.evidence(self.crowd, ballots)
        marginals = np.concatenate(ChainPotentials.of(self.prior, X).plus(evidence).marginals(1.0))
        return ballots._replace(expected=fields.expected(floored_log(marginals), evidence))


def token_ballots(X: Sequence[FeatureMatrix], y: Sequence[CodedTagging]) -> Ballots:
    """The tags `y` as votes and gold labels, on items that are all the sequences' tokens."""
    return as_ballots(checked_annotations(y, [x.shape[:1] for x in X]))
