"""A `Family` for any latent Gaussian model, all of it compiled.

It serves accelerators, very many items, and predictors that mix GPs with other effects. The mean's
coordinates are each part's whitened weights, flattened. A part's sites are [sites, D, D], and they
count all the copies of their item.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.outputs import Outputs
from ambigp.inference.approximation.assembly import Weights, assemble, stored
from ambigp.inference.approximation.target import Target, parts, target
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import jit, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import designs
from ambigp.inference.trace.likelihood import BlockMoments
from ambigp.inference.trace.problem import Problem
from ambigp.inference.variational.covariance import FIRST_PRECISION, ByPart
from ambigp.inference.variational.expectation import Expectation
from ambigp.inference.variational.on_host import sum_to_zero
from ambigp.models.gp.prior import Moments


class _Factors(NamedTuple):
    """A problem at given hyperparameters, with q's covariance.

    Attributes:
        target: The problem's linear model.
        precisions: By part, T.
        shares: By part, the share of its dimensions that are not left at the prior.
        roots: By part, of the weights' covariance.
        variances: By part, the covariances S of its sites' predictors.
        divergence: As for `Covariance`.
    """

    target: Target
    precisions: ByPart
    shares: ByPart
    roots: ByPart
    variances: ByPart
    divergence: Array


class CompiledFamily:
    """The `Family` of any latent Gaussian model, whose sites start at the unconstrained `free`."""

    def __init__(self, expectation: Expectation, free: Values) -> None:
        self.problem = expectation.problem
        self.shares = {name: np.ones(()) for name in parts(self.problem, "pooled")}
        if (first := self.at(free, rough=True)(self.first_precisions())) is None:
            return
        mean = first.resumed(None)
        slopes = first.derivatives(mean, expectation(free, first.beliefs(mean)).slopes).slopes
        for name, basis in first.factors.target.bases.items():
            if isinstance(basis, Outputs):
                coefficient = np.asarray(basis.shared.coefficient)
                if sum_to_zero(coefficient * np.reshape(slopes[name], coefficient.shape)):
                    self.shares[name] = np.array(1 - 1 / coefficient.shape[1])

    def first_precisions(self) -> ByPart:
        copies = np.asarray(self.problem.factors.copies)
        return {
            name: np.multiply.outer(
                FIRST_PRECISION * np.repeat(copies, max(part.outputs, 1)), np.eye(part.width)
            )
            for name, part in parts(self.problem, "pooled").items()
        }

    def at(self, free: Values, *, rough: bool) -> Callable[[ByPart], "CompiledCovariance | None"]:
        linear_model = _compiled_target(self.problem, free)

        def factorise(precisions: ByPart) -> CompiledCovariance | None:
            shares = dict(self.shares)
            covariance = _factorised(linear_model, precisions, shares)
            factors = _Factors(linear_model, precisions, shares, *covariance)
            return CompiledCovariance(free, factors) if jnp.isfinite(factors.divergence) else None

        return factorise


class _Derivatives(NamedTuple):
    """By part: its sites' means [sites, D] and slopes, Bᵀ slopes, and `best_precisions`."""

    centres: ByPart
    slopes: ByPart
    of_weights: ByPart
    precisions: ByPart


class CompiledCovariance:
    """A `Covariance` at the unconstrained sites `free`."""

    def __init__(self, free: Values, factors: _Factors) -> None:
        self.free, self.factors, self.divergence = free, factors, float(factors.divergence)

    def resumed(self, anchors: ByPart | None) -> ByPart:
        if anchors is None:
            return self._origin()
        shifts = {name: shift for name, (shift, _) in anchors.items()}
        of_weights = to_numpy(_transposed(self.factors.target.bases, shifts))
        return self.precondition({k: of_weights[k] - left for k, (_, left) in anchors.items()})

    def beliefs(self, mean: ByPart) -> BlockMoments:
        return _beliefs(self.factors, mean)

    def derivatives(self, mean: ByPart, slopes: BlockMoments) -> _Derivatives:
        """The blocks' slopes, passed on to the parts."""
        return to_numpy(_derivatives(self.factors, mean, slopes))

    def ascent(self, mean: ByPart, slopes: BlockMoments) -> tuple[float, ByPart]:
        of_weights = to_numpy(_derivatives(self.factors, mean, slopes).of_weights)
        divergence = sum(weights @ weights for weights in mean.values()) / 2
        return float(divergence), {name: of_weights[name] - mean[name] for name in mean}

    def precondition(self, gradient: ByPart) -> ByPart:
        return to_numpy(_times_covariance(self.factors.roots, gradient))

    def best_precisions(self, slopes: BlockMoments) -> ByPart:
        return self.derivatives(self._origin(), slopes).precisions

    def anchors(self, mean: ByPart, slopes: BlockMoments, precisions: ByPart) -> ByPart:
        """By part, the sites' shifts ν, and the gradient that the mean had left to climb."""
        centres, part_slopes, of_weights, _ = self.derivatives(mean, slopes)
        return {
            name: (np.matvec(T, centres[name]) + part_slopes[name], of_weights[name] - mean[name])
            for name, T in precisions.items()
        }

    def hyperparameter_gradient(self, mean: ByPart, slopes: BlockMoments) -> Values:
        problem, roots = self.factors.target.problem, self.factors.roots
        return to_numpy(_hyperparameter_gradient(problem, self.free, mean, roots, slopes))

    def posterior(self, mean: ByPart, values: Values) -> Gaussian:
        linear_model, roots = self.factors.target, to_numpy(self.factors.roots)
        weights = [
            Weights(part.block, mean[name], roots[name], bool(self.factors.shares[name] < 1))
            for name, part in linear_model.parts.items()
        ]
        return assemble(linear_model.problem, values, weights)

    def cavities(self, mean: ByPart, slopes: BlockMoments) -> tuple[dict[str, Moments], int]:
        cavities, improper = _cavities(self.factors, _derivatives(self.factors, mean, slopes))
        return {name: stored(cavity) for name, cavity in cavities.items()}, int(improper)

    def _origin(self) -> ByPart:
        return {name: np.zeros(basis.size) for name, basis in self.factors.target.bases.items()}


