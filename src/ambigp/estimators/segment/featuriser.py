"""From an image to standardised features, in the same way in training and in prediction.

An image's features are far larger than the image, so they are computed a strip of rows at a time.
The layers, from the inside out: `_strips` computes the strips of one slice; `_cached_strips` keeps
them; `_unscaled_blocks` adds an encoder's components; and `blocks` and `at` standardise them.
"""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Flags, Indices
from ambigp.estimators.scaling import Scaling
from ambigp.estimators.segment.features.filters import ValueRange, colour_space
from ambigp.estimators.segment.features.patches import Projection
from ambigp.estimators.segment.features.pixels import (
    VERSION,
    feature_strips,
    find_value_range,
    without_fill,
)
from ambigp.estimators.segment.features.shape import across_slices
from ambigp.inference.runtime import progress
from ambigp.models.crf.graph import Graph

if TYPE_CHECKING:
    from ambigp.encoders.image import ImageEncoder

type Image = NDArray[np.float32]
"""One image with C channels: [H, W, C], or [Z, H, W, C] for a volume."""
type PixelFeatureMap = NDArray[np.float32]
"""D features for each of some pixels: [n, D], or [*shape, D] for a whole image."""

_MOST_PLANES = 64  # that the scaling is estimated from
_FEWEST_PLANES = 6
_SAMPLED_AREA = 2_000_000  # pixels, of those planes together
_SAMPLED_PIXELS = 20_000
_STRIP_PIXELS = 2**19
_SCALED_AT_ONCE = 2048  # rows, which stay in the cache
_FAR = 20  # standard deviations


type Strips = Iterable[tuple[slice, PixelFeatureMap]]
"""The features [h, W, D] of one slice, a few rows at a time."""


@dataclass
class FeatureCache:
    """A cache of one image's unscaled features.

    Attributes:
        room: How many more values it may hold. A slice that does not fit is not kept.
        slices: The strips of each slice that was kept, by the slice's number.
    """

    room: int
    slices: dict[int, Strips] = field(default_factory=dict)


