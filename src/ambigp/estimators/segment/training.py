"""Training a segmenter's bag: its learners' rows, its kernel, the learners, and their edges."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ambigp.estimators.segment import kernel
from ambigp.estimators.segment.annotators import Panel, PixelSample
from ambigp.estimators.segment.bagging import ensemble
from ambigp.estimators.segment.bagging.bootstrap import Bootstrap
from ambigp.estimators.segment.calibration import Table, VoteShare, choose_share, choose_smoothing
from ambigp.estimators.segment.featuriser import Featuriser, Source
from ambigp.estimators.segment.inputs import TrainingData
from ambigp.estimators.segment.out_of_bag import out_of_bag
from ambigp.estimators.segment.prediction import Predictor
from ambigp.estimators.segment.recipes import Recipe
from ambigp.inference.fitted import Fit
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs
from ambigp.models.crf.annotations import seated
from ambigp.models.crf.annotators import GPStructAnnotators
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import PixelData
from ambigp.models.crf.pseudo import neighbour_counts
from ambigp.models.crf.smoothing import Smoothing

if TYPE_CHECKING:
    from distributed import Client


class Bag(NamedTuple):
    """What training gives. The paper's recipe has only `learners`, which hold no training data."""

    learners: list[ensemble.Learner]
    fits: list[Fit] | None = None
    smoothing: Smoothing | None = None
    panel: Panel | None = None
    vote_share: VoteShare | None = None


def train(
    recipe: Recipe,
    data: TrainingData,
    sources: Sequence[Source],
    features: Featuriser,
    seed: int,
    store: ensemble.Store,
    client: "Client | None",
) -> Bag:
    """Fit the recipe's learners, here or on a cluster, but for those that are in the `store`."""
    sizes = recipe.num_learners, recipe.share(sum(int(np.sum(y >= 0)) for y in data.labels))
    bootstrap = Bootstrap.draw(data.labels, *sizes, seed, replace=not recipe.calibrated)
    rows = _learner_rows(data, sources, bootstrap, features)
    labels = [each["y"] for each in rows]
    if data.annotations is not None:
        for i, own in enumerate(rows):
            pairs = zip(data.annotations, bootstrap.pixels, strict=True)
            own |= seated([each.at(pixels[i]) for each, pixels in pairs])
            own["y"] = own.pop("votes")
    seeds = np.random.SeedSequence(seed).generate_state(len(rows)).tolist()
    inducing = recipe.placed([each["X"] for each in rows], len(data.classes))

    def fit(count: int, rate: float) -> list[ensemble.Learner]:
        model = recipe._replace(rate=rate).model(
            rows[0]["X"].shape[1], len(data.classes), len(data.annotators), inducing
        )
        jobs = [
            ensemble.Job(model, rows[i], recipe.method, recipe.num_draws, seeds[i])
            for i in range(count)
        ]
        return ensemble.train(jobs, store, client)

    rate = recipe.rate
    if recipe.calibrated and recipe.kernel is None:
        pixels = [(own["X"], y) for own, y in zip(rows, labels, strict=True)]
        shapes = [each.shape for each in sources]
        rate = kernel.choose_rate(rate, partial(fit, kernel.PILOTS), pixels, shapes, bootstrap)
    learners = fit(len(rows), rate)
    if not recipe.calibrated:
        return Bag(learners)

    fits = [each.fit for each in learners if each.fit is not None]
    learners = [each._replace(fit=None) for each in learners]
    vote_table = _vote_table(fits) if data.annotators else None
    held_out = out_of_bag(sources, data.labels, bootstrap, features, learners, client)
    smoothing = choose_smoothing(held_out, vote_table, edges=recipe.edges)
    smoothing = smoothing._replace(contrast_dims=sources[0].image.shape[-1])
    bag = Bag(learners, [_with_edges(each, smoothing) for each in fits], smoothing)
    if vote_table is None:
        return bag
    return bag._replace(
        panel=_panel(recipe, data, sources, Predictor(features, learners, smoothing), seed, client),
        vote_share=VoteShare(vote_table, *choose_share(held_out, smoothing, vote_table)),
    )


def _vote_table(fits: Sequence[Fit]) -> Table:
    """p(a vote that is picked at random | the learners' class) [K, K], under their own tables."""
    tables, num_votes = [], []
    for fit in fits:
        assert isinstance(fit.model, GPStructAnnotators)
        tables.append(fit.model.confusion(fit.hyperparameters))
        seats = fit.kwargs["annotators"]
        num_votes.append(np.bincount(seats[seats >= 0], minlength=len(tables[-1])) + 1e-9)
    return np.asarray(np.average(np.concatenate(tables), axis=0, weights=np.concatenate(num_votes)))


def _panel(
    recipe: Recipe,
    data: TrainingData,
    sources: Sequence[Source],
    predictor: Predictor,
    seed: int,
    client: "Client | None",
) -> Panel:
    """Fit the model of annotators, and compare each with the consensus of the training images."""
    assert data.annotations is not None
    sample = PixelSample.of(data.annotations, seed)
    crowd = sample.crowd(len(data.annotators), len(data.classes), recipe.method, seed)
    jobs = [
        job for job in zip(sources, data.annotations, sample.pixels, strict=True) if len(job[2])
    ]
    expected = []
    with progress.task("Comparing the annotators", len(jobs)) as advance:
        for readings in map_jobs(partial(predictor.expected, crowd, recipe.edges), jobs, client):
            expected.append(readings)
            advance(1, "")
    return Panel.of(data.annotators, crowd, sample, expected, seed)


def _with_edges(fit: Fit, smoothing: Smoothing) -> Fit:
    """The piecewise likelihood does not depend on the edges, so the posterior stays as it is."""
    pairwise = "contrast" if smoothing.smoothed_weight else "none"
    model = fit.model.replace(pairwise=pairwise, smoothing=smoothing)  # type: ignore[attr-defined]
    return dataclasses.replace(fit, model=model)


def _learner_rows(
    data: TrainingData, sources: Sequence[Source], bootstrap: Bootstrap, features: Featuriser
) -> list[PixelData]:
    """Each learner's `X`, `y` and `neighbours`. One strip's features are in memory at a time."""
    parts: list[list[PixelData]] = [[] for _ in bootstrap.pixels[0]]
    with progress.task("Computing features", len(sources)) as advance:
        for source, labels, by_learner in zip(sources, data.labels, bootstrap.pixels, strict=True):
            if (ends := np.cumsum([len(each) for each in by_learner]))[-1]:
                each_X = np.split(features.at(source, np.concatenate(by_learner)), ends[:-1])
                for own, X, pixels in zip(parts, each_X, by_learner, strict=True):
                    counts = neighbour_counts(
                        Graph(labels.shape), labels, pixels, len(data.classes)
                    )
                    y = labels.flat[pixels].astype(np.int64)
                    own.append({"X": X.astype(float), "y": y, "neighbours": np.stack(counts, 1)})
            advance(1, "")
    return [
        {name: np.concatenate([each[name] for each in own]) for name in own[0]} for own in parts
    ]
