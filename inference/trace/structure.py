"""The description of a latent Gaussian model: its predictors, their blocks, and their sources.

The latents are whitened: a GP is its weights and its residual, and a Gaussian site is the standard
normal noise behind it. Each of these is called a *source*. Each of the N items has D predictors,
which are the columns of η [N, D]. A *block* is a run of columns, with all the sources that they
read.

`layout.py` makes this description, and `design.py` turns it into numbers.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.inference.trace.predictors import Cut
from ambigp.models.base.immutable import Immutable

MOST_QUADRATURE = 2
"""The most predictors of an item that adaptive quadrature integrates together."""

type Cuts = tuple[tuple[Cut, int], ...]
"""Each cut with its first column among the predictors."""


class GPShape(NamedTuple):
    """The shapes of a GP's values and weights, and whether it has a residual."""

    values: tuple[int, ...]
    weights: tuple[int, ...]
    residual: bool


@dataclass(frozen=True)
class NoiseSource:
    """An array of standard normal noise behind a latent.

    Attributes:
        site: The name that its values go by: "f_weights" or "f_residual" for a GP f, and for a
            Gaussian site that site's own.
        latent: The GP or the site that it drives.
        shape: The array's shape.
    """

    site: str
    latent: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_weights(self) -> bool:
        """Whether this is a GP's weights."""
        return self.site == f"{self.latent}_weights"


class Block(Immutable):
    """Some consecutive predictors, and the sources that they read.

    Attributes:
        name: The latent's name, if the predictors are its very values. Otherwise it is such as
            "f[...]" for a function of one latent, or "f+u" for several.
        first, last: The columns run from `first` up to, but not including, `last`.
        shared: The weights of a vector-valued GP whose output k drives the block's predictor
            `shared_at` + k alone, so that one basis serves all the outputs. None if there is none.
        shared_at: Counted from the block's first column.
        dense: Sources of which any item may read any element.
        grouped: Sources of which each item reads one row, such as random effects. They are
            eliminated in `algebra/basis.py`, so that the cost is linear in their rows.
        group: [N], the row of the `grouped` sources that each item reads; None if there are none.
    """

    name: str
    first: int
    last: int
    shared: NoiseSource | None
    shared_at: int
    dense: tuple[NoiseSource, ...]
    grouped: tuple[NoiseSource, ...]
    group: NDArray[np.int32] | None

    @property
    def width(self) -> int:
        return self.last - self.first

    @property
    def sources(self) -> tuple[NoiseSource, ...]:
        return ((self.shared,) if self.shared else ()) + self.dense + self.grouped

    @property
    def latents(self) -> set[str]:
        return {source.latent for source in self.sources}


class LatentStructure(Immutable):
    """A model's predictors η [N, D], and what they are made of.

    Attributes:
        cuts: The variables that hold the predictors, each with its first column. Cuts that no item
            has in common may share columns.
        blocks: The columns, split so that predictors in different blocks have no latent in common.
        whole: All the columns as one block.
        rows: By latent, the one row [N] that each item reads, or -1; None if item n reads row n. A
            latent is left out if any item reads two of its rows.
        private: The GPs whose residuals belong to one item each, and are integrated out there.
        smooth: Triples of an observed site, a parameter that its distribution smooths over, and the
            column that the parameter equals.
        quadratic: Columns in which the log likelihood is quadratic, given the others.
    """

    cuts: Cuts
    blocks: tuple[Block, ...]
    whole: Block
    rows: dict[str, NDArray[np.int32] | None]
    private: tuple[str, ...]
    smooth: tuple[tuple[str, str, int], ...]
    quadratic: tuple[int, ...]

    def numerical(self, blocks: Collection[Block], *, tempered: bool = False) -> list[int]:
        """The columns of `blocks` over which the likelihood has no closed form.

        If it is `tempered`, or raised to a power, a distribution's own closed forms do not hold.
        """
        closed_form = set(self.quadratic)
        if not tempered:
            closed_form.update(column for _, _, column in self.smooth)
        columns = (column for block in blocks for column in range(block.first, block.last))
        return [column for column in columns if column not in closed_form]
