"""The log posterior of the latents at given hyperparameters, and its curvature.

In a latent Gaussian model the curvature is I + Σ_n B_nᵀ T_n B_n, where T_n is minus the Hessian of
item n's log likelihood in its predictors. A weight whose prior is not Gaussian has that prior's
curvature in place of the 1. That is `Whitened`. Any other model is `General`, and takes the whole
Hessian.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Basis, Root, inverse_root
from ambigp.inference.approximation.factored import factored_places, log_prior_factors
from ambigp.inference.optimise.lbfgs import Vector
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.density import Density
from ambigp.inference.trace.design import Design, designs, linear_model, residual_covariances
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Moments
from ambigp.models.numerics.quadrature import normal_points

_PAIRS = 32  # pairs of opposite draws, where the log likelihood is averaged
_LOG_ROUNDING = -30.0  # the log of a probability that is about as small as the rounding error of 1


class Whitened(NamedTuple):
    """A latent Gaussian model, over the standard normal weights x [P] of all its predictors.

    Attributes:
        problem: The model with its data.
        values: The hyperparameters, on their own scales.
        offset, basis: The predictors [N, D] are offset + B x.
        residuals: By block, the covariances of each item's own FITC noise, or None.
        spread: Roots [N, D, D] of covariances, or None. If it is given, each item's log likelihood
            is averaged over Gaussian noise of that covariance in its predictors.
    """

    problem: Problem
    values: Values
    offset: Array
    basis: Basis
    residuals: dict[str, Array | None]
    spread: Array | None = None

    def log_density(self, x: Array) -> Array:
        """log p(observations, x | hyperparameters)."""
        log_prior = self._log_prior(x)
        other_observations = self.problem.log_other_observations(self.problem.replay(self.values))
        by_item = self._log_likelihood(self.offset + self.basis.project(x))
        total: Array = log_prior + other_observations + self.problem.factors.copies @ by_item
        return total

    def root(self, x: Array, ridge: Array | float = 0.0) -> Root:
        """A root of (H + ridge · I)⁻¹, where H is minus the Hessian of `log_density` at x."""
        gradients, T = self._derivatives(x)
        # The prior's Hessian is diagonal, so its product with ones is that diagonal.
        prior_curvature = -jax.jvp(jax.grad(self._log_prior), (x,), (jnp.ones_like(x),))[1]
        weighted_T = self.problem.factors.copies[:, None, None] * T
        return self.basis.posterior(weighted_T, gradients, prior_curvature + ridge)[0]

    def stranded(self, x: Array) -> Array:
        """The number of items that are all but impossible at x, and yet have no gradient there.

        Rounding has made their likelihood flat, as it does to a probability that is clipped.
        """
        predictors = self.offset + self.basis.project(x)
        by_item, backwards = jax.vjp(self._log_likelihood, predictors)
        (gradients,) = backwards(jnp.ones_like(by_item))
        return jnp.sum((by_item < _LOG_ROUNDING) & jnp.all(gradients == 0, axis=1))

    def cavities(self, x: Array, root: Root) -> tuple[dict[str, Moments], Array]:
        """The Gaussian of each item's predictors given only the other items, as EP's cavity is.

        It is the marginal N(μ, S) at the mode x, less the item's own quadratic term. With g the
        gradient of that item's log likelihood,

            V = (I - S T)⁻¹ S,        m = μ - V g.

        Where the other items' terms alone are no Gaussian, S stands in for V.

        Returns:
            By block, the means [N, D] and covariances [N, D, D]; and the number of items for which
            S stood in.
        """
        (mean, S), (gradients, T) = self.basis.marginals(x, root), self._derivatives(x)
        V = small.symmetric(small.solve(jnp.eye(S.shape[-1]) - small.product(S, T), S))
        improper = ~jnp.isfinite(small.log_determinant(S, -T))
        V = jnp.where(improper[:, None, None], S, V)
        mean = self.offset + mean - small.product(V, gradients)
        by_block = {}
        for name, columns in self._columns().items():
            residual = self.residuals[name]
            by_block[name] = Moments(
                mean[:, columns], V[:, columns, columns] + (0.0 if residual is None else residual)
            )
        return by_block, improper.sum()

    def _log_prior(self, x: Array) -> Array:
        """The log density of the weights, which are independent."""
        by_weight = -(x**2 + math.log(2 * math.pi)) / 2
        if self.problem.roles.factored:
            assert self.problem.structure is not None
            block = self.problem.structure.whole
            places = factored_places(self.problem, block)
            factors = log_prior_factors(self.problem, block, self.values, x[places])
            by_weight = by_weight.at[places].set(factors)
        return by_weight.sum()

    def _columns(self) -> dict[str, slice]:
        """Each block's columns among the D predictors."""
        assert self.problem.structure is not None
        return {
            block.name: slice(block.first, block.last) for block in self.problem.structure.blocks
        }

    def _log_likelihood(self, predictors: Array) -> Array:
        """Each item's log likelihood [N] at `predictors` [N, D]; 0 for rows of no weight."""
        if (spread := self.spread) is not None:
            exact, half = self._replace(spread=None), normal_points(spread.shape[-1])[:_PAIRS]
            at_draw = jax.checkpoint(lambda z: exact._log_likelihood(predictors + spread @ z))
            return jnp.mean(lax.map(at_draw, np.concatenate([half, -half])), axis=0)
        beliefs = {
            k: Moments(predictors[:, columns], self.residuals[k])
            for k, columns in self._columns().items()
        }
        by_item = log_expected_likelihood(self.problem, self.values, beliefs)
        return jnp.where(self.problem.factors.copies > 0, by_item, 0.0)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        """The gradient [N, D] of each item's log likelihood in its predictors, and T [N, D, D].

        Items are independent, so D Hessian-vector products give all N Hessians.
        """
        predictors = self.offset + self.basis.project(x)
        gradients, hessian_times = jax.linearize(
            jax.grad(lambda p: self._log_likelihood(p).sum()), predictors
        )
        unit_vectors = jnp.broadcast_to(
            jnp.eye(predictors.shape[1]), (*predictors.shape, predictors.shape[1])
        )
        return gradients, -jax.vmap(hessian_times, 1, 1)(unit_vectors)


