"""The Gaussian approximation that SVI and MCMC start from."""

from ambigp.inference.ep.method import EP
from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.method import Method, Result
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE


def default_method(problem: Problem) -> Method:
    """EP where it can integrate each item's likelihood by quadrature, else Laplace's method."""
    structure = problem.structure
    if structure is None or problem.obstacle is not None:
        return Laplace()
    columns = structure.numerical(structure.blocks, tempered=problem.factors.tempered)
    return EP() if len(columns) <= MOST_QUADRATURE else Laplace()


def approximate(problem: Problem, *, required: bool) -> Result | None:
    """The default method's result; unless it is `required`, None where that method fails."""
    try:
        result = default_method(problem).run(problem, seed=0)
    except (NumericalError, MemoryError):
        if required:
            raise
        return None
    return None if result.failures and not required else result
