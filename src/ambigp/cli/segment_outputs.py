"""The files that `ambigp segment predict`, `score` and `consensus` write for each image."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ambigp.cli.process import note
from ambigp.io.atomic import atomic_write
from ambigp.io.images.files import LabelledImages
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
    missing: NDArray[np.bool_] | None = None,
) -> None:
    """The mask, whose name ends in `kind`; the probabilities; the uncertainty; and a picture.

    Where the image's data are `missing`, the mask gets a value that is no class's.
    """
    doubt, is_volume = uncertainty(probabilities), probabilities.ndim == 4
    suffix = "tif" if is_volume else "png"
    path, labels, written = f"{stem}_{kind}.{suffix}", probabilities.argmax(axis=-1), coding
    if missing is not None and missing.any():
        labels[missing], written = len(coding.values), coding.with_spare()
        note(f"{path} has {written.names[-1]} where its image holds no data.")
    write_mask(path, labels, written)
    with atomic_write(f"{stem}_probabilities.npy") as stream:
        np.save(stream, probabilities)
    write_shares(f"{stem}_uncertainty.tif", doubt)
    shown: Any = len(image) // 2 if is_volume else slice(None)
    picture = overlay(image[shown], probabilities[shown], names, coding.colours, outlines=outlines)
    write_png(f"{stem}_overlay.png", picture)


def with_errors_drawn(
    folder: Path,
    read: LabelledImages,
    predictions: Iterable[NDArray[np.float32]],
    *,
    outlines: bool,
) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
    """Each of the `predictions` with each of its image's masks, after drawing the pair's errors.

    Of a volume, the slice with the most errors is drawn.
    """
    for path, image, labels, p in zip(
        read.paths, read.images, read.labels, predictions, strict=True
    ):
        for annotator, mask in labels.items() if isinstance(labels, dict) else [("", labels)]:
            is_wrong = (mask >= 0) & (mask != p.argmax(axis=-1))
            shown: Any = is_wrong.sum(axis=(1, 2)).argmax() if mask.ndim == 3 else slice(None)
            style = read.coding.names, read.coding.colours
            picture = overlay(image[shown], p[shown], *style, outlines=outlines, mask=mask[shown])
            name = "_".join(filter(None, [path.stem, annotator, "errors.png"]))
            write_png(folder / name, picture)
            yield p, mask


def write_shares(path: str, values: NDArray[np.float32]) -> None:
    """Values [H, W] or [Z, H, W] from 0 to 1, as a TIFF that ImageJ opens."""
    write_tiff(path, values, imagej=True, metadata={"axes": "ZYX"[-values.ndim :]})
