"""The steps of training a segmenter: its learners' rows, and its out-of-bag predictions."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.segment.featuriser import Featuriser, Image
from ambigp.estimators.segment.smoothing import HeldOut
from ambigp.inference.bagging.bootstrap import Bootstrap
from ambigp.inference.bagging.ensemble import Learner, bagged_marginals
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs
from ambigp.models.crf.maps import LabelMap, PixelData, join_rows, pixel_rows

if TYPE_CHECKING:
    from distributed import Client

_WINDOW = 160  # the longest side of a held-out part
_HELD_OUT_PIXELS = 400_000

type Window = tuple[slice, slice]


def learner_rows(
    images: Sequence[Image], labels: Sequence[LabelMap], bootstrap: Bootstrap, features: Featuriser
) -> list[PixelData]:
    """Each learner's training data. Only one image's features are in memory at a time."""
    classes, parts = max(int(each.max()) for each in labels) + 1, []
    with progress.task("Computing features", len(images)) as advance:
        for image, own, by_learner in zip(images, labels, bootstrap.pixels, strict=True):
            if any(map(len, by_learner)):
                maps = features(image)
                parts.append(
                    [pixel_rows(maps, own, pixels, classes, False) for pixels in by_learner]
                )
            advance(1, "")
    return [join_rows(each) for each in zip(*parts, strict=True)]


def out_of_bag(
    images: Sequence[Image],
    labels: Sequence[LabelMap],
    bootstrap: Bootstrap,
    features: Featuriser,
    learners: Sequence[Learner],
    client: "Client | None",
) -> list[HeldOut]:
    """A sample of windows of the training images, each predicted by the learners that missed it."""
    windows = _choose_windows(labels, bootstrap)
    jobs = (
        _Job(images[i], labels[i], *bootstrap.unseen(i, labels[i].shape), own)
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

    image: Image
    labels: LabelMap
    unseen: NDArray[np.bool_]
    regions: LabelMap
    windows: list[Window]


def _predict(features: Featuriser, learners: Sequence[Learner], job: _Job) -> list[HeldOut]:
    maps, (across, down) = features(job.image), features.contrast(job.image)
    parts = []
    for rows, columns in job.windows:
        regions = job.regions[rows, columns]
        scored = job.unseen.any(axis=0)[regions]
        weights = job.unseen[:, regions] | ~scored  # where none is out of bag, all stand in
        total = sum(
            weight[..., None] * bagged_marginals([learner], maps[rows, columns]).probabilities
            for learner, weight in zip(learners, weights, strict=True)
            if weight.any()
        )
        height, width = regions.shape
        contrast = across[rows, columns][:, : width - 1], down[rows, columns][: height - 1]
        probabilities = np.asarray(total / weights.sum(axis=0)[..., None], np.float32)
        labels = np.where(scored, job.labels[rows, columns], -1)
        parts.append(HeldOut(probabilities, labels, (contrast[0].copy(), contrast[1].copy())))
    return parts


def _choose_windows(labels: Sequence[LabelMap], bootstrap: Bootstrap) -> dict[int, list[Window]]:
    """By image, random windows that hold labels which some learner did not see."""
    candidates = []
    for i, own in enumerate(labels):
        unseen, regions = bootstrap.unseen(i, own.shape)
        scored = unseen.any(axis=0)[regions] & (own >= 0)
        windows = ((r, c) for r in _spans(own.shape[0]) for c in _spans(own.shape[1]))
        candidates += [(i, window) for window in windows if scored[window].any()]
    chosen: dict[int, list[Window]] = {}
    room = _HELD_OUT_PIXELS
    for index in np.random.default_rng(0).permutation(len(candidates)):
        i, window = candidates[index]
        if (room := room - labels[i][window].size) < 0:
            break
        chosen.setdefault(i, []).append(window)
    return chosen


def _spans(size: int) -> Iterator[slice]:
    """Nearly equal slices that cover a side of `size` pixels, none longer than a window."""
    count = -(-size // _WINDOW)
    return (slice(i * size // count, (i + 1) * size // count) for i in range(count))
