"""How a set of masks codes its classes, and writing predictions back in the same way.

A mask file is of one of three kinds: its pixels are palette indices, grey levels, or colours.
`decode_masks` brings all the files to one kind, decides which values mean unlabelled, and numbers
the other values from 0. The `MaskCoding` that it returns lets `write_mask` undo that.
"""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from ambigp.io.images.formats import (
    GREY_TO_COLOUR,
    MAX_CLASSES,
    MaskKind,
    StoredMask,
    pack,
    unpack,
    write_png,
    write_tiff,
)
from ambigp.io.messages import inform, listing
from ambigp.models.crf.maps import UNKNOWN

VOID = 255
_DARKEST_GREY = 32  # that anyone would draw a class in, since darker ones look black
_FOREGROUNDS = {1, 255, 65535}  # what programs write for "true" in a binary mask
NO_VALUE = "none"
"""As the unlabelled value, it says that every value is a class."""


class MaskCoding(NamedTuple):
    """What stands for each class in the user's masks.

    Attributes:
        kind: "indexed", "grey" or "colour".
        values: For each class, its palette index, its grey level or its colour 0xRRGGBB.
        palette: The colours of indexed masks.
    """

    kind: MaskKind
    values: Sequence[int]
    palette: Sequence[int] = ()

    @property
    def names(self) -> list[str]:
        """A name for each class, such as "3" or "#ff8000"."""
        return [f"#{v:06x}" if self.kind == "colour" else str(v) for v in self.values]

    def with_spare(self) -> "MaskCoding":
        """The coding with one more value, for pixels of no class: 255 or white if that is free."""
        step = GREY_TO_COLOUR if self.kind == "colour" else 1
        levels = VOID, *range(128, VOID)
        spare = next(step * level for level in levels if step * level not in self.values)
        palette = (*self.palette, *[0x808080] * (256 - len(self.palette))) if self.palette else ()
        return MaskCoding(self.kind, (*self.values, spare), palette)

    @property
    def colours(self) -> NDArray[np.uint8] | None:
        """The classes' own colours [K, 3], if the masks gave each a different one."""
        if self.kind == "grey":
            return None
        colours = np.take(self.palette, self.values) if self.palette else np.array(self.values)
        return unpack(colours) if len(set(colours)) == len(colours) else None


def decode_masks(
    masks: Sequence[StoredMask], unlabelled: int | str | None = None
) -> tuple[list[NDArray[np.int32]], MaskCoding]:
    """Number the classes of all the masks together, from 0 in order of value, with -1 unknown.

    Transparent pixels are always unknown. So is `unlabelled`: an index, a grey level or a colour
    such as "#000000" or "white", or "none". Without it, 255 is unknown where it stands beside two
    or more classes that are palette indices, or are numbered without a gap.
    """
    _refuse_numbers_among_colours(masks)
    masks = _in_one_kind(masks)
    kind, palette = masks[0].kind, _shared_palette(masks) or ()
    used = {value for mask in masks for value in mask.used}
    if unlabelled is None:
        unknown = _unlabelled_by_default(masks, used)
    else:
        unknown = used & _matching(unlabelled, kind, palette)
        if not unknown and unlabelled != NO_VALUE:
            warnings.warn(f"no mask holds the unlabelled value {unlabelled}", stacklevel=2)
    coding = MaskCoding(kind, tuple(sorted(used - unknown)), palette)

    if not 2 <= len(coding.values) <= MAX_CLASSES:
        raise ValueError(
            f"the masks in {masks[0].path.parent} must label from 2 to {MAX_CLASSES} classes, "
            f"but label {len(coding.values)} (transparent and no-data pixels count as unlabelled)"
        )
    return [_indices(mask, np.array(coding.values)) for mask in masks], coding


