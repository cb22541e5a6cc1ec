"""Laying out the proved predictors and their sources, so that inference costs as little as it can.

The layout decides only how the same model is computed. It settles:

- which columns of η [N, D] each cut takes, and which columns form a block;
- over which columns the likelihood has a closed form;
- which GPs' residuals are integrated out item by item, instead of being inferred;
- whether each source in a block is dense, shared by a GP's outputs, or in groups.

`structure.py` describes the result.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.inference.trace.closed_forms import quadratic_columns, smoothable
from ambigp.inference.trace.factors import Factors, indices_read
from ambigp.inference.trace.flow import Flow, LabelRanges
from ambigp.inference.trace.predictors import Cut, Obstacle, Proof
from ambigp.inference.trace.program import Program
from ambigp.inference.trace.structure import (
    MOST_QUADRATURE,
    Block,
    Cuts,
    GPShape,
    LatentStructure,
    NoiseSource,
)

FEWEST_GROUPED = 128
"""Smaller group effects are cheaper to keep in the dense part than to eliminate."""
_MOST_IN_A_GROUP = 8  # elements of one group, over all the sources that are eliminated together
_MOST_PREDICTORS = 8  # beside the outputs of vector-valued GPs


def lay_out(
    program: Program,
    flow: Flow,
    factors: Factors,
    proof: Proof,
    gps: Mapping[str, GPShape],
    gaussian: Collection[str],
) -> LatentStructure | Obstacle:
    """Arrange a proof's cuts as a structure.

    Args:
        program, flow: The traced model, and the flow of labels through its graph.
        factors, proof: Its items, and the cuts that hold their predictors.
        gps: The shapes of each GP.
        gaussian: The names of the Gaussian latent sites.

    Returns:
        The structure; or an obstacle if an item has too many predictors, or joins different rows of
        a GP in a nonlinear step.
    """
    latents = {*gps, *gaussian}
    cuts, spans = _columns(program, proof, latents)
    width = spans[-1].last
    num_outputs = sum(gp.values[1] for gp in gps.values() if gp.values[1:])
    if width > _MOST_PREDICTORS + num_outputs:
        name = factors.terms[0].site
        return Obstacle(f"the likelihood of site {name!r} couples {width} latent values")

    # The row that each item reads, for each latent of which no item reads two.
    reads = _Reads(program, flow, cuts, factors.size, width)
    rows = {}
    for name in sorted(latents):
        site = program.sites[name]
        scale_shape = program.graph.shapes[site.gaussian.arrays[1]] if site.gaussian else ()
        event_axes = 1 if len(scale_shape) > len(site.shape) else 0  # 1 if it is multivariate
        if len(site.shape) <= event_axes:  # it has no axis of independent rows
            continue
        if (row_of_item := reads.row_of_each_item(name)) is not None:
            rows[name] = row_of_item
        elif name in gps and reads.in_several_cuts(name):
            return Obstacle(
                f"the likelihood of site {factors.terms[0].site!r} couples items: it joins "
                f"different rows of {name!r} in a nonlinear step"
            )

    alone = {span.first for span in spans if span.last == span.first + 1}
    smooth = tuple(smoothable(program, factors, cuts, alone))
    quadratic = () if smooth else quadratic_columns(program, factors, cuts)
    closed_form = set(quadratic)
    if not factors.tempered:  # a distribution's closed form does not hold for a power of it
        closed_form.update(column for _, _, column in smooth)

    # A residual is integrated out if each of its rows reaches one item at most, and no latent site,
    # and if quadrature can cover all the columns that this makes uncertain.
    private = [
        name
        for name, gp in gps.items()
        if gp.residual
        and name in rows
        and np.bincount(rows[name][rows[name] >= 0], minlength=1).max() <= 1
        and not _descendants(program, name, program.named("latent"))
    ]
    uncertain = {
        column
        for span in spans
        if not span.latents.isdisjoint(private)
        for column in range(span.first, span.last)
    }
    if len(uncertain - closed_form) > MOST_QUADRATURE:
        private = []

    def block(span: _BlockColumns) -> Block:
        sources = [
            source
            for name in sorted(span.latents)
            for source in _sources(program, gps, private, name)
        ]
        return _block(span, sources, reads, rows, gaussian)

    def unless_in_order(name: str) -> NDArray[np.int32] | None:
        """The row of a latent that each item reads, or None if item n simply reads row n."""
        same_length = program.sites[name].shape[0] == len(rows[name])
        return None if same_length and np.all(rows[name] == np.arange(factors.size)) else rows[name]

    blocks = tuple(map(block, spans))
    return LatentStructure(
        cuts=cuts,
        blocks=blocks,
        whole=blocks[0] if len(spans) == 1 else block(_BlockColumns(0, width, latents)),
        rows={name: unless_in_order(name) for name in rows},
        private=tuple(sorted(private)),
        smooth=smooth,
        quadratic=quadratic,
    )


class _Reads:
    """Which rows and outputs of a latent each predictor reads.

    Args:
        program, flow: The traced model, and the flow of labels through its graph.
        cuts: The cuts, each with its first column among the predictors.
        items, width: N and D, the shape of the predictors.
    """

    def __init__(self, program: Program, flow: Flow, cuts: Cuts, items: int, width: int) -> None:
        self.program, self.flow, self.cuts, self.shape = program, flow, cuts, (items, width)

    def labels(self, name: str, axis: int = 0) -> LabelRanges:
        """For each predictor [N, D], the range of indices that it reads along a latent's `axis`."""
        by_variable = indices_read(self.program, self.flow, name, axis)
        ranges = LabelRanges.of(np.full(self.shape, -1))
        for cut, first in self.cuts:
            if cut.variable in by_variable:
                columns = np.s_[:, first : first + cut.width]
                so_far = LabelRanges(ranges.low[columns], ranges.high[columns])
                merged = cut.labels(by_variable[cut.variable]).union(so_far)
                ranges.low[columns], ranges.high[columns] = merged
        return ranges

    def row_of_each_item(self, name: str) -> NDArray[np.int32] | None:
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
        rows_read = indices_read(self.program, self.flow, parent)[site.value]
        return rows_read.match_positions(site.shape, axis=0)


