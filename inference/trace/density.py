"""The posterior's unnormalised log density, over unconstrained sites."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from numpyro.infer.util import potential_energy

from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values, unravel
from ambigp.inference.trace.design import Design
from ambigp.inference.trace.problem import Problem


class Density(NamedTuple):
    """A problem with some hyperparameters fixed, and the designs if those determine them."""

    problem: Problem
    fixed: Values
    designs: dict[str, Design] | None

    def model(self) -> None:
        """The NumPyro model over the sites that remain."""
        self.problem.joint(self.fixed, self.designs)

    def __call__(self, free: Values) -> Array:
        """log p(observations, sites, fixed), with the Jacobian of the sites' transforms."""
        energy: Array = potential_energy(self.model, (), {}, dict(free))
        return -energy

    @property
    def start(self) -> dict[str, np.ndarray]:
        """Unconstrained starting values of the sites that remain."""
        zeros = {name: np.zeros(shape) for name, shape in self.problem.gp_sites.items()}
        return zeros | {k: v for k, v in self.problem.start.items() if k not in self.fixed}


def density(problem: Problem, fixed: Values) -> Density:
    """Hold `fixed` constant, and evaluate the designs once if that is enough for them."""
    return Density(
        problem, fixed, _designs(problem, fixed) if problem.fixes_priors(fixed) else None
    )


@jit
def values_and_slopes(target: Density, points: Any) -> tuple[Array, Array]:
    """The log density [S] and its gradient [S, P] at flattened `points` [S, P]."""
    slope = jax.value_and_grad(lambda x: target(unravel(x, target.start)))
    found: tuple[Array, Array] = lax.map(slope, points, batch_size=16)
    return found


_designs = jit(Problem.designs)
