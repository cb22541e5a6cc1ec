"""Windows of the training images, each predicted by a learner that did not see its fold."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ambigp.arrays import Indices
from ambigp.estimators.segment.bagging.ensemble import Learner, bagged_logits
from ambigp.estimators.segment.edges import HeldOutRegion
from ambigp.estimators.segment.featuriser import Featuriser, ImageSource
from ambigp.estimators.segment.pool import Folds
from ambigp.inference.predict.smoothed import Box, cropped
from ambigp.inference.runtime import progress
from ambigp.models.crf.maps import UNKNOWN, LabelMap

# By the number of axes: a window's longest sides, and the most pixels of all windows.
_WINDOW = {2: (160, 160), 3: (12, 40, 40)}
_HELD_OUT_PIXELS = {2: 400_000, 3: 100_000}
# Scribbles leave most of a large window unlabelled, so theirs are smaller, and cover less.
_SPARSE_SHARE = 0.1
_SPARSE_SIDE = 43
_SPARSE_PIXELS = 100_000

type Windows = dict[int, list[Box]]
"""Parts of the training images, by the image's number."""


def choose_windows(labels: Sequence[LabelMap], folds: Folds) -> Windows:
    """Choose the parts of the training images on which the smoothing is set and scored.

    Each image is cut into windows. Those that hold a label which can be scored are taken in a
    random order, until the budget of pixels is spent.
    """
    num_axes = labels[0].ndim
    labelled = [mask for mask in labels if mask.max() >= 0]
    sides, pixels_left = _WINDOW[num_axes], _HELD_OUT_PIXELS[num_axes]
    if np.mean([np.mean(mask >= 0) for mask in labelled]) < _SPARSE_SHARE:
        sides, pixels_left = tuple(min(side, _SPARSE_SIDE) for side in sides), _SPARSE_PIXELS
    candidates = [
        (number, window)
        for number, mask in enumerate(labels)
        for window in itertools.product(*map(_spans, mask.shape, sides))
        if mask[window].max() >= 0
    ]
    windows: Windows = {}
    for index in np.random.default_rng(0).permutation(len(candidates)):
        number, window = candidates[index]
        mask = labels[number]
        if _scorable_labels(mask, number, _flat_indices(window, mask.shape), folds).max() >= 0:
            pixels_left -= mask[window].size
            if pixels_left < 0:
                break
            windows.setdefault(number, []).append(window)
    return windows


def predict_windows(
    windows: Windows,
    sources: Sequence[ImageSource],
    labels: Sequence[LabelMap],
    features: Featuriser,
    folds: Folds,
    validators: Sequence[Learner],
) -> list[HeldOutRegion]:
    """Each of the `windows`, in order, as predicted without the labels of its fold.

    Args:
        windows: From `choose_windows`.
        sources, labels: All the training images, and their labels.
        features: The featuriser that was fitted to those.
        folds: The split of the pixels.
        validators: A learner for each of `folds.used`, which was trained on the other folds.
    """
    regions = []
    with progress.task("Predicting held-out pixels", len(windows)) as advance:
        for number, boxes in windows.items():
            source, mask = sources[number], labels[number]
            pixels = np.concatenate([_flat_indices(box, mask.shape) for box in boxes])
            # [validators, pixels]: each pixel asks the validator that left out its fold.
            asked = folds.used[:, None] == folds.at(number, pixels, mask.shape)
            asked |= ~asked.any(axis=0)  # in a fold that has no validator, all stand in
            logits = np.split(
                bagged_logits(validators, features.at(source, pixels), asked), len(boxes)
            )
            scored = np.split(_scorable_labels(mask, number, pixels, folds), len(boxes))
            graph, spacing = features.contrast(source), features.spacing_of(source)
            for box, window_logits, window_labels in zip(boxes, logits, scored, strict=True):
                regions.append(
                    HeldOutRegion(window_logits, window_labels, cropped(graph, box), spacing)
                )
            advance(1, "")
    return regions


def _flat_indices(window: Box, shape: tuple[int, ...]) -> Indices:
    """The pixels of a `window` in an image of this `shape`."""
    return np.asarray(np.ravel_multi_index(np.mgrid[window], shape)).ravel()


def _scorable_labels(mask: LabelMap, number: int, pixels: Indices, folds: Folds) -> LabelMap:
    """The labels [n] of an image's `pixels`, with -1 for a class that their validator never saw."""
    labels = mask.flat[pixels]
    return np.where(
        folds.known_classes[folds.at(number, pixels, mask.shape), labels], labels, UNKNOWN
    )


def _spans(size: int, longest: int) -> Iterator[slice]:
    """Slices that cover a side of `size` pixels. They are of one length, to share compiled code."""
    count = math.ceil(size / longest)
    starts = (i * size // count for i in range(count))
    return (slice(start, start + math.ceil(size / count)) for start in starts)
