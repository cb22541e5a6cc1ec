"""The consensus of several people's masks: the model of annotators, with a Potts field as prior.

In the model of annotators, a pixel's *reading* is the class that a careful person would see there,
and each vote is a noisy copy of it. The field joins the readings of neighbours, and takes the bag's
logits and the votes as its evidence. What it expects of a pixel without that pixel's own votes is
then the prior under which the model of annotators weighs them.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.annotators import fields
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.inference.predict.smoothed import log_marginals
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.crf.annotations import Annotations, as_ballots
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.smoothing import Smoothing

# Beside people's votes the image has a small say, and its edges place the outline. Two votes must
# outweigh two neighbours, or a line one pixel wide that both observers drew would be erased.
_FIELD = Smoothing(strength=1.0, sharpness=1.0, unary_weight=0.3)
_BLOCK = 2**16  # pixels whose votes are listed at once


class ExpectedReadings(NamedTuple):
    """The `readings` [n, K] that the field expects of each pixel, without that pixel's votes."""

    readings: NDArray[np.floating]
    converged: bool

    @classmethod
    def of(
        cls,
        crowd: CrowdPosterior,
        annotations: Annotations,
        graph: Graph,
        f: NDArray[np.float32],
        *,
        edges: bool,
    ) -> Self:
        """Spread the votes over the image, to find what each pixel's surroundings say of it.

        Args:
            crowd: The fitted model of annotators.
            annotations: The votes on the image's n pixels.
            graph: The image's lattice, whose strengths are the contrast.
            f: The bag's logits [n, K].
            edges: Whether neighbours are joined. If not, only `f` informs a pixel.
        """
        field = _FIELD if edges else _FIELD._replace(strength=0.0)
        evidence = np.empty_like(f)
        for block, ballots in _blocks(annotations):
            evidence[block] = fields.evidence(crowd, ballots)
        log_q, converged = log_marginals(field, field.sharpened(graph), f, evidence)
        return cls(fields.expected(log_q, evidence), converged)

    def truth(self, crowd: CrowdPosterior, annotations: Annotations) -> NDArray[np.float32]:
        """Each pixel's probabilities of the true classes [n, K], given its own votes too."""
        probabilities = np.empty(self.readings.shape, np.float32)
        for block, ballots in _blocks(annotations):
            informed = ballots._replace(expected=self.readings[block].astype(float))
            probabilities[block] = crowd.truth(informed).probabilities
        return probabilities


def _blocks(annotations: Annotations) -> Iterator[tuple[slice, Ballots]]:
    for first in range(0, len(annotations.gold), _BLOCK):
        block = slice(first, first + _BLOCK)
        yield block, as_ballots([annotations.at(block)])
