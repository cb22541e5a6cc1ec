"""Which pixels each bagged learner sees: a bootstrap of the images, and its own share of them.

Bagging [1] averages the predictions of L learners, p(y | x) = Σ_l p_l(y | x) / L, each trained on
R regions drawn with replacement from the R that have labels. A learner's pixels come from the
regions that it drew, in proportion to their sizes and to how often it drew them.

A region is a whole image, since the pixels of one image are far from independent. A few images are
too few to resample, so each is then cut into tiles, which are the regions instead.

References:
    [1] Breiman. Bagging predictors. Machine Learning 24(2), 1996.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Flags, Indices
from ambigp.models.crf.maps import LabelMap

_FEWEST_IMAGES = 6
_TILES = 4  # along each side


def bootstrap(
    labels: Sequence[LabelMap], num_learners: int, pixels: int, seed: int
) -> list[list[Indices]]:
    """Resample the regions for each learner, and give it at most `pixels` from them.

    Learners get different pixels of a region for as long as it has enough.

    Args:
        labels: A map [H, W] or [Z, H, W] for each image, with -1 for unknown.
        num_learners: The size of the bag.
        pixels: The most that one learner gets.
        seed: Fixes the draws.

    Returns:
        For each image and each learner, flat indices of labelled pixels. All learners have as many
        in total, so that they share compiled code.
    """
    rng = np.random.default_rng(seed)
    tiles = 1 if sum(mask.max() >= 0 for mask in labels) >= _FEWEST_IMAGES else _TILES
    num_classes = max(int(mask.max()) for mask in labels) + 1
    class_counts = np.concatenate([_class_counts(mask, tiles, num_classes) for mask in labels])
    sizes = class_counts.sum(axis=1)
    regions = np.flatnonzero(sizes)
    resamples = (rng.choice(regions, len(regions)) for _ in range(num_learners))
    times_drawn = np.stack([_times_drawn(draw, class_counts > 0, rng) for draw in resamples])

    # Every learner gets as many pixels as the one whose regions hold the fewest.
    pixels_per_learner = min(pixels, int(((times_drawn > 0) @ sizes).min()))
    quotas = np.stack(
        [_apportion(pixels_per_learner, times * sizes, sizes) for times in times_drawn]
    )
    quotas = quotas.reshape(num_learners, len(labels), -1).swapaxes(0, 1)
    return [
        _deal(mask, image_quotas, tiles, rng)
        for mask, image_quotas in zip(labels, quotas, strict=True)
    ]


def _regions(shape: tuple[int, ...], tiles: int) -> LabelMap:
    """Each pixel's region, when an image, or every slice alike, is cut into `tiles` × `tiles`."""
    down, across = ((np.arange(size) * tiles // size).astype(np.int16) for size in shape[-2:])
    return np.broadcast_to(down[:, None] * tiles + across, shape)


def _class_counts(labels: LabelMap, tiles: int, num_classes: int) -> NDArray[np.intp]:
    """The number of labelled pixels of each class in each region: [regions, classes]."""
    cells = (_regions(labels.shape, tiles).astype(np.intp) * num_classes + labels)[labels >= 0]
    return np.bincount(cells, minlength=tiles**2 * num_classes).reshape(-1, num_classes)


def _times_drawn(drawn: LabelMap, holds: Flags, rng: np.random.Generator) -> NDArray[np.intp]:
    """How often each region is `drawn`, given which classes each `holds` [regions, classes].

    A class that the draw missed gets one region more.
    """
    counts = np.bincount(drawn, minlength=len(holds))
    for has_class in holds.T:
        if has_class.any() and not counts[has_class].any():
            counts[rng.choice(np.flatnonzero(has_class))] = 1
    return counts


def _apportion(total: int, weights: NDArray[np.intp], limits: NDArray[np.intp]) -> NDArray[np.intp]:
    """Whole numbers within `limits` that sum to `total`, and otherwise follow `weights`."""
    shares = np.zeros_like(limits)
    while remaining := total - shares.sum():
        claims = np.cumsum(weights * (shares < limits))
        shares = np.minimum(shares + np.diff(claims * remaining // claims[-1], prepend=0), limits)
    return shares


def _deal(
    labels: LabelMap, quotas: NDArray[np.intp], tiles: int, rng: np.random.Generator
) -> list[Indices]:
    """Each learner's pixels of one image, given how many it is due in `quotas` [L, regions].

    A region's labelled pixels are shuffled and handed out in turn, and reused if they run out.
    """
    regions, by_region = _regions(labels.shape, tiles), []
    for region, wanted in enumerate(quotas.T):
        labelled = np.flatnonzero((regions == region) & (labels >= 0))
        shuffled = rng.choice(labelled, min(len(labelled), wanted.sum()), replace=False)
        by_region.append(np.split(np.resize(shuffled, wanted.sum()), np.cumsum(wanted)[:-1]))
    return [np.concatenate(parts) for parts in zip(*by_region, strict=True)]
