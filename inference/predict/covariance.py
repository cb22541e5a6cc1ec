"""How far apart a fitted GP's kernel puts two inputs."""

from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from ambigp.inference.method import Result
from ambigp.inference.predict.components import components, fitted_replay
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem

type Matrix = NDArray[np.float64]

_MOST_DRAWS = 256


def squared_distances(problem: Problem, result: Result, name: str, X: Matrix, Y: Matrix) -> Matrix:
    """The prior variance of f(x) - f(y) [N, M], for rows of `X` [N, D] and `Y` [M, D]."""
    _, part = max(result.parts, key=lambda weighted: weighted[0])
    return np.asarray(_squared_distances(problem, _central(problem, part), name, X, Y))


def _central(problem: Problem, result: Result) -> Values:
    mixture = components(problem, result, _MOST_DRAWS)
    return {**mixture.fixed, **{k: np.mean(x, axis=0) for k, x in mixture.varying.items()}}


@jit
def _squared_distances(problem: Problem, values: Values, name: str, X: Any, Y: Any) -> Array:
    kernel = fitted_replay(problem, values).prior(name).kernel
    return kernel.diagonal(X)[:, None] + kernel.diagonal(Y) - 2 * kernel(X, Y)
