"""What a segmenter takes: arrays, or folders of images and masks."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.estimators.segment.featuriser import Image
from ambigp.io.images.arrays import as_images
from ambigp.io.images.files import find_images, read_labelled, read_new
from ambigp.io.images.formats import MAX_CLASSES
from ambigp.io.images.masks import VOID, MaskCoding
from ambigp.io.messages import note
from ambigp.models.crf.maps import UNKNOWN, as_label_maps

type Images = ArrayLike | str | os.PathLike[str] | Sequence[ArrayLike | str | os.PathLike[str]]
"""Images or masks as a user gives them: an array, a folder, or a list of arrays or files."""


class TrainingData(NamedTuple):
    """Images [H, W, C], and label maps [H, W] that index `classes` or are -1.

    `unlabelled` is the number, if any, that also stood for unknown in the user's maps.
    """

    images: list[Image]
    labels: list[NDArray[np.int32]]
    classes: NDArray[np.int32]
    unlabelled: int | None
    coding: MaskCoding | None = None
    are_feature_maps: bool = False


def training_data(images: Any, labels: Any, unlabelled: int | str | None) -> TrainingData:
    """Read and check everything, so that no mistake surfaces after training has begun."""
    if _is_path(images) != _is_path(labels):
        raise TypeError("images and labels must both be folders, or both be arrays")
    if _is_path(images):
        read = read_labelled(images, labels, unlabelled=unlabelled)
        for path, image in zip(read.paths, read.images, strict=True):
            _flat(image, path)
        classes = np.array(read.coding.values, np.int32)
        void = VOID if unlabelled is None and VOID not in classes else None
        void = int(unlabelled or 0) if str(unlabelled).isdecimal() else void
        return TrainingData(
            read.images, read.labels, classes, void, read.coding, read.are_feature_maps
        )
    if isinstance(unlabelled, str):
        raise TypeError(f"with arrays, unlabelled must be a number, not {unlabelled!r}")
    arrays = [_flat(each, "an image") for each in as_images(images)]
    maps = as_label_maps(labels, arrays)
    used = np.unique(np.concatenate([np.unique(each) for each in maps]))
    classes = used[(used != UNKNOWN) & (used != unlabelled)]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"the labels must hold 2 to {MAX_CLASSES} classes, not {len(classes)}")
    if len(classes) > 2 and classes[-1] == VOID and classes[-2] < MAX_CLASSES:
        note("labels", f"took {VOID} for a class; if it means unknown, pass unlabelled={VOID}")
    indices = (np.where(np.isin(m, classes), np.searchsorted(classes, m), UNKNOWN) for m in maps)
    return TrainingData(arrays, [each.astype(np.int32) for each in indices], classes, unlabelled)


def new_images(images: Any, channels: int) -> tuple[int, Iterator[Image]]:
    """The number of images in an array, a list, a folder or a list of files; and the images."""
    if _is_path(images):
        images = find_images(images)
    if isinstance(images, list | tuple) and images and all(map(_is_path, images)):
        return len(images), (_flat(read_new(Path(p), channels, volume=False), p) for p in images)
    arrays = [_flat(each, "an image") for each in as_images(images, channels)]
    return len(arrays), iter(arrays)


def _flat(image: Image, name: object) -> Image:
    if image.ndim == 4:
        raise ValueError(f"{name} holds {len(image)} slices; save each as its own file")
    return image


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)
