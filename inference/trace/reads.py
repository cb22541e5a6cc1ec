"""Which rows and outputs of a latent each predictor reads."""

import numpy as np

from ambigp.inference.trace.factors import follow
from ambigp.inference.trace.flow import Flow, LabelRanges
from ambigp.inference.trace.program import Program
from ambigp.inference.trace.structure import Cuts


class Reads:
    """Answers `layout`'s questions about which parts of a latent each predictor reads.

    Args:
        program, flow: The traced model, and the flow of labels through its graph.
        cuts: The cuts, each with its first column among the predictors.
        items, width: N and D, the shape of the predictors.
    """

    def __init__(self, program: Program, flow: Flow, cuts: Cuts, items: int, width: int) -> None:
        self.program, self.flow, self.cuts, self.shape = program, flow, cuts, (items, width)

    def labels(self, name: str, axis: int = 0) -> LabelRanges:
        """For each predictor [N, D], the range of indices that it reads along a latent's `axis`."""
        by_variable = follow(self.program, self.flow, name, axis)
        ranges = LabelRanges.of(np.full(self.shape, -1))
        for cut, first in self.cuts:
            if cut.variable in by_variable:
                columns = np.s_[:, first : first + cut.width]
                so_far = LabelRanges(ranges.low[columns], ranges.high[columns])
                merged = cut.labels(by_variable[cut.variable]).union(so_far)
                ranges.low[columns], ranges.high[columns] = merged
        return ranges

    def row_of_each_item(self, name: str) -> np.ndarray | None:
        """The row [N] of a latent that each item reads, or -1; None if any item reads two."""
        low, high = self.labels(name)
        by_item = LabelRanges(low.min(axis=1), high.max(axis=1))
        return by_item.high if by_item.single else None

    def in_several_cuts(self, name: str) -> bool:
        """Whether any item reads a latent through more than one cut."""
        first_columns = sorted({first for _, first in self.cuts})
        is_read = np.maximum.reduceat(self.labels(name).high, first_columns, axis=1) >= 0
        return bool(is_read.sum(axis=1).max() > 1)

    def column_of_first_output(self, name: str) -> int | None:
        """The column c such that output k of a vector-valued GP drives predictor c + k alone.

        None if there is no such column.
        """
        outputs_read = self.labels(name, axis=1)
        num_outputs = self.program.sites[name].shape[1]
        reads_gp = outputs_read.high >= 0
        offsets = np.nonzero(reads_gp)[1] - outputs_read.high[reads_gp]
        if not (outputs_read.single and len(offsets) and np.ptp(offsets) == 0):
            return None
        return int(offsets[0]) if 0 <= offsets[0] <= self.shape[1] - num_outputs else None

    def row_by_row(self, parent: str, child: str) -> bool:
        """Whether row g of the mean of the Gaussian site `child` reads only row g of `parent`."""
        site = self.program.sites[child]
        rows_read = follow(self.program, self.flow, parent)[site.value]
        own_row = LabelRanges.along(site.shape, 0).high
        return rows_read.single and bool(np.all((rows_read.high == own_row) | (rows_read.high < 0)))
