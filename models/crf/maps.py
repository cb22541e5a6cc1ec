"""Feature maps and label maps, checked and brought into the forms that `GPStruct` runs on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.checks import as_list, as_real
from ambigp.models.crf.grid import contrast_strengths
from ambigp.models.crf.pseudo import neighbour_counts

UNKNOWN = -1

type FeatureMap = NDArray[np.floating]
"""D features for each pixel of an image: [H, W, D]."""
type LabelMap = NDArray[np.integer]
"""A class for each pixel of an image: [H, W], with -1 for unknown."""
type PixelData = dict[str, NDArray[Any]]
"""The pseudo-likelihood's data on n pixels: `X` [n, D], `y` [n] and `neighbours` [n, 2, K]."""


def as_feature_maps(X: ArrayLike) -> list[FeatureMap]:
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


def as_label_maps(labels: ArrayLike, images: Sequence[FeatureMap]) -> list[NDArray[np.int32]]:
    """Label maps [N, H, W], or a list of them, checked against the images; -1 is unknown."""
    if len(getattr(labels, "shape", ())) == 2:
        raise ValueError("labels is a single map [H, W]; pass [image] and [labels]")
    items = as_list(labels, "labels")
    if len(items) != len(images):
        raise ValueError(f"there are {len(images)} images but {len(items)} label maps")
    maps = [as_label_map(item, f"label map {i}") for i, item in enumerate(items)]
    for i, (label_map, image) in enumerate(zip(maps, images, strict=True)):
        if label_map.shape != image.shape[:2]:
            raise ValueError(
                f"label map {i} has shape {label_map.shape}, but its image has {image.shape[:2]}"
            )
    if all(label_map.max() == UNKNOWN for label_map in maps):
        raise ValueError("no pixel is labelled: every label is -1")
    return maps


def as_label_map(labels: ArrayLike, name: str) -> NDArray[np.int32]:
    """One label map [H, W] or [H, W, 1] of whole numbers, from -1 up, as int32 [H, W]."""
    array = as_real(labels, name)
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.ndim != 2:
        raise ValueError(f"{name} has shape {array.shape}; expected one class per pixel, [H, W]")
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int32)
    wrong = (whole != array) | (whole < UNKNOWN)
    if wrong.any():
        raise ValueError(
            f"{name} holds {array[wrong][0]}; labels are whole numbers from 0, or -1 for unknown"
        )
    return whole


def sample_pixels(labels: Sequence[LabelMap], most: int) -> list[NDArray[np.intp]]:
    """For each map, the flat indices of its part of a fixed sample of all labelled pixels."""
    known = [np.flatnonzero(each >= 0) for each in labels]
    ends = np.cumsum([len(each) for each in known])
    chosen = np.sort(np.random.default_rng(0).choice(ends[-1], min(most, ends[-1]), replace=False))
    parts = np.split(chosen, np.searchsorted(chosen, ends[:-1]))
    return [own[part - end + len(own)] for own, part, end in zip(known, parts, ends, strict=True)]


def pixel_rows(
    features: FeatureMap, labels: LabelMap, pixels: NDArray[np.intp], classes: int, contrast: bool
) -> PixelData:
    """What the pseudo-likelihood needs of one image's `pixels` [n], which are flat indices."""
    where = np.unravel_index(pixels, labels.shape)
    strengths = contrast_strengths(features) if contrast else None
    counts = neighbour_counts(labels, where[0], where[1], classes, strengths)
    return {
        "X": features[where].astype(float),
        "y": labels[where].astype(np.int64),
        "neighbours": np.stack(counts, axis=1).astype(float),
    }


def join_rows(parts: Sequence[PixelData]) -> PixelData:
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
