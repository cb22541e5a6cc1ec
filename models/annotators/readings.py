"""What people perceive in an item.

An item is in one of S states. It has a main reading m. At each level of ambiguity above none it
also has a second reading s, its *lure*, which a fixed share λ of people perceive instead:

    p(state) = p(m) · ambiguity[level] · lures[m, s],
    p(perceive r | state) = (1 - λ)[r = m] + λ[r = s].

Everyone who votes on the item meets the same state, so people err together, and a large panel that
is split stays in doubt.

Tags need a variant. Most items lack a rare tag, and few of those could be mistaken for having it:
the ones that resemble the items that do. So for tags, the second reading is a second draw from what
is expected of the item, as the main one is the first. Where the two draws agree, the item is clear.

On a short scale, a main reading also has one of three equally likely *shades*: a low, a middling or
a high 4, say. Raters who draw the line between two levels differently then agree on the value.
"""

from typing import NamedTuple, Self

import numpy as np

from ambigp.arrays import Codes, Floats
from ambigp.models.base.checks import AnyArray

MOST_LURES = 9
"""The number of classes that can be a given class's second reading, which keeps S linear in K."""

_UNAGREED_CLASS = 0.01  # the base rate's concentration for a class on which no two votes agree
_AGREED_ITEMS = 10.0  # the further concentration that the classes share by their agreeing pairs


class States(NamedTuple):
    """The S states of an item, among K classes with R shades in all.

    Attributes:
        main: [S] the class of the main reading.
        level: [S] the level of ambiguity, where 0 is none.
        lure: [S] which of that class's J possible second readings it has; 0 at level 0.
        perceived: [S, R] the share of people who perceive each shade.
        shares: [S, K] the share of people who perceive each class, in any shade.
    """

    main: Codes
    level: Codes
    lure: Codes
    perceived: Floats
    shares: Floats

    @classmethod
    def of(cls, lure_classes: Codes, second_shares: tuple[float, ...], num_shades: int) -> Self:
        """Every state: first the clear ones, then the others by level, shade and lure.

        Args:
            lure_classes: [K, J] each class's possible second readings.
            second_shares: λ at each level of ambiguity above none.
            num_shades: The number of shades of each class. A second reading has the middle one.
        """
        num_classes, num_lures = lure_classes.shape
        one_hot = np.eye(num_classes * num_shades)
        ambiguous = np.indices((len(second_shares), len(one_hot), num_lures)).reshape(3, -1)
        clear = np.zeros(len(one_hot), np.intp)
        level = np.concatenate([clear, ambiguous[0] + 1])
        shade = np.concatenate([np.arange(len(one_hot)), ambiguous[1]])
        lure, main = np.concatenate([clear, ambiguous[2]]), shade // num_shades
        second = lure_classes[main, lure] * num_shades + num_shades // 2
        second_share = np.array([0.0, *second_shares])[level, None]
        perceived = (1 - second_share) * one_hot[shade] + second_share * one_hot[second]
        shares = perceived.reshape(-1, num_classes, num_shades).sum(axis=2)
        return cls(main, level, lure, perceived, shares)

    @property
    def main_one_hot(self) -> Floats:
        """[S, K], with 1 at each state's main reading."""
        return np.eye(self.shares.shape[1])[self.main]

    def given_main(self, ambiguity: AnyArray, lures: AnyArray) -> AnyArray:
        """p(state | its main reading's class) [S], at the sites `ambiguity` and `lures` [K, J]."""
        is_clear, num_shades = self.level == 0, self.perceived.shape[1] // self.shares.shape[1]
        # 1 for a clear state, without `where`, so that it serves for NumPy and for JAX.
        lure_probability = is_clear + ~is_clear * lures[self.main, self.lure]
        probability: AnyArray = ambiguity[self.level] * lure_probability / num_shades
        return probability

    def differing(self, expected: AnyArray) -> AnyArray:
        """The chance [n, S] that a tag's reading, drawn from `expected` [n, 2], is not the main."""
        return expected[:, 1 - self.main] / expected.sum(axis=1, keepdims=True)

    def given_main_of_tag(
        self, ambiguity: AnyArray, lures: AnyArray, expected: AnyArray
    ) -> AnyArray:
        """p(state | its main reading) [n, S] for tags, given the `expected` readings [n, 2].

        Where the second draw differs from the main reading, this is `given_main`. Where the two
        agree, the item is clear.
        """
        differing = self.differing(expected)
        return differing * self.given_main(ambiguity, lures) + (1 - differing) * (self.level == 0)


def base_rate_prior(coincidences: Floats, *, ordered: bool) -> Floats:
    """The concentrations [K] of the Dirichlet prior on the base rates.

    Classes are expected as far as people agree on them. One that a single annotator uses, such as a
    breed where the rest say "dog", then gains nothing by taking items over. A noisy scale could do
    without every other level, so there the levels' votes count as much as the items do.
    """
    if ordered:
        return np.asarray(1 + coincidences.sum(axis=0))
    agreed = np.diag(coincidences) + 1e-9
    return np.asarray(_UNAGREED_CLASS + _AGREED_ITEMS * agreed / agreed.sum())


def likely_lures(coincidences: Floats, closeness: Floats) -> tuple[Codes, Floats]:
    """Each class's possible second readings [K, J], and their expected shares [K, J].

    They are the classes that it meets most often among an item's votes. Each is expected as often
    as it is voted for, and on a scale the more, the nearer it is.

    Args:
        coincidences: [K, K], how often two votes on one item are for each two classes.
        closeness: [K, K], how near each two classes are, as `tables` has it.
    """
    num_classes = len(coincidences)
    expected = (coincidences.sum(axis=0) + 1) * np.exp(4 * closeness)
    expected /= expected.sum(axis=1, keepdims=True)
    rank = np.where(np.eye(num_classes, dtype=bool), np.inf, -(coincidences + expected))
    lure_classes = np.argsort(rank, axis=1, kind="stable")[:, : min(num_classes - 1, MOST_LURES)]
    lure_classes = np.sort(lure_classes, axis=1)
    shares = np.take_along_axis(expected, lure_classes, axis=1) + 1e-6
    return lure_classes, shares / shares.sum(axis=1, keepdims=True)
