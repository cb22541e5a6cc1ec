"""Training a segmenter: its pixels, its kernel, its learners, and what held-out pixels choose."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ambigp.arrays import Floats, Indices
from ambigp.estimators.calibration import Calibration
from ambigp.estimators.segment import held_out
from ambigp.estimators.segment.annotators import Panel, PixelSample
from ambigp.estimators.segment.bagging.bootstrap import bootstrap
from ambigp.estimators.segment.bagging.ensemble import Job, Learner
from ambigp.estimators.segment.edges import choose_share, choose_smoothing
from ambigp.estimators.segment.familiarity import Familiarity
from ambigp.estimators.segment.inputs import TrainingData
from ambigp.estimators.segment.kernel import choose_kernel
from ambigp.estimators.segment.material import Material
from ambigp.estimators.segment.pool import Draw, Folds, PixelPool, draw_pixels
from ambigp.estimators.segment.prediction import ImagePredictor
from ambigp.estimators.segment.recipes import Recipe
from ambigp.estimators.segment.scores import Scores
from ambigp.inference.fitted import Fit
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs
from ambigp.models.crf.annotators import GPStructAnnotators
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.kernels import Kernel

if TYPE_CHECKING:
    from distributed import Client

_FOLDS, _DEAR_FOLDS = 5, 3  # the latter where each validator needs a whole posterior

type Train = Callable[[Sequence[Job]], list[Learner]]
"""Fits learners, here or on a cluster, but for those that a checkpoint holds."""


class Choices(NamedTuple):
    """What a fit chose on held-out pixels, which a warm start can use again.

    Attributes:
        labelled: How many pixels were labelled when the `kernel` and the `edges` were chosen.
    """

    kernel: Kernel
    edges: Smoothing
    labelled: int


class Bag(NamedTuple):
    """What training gives. The paper's recipe has only `learners`, which hold no training data.

    Attributes:
        fits: Each learner's fit; or its job, if only the mode of its posterior was needed.
        scores: Of the held-out pixels; None if too little was labelled to hold any out.
        whole_images: Whether those were whole images, and not tiles.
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


def train_as_in_paper(
    recipe: Recipe, data: TrainingData, material: Material, seed: int, train: Train
) -> Bag:
    """Fit each learner to its own bootstrap of the images, with nothing held out.

    The arguments are as for `train_calibrated`.
    """
    hands = bootstrap(data.labels, recipe.num_learners, recipe.pixels, seed)
    draws = [Draw(i, material.sources[i], np.concatenate(dealt)) for i, dealt in enumerate(hands)]
    pool = PixelPool.of(data, material.features, draws)
    owners = np.concatenate(
        [np.full(len(hand), i) for dealt in hands for i, hand in enumerate(dealt)]
    )
    rows = [np.flatnonzero(owners == learner) for learner in range(recipe.num_learners)]
    kernel = recipe.kernel or recipe.shape.kernel(np.ones(pool.X.shape[1]))
    return Bag(train(recipe.jobs(data, pool, rows, kernel, recipe.num_inducing(data), seed)))