def _pooled_target(problem: Problem, free: Values) -> Target:
    values = problem.constrain(free)
    return target(problem, values, designs(problem, values), "pooled")


_compiled_target = jit(_pooled_target)


@jit
def _factorised(
    linear_model: Target, precisions: ByPart, shares: ByPart
) -> tuple[ByPart, ByPart, Array]:
    """The last three fields of `_Factors`."""
    roots, variances, divergence = dict[str, Any](), {}, jnp.zeros(())
    for name, T in precisions.items():
        basis: Any = linear_model.bases[name]
        roots[name] = root = basis.posterior(T, jnp.zeros(T.shape[:2]))[0]
        variances[name] = basis.marginals(jnp.zeros(basis.size), root).variance
        divergence += shares[name] * (root.log_determinant - jnp.vdot(T, variances[name])) / 2
    return roots, variances, divergence


def _marginals(factors: _Factors, mean: ByPart) -> dict[str, Moments]:
    bases = factors.target.bases
    return {
        name: Moments(bases[name].project(mean[name]), factors.variances[name]) for name in mean
    }


@jit
def _beliefs(factors: _Factors, mean: ByPart) -> BlockMoments:
    return factors.target.predictors(_marginals(factors, mean))


@jit
def _transposed(bases: ByPart, rows: ByPart) -> ByPart:
    """By part, Bᵀ times `rows` [sites, D]."""
    return {
        name: jax.linear_transpose(basis.project, jnp.zeros(basis.size))(rows[name])[0]
        for name, basis in bases.items()
    }


@jit
def _derivatives(factors: _Factors, mean: ByPart, slopes: BlockMoments) -> _Derivatives:
    marginals = _marginals(factors, mean)
    (of_parts,) = jax.vjp(factors.target.predictors, marginals)[1](slopes)
    precisions = {name: -2 * small.symmetric(slope.variance) for name, slope in of_parts.items()}
    for name, part in factors.target.parts.items():
        if part.outputs:
            T, S = (x[name].reshape(-1, part.outputs) for x in (precisions, factors.variances))
            pooled = jnp.sum(T * S, axis=1) / jnp.maximum(S.sum(axis=1), 1e-300)
            precisions[name] = part.repeated(pooled / factors.shares[name])[:, None, None]
    centres = {name: marginal.mean for name, marginal in marginals.items()}
    of_centres = {name: slope.mean for name, slope in of_parts.items()}
    of_weights = _transposed(factors.target.bases, of_centres)
    return _Derivatives(centres, of_centres, of_weights, precisions)


@jit
def _times_covariance(roots: ByPart, vectors: ByPart) -> ByPart:
    return {name: root.times(root.transposed_times(vectors[name])) for name, root in roots.items()}


@jit
def _hyperparameter_gradient(
    problem: Problem, free: Values, mean: ByPart, roots: ByPart, slopes: BlockMoments
) -> Values:
    """At the maximum q may be held constant, so the priors act through the predictors alone."""

    def beliefs(free: Values) -> BlockMoments:
        linear_model = _pooled_target(problem, free)
        bases = linear_model.bases
        return linear_model.predictors({k: bases[k].marginals(mean[k], roots[k]) for k in mean})

    gradient: Values = jax.vjp(beliefs, free)[1](slopes)[0]
    return gradient


@quick_jit
def _cavities(factors: _Factors, derivatives: _Derivatives) -> tuple[dict[str, Moments], Array]:
    """The blocks' cavities, and how many are improper. Those keep q's covariance."""
    cavities, improper = {}, jnp.zeros((), int)
    for name, T in factors.precisions.items():
        S = factors.variances[name]
        V = small.symmetric(small.solve(jnp.eye(S.shape[-1]) - small.product(S, T), S))
        bad = ~jnp.isfinite(small.log_determinant(S, -T))
        V, improper = jnp.where(bad[:, None, None], S, V), improper + bad.sum()
        pull = small.product(V, derivatives.slopes[name])
        cavities[name] = Moments(derivatives.centres[name] - pull, V)
    return factors.target.predictors(cavities), improper
