"""The predictors over which the likelihood can be averaged exactly."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ambigp.inference.trace.degrees import degrees
from ambigp.inference.trace.factors import Factors
from ambigp.inference.trace.graph import Variable
from ambigp.inference.trace.program import Program
from ambigp.inference.trace.structure import Cuts


def smoothable(
    program: Program, factors: Factors, cuts: Cuts, alone: Collection[int]
) -> Iterator[tuple[str, str, int]]:
    """Triples of a site, a parameter that it can smooth over, and the column which that equals.

    The column must be `alone` in its block, and the likelihood must read it nowhere else.
    """
    columns = {cut.variable: first for cut, first in cuts if cut.take is None and first in alone}
    parts = [each for term in factors.terms for each in program.sites[term.site].parts]
    held_constant = dict.fromkeys((cut.variable for cut, _ in cuts), 0)
    for term in factors.terms:
        site = program.sites[term.site]
        if site.description is None or site.batch_shape != (len(factors.copies),):
            continue
        distribution = site.description.filled(_Placeholder)
        for parameter in distribution.smoothable:
            variable = getattr(vars(distribution)[parameter], "variable", None)
            if variable in columns:
                degree = degrees(program.graph, held_constant | {variable: 1})
                if sum(degree[each] > 0 for each in parts) == 1:
                    yield term.site, parameter, columns[variable]


@dataclass(frozen=True)
class _Placeholder:
    variable: Variable


def quadratic_columns(program: Program, factors: Factors, cuts: Cuts) -> tuple[int, ...]:
    """As many columns as can be found in which the log likelihood is jointly quadratic."""
    sites = [program.sites[term.site] for term in factors.terms]
    chosen: set[int] = set()
    for first in sorted({first for _, first in cuts}):
        degree = degrees(program.graph, {c.variable: at in chosen | {first} for c, at in cuts})
        if all(degree[each] <= 2 * (each == s.log_density) for s in sites for each in s.parts):
            chosen.add(first)
    return tuple(sorted({at + i for cut, at in cuts if at in chosen for i in range(cut.width)}))