def train_calibrated(
    recipe: Recipe,
    data: TrainingData,
    material: Material,
    earlier: Choices | None,
    seed: int,
    train: Train,
    client: "Client | None",
) -> Bag:
    """Fit a bag to all the images, and set its edges by validators that each lack a fold.

    Args:
        recipe: The sizes and the method.
        data: The labels.
        material: The images and their features.
        earlier: The last fit's choices. They stand until twice as many pixels are labelled.
        seed: Fixes the choice of pixels.
        train: Fits the learners.
        client: Its workers compare any annotators with the consensus.
    """
    num_labelled = sum(int(np.sum(mask >= 0)) for mask in data.labels)
    earlier = earlier if earlier and num_labelled < 2 * earlier.labelled else None
    pool = _pool(data, material, max(recipe.num_learners, 2) * recipe.pixels, seed)
    num_folds = _FOLDS if recipe.needs_only_modes(data) else _DEAR_FOLDS
    folds = Folds.of(pool, len(data.labels), len(data.classes), num_folds)
    kernel = earlier.kernel if earlier else _kernel(recipe, data, pool, folds)
    inducing, lengthscale = recipe.placed(data, pool.X, kernel)

    # The bag's learners come first, and then a validator for each fold, trained on the others.
    rows = _dealt(recipe, len(pool.labels))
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
    bag, features = Bag(learners, fits), material.features
    smoothing, parts = Smoothing(), []
    if folds:
        windows = held_out.choose_windows(data.labels, folds)
        validators = trained[num_learners:]
        parts = held_out.predict_windows(
            windows, material.sources, data.labels, features, folds, validators
        )
        smoothing = choose_smoothing(
            parts, vote_table, edges=earlier.edges if earlier else recipe.edges
        )
        pairs = ((part.probabilities(smoothing), part.labels) for part in parts)
        scores = Scores.of(pairs, data.classes)
        bag = bag._replace(scores=scores, whole_images=folds.of_images is not None)
    smoothing = smoothing._replace(
        contrast_dims=data.sources[0].image.shape[-1], spacing=features.spacing or 1.0
    )
    seen = np.concatenate([material.sample, pool.X[: len(material.sample)]])
    bag = bag._replace(
        smoothing=smoothing,
        choices=earlier or Choices(kernel, smoothing, num_labelled),
        familiarity=Familiarity.of(inducing, lengthscale, seen),
    )
    if vote_table is None:
        return bag
    predictor = ImagePredictor(features, learners, smoothing)
    return bag._replace(
        panel=_panel(recipe, data, material, predictor, seed, client),
        vote_share=choose_share(parts, smoothing, vote_table)
        if parts
        else Calibration(np.ones(1), math.nan, vote_table),
    )


def _pool(data: TrainingData, material: Material, size: int, seed: int) -> PixelPool:
    """About `size` rows in a random order. With built-in features, a third are of copies."""
    rng, has_copies = np.random.default_rng(seed), material.features.value_range is not None
    draws = draw_pixels(
        data.labels, material.sources, 2 * size // 3 + 1 if has_copies else size, rng
    )
    if has_copies:
        draws += [Draw(i, material.copy(i), pixels[::2]) for i, _, pixels in draws if len(pixels)]
    pool = PixelPool.of(data, material.features, draws)
    return pool.take(rng.permutation(len(pool.labels)))


def _kernel(recipe: Recipe, data: TrainingData, pool: PixelPool, folds: Folds | None) -> Kernel:
    """The user's kernel; else the best on held-out pixels, if there are any; else the recipe's."""
    if recipe.kernel is None and folds:
        return choose_kernel(recipe.shape, pool, folds, recipe.num_inducing(data))
    return recipe.kernel or recipe.shape.kernel(np.ones(pool.X.shape[1]))


def _dealt(recipe: Recipe, num_rows: int) -> list[Indices]:
    """Each learner's rows of a pool. A few scribbles need only one learner."""
    count = min(math.ceil(num_rows / recipe.pixels), recipe.num_learners)
    count = recipe.num_learners if recipe.fixed_size else count
    size = min(recipe.pixels, num_rows)
    return [(learner * size + np.arange(size)) % num_rows for learner in range(count)]


def _vote_table(fits: Sequence[Fit | Job]) -> Floats:
    """p(a vote that is picked at random | the learners' class) [K, K], under their own tables."""
    tables, num_votes = [], []
    for fit in fits:
        assert isinstance(fit, Fit)
        assert isinstance(fit.model, GPStructAnnotators)
        tables.append(fit.model.confusion(fit.hyperparameters))
        seats = fit.kwargs["annotators"]
        num_votes.append(np.bincount(seats[seats >= 0], minlength=len(tables[-1])) + 1e-9)
    return np.asarray(np.average(np.concatenate(tables), axis=0, weights=np.concatenate(num_votes)))


def _panel(
    recipe: Recipe,
    data: TrainingData,
    material: Material,
    predictor: ImagePredictor,
    seed: int,
    client: "Client | None",
) -> Panel:
    """Fit the model of annotators, and compare each with the consensus of the training images."""
    assert data.annotations is not None
    sample = PixelSample.of(data.annotations, seed)
    crowd = sample.crowd(len(data.annotators), len(data.classes), recipe.method, seed)
    sources = [source._replace(memo=None) if client else source for source in material.sources]
    jobs = [
        job for job in zip(sources, data.annotations, sample.pixels, strict=True) if len(job[2])
    ]
    expected = []
    with progress.task("Comparing the annotators", len(jobs)) as advance:
        for readings in map_jobs(partial(predictor.expected, crowd, recipe.edges), jobs, client):
            expected.append(readings)
            advance(1, "")
    return Panel.of(data.annotators, crowd, sample, expected, seed)
