"""Feature maps and label maps, checked and brought into the forms that `GPStruct` runs on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.checks import as_list, as_real

UNKNOWN = -1
_AXES = {1: "[T]", 2: "[H, W]", 3: "[Z, H, W]"}

type FeatureMap = NDArray[np.floating]
"""D features for each node: [T, D] of a sequence, [H, W, D] of an image, or [Z, H, W, D]."""
type LabelMap = NDArray[np.integer]
"""A class for each node: [T], [H, W] or [Z, H, W], with -1 for unknown."""
type PixelData = dict[str, NDArray[Any]]
"""The pseudo-likelihood's data on n pixels: `X` [n, D], `y` [n] and `neighbours` [n, 2, K]."""


def as_feature_maps(X: ArrayLike) -> list[FeatureMap]:
    """Finite maps from an array [N, H, W, D] or [N, Z, H, W, D], or from a list of any sizes.

    Sequences come as a list only, since an array [N, T, D] could as well be one image.
    """
    expected = (
        "X must be feature maps [images, height, width, features], or a list of such maps, of "
        "volumes, or of sequences [tokens, features]"
    )
    if not isinstance(X, list | tuple) and np.ndim(X) not in (4, 5):
        raise ValueError(f"{expected}, not of shape {list(np.shape(X))}")
    maps = [
        np.asarray(features) for features in (X if isinstance(X, list | tuple) else np.asarray(X))
    ]
    if not maps:
        raise ValueError(f"{expected}, but it is empty")
    for i, features in enumerate(maps):
        matches_first = features.ndim == maps[0].ndim and features.shape[-1:] == maps[0].shape[-1:]
        if not (matches_first and 2 <= features.ndim <= 4 and features.size):
            raise ValueError(f"{expected}, but map {i} has shape {list(features.shape)}")
        if features.dtype.kind not in "biuf" or not np.isfinite(features).all():
            raise ValueError(f"feature map {i} must hold finite numbers only")
    return maps


def as_labels_of(labels: ArrayLike, shapes: Sequence[tuple[int, ...]]) -> list[NDArray[np.int32]]:
    """A user's `labels` as one map for each of the `shapes`. Some label must be known."""
    if len(shapes[0]) == len(getattr(labels, "shape", ())):
        raise ValueError(
            f"labels is a single map {_AXES[len(shapes[0])]}; pass [image] and [labels]"
        )
    items = as_list(labels, "labels")
    if len(items) != len(shapes):
        raise ValueError(f"there are {len(shapes)} images but {len(items)} label maps")
    maps = [
        as_shaped(item, shape, f"label map {i}")
        for i, (item, shape) in enumerate(zip(items, shapes, strict=True))
    ]
    if all(label_map.max() == UNKNOWN for label_map in maps):
        raise ValueError("no pixel is labelled: every label is -1")
    return maps


def as_shaped(labels: ArrayLike, shape: tuple[int, ...], name: str) -> NDArray[np.int32]:
    """One label map, which must have that shape."""
    label_map = as_label_map(labels, name, len(shape))
    if label_map.shape != shape:
        owner = "sequence" if len(shape) == 1 else "image"
        raise ValueError(f"{name} has shape {label_map.shape}, but its {owner} has {shape}")
    return label_map


def as_label_map(labels: ArrayLike, name: str, ndim: int = 2) -> NDArray[np.int32]:
    """Whole numbers from -1 up, as int32 with `ndim` axes. A further axis of 1 is dropped."""
    array = as_real(labels, name)
    if array.ndim == ndim + 1 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.ndim != ndim:
        node = "token" if ndim == 1 else "pixel"
        raise ValueError(
            f"{name} has shape {array.shape}; expected one class per {node}, {_AXES[ndim]}"
        )
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int32)
    wrong = (whole != array) | (whole < UNKNOWN)
    if wrong.any():
        raise ValueError(
            f"{name} holds {array[wrong][0]}; labels are whole numbers from 0, or -1 for unknown"
        )
    return whole


def sample_pixels(labels: Sequence[LabelMap], most: int) -> list[NDArray[np.intp]]:
    """A random sample of at `most` so many labelled pixels, as sorted flat indices for each map.

    Every labelled pixel is as likely as any other, and the seed is fixed.
    """
    labelled = [np.flatnonzero(label_map >= 0) for label_map in labels]
    ends = np.cumsum([len(pixels) for pixels in labelled])
    # Number the labelled pixels through all the maps, sample those numbers, and hand them back.
    chosen = np.sort(np.random.default_rng(0).choice(ends[-1], min(most, ends[-1]), replace=False))
    parts = np.split(chosen, np.searchsorted(chosen, ends[:-1]))
    return [
        pixels[part - end + len(pixels)]
        for pixels, part, end in zip(labelled, parts, ends, strict=True)
    ]
