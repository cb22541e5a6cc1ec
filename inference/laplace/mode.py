"""Finding the posterior's mode.

Gradients are cheap and Hessians dear, so L-BFGS does the climbing, in coordinates whitened by the
last Hessian. A fresh Hessian then confirms the mode, or whitens the next climb.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.optimize import minimize

from ambigp.inference.laplace.curvature import precision
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import ravel, unravel
from ambigp.inference.trace.density import Density

type Vector = NDArray[np.float64]


class Mode(NamedTuple):
    """A point on the way to the mode.

    Attributes:
        x: The flattened sites, [P].
        factor: The lower Cholesky factor [P, P] of the precision there, if it is known.
        log_density: There.
        gap: What a Newton step would still gain; infinite if the point is no maximum.
    """

    x: Vector
    factor: Vector | None = None
    log_density: float = -np.inf
    gap: float = np.inf


def find_mode(density: Density, start: Mode, tol: float, max_rounds: int) -> Mode:
    """Climb from `start` until `gap` is below `tol`."""
    mode = start
    for _ in range(max_rounds):
        x = _climb(density, mode, tol)
        value, gradient = _slope(density, x)
        curvature = np.asarray(_precision(density, x))
        if not (np.isfinite(value) and np.isfinite(curvature).all()):
            return Mode(x)
        factor, definite = _factorise(curvature)
        step = solve_triangular(factor, np.asarray(gradient), lower=True, check_finite=False)
        mode = Mode(x, factor, float(value), step @ step / 2 if definite else np.inf)
        if mode.gap <= tol:
            break
        if not definite:  # leave a saddle, where the gradient would not
            mode = mode._replace(x=x + 1e-2 * np.random.default_rng(0).normal(size=len(x)))
    return mode


def first_mode(density: Density, tol: float, max_rounds: int) -> Mode:
    """Where to begin: the prior's centre, or if a GP has a mean, the best of a few modes.

    A mean far from zero can saturate a robust likelihood, and so lead to a poor local mode. For
    each such GP, one more climb therefore starts where its weights cancel its mean.
    """
    starts = [density.start]
    for name, gp in (density.designs or {}).items():
        if (mean := np.asarray(gp.mean)).any():
            A = np.asarray(gp.basis.blocks).reshape(-1, gp.basis.width)[: len(mean)]
            weights = -np.linalg.solve(A.T @ A + np.eye(gp.basis.width), A.T @ mean)
            starts.append(density.start | {f"{name}_weights": weights})
    if len(starts) == 1:
        return Mode(ravel(density.start))
    modes = (find_mode(density, Mode(ravel(start)), tol, max_rounds) for start in starts)
    return max(modes, key=lambda mode: mode.log_density)


def _climb(density: Density, start: Mode, tol: float) -> Vector:
    def solve(vector: Vector, trans: str) -> Any:
        if start.factor is None:
            return vector
        return solve_triangular(start.factor, vector, trans, lower=True, check_finite=False)

    lowest = np.inf

    def loss(z: Vector) -> tuple[float, Vector]:
        nonlocal lowest
        value, gradient = map(np.asarray, _slope(density, start.x + solve(z, "T")))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return min(lowest, 1e30) + 1.0, np.zeros_like(z)
        lowest = min(lowest, -float(value))
        return -float(value), -solve(gradient, "N")

    options = {"maxiter": 150, "ftol": 1e-15, "gtol": 0.1 * np.sqrt(tol / len(start.x))}
    found = minimize(loss, np.zeros_like(start.x), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(start.x + solve(found.x, "T"))


def _factorise(curvature: Vector) -> tuple[Vector, bool]:
    """The Cholesky factor, and whether it exists without a ridge."""
    ridge = 0.0
    while True:
        try:
            shifted = curvature + ridge * np.eye(len(curvature)) if ridge else curvature
            return cholesky(shifted, lower=True, check_finite=False), ridge == 0
        except LinAlgError:
            ridge = max(1.0, 4 * ridge)


@jit
def _slope(density: Density, x: Any) -> tuple[Array, Array]:
    value, gradient = jax.value_and_grad(lambda x: density(unravel(x, density.start)))(x)
    return value, gradient


_precision = jit(precision)
