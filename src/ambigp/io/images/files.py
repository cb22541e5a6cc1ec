"""Find images and their masks in folders, and read them together."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Flags
from ambigp.io.images.arrays import as_images
from ambigp.io.images.formats import (
    SUFFIXES,
    Picture,
    StoredMask,
    is_array_file,
    read_mask,
    read_picture,
)
from ambigp.io.images.masks import MaskCoding, decode_like, decode_masks
from ambigp.io.messages import inform, listing, note
from ambigp.models.crf.maps import UNKNOWN

_MASK_ENDING = re.compile(r"[-_. ](labels?|masks?|gt|seg)$")


type Folder = str | os.PathLike[str]
type ImageLabels = NDArray[np.int32] | dict[str, NDArray[np.int32]]
"""An image's label map, with -1 for unknown; or one for each annotator who drew it."""


class LabelledFiles(NamedTuple):
    """Images [H, W, C] or [Z, H, W, C] with their files, their labels and the coding.

    Their `spacings` and `missing` are as in `Picture`. A pixel that holds no data has no label.
    """

    paths: list[Path]
    images: list[NDArray[np.float32]]
    labels: list[ImageLabels]
    coding: MaskCoding
    spacings: list[float | None]
    missing: list[Flags | None]

    @property
    def are_feature_maps(self) -> bool:
        """Whether the images came from .npy files, which hold the user's own features."""
        return is_array_file(self.paths[0])


def find_images(folder: Folder) -> list[Path]:
    """The images in a folder (or the one file named), in order, without any masks beside them."""
    images, masks = _images_and_masks(_image_files(Path(folder)))
    _skip("as masks", masks)
    return _of_one_kind(images)


def read_labelled(
    images: Folder, masks: Folder, *, unlabelled: int | str | None = None
) -> LabelledFiles:
    """Read a folder of images, or of .npy feature maps, and a mask for each.

    The mask of `cat.jpg` is `cat.png` or `cat_labels.png` (or `_label`, `_mask`, `_gt`, `_seg`),
    in any format and letter case. With such an ending it may lie in the images' own folder.
    `masks` may instead hold a folder for each annotator, who need not have drawn every image.
    `unlabelled` is the mask value that stands for no label; see `decode_masks`.
    """
    return _read(Path(images), Path(masks), lambda stored: decode_masks(stored, unlabelled), None)


def read_labelled_like(
    images: Folder,
    masks: Folder,
    coding: MaskCoding,
    unlabelled: Sequence[int | str],
    channels: int,
) -> LabelledFiles:
    """Read images and their masks for a model that is already fitted.

    Args:
        images, masks: As for `read_labelled`.
        coding: How the training masks coded the model's classes.
        unlabelled: The mask values that stand for no label.
        channels: How many the training images had.
    """

    def decode(stored: Sequence[StoredMask]) -> tuple[list[NDArray[np.int32]], MaskCoding]:
        return decode_like(stored, coding, unlabelled), coding

    return _read(Path(images), Path(masks), decode, channels)


def read_new(path: Path, channels: int, *, volume: bool) -> Picture:
    """Read an image that a fitted model is to predict.

    Args:
        path: The file.
        channels: How many the training images had.
        volume: Whether they were volumes. With `channels`, this settles a file's unnamed axes.
    """
    num_axes = 4 if volume else 3
    picture = read_picture(path, lambda shape: len(shape) == num_axes and shape[-1] == channels)
    return picture._replace(values=as_images([picture.values], channels, [str(path)])[0])


def _read(
    image_folder: Path,
    mask_folder: Path,
    decode: Callable[[Sequence[StoredMask]], tuple[list[NDArray[np.int32]], MaskCoding]],
    channels: int | None,
) -> LabelledFiles:
    """Pair, read and check the files.

    Args:
        decode: Numbers the classes of all the masks together, and gives their coding.
        channels: Those that a fitted model expects; None takes the most that any image has.
    """
    files = _pair(image_folder, mask_folder)
    stored = {
        path: [read_mask(mask_path) for mask_path in mask_paths.values()]
        for path, mask_paths in files.items()
    }
    pictures = [_read_to_fit(path, masks, channels) for path, masks in stored.items()]
    arrays = as_images(
        [picture.values for picture in pictures], channels, [str(path) for path in files]
    )
    decoded, coding = decode([mask for masks in stored.values() for mask in masks])
    annotators = [name for drawn_by in files.values() for name in drawn_by]
    _note_lone_classes(mask_folder, annotators, decoded, coding)
    maps = iter(decoded)
    labels: list[ImageLabels] = []
    for picture, drawn_by in zip(pictures, files.values(), strict=True):
        by_annotator = {name: next(maps) for name in drawn_by}
        if picture.missing is not None:
            for name, mask in by_annotator.items():
                by_annotator[name] = np.where(picture.missing, UNKNOWN, mask)
        named = {name: mask for name, mask in by_annotator.items() if name is not None}
        labels.append(named or by_annotator[None])
    spacings = [picture.spacing for picture in pictures]
    missing = [picture.missing for picture in pictures]
    return LabelledFiles(list(files), arrays, labels, coding, spacings, missing)


