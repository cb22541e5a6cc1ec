"""Find images and their masks in folders, and read them together."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.io.images.arrays import as_images
from ambigp.io.images.formats import SUFFIXES, Mask, is_array_file, read_image, read_mask
from ambigp.io.images.masks import MaskCoding, decode_masks
from ambigp.io.messages import listing, note

MASK_ENDING = re.compile(r"[-_. ](labels?|masks?|gt|seg)$")


class LabelledImages(NamedTuple):
    """Images [H, W, C] with their files, their label maps [H, W] (-1 unknown) and the coding."""

    paths: list[Path]
    images: list[NDArray[np.float32]]
    labels: list[NDArray[np.int32]]
    coding: MaskCoding

    @property
    def are_feature_maps(self) -> bool:
        """Whether the images came from .npy files, which hold the user's own features."""
        return is_array_file(self.paths[0])


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The images in a folder (or the one file named), in order, without any masks beside them."""
    images, masks = _separate(_listing(Path(folder)))
    _note("as masks", masks)
    return _of_one_kind(images)


def read_labelled(
    images: str | os.PathLike[str],
    masks: str | os.PathLike[str],
    *,
    unlabelled: int | str | None = None,
) -> LabelledImages:
    """Read a folder of images, or of .npy feature maps, and a mask for each.

    The mask of `cat.jpg` is `cat.png` or `cat_labels.png` (or `_label`, `_mask`, `_gt`, `_seg`),
    in any format and letter case. With such an ending it may lie in the images' own folder.
    `unlabelled` is the mask value that stands for no label; see `decode_masks`.
    """
    paths, mask_paths = _pair(Path(images), Path(masks))
    stored = [read_mask(path) for path in mask_paths]
    read = [_read_like(path, mask) for path, mask in zip(paths, stored, strict=True)]
    arrays = as_images(read, names=[str(path) for path in paths])
    return LabelledImages(paths, arrays, *decode_masks(stored, unlabelled))


def read_new(path: Path, channels: int, *, volume: bool) -> NDArray[np.float32]:
    """An image for a model that was trained on so many `channels`, of volumes or flat images."""
    image = read_image(path, lambda shape: (len(shape), shape[-1]) == (3 + volume, channels))
    return as_images([image], channels, [str(path)])[0]


def _read_like(path: Path, mask: Mask) -> NDArray[np.float32]:
    """The image of a mask, whose size settles which of the file's axes are slices."""
    image = read_image(path, lambda shape: shape[:-1] == mask.values.shape)
    if image.shape[:-1] != mask.values.shape:
        raise ValueError(
            f"{mask.path} is {_size(mask.values.shape)}, but its image {path} is "
            f"{_size(image.shape[:-1])}"
        )
    return image


def _pair(image_folder: Path, mask_folder: Path) -> tuple[list[Path], list[Path]]:
    """The images, and in the same order the one mask that is named after each."""
    if image_folder.is_file() and mask_folder.is_file():
        return [image_folder], [mask_folder]
    if mask_folder.resolve() == image_folder.resolve():
        images, masks = _separate(_listing(image_folder))
        images = _of_one_kind(images)
    else:
        images, masks = find_images(image_folder), _listing(mask_folder)

    candidates: dict[str, list[Path]] = {_key(image): [] for image in images}
    for mask in masks:
        key = _key(mask) if _key(mask) in candidates else MASK_ENDING.sub("", _key(mask))
        candidates.setdefault(key, []).append(mask)
    paired = []
    for image in images:
        found = candidates.pop(_key(image))
        # cat_labels.png wins over cat.png, which may then be a copy of the picture.
        found = [mask for mask in found if _key(mask) != _key(image)] or found
        if not found:
            raise FileNotFoundError(
                f"{image} has no mask in {mask_folder}; expected one like {image.stem}_labels.png"
            )
        if len(found) > 1:
            raise ValueError(f"{image} has more than one mask: {found[0]} and {found[1]}")
        paired.append(found[0])
    _note("as masks without an image", [mask for rest in candidates.values() for mask in rest])
    return images, paired


def _listing(folder: Path) -> list[Path]:
    """The folder's visible files that have an image's suffix, sorted; the rest get a note."""
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} does not exist")
    entries = sorted(folder.iterdir())
    files = [
        path
        for path in entries
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()
    ]
    if not files:
        raise FileNotFoundError(f"{folder} holds no PNG, JPEG, TIFF or .npy files")
    _note("as not being images", sorted(set(entries) - set(files)))
    return files


def _separate(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The images, and the files named as the mask of another."""
    keys = {_key(path) for path in files}
    masks = {
        p for p in files if MASK_ENDING.sub("", _key(p)) in keys and MASK_ENDING.search(_key(p))
    }
    return [path for path in files if path not in masks], sorted(masks)


def _of_one_kind(images: list[Path]) -> list[Path]:
    """Refuse images that would share a mask or an output, or that mix pictures and features."""
    seen: dict[str, Path] = {}
    for path in images:
        if (twin := seen.setdefault(_key(path), path)) != path:
            raise ValueError(f"{twin} and {path} have the same name; rename or move one")
        if is_array_file(path) != is_array_file(images[0]):
            raise ValueError(f"{images[0]} and {path} mix pictures with .npy feature maps")
    return images


def _key(path: Path) -> str:
    return path.stem.casefold()


def _size(shape: tuple[int, ...]) -> str:
    slices = f"{shape[0]} slices, each " if len(shape) == 3 else ""
    return f"{slices}{shape[-1]} wide and {shape[-2]} high"


def _note(reason: str, paths: Iterable[Path]) -> None:
    if skipped := list(paths):
        note(str(skipped[0].parent), f"skipped {listing((p.name for p in skipped), 3)} {reason}")
