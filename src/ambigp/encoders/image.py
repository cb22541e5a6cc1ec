"""Features of whole images, and of each patch or pixel in one."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders import pictures
from ambigp.encoders.base import Encoder, named_inputs
from ambigp.encoders.files import ModelFiles
from ambigp.encoders.pictures import PictureLike, StoredRange
from ambigp.encoders.vision import ImageFeatures, load_vision
from ambigp.inference.runtime.progress import showing, task
from ambigp.io.messages import inform, note

type NamedImages = list[tuple[str, PictureLike]]
"""Images, each after what messages call it."""

_ALWAYS_8_BITS = (".jpg", ".jpeg", ".webp")
_USUAL_RANGES = (0, 1), (0, 255)


class ImageEncoder(Encoder):
    """Turn images into features with a pretrained vision model. Needs the extra `pretrained`.

    An image is a file, a Pillow image, or an array [H, W] or [H, W, 3]. It is resized, and never
    cropped. Its colours are normalised, and its patches pooled, as the model's makers do it. For
    images of more than 8 bits, `fit` learns one range from black to white.

    Args:
        model: A vision transformer's or a convolutional network's name on Hugging Face, or a
            folder. Only safetensors are loaded, and none of the model's own code.
        revision: A branch, a tag or a commit; by default the latest.
        size: The model sees about size² pixels, in the image's own proportions. By default a
            whole image gets the model's own size, and patches and pixels get 336.
        batch_size: How many images the model sees at once.
        device: A PyTorch device, such as "cpu"; by default a GPU if there is one.
        progress: Whether to show progress on standard error.

    Attributes:
        model_: After `fit`, the model's name, or its folder's absolute path.
        revision_: After `fit`, the commit, or a digest of the folder's weights.
        value_range_: After `fit`, the values of black and white in images of more than 8 bits;
            None if it saw none.

    Example:
        >>> import numpy as np
        >>> import ambigp as ag
        >>> ag.ImageEncoder().transform([np.zeros((40, 60, 3), np.uint8)]).shape
        (1, 384)
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "facebook/dinov2-small",
        *,
        revision: str | None = None,
        size: int | None = None,
        batch_size: int = 16,
        device: str | None = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.revision = revision
        self.size = size
        self.batch_size = batch_size
        self.device = device
        self.progress = progress

    def transform(self, X: Iterable[PictureLike]) -> NDArray[np.float32]:
        """The features of each image: the model's own pooled output.

        Args:
            X: [N] images of any sizes, as a list or a Series, or an array [N, H, W, 3].

        Returns:
            Features [N, D].

        Example:
            >>> ImageEncoder(size=56).transform(np.zeros((2, 30, 30, 3))).shape
            (2, 384)
        """
        images = _named_images(X)
        colours, features = self._colours(images), []
        with showing(self.progress), task("Encoding images", len(images)) as advance:
            for batch in batched(images, max(self.batch_size, 1)):
                encoded = self._encode((colours(image, name) for name, image in batch), whole=True)
                features += [whole for whole, _ in encoded]
                advance(len(batch), "")
        return np.stack(features)

    def patches(self, image: PictureLike) -> NDArray[np.float32]:
        """The features of each patch of one image. The patches tile the whole image evenly.

        Args:
            image: A file, a Pillow image, or an array [H, W] or [H, W, 3].

        Returns:
            Features [h, w, D], where h and w follow from `size` and the model's patches.

        Example:
            >>> ImageEncoder().patches(np.zeros((100, 150, 3))).shape
            (20, 29, 384)
        """
        return self._patches(self._colours([("the image", image)])(image, "the image"))

    def pixels(self, image: PictureLike) -> NDArray[np.float32]:
        """The features of each pixel of one image, interpolated bilinearly between the patches.

        Args:
            image: A file, a Pillow image, or an array [H, W] or [H, W, 3].

        Returns:
            Features [H, W, D], which take 1.5 KiB for each pixel with the default model.

        Example:
            >>> ImageEncoder(size=56).pixels(np.zeros((20, 30))).shape
            (20, 30, 384)
        """
        rgb = self._colours([("the image", image)])(image, "the image")
        return pictures.interpolated(self._patches(rgb), rgb.shape[0], rgb.shape[1])

    def _learn(self, X: Iterable[PictureLike] | None, files: ModelFiles) -> None:
        self.value_range_ = None if X is None else self._range_of(_named_images(X))
        if self.value_range_ is not None and self.value_range_ not in _USUAL_RANGES:
            low, high = self.value_range_
            inform("images", f"took {low:g} for black and {high:g} for white, beyond 8 bits")

    def _width(self) -> int:
        [(features, _)] = self._encode([np.zeros((1, 1, 3), np.float32)], whole=True)
        return len(features)

    def _range_of(self, images: NamedImages) -> StoredRange | None:
        """The values of black and white among `images`; None if all have 8 bits."""

        def stored() -> Iterator[pictures.StoredImage]:
            for name, image in images:
                is_file = isinstance(image, str | os.PathLike)
                if not (is_file and str(image).lower().endswith(_ALWAYS_8_BITS)):
                    yield pictures.as_stored(image, name)
                advance(1, "")

        with showing(self.progress), task("Reading images", len(images)) as advance:
            return pictures.range_of(stored())

    def _colours(self, images: NamedImages) -> Callable[[PictureLike, str], NDArray[np.float32]]:
        """A function from one of these `images` and its name to its colours [H, W, 3] in [0, 1].

        Images of more than 8 bits share one range: the one that `fit` learned, or else their own.
        """
        if not self._follows_makers:
            return pictures.plain_rgb

        @cache
        def deep_range() -> StoredRange | None:
            if getattr(self, "value_range_", None) is not None:
                return self.value_range_
            if (value_range := self._range_of(images)) not in _USUAL_RANGES:
                note(
                    "images",
                    "stretched those of more than 8 bits to the range of this call; fit the "
                    "encoder to such images, so that later ones get the same range",
                )
            return value_range

        def colours(image: PictureLike, name: str) -> NDArray[np.float32]:
            stored = pictures.as_stored(image, name)
            return pictures.in_range(stored, deep_range() if stored.is_deep else None)

        return colours

    def _patches(self, rgb: NDArray[np.float32]) -> NDArray[np.float32]:
        """The features [h, w, D] of the patches of one image's colours [H, W, 3]."""
        [(_, patches)] = self._encode([rgb], whole=False)
        if patches is None:
            raise ValueError(f"{self.model} gives no grid of patches; use a model such as DINOv2")
        return np.asarray(patches)

    def _encode(self, images: Iterable[NDArray[np.float32]], *, whole: bool) -> list[ImageFeatures]:
        """The features of each image [H, W, 3], at the size for `whole` images or for patches."""
        files, size = self._files(), self.size
        if size is not None and (not isinstance(size, int | np.integer) or size < 1):
            raise ValueError(f"size must be a number of pixels, such as 224, not {size!r}")
        vision = load_vision(files, self.device, as_makers=self._follows_makers)
        by_shape: dict[tuple[int, ...], dict[int, NDArray[np.float32]]] = {}
        for position, image in enumerate(images):
            colours = vision.prepared(image, size, whole=whole)
            by_shape.setdefault(colours.shape, {})[position] = colours
        encoded: dict[int, ImageFeatures] = {}
        for alike in by_shape.values():
            encoded |= zip(alike, vision.encoded(np.stack([*alike.values()])), strict=True)
        return [encoded[position] for position in sorted(encoded)]


def _named_images(X: Iterable[PictureLike]) -> NamedImages:
    """Each of the images X [N] after its name, once it is known that their files exist."""
    if isinstance(X, np.ndarray) and (
        (X.ndim == 2 and X.shape[1] > 2) or X.shape[2:] in [(1,), (3,)]
    ):
        raise ValueError(f"the shape {X.shape} looks like one image; pass [image]")
    images = named_inputs(X, "image")
    for name, image in images:  # before the long work, not in the middle of it
        if isinstance(image, str | os.PathLike) and not os.path.isfile(image):  # noqa: PTH113
            raise FileNotFoundError(f"{name}: there is no file {os.fspath(image)!r}")
    return images
