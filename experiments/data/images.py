"""The image data sets, read from images/ in a folder that the user names, and their splits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from ambigp.io.images.files import read_labelled

_SCRIBBLED_ROWS = slice(8, None, 16)
_SCRIBBLED_SLICES = [0, 2]  # of the ten in membranes, to which its scribbles belong


class LabelledImages(NamedTuple):
    """Images [N, H, W] or [N, H, W, C], and labels [N, H, W] with -1 for unknown."""

    images: NDArray[np.number]
    labels: NDArray[np.integer]

    def take(self, which: NDArray[np.integer | np.bool_] | slice) -> Self:
        """Some of the images, by index, slice or mask."""
        return type(self)(self.images[which], self.labels[which])


class Split(NamedTuple):
    """Images to train on, and images to test on."""

    train: LabelledImages
    test: LabelledImages


class Outlined(NamedTuple):
    """An image [H, W] of one object, anonymous workers' masks [R, H, W], and the experts' mask."""

    image: NDArray[np.number]
    crowd: NDArray[np.bool_]
    gold: NDArray[np.bool_]


class Membranes(NamedTuple):
    """Slices to train on, with scribbles or with full masks, and named sets to test on."""

    scribbled: LabelledImages
    masked: LabelledImages
    tests: dict[str, LabelledImages]


def labelled(data: Path | None, name: str, fold: int, seed: int) -> Split:
    """One fold of a set of labelled images to test on, and its other images to train on.

    Args:
        data: The data folder, or None for simulated images.
        name: The set, which is read from images/`name`/data.npz.
        fold: If that file has no array "fold", odd-numbered images are fold 0, and the rest fold 1.
        seed: For the order of the training images, and for any simulation.
    """
    arrays: dict[str, NDArray[Any]]
    if data is None:
        labels = _fields((3, 24, 20, 28), seed).argmax(axis=0)
        noise = np.random.default_rng(seed).normal(0, 0.15, labels.shape)
        arrays = {"images": (labels + 1) / 4 + noise, "labels": labels}
    else:
        arrays = _read(data / "images" / name / "data.npz", "images", "labels")
    whole = LabelledImages(arrays["images"], arrays["labels"])
    folds = arrays.get("fold", 1 - np.arange(len(whole.images)) % 2)
    if fold not in folds:
        raise ValueError(f"{name} has no fold {fold}; it has {np.unique(folds).tolist()}")
    train = np.random.default_rng(seed).permutation(np.flatnonzero(folds != fold))
    return Split(whole.take(train), whole.take(folds == fold))


def noisy(data: Path | None, name: str, sigma: float, seed: int) -> LabelledImages:
    """A set's first 100 grey images binarised at their means, as labels, with noisy copies.

    Args:
        data: The data folder, or None for simulated images.
        name: The set, which is read from images/`name`/images.npz.
        sigma: A pixel is t^sigma away from its label, for a uniform t, so lower is noisier.
        seed: For the noise, and for any simulation.
    """
    if data is None:
        grey = _fields((100, 20, 28), seed)
    else:
        grey = _read(data / "images" / name / "images.npz", "images")["images"][:100]
    labels = (grey > grey.mean(axis=(1, 2), keepdims=True)).astype(np.int8)
    noise = np.random.default_rng(seed).uniform(size=labels.shape) ** sigma
    return LabelledImages(np.abs(labels - noise).astype(np.float32), labels)


def outlined(data: Path | None, name: str, part: str, seed: int) -> list[Outlined]:
    """Images of single objects, each with workers' masks and the experts' mask.

    Args:
        data: The data folder, or None for simulated images and workers.
        name, part: The file is images/`name`/`part`.npz. For each image it has the arrays ID/image,
            ID/crowd and ID/gold.
        seed: For any simulation.
    """
    if data is None:
        fields, rng = _fields((24, 8, 20, 28), seed), np.random.default_rng(seed)
        return [
            Outlined(rng.normal(truth > 0, 0.5), truth + 0.5 * np.array(errors) > 0, truth > 0)
            for truth, *errors in fields - fields.mean(axis=(2, 3), keepdims=True)
        ]
    with np.load(path := data / "images" / name / f"{part}.npz") as archive:
        ids = sorted({key.rpartition("/")[0] for key in archive})
        keys = [[f"{image_id}/{field}" for field in Outlined._fields] for image_id in ids]
        if missing := [key for image_keys in keys for key in image_keys if key not in archive]:
            raise ValueError(f"{path} has no array named {missing[0]!r}")
        return [
            Outlined(archive[image], archive[crowd] > 0, archive[gold] > 0)
            for image, crowd, gold in keys
        ]


def scribbled(
    data: Path | None, name: str, seed: int
) -> tuple[Sequence[NDArray[np.number]], list[NDArray[np.integer]]]:
    """Three images of images/`name`/full_size, with their labels kept on every sixteenth row."""
    images: list[Any]
    labels: list[Any]
    if data is None:
        images, labels = (list(array[:3]) for array in labelled(None, name, 0, seed).train)
    else:
        folder = data / "images" / name / "full_size"
        files = read_labelled(folder, folder)
        images, labels = files.images[:3], files.labels[:3]
    scribbles = [np.full_like(array, -1) for array in labels]
    for scribble, array in zip(scribbles, labels, strict=True):
        scribble[_SCRIBBLED_ROWS] = np.asarray(array)[_SCRIBBLED_ROWS]
    return images, scribbles


def membranes(data: Path | None, seed: int) -> Membranes:
    """The ten slices of images/membranes/data.npz: four to train on, two like them, four noisier.

    In its `scribbles`, 0 is unlabelled, 1 is membrane and 2 is the rest. Without `data`, the slices
    and the scribbles are simulated.
    """
    if data is None:
        labels = (np.abs(_fields((10, 64, 64), seed)) < 0.02).astype(np.int8)
        noise = np.repeat([0.05, 0.085], [6, 4])[:, None, None]
        images = np.random.default_rng(seed).normal(0.6 - 0.2 * labels, noise)
        scribbles = np.zeros_like(labels[_SCRIBBLED_SLICES])
        scribbles[:, _SCRIBBLED_ROWS] = 2 - labels[_SCRIBBLED_SLICES, _SCRIBBLED_ROWS]
    else:
        names = "images", "labels", "scribbles"
        arrays = _read(data / "images" / "membranes" / "data.npz", *names)
        images, labels, scribbles = (arrays[name] for name in names)
    whole = LabelledImages(images, labels)
    return Membranes(
        LabelledImages(images[_SCRIBBLED_SLICES], np.array([-1, 1, 0])[scribbles]),
        whole.take(slice(4)),
        {"like slices": whole.take(slice(4, 6)), "noisier slices": whole.take(slice(6, None))},
    )


def _fields(shape: tuple[int, ...], seed: int) -> NDArray[np.float64]:
    """Smooth random fields over the last two axes, from which images are simulated."""
    noise = np.random.default_rng([seed, 1]).normal(size=shape)
    return np.asarray(gaussian_filter(noise, 4, axes=(-2, -1)))


def _read(path: Path, *required: str) -> dict[str, NDArray[Any]]:
    """The `required` arrays of an .npz file, and its array "fold" if it has one."""
    with np.load(path) as archive:
        if missing := [name for name in required if name not in archive]:
            raise ValueError(f"{path} has no array named {missing[0]!r}")
        return {name: archive[name] for name in (*required, "fold") if name in archive}
