"""The predictors over which the likelihood can be averaged exactly.

There are two ways. A distribution may have a closed form of its own, as a probit does: it names the
parameters in `smoothable`, and `smooth` gives the distribution that results. Or the log likelihood
may be quadratic in the predictor, as a Gaussian's is in its mean.
"""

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
    """Find the predictors that are themselves a parameter which a distribution can smooth over.

    The likelihood must read such a predictor nowhere else.

    Args:
        program, factors: The traced model and its items.
        cuts: The cuts, each with its first column.
        alone: The columns that are a whole block by themselves. Only these are considered.

    Yields:
        The observed site, the parameter's name, and the column that the parameter equals.
    """
    columns = {cut.variable: first for cut, first in cuts if cut.take is None and first in alone}
    density_parts = [part for term in factors.terms for part in program.sites[term.site].parts]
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
                if sum(degree[part] > 0 for part in density_parts) == 1:
                    yield term.site, parameter, columns[variable]


@dataclass(frozen=True)
class _Placeholder:
    """Stands for an array in a distribution, to show which variable each parameter is."""

    variable: Variable


def quadratic_columns(program: Program, factors: Factors, cuts: Cuts) -> tuple[int, ...]:
    """Columns in which the log likelihood is jointly quadratic, chosen greedily from the left."""
    sites = [program.sites[term.site] for term in factors.terms]

    def is_quadratic(first_columns: set[int]) -> bool:
        """Whether it is so in the cuts that begin at these columns, with the others held still."""
        cut_degrees = {cut.variable: int(first in first_columns) for cut, first in cuts}
        degree = degrees(program.graph, cut_degrees)
        # No other part of a site, such as its mask or its weight, may depend on them at all.
        return all(
            degree[part] <= (2 if part == site.log_density else 0)
            for site in sites
            for part in site.parts
        )

    chosen: set[int] = set()
    for first in sorted({first for _, first in cuts}):
        if is_quadratic(chosen | {first}):
            chosen.add(first)
    columns = {first + i for cut, first in cuts if first in chosen for i in range(cut.width)}
    return tuple(sorted(columns))