class ImageSource(NamedTuple):
    """An image, and what else its features depend on.

    Attributes:
        image: [H, W, C], or [Z, H, W, C] for a volume.
        patches: [slices, h, w, D] a pretrained encoder's features of a coarse grid of patches.
        spacing: The distance between two slices in widths of a pixel, if it is known.
        missing: [*shape], where it holds no data, if anywhere.
        cache: Where the built-in features are kept, for an image that is read many times.
    """

    image: Image
    patches: PixelFeatureMap | None = None
    spacing: float | None = None
    missing: Flags | None = None
    cache: FeatureCache | None = None

    def encoded(self, encoder: "ImageEncoder | None") -> Self:
        """The source with the `encoder`'s patches."""
        if encoder is None:
            return self
        return self._replace(patches=np.stack([encoder.patches(plane) for plane in self.planes]))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the image without its channels, which is that of its labels."""
        return self.image.shape[:-1]

    @property
    def planes(self) -> Image:
        """[slices, H, W, C], where a flat image has one slice."""
        return self.image.reshape(-1, *self.image.shape[-3:])

    def plane(self, z: int) -> "ImageSource":
        """One slice, as a flat image."""
        patches = None if self.patches is None else self.patches[z : z + 1]
        missing = None if self.missing is None else self.missing[z]
        return ImageSource(self.planes[z], patches, missing=missing)


class Featuriser(NamedTuple):
    """Turns images into the standardised features that a segmenter's learners take.

    Attributes:
        value_range: Black and white, for the built-in features; None if the channels themselves
            are the features.
        scaling: Standardises the features. It is estimated from all pixels, labelled or not, since
            scribbles may cover few positions. It is None only while it is being estimated.
        version: The built-in features' `VERSION`. A saved model keeps the one it was trained on.
        volumes: Whether it takes volumes, whose built-in features also look across slices.
        projection: Reduces an encoder's patches to components, which follow the other features.
        spacing: The training volumes' slice spacing, for a new volume that gives none. It is
            None in a model that takes all slices to be one pixel width apart.
    """

    value_range: ValueRange | None
    scaling: Scaling | None
    version: int = VERSION
    volumes: bool = False
    projection: Projection | None = None
    spacing: float | None = None

    @classmethod
    def fitted(cls, sources: Sequence[ImageSource], built_in: bool) -> Self:
        """Choose the range, the scaling and the projection from training images."""
        raw = cls.unscaled(sources, built_in)
        return raw.scaled_to(raw.sample(sources))

    @classmethod
    def unscaled(cls, sources: Sequence[ImageSource], built_in: bool) -> Self:
        """A featuriser whose range and projection suit the `sources`, but which has no scaling."""
        patches = [source.patches for source in sources if source.patches is not None]
        spacings = [source.spacing for source in sources if source.spacing]
        return cls(
            find_value_range(source.image for source in sources) if built_in else None,
            scaling=None,
            volumes=len(sources[0].shape) == 3,
            projection=Projection.fitted(patches) if patches else None,
            spacing=float(np.median(spacings)) if spacings else 1.0,
        )

    def scaled_to(self, rows: PixelFeatureMap) -> Self:
        """The featuriser that standardises `rows` [n, D] of this one's unscaled features."""
        if self.projection is not None:
            rows = rows[:, : -self.projection.axes.shape[1]]
        if self.value_range is None:
            rows = without_fill(rows)
        return self._replace(scaling=Scaling.standardising(rows.astype(float)))

    def sample(self, sources: Sequence[ImageSource]) -> PixelFeatureMap:
        """The features [n, D] of random pixels, labelled or not, from some of the slices."""
        planes = [(source, z) for source in sources for z in range(len(source.planes))]
        area = sum(math.prod(source.shape) for source in sources) / len(planes)
        num_planes = min(
            int(np.clip(_SAMPLED_AREA / area, _FEWEST_PLANES, _MOST_PLANES)), len(planes)
        )
        rng, rows = np.random.default_rng(0), []
        with progress.task("Sampling features", num_planes) as advance:
            for index in rng.permutation(len(planes))[:num_planes]:
                source, z = planes[index]
                size = math.prod(source.shape[-2:])
                rows.append(
                    self.at(
                        source, z * size + rng.integers(size, size=_SAMPLED_PIXELS // num_planes)
                    )
                )
                advance(1, "")
        return np.concatenate(rows)

    def spacing_of(self, source: ImageSource) -> float:
        """The distance between the source's slices, in widths of a pixel."""
        return 1.0 if self.spacing is None else source.spacing or self.spacing

    def __call__(self, source: ImageSource) -> PixelFeatureMap:
        """The standardised features [*shape, D] of all the image's pixels."""
        return self.at(source, np.arange(math.prod(source.shape))).reshape(*source.shape, -1)

    def at(self, source: ImageSource, pixels: Indices) -> PixelFeatureMap:
        """The features [n, D] of some `pixels` [n], which are flat indices; at least one."""
        rows = np.empty(0, np.float32)
        slices = np.unique(pixels // math.prod(source.shape[-2:]))
        for first, block in self._unscaled_blocks(source, slices):
            if not rows.size:  # the first block tells how many features there are
                rows = np.empty((len(pixels), block.shape[1]), np.float32)
            inside = (first <= pixels) & (pixels < first + len(block))
            rows[inside] = block[pixels[inside] - first]
        return self.scaled(rows)

    def blocks(self, source: ImageSource) -> Iterator[tuple[int, PixelFeatureMap]]:
        """Yield, for each strip of rows, its first pixel's flat index and its features [n, D]."""
        for first, block in self._unscaled_blocks(source, range(len(source.planes))):
            yield first, self.scaled(block)

    def warn_if_off_scale(self, image: Image) -> None:
        """Warn if a new image's values are on another scale than in training."""
        assert self.scaling is not None
        sample = image.reshape(-1, image.shape[-1])[:: 1 + image[..., 0].size // 2**16]
        if self.value_range is None:
            is_off_scale = np.median(np.abs(self.scaling(sample))) > _FAR
        else:
            low, high = self.value_range
            share = (sample - low) / (high - low)
            is_off_scale = np.median(np.abs(share)) > 2 or 0 < share.max() < 1 / 128
        if is_off_scale:
            warnings.warn(
                "an image's values are on another scale than the training images'; 8-bit and "
                "16-bit unsigned images are scaled to [0, 1], and others are taken as they are",
                stacklevel=2,
            )

    def contrast(self, source: ImageSource) -> Graph:
        """The image's lattice of pixels, with edges that weaken where neighbours' colours differ.

        The colours are the first C features, and are standardised as those are.
        """
        assert self.scaling is not None
        values = source.image
        if self.value_range is not None:
            colours = [colour_space(plane, self.value_range)[1] for plane in source.planes]
            values = np.moveaxis(np.stack(colours), 1, -1).reshape(values.shape)
        if self.value_range is None or self.version > 1:
            centre = self.scaling.centre[: values.shape[-1]].astype(np.float32)
            factor = self.scaling.factor[: values.shape[-1]].astype(np.float32)
            values = (values - centre) * factor
        return Graph(source.shape).with_contrast(values)

    def scaled(self, rows: PixelFeatureMap) -> PixelFeatureMap:
        """Standardise `rows` [n, D], but for an encoder's components, which come last."""
        if self.scaling is None:
            return rows
        scaled, num_scaled = np.array(rows), len(self.scaling.centre)
        for first in range(0, len(rows), _SCALED_AT_ONCE):
            part = scaled[first : first + _SCALED_AT_ONCE, :num_scaled]
            part[:] = self.scaling(part)
        return scaled

    def _unscaled_blocks(
        self, source: ImageSource, slices: Iterable[int]
    ) -> Iterator[tuple[int, PixelFeatureMap]]:
        """`blocks` of some slices, before the scaling."""
        height, width = source.shape[-2:]
        for z in slices:
            for rows, strip in self._cached_strips(source, z):
                if self.projection is not None and source.patches is not None:
                    components = self.projection(source.patches[z], rows, height, width)
                    strip = np.concatenate([strip, components], axis=-1)
                yield (z * height + rows.start) * width, strip.reshape(-1, strip.shape[-1])

    def _cached_strips(self, source: ImageSource, z: int) -> Strips:
        """The strips of slice `z`, from the source's cache if they are there."""
        if (cache := source.cache) is None:
            return self._strips(source, z)
        if z not in cache.slices:
            strips = self._strips(source, z)
            first_strip = next(strips)
            size = math.prod(source.shape[-2:]) * first_strip[1].shape[-1]
            if size > cache.room:
                return itertools.chain([first_strip], strips)
            cache.slices[z] = [first_strip, *strips]
            cache.room -= size
        return cache.slices[z]

    def _strips(self, source: ImageSource, z: int) -> Iterator[tuple[slice, PixelFeatureMap]]:
        """Compute the features [h, W, D] of slice `z` by strips, unscaled and without patches."""
        planes = source.planes
        if self.value_range is None:
            strip_height = max(_STRIP_PIXELS // planes.shape[2], 1)
            parts = (
                slice(first_row, first_row + strip_height)
                for first_row in range(0, planes.shape[1], strip_height)
            )
            return ((rows, planes[z, rows]) for rows in parts)
        strips = feature_strips(planes[z], self.value_range, self.version, max_pixels=_STRIP_PIXELS)
        if not self.volumes:
            return strips
        depth_features = across_slices(planes, z, self.value_range, self.spacing_of(source))
        depth_features = np.moveaxis(depth_features, 0, -1)
        return (
            (rows, np.concatenate([strip, depth_features[rows]], axis=-1)) for rows, strip in strips
        )
