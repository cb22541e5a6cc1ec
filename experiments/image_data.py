"""The image data sets and their splits. `folder` holds bsds/, nuclei/ and stanford_background/."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Labelled(NamedTuple):
    """Images [N, H, W] or [N, H, W, C], and labels [N, H, W] with -1 for unknown."""

    images: NDArray[Any]
    labels: NDArray[np.integer]

    def take(self, which: Any) -> Self:
        """Some of the images, by index, slice or mask."""
        return type(self)(self.images[which], self.labels[which])


class Split(NamedTuple):
    train: Labelled
    test: Labelled


def stanford(folder: Path, train_size: int = 50, fold: int = 0, seed: int = 0) -> Split:
    """Eight classes of outdoor scenes: one fold to test on, and a random sample of the others."""
    with np.load(folder / "stanford_background" / "data.npz") as data:
        whole, folds = Labelled(data["images"], data["labels"]), data["fold"]
    train = np.random.default_rng(seed).permutation(np.flatnonzero(folds != fold))[:train_size]
    return Split(whole.take(train), whole.take(folds == fold))


def denoising(folder: Path, sigma: float, seed: int = 0) -> Split:
    """Photographs binarised at their mean, under the GPstruct paper's noise: 30 train, 70 test.

    A pixel is t^sigma away from its label, for a uniform t, so a lower sigma is more noise.
    """
    with np.load(folder / "bsds" / "images.npz") as data:
        grey = data["images"][:100]
    labels = (grey > grey.mean(axis=(1, 2), keepdims=True)).astype(np.int8)
    noise = np.random.default_rng(seed).uniform(size=labels.shape) ** sigma
    whole = Labelled(np.abs(labels - noise).astype(np.float32), labels)
    return Split(whole.take(slice(30)), whole.take(slice(30, None)))


def nuclei(folder: Path) -> Split:
    """Cell nuclei against background: the even-numbered images train, and the odd ones test."""
    with np.load(folder / "nuclei" / "data.npz") as data:
        whole = Labelled(data["images"], data["labels"])
    return Split(whole.take(slice(0, None, 2)), whole.take(slice(1, None, 2)))


DATA_SETS: dict[str, Callable[[Path], Split]] = {
    "stanford": stanford,
    "bsds-2.5": partial(denoising, sigma=2.5),
    "bsds-1.5": partial(denoising, sigma=1.5),
    "nuclei": nuclei,
}
