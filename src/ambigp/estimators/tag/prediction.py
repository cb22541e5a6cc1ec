"""A fitted CRF's probabilities of tags, which are found in one of two ways.

A tagger that has a temperature takes the posterior mean of the potentials, divides it by that
temperature, and solves each chain once. One that has none averages the chains' marginals over draws
from the posterior. `tuning.py` says why there is a temperature.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ambigp.arrays import Floats
from ambigp.estimators.tag.features import FeatureMatrix
from ambigp.estimators.tag.tags import CodedTags
from ambigp.inference.errors import NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.predict.beliefs import graph_marginals
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.crf.exact import clamping
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.structures import as_structures, joined_features

_GAUSSIAN_DRAWS = 256  # which leave a typical error of 0.01, and seldom over 0.05


def marginals(
    fit: Fit,
    X: list[FeatureMatrix],
    temperature: float | None = None,
    known_tags: Sequence[CodedTags] | None = None,
) -> list[Floats]:
    """Each sequence's probabilities of its tags, [T, K].

    Args:
        fit: A fit of the CRF.
        X: Each sequence's features.
        temperature: What the posterior mean potentials are divided by; or None, to average over
            the posterior.
        known_tags: Each sequence's tags to condition on.
    """
    if temperature is not None:
        return ChainPotentials.of(fit, X).marginals(temperature, known_tags)
    return list(fit.predict_proba(X, given=known_tags, num_draws=_num_draws(fit)))


def _num_draws(fit: Fit) -> int:
    """How many draws to average over: all of a sampler's, or a fixed number of a Gaussian's."""
    posterior = fit.result.parts[0][1].posterior
    if isinstance(posterior, Draws):
        num_chains, chain_length = posterior.values["f_weights"].shape[:2]
        return int(num_chains * chain_length)
    return _GAUSSIAN_DRAWS


class ChainPotentials(NamedTuple):
    """The log-potentials of some chains: log p(y) = Σ unary[t, y[t]] + Σ table[y[t], y[t + 1]] + c.

    Attributes:
        unaries: For each sequence, the score [T, K] of each tag at each token.
        table: [K, K] the score of the column's tag following the row's.
    """

    unaries: list[Floats]
    table: Floats

    @classmethod
    def of(cls, fit: Fit, X: list[FeatureMatrix]) -> Self:
        """The posterior mean potentials of a variational `fit`, for sequences with features `X`."""
        table = np.zeros(())
        for weight, part in fit.result.parts:
            assert isinstance(part.posterior, Gaussian)
            table = table + weight * part.posterior.mean["pairwise"]
        f = fit.latent("f", joined_features(as_structures(X, None, contrast=False))).mean
        return cls(by_sequence(f, [x.shape[0] for x in X]), table)

    @property
    def lengths(self) -> list[int]:
        return [len(unary) for unary in self.unaries]

    def plus(self, evidence: Floats) -> Self:
        """The chains with `evidence` [n, K] added to the unaries of all their n tokens."""
        unary = np.concatenate(self.unaries) + evidence
        return self._replace(unaries=by_sequence(unary, self.lengths))

    @numerics()
    def marginals(
        self, temperature: float, known_tags: Sequence[CodedTags] | None = None
    ) -> list[Floats]:
        """Each sequence's probabilities of its tags, [T, K].

        Args:
            temperature: What the potentials are divided by.
            known_tags: Each sequence's tags to condition on.
        """
        unary = np.concatenate(self.unaries) / temperature
        if known_tags is not None:
            unary += np.asarray(clamping(np.concatenate(known_tags), len(self.table)))
        graph = Graph.chains(self.lengths)
        probabilities = graph_marginals(
            graph, unary[None], self.table[None] / temperature
        ).probabilities
        if not np.isfinite(probabilities).all():
            raise NumericalError("the prediction is not finite; check the scale of the features")
        return by_sequence(probabilities, self.lengths)


def by_sequence(rows: ArrayLike, lengths: ArrayLike) -> list[Floats]:
    """`rows` [n, ...] of all tokens, cut into sequences of these `lengths`."""
    return np.split(np.asarray(rows, float), np.cumsum(lengths)[:-1])
