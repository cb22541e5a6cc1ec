"""Windows of the training images, each predicted by the learners that did not see it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.segment.bagging.bootstrap import Bootstrap
from ambigp.estimators.segment.bagging.ensemble import Learner, bagged_logits
from ambigp.estimators.segment.calibration import HeldOut
from ambigp.estimators.segment.featuriser import Featuriser, Source
from ambigp.inference.predict.smoothed import Box, cropped
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs
from ambigp.models.crf.maps import LabelMap

if TYPE_CHECKING:
    from distributed import Client

_WINDOW = {2: (160, 160), 3: (12, 40, 40)}  # the longest sides, by the number of axes
_HELD_OUT_PIXELS = {2: 400_000, 3: 100_000}


def out_of_bag(
    sources: Sequence[Source],
    labels: Sequence[LabelMap],
    bootstrap: Bootstrap,
    features: Featuriser,
    learners: Sequence[Learner],
    client: "Client | None",
) -> list[HeldOut]:
    """A random sample of such windows."""
    windows = _choose_windows(labels, bootstrap)
    jobs = (
        _Job(sources[i], labels[i], *bootstrap.unseen(i, labels[i].shape), own)
        for i, own in windows.items()
    )
    found: list[HeldOut] = []
    with progress.task("Predicting held-out pixels", len(windows)) as advance:
        for parts in map_jobs(partial(_predict, features, learners), jobs, client):
            found += parts
            advance(1, "")
    return found


class _Job(NamedTuple):
    """One image's `windows` to predict; `unseen` and `regions` are from `Bootstrap.unseen`."""

    source: Source
    labels: LabelMap
    unseen: NDArray[np.bool_]
    regions: LabelMap
    windows: list[Box]


def _predict(features: Featuriser, learners: Sequence[Learner], job: _Job) -> list[HeldOut]:
    graph, parts = features.contrast(job.source), []
    pixels = [np.ravel_multi_index(np.mgrid[box], graph.shape).ravel() for box in job.windows]
    ends = np.cumsum([len(each) for each in pixels])[:-1]
    each_X = np.split(features.at(job.source, np.concatenate(pixels)), ends)
    for box, X in zip(job.windows, each_X, strict=True):
        regions = job.regions[box].ravel()
        scored = job.unseen.any(axis=0)[regions]
        asked = job.unseen[:, regions] | ~scored  # where none is out of bag, all stand in
        logits = bagged_logits(learners, X, asked)
        labels = np.where(scored, job.labels[box].ravel(), -1)
        parts.append(HeldOut(logits, labels, cropped(graph, box)))
    return parts


def _choose_windows(labels: Sequence[LabelMap], bootstrap: Bootstrap) -> dict[int, list[Box]]:
    """By image, random windows that hold labels which some learner did not see."""
    candidates = []
    for i, own in enumerate(labels):
        unseen, regions = bootstrap.unseen(i, own.shape)
        scored = unseen.any(axis=0)[regions] & (own >= 0)
        windows = itertools.product(*map(_spans, own.shape, _WINDOW[own.ndim]))
        candidates += [(i, window) for window in windows if scored[window].any()]
    chosen: dict[int, list[Box]] = {}
    room = _HELD_OUT_PIXELS[labels[0].ndim]
    for index in np.random.default_rng(0).permutation(len(candidates)):
        i, window = candidates[index]
        if (room := room - labels[i][window].size) < 0:
            break
        chosen.setdefault(i, []).append(window)
    return chosen


def _spans(size: int, longest: int) -> Iterator[slice]:
    """Slices that cover a side of `size` pixels. They are of one length, to share compiled code."""
    count = math.ceil(size / longest)
    starts = (i * size // count for i in range(count))
    return (slice(start, start + math.ceil(size / count)) for start in starts)
