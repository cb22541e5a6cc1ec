"""Training a segmenter: its pixels, its kernel, its learners, and what held-out pixels choose.

Beside the bag's own learners, the default recipe trains a *validator* for each fold of the training
pixels: a learner that sees only the other folds. Validators give the held-out predictions, and are
then dropped.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Floats, Indices
from ambigp.estimators.calibration import Calibration
from ambigp.estimators.segment import held_out
from ambigp.estimators.segment.annotators import Panel, PixelSample
from ambigp.estimators.segment.bagging.bootstrap import bootstrap
from ambigp.estimators.segment.bagging.ensemble import Job, Learner
from ambigp.estimators.segment.edges import choose_share, choose_smoothing
from ambigp.estimators.segment.familiarity import Familiarity
from ambigp.estimators.segment.inputs import Mask, TrainingData
from ambigp.estimators.segment.kernel import choose_kernel
from ambigp.estimators.segment.pool import Folds, PixelPool, PixelsOfImage, sample_pixels
from ambigp.estimators.segment.prediction import ImagePredictor
from ambigp.estimators.segment.prepared import PreparedImages
from ambigp.estimators.segment.recipes import RECIPES, Recipe
from ambigp.estimators.segment.scores import Scores
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import fit
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs
from ambigp.models.crf.annotators import GPStructAnnotators
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.kernels import Kernel

if TYPE_CHECKING:
    from distributed import Client

_FOLDS = 5
_POSTERIOR_FOLDS = 3  # where each fold needs a whole posterior, and not only a mode
_LEAST_UNCHANGED = 0.9  # of a fit's labels, for its kernel and edges to serve the next

type Train = Callable[[Sequence[Job]], list[Learner]]
"""Fits learners, here or on a cluster, but for those that a checkpoint holds."""


class Choices(NamedTuple):
    """What a fit chose on held-out pixels, which a warm start can use again.

    Attributes:
        num_labelled: How many pixels were labelled when the `kernel` and the `edges` were chosen.
    """

    kernel: Kernel
    edges: Smoothing
    num_labelled: int


class WarmStart(NamedTuple):
    """What a segmenter with `warm_start` keeps of its last fit.

    Attributes:
        settings: The segmenter's parameters, as text. Nothing is reused under other ones.
        prepared: The images and their features.
        choices: What the fit chose; None under the paper's recipe.
        classes, labels: What it was fitted to, as in `TrainingData`.
    """

    settings: str
    prepared: PreparedImages
    choices: Choices | None
    classes: NDArray[np.int32]
    labels: Sequence[Mask]

    def choices_for(self, data: TrainingData) -> Choices | None:
        """The `choices`, if `data` has the same classes and still has nearly all the `labels`."""
        pairs = zip(self.labels, data.labels, strict=True)
        unchanged = np.concatenate([(old == new)[old >= 0] for old, new in pairs]).mean()
        if np.array_equal(self.classes, data.classes) and unchanged >= _LEAST_UNCHANGED:
            return self.choices
        return None


class Bag(NamedTuple):
    """What training gives. The paper's recipe has only `learners`, which hold no training data.

    Attributes:
        fits: Each learner's fit; or its job, if only the mode of its posterior was needed.
        smoothing: The edges and the temperature.
        familiarity: The region of feature space that the training pixels occupy.
        scores: Of the held-out pixels; None if too little was labelled to hold any out.
        whole_images: Whether those were whole images, and not tiles.
        panel: How reliable each annotator is, if there are several.
        vote_share: With annotators, turns p(true class) into p(one annotator's vote).
    """

    learners: list[Learner]
    fits: list[Fit | Job] | None = None
    smoothing: Smoothing | None = None
    choices: Choices | None = None
    familiarity: Familiarity | None = None
    scores: Scores | None = None
    whole_images: bool = False
    panel: Panel | None = None
    vote_share: Calibration | None = None

    @property
    def converged(self) -> bool:
        """Whether every learner converged, and the model of any annotators."""
        if self.panel is not None and self.panel.crowd.failures:
            return False
        return not any(learner.failures for learner in self.learners)


def train_as_in_paper(
    recipe: Recipe, data: TrainingData, prepared: PreparedImages, seed: int, train: Train
) -> Bag:
    """Fit each learner to its own bootstrap of the images, with nothing held out.

    Args:
        recipe, data, prepared, seed, train: As for `train_calibrated`.
    """
    samples, learner_of_row = [], []
    for number, by_learner in enumerate(
        bootstrap(data.labels, recipe.num_learners, recipe.pixels, seed)
    ):
        samples.append(PixelsOfImage(number, prepared.sources[number], np.concatenate(by_learner)))
        learner_of_row += [np.full(len(pixels), i) for i, pixels in enumerate(by_learner)]
    pool = PixelPool.of(data, prepared.features, samples)
    owners = np.concatenate(learner_of_row)
    rows = [np.flatnonzero(owners == learner) for learner in range(recipe.num_learners)]
    kernel = recipe.kernel or recipe.shape.kernel(np.ones(pool.X.shape[1]))
    return Bag(train(recipe.jobs(data, pool, rows, kernel, recipe.num_inducing(data), seed)))


def train_calibrated(
    recipe: Recipe,
    data: TrainingData,
    prepared: PreparedImages,
    earlier: Choices | None,
    seed: int,
    train: Train,
    client: "Client | None",
) -> Bag:
    """Fit a bag to all the images, and set its edges by validators that each lack a fold.

    Args:
        recipe: The sizes and the method.
        data: The labels.
        prepared: The images and their features.
        earlier: The last fit's choices. They stand until twice as many pixels are labelled.
        seed: Fixes the choice of pixels.
        train: Fits the learners.
        client: Its workers compare any annotators with the consensus.
    """
    num_labelled = sum(int(np.sum(mask >= 0)) for mask in data.labels)
    if earlier and num_labelled >= 2 * earlier.num_labelled:
        earlier = None

    # The training pixels and their folds, the kernel, and the inducing inputs that all share.
    pool = _pool(data, prepared, max(recipe.num_learners, 2) * recipe.pixels, seed)
    num_folds = _FOLDS if recipe.needs_only_modes(data) else _POSTERIOR_FOLDS
    folds = Folds.of(pool, len(data.labels), len(data.classes), num_folds)
    kernel = earlier.kernel if earlier else _kernel(recipe, data, pool, folds)
    inducing, lengthscale = recipe.place_inducing(data, pool.X, kernel)

    # The bag's learners come first, and then a validator for each fold, trained on the others.
    rows = _rows_by_learner(recipe, len(pool.labels))
    num_learners = len(rows)
    if folds:
        rows += [
            np.flatnonzero(folds.of_rows(pool) != fold)[: recipe.pixels] for fold in folds.used
        ]
    jobs = recipe.jobs(data, pool, rows, kernel, inducing, seed)
    trained = train(jobs)
    learners = [learner._replace(fit=None) for learner in trained[:num_learners]]
    fits = [learner.fit or job for learner, job in zip(trained, jobs[:num_learners], strict=False)]
    vote_table = _vote_table(fits) if data.annotators else None

    # The validators' predictions choose the smoothing, and give the held-out scores.
    bag, features = Bag(learners, fits), prepared.features
    smoothing, regions = Smoothing(), []
    if folds:
        windows = held_out.choose_windows(data.labels, folds)
        validators = trained[num_learners:]
        regions = held_out.predict_windows(
            windows, prepared.sources, data.labels, features, folds, validators
        )
        smoothing = choose_smoothing(
            regions, vote_table, edges=earlier.edges if earlier else recipe.edges
        )
        pairs = ((region.probabilities(smoothing), region.labels) for region in regions)
        scores = Scores.of(pairs, data.classes)
        bag = bag._replace(scores=scores, whole_images=folds.of_images is not None)
    smoothing = smoothing._replace(
        contrast_dims=data.sources[0].image.shape[-1], spacing=features.spacing or 1.0
    )

    # What prediction and a warm start need besides.
    seen = np.concatenate([prepared.sample, pool.X[: len(prepared.sample)]])
    bag = bag._replace(
        smoothing=smoothing,
        choices=earlier or Choices(kernel, smoothing, num_labelled),
        familiarity=Familiarity.of(inducing, lengthscale, seen),
    )
    if vote_table is None:
        return bag

    # With several annotators: how reliable each is, and how one of them would vote.
    predictor = ImagePredictor(features, learners, smoothing)
    panel = _panel(recipe, data, prepared, predictor, seed, client)
    if not regions:
        return bag._replace(panel=panel, vote_share=Calibration(np.ones(1), math.nan, vote_table))
    return bag._replace(panel=panel, vote_share=choose_share(regions, smoothing, vote_table))


def full_fit(learner: Fit | Job, show_progress: bool) -> Fit:
    """One of `Bag.fits` as a `Fit`. A job, of which only the mode was found, is fitted now."""
    if isinstance(learner, Fit):
        return learner
    method = RECIPES["default"].method
    return fit(
        learner.model, **learner.rows, method=method, seed=learner.seed, progress=show_progress
    )


def with_edges(learner: Fit, smoothing: Smoothing) -> Fit:
    """A learner's fit, whose model is given the bag's `smoothing`.

    The piecewise likelihood does not depend on the edges, so the posterior stays as it is.
    """
    assert isinstance(learner.model, GPStruct)
    pairwise = "contrast" if smoothing.smoothed_weight else "none"
    model = learner.model.replace(pairwise=pairwise, smoothing=smoothing)
    return dataclasses.replace(learner, model=model)


def _pool(data: TrainingData, prepared: PreparedImages, size: int, seed: int) -> PixelPool:
    """About `size` labelled pixels, shuffled. With built-in features, a third are augmented."""
    rng = np.random.default_rng(seed)
    if prepared.features.value_range is None:
        samples = sample_pixels(data.labels, prepared.sources, size, rng)
    else:
        originals = sample_pixels(data.labels, prepared.sources, 2 * size // 3 + 1, rng)
        samples = originals + [
            PixelsOfImage(number, prepared.augmented(number), pixels[::2])
            for number, _, pixels in originals
            if len(pixels)
        ]
    pool = PixelPool.of(data, prepared.features, samples)
    return pool.take(rng.permutation(len(pool.labels)))


def _kernel(recipe: Recipe, data: TrainingData, pool: PixelPool, folds: Folds | None) -> Kernel:
    """The user's kernel; else the best on held-out pixels, if there are any; else the recipe's."""
    if recipe.kernel is None and folds:
        return choose_kernel(recipe.shape, pool, folds, recipe.num_inducing(data))
    return recipe.kernel or recipe.shape.kernel(np.ones(pool.X.shape[1]))


def _rows_by_learner(recipe: Recipe, num_rows: int) -> list[Indices]:
    """Each learner's rows of a pool. A few scribbles need only one learner."""
    count = recipe.num_learners
    if not recipe.fixed_size:
        count = min(count, math.ceil(num_rows / recipe.pixels))
    size = min(recipe.pixels, num_rows)
    return [(learner * size + np.arange(size)) % num_rows for learner in range(count)]


def _vote_table(fits: Sequence[Fit | Job]) -> Floats:
    """p(a vote that is picked at random | the learners' class) [K, K], under their own tables."""
    tables, num_votes = [], []
    for learner in fits:
        assert isinstance(learner, Fit)
        assert isinstance(learner.model, GPStructAnnotators)
        tables.append(learner.model.confusion(learner.hyperparameters))
        annotators = learner.kwargs["annotators"]
        num_votes.append(np.bincount(annotators[annotators >= 0], minlength=len(tables[-1])) + 1e-9)
    return np.asarray(np.average(np.concatenate(tables), axis=0, weights=np.concatenate(num_votes)))


def _panel(
    recipe: Recipe,
    data: TrainingData,
    prepared: PreparedImages,
    predictor: ImagePredictor,
    seed: int,
    client: "Client | None",
) -> Panel:
    """Fit the model of annotators, and compare each with the consensus of the training images."""
    assert data.annotations is not None
    sample = PixelSample.of(data.annotations, seed)
    crowd = sample.fit_crowd(len(data.annotators), len(data.classes), recipe.method, seed)
    # A cache is too large to send to a worker.
    sources = [source._replace(cache=None) if client else source for source in prepared.sources]
    jobs = [
        (source, annotations, pixels)
        for source, annotations, pixels in zip(
            sources, data.annotations, sample.pixels, strict=True
        )
        if len(pixels)
    ]
    expected = []
    with progress.task("Comparing the annotators", len(jobs)) as advance:
        for readings in map_jobs(
            partial(predictor.expected_readings, crowd, recipe.edges), jobs, client
        ):
            expected.append(readings)
            advance(1, "")
    return Panel.of(data.annotators, crowd, sample, expected, seed)