class _BlockColumns(NamedTuple):
    """A block's columns, from `first` up to but not including `last`, and its latents."""

    first: int
    last: int
    latents: set[str]


def _columns(program: Program, proof: Proof, latents: set[str]) -> tuple[Cuts, list[_BlockColumns]]:
    """Give each cut its columns among the predictors, block by block."""
    # A slot is a list of cuts that can take the same columns.
    slots: list[list[Cut]] = []
    for cut in proof.cuts:
        for slot in slots:
            if all(_can_share(cut, other) for other in slot):
                slot.append(cut)
                break
        else:
            slots.append([cut])
    slot_latents = [program.sources(*(cut.variable for cut in slot)) & latents for slot in slots]

    # A family is the latents of one block: those that meet in a value, and those that they read.
    # Families that overlap are merged.
    families: list[set[str]] = []
    for names in (*slot_latents, *proof.meetings):
        family = program.lineage(*names) & latents
        related = [other for other in families if other & family]
        families = [other for other in families if not other & family] + [family.union(*related)]
    families.sort(key=min)
    families[0] |= latents.difference(*families)  # a GP that nothing reads keeps its prior

    cuts, spans, column = [], [], 0
    for family in families:
        first = column
        for slot, names in zip(slots, slot_latents, strict=True):
            if names <= family:
                cuts += [(cut, column) for cut in slot]
                column += slot[0].width
        spans.append(_BlockColumns(first, column, family))
    return tuple(cuts), spans


