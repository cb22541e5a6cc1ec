"""The description of a latent Gaussian model: its predictors, their blocks, and their sources.

The latents are whitened: a GP is its weights and its residual, and a Gaussian site is the standard
normal noise behind it. Each of these is called a source.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ambigp.inference.trace.predictors import Cut
from ambigp.models.base.immutable import Immutable

MOST_QUADRATURE = 2
"""The most predictors of an item that adaptive quadrature integrates together."""

type Cuts = tuple[tuple[Cut, int], ...]
"""Each cut with its first column among the predictors."""


class Shape(NamedTuple):
    """The shapes of a GP's values and weights, and whether it has a residual."""

    values: tuple[int, ...]
    weights: tuple[int, ...]
    residual: bool


@dataclass(frozen=True)
class Source:
    """Standard normal noise: the site that holds it, the latent that it drives, and its shape."""

    site: str
    latent: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_weights(self) -> bool:
        return self.site == f"{self.latent}_weights"


class Block(Immutable):
    """The predictors from `first` to `last`, and the sources that they share.

    Attributes:
        name: A GP's, if the predictors are its very values.
        shared: The weights of a vector-valued GP whose output k drives predictor `shared_at` + k
            alone, so that one basis serves them all.
        dense: Sources of which any item may read any element.
        grouped: Sources of which each item reads one row, which is its `group` [N].
    """

    name: str
    first: int
    last: int
    shared: Source | None
    shared_at: int
    dense: tuple[Source, ...]
    grouped: tuple[Source, ...]
    group: Any

    @property
    def width(self) -> int:
        return self.last - self.first

    @property
    def sources(self) -> tuple[Source, ...]:
        return ((self.shared,) if self.shared else ()) + self.dense + self.grouped

    @property
    def latents(self) -> set[str]:
        return {source.latent for source in self.sources}


class Structure(Immutable):
    """A model's predictors η [N, D].

    Attributes:
        cuts: Each with its first column. Cuts that no item has in common may share columns.
        blocks: Predictors in different blocks have no latent in common.
        whole: All of them as one block.
        rows: For each latent of which no item reads two rows, the row [N] that each reads, or -1.
            None stands for row n for item n.
        private: The GPs whose residuals belong to one item each, and are integrated out there.
        smooth: Triples of a site, a parameter that its distribution smooths over, and the column
            that the parameter equals.
        quadratic: Columns in which the log likelihood is quadratic, given the others.
    """

    cuts: Cuts
    blocks: tuple[Block, ...]
    whole: Block
    rows: dict[str, Any]
    private: tuple[str, ...]
    smooth: tuple[tuple[str, str, int], ...]
    quadratic: tuple[int, ...]

    def numerical(self, blocks: Collection[Block], *, tempered: bool = False) -> list[int]:
        """The columns of `blocks` over which the likelihood has no closed form."""
        closed = {*self.quadratic, *(() if tempered else (column for *_, column in self.smooth))}
        return [i for block in blocks for i in range(block.first, block.last) if i not in closed]
