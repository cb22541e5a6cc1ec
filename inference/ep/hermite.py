"""Sparing adaptive quadrature in large problems.

With thousands of items most cavities are narrow, and a few Gauss-Hermite nodes then do as well as
the adaptive rule at a tenth of its cost. EP tries them first, and keeps the result only if both
rules agree at its cavities.
"""

import numpy as np

from ambigp.inference.method import Result
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.trace.likelihood import hermite_error
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Moments

FEWEST_ITEMS = 4000
_MOST_ERROR, _MOST_MEAN_ERROR = 1e-4, 1e-6  # of the items' log masses, by fixed nodes


def is_worth_trying(problem: Problem) -> bool:
    """Whether there are many items, each with one predictor that needs quadrature."""
    structure = problem.structure
    assert structure is not None
    numerical = structure.numerical(structure.blocks, tempered=problem.factors.tempered)
    return problem.items >= FEWEST_ITEMS and len(numerical) == structure.whole.width == 1


def is_accurate(problem: Problem, result: Result) -> bool:
    """Whether both rules give the same log masses, at the cavities of a result's heaviest part."""
    _, part = max(result.parts, key=lambda pair: pair[0])
    beliefs = {k: Moments(m[:, None], v[:, None]) for k, (m, v) in part.cavities.items()}
    error = np.asarray(_error(problem, part.fixed, beliefs))[: problem.items]
    return bool(error.max() < _MOST_ERROR and error.mean() < _MOST_MEAN_ERROR)


_error = jit(hermite_error)
