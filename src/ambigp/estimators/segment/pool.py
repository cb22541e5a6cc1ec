"""The training pixels that learners are dealt from, and the folds in which they are held out."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ambigp.arrays import Flags, Indices
from ambigp.estimators.segment.featuriser import Featuriser, ImageSource, PixelFeatureMap
from ambigp.estimators.segment.inputs import TrainingData
from ambigp.inference.runtime import progress
from ambigp.models.crf.annotations import seated
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import LabelMap, PixelData
from ambigp.models.crf.pseudo import neighbour_counts

_TILES = 5  # along each side


class PixelsOfImage(NamedTuple):
    """Some `pixels`, as flat indices, of the training image of this `number`, or of its copy."""

    number: int
    source: ImageSource
    pixels: Indices


class PixelPool(NamedTuple):
    """The N labelled pixels from which the learners get their training data.

    Attributes:
        columns: What `GPStruct` takes of them, by name, each with a row for every pixel.
        labels: [N] their classes; with several annotators, one vote on each.
        images: [N] the numbers of their images.
        tiles: [N] the numbers of their tiles, for when images cannot be held out whole.
    """

    columns: PixelData
    labels: Indices
    images: Indices
    tiles: Indices

    @classmethod
    def of(cls, data: TrainingData, features: Featuriser, samples: Sequence[PixelsOfImage]) -> Self:
        """The pixels of all `samples`, in order. One strip's features are in memory at a time."""
        samples, parts = [sample for sample in samples if len(sample.pixels)], []
        with progress.task("Computing features", len(samples)) as advance:
            for number, source, pixels in samples:
                mask = data.labels[number]
                distinct, places = np.unique_inverse(pixels)
                counts = neighbour_counts(Graph(mask.shape), mask, distinct, len(data.classes))
                parts.append(
                    (
                        features.at(source, pixels),
                        np.stack(counts, axis=1, dtype=np.float32)[places],
                        mask.flat[pixels].astype(np.int64),
                        np.full(len(pixels), number),
                        _tiles(pixels, mask.shape),
                    )
                )
                advance(1, "")
        X, neighbours, labels, images, tiles = map(np.concatenate, zip(*parts, strict=True))
        columns = {"X": X, "y": labels, "neighbours": neighbours}
        if data.annotations is not None:
            columns |= seated(
                [data.annotations[number].at(pixels) for number, _, pixels in samples]
            )
            columns["y"] = columns.pop("votes")
        return cls(columns, labels, images, tiles)

    @property
    def X(self) -> PixelFeatureMap:
        """The features [N, D]."""
        return np.asarray(self.columns["X"])

    def take(self, rows: Indices) -> Self:
        """The pool of some `rows`."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return type(self)(columns, self.labels[rows], self.images[rows], self.tiles[rows])

    def learner_data(self, chosen: Indices) -> PixelData:
        """The model's arguments, in double precision, for a learner that gets the `chosen` rows."""
        return {
            name: values[chosen].astype(float) if values.dtype.kind == "f" else values[chosen]
            for name, values in self.columns.items()
        }


def sample_pixels(
    labels: Sequence[LabelMap], sources: Sequence[ImageSource], size: int, rng: np.random.Generator
) -> list[PixelsOfImage]:
    """About `size` of the labelled pixels, or all of them, from each image in proportion.

    Args:
        labels, sources: The training images' label maps, and the images.
        size: How many pixels to aim for in all.
        rng: Chooses them.
    """
    num_labelled = [int(np.sum(mask >= 0)) for mask in labels]
    share, samples = size / sum(num_labelled), []
    for number, (mask, count) in enumerate(zip(labels, num_labelled, strict=True)):
        wanted = min(math.ceil(share * count), count)
        pixels = rng.choice(np.flatnonzero(mask >= 0), wanted, replace=False)
        samples.append(PixelsOfImage(number, sources[number], pixels))
    return samples


class Folds(NamedTuple):
    """A split of the training pixels, in which each fold is predicted from the others.

    The pixels of one image are far from independent, so folds are whole images. They are tiles only
    where that cannot be: with one image, or with each class drawn in an image of its own.

    Attributes:
        of_images: [images] the fold of each, or None for tiles.
        known_classes: [folds, K] which classes occur outside each fold. Only those can be scored in
            the fold. A row is all False if there are fewer than two, or nothing to score.
    """

    of_images: Indices | None
    known_classes: Flags

    @classmethod
    def of(cls, pool: PixelPool, num_images: int, num_classes: int, count: int) -> Self | None:
        """Split a shuffled `pool` into `count` folds: by image if that will do, and else by tile.

        A split will do if at least two classes occur both inside a fold and outside it, so that
        they can be scored. The result is None if neither split does.

        Args:
            pool: The training pixels, in a random order.
            num_images, num_classes: How many the training data have, whether in the pool or not.
            count: The number of folds.
        """
        images, first_rows = np.unique(pool.images, return_index=True)
        by_image = np.zeros(num_images, np.intp)
        by_image[images[np.argsort(first_rows)]] = np.arange(len(images)) % count
        for of_images, fold_of_row in (by_image, by_image[pool.images]), (None, pool.tiles % count):
            inside = np.zeros((count, num_classes), bool)
            inside[fold_of_row, pool.labels] = True
            outside = inside.sum(axis=0) - inside > 0
            is_useless = (outside.sum(axis=1) < 2) | ~(inside & outside).any(axis=1)
            outside[is_useless] = False
            if (inside & outside).any(axis=0).sum() >= 2:
                return cls(of_images, outside)
        return None

    @property
    def used(self) -> Indices:
        """The numbers of the folds that can be scored."""
        return np.flatnonzero(self.known_classes.any(axis=1))

    def of_rows(self, pool: PixelPool) -> Indices:
        """The fold [N] of each of a pool's pixels."""
        if self.of_images is None:
            return pool.tiles % len(self.known_classes)
        return self.of_images[pool.images]

    def at(self, image: int, pixels: Indices, shape: tuple[int, ...]) -> Indices:
        """The folds [n] of some `pixels` [n] of the image of this number and `shape`."""
        if self.of_images is None:
            return _tiles(pixels, shape) % len(self.known_classes)
        return np.full(len(pixels), self.of_images[image])


def _tiles(pixels: Indices, shape: tuple[int, ...]) -> Indices:
    """Numbers for the tiles of an image, or of every slice alike. Neighbours differ by 1 or 2."""
    *_, row, column = np.unravel_index(pixels, shape)
    return np.asarray(2 * (row * _TILES // shape[-2]) + column * _TILES // shape[-1])