def decode_like(
    masks: Sequence[StoredMask], coding: MaskCoding, unlabelled: Sequence[int | str]
) -> list[NDArray[np.int32]]:
    """Number further masks by an earlier `coding`. A value that it lacks must be `unlabelled`."""
    values, palette = tuple(coding.values), tuple(coding.palette)
    # The coding poses as one more mask, so that it is brought into one kind with the others.
    reference = StoredMask(
        Path("the model"), coding.kind, np.array(values, np.int32), values, palette
    )
    reference, *masks = _in_one_kind([reference, *masks])
    palette = _shared_palette([reference, *masks]) or ()
    unknown = {value for named in unlabelled for value in _matching(named, reference.kind, palette)}
    for mask in masks:
        if foreign := sorted({*mask.used} - {*reference.used} - unknown):
            (name,) = MaskCoding(reference.kind, foreign[:1]).names
            raise ValueError(
                f"{mask.path} holds {name}, but the model's classes are {', '.join(coding.names)}; "
                "recode it, or name it as the unlabelled value"
            )
    # A class that is now named as unlabelled keeps its place, under a value that no pixel has.
    classes = np.where(np.isin(reference.values, [*unknown]), UNKNOWN - 1, reference.values)
    return [_indices(mask, classes) for mask in masks]


def _indices(mask: StoredMask, classes: NDArray[np.integer]) -> NDArray[np.int32]:
    """Each pixel's place among the `classes`' values, or -1."""
    order = np.argsort(classes)
    places = order[np.searchsorted(classes, mask.values, sorter=order).clip(max=len(order) - 1)]
    return np.where(classes[places] == mask.values, places, UNKNOWN).astype(np.int32)


def write_mask(
    path: str | os.PathLike[str], labels: NDArray[np.integer], coding: MaskCoding
) -> None:
    """Save predicted classes from 0 in the user's coding: [H, W] as a PNG, [Z, H, W] as a TIFF."""
    if labels.min() < 0 or labels.max() >= len(coding.values):
        raise ValueError(f"cannot write {path}: classes must be 0 to {len(coding.values) - 1}")
    values = np.take(coding.values, labels)
    if labels.ndim == 3:
        _write_stack(path, values, coding)
        return
    if coding.kind == "colour":
        picture = Image.fromarray(unpack(values))
    elif max(coding.values) < 2**16:
        picture = Image.fromarray(values.astype(np.min_scalar_type(max(coding.values))))
    else:
        raise ValueError(f"cannot write {path}: a PNG cannot hold the value {max(coding.values)}")
    if coding.kind == "indexed":
        picture.putpalette(unpack(np.array(coding.palette)).tobytes())
    write_png(path, picture)


def _write_stack(
    path: str | os.PathLike[str], values: NDArray[np.integer], coding: MaskCoding
) -> None:
    if coding.kind == "colour":
        write_tiff(path, unpack(values), photometric="rgb", metadata={"axes": "ZYXS"})
        return
    options: dict[str, Any] = {"metadata": {"axes": "ZYX"}}
    if coding.kind == "indexed" and len(coding.palette) == 256:
        colours = 257 * unpack(np.array(coding.palette)).T.astype(np.uint16)
        options |= {"photometric": "palette", "colormap": colours}
    write_tiff(path, values.astype(np.min_scalar_type(max(coding.values))), **options)


def _shared_palette(masks: Sequence[StoredMask]) -> tuple[int, ...] | None:
    """One palette that colours every indexed mask as its own does, if there is one."""
    indexed = [mask for mask in masks if mask.palette]
    pairs = {(i, mask.palette[i]) for mask in indexed for i in mask.used}
    colours = dict(pairs)
    if not indexed or len(colours) < len(pairs):
        return None
    return tuple(colours.get(i, colour) for i, colour in enumerate(indexed[0].palette))


def _refuse_numbers_among_colours(masks: Sequence[StoredMask]) -> None:
    """Refuse class numbers beside colour masks, among which they would pass for dark greys."""
    coloured = [mask for mask in masks if mask.kind == "colour"]
    colours = {colour for mask in coloured for colour in mask.used}
    for mask in masks:
        highest = max({0, *mask.used} - {VOID})
        are_numbers = mask.kind == "grey" and 0 < highest < _DARKEST_GREY
        if coloured and are_numbers and highest * GREY_TO_COLOUR not in colours:
            raise ValueError(
                f"{mask.path} numbers its classes, but {coloured[0].path} colours them; "
                "recode them alike"
            )


