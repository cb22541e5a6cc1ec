"""The probabilities of new images under a fitted bag, with warnings of those not to be trusted."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Flags, Indices
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.estimators.segment.bagging.ensemble import Learner, bagged_logits, bagged_marginals
from ambigp.estimators.segment.consensus import ExpectedReadings
from ambigp.estimators.segment.familiarity import Familiarity, Polarity
from ambigp.estimators.segment.featuriser import Featuriser, ImageSource
from ambigp.inference.predict.beliefs import warn_unless_converged
from ambigp.inference.predict.smoothed import floored_log, smoothed
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs, require_client
from ambigp.io.messages import listing
from ambigp.models.crf.annotations import Annotations
from ambigp.models.crf.smoothing import Smoothing

if TYPE_CHECKING:
    from distributed import Client

_CHECKED_PIXELS = 1000  # of an image, for whether they are familiar
_MOST_STRANGE = 0.5  # the share of those above which the image is called unlike the training images
_ADVICE_IF_INVERTED = (
    "the contrast looks inverted, so invert such an image, or label part of it and fit again"
)


class ImagePrediction(NamedTuple):
    """One image's class probabilities, and what there is to warn of.

    Attributes:
        probabilities: [*shape, K]. They are equal where the image holds no data.
        converged: Whether every run of belief propagation behind them converged.
        strange: The share of the pixels that are unlike those of the training images.
        inverted: Whether the image looks like the negative of a training image.
        missing: [*shape] where the image holds no data, if anywhere.
    """

    probabilities: NDArray[np.float32]
    converged: bool
    strange: float = 0.0
    inverted: bool = False
    missing: Flags | None = None

    @classmethod
    def of(cls, source: ImageSource, probabilities: NDArray[np.floating], converged: bool) -> Self:
        """The prediction that gives the pixels of `source` these `probabilities` [n, K]."""
        maps = probabilities.astype(np.float32, copy=False).reshape(*source.shape, -1)
        if source.missing is not None:
            maps[source.missing] = 1 / maps.shape[-1]
        return cls(maps, converged, missing=source.missing)

    @classmethod
    def stacked(cls, source: ImageSource, slices: Sequence[Self]) -> Self:
        """The prediction for a volume, from those for its `slices`."""
        return cls(
            np.stack([plane.probabilities for plane in slices]),
            converged=all(plane.converged for plane in slices),
            strange=float(np.mean([plane.strange for plane in slices])),
            missing=source.missing,
        )


class ImagePredictor(NamedTuple):
    """The fitted parts of a segmenter that prediction needs, so that they can be sent to a worker.

    Attributes:
        smoothing: The edges and the temperature. It is None under the paper's recipe, where each
            learner has edges of its own.
        familiarity, polarity: The checks of a new image, if the model has them.
    """

    features: Featuriser
    learners: Sequence[Learner]
    smoothing: Smoothing | None
    familiarity: Familiarity | None = None
    polarity: Polarity | None = None

    def predict(self, source: ImageSource) -> ImagePrediction:
        """Predict from the image alone. A model of flat images takes a stack slice by slice."""
        if self._takes_by_slice(source):
            slices = [self._predict_whole(source.plane(z)) for z in range(source.shape[0])]
            prediction = ImagePrediction.stacked(source, slices)
        else:
            prediction = self._predict_whole(source)
        inverted = self.polarity is not None and self.polarity.is_inverted(source)
        return prediction._replace(inverted=inverted)

    def consensus(
        self, crowd: CrowdPosterior, edges: bool, job: tuple[ImageSource, Annotations]
    ) -> ImagePrediction:
        """The probabilities of the true classes, given annotators' masks as well as the image.

        A pixel that nobody labelled gets the prediction from the image alone.

        Args:
            crowd: The fitted model of annotators.
            edges: Whether the votes on a pixel inform its neighbours.
            job: The image and its masks, as one argument so that it can be mapped over workers.
        """
        source, annotations = job
        if self._takes_by_slice(source):
            pixels_by_slice = np.arange(len(annotations.gold)).reshape(source.shape[0], -1)
            slices = [
                self.consensus(crowd, edges, (source.plane(z), annotations.at(pixels)))
                for z, pixels in enumerate(pixels_by_slice)
            ]
            return ImagePrediction.stacked(source, slices)
        smoothing, graph = self._smoothing_of(source), self.features.contrast(source)
        f, _ = self._logits(source)
        expected = ExpectedReadings.of(crowd, annotations, graph, f, edges=edges)
        truth, converged = expected.truth(crowd, annotations), expected.converged
        if (unlabelled := annotations.highest < 0).any():
            from_image = smoothed(smoothing, smoothing.sharpened(graph), f)
            truth[unlabelled] = from_image.probabilities[unlabelled]
            converged = converged and from_image.converged
        return ImagePrediction.of(source, truth, converged)

    def expected_readings(
        self, crowd: CrowdPosterior, edges: bool, job: tuple[ImageSource, Annotations, Indices]
    ) -> NDArray[np.floating]:
        """The `ExpectedReadings` [n, K] of some pixels of a training image.

        The arguments are as for `consensus`, but the `job` ends with the pixels' flat indices [n].
        """
        source, annotations, pixels = job
        graph = self.features.contrast(source)
        f, _ = self._logits(source)
        expected = ExpectedReadings.of(crowd, annotations, graph, f, edges=edges)
        return np.asarray(expected.readings[pixels])

    def _takes_by_slice(self, source: ImageSource) -> bool:
        return len(source.shape) == 3 and not self.features.volumes

    def _predict_whole(self, source: ImageSource) -> ImagePrediction:
        if self.smoothing is None:
            marginals = bagged_marginals(self.learners, self.features(source))
            return ImagePrediction.of(source, *marginals)
        smoothing = self._smoothing_of(source)
        f, strange = self._logits(source)
        marginals = smoothed(smoothing, smoothing.sharpened(self.features.contrast(source)), f)
        return ImagePrediction.of(source, *marginals)._replace(strange=strange)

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
            else:  # an older saved model, which averages probabilities
                mean = bagged_marginals(self.learners, X).probabilities
                f[first : first + len(X)] = floored_log(mean)
        return f, num_strange / max(len(checked), 1)


def predict_each[T](
    predict: Callable[[T], ImagePrediction],
    jobs: Iterable[T],
    names: Sequence[str],
    client: "Client | None",
    *,
    show_progress: bool,
) -> Iterator[ImagePrediction]:
    """Yield the images' predictions one at a time, and at the last, warn of any that are doubtful.

    Args:
        predict: A method of an `ImagePredictor`.
        jobs: Its argument for each image. They are read only as they are needed.
        names: What to call each image in a warning.
        client: Its workers take an image each.
        show_progress: Whether to show a bar.
    """
    require_client(client)
    converged, strange, inverted = [], [], []
    with ExitStack() as stack:
        with progress.showing(show_progress):  # which must not outlast a yield
            advance = stack.enter_context(progress.task("Predicting", len(names)))
        for name, prediction in zip(names, map_jobs(predict, jobs, client), strict=True):
            converged.append(prediction.converged)
            if prediction.inverted:
                inverted.append(name)
            elif prediction.strange > _MOST_STRANGE:
                strange.append(name)
            advance(1, "")
            if len(converged) == len(names):  # before the yield, since a caller may stop there
                warn_unless_converged(converged)
                _warn_of_unlike(strange, len(names), "label part of such an image and fit again")
                _warn_of_unlike(inverted, len(names), _ADVICE_IF_INVERTED)
            yield prediction


def _warn_of_unlike(names: Sequence[str], num_images: int, advice: str) -> None:
    if names:
        warnings.warn(
            f"unlike the training images, so the probabilities may be wrong: {listing(names)} "
            f"({len(names)} of {num_images}); {advice}",
            stacklevel=4,
        )
