"""One image's probabilities under a fitted bag."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.estimators.segment.bagging.ensemble import Learner, bagged_logits, bagged_marginals
from ambigp.estimators.segment.bagging.potentials import Prediction
from ambigp.estimators.segment.consensus import Expected
from ambigp.estimators.segment.featuriser import Featuriser, Source
from ambigp.inference.predict.smoothed import floored_log, smoothed
from ambigp.models.annotators.ballots import Codes
from ambigp.models.crf.annotations import Annotations
from ambigp.models.crf.smoothing import Smoothing


class Predictor(NamedTuple):
    """All that prediction needs, so that it can be sent to a worker."""

    features: Featuriser
    learners: Sequence[Learner]
    smoothing: Smoothing | None

    def alone(self, source: Source) -> Prediction:
        """Probabilities [*shape, K]. A model of flat images takes a stack slice by slice."""
        if len(source.shape) == 3 and not self.features.volumes:
            each = [self.alone(source.plane(z)) for z in range(source.shape[0])]
            return Prediction(np.stack([p for p, _ in each]), all(ok for _, ok in each))
        if self.smoothing is None:
            return bagged_marginals(self.learners, self.features(source))
        graph = self.smoothing.sharpened(self.features.contrast(source))
        return _shaped(source, *smoothed(self.smoothing, graph, self._logits(source)))

    def given(
        self, crowd: CrowdPosterior, edges: bool, job: tuple[Source, Annotations]
    ) -> Prediction:
        """The probabilities given annotators' masks too. Where they are silent, the prediction."""
        (source, annotations), smoothing = job, self.smoothing or Smoothing()
        if len(source.shape) == 3 and not self.features.volumes:
            planes = enumerate(np.arange(len(annotations.gold)).reshape(source.shape[0], -1))
            each = [
                self.given(crowd, edges, (source.plane(z), annotations.at(i))) for z, i in planes
            ]
            return Prediction(np.stack([p for p, _ in each]), all(ok for _, ok in each))
        graph, f = self.features.contrast(source), self._logits(source)
        expected = Expected.of(crowd, annotations, graph, f, edges=edges)
        truth, converged = expected.truth(crowd, annotations), expected.converged
        if (silent := annotations.highest < 0).any():
            prior = smoothed(smoothing, smoothing.sharpened(graph), f)
            truth[silent], converged = prior.probabilities[silent], converged and prior.converged
        return _shaped(source, truth, converged)

    def expected(
        self, crowd: CrowdPosterior, edges: bool, job: tuple[Source, Annotations, Codes]
    ) -> NDArray[np.floating]:
        """The `Expected` readings [n, K] of some pixels of a training image, given its masks."""
        source, annotations, pixels = job
        graph, f = self.features.contrast(source), self._logits(source)
        return np.asarray(Expected.of(crowd, annotations, graph, f, edges=edges).readings[pixels])

    def _logits(self, source: Source) -> NDArray[np.float32]:
        assert self.smoothing is not None
        f = np.empty((math.prod(source.shape), len(self.learners[0].draws[0].mean)), np.float32)
        for first, X in self.features.blocks(source):
            if self.smoothing.average == "logits":
                f[first : first + len(X)] = bagged_logits(self.learners, X)
            else:
                mean = bagged_marginals(self.learners, X).probabilities
                f[first : first + len(X)] = floored_log(mean)
        return f


def _shaped(source: Source, probabilities: NDArray[np.floating], converged: bool) -> Prediction:
    maps = probabilities.astype(np.float32, copy=False).reshape(*source.shape, -1)
    return Prediction(maps, converged)
