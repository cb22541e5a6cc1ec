"""What a segmenter takes: arrays, or folders of images and masks, from one person or several."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ambigp.estimators.segment.featuriser import Image, ImageSource
from ambigp.estimators.segment.scores import Scores
from ambigp.io.images.arrays import as_images
from ambigp.io.images.files import (
    Folder,
    LabelledFiles,
    find_images,
    read_labelled,
    read_labelled_like,
    read_new,
)
from ambigp.io.images.formats import MAX_CLASSES
from ambigp.io.images.gaps import filled
from ambigp.io.images.masks import VOID, MaskCoding
from ambigp.io.messages import note
from ambigp.models.base.checks import as_list, as_real
from ambigp.models.crf.annotations import Annotations
from ambigp.models.crf.maps import UNKNOWN, as_shaped

type Images = ArrayLike | str | os.PathLike[str] | Sequence[ArrayLike | str | os.PathLike[str]]
"""Images as a user gives them: an array, a folder, or a list of arrays or files."""
type MasksLike = Images | Sequence[ArrayLike | Mapping[Any, ArrayLike]]
"""Their masks, where a dict holds several annotators' masks of one image."""
type Mask = NDArray[np.int32]
"""A class for each pixel, [H, W] or [Z, H, W], with -1 for unknown."""
type NamedMasks = list[tuple[Hashable, Mask]]
"""The masks of one image, each after its annotator's name. None is the name of a trusted mask."""

_MIXED_KINDS = "images and labels must both be folders, or both be arrays"
_NOT_A_NUMBER = "with arrays, unlabelled must be a number, not {!r}"
_NEARLY_ALL = 0.9  # the share of the pixels that the canvas of scribbles covers, at least
_SELDOM = 0.05  # the share of the other pixels that a model then finds, at most
_BLANKS = 0, VOID, 0xFFFFFF  # what an empty canvas holds


class TrainingData(NamedTuple):
    """Images, and label maps that index `classes` or are -1.

    Attributes:
        sources: The images, without any that hold no data at all.
        labels: With several annotators, one vote on each pixel, picked at random.
        classes: [K] the user's value for each class.
        unlabelled: The number, if any, that also stood for unknown in the user's maps.
        coding: How the mask files coded the classes; None for arrays.
        are_feature_maps: Whether the images came from .npy files, which hold the user's features.
        annotators: Their names; empty if every image has one trusted mask.
        annotations: Each image's votes, if there are annotators.
    """

    sources: list[ImageSource]
    labels: list[Mask]
    classes: NDArray[np.int32]
    unlabelled: int | None
    coding: MaskCoding | None
    are_feature_maps: bool
    annotators: list[Hashable]
    annotations: list[Annotations] | None


def training_data(images: Images, labels: MasksLike, unlabelled: int | str | None) -> TrainingData:
    """Read and check everything, so that no mistake surfaces after training has begun.

    The arguments are as for `Segmenter.fit`.
    """
    coding, are_feature_maps = None, False
    if folders := _as_folders(images, labels):
        files = read_labelled(*folders, unlabelled=unlabelled)
        sources, drawn = _sources(files), [_by_annotator(masks) for masks in files.labels]
        coding, are_feature_maps = files.coding, files.are_feature_maps
        classes = np.array(coding.values, np.int32)
        unknown = _unknown_number(unlabelled, classes)
    elif isinstance(unlabelled, str):
        raise TypeError(_NOT_A_NUMBER.format(unlabelled))
    else:
        _require_several(images, labels)
        images = list(images) if isinstance(images, Iterator) else images
        arrays = as_images(images, volumes=_are_volumes(images, labels))
        sources = list(_without_gaps(arrays, images))
        drawn = _without_labels_in_gaps(_checked_masks(labels, arrays), sources)
        classes, unknown = _find_classes(drawn, unlabelled), unlabelled
        drawn = _as_class_indices(drawn, classes, [] if unlabelled is None else [unlabelled])

    has_data = [source.missing is None or not source.missing.all() for source in sources]
    sources, drawn = list(compress(sources, has_data)), list(compress(drawn, has_data))
    if not any(mask.max() >= 0 for masks in drawn for _, mask in masks):
        raise ValueError("no labelled pixel holds data")
    if len({source.image.ndim for source in sources}) > 1:
        raise ValueError("some images are flat and some are stacks; train on one kind")

    by_name = [(name, mask) for masks in drawn for name, mask in masks if name is not None]
    if any(mask.max() >= 0 for _, mask in by_name):
        names = list(dict.fromkeys(name for name, _ in by_name))
        annotations, maps = [], []
        for masks, source in zip(drawn, sources, strict=True):
            annotations.append(as_annotations(masks, source.image, names))
            maps.append(_one_vote(annotations[-1]).reshape(source.shape))
        return TrainingData(
            sources, maps, classes, unknown, coding, are_feature_maps, names, annotations
        )
    maps = [masks[0][1] for masks in drawn]
    return TrainingData(sources, maps, classes, unknown, coding, are_feature_maps, [], None)


