"""The image data sets, read from images/ in a folder that the user names, and their splits."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter


class Labelled(NamedTuple):
    """Images [N, H, W] or [N, H, W, C], and labels [N, H, W] with -1 for unknown."""

    images: NDArray[Any]
    labels: NDArray[np.integer]

    def take(self, which: NDArray[np.integer | np.bool_] | slice) -> Self:
        """Some of the images, by index, slice or mask."""
        return type(self)(self.images[which], self.labels[which])


class Split(NamedTuple):
    train: Labelled
    test: Labelled


def labelled(data: Path | None, name: str, fold: int, seed: int) -> Split:
    """`fold` of images/`name`/data.npz to test on, and the other images in a random order.

    Without an array `fold`, odd-numbered images are fold 0 and even-numbered ones fold 1.
    Without `data`, the images are simulated.
    """
    arrays: dict[str, NDArray[Any]]
    if data is None:
        labels = _fields((3, 24, 20, 28), seed).argmax(axis=0)
        noise = np.random.default_rng(seed).normal(0, 0.15, labels.shape)
        arrays = {"images": (labels + 1) / 4 + noise, "labels": labels}
    else:
        arrays = _read(data / "images" / name / "data.npz", "images", "labels")
    whole = Labelled(arrays["images"], arrays["labels"])
    folds = arrays.get("fold", 1 - np.arange(len(whole.images)) % 2)
    if fold not in folds:
        raise ValueError(f"{name} has no fold {fold}; it has {np.unique(folds).tolist()}")
    train = np.random.default_rng(seed).permutation(np.flatnonzero(folds != fold))
    return Split(whole.take(train), whole.take(folds == fold))


def noisy(data: Path | None, name: str, sigma: float, seed: int) -> Labelled:
    """The first 100 grey images of images/`name`/images.npz, binarised at their means, with noise.

    A pixel is t^sigma away from its label, for a uniform t, so a lower sigma is more noise.
    Without `data`, the images are simulated.
    """
    if data is None:
        grey = _fields((100, 20, 28), seed)
    else:
        grey = _read(data / "images" / name / "images.npz", "images")["images"][:100]
    labels = (grey > grey.mean(axis=(1, 2), keepdims=True)).astype(np.int8)
    noise = np.random.default_rng(seed).uniform(size=labels.shape) ** sigma
    return Labelled(np.abs(labels - noise).astype(np.float32), labels)


def _fields(shape: tuple[int, ...], seed: int) -> NDArray[np.float64]:
    noise = np.random.default_rng([seed, 1]).normal(size=shape)
    return np.asarray(gaussian_filter(noise, 4, axes=(-2, -1)))


def _read(path: Path, *required: str) -> dict[str, NDArray[Any]]:
    with np.load(path) as archive:
        if missing := [name for name in required if name not in archive]:
            raise ValueError(f"{path} has no array named {missing[0]!r}")
        return {name: archive[name] for name in (*required, "fold") if name in archive}
