"""A picture of an image, its predicted labels and their uncertainty, side by side."""

import colorsys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import grey_dilation, grey_erosion
from scipy.special import entr

from ambigp.io.images.arrays import as_image
from ambigp.io.images.formats import unpack

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
CLASS_COLOURS = (0x56B4E9, 0xE69F00, 0x009E73, 0xF0E442, 0x0072B2, 0xD55E00, 0xCC79A7, 0x666666)
HEAT = (0x000004, 0x57106E, 0xBC3754, 0xF98E09, 0xFCFFA4)
SMALLEST_SIDE, LARGEST_SIDE = 320, 1000
GAP, LINE = 8, 22


def overlay(
    image: NDArray[np.number],
    probabilities: NDArray[np.floating],
    names: Sequence[str] | None = None,
    colours: NDArray[np.uint8] | None = None,
    *,
    outlines: bool = False,
    mask: NDArray[np.integer] | None = None,
) -> Image.Image:
    """Three panels and a legend: the image, the likeliest classes over it, and the entropy.

    Args:
        image: [H, W] or [H, W, C]. A feature map is shown by the mean of its channels.
        probabilities: [H, W, K].
        names: the K classes' names; their numbers by default.
        colours: the classes' colours [K, 3].
        outlines: Whether to draw each region's outline, in its class's colour, and no tint.
        mask: The true classes [H, W], with -1 for unknown. A fourth panel then shows the pixels
            that are wrong, each in the colour of its true class.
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
    zoom = -(-SMALLEST_SIDE // side) if side <= LARGEST_SIDE else LARGEST_SIDE / side
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX

    def resized(pixels: NDArray[np.floating]) -> Image.Image:
        return Image.fromarray(pixels.round().astype(np.uint8)).resize(size, resample)

    def tinted(classes: NDArray[np.integer]) -> NDArray[np.floating]:
        return np.asarray(0.35 * grey + 0.65 * colours[classes])

    shown = resized(photo)
    classes = _outlined(shown, predicted, colours) if outlines else resized(tinted(predicted))
    panels = {
        "image": shown,
        "predicted class": classes,
        "uncertainty (black: none, yellow: total)": resized(_heat(uncertainty(probabilities))),
    }
    if mask is not None:
        is_wrong = (mask >= 0) & (mask != predicted)
        errors = np.where(is_wrong[..., None], colours[mask], 64 + grey / 4)
        panels["errors, in the colour of the true class"] = resized(errors)

    pitch = max(size[0], SMALLEST_SIDE) + GAP
    names = names or [str(k) for k in range(num_classes)]
    legend = _legend(names, colours, len(panels) * pitch + GAP)
    canvas = Image.new("RGB", (legend.width, LINE + size[1] + GAP + legend.height), "white")
    draw = ImageDraw.Draw(canvas)
    for i, (title, panel) in enumerate(panels.items()):
        canvas.paste(panel, (GAP + i * pitch, LINE))
        draw.text((GAP + i * pitch, 3), title, "black", ImageFont.load_default(14))
    canvas.paste(legend, (0, canvas.height - legend.height))
    return canvas


def uncertainty(probabilities: NDArray[np.floating]) -> NDArray[np.float32]:
    """The entropy of probabilities [..., K], from 0 for none to 1 for K equal ones."""
    entropy = entr(probabilities).sum(axis=-1) / np.log(max(probabilities.shape[-1], 2))
    return np.asarray(entropy.clip(0, 1), np.float32)


def _outlined(
    photo: Image.Image, classes: NDArray[np.integer], colours: NDArray[np.uint8]
) -> Image.Image:
    """The `photo` with the regions of `classes` [H, W] outlined, one pixel wide at its own size.

    The commonest class is the background, which needs no outline of its own.
    """
    nearest = Image.Resampling.NEAREST
    regions = np.asarray(Image.fromarray(classes.astype(np.uint8)).resize(photo.size, nearest))
    is_outline = grey_dilation(regions, 3) != grey_erosion(regions, 3)
    is_outline &= regions != np.bincount(classes.ravel()).argmax()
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
    return np.stack([np.interp(values, stops, c) for c in unpack(np.array(HEAT)).T], axis=-1)


def _legend(names: Sequence[str], colours: NDArray[np.uint8], width: int) -> Image.Image:
    font = ImageFont.load_default(14)
    pitch = int(max(font.getlength(name) for name in names)) + 2 * LINE
    per_line = max((width - GAP) // pitch, 1)
    legend = Image.new("RGB", (width, -(-len(names) // per_line) * LINE), "white")
    draw = ImageDraw.Draw(legend)
    for k, (name, colour) in enumerate(zip(names, colours.tolist(), strict=True)):
        x, y = GAP + k % per_line * pitch, k // per_line * LINE
        draw.rectangle((x, y + 1, x + 14, y + 15), tuple(colour), "black")
        draw.text((x + 20, y), name, "black", font)
    return legend