def labelled_like(
    images: Images,
    labels: MasksLike,
    coding: MaskCoding,
    unlabelled: Sequence[int | str],
    channels: int,
    *,
    volumes: bool,
) -> tuple[list[str], list[ImageSource], list[NamedMasks]]:
    """Read images and masks for a segmenter that is already fitted.

    Args:
        images, labels: As for `Segmenter.fit`.
        coding: The mask values of the segmenter's classes.
        unlabelled: The mask values that mean unknown.
        channels: How many the training images had.
        volumes: Whether the training images were volumes.

    Returns:
        The images' names for messages, the images, and each one's masks as indices of the classes.
    """
    if folders := _as_folders(images, labels):
        files = read_labelled_like(*folders, coding, unlabelled, channels)
        for image, path in zip(files.images, files.paths, strict=True):
            _checked_kind(image, path, volumes)
        return (
            [path.name for path in files.paths],
            _sources(files),
            list(map(_by_annotator, files.labels)),
        )
    if texts := [value for value in unlabelled if isinstance(value, str)]:
        raise TypeError(_NOT_A_NUMBER.format(texts[0]))
    _require_several(images, labels)
    names, lazy_sources = new_images(images, channels, volumes=volumes)
    sources = list(lazy_sources)
    drawn = _without_labels_in_gaps(
        _checked_masks(labels, [source.image for source in sources]), sources
    )
    return names, sources, _as_class_indices(drawn, np.array(coding.values), unlabelled)


def new_images(
    images: Images, channels: int, *, volumes: bool
) -> tuple[list[str], Iterator[ImageSource]]:
    """The names and the contents of images to predict; a file is read when its turn comes.

    Args:
        images: An array, a list of arrays or of files, or a folder.
        channels: How many the training images had.
        volumes: Whether the training images were volumes.
    """

    def read(path: Path) -> ImageSource:
        values, missing, spacing = read_new(path, channels, volume=volumes)
        return ImageSource(_checked_kind(values, path, volumes), spacing=spacing, missing=missing)

    if _is_path(images):
        images = find_images(images)
    images = list(images) if isinstance(images, Iterator) else images
    if isinstance(images, list | tuple):
        paths = [Path(image) for image in images if _is_path(image)]
        if paths and len(paths) == len(images):
            return [path.name for path in paths], map(read, paths)
    arrays = as_images(images, channels, volumes=volumes)
    names = [f"image {i}" for i in range(len(arrays))]
    checked = [
        _checked_kind(array, name, volumes) for array, name in zip(arrays, names, strict=True)
    ]
    return names, _without_gaps(checked, images)


def as_annotations(drawn: NamedMasks, image: Image, names: Sequence[Hashable]) -> Annotations:
    """One image's masks. Annotators are numbered by `names`, and any other comes after them."""
    size, numbers = image[..., 0].size, {name: i for i, name in enumerate(names)}
    gold = next((mask for name, mask in drawn if name is None), np.full(size, UNKNOWN, np.int32))
    # One byte a vote, since every annotator's masks stay in memory.
    votes: NDArray[Any] = np.array([mask for name, mask in drawn if name is not None], np.int8)
    annotators = [numbers.get(name, len(names)) for name, _ in drawn if name is not None]
    return Annotations(
        votes.reshape(len(annotators), size).T, np.array(annotators, np.intp), gold.ravel()
    )


