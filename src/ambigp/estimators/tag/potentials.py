"""Chains under the posterior mean of a fit's potentials, at any temperature."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.inference.errors import NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Gaussian
from ambigp.inference.predict.beliefs import graph_marginals
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.crf.exact import clamping
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.structures import as_structures, joined_features


class ChainPotentials(NamedTuple):
    """Each sequence's `unaries` [T, K], and the `table` [K, K] of transitions."""

    unaries: list[NDArray[np.float64]]
    table: NDArray[np.float64]

    @classmethod
    def of(cls, fit: Fit, X: list[Any]) -> Self:
        """The posterior mean potentials of a variational `fit`, at the features `X` [T, D]."""
        table = np.zeros(())
        for weight, part in fit.result.parts:
            assert isinstance(part.posterior, Gaussian)
            table = table + weight * part.posterior.mean["pairwise"]
        f = fit.latent("f", joined_features(as_structures(X, None, contrast=False))).mean
        return cls(by_sequence(f, [x.shape[0] for x in X]), table)

    @property
    def lengths(self) -> list[int]:
        return [len(unary) for unary in self.unaries]

    def plus(self, evidence: NDArray[np.float64]) -> Self:
        """The chains with `evidence` [n, K] added to the unaries of all their n tokens."""
        unary = np.concatenate(self.unaries) + evidence
        return self._replace(unaries=by_sequence(unary, self.lengths))

    @numerics()
    def marginals(self, temperature: float, known_tags: Any = None) -> list[NDArray[np.float64]]:
        """Each sequence's probabilities of its tags, [T, K].

        Args:
            temperature: What the potentials are divided by.
            known_tags: For each sequence, classes [T] to condition on, with -1 where unknown.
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


def by_sequence(rows: Any, lengths: ArrayLike) -> list[NDArray[np.float64]]:
    """`rows` [n, ...] of all tokens, cut into sequences of these `lengths`."""
    return np.split(np.asarray(rows, float), np.cumsum(lengths)[:-1])
