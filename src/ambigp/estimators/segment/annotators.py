"""What a segmenter knows of its annotators: the model `Annotators`, and how reliable each is.

People err by whole stretches of an outline, so a mask's pixels are far from independent. They are
counted as a small number of items, whatever the image's size.

It takes three people to tell whose habit a difference is. The masks of two are as likely if one
misses the rim of every object as if the other adds it, and a fit would settle on the first, as
STAPLE [1] does. Two observers therefore share one table, and where they differ the pixels are
ambiguous.

References:
    [1] Warfield, Zou and Wells. Simultaneous truth and performance level estimation. IEEE
        Transactions on Medical Imaging 23(7), 2004.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.arrays import Codes, Flags, Floats, Indices
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.estimators.annotators.reliability import Reliability, expected_counts
from ambigp.inference.method import Method
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.priors import CrowdPrior
from ambigp.models.crf.annotations import Annotations, anonymous_annotator, as_ballots

# Pixels differ from items. Most are far from any outline, and so are clear and seldom wrong in
# everybody's mask; one near an outline is very ambiguous.
_PRIOR = CrowdPrior(ambiguity=(0.81, 0.04, 0.15), slip_rate=0.02)
_PRIOR_OF_TWO = _PRIOR._replace(accuracy=0.999, variation=0.0)
_ITEMS_PER_IMAGE = 100
_ITEMS_PER_ANNOTATOR = 1000  # at most, on average
_SAMPLED_PIXELS = 40_000
_FEWEST_PER_STRATUM = 20


class PixelSample(NamedTuple):
    """Some of the pixels that were voted on. Rare classes and contested pixels are all well seen.

    Attributes:
        pixels: For each image, the flat indices of its sampled pixels.
        annotations: For each image, the votes on those.
        stands_for: For each image, how many of its pixels each of those represents.
    """

    pixels: list[Indices]
    annotations: list[Annotations]
    stands_for: list[Floats]

    @classmethod
    def of(cls, images: Sequence[Annotations], seed: int) -> Self:
        """Sample equally many pixels from each stratum, or all those of a small one.

        A stratum is the pixels of one image that have the same highest class among their votes,
        and that are all contested or all not.
        """
        rng, sample = np.random.default_rng(seed), cls([], [], [])
        for image in images:
            stratum = 2 * image.votes.max(axis=1, initial=-1).astype(np.int16)
            stratum += is_contested(image.votes)
            strata = np.unique(stratum[stratum >= 0])
            per_stratum = max(
                _SAMPLED_PIXELS // len(images) // max(len(strata), 1), _FEWEST_PER_STRATUM
            )
            pixels, stands_for = [np.zeros(0, np.intp)], [np.zeros(0)]
            for members in (np.flatnonzero(stratum == value) for value in strata):
                size = min(per_stratum, len(members))
                pixels.append(rng.choice(members, size, replace=False))
                stands_for.append(np.full(size, len(members) / size))
            sample.pixels.append(np.concatenate(pixels))
            sample.annotations.append(image.at(sample.pixels[-1]))
            sample.stands_for.append(np.concatenate(stands_for))
        return sample

    @property
    def items_per_pixel(self) -> float:
        """The share of an independent item that one pixel counts as.

        An image is worth `_ITEMS_PER_IMAGE`, and an annotator's images together are worth about
        `_ITEMS_PER_ANNOTATOR` at most.
        """
        voted = [image for image in self.annotations if len(image.gold)]
        panel_size = np.mean([len(image.annotators) for image in voted])
        num_annotators = len(np.unique(np.concatenate([image.annotators for image in voted])))
        num_panels = max(num_annotators / panel_size, 1)
        items = min(_ITEMS_PER_IMAGE * len(voted), _ITEMS_PER_ANNOTATOR * num_panels)
        return min(float(items / np.concatenate(self.stands_for).sum()), 1.0)

    def fit_crowd(
        self, num_annotators: int, num_classes: int, method: Method, seed: int
    ) -> CrowdPosterior:
        """The posterior of the model `Annotators`, given the sampled votes.

        Pixels of an image that have the same votes are merged into one weighted item. The model has
        one extra annotator, who cast no votes and stands for anybody who is met later.

        Args:
            num_annotators, num_classes: How many the training data have.
            method, seed: The learners' method and its seed. With a sampler, NUTS is used.
        """
        patterns, num_pixels = [], []
        for image, stands_for in zip(self.annotations, self.stands_for, strict=True):
            _, representatives, pattern_of_pixel = np.unique(
                image.votes, return_index=True, return_inverse=True, axis=0
            )
            patterns.append(image.at(representatives))
            num_pixels.append(np.bincount(pattern_of_pixel, stands_for))
        weight = self.items_per_pixel * np.concatenate(num_pixels)
        ballots = as_ballots(patterns)._replace(gold=None, weight=weight)
        anonymous = anonymous_annotator(self.annotations)
        has_three = anonymous is not None or len(np.unique(ballots.annotator)) >= 3
        model = Annotators(
            prior=_PRIOR if has_three else _PRIOR_OF_TWO,
            anonymous=anonymous,
            num_classes=num_classes,
            num_annotators=num_annotators + 1,
        )
        return CrowdPosterior.fitted(model, ballots, method, seed)


class Panel(NamedTuple):
    """How each of the A annotators compares with the consensus of the training images.

    Attributes:
        names: [A] the annotators' names.
        masks: [A] how many masks each drew.
        crowd: The posterior of the model of annotators.
        accuracy: [3, A] the share of pixels that each labels rightly, and its 90% interval.
        confusion: [A, K, K] p(answer | annotator, true class).
        contested_accuracy: [A] the mean recall of the classes, on pixels where people disagree.
    """

    names: list[Hashable]
    masks: Codes
    crowd: CrowdPosterior
    accuracy: Floats
    confusion: Floats
    contested_accuracy: Floats

    @classmethod
    def of(
        cls,
        names: Sequence[Hashable],
        crowd: CrowdPosterior,
        sample: PixelSample,
        expected: Iterable[NDArray[np.floating]],
        seed: int,
    ) -> Self:
        """Compare each annotator's votes with the posterior of the true classes.

        Args:
            names: The annotators' names, in the order of their numbers.
            crowd: The fitted model of annotators.
            sample: The pixels on which they are compared.
            expected: For each image with sampled pixels, their `ExpectedReadings` [n, K].
            seed: Fixes the draws behind the intervals of accuracy.
        """
        images, stands_for = sample.annotations, np.concatenate(sample.stands_for)
        ballots = as_ballots(images)._replace(
            expected=np.concatenate(list(expected), dtype=float),
            weight=sample.items_per_pixel * stands_for,
        )
        truth = crowd.truth(ballots)
        reliability = Reliability.of(ballots, truth, len(names), seed)

        def confusion(pixel_weight: Floats) -> Floats:
            by_pixel = ballots._replace(weight=pixel_weight)
            counts = expected_counts(by_pixel, truth.probabilities, len(names))
            return reliability._replace(counts=counts).confusion

        contested = np.concatenate([is_contested(image.votes) for image in images])
        recalls = np.einsum("akk->ak", confusion(stands_for * contested))
        return cls(
            list(names),
            np.bincount(
                np.concatenate([image.annotators for image in images]), minlength=len(names)
            ),
            crowd,
            reliability.accuracy,
            confusion(stands_for),
            recalls.mean(axis=1) if contested.any() else np.full(len(names), np.nan),
        )

    def reliability(self, classes: Sequence[Hashable]) -> pd.DataFrame:
        """A row for each annotator; see `Segmenter.annotators_`."""
        recalls = np.einsum("akk->ka", self.confusion)
        columns = {
            "masks": self.masks,
            **dict(zip(("accuracy", "lower", "upper"), self.accuracy, strict=True)),
            "mean_recall": recalls.mean(axis=0),
            "contested_accuracy": self.contested_accuracy,
            **{f"recall_{name}": recall for name, recall in zip(classes, recalls, strict=True)},
        }
        return pd.DataFrame(columns, pd.Index(self.names, name="annotator", tupleize_cols=False))


def is_contested(votes: NDArray[np.integer]) -> Flags:
    """For each row of `votes` [n, R], whether two of them differ; -1 is no vote."""
    highest = votes.max(axis=1, initial=-1, keepdims=True)
    return np.asarray(((votes >= 0) & (votes < highest)).any(axis=1))


def disagreement(masks: Sequence[NDArray[np.integer]], num_classes: int) -> NDArray[np.float32]:
    """At each pixel, the share of the pairs of `masks` that differ; 0 where there is no pair."""
    counts = np.stack([np.sum([mask == k for mask in masks], axis=0) for k in range(num_classes)])
    total = counts.sum(axis=0)
    differing = total**2 - np.sum(counts**2, axis=0)
    return np.asarray(differing / np.maximum(total * (total - 1), 1), np.float32)
