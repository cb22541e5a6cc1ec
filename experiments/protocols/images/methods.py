"""The methods that the image experiments compare, on `Segmenter`'s features or an encoder's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier

import ambigp as ag
from ambigp.diagnostics.metrics import Predictions
from ambigp.estimators.segment.bagging.ensemble import bagged_marginals
from ambigp.estimators.segment.featuriser import Featuriser, ImageSource
from ambigp.experiments.baselines import linear_crf
from ambigp.experiments.baselines.linear_crf import EdgeKind, Grid, LinearCRF
from ambigp.experiments.data.images import LabelledImages
from ambigp.inference.predict.beliefs import warn_unless_converged
from ambigp.io.images.arrays import as_images
from ambigp.models.crf.maps import LabelMap

type PredictImage = Callable[[NDArray[np.float32]], Sequence[NDArray[np.float32]]]
"""From an image to the probabilities [H, W, K] of each member of a bag, or of one model."""

_RIDGES = (1e-5, 1e-4, 1e-3, 1e-2)
_PROBE_RIDGES = (1e-3, 1e-2, 1e-1, 1.0)
_MOST_HELD_OUT = 30  # images
_FOREST_PIXELS = 100_000
_FLOOR = 1e-3  # mixed in where a class may get 0, so that no pixel costs an infinite loss


class Effort(NamedTuple):
    """How the methods are trained.

    Attributes:
        features: "built-in" or "given", as for `Segmenter`.
        edges: The kinds of edges that LBMO chooses from on held-out images; PL takes the first.
        learners: The number of members of the paper's bags.
        pixels: The pixels that each learner of the paper's recipe trains on.
        steps: The steps of Adam for LBMO. A member of its bag takes a tenth as many more.
        small: Whether to shrink GPstruct's learners too, for a quick run.
    """

    features: str
    edges: tuple[EdgeKind, ...]
    learners: int
    pixels: int
    steps: int
    small: bool
    seed: int


class _Baselines(NamedTuple):
    """Training images as the linear CRFs take them."""

    features: Featuriser
    grids: list[Grid]
    classes: int

    @classmethod
    def of(cls, train: LabelledImages, effort: Effort) -> "_Baselines":
        images = as_images(train.images)
        features = Featuriser.fitted(list(map(ImageSource, images)), effort.features == "built-in")
        pairs = zip(images, train.labels, strict=True)
        grids = [_grid(features, x, y) for x, y in pairs]
        return cls(features, grids, int(train.labels.max()) + 1)

    def tuned[T](self, train: Callable[[list[Grid], T], LinearCRF], choices: Sequence[T]) -> T:
        """The choice with the least log-loss on a fifth of the images, when trained on the rest."""
        num_held_out = int(np.clip(len(self.grids) // 5, 1, _MOST_HELD_OUT))
        held_out, trained_on = self.grids[:num_held_out], self.grids[num_held_out:]

        def loss(choice: T) -> float:
            crf = train(trained_on, choice)
            predictions = Predictions(
                [crf.predict(grid) for grid in held_out], [g.labels for g in held_out]
            )
            return float(predictions.by_label["log_loss"].mean())

        return min(choices, key=loss) if len(choices) > 1 else choices[0]

    def pseudo_likelihood(
        self, edges: EdgeKind, ridges: Sequence[float] = _RIDGES
    ) -> tuple[LinearCRF, float]:
        """A CRF trained by pseudo-likelihood, and the best of the `ridges`, which it uses."""

        def train(grids: list[Grid], ridge: float) -> LinearCRF:
            return linear_crf.by_pseudo_likelihood(grids, self.classes, edges, ridge)

        ridge = self.tuned(train, ridges)
        return train(self.grids, ridge), ridge

    def marginal_loss(self, effort: Effort) -> tuple[LinearCRF, float]:
        """A CRF trained by LBMO from the independent model, and the ridge that both use."""
        _, ridge = self.pseudo_likelihood("none")

        def train(grids: list[Grid], edges: EdgeKind) -> LinearCRF:
            start = linear_crf.by_pseudo_likelihood(grids, self.classes, "none", ridge)
            steps = effort.steps if grids is self.grids else effort.steps // 3
            return linear_crf.by_marginal_loss(start, grids, edges, ridge, steps, effort.seed)

        return train(self.grids, self.tuned(train, effort.edges)), ridge

    def predictor(self, bag: list[LinearCRF]) -> PredictImage:
        """The function that predicts an image with each CRF in a `bag`."""

        def predict(image: NDArray[np.float32]) -> list[NDArray[np.float32]]:
            grid = _grid(self.features, image, None)
            return [crf.predict(grid) for crf in bag]

        return predict


def _grid(features: Featuriser, image: NDArray[np.float32], labels: LabelMap | None) -> Grid:
    """An `image`'s features and the contrast along its edges, with any `labels`."""
    down, across = features.contrast(ImageSource(image)).strengths or ()
    return Grid(features(ImageSource(image)), labels, (across, down))


def independent(train: LabelledImages, effort: Effort) -> PredictImage:
    """Multinomial logistic regression on each pixel by itself."""
    data = _Baselines.of(train, effort)
    return data.predictor([data.pseudo_likelihood("none")[0]])


def crf_pl(train: LabelledImages, effort: Effort) -> PredictImage:
    """A linear CRF, trained by pseudo-likelihood."""
    data = _Baselines.of(train, effort)
    return data.predictor([data.pseudo_likelihood(effort.edges[0])[0]])