def _note_lone_classes(
    folder: Path,
    annotators: Sequence[str | None],
    maps: Sequence[NDArray[np.int32]],
    coding: MaskCoding,
) -> None:
    """Point out a class that only one of several annotators uses. Each of the `maps` has one."""
    if len(set(annotators)) < 2:
        return
    for label, class_name in enumerate(coding.names):
        users = {name for name, mask in zip(annotators, maps, strict=True) if label in mask}
        if len(users) == 1:
            advice = "if the others draw that class in another value, recode the masks alike"
            note(str(folder), f"only {listing(users)} uses the class {class_name}; {advice}")


def _read_to_fit(path: Path, masks: Sequence[StoredMask], channels: int | None) -> Picture:
    """The image of some masks, whose size settles which of the file's axes are slices."""
    size = masks[0].values.shape
    picture = read_picture(
        path, lambda shape: shape == (*size, channels), lambda shape: shape[:-1] == size
    )
    for mask in masks:
        if picture.values.shape[:-1] != mask.values.shape:
            raise ValueError(
                f"{mask.path} is {_size(mask.values.shape)}, but its image {path} is "
                f"{_size(picture.values.shape[:-1])}"
            )
    return picture


def _pair(image_folder: Path, mask_folder: Path) -> dict[Path, dict[str | None, Path]]:
    """Each image's masks by annotator. Without annotators, its one mask is under None."""
    if image_folder.is_file() and mask_folder.is_file():
        return {image_folder: {None: mask_folder}}
    by_annotator: dict[str | None, list[Path]]
    if mask_folder.resolve() == image_folder.resolve():
        images, masks = _images_and_masks(_image_files(image_folder))
        images, by_annotator = _of_one_kind(images), {None: masks}
    else:
        images = find_images(image_folder)
        folders = _annotators(mask_folder, image_folder)
        by_annotator = {name: _image_files(folder) for name, folder in folders.items()}
    masks_by_annotator = {name: _named_after(images, masks) for name, masks in by_annotator.items()}
    paired = {
        image: {
            name: mask_of[image] for name, mask_of in masks_by_annotator.items() if image in mask_of
        }
        for image in images
    }
    if unmasked := next((image for image, masks_of in paired.items() if not masks_of), None):
        raise FileNotFoundError(
            f"{unmasked} has no mask in {mask_folder}; expected one like {unmasked.stem}_labels.png"
        )
    return paired


def _annotators(folder: Path, image_folder: Path) -> dict[str | None, Path]:
    """Each annotator's folder of masks, by name.

    If `folder` holds masks itself, or no folder of them, there are no annotators: {None: folder}.
    """
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    visible = [path for path in entries if not path.name.startswith((".", "__MACOSX"))]
    subfolders = [
        path
        for path in visible
        if path.is_dir() and not path.samefile(image_folder) and any(map(_is_image, path.iterdir()))
    ]
    if not subfolders or any(map(_is_image, entries)):
        return {None: folder}
    _skip("as not being annotators' folders of masks", sorted(set(entries) - set(subfolders)))
    return {path.name: path for path in subfolders}


def _named_after(images: Sequence[Path], masks: Sequence[Path]) -> dict[Path, Path]:
    """Match `masks` to `images` by their files' names. An image without a mask is left out."""
    candidates: dict[str, list[Path]] = {_key(image): [] for image in images}
    by_whole_name = {image.name: _key(image) for image in images}  # as in cat.jpg.png
    for mask in masks:
        key = _key(mask) if _key(mask) in candidates else _MASK_ENDING.sub("", _key(mask))
        key = by_whole_name.get(mask.stem, key)
        candidates.setdefault(key, []).append(mask)
    paired = {}
    for image in images:
        matches = candidates.pop(_key(image))
        # cat_labels.png wins over cat.png, which may then be a copy of the picture.
        matches = [mask for mask in matches if _key(mask) != _key(image)] or matches
        if len(matches) > 1:
            raise ValueError(f"{image} has more than one mask: {matches[0]} and {matches[1]}")
        if matches:
            paired[image] = matches[0]
    unpaired = [mask for leftovers in candidates.values() for mask in leftovers]
    _skip("as masks without an image", unpaired, note)
    return paired


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def _image_files(folder: Path) -> list[Path]:
    """The folder's visible files that have an image's suffix, sorted; the rest are logged."""
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} does not exist")
    entries = sorted(folder.iterdir())
    files = list(filter(_is_image, entries))
    if not files:
        raise FileNotFoundError(f"{folder} holds no PNG, JPEG, TIFF or .npy files")
    _skip("as not being images", sorted(set(entries) - set(files)))
    return files


def _images_and_masks(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The images, and the files named as the mask of another."""
    keys, names = {_key(path) for path in files}, {path.name for path in files}
    masks = {
        path
        for path in files
        if path.stem in names
        or (_MASK_ENDING.search(_key(path)) and _MASK_ENDING.sub("", _key(path)) in keys)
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
    """The name by which an image and its mask are matched, without the ".ome" of an OME-TIFF."""
    name = unicodedata.normalize("NFC", path.stem)  # a Mac may store an accent as its own character
    return re.sub(r"\.ome(?![a-z])", "", name.casefold())


def _size(shape: tuple[int, ...]) -> str:
    slices = f"{shape[0]} slices, each " if len(shape) == 3 else ""
    return f"{slices}{shape[-1]} wide and {shape[-2]} high"


def _skip(reason: str, paths: Iterable[Path], tell: Callable[[str, str], None] = inform) -> None:
    """Tell the user which `paths` were left out, if any, and for what `reason`."""
    if skipped := list(paths):
        tell(str(skipped[0].parent), f"skipped {listing((p.name for p in skipped), 3)} {reason}")
