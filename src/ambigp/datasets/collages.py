"""Collages of three textures that ship with scikit-image, with labels known by construction."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

from ambigp.io.images.formats import write_png
from ambigp.io.images.masks import MaskCoding, write_mask

TEXTURES = ("brick", "grass", "gravel")
CREDIT = (
    "The photographs of brick, grass and gravel come with scikit-image (CC0). A random rule cuts "
    "them into collages, and the same rule gives the labels; nobody labelled them."
)
_CODING = MaskCoding("indexed", (0, 1, 2), (0xD55E00, 0x009E73, 0x56B4E9))
_SIDE = 160


def write_collages(folder: Path, seed: int) -> None:
    """Write train/ from the photographs' left halves, test/ from their right, and the labels."""
    rng = np.random.default_rng(seed)
    photographs = np.stack([getattr(data, name)() for name in TEXTURES])
    left, right = np.array_split(photographs, 2, axis=2)
    for part, source, count in (("train", left, 8), ("test", right, 3)):
        for name in (part, f"{part}-labels"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            row, column = rng.integers(np.subtract(source.shape[1:], _SIDE))
            textures = source[:, row : row + _SIDE, column : column + _SIDE]
            labels = gaussian_filter(rng.normal(size=textures.shape), 20, axes=(1, 2)).argmax(0)
            collage = Image.fromarray(np.choose(labels, textures))
            write_png(folder / part / f"collage{i}.png", collage)
            write_mask(folder / f"{part}-labels" / f"collage{i}.png", labels, _CODING)
