"""Finding the posterior's mode.

Gradients are cheap and Hessians costly, so L-BFGS does the climbing, in coordinates whitened by
the last Hessian. A fresh Hessian then confirms the mode, or whitens the next climb.
"""

import math
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.algebra.basis import Root
from ambigp.inference.laplace.objectives import Objective
from ambigp.inference.optimise.lbfgs import Point, Vector, ascend
from ambigp.inference.runtime.compilation import jit
from ambigp.models.base.checks import AnyArray

_MOST_STEPS = 150  # the most steps of L-BFGS between two Hessians
_LARGEST_RIDGE = 1e30


class LatentMode(NamedTuple):
    """The latents' mode, or a point on the way to it.

    Attributes:
        x: The flattened latents, [P].
        root: A root of the inverse curvature at x, if that is known.
        log_density: The objective's value at x.
        gap: The nats that a Newton step would still gain; infinite if the curvature is unknown, or
            is not positive definite.
    """

    x: Vector
    root: Root | None = None
    log_density: float = -np.inf
    gap: float = np.inf

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation to the mass around this point."""
        assert self.root is not None
        volume = len(self.x) * math.log(2 * math.pi) - float(self.root.log_determinant)
        return self.log_density + volume / 2


def find_mode(target: Objective, start: LatentMode, tol: float, max_rounds: int) -> LatentMode:
    """Climb to the mode, in rounds of L-BFGS that each end with a Hessian.

    Args:
        target: The log density.
        start: Where to begin. Its `root`, if it has one, whitens the first round.
        tol: The `gap` at which to stop.
        max_rounds: The most rounds.

    Returns:
        The last point. It has no `root` if the density or its curvature was not finite.
    """
    mode = start
    for _ in range(max_rounds):
        highest = _climb(target, mode, tol)
        if highest is None:
            return LatentMode(mode.x)
        x, gradient = highest.state
        ridge = 0.0  # raised until the curvature is positive definite
        root = _root(target, x, np.array(ridge))
        while not math.isfinite(root.log_determinant):
            ridge = max(1.0, 4 * ridge)
            if ridge > _LARGEST_RIDGE:
                return LatentMode(x)
            root = _root(target, x, np.array(ridge))
        whitened_step = np.asarray(_transposed_times(root, gradient))
        gap = np.inf if ridge else whitened_step @ whitened_step / 2
        mode = LatentMode(x, root, highest.value, gap)
        if mode.gap <= tol:
            break
        if ridge:  # leave a saddle, where the gradient would not
            mode = mode._replace(x=x + 1e-2 * np.random.default_rng(0).normal(size=len(x)))
    return mode


def _climb(target: Objective, start: LatentMode, tol: float) -> Point[tuple[Vector, Vector]] | None:
    """One round of L-BFGS over z, where x = start.x + start.root z.

    The point that it gives has x and the gradient in x as its state. It gives None if the density
    is not finite at the start.
    """

    def at_z(z: Vector, _: object) -> Point[tuple[Vector, Vector]] | None:
        x = start.x + (z if start.root is None else np.asarray(_times(start.root, z)))
        value, gradient = map(np.asarray, value_and_gradient(target, x))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return None
        gradient_in_z = gradient if start.root is None else _transposed_times(start.root, gradient)
        return Point(z, float(value), np.asarray(gradient_in_z), (x, gradient))

    if (highest := at_z(np.zeros_like(start.x), None)) is None:
        return None
    # In whitened coordinates, the gradient itself is Newton's step.
    first_step = 0.0 if start.root is None else 1.0
    higher = islice(ascend(at_z, highest, first_step=first_step), _MOST_STEPS)
    while highest.gradient @ highest.gradient > tol / 50:
        if (point := next(higher, None)) is None:
            break
        highest = point
    return highest


@jit
def value_and_gradient(target: Objective, x: AnyArray) -> tuple[Array, Array]:
    """The log density at x [P], and its gradient."""
    pair: tuple[Array, Array] = jax.value_and_grad(target.log_density)(x)
    return pair


@jit
def _root(target: Objective, x: AnyArray, ridge: AnyArray) -> Root:
    return target.root(jnp.asarray(x), jnp.asarray(ridge))


_times, _transposed_times = jax.jit(Root.times), jax.jit(Root.transposed_times)
