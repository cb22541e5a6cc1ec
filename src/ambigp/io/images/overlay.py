"""A picture of an image, its predicted labels and their uncertainty, side by side."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import grey_dilation, grey_erosion
from scipy.special import entr

from ambigp.arrays import Flags
from ambigp.io.images.arrays import as_image
from ambigp.io.images.formats import unpack

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
CLASS_COLOURS = (0x56B4E9, 0xE69F00, 0x009E73, 0xF0E442, 0x0072B2, 0xD55E00, 0xCC79A7, 0x666666)
HEAT = (0x000004, 0x57106E, 0xBC3754, 0xF98E09, 0xFCFFA4)
SMALLEST_SIDE, LARGEST_SIDE = 320, 1000  # of a panel, in pixels
GAP = 8  # pixels between two panels
LINE = 22  # the height of a line of text
_SQUARE = 7  # pixels: the side of a square of the chequers that mark where there are no data
_CHEQUER_GREYS = 255, 190


def overlay(
    image: NDArray[np.number],
    probabilities: NDArray[np.floating],
    names: Sequence[str] | None = None,
    colours: NDArray[np.uint8] | None = None,
    *,
    title: str = "predicted class",
    outlines: bool = False,
    mask: NDArray[np.integer] | None = None,
    missing: Flags | None = None,
) -> Image.Image:
    """Three panels and a legend: the image, the likeliest classes over it, and the entropy.

    Args:
        image: [H, W] or [H, W, C]. A feature map is shown by the mean of its channels.
        probabilities: [H, W, K] of the classes.
        names: The K classes' names; their numbers by default.
        colours: The classes' colours [K, 3].
        title: That of the classes' panel.
        outlines: Whether to draw each region's outline, in its class's colour, and no tint.
        mask: The true classes [H, W], with -1 for unknown. A fourth panel then shows the pixels
            that are wrong, each in the colour of its true class.
        missing: [H, W] where the image holds no data. Every panel is chequered there.
    """
    photo = _displayable(as_image(image))
    if probabilities.shape[:-1] != photo.shape[:2]:
        raise ValueError(
            f"probabilities of shape {probabilities.shape} do not fit an image of {photo.shape[:2]}"
        )
    height, width, num_classes = probabilities.shape
    colours = _class_colours(num_classes) if colours is None else colours
    grey, predicted = photo.mean(axis=-1, keepdims=True), probabilities.argmax(axis=-1)

    side = max(height, width)
    zoom = math.ceil(SMALLEST_SIDE / side) if side <= LARGEST_SIDE else LARGEST_SIDE / side
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX

    def resized(pixels: NDArray[np.floating]) -> Image.Image:
        return Image.fromarray(pixels.round().astype(np.uint8)).resize(size, resample)

    shown = resized(photo)
    if outlines:
        classes = _outlined(shown, predicted, colours, missing)
    else:
        classes = resized(0.35 * grey + 0.65 * colours[predicted])
    panels = {
        "image": shown,
        title: classes,
        "uncertainty (black: none, yellow: total)": resized(_heat(uncertainty(probabilities))),
    }
    if mask is not None:
        is_wrong = (mask >= 0) & (mask != predicted)
        errors = np.where(is_wrong[..., None], colours[mask], 64 + grey / 4)
        panels["errors, in the colour of the true class"] = resized(errors)

    names = names or [str(k) for k in range(num_classes)]
    swatches = [
        Image.new("RGB", (2 * _SQUARE, 2 * _SQUARE), tuple(rgb)) for rgb in colours.tolist()
    ]
    if missing is not None and missing.any():
        # When the image is shrunk, a pixel is marked if most of what it covers holds no data.
        gaps = resized(255.0 * missing).point(lambda level: 255 if level > 127 else 0)
        for panel in panels.values():
            panel.paste(_chequers(size), mask=gaps)
        names, swatches = [*names, "no data"], [*swatches, _chequers(swatches[0].size)]

    pitch = max(size[0], SMALLEST_SIDE) + GAP
    legend = _legend(names, swatches, len(panels) * pitch + GAP)
    canvas = Image.new("RGB", (legend.width, LINE + size[1] + GAP + legend.height), "white")
    draw = ImageDraw.Draw(canvas)
    for i, (heading, panel) in enumerate(panels.items()):
        canvas.paste(panel, (GAP + i * pitch, LINE))
        draw.text((GAP + i * pitch, 3), heading, "black", ImageFont.load_default(14))
    canvas.paste(legend, (0, canvas.height - legend.height))
    return canvas


def uncertainty(probabilities: NDArray[np.floating]) -> NDArray[np.float32]:
    """The entropy of probabilities [..., K], from 0 for none to 1 for K equal ones."""
    entropy = entr(probabilities).sum(axis=-1) / np.log(max(probabilities.shape[-1], 2))
    return np.asarray(entropy.clip(0, 1), np.float32)


def _outlined(
    photo: Image.Image,
    classes: NDArray[np.integer],
    colours: NDArray[np.uint8],
    missing: Flags | None,
) -> Image.Image:
    """The `photo` with the regions of `classes` [H, W] outlined, one pixel wide at its own size.

    The commonest class is the background, which needs no outline of its own. Pixels that are
    `missing` count as background.
    """
    with_data = classes if missing is None else classes[~missing]
    background = np.bincount(with_data.ravel(), minlength=1).argmax()
    if missing is not None:
        classes = np.where(missing, background, classes)
    nearest = Image.Resampling.NEAREST
    regions = np.asarray(Image.fromarray(classes.astype(np.uint8)).resize(photo.size, nearest))
    is_outline = grey_dilation(regions, 3) != grey_erosion(regions, 3)
    is_outline &= regions != background
    return Image.fromarray(np.where(is_outline[..., None], colours[regions], np.asarray(photo)))


def _displayable(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """An image as RGB from 0 to 255, stretched unless it already fills much of [0, 1]."""
    if image.shape[-1] != 3:
        image = image.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    low, high = float(image.min()), float(image.max())
    if low >= 0 and 0.5 <= high <= 1:
        return 255 * image
    return (image - low) * (255 / (high - low or 1))


def _class_colours(count: int) -> NDArray[np.uint8]:
    if count <= len(CLASS_COLOURS):
        return unpack(np.array(CLASS_COLOURS[:count]))
    wheel = [colorsys.hsv_to_rgb(k / count, 0.75, 150 if k % 2 else 245) for k in range(count)]
    return np.array(wheel).astype(np.uint8)


def _heat(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """The colours [..., 3] of `values` in [0, 1], from black to yellow."""
    stops = np.linspace(0, 1, len(HEAT))
    return np.stack(
        [np.interp(values, stops, channel) for channel in unpack(np.array(HEAT)).T], axis=-1
    )


def _chequers(size: tuple[int, int]) -> Image.Image:
    """White and grey squares, as an image editor shows transparency, of this width and height."""
    columns, rows = (np.arange(side) // _SQUARE for side in size)
    greys = np.array(_CHEQUER_GREYS, np.uint8)[(rows[:, None] + columns) % 2]
    return Image.fromarray(greys).convert("RGB")


def _legend(names: Sequence[str], swatches: Sequence[Image.Image], width: int) -> Image.Image:
    """Each name after its swatch, on as many lines of this `width` as they need."""
    font = ImageFont.load_default(14)
    pitch = int(max(font.getlength(name) for name in names)) + 2 * LINE
    per_line = max((width - GAP) // pitch, 1)
    legend = Image.new("RGB", (width, math.ceil(len(names) / per_line) * LINE), "white")
    draw = ImageDraw.Draw(legend)
    for k, (name, swatch) in enumerate(zip(names, swatches, strict=True)):
        x, y = GAP + k % per_line * pitch, k // per_line * LINE
        legend.paste(swatch, (x, y + 1))
        draw.rectangle((x, y + 1, x + 14, y + 15), outline="black")
        draw.text((x + 20, y), name, "black", font)
    return legend