def _as_folders(images: object, labels: object) -> tuple[Folder, Folder] | None:
    """The folders of the images and of the masks; None if the masks are arrays."""
    if not _is_path(labels):
        return None
    if not _is_path(images):
        raise TypeError(_MIXED_KINDS)
    return images, labels


def _is_path(value: object) -> TypeGuard[Folder]:
    return isinstance(value, str | os.PathLike)


def _unknown_number(unlabelled: int | str | None, classes: NDArray[np.int32]) -> int | None:
    """The number that meant unknown in mask files: the user's, or else 255 if it is no class."""
    if unlabelled is None:
        return None if VOID in classes else VOID
    return int(unlabelled) if str(unlabelled).isdecimal() else None


def _by_annotator(labels: Any) -> list[tuple[Hashable, Any]]:
    """One image's labels as pairs of annotator and mask. A plain mask's annotator is None."""
    return list(labels.items()) if isinstance(labels, Mapping) else [(None, labels)]


def _checked_kind(image: Image, name: object, volumes: bool) -> Image:
    """The `image`, unless it is flat and the model takes `volumes`."""
    if volumes and image.ndim == 3:
        raise ValueError(f"{name} is a flat image, but this model was trained on stacks")
    return image


def _require_several(images: object, labels: object) -> None:
    """Refuse flattened pixels and a lone image, with advice that mends both arguments at once."""
    shape, labels_shape = (tuple(getattr(argument, "shape", ())) for argument in (images, labels))
    problem = f"images has shape {shape}"
    first_label = next(iter(labels), None) if isinstance(labels, Iterable) else None
    if len(shape) in (1, 2) and (np.isscalar(first_label) or labels_shape[1:] == (1,)):
        raise ValueError(
            f"{problem}, which looks like a row for each pixel; a segmenter needs their places, so "
            "reshape images to [images, height, width, channels] and labels to [images, height, "
            "width]; CrowdClassifier takes rows that have no neighbours"
        )
    if len(labels_shape) == 2 and shape[:2] == labels_shape:
        raise ValueError(
            f"{problem} and labels is a single map; for one image pass [image] and [labels]; if "
            "each row is a flattened image, reshape images to [images, height, width, channels] "
            "and labels to [images, height, width]"
        )


def _are_volumes(images: object, labels: object) -> bool:
    """Whether an image of three axes is [Z, H, W], as it is if its mask has that shape too."""
    if _is_path(images):
        raise TypeError(_MIXED_KINDS)
    if len(getattr(labels, "shape", ())) == 2 or isinstance(labels, Mapping):
        return False
    for image, image_labels in zip(
        as_list(images, "images"), as_list(labels, "labels"), strict=False
    ):
        for _, mask in _by_annotator(image_labels):
            shape = as_real(image, "an image").shape
            return len(shape) == 3 and shape[-1] > 1 and as_real(mask, "a mask").shape[-3:] == shape
    return False


def _checked_masks(labels: object, images: Sequence[Image]) -> list[NamedMasks]:
    """Each image's masks, with the user's own values. A stack under one name is several masks."""
    if isinstance(labels, Mapping):
        raise ValueError("labels is one dict; pass a list with a dict of masks for each image")
    if len(getattr(labels, "shape", ())) == images[0].ndim - 1:
        raise ValueError("labels is a single map; pass [image] and [labels]")
    if len(items := as_list(labels, "labels")) != len(images):
        raise ValueError(f"there are {len(images)} images but {len(items)} label maps")
    drawn: list[NamedMasks] = [[] for _ in images]
    for i, (item, image) in enumerate(zip(items, images, strict=True)):
        for name, user_masks in _by_annotator(item):
            label = f"label map {i}" + ("" if name is None else f" by {name!r}")
            array, shape = as_real(user_masks, label), image.shape[:-1]
            masks = array if name is not None and array.shape[1:] == shape else [array]
            drawn[i] += [(name, as_shaped(mask, shape, label)) for mask in masks]
    if all(mask.max() == UNKNOWN for image_masks in drawn for _, mask in image_masks):
        raise ValueError("no pixel is labelled: every label is -1")
    return drawn


def _sources(files: LabelledFiles) -> list[ImageSource]:
    return [
        ImageSource(image, spacing=spacing, missing=missing)
        for image, spacing, missing in zip(files.images, files.spacings, files.missing, strict=True)
    ]


