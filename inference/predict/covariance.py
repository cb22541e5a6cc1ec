"""How far apart a fitted GP's kernel puts two inputs."""

from typing import Any

import numpy as np
from jax import Array

from ambigp.inference.method import Result
from ambigp.inference.predict.components import components, fitted_replay
from ambigp.inference.predict.marginals import Matrix
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem

_MOST_DRAWS = 256


def squared_distances(problem: Problem, result: Result, name: str, X: Matrix, Y: Matrix) -> Matrix:
    """The prior variance [N, M] of f(x) - f(y), which is k(x, x) + k(y, y) - 2 k(x, y).

    Args:
        problem, result: The fitted model and its posterior. The kernel is taken at the posterior
            mean of its hyperparameters, or for a mixture at those of its heaviest part.
        name: The GP f.
        X, Y: The inputs x [N, D] and y [M, D].
    """
    _, part = max(result.parts, key=lambda weighted: weighted[0])
    return np.asarray(_squared_distances(problem, _central(problem, part), name, X, Y))


def _central(problem: Problem, result: Result) -> Values:
    """The sites' fixed values, and the posterior means of the others."""
    mixture = components(problem, result, _MOST_DRAWS)
    return {
        **mixture.fixed,
        **{name: np.mean(draws, axis=0) for name, draws in mixture.varying.items()},
    }


@jit
def _squared_distances(problem: Problem, values: Values, name: str, X: Any, Y: Any) -> Array:
    kernel = fitted_replay(problem, values).prior(name).kernel
    return kernel.diagonal(X)[:, None] + kernel.diagonal(Y) - 2 * kernel(X, Y)
