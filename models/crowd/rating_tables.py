"""How `GPOrdinal` predicts: what raters make of an item's value z, tabulated once for all items.

The line of values is cut into G cells. A table [G, K] holds the probability of each rating at each
cell's centre, so a new item's probabilities are its mass in each cell, times the table.
"""

from typing import NamedTuple

import numpy as np
import scipy.special
from jax import Array

from ambigp.arrays import Floats
from ambigp.models.annotators.panels import Panels
from ambigp.models.crowd.rating_likelihood import Raters
from ambigp.models.gp.prior import Moments
from ambigp.models.numerics.arrays import ndtr, xp

_SIMULATED_RATINGS = 10_000  # in each cell


class RatingNoise(NamedTuple):
    """How a new item's rating follows from f.

    Its value z ~ N(f, spread²) falls in one of the cells that `edges` [G - 1] separate, and is
    then reported through that cell's row of `table` [G, K].
    """

    spread: Floats
    edges: Floats
    table: Floats

    def __call__(self, f: Moments, index: Array, draws: int) -> Array:
        """The probability [N, K] of each level. It is the same at every `index` of the `draws`."""
        scale = xp.sqrt(f.variance + self.spread**2)[:, None]
        z = (xp.pad(self.edges, 1, constant_values=(-np.inf, np.inf)) - f.mean[:, None]) / scale
        # Each cell's mass comes from the nearer tail, so that no level is rounded to zero.
        mass = xp.where(z[:, :-1] > 0, -xp.diff(ndtr(-z)), xp.diff(ndtr(z)))
        return xp.maximum(mass, 0) @ self.table


def cells(cuts: Floats) -> tuple[Floats, Floats]:
    """The edges [G - 1] and the centres [G] of cells, none of which straddles one of the `cuts`.

    The cells are even from -4 to 4, which is twice the scale, and widen from there. The two
    outermost are unbounded, and their edges serve as their centres.
    """
    tail = np.geomspace(4, 60, 33)[1:]
    edges = np.sort(np.concatenate([-tail, np.linspace(-4, 4, 321), tail, cuts]))
    return edges, np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]])


def one_rating(raters: Raters, rater: int, z: Floats) -> Floats:
    """The probability [G, K] of each rating by one rater, at the values `z` [G]."""
    shift, noise = raters.shift[rater], raters.noise[rater]
    below = scipy.special.ndtr((raters.cuts - shift - z[:, None]) / noise)
    return np.asarray(np.diff(below, prepend=0, append=1))


def typical_rating(raters: Raters, panels: Panels, z: Floats) -> Floats:
    """The probability [G, K] of each rating at the values `z` [G], by a typical rater.

    The raters are weighted by their numbers of ratings in `panels`.
    """
    active, num_ratings = np.unique(panels.long()[1], return_counts=True)
    weighted = (
        count * one_rating(raters, int(rater), z)
        for rater, count in zip(active, num_ratings, strict=True)
    )
    return np.asarray(sum(weighted) / num_ratings.sum())


def most_frequent_rating(raters: Raters, panels: Panels, z: Floats) -> Floats:
    """The probability [G, K] that each rating is a panel's most frequent, at the values `z` [G].

    It is found by simulating the ratings of panels picked from `panels`. Ties are split.
    """
    rng, levels = np.random.default_rng(0), len(raters.cuts) + 1
    rated_items, panel_sizes = np.unique(panels.long()[0], return_counts=True)
    affordable = _SIMULATED_RATINGS / panel_sizes.mean()
    num_panels = int(np.clip(affordable, 100, _SIMULATED_RATINGS / levels))
    wins = typical_rating(raters, panels, z)  # as one more panel, so that no level is impossible
    panel, rater, _ = panels.take(np.resize(rng.permutation(rated_items), num_panels)).long()
    for cell_wins, value in zip(wins, z, strict=True):
        perceived = rng.normal(value + raters.shift[rater], raters.noise[rater])
        flat_index = panel * levels + np.searchsorted(raters.cuts, perceived)
        counts = np.bincount(flat_index, minlength=num_panels * levels).reshape(num_panels, levels)
        winners = counts == counts.max(axis=1, keepdims=True)
        cell_wins += np.sum(winners / winners.sum(axis=1, keepdims=True), axis=0)
    return wins / (num_panels + 1)
