"""The posterior's unnormalised log density, over unconstrained sites.

This is the view of a `Problem` that needs no structure, so any model has it. A GP appears as its
standard normal weights, and as its residuals unless those are integrated out item by item.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.infer.util import potential_energy

from ambigp.arrays import Floats
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values, unravel
from ambigp.inference.trace.design import (
    Design,
    Designs,
    design,
    designs,
    predictors,
    residual_covariances,
)
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.program import Replay
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments, standard_normal


class Density(NamedTuple):
    """A problem's log posterior density, as a function of the sites that are not fixed.

    Attributes:
        problem: The model.
        fixed: The values of the hyperparameters that are held constant.
        designs: The GPs' designs if `fixed` determines them; otherwise None, and they are evaluated
            anew at each point.
    """

    problem: Problem
    fixed: Values
    designs: dict[str, Design] | None

    def model(self, *, show_gaussians: bool = False) -> None:
        """The model as a NumPyro program over as few sites as possible.

        The model's own sites are declared with flat priors, and their densities are added to the
        likelihood in one factor.

        Args:
            show_gaussians: Declare the Gaussian sites with their priors, as an elliptical sampler
                needs. A random walk is then a dense multivariate normal, which costs far more than
                its own density.
        """
        problem, shown = self.problem, self.gaussian_sites if show_gaussians else ()
        white = {name: standard_normal(name, shape) for name, shape in problem.gp_sites.items()}
        gps = dict(self.designs or {})

        def supply(name: str, replay: Replay) -> Array:
            if name in problem.gps:
                gps[name] = gps.get(name) or design(replay.prior(name))
                return gps[name].at(name, white)
            if name in self.fixed or name not in problem.start:
                value: Array = self.fixed.get(name, jnp.zeros(replay.sites[name].shape))
            elif name in shown:
                value = numpyro.sample(name, replay.gaussian(name))
            else:
                unbounded = name in problem.roles.factored
                support = dist.constraints.real if unbounded else replay.support(name)
                value = numpyro.sample(name, _Flat(support, (), replay.sites[name].shape))
            return value

        replay = Replay(problem.program, supply)
        values = {name: replay.value(name) for name in (*problem.start, *problem.gps)}
        total = problem.factors.copies @ item_log_likelihood(problem, values, gps)
        total += problem.log_other_observations(replay)
        for name in problem.roles.sampled + problem.roles.latent:
            total += 0.0 if name in shown else replay.log_density(name)
        # `numpyro.factor` fails in a program that imports ArviZ and then `numpyro.distributions`.
        numpyro.sample("ambigp_density", dist.Unit(total), obs=jnp.empty(0))

    def __call__(self, free: Values) -> Array:
        """log p(observations, sites, fixed) at the unconstrained `free`, plus the log Jacobian."""
        energy: Array = potential_energy(self.model, (), {}, dict(free))
        return -energy

    @property
    def start(self) -> dict[str, Floats]:
        """Unconstrained starting values of the sites that remain."""
        zeros = {name: np.zeros(shape) for name, shape in self.problem.gp_sites.items()}
        return zeros | {k: v for k, v in self.problem.start.items() if k not in self.fixed}

    @property
    def gaussian_sites(self) -> list[str]:
        """The GPs' standard normal sites, and the latent sites that have Gaussian priors.

        A site inside a `scan` is its own parent, and is left out.
        """
        program, names = self.problem.program, list(self.problem.gp_sites)
        for name in self.problem.roles.latent:
            prior = program.sites[name].gaussian
            if name in self.fixed or not prior:
                continue
            if name not in program.lineage(*program.sources(*prior.arrays)):
                names.append(name)
        return names


def density(problem: Problem, fixed: Values) -> Density:
    """The `Density` with `fixed` held constant, and the designs evaluated once if they can be."""
    gps = _designs(problem, fixed) if problem.fixes_priors(fixed) else None
    return Density(problem, fixed, gps)


def item_log_likelihood(
    problem: Problem,
    values: Values,
    gps: Designs,
    *,
    weighted: bool = True,
    only: str | None = None,
) -> Array:
    """Each item's log likelihood [N], with the residuals that are its own integrated out.

    Args:
        problem: The model.
        values: The values of all sites and GPs. A GP's do not include such a residual.
        gps: The GPs' designs, which hold the residuals' variances.
        weighted, only: As for `Factors.log_likelihood`.
    """
    if not (problem.structure and problem.structure.private):
        return problem.factors.log_likelihood(problem.replay(values), weighted=weighted, only=only)
    other_values = {
        name: value for name, value in values.items() if name not in problem.roles.gaussian
    }
    residuals = residual_covariances(problem, other_values, gps)
    beliefs = {
        block.name: Moments(predictors(problem, block, values), residuals[block.name])
        for block in problem.structure.blocks
    }
    return log_expected_likelihood(problem, values, beliefs, weighted=weighted, only=only)


@jit
def values_and_gradients(target: Density, points: AnyArray) -> tuple[Array, Array]:
    """The log density [S] and its gradient [S, P] at flattened `points` [S, P]."""
    value_and_gradient = jax.value_and_grad(lambda x: target(unravel(x, target.start)))
    results: tuple[Array, Array] = lax.map(value_and_gradient, points, batch_size=16)
    return results


class _Flat(dist.ImproperUniform):
    """Gives a site its support, while its density is added as a factor."""

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        value: Array = self.support.feasible_like(jnp.zeros(self.shape(sample_shape)))
        return value


_designs = jit(designs)
