"""Features of whole images, and of each patch or pixel in one."""

import inspect
import os
from collections.abc import Iterable
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders.base import Encoder, named_inputs
from ambigp.encoders.network import last_layer, load_network
from ambigp.encoders.pictures import Picture, as_rgb, grid_for, interpolated, resized
from ambigp.inference.runtime.progress import showing, task

_WHOLE_SIZE, _PATCHES_SIZE = 224, 336
_STRIDE = 32  # of a convolutional network's last layer
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class ImageEncoder(Encoder):
    """Turn images into features with a pretrained vision model. Needs the extra `pretrained`.

    An image is a file, a Pillow image, or an array [H, W] or [H, W, 3]. It is resized, and never
    cropped. Images of more than 8 bits are each stretched to their own range, unless they are
    arrays of floats in [0, 1].

    Args:
        model: A vision transformer's or a convolutional network's name on Hugging Face, or a
            folder. Only safetensors are loaded, and none of the model's own code.
        revision: A branch, a tag or a commit; by default the latest.
        size: The model sees about size² pixels, in the image's own proportions. By default it is
            224 for a whole image's features, and 336 for those of patches and pixels.
        batch_size: How many images the model sees at once.
        device: A PyTorch device, such as "cpu"; by default a GPU if there is one.
        progress: Whether to show progress on standard error.

    Attributes:
        model_: After `fit`, the model's name, or its folder's absolute path.
        revision_: After `fit`, the commit, or a digest of the folder's weights.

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

    def transform(self, X: Iterable[Picture]) -> NDArray[np.float32]:
        """The features of each image: the model's class token, or else the mean of its patches.

        Args:
            X: [N] images of any sizes, as a list or a Series, or an array [N, H, W, 3].

        Returns:
            Features [N, D].

        Example:
            >>> ImageEncoder(size=56).transform(np.zeros((2, 30, 30, 3))).shape
            (2, 384)
        """
        if isinstance(X, np.ndarray) and (X.ndim == 2 < X.shape[1] or X.shape[2:] in [(1,), (3,)]):
            raise ValueError(f"the shape {X.shape} looks like one image; pass [image]")
        images = named_inputs(X, "image")
        for name, image in images:  # before the long work, not in the middle of it
            if isinstance(image, str | os.PathLike) and not os.path.isfile(image):  # noqa: PTH113
                raise FileNotFoundError(f"{name}: there is no file {os.fspath(image)!r}")
        features = []
        with showing(self.progress), task("Encoding images", len(images)) as advance:
            for batch in batched(images, max(self.batch_size, 1)):
                encoded = self._encode((as_rgb(image, name) for name, image in batch), _WHOLE_SIZE)
                features += [whole for whole, _ in encoded]
                advance(len(batch), "")
        return np.stack(features)

    def patches(self, image: Picture) -> NDArray[np.float32]:
        """The features of each patch of one image. The patches tile the whole image evenly.

        Args:
            image: A file, a Pillow image, or an array [H, W] or [H, W, 3].

        Returns:
            Features [h, w, D], where h and w follow from `size` and the model's patches.

        Example:
            >>> ImageEncoder().patches(np.zeros((100, 150, 3))).shape
            (20, 29, 384)
        """
        [(_, patches)] = self._encode([as_rgb(image, "the image")], _PATCHES_SIZE)
        if patches is None:
            raise ValueError(f"{self.model} gives no grid of patches; use a model such as DINOv2")
        return np.asarray(patches)

    def pixels(self, image: Picture) -> NDArray[np.float32]:
        """The features of each pixel of one image, interpolated bilinearly between the patches.

        Args:
            image: A file, a Pillow image, or an array [H, W] or [H, W, 3].

        Returns:
            Features [H, W, D], which take 1.5 KiB for each pixel with the default model.

        Example:
            >>> ImageEncoder(size=56).pixels(np.zeros((20, 30))).shape
            (20, 30, 384)
        """
        rgb = as_rgb(image, "the image")
        return interpolated(self.patches(rgb), rgb.shape[0], rgb.shape[1])

    def _encode(self, images: Iterable[NDArray[np.float32]], size: int) -> list[tuple[Any, Any]]:
        """For each image [H, W, 3], its features [D], and its patches' [h, w, D] or None."""
        files, size = self._files(), size if self.size is None else self.size
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"size must be a number of pixels, such as 224, not {self.size!r}")
        network = load_network(files, "vision_model", self.device)
        accepted = inspect.signature(network.forward).parameters
        if "pixel_values" not in accepted:
            raise ValueError(f"{files.name} is not a model of images")
        options = {"interpolate_pos_encoding": True}
        options = {name: value for name, value in options.items() if name in accepted}
        patch = int(np.max(getattr(network.config, "patch_size", _STRIDE)))
        settings = _IMAGENET | files.settings("preprocessor_config.json")
        mean, std = (np.array(settings[key], np.float32).reshape(-1, 1, 1) for key in _IMAGENET)

        by_grid: dict[tuple[int, int], dict[int, NDArray[np.float32]]] = {}
        for at, image in enumerate(images):
            rows, columns = grid = grid_for(image.shape, size, patch)
            colours = resized(image, rows * patch, columns * patch).clip(0, 1)
            by_grid.setdefault(grid, {})[at] = (colours - mean) / std
        encoded: dict[int, tuple[Any, Any]] = {}
        for grid, alike in by_grid.items():
            states = last_layer(network, pixel_values=np.stack([*alike.values()]), **options)
            encoded |= {at: _split(each, grid) for at, each in zip(alike, states, strict=True)}
        return [encoded[at] for at in sorted(encoded)]


def _split(states: NDArray[np.float32], grid: tuple[int, int]) -> tuple[Any, Any]:
    """An image's features and its patches', from a map [D, h, w] or from tokens [T, D]."""
    if states.ndim == 3:
        return states.mean(axis=(1, 2)), np.moveaxis(states, 0, -1)
    leading = len(states) - grid[0] * grid[1]  # the class token, and any registers
    patches = states[leading:].reshape(*grid, -1) if leading >= 0 else None
    return states[0].copy() if leading > 0 else states.mean(axis=0), patches
