"""The default method, whose Gaussian approximation SVI and MCMC also start from."""

from ambigp.inference.approximation.target import parts
from ambigp.inference.ep.method import EP
from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.method import Result
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE
from ambigp.inference.variational.method import Variational


def default_method(problem: Problem) -> EP | Laplace | Variational:
    """The method that `fit` tries first, if the user names none.

    It is EP for a latent Gaussian model with at most two predictors that need quadrature. It is
    `Variational` for a likelihood that couples items, such as a chain's, and for a GP with many
    outputs. Anything else gets Laplace's method.
    """
    structure = problem.structure
    if problem.coupled:
        return Variational()
    if structure is None or problem.obstacle is not None:
        return Laplace()
    by_quadrature = structure.numerical(structure.blocks, tempered=problem.factors.tempered)
    if len(by_quadrature) <= MOST_QUADRATURE:
        return EP()
    has_separate_outputs = any(part.outputs for part in parts(problem, "pooled").values())
    return Variational() if has_separate_outputs else Laplace()


def why_not_ep(problem: Problem) -> str | None:
    """Why `default_method` is not EP, or None if it is."""
    if isinstance(default_method(problem), EP):
        return None
    if problem.structure is None or problem.obstacle is not None:
        return f"EP cannot fit this model, as {problem.obstacle}"
    return f"EP is slow and inexact with {problem.structure.whole.width} predictors for each item"


def approximate(problem: Problem, *, required: bool) -> Result | None:
    """The default method's Gaussian, with the hyperparameters at their mode.

    If that fails or does not converge, the result is None. If it is `required`, an error is passed
    on instead, and a result that did not converge is returned.
    """
    try:
        result = default_method(problem).replace(hyperparameters="mode").run(problem, seed=0)
    except (NumericalError, MemoryError):
        if required:
            raise
        return None
    return None if result.failures and not required else result
