"""The consensus of several people's tags: the model of annotators, with a CRF as its prior.

1. The model `Annotators` is fitted to the votes alone.
2. A CRF learns the tags that this gives, under a narrow prior. A wide one would learn each rare
   word's votes by heart, and give them back as if the word had said so.
3. `Annotators` is fitted again, given what the CRF expects of each token from the words and from
   the votes on its neighbours.

An annotator's previous tag is not given to the model as a context. In step 1 the tables would then
explain the insides of spans with no help from the true tags, and in step 3 it gains little.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ambigp.estimators.annotators import fields
from ambigp.estimators.annotators.posterior import CrowdPosterior, Truth
from ambigp.estimators.tag import training
from ambigp.estimators.tag.potentials import ChainPotentials, by_sequence
from ambigp.estimators.tag.spans import Grammar
from ambigp.inference.fitted import Fit
from ambigp.inference.method import Method
from ambigp.inference.predict.smoothed import floored_log
from ambigp.io.messages import quote
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.model import Annotators
from ambigp.models.crf.annotations import anonymous_annotator, as_ballots, checked_annotations
from ambigp.models.kernels import Kernel


class TagConsensus(NamedTuple):
    """A fitted `crowd`, and the fit of the CRF that is the `prior` on its tokens' readings."""

    prior: Fit
    crowd: CrowdPosterior

    @classmethod
    def fitted(
        cls,
        data: training.TaggedSequences,
        grammar: Grammar,
        kernel: Kernel | None,
        method: Method | None,
        seed: int,
    ) -> Self:
        """Take the module's three steps.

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
        first = CrowdPosterior.fitted(model, ballots._replace(gold=None), None, seed)
        prior = training.narrow_fit(agreed(data, first.truth(ballots), grammar), kernel, seed)
        informed = cls(prior, first).ballots(data.X, data.y)._replace(gold=None)
        return cls(prior, CrowdPosterior.fitted(model, informed, method, seed))

    def ballots(self, X: list[Any], y: Sequence[Any]) -> Ballots:
        """The coded tags `y` of features [T, D], with what the CRF expects of each token."""
        ballots = token_ballots(X, y)
        evidence = fields.evidence(self.crowd, ballots)
        marginals = np.concatenate(ChainPotentials.of(self.prior, X).plus(evidence).marginals(1.0))
        return ballots._replace(expected=fields.expected(floored_log(marginals), evidence))

    def truth(self, X: list[Any], y: Sequence[Any]) -> Truth:
        """The true tags of all tokens, given their features and their coded tags."""
        return self.crowd.truth(self.ballots(X, y))


def token_ballots(X: Sequence[Any], y: Sequence[Any]) -> Ballots:
    """The coded tags `y` of some sequences, whose tokens are numbered through."""
    return as_ballots(checked_annotations(y, [x.shape[:1] for x in X]))


def agreed(
    data: training.TaggedSequences, truth: Truth, grammar: Grammar
) -> training.TaggedSequences:
    """The data with the likeliest valid tags under `truth`. What nobody tagged stays unknown."""
    is_tagged = list(data.tagged_tokens())
    probabilities = by_sequence(truth.probabilities, [len(tokens) for tokens in is_tagged])
    y = [
        np.where(known, grammar.best(marginals), -1).astype(np.int32)
        for known, marginals in zip(is_tagged, probabilities, strict=True)
    ]
    tags = np.concatenate(y)
    if len(used := np.unique(tags[tags >= 0])) < 2:
        raise ValueError(
            f"the annotators' consensus is {quote(str(data.coding.classes[used[0]]))} for every "
            "token, so there is nothing to learn; have more sequences tagged, or give trusted tags"
        )
    return data._replace(y=y)