def _in_one_kind(masks: Sequence[StoredMask]) -> list[StoredMask]:
    """Compare masks by index where their palettes agree, and otherwise by how they look."""
    kinds = {mask.kind for mask in masks}
    shown = (mask.palette[i] for mask in masks if mask.palette for i in mask.used)
    is_grey = "colour" not in kinds and not any(colour % GREY_TO_COLOUR for colour in shown)
    # A grey mask beside a palette of colours holds indices; beside a palette of greys, levels.
    if _shared_palette(masks) and "colour" not in kinds and not (is_grey and "grey" in kinds):
        return [mask._replace(kind="indexed") for mask in masks]
    return [_as_shown(mask, "grey" if is_grey else "colour") for mask in masks]


def _as_shown(mask: StoredMask, kind: MaskKind) -> StoredMask:
    """A mask whose values are the grey levels or the colours that it displays."""
    if mask.kind == kind:
        return mask
    colours = np.array(mask.palette or np.arange(256) * GREY_TO_COLOUR, np.int32)
    if max(mask.used, default=0) >= len(colours):
        raise ValueError(f"{mask.path} holds 16-bit values, but other masks are in colour")
    lookup = colours // GREY_TO_COLOUR if kind == "grey" else colours
    values = np.where(mask.values == UNKNOWN, UNKNOWN, lookup[mask.values])
    return StoredMask(mask.path, kind, values, tuple({int(lookup[i]) for i in mask.used}))


def _unlabelled_by_default(masks: Sequence[StoredMask], used: set[int]) -> set[int]:
    """The values to take as unlabelled when the user names none: {255}, or the empty set.

    Raises:
        ValueError: If the masks leave it open whether 255, or 65535, is a class of its own.
    """
    kind, classes = masks[0].kind, used - {VOID}
    marks = sorted(used - {0})
    are_binary = 0 in used and all(len({*mask.used} - {0}) <= 1 for mask in masks)
    if kind != "colour" and are_binary and len(marks) > 1 and {*marks} <= _FOREGROUNDS:
        low, high = marks[0], marks[-1]
        uses_low, uses_high = (
            next(mask.path for mask in masks if value in mask.used) for value in (low, high)
        )
        raise ValueError(
            f"{uses_low} uses 0 and {low}, but {uses_high} uses 0 and {high}; recode them alike, "
            f"or name {high} as the unlabelled value"
        )
    if kind == "colour" or VOID not in used or len(classes) < 2:
        return set()
    if kind == "grey":
        if max(classes) >= MAX_CLASSES:
            return set()
        if classes | {0} != set(range(max(classes) + 1)):
            raise ValueError(
                f"the masks in {masks[0].path.parent} hold {listing(sorted(classes))} and 255, "
                "which may mean unlabelled or be one more class; pass --unlabelled 255 or "
                '--unlabelled none (unlabelled=255 or "none" in Python)'
            )
    inform(str(masks[0].path.parent), "took 255 in the masks to mean unlabelled")
    return {VOID}


def _matching(unlabelled: int | str, kind: MaskKind, palette: Sequence[int]) -> set[int]:
    """The stored values that the user's `unlabelled` names."""
    if unlabelled == NO_VALUE:
        return set()
    if not isinstance(unlabelled, str) or unlabelled.isdecimal():
        return {int(unlabelled) * (GREY_TO_COLOUR if kind == "colour" else 1)}
    try:
        colour = int(pack(np.array(ImageColor.getrgb(unlabelled))))
    except ValueError:
        raise ValueError(
            f"the unlabelled value must be a number, a colour like #ff0000, or none, "
            f"not {unlabelled!r}"
        ) from None
    if kind == "colour":
        return {colour}
    shown = palette or range(0, 256 * GREY_TO_COLOUR, GREY_TO_COLOUR)
    return {value for value, candidate in enumerate(shown) if candidate == colour}
