"""Which rows and outputs of a latent each predictor reads."""

import numpy as np

from ambigp.inference.trace.factors import follow
from ambigp.inference.trace.flow import Flow, Labels
from ambigp.inference.trace.program import Program
from ambigp.inference.trace.structure import Cuts


class Reads:
    """Which parts of a latent each predictor reads."""

    def __init__(self, program: Program, flow: Flow, cuts: Cuts, items: int, width: int) -> None:
        self.program, self.flow, self.cuts, self.shape = program, flow, cuts, (items, width)

    def labels(self, name: str, axis: int = 0) -> Labels:
        """For each predictor [N, D], the indices along a latent's `axis` that it reads."""
        found = follow(self.program, self.flow, name, axis)
        whole = Labels.of(np.full(self.shape, -1))
        for cut, first in (pair for pair in self.cuts if pair[0].variable in found):
            own = np.s_[:, first : first + cut.width]
            whole.low[own], whole.high[own] = cut.labels(found[cut.variable]).union(
                Labels(whole.low[own], whole.high[own])
            )
        return whole

    def row_of_each_item(self, name: str) -> np.ndarray | None:
        """The row [N] of a latent that each item reads, or -1; None if any item reads two."""
        low, high = self.labels(name)
        each = Labels(low.min(axis=1), high.max(axis=1))
        return each.high if each.single else None

    def in_several_cuts(self, name: str) -> bool:
        """Whether any item reads a latent through more than one cut."""
        firsts = sorted({first for _, first in self.cuts})
        read = np.maximum.reduceat(self.labels(name).high, firsts, axis=1) >= 0
        return bool(read.sum(axis=1).max() > 1)

    def column_of_first_output(self, name: str) -> int | None:
        """Where a vector-valued GP's outputs begin, if they drive one predictor each, in order."""
        found, outputs = self.labels(name, axis=1), self.program.sites[name].shape[1]
        columns = np.nonzero(found.high >= 0)[1] - found.high[found.high >= 0]
        if not (found.single and len(columns) and np.ptp(columns) == 0):
            return None
        return int(columns[0]) if 0 <= columns[0] <= self.shape[1] - outputs else None

    def row_by_row(self, parent: str, child: str) -> bool:
        """Whether row g of a Gaussian site's mean reads only row g of a parent."""
        site = self.program.sites[child]
        found = follow(self.program, self.flow, parent)[site.value]
        expected = Labels.along(site.shape, 0).high
        return found.single and bool(np.all((found.high == expected) | (found.high < 0)))