def crf_lbmo(train: LabelledImages, effort: Effort) -> PredictImage:
    """A linear CRF, trained by the log-loss of its marginals."""
    data = _Baselines.of(train, effort)
    return data.predictor([data.marginal_loss(effort)[0]])


def bagged_crf_lbmo(train: LabelledImages, effort: Effort) -> PredictImage:
    """Each member continues from the single LBMO model, on its own bootstrap of the images."""
    data, rng, bag = _Baselines.of(train, effort), np.random.default_rng(effort.seed), []
    whole, ridge = data.marginal_loss(effort)
    for seed in range(effort.learners):
        grids = [data.grids[i] for i in rng.integers(len(data.grids), size=len(data.grids))]
        steps = effort.steps // 10
        bag.append(linear_crf.by_marginal_loss(whole, grids, whole.edges, ridge, steps, seed))
    return data.predictor(bag)


def forest(train: LabelledImages, effort: Effort) -> PredictImage:
    """A random forest on each pixel by itself."""
    features, grids, _ = _Baselines.of(train, effort)
    X = np.concatenate([grid.features[grid.labels >= 0] for grid in grids])
    y = train.labels[train.labels >= 0]
    rows = np.random.default_rng(effort.seed).permutation(len(y))[:_FOREST_PIXELS]
    trees = RandomForestClassifier(10 if effort.small else 100, min_samples_leaf=5, n_jobs=-1)
    trees.set_params(random_state=effort.seed).fit(X[rows], y[rows])

    def predict(image: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        probabilities = trees.predict_proba(features(ImageSource(image)).reshape(-1, X.shape[1]))
        return [_floored(probabilities.reshape(*image.shape[:2], -1), trees.classes_)]

    return predict


def paper(train: LabelledImages, effort: Effort) -> PredictImage:
    """`Segmenter` under the paper's recipe, with each learner's prediction kept apart."""
    segmenter = ag.Segmenter("paper", num_learners=effort.learners, pixels=effort.pixels)
    _fit(segmenter.set_params(features=effort.features), train, effort)

    def predict(image: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        (features,) = segmenter.feature_maps([image])
        predictions = [bagged_marginals([learner], features) for learner in segmenter.learners_]
        warn_unless_converged([all(prediction.converged for prediction in predictions)])
        return [
            _by_class(prediction.probabilities, segmenter.classes_) for prediction in predictions
        ]

    return predict


def default(train: LabelledImages, effort: Effort, **options: Any) -> PredictImage:
    """`Segmenter` under its default recipe, with any further `options`."""
    small: dict[str, Any] = (
        {"num_learners": effort.learners, "pixels": effort.pixels} if effort.small else {}
    )
    segmenter = _fit(ag.Segmenter(**options, **small), train, effort)
    return lambda image: [_by_class(segmenter.predict_proba([image])[0], segmenter.classes_)]


def default_without_edges(train: LabelledImages, effort: Effort) -> PredictImage:
    return default(train, effort, edges=False)


def default_with_encoder(train: LabelledImages, effort: Effort) -> PredictImage:
    return default(train, effort, features=ag.ImageEncoder())


def linear_probe(train: LabelledImages, effort: Effort) -> PredictImage:
    """The independent model on all of the encoder's features, standardised, and on no others."""
    encoder = ag.ImageEncoder()
    maps = [encoder.pixels(image) for image in train.images]
    data = _Baselines.of(
        LabelledImages(np.stack(maps), train.labels), effort._replace(features="given")
    )
    predict = data.predictor([data.pseudo_likelihood("none", _PROBE_RIDGES)[0]])
    return lambda image: predict(encoder.pixels(image))


def _fit(segmenter: ag.Segmenter, train: LabelledImages, effort: Effort) -> ag.Segmenter:
    """Fit a `segmenter` with the `effort`'s seed, and with few inducing inputs if it is small."""
    segmenter.set_params(random_state=effort.seed, inducing=12 if effort.small else "auto")
    return segmenter.fit(*train)


def _by_class(
    probabilities: NDArray[np.floating], classes: NDArray[np.integer]
) -> NDArray[np.float32]:
    """The `probabilities` [H, W, classes] with column k for class k, though some were unseen."""
    of_seen = probabilities.astype(np.float32, copy=False)
    return of_seen if len(classes) == classes.max() + 1 else _floored(of_seen, classes)


def _floored(
    of_seen_classes: NDArray[np.floating], classes: NDArray[np.integer]
) -> NDArray[np.float32]:
    """Probabilities with a column for every class up to the highest seen, and none at zero."""
    size = int(classes.max()) + 1
    probabilities = np.full((*of_seen_classes.shape[:-1], size), _FLOOR / size, np.float32)
    probabilities[..., classes] += (1 - _FLOOR) * of_seen_classes
    return probabilities


METHODS: dict[str, Callable[[LabelledImages, Effort], PredictImage]] = {
    "independent": independent,
    "CRF PL": crf_pl,
    "CRF LBMO": crf_lbmo,
    "bagged CRF LBMO": bagged_crf_lbmo,
    "random forest": forest,
    "GPstruct, paper": paper,
    "default, no edges": default_without_edges,
    "default": default,
    "linear probe": linear_probe,
    "default, encoder": default_with_encoder,
}
PRETRAINED = "linear probe", "default, encoder"
"""The methods that need the extra `pretrained`."""