def _without_gaps(arrays: Sequence[Image], originals: object) -> Iterator[ImageSource]:
    """The `arrays` with their gaps filled. Any of their `originals` may be a masked array."""
    for number, (image, original) in enumerate(
        zip(arrays, as_list(originals, "images"), strict=True)
    ):
        declared = None
        if np.ma.is_masked(original):
            by_pixel = np.ma.getmaskarray(original).reshape(*image.shape[:-1], -1)
            declared = np.broadcast_to(by_pixel.any(axis=-1, keepdims=True), image.shape)
        values, missing = filled(image, f"image {number}", declared)
        yield ImageSource(values, missing=missing)


def _without_labels_in_gaps(
    drawn: Sequence[NamedMasks], sources: Sequence[ImageSource]
) -> list[NamedMasks]:
    """The masks, with no label where their image holds no data."""
    return [
        masks
        if source.missing is None
        else [(name, np.where(source.missing, UNKNOWN, mask)) for name, mask in masks]
        for masks, source in zip(drawn, sources, strict=True)
    ]


def _find_classes(drawn: Sequence[NamedMasks], unlabelled: int | None) -> NDArray[np.int32]:
    """The distinct values of the masks, in order, without those that mean unknown."""
    used = np.unique(np.concatenate([np.unique(mask) for masks in drawn for _, mask in masks]))
    classes: NDArray[np.int32] = used[(used != UNKNOWN) & (used != unlabelled)]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"the labels must hold 2 to {MAX_CLASSES} classes, not {len(classes)}")
    if len(classes) > 2 and classes[-1] == VOID and classes[-2] < MAX_CLASSES:
        note("labels", f"took {VOID} for a class; if it means unknown, pass unlabelled={VOID}")
    return classes


def _as_class_indices(
    drawn: Sequence[NamedMasks], classes: NDArray[np.integer], unlabelled: Sequence[int | str]
) -> list[NamedMasks]:
    """The masks as indices of the `classes`, with len(classes) for a value that is none of them."""

    def indices(mask: Mask) -> Mask:
        positions = np.where(np.isin(mask, classes), np.searchsorted(classes, mask), len(classes))
        return np.where(np.isin(mask, [UNKNOWN, *unlabelled]), UNKNOWN, positions).astype(np.int32)

    return [[(name, indices(mask)) for name, mask in masks] for masks in drawn]


def _one_vote(annotations: Annotations) -> Mask:
    """For each pixel, one of its votes at random; where it has none, its trusted label or -1."""
    rng, picked = np.random.default_rng(0), annotations.gold.copy()
    num_votes = np.zeros(len(picked), np.int32)
    for votes in annotations.votes.T:  # reservoir sampling
        num_votes += votes >= 0
        taken = (votes >= 0) & (rng.random(len(votes), np.float32) * num_votes < 1)
        picked[taken] = votes[taken]
    return picked


def note_blank_canvas(data: TrainingData, held_out: Scores) -> None:
    """Warn if the masks look like scribbles whose canvas was taken for a class.

    Full masks of a thin class are mostly blank too. But only on a canvas do the pixels of the other
    classes lie among the blank ones, so that `held_out` pixels are nearly all predicted blank.
    """
    classes, coding = data.classes, data.coding
    counts = sum(np.bincount(mask[mask >= 0], minlength=len(classes)) for mask in data.labels)
    commonest, share = int(np.argmax(counts)), np.max(counts) / np.sum(counts)
    other_rows = np.delete(held_out.counts, commonest, axis=0)
    others_are_found = other_rows[:, commonest].sum() <= (1 - _SELDOM) * other_rows.sum()
    if share < _NEARLY_ALL or classes[commonest] not in _BLANKS or others_are_found:
        return
    name = coding.names[commonest] if coding else str(classes[commonest])
    typed = repr(name) if name.startswith("#") else name
    option = f"unlabelled={name}"
    if coding:
        option = f"--unlabelled {typed} (unlabelled={typed} in Python)"
    first_step = ""
    if len(classes) == 2:
        first_step = "draw on the background too, in a value of its own, and "
    note(
        "masks",
        f"{share:.0%} of the pixels are {name}, which is taken for a class; if these are scribbles "
        f"and {name} means not drawn, {first_step}pass {option}",
    )
