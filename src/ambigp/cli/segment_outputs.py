"""The files that `ambigp segment predict`, `score` and `consensus` write for each image."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Flags
from ambigp.cli.process import note
from ambigp.io.atomic import atomic_write
from ambigp.io.images.files import LabelledFiles
from ambigp.io.images.formats import write_png, write_tiff
from ambigp.io.images.masks import MaskCoding, write_mask
from ambigp.io.images.overlay import overlay, uncertainty


def make_folder(output: Path, *inputs: Path) -> None:
    """Create the output folder, unless its files would land among the `inputs`."""
    for folder in inputs:
        if output.resolve() == folder.resolve():
            raise ValueError(f"{output} holds this command's input; write to another folder")
    output.mkdir(parents=True, exist_ok=True)


def write_maps(
    stem: Path,
    kind: str,
    image: NDArray[np.float32],
    probabilities: NDArray[np.float32],
    coding: MaskCoding,
    names: Sequence[str],
    *,
    outlines: bool = False,
    missing: Flags | None = None,
) -> None:
    """Write four files for one image: its mask, probabilities, uncertainty and an overlay.

    The overlay of a volume shows its middle slice.

    Args:
        stem: The files' common path, up to the underscore.
        kind: "predicted" or "consensus", for the mask's name and the title of its panel.
        image: What the overlay is drawn on.
        probabilities: [H, W, K], or [Z, H, W, K] for a volume.
        coding: The value and the colour of each class in a mask.
        names: The classes' names, for the overlay.
        outlines: Whether the overlay outlines regions instead of tinting them.
        missing: Where the image holds no data. There the mask gets a value that is no class's,
            and the overlay is chequered.
    """
    uncertainty_map, is_volume = uncertainty(probabilities), probabilities.ndim == 4
    suffix = "tif" if is_volume else "png"
    path = f"{stem}_{kind}.{suffix}"
    labels, mask_coding = probabilities.argmax(axis=-1), coding
    if missing is not None and missing.any():
        labels[missing], mask_coding = len(coding.values), coding.with_spare()
        note(f"{path} has {mask_coding.names[-1]} where its image holds no data.")
    write_mask(path, labels, mask_coding)
    with atomic_write(f"{stem}_probabilities.npy") as stream:
        np.save(stream, probabilities)
    write_shares(f"{stem}_uncertainty.tif", uncertainty_map)
    shown: int | slice = len(image) // 2 if is_volume else slice(None)
    picture = overlay(
        image[shown],
        probabilities[shown],
        names,
        coding.colours,
        title=f"{kind} class",
        outlines=outlines,
        missing=None if missing is None else missing[shown],
    )
    write_png(f"{stem}_overlay.png", picture)


def with_errors_drawn(
    folder: Path,
    files: LabelledFiles,
    predictions: Iterable[NDArray[np.float32]],
    *,
    outlines: bool,
) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
    """Yield each prediction with each mask of its image, after drawing where the two differ.

    Of a volume, the slice with the most errors is drawn.

    Args:
        folder: Where the pictures go.
        files: The images and their masks, of which an image may have one for each annotator.
        predictions: The probabilities [..., K] for each image, in the same order.
        outlines: Whether to outline regions instead of tinting them.
    """
    for path, image, labels, missing, probabilities in zip(
        files.paths, files.images, files.labels, files.missing, predictions, strict=True
    ):
        masks = labels if isinstance(labels, dict) else {"": labels}
        for annotator, mask in masks.items():
            shown: int | slice = slice(None)
            if mask.ndim == 3:
                is_wrong = (mask >= 0) & (mask != probabilities.argmax(axis=-1))
                shown = int(is_wrong.sum(axis=(1, 2)).argmax())
            picture = overlay(
                image[shown],
                probabilities[shown],
                files.coding.names,
                files.coding.colours,
                outlines=outlines,
                mask=mask[shown],
                missing=None if missing is None else missing[shown],
            )
            name = f"{path.stem}_{annotator}_errors.png" if annotator else f"{path.stem}_errors.png"
            write_png(folder / name, picture)
            yield probabilities, mask


def write_shares(path: str, values: NDArray[np.float32]) -> None:
    """Values [H, W] or [Z, H, W] from 0 to 1, as a TIFF that ImageJ opens."""
    write_tiff(path, values, imagej=True, metadata={"axes": "ZYX"[-values.ndim :]})
