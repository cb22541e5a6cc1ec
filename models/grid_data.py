"""Feature maps and label maps, checked and brought into the forms that `GPStruct` runs on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ambigp.models.checks import as_integers
from ambigp.models.grid import contrast_strengths
from ambigp.models.grid_pseudo import neighbour_counts

type FeatureMap = NDArray[np.floating]
"""[H, W, D]."""
type LabelMap = NDArray[np.integer]
"""[H, W], with -1 for unknown."""
type Rows = dict[str, NDArray[Any]]
"""`X` [n, D], `y` [n] and `neighbours` [n, 2, K] of n pixels."""


def as_feature_maps(X: Any) -> list[FeatureMap]:
    """Finite maps from an array [N, H, W, D], or from a list of [H, W, D] of any sizes."""
    expected = "X must be feature maps [images, height, width, features], or a list of such maps"
    if not isinstance(X, list | tuple) and np.ndim(X) != 4:
        raise ValueError(f"{expected}, not of shape {list(np.shape(X))}")
    maps = [np.asarray(each) for each in (X if isinstance(X, list | tuple) else np.asarray(X))]
    if not maps:
        raise ValueError(f"{expected}, but it is empty")
    for i, each in enumerate(maps):
        if each.ndim != 3 or not each.size or each.shape[-1] != maps[0].shape[-1]:
            raise ValueError(f"{expected}, but map {i} has shape {list(each.shape)}")
        if each.dtype.kind not in "biuf" or not np.isfinite(each).all():
            raise ValueError(f"feature map {i} must hold finite numbers only")
    return maps


def as_label_maps(y: Any, maps: Sequence[FeatureMap]) -> list[LabelMap]:
    """A map of whole numbers from -1 for each feature map."""
    y = y if isinstance(y, list | tuple) else np.atleast_1d(y)
    if len(y) != len(maps):
        raise ValueError(f"there are {len(maps)} feature maps but {len(y)} label maps")
    for i, (labels, features) in enumerate(zip(y, maps, strict=True)):
        if np.shape(labels) != features.shape[:2]:
            raise ValueError(
                f"label map {i} has shape {list(np.shape(labels))}, but its features have "
                f"{list(features.shape[:2])}"
            )
    found: list[LabelMap] = [as_integers(m, f"label map {i}", 2, -1) for i, m in enumerate(y)]
    if all(labels.max() < 0 for labels in found):
        raise ValueError("no pixel is labelled: every label is -1")
    return found


def sample_pixels(labels: Sequence[LabelMap], most: int) -> list[NDArray[np.intp]]:
    """For each map, the flat indices of its part of a fixed sample of all labelled pixels."""
    known = [np.flatnonzero(each >= 0) for each in labels]
    ends = np.cumsum([len(each) for each in known])
    chosen = np.sort(np.random.default_rng(0).choice(ends[-1], min(most, ends[-1]), replace=False))
    parts = np.split(chosen, np.searchsorted(chosen, ends[:-1]))
    return [own[part - end + len(own)] for own, part, end in zip(known, parts, ends, strict=True)]


def pixel_rows(
    features: FeatureMap, labels: LabelMap, pixels: NDArray[np.intp], classes: int, contrast: bool
) -> Rows:
    """What the pseudo-likelihood needs of one image's `pixels` [n], which are flat indices."""
    where = np.unravel_index(pixels, labels.shape)
    strengths = contrast_strengths(features) if contrast else None
    counts = neighbour_counts(labels, where[0], where[1], classes, strengths)
    return {
        "X": features[where].astype(float),
        "y": labels[where].astype(np.int64),
        "neighbours": np.stack(counts, axis=1).astype(float),
    }


def join_rows(parts: Sequence[Rows]) -> Rows:
    """The rows of several images, one after another."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def whole_grids(
    maps: Sequence[FeatureMap], labels: Sequence[LabelMap] | None, contrast: bool
) -> dict[str, Any]:
    """`X` [N, H, W, D], `y` [N, H, W] and `strengths` [N, H, W, 2], to the right and downwards.

    Smaller maps are padded with unlabelled pixels that have no edges, and so no effect.
    """
    height, width = np.max([each.shape[:2] for each in maps], axis=0)
    X = np.empty((len(maps), height, width, maps[0].shape[-1]))
    y, strengths = np.full(X.shape[:3], -1), np.zeros((*X.shape[:3], 2))
    for i, features in enumerate(maps):
        h, w, _ = features.shape
        X[i] = np.pad(features, ((0, height - h), (0, width - w), (0, 0)), mode="edge")
        across, down = contrast_strengths(features) if contrast else (1.0, 1.0)
        strengths[i, :h, : w - 1, 0], strengths[i, : h - 1, :w, 1] = across, down
        if labels is not None:
            y[i, :h, :w] = labels[i]
    return {"X": X, "y": None if labels is None else y, "strengths": strengths}