class General(NamedTuple):
    """Any model, over its unconstrained latent sites, flattened into x [P]."""

    density: Density

    @property
    def values(self) -> Values:
        """The hyperparameters, on their own scales."""
        return self.density.fixed

    def log_density(self, x: Array) -> Array:
        """log p(observations, x | hyperparameters)."""
        joint = self.density(unravel(x, self.density.start))
        return joint - self.density.problem.log_hyperprior(self.values)

    def root(self, x: Array, ridge: Array | float = 0.0) -> Root:
        """A root of (H + ridge · I)⁻¹, where H is minus the Hessian of `log_density` at x."""
        _, hessian_times = jax.linearize(jax.grad(self.log_density), x)
        rows = lax.map(
            lambda i: hessian_times(jax.nn.one_hot(i, len(x))), jnp.arange(len(x)), batch_size=32
        )
        return inverse_root(ridge * jnp.eye(len(x)) - (rows + rows.T) / 2)


type Objective = Whitened | General


def objective(problem: Problem, free: Values) -> Objective:
    """The objective at unconstrained hyperparameters: `Whitened` if the model allows it."""
    values = problem.constrain(free)
    if problem.structure is None or problem.obstacle is not None:
        gps = designs(problem, values) if problem.fixes_priors(values) else None
        return General(Density(problem, values, gps))
    gps = designs(problem, values)
    offset, basis = linear_model(problem, problem.structure.whole, values, gps)
    return Whitened(problem, values, offset, basis, residual_covariances(problem, values, gps))


def flattened(target: Objective, sites: Values) -> Vector:
    """The point x [P] that has the GPs' weights in `sites`, and everything else at its start."""
    if isinstance(target, General):
        return ravel(target.density.start | dict(sites))
    assert target.problem.structure is not None
    sources = target.problem.structure.whole.sources  # weights are never among the grouped ones
    return np.concatenate([np.ravel(sites.get(s.site, np.zeros(s.size))) for s in sources])


def cancelling_weights(gp: Design) -> Vector:
    """The weights that bring a GP nearest to zero against its mean, by ridge regression."""
    A = np.asarray(gp.blocks).reshape(-1, gp.blocks.shape[-1])[: len(gp.mean)]
    return np.asarray(-np.linalg.solve(A.T @ A + np.eye(A.shape[1]), A.T @ np.asarray(gp.mean)))
