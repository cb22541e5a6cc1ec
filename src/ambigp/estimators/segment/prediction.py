"""One image's probabilities under a fitted bag."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Codes
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.estimators.segment.bagging.ensemble import Learner, bagged_logits, bagged_marginals
from ambigp.estimators.segment.bagging.potentials import PixelProbabilities
from ambigp.estimators.segment.consensus import ExpectedReadings
from ambigp.estimators.segment.familiarity import Familiarity
from ambigp.estimators.segment.featuriser import Featuriser, ImageSource
from ambigp.inference.predict.smoothed import floored_log, smoothed
from ambigp.models.crf.annotations import Annotations
from ambigp.models.crf.smoothing import Smoothing

_CHECKED_PIXELS = 1000  # of an image, for whether they are familiar


class ImagePredictor(NamedTuple):
    """All that prediction needs, so that it can be sent to a worker."""

    features: Featuriser
    learners: Sequence[Learner]
    smoothing: Smoothing | None
    familiarity: Familiarity | None = None

    def alone(self, source: ImageSource) -> PixelProbabilities:
        """Predict from the image alone, without anybody's masks.

        The probabilities are [*shape, K], and are equal where the image holds no data. A model of
        flat images takes a stack slice by slice.
        """
        if len(source.shape) == 3 and not self.features.volumes:
            prediction = _stacked([self.alone(source.plane(z)) for z in range(source.shape[0])])
        elif self.smoothing is None:
            prediction = bagged_marginals(self.learners, self.features(source))
        else:
            smoothing, (f, strange) = self._smoothing_of(source), self._logits(source)
            graph = smoothing.sharpened(self.features.contrast(source))
            prediction = _shaped(source, *smoothed(smoothing, graph, f))._replace(strange=strange)
        if source.missing is not None:
            prediction.probabilities[source.missing] = 1 / prediction.probabilities.shape[-1]
        return prediction._replace(missing=source.missing)

    def given(
        self, crowd: CrowdPosterior, edges: bool, job: tuple[ImageSource, Annotations]
    ) -> PixelProbabilities:
        """The probabilities [*shape, K] of the true classes, given annotators' masks too.

        A pixel that nobody labelled gets the prediction from the image alone.

        Args:
            crowd: The fitted model of annotators.
            edges: Whether the votes on a pixel inform its neighbours.
            job: The image and its masks, as one argument so that it can be mapped over workers.
        """
        source, annotations = job
        if len(source.shape) == 3 and not self.features.volumes:
            planes = enumerate(np.arange(len(annotations.gold)).reshape(source.shape[0], -1))
            jobs = ((source.plane(z), annotations.at(pixels)) for z, pixels in planes)
            return _stacked([self.given(crowd, edges, plane) for plane in jobs])
        smoothing, graph = self._smoothing_of(source), self.features.contrast(source)
        f, _ = self._logits(source)
        expected = ExpectedReadings.of(crowd, annotations, graph, f, edges=edges)
        truth, converged = expected.truth(crowd, annotations), expected.converged
        if (silent := annotations.highest < 0).any():
            prior = smoothed(smoothing, smoothing.sharpened(graph), f)
            truth[silent], converged = prior.probabilities[silent], converged and prior.converged
        return _shaped(source, truth, converged)

    def expected(
        self, crowd: CrowdPosterior, edges: bool, job: tuple[ImageSource, Annotations, Codes]
    ) -> NDArray[np.floating]:
        """The expected readings [n, K] of some pixels of a training image, given its masks."""
        source, annotations, pixels = job
        graph, (f, _) = self.features.contrast(source), self._logits(source)
        return np.asarray(
            ExpectedReadings.of(crowd, annotations, graph, f, edges=edges).readings[pixels]
        )

    def _smoothing_of(self, source: ImageSource) -> Smoothing:
        assert self.smoothing is not None
        return self.smoothing._replace(spacing=self.features.spacing_of(source))

    def _logits(self, source: ImageSource) -> tuple[NDArray[np.float32], float]:
        """The bag's f [n, K], and the share of the pixels with data that are not familiar."""
        assert self.smoothing is not None
        f = np.empty((math.prod(source.shape), len(self.learners[0].draws[0].mean)), np.float32)
        has_data = np.ones(len(f), bool) if source.missing is None else ~source.missing.ravel()
        checked = np.flatnonzero(has_data)
        checked = np.random.default_rng(0).choice(checked, min(len(checked), _CHECKED_PIXELS))
        num_strange = 0
        for first, X in self.features.blocks(source):
            if self.familiarity is not None:
                rows = checked[(first <= checked) & (checked < first + len(X))] - first
                num_strange += int(self.familiarity.is_strange(X[rows]).sum())
            if self.smoothing.average == "logits":
                f[first : first + len(X)] = bagged_logits(self.learners, X)
            else:
                mean = bagged_marginals(self.learners, X).probabilities
                f[first : first + len(X)] = floored_log(mean)
        return f, num_strange / max(len(checked), 1)


def _stacked(slices: Sequence[PixelProbabilities]) -> PixelProbabilities:
    probabilities, converged, strange, _ = zip(*slices, strict=True)
    return PixelProbabilities(np.stack(probabilities), all(converged), float(np.mean(strange)))


def _shaped(
    source: ImageSource, probabilities: NDArray[np.floating], converged: bool
) -> PixelProbabilities:
    maps = probabilities.astype(np.float32, copy=False).reshape(*source.shape, -1)
    return PixelProbabilities(maps, converged)
