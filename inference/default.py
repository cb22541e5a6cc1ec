"""The Gaussian approximation that SVI and MCMC start from."""

from ambigp.inference.ep.method import EP, obstacle
from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.method import Method, Result
from ambigp.inference.trace.problem import Problem


def default_method(problem: Problem) -> Method:
    """EP if it can fit the problem, else Laplace's method."""
    return EP() if obstacle(problem) is None else Laplace()


def approximate(problem: Problem, *, required: bool) -> Result | None:
    """The default method's result; unless it is `required`, None where that method fails."""
    try:
        result = default_method(problem).run(problem, seed=0)
    except (NumericalError, MemoryError):
        if required:
            raise
        return None
    return None if result.failures and not required else result
