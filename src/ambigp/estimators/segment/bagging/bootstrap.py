"""Which pixels each bagged learner sees: a bootstrap of the images, and its own share of them.

Bagging [1] averages the predictions of L learners, p(y | x) = Σ_l p_l(y | x) / L, each trained on
R regions drawn with replacement from the R that have labels. A learner misses a region with
probability (1 - 1/R)^R ≈ 37%, and can be scored there, out of bag. Its pixels come from the regions
that it drew, in proportion to their sizes and to how often it drew them.

Drawn without replacement [2], each learner has two thirds of the regions, with equal weights. Every
region is then out of bag for about a third of the learners, so that a few of them are enough.

A region is a whole image, since the pixels of one image are far from independent. A few images are
too few to resample, so each is then cut into tiles, which are the regions instead.

References:
    [1] Breiman. Bagging predictors. Machine Learning 24(2), 1996.
    [2] Bühlmann and Yu. Analyzing bagging. Annals of Statistics 30(4), 2002.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.models.crf.maps import LabelMap

FEWEST_IMAGES = 6
_TILES = 4  # along each side


class Bootstrap(NamedTuple):
    """The training pixels of L learners.

    Attributes:
        pixels: For each image and each learner, flat indices of labelled pixels. All learners
            have as many in total, so that they share compiled code.
        seen: [images, L, regions of an image]: whether a learner drew that region.
    """

    pixels: list[list[NDArray[np.intp]]]
    seen: NDArray[np.bool_]

    @classmethod
    def draw(
        cls,
        labels: Sequence[LabelMap],
        learners: int,
        pixels: int,
        seed: int,
        *,
        replace: bool = True,
    ) -> Self:
        """Resample the regions for each learner, and give it at most `pixels` from them.

        Learners get different pixels of a region for as long as it has enough.

        Args:
            labels: A map [H, W] or [Z, H, W] for each image, with -1 for unknown.
            learners: How many there are.
            pixels: The most that one learner gets.
            seed: Fixes the draws.
            replace: Whether regions are drawn with replacement.
        """
        rng = np.random.default_rng(seed)
        tiles = 1 if sum(each.max() >= 0 for each in labels) >= FEWEST_IMAGES else _TILES
        classes = max(int(each.max()) for each in labels) + 1
        class_counts = np.stack([_class_counts(each, tiles, classes) for each in labels]).reshape(
            -1, classes
        )
        sizes = class_counts.sum(axis=1)
        drawn = (_with_replacement if replace else _two_thirds)(np.flatnonzero(sizes), rng)
        counts = np.stack([_completed(next(drawn), class_counts > 0, rng) for _ in range(learners)])
        total = min(pixels, int(((counts > 0) @ sizes).min()))
        quotas = np.stack([_share(total, own * sizes, sizes) for own in counts])
        quotas = quotas.reshape(learners, len(labels), -1).swapaxes(0, 1)
        dealt = [_deal(each, own, tiles, rng) for each, own in zip(labels, quotas, strict=True)]
        return cls(dealt, quotas > 0)

    def unseen(self, image: int, shape: tuple[int, ...]) -> tuple[NDArray[np.bool_], LabelMap]:
        """[L, regions]: which of an image's regions a learner never saw; and their map."""
        return ~self.seen[image], _regions(shape, round(self.seen.shape[-1] ** 0.5))

    def is_new_to(
        self, learner: int, other: int, shapes: Sequence[tuple[int, ...]]
    ) -> NDArray[np.bool_]:
        """For each pixel of the learner `other`, whether it is in a region `learner` never saw."""
        side, found = round(self.seen.shape[-1] ** 0.5), []
        for seen, by_learner, shape in zip(self.seen, self.pixels, shapes, strict=True):
            *_, row, column = np.unravel_index(by_learner[other], shape)
            region = _region_at(row, column, shape, side)
            found.append(~seen[learner, region])
        return np.concatenate(found)


def _regions(shape: tuple[int, ...], tiles: int) -> LabelMap:
    """Each pixel's region, when an image, or every slice alike, is cut into `tiles` × `tiles`."""
    plane = _region_at(np.arange(shape[-2])[:, None], np.arange(shape[-1]), shape, tiles)
    return np.broadcast_to(plane, shape)


def _region_at(row: LabelMap, column: LabelMap, shape: tuple[int, ...], tiles: int) -> LabelMap:
    down, across = row * tiles // shape[-2], column * tiles // shape[-1]
    return down.astype(np.int16) * tiles + across.astype(np.int16)


def _class_counts(labels: LabelMap, tiles: int, classes: int) -> NDArray[np.intp]:
    """The number of labelled pixels of each class in each region: [regions, classes]."""
    cells = (_regions(labels.shape, tiles).astype(np.intp) * classes + labels)[labels >= 0]
    return np.bincount(cells, minlength=tiles**2 * classes).reshape(-1, classes)


def _with_replacement(regions: LabelMap, rng: np.random.Generator) -> Iterator[LabelMap]:
    while True:
        yield rng.choice(regions, len(regions))


def _two_thirds(regions: LabelMap, rng: np.random.Generator) -> Iterator[LabelMap]:
    while True:
        for third in np.array_split(rng.permutation(regions), 3):
            yield np.setdiff1d(regions, third)


def _completed(
    drawn: LabelMap, holds: NDArray[np.bool_], rng: np.random.Generator
) -> NDArray[np.intp]:
    """How often each region is `drawn`, given which classes each `holds` [regions, classes].

    A class that the draw missed gets one region more.
    """
    counts = np.bincount(drawn, minlength=len(holds))
    for where in holds.T:
        if where.any() and not counts[where].any():
            counts[rng.choice(np.flatnonzero(where))] = 1
    return counts


def _share(total: int, weights: NDArray[np.intp], limits: NDArray[np.intp]) -> NDArray[np.intp]:
    """Whole numbers within `limits` that sum to `total`, and otherwise follow `weights`."""
    shares = np.zeros_like(limits)
    while left := total - shares.sum():
        claims = np.cumsum(weights * (shares < limits))
        shares = np.minimum(shares + np.diff(claims * left // claims[-1], prepend=0), limits)
    return shares


def _deal(
    labels: LabelMap, quotas: NDArray[np.intp], tiles: int, rng: np.random.Generator
) -> list[NDArray[np.intp]]:
    """Each learner's pixels of one image, given how many it is due in `quotas` [L, regions].

    A region's labelled pixels are shuffled and handed out in turn, and reused if they run out.
    """
    regions, by_learner = _regions(labels.shape, tiles), []
    for region, wanted in enumerate(quotas.T):
        known = np.flatnonzero((regions == region) & (labels >= 0))
        shuffled = rng.choice(known, min(len(known), wanted.sum()), replace=False)
        by_learner.append(np.split(np.resize(shuffled, wanted.sum()), np.cumsum(wanted)[:-1]))
    return [np.concatenate(own) for own in zip(*by_learner, strict=True)]
