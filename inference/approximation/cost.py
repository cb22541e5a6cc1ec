"""Rough counts of a problem's arithmetic, which set how many evaluations it can afford.

They are counts and not timings, so that a fit does not depend on the machine or its load.
"""

import math

from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE

_FEWEST_FITS, _MOST_FITS = 32, 1024
_WORK_OF_FITS = 1.5e10  # the multiplications that all the fits may take together
_BYTES_OF_FITS = 2**28  # the memory that their posteriors may take together
_WORK_OF_A_NODE = 100  # one evaluation of an item's likelihood, counted in multiplications
_GRADIENTS_FOR_A_LATENT = 30  # what Laplace's Hessians cost, in a model that has no structure


def dense_weights(problem: Problem) -> int:
    """The number of latent values that share one dense covariance."""
    if problem.structure is None or problem.obstacle is not None:
        return _num_latent_values(problem)
    block = problem.structure.whole
    return sum(source.size for source in block.sources if source not in block.grouped)


def posterior_bytes(problem: Problem) -> float:
    """The memory that one Gaussian posterior takes, with its cavities."""
    rows = _num_latent_values(problem)
    return 8.0 * (rows * (dense_weights(problem) + 1) + 2 * problem.factors.size)


def affordable_fits(problem: Problem) -> int:
    """At how many values of the hyperparameters the latents may be fitted and kept."""
    structure = problem.structure
    if structure is None or problem.obstacle is not None:
        work = max(_GRADIENTS_FOR_A_LATENT * dense_weights(problem) * gradient_work(problem), 1.0)
    else:
        num_nodes = 64 ** min(len(structure.numerical(structure.blocks)), MOST_QUADRATURE)
        per_item = dense_weights(problem) ** 2 + _WORK_OF_A_NODE * num_nodes
        work = float(max(problem.factors.size, 1) * per_item)
    fits = min(_WORK_OF_FITS / work, _BYTES_OF_FITS / max(posterior_bytes(problem), 1.0))
    return int(min(max(fits, _FEWEST_FITS), _MOST_FITS))


def gradient_work(problem: Problem) -> float:
    """The arithmetic in one evaluation of the joint density, as a sampler makes it.

    It counts the elements of every array that the sites depend on, and each GP's product with its
    basis. A basis that depends on sampled hyperparameters has to be rebuilt, which counts for more.
    """
    graph = problem.program.graph
    needed = {variable for site in problem.program.sites.values() for variable in site.parts}
    for equation in reversed(graph.equations):
        if not needed.isdisjoint(equation.outputs):
            needed.update(equation.inputs)
    work = float(sum(math.prod(graph.shapes[variable]) for variable in needed))
    for name, gp in problem.gps.items():
        basis = gp.values[0] * math.prod(gp.weights)  # the work of multiplying by it
        is_fixed = problem.program.parents(name).isdisjoint(problem.roles.sampled)
        work += basis if is_fixed else basis * (10 + gp.weights[0] / 10)
    return work


def _num_latent_values(problem: Problem) -> int:
    """The number of elements of the latent sites, and of the sites behind the GPs."""
    outside_gps = sum(problem.program.sites[name].size for name in problem.roles.latent)
    return outside_gps + sum(map(math.prod, problem.gp_sites.values()))
