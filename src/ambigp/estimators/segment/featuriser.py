"""From an image to standardised features, in the same way in training and in prediction."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.estimators.scaling import Scaling
from ambigp.estimators.segment.features.filters import ValueRange, colour_space
from ambigp.estimators.segment.features.patches import Projection
from ambigp.estimators.segment.features.pixels import VERSION, feature_strips, find_value_range
from ambigp.estimators.segment.features.shape import across_slices
from ambigp.inference.runtime import progress
from ambigp.models.crf.graph import Graph, Indices

if TYPE_CHECKING:
    from ambigp.encoders.image import ImageEncoder

type Image = NDArray[np.float32]
"""One image with C channels: [H, W, C], or [Z, H, W, C] for a volume."""
type Features = NDArray[np.float32]

_MOST_PLANES = 64  # that the scaling is estimated from
_FEWEST_PLANES = 6
_AREA = 2_000_000  # pixels, of those planes together
_PIXELS = 20_000
_STRIP = 2**19  # pixels
_FAR = 20  # standard deviations


class Source(NamedTuple):
    """An image with its encoder's `patches` [slices, h, w, D], which are dear to compute."""

    image: Image
    patches: Features | None = None

    @classmethod
    def of(cls, image: Image, encoder: "ImageEncoder | None") -> Self:
        if encoder is None:
            return cls(image)
        return cls(image, np.stack([encoder.patches(each) for each in cls(image).planes]))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its labels."""
        return self.image.shape[:-1]

    @property
    def planes(self) -> Image:
        """[slices, H, W, C], where a flat image has one slice."""
        return self.image.reshape(-1, *self.image.shape[-3:])

    def plane(self, z: int) -> "Source":
        """One slice, as a flat image."""
        return Source(self.planes[z], None if self.patches is None else self.patches[z : z + 1])


class Featuriser(NamedTuple):
    """The features of a fitted segmenter.

    Attributes:
        value_range: Black and white, for the built-in features; None if the channels themselves
            are the features.
        scaling: Over all pixels, labelled or not, since scribbles may cover few positions.
        version: Of the built-in features. A saved model keeps those that it was trained on.
        volumes: Whether it takes volumes, whose built-in features also look across slices.
        projection: Of an encoder's patches, whose components follow the other features.
    """

    value_range: ValueRange | None
    scaling: Scaling | None
    version: int = VERSION
    volumes: bool = False
    projection: Projection | None = None

    @classmethod
    def fitted(cls, sources: Sequence[Source], built_in: bool) -> Self:
        """Choose the range, the scaling and the projection from training images."""
        value_range = find_value_range(each.image for each in sources) if built_in else None
        raw = cls(value_range, None, volumes=len(sources[0].shape) == 3)
        planes = [(each, z) for each in sources for z in range(len(each.planes))]
        area = sum(math.prod(each.shape) for each in sources) / len(planes)
        count = min(int(np.clip(_AREA / area, _FEWEST_PLANES, _MOST_PLANES)), len(planes))
        rng, rows = np.random.default_rng(0), []
        with progress.task("Scaling features", count) as advance:
            for index in rng.permutation(len(planes))[:count]:
                source, z = planes[index]
                size = math.prod(source.shape[-2:])
                rows.append(raw.at(source, z * size + rng.integers(size, size=_PIXELS // count)))
                advance(1, "")
        patches = [each.patches for each in sources if each.patches is not None]
        return raw._replace(
            scaling=Scaling.standardising(np.concatenate(rows, dtype=float)),
            projection=Projection.fitted(patches) if patches else None,
        )

    def __call__(self, source: Source) -> Features:
        """All features [*shape, D]."""
        return self.at(source, np.arange(math.prod(source.shape))).reshape(*source.shape, -1)

    def at(self, source: Source, pixels: Indices) -> Features:
        """The features [n, D] of some `pixels` [n], which are flat indices; at least one."""
        found = np.empty(0, np.float32)
        for first, block in self.blocks(source, np.unique(pixels // math.prod(source.shape[-2:]))):
            found = found if found.size else np.empty((len(pixels), block.shape[1]), np.float32)
            inside = (first <= pixels) & (pixels < first + len(block))
            found[inside] = block[pixels[inside] - first]
        return found

    def blocks(
        self, source: Source, slices: Iterable[int] | None = None
    ) -> Iterator[tuple[int, Features]]:
        """The features [n, D] of a strip at a time, each after its first pixel's flat index."""
        height, width = source.shape[-2:]
        for z in range(len(source.planes)) if slices is None else slices:
            for rows, strip in self._strips(source.planes, z):
                if self.scaling is not None:
                    strip = self.scaling(strip).astype(np.float32)
                if self.projection is not None and source.patches is not None:
                    components = self.projection(source.patches[z], rows, height, width)
                    strip = np.concatenate([strip, components], axis=-1)
                yield (z * height + rows.start) * width, strip.reshape(-1, strip.shape[-1])

    def checked(self, image: Image) -> Image:
        """A new image, with a warning if its values are on another scale than in training."""
        assert self.scaling is not None
        sample = image.reshape(-1, image.shape[-1])[:: 1 + image[..., 0].size // 2**16]
        if self.value_range is None:
            foreign = np.median(np.abs(self.scaling(sample))) > _FAR
        else:
            low, high = self.value_range
            share = (sample - low) / (high - low)
            foreign = np.median(np.abs(share)) > 2 or 0 < share.max() < 1 / 128
        if foreign:
            warnings.warn(
                "an image's values are on another scale than the training images'; 8-bit and "
                "16-bit unsigned images are scaled to [0, 1], and others are taken as they are",
                stacklevel=2,
            )
        return image

    def contrast(self, source: Source) -> Graph:
        """The image's lattice, with the contrast of the first C features: its colours."""
        assert self.scaling is not None
        values = source.image
        if self.value_range is not None:
            colours = [colour_space(plane, self.value_range)[1] for plane in source.planes]
            values = np.moveaxis(np.stack(colours), 1, -1).reshape(values.shape)
        if self.value_range is None or self.version > 1:
            centre, factor = (each[: values.shape[-1]].astype("f4") for each in self.scaling[:2])
            values = (values - centre) * factor
        return Graph(source.shape).with_contrast(values)

    def _strips(self, planes: Image, z: int) -> Iterator[tuple[slice, Features]]:
        if self.value_range is None:
            step = max(_STRIP // planes.shape[2], 1)
            parts = (slice(top, top + step) for top in range(0, planes.shape[1], step))
            return ((rows, planes[z, rows]) for rows in parts)
        strips = feature_strips(planes[z], self.value_range, self.version, max_pixels=_STRIP)
        if not self.volumes:
            return strips
        deep = np.moveaxis(across_slices(planes, z, self.value_range), 0, -1)
        return ((rows, np.concatenate([strip, deep[rows]], axis=-1)) for rows, strip in strips)