def _can_share(one: Cut, other: Cut) -> bool:
    """Whether two cuts can take the same columns: they are equally wide, and no item reads both."""
    if one.take is None or other.take is None or one.width != other.width:
        return False
    return not np.any((one.take[:, 0] >= 0) & (other.take[:, 0] >= 0))


def _sources(
    program: Program, gps: Mapping[str, GPShape], private: Collection[str], name: str
) -> Iterator[NoiseSource]:
    """The standard normal noise behind the latent `name`. A `private` residual is no source."""
    if name not in gps:
        yield NoiseSource(name, name, program.sites[name].shape)
        return
    yield NoiseSource(f"{name}_weights", name, gps[name].weights)
    if gps[name].residual and name not in private:
        yield NoiseSource(f"{name}_residual", name, gps[name].values)


def _descendants(program: Program, name: str, among: Collection[str]) -> list[str]:
    """The sites `among` some that depend on `name`, and that an observation depends on."""
    relevant = program.lineage(*program.named("observed"))
    return [
        other
        for other in among
        if other != name and other in relevant and name in program.lineage(other)
    ]


def _block(
    span: _BlockColumns,
    sources: list[NoiseSource],
    reads: _Reads,
    rows: Mapping[str, NDArray[np.int32]],
    gaussian: Collection[str],
) -> Block:
    """Name a block, and sort its sources into the shared, the grouped and the dense.

    `rows` has the row [N] that each item reads, for each latent of which no item reads two.
    """
    program = reads.program
    variables = [cut.variable for cut, first in reads.cuts if span.first <= first < span.last]
    name = "+".join(sorted(span.latents))
    if len(span.latents) == 1 and variables != [program.sites[name].value]:
        name = f"{name}[...]"

    weights = [source for source in sources if source.is_weights]
    candidates = [source for source in sources if source not in weights and source.latent in rows]
    groupings = (_groups(lead, candidates, reads, rows, gaussian) for lead in candidates)
    grouped, group = max(groupings, key=lambda grouping: _size(grouping[0]), default=([], None))
    if _size(grouped) < FEWEST_GROUPED:
        grouped, group = [], None

    # A shared basis and groups exclude each other, and the larger of them gains more.
    for source in weights:
        if not (source.size > _size(grouped) and len(source.shape) == 2 and source.latent in rows):
            continue
        if (column := reads.column_of_first_output(source.latent)) is not None:
            dense = tuple(other for other in sources if other != source)
            return Block(name, span.first, span.last, source, column - span.first, dense, (), None)
    dense = tuple(source for source in sources if source not in grouped)
    return Block(name, span.first, span.last, None, 0, dense, tuple(grouped), group)


def _size(sources: list[NoiseSource]) -> int:
    return sum(source.size for source in sources)


def _groups(
    lead: NoiseSource,
    candidates: list[NoiseSource],
    reads: _Reads,
    rows: Mapping[str, NDArray[np.int32]],
    gaussian: Collection[str],
) -> tuple[list[NoiseSource], NDArray[np.int32]]:
    """The sources that can be eliminated together with `lead`, and each item's group [N].

    They must have as many rows as `lead`, and an item must read the same row of them all.
    """
    members, group = list[NoiseSource](), np.full_like(rows[lead.latent], -1)
    for source in (lead, *(other for other in candidates if other != lead)):
        row = rows[source.latent]
        room = _MOST_IN_A_GROUP * lead.shape[0] - _size(members)
        agrees = np.all((row == group) | (row < 0) | (group < 0))
        if source.shape[0] == lead.shape[0] and source.size <= room and agrees:
            members, group = [*members, source], np.maximum(group, row)
    # A source's row may be the mean of another site's. Its noise then leaks out of the group,
    # unless that site is a member too and reads it row by row.
    while leaks := [
        source
        for source in members
        for child in _descendants(reads.program, source.latent, gaussian)
        if child not in [member.latent for member in members]
        or not reads.row_by_row(source.latent, child)
    ]:
        members = [source for source in members if source not in leaks]
    return members, np.maximum(group, 0)
