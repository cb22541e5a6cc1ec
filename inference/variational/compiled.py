"""A `Family` for any latent Gaussian model, all of it compiled.

It serves accelerators, very many items, and predictors that mix GPs with other effects. The mean's
coordinates are each part's whitened weights, flattened. A part's precisions T are [rows, D, D],
with a row for each item, or for each output of each item. They count all the copies of their item.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.outputs import Outputs
from ambigp.inference.approximation.assembly import Weights, assemble, cavity_for_result
from ambigp.inference.approximation.target import Target, parts, target
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import jit, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import designs
from ambigp.inference.trace.likelihood import BlockMoments
from ambigp.inference.trace.problem import Problem
from ambigp.inference.variational.covariance import FIRST_PRECISION, ByPart, sum_to_zero
from ambigp.inference.variational.expectation import Expectation
from ambigp.models.gp.prior import Moments


class _Factors(NamedTuple):
    """A problem at given hyperparameters, with q's covariance.

    Attributes:
        target: The problem's linear model.
        precisions: By part, the items' precisions T.
        shares: By part, the share of its dimensions that are not left at the prior.
        roots: By part, a root of the weights' covariance.
        variances: By part, the covariances S of its rows' predictors.
        divergence: The terms of KL(q ‖ prior) that do not depend on the mean.
    """

    target: Target
    precisions: ByPart
    shares: ByPart
    roots: ByPart
    variances: ByPart
    divergence: Array


class CompiledFamily:
    """The `Family` of any latent Gaussian model, whose sites start at the unconstrained `free`.

    Attributes:
        shares: By part, the share of its dimensions that the likelihood informs. That is
            (K - 1) / K for the logits of a softmax, which are known by their gradients, and else 1.
    """

    def __init__(self, expectation: Expectation, free: Values) -> None:
        self.problem = expectation.problem
        self.shares = {name: np.ones(()) for name in parts(self.problem, "pooled")}
        if (first := self.factoriser(free, rough=True)(self.first_precisions())) is None:
            return
        mean = first.restored_mean(None)
        expected = expectation(free, first.beliefs(mean))
        gradients = first.derivatives(mean, expected.belief_gradients).row_gradients
        for name, basis in first.factors.target.bases.items():
            if isinstance(basis, Outputs):
                coefficient = np.asarray(basis.shared.coefficient)
                if sum_to_zero(coefficient * np.reshape(gradients[name], coefficient.shape)):
                    self.shares[name] = np.array(1 - 1 / coefficient.shape[1])

    def first_precisions(self) -> ByPart:
        copies = np.asarray(self.problem.factors.copies)
        return {
            name: np.multiply.outer(
                FIRST_PRECISION * np.repeat(copies, max(part.outputs, 1)), np.eye(part.width)
            )
            for name, part in parts(self.problem, "pooled").items()
        }

    def factoriser(
        self, free: Values, *, rough: bool
    ) -> Callable[[ByPart], "CompiledCovariance | None"]:
        linear_model = _compiled_target(self.problem, free)

        def factorise(precisions: ByPart) -> CompiledCovariance | None:
            shares = dict(self.shares)
            covariance = _factorised(linear_model, precisions, shares)
            factors = _Factors(linear_model, precisions, shares, *covariance)
            return CompiledCovariance(free, factors) if jnp.isfinite(factors.divergence) else None

        return factorise

    def from_guess(self, free: Values, guess: Gaussian) -> None:
        return None


class _Derivatives(NamedTuple):
    """The expected log likelihood's gradients, passed from the blocks to each part.

    Attributes:
        row_means: The means B m [rows, D].
        row_gradients: The gradient g [rows, D] in those means.
        weight_gradients: Bᵀ g, the gradient in the weights.
        precisions: The T that would maximise the bound.
    """

    row_means: ByPart
    row_gradients: ByPart
    weight_gradients: ByPart
    precisions: ByPart


class CompiledCovariance:
    """A `Covariance` at the unconstrained sites `free`."""

    def __init__(self, free: Values, factors: _Factors) -> None:
        self.free, self.factors, self.divergence = free, factors, float(factors.divergence)

    def restored_mean(self, portable: ByPart | None) -> ByPart:
        if portable is None:
            return self._zero_mean()
        shifts = {name: shift for name, (shift, _) in portable.items()}
        projected = to_numpy(_transposed(self.factors.target.bases, shifts))
        return self.precondition(
            {k: projected[k] - remaining for k, (_, remaining) in portable.items()}
        )

    def beliefs(self, mean: ByPart) -> BlockMoments:
        return _beliefs(self.factors, mean)

    def derivatives(self, mean: ByPart, gradients: BlockMoments) -> _Derivatives:
        """The blocks' gradients, passed on to the parts."""
        return to_numpy(_derivatives(self.factors, mean, gradients))

    def divergence_and_gradient(
        self, mean: ByPart, gradients: BlockMoments
    ) -> tuple[float, ByPart]:
        weight_gradients = to_numpy(_derivatives(self.factors, mean, gradients).weight_gradients)
        divergence = sum(weights @ weights for weights in mean.values()) / 2
        return float(divergence), {name: weight_gradients[name] - mean[name] for name in mean}

    def precondition(self, gradient: ByPart) -> ByPart:
        return to_numpy(_times_covariance(self.factors.roots, gradient))

    def best_precisions(self, gradients: BlockMoments) -> ByPart:
        return self.derivatives(self._zero_mean(), gradients).precisions

    def portable_mean(self, mean: ByPart, gradients: BlockMoments, precisions: ByPart) -> ByPart:
        """By part, the rows' shifts ν = T B m + g, and the bound's remaining gradient in m."""
        row_means, row_gradients, weight_gradients, _ = self.derivatives(mean, gradients)
        return {
            name: (
                np.matvec(T, row_means[name]) + row_gradients[name],
                weight_gradients[name] - mean[name],
            )
            for name, T in precisions.items()
        }

    def hyperparameter_gradient(self, mean: ByPart, gradients: BlockMoments) -> Values:
        problem, roots = self.factors.target.problem, self.factors.roots
        return to_numpy(_hyperparameter_gradient(problem, self.free, mean, roots, gradients))

    def posterior(self, mean: ByPart, values: Values) -> Gaussian:
        linear_model, roots = self.factors.target, to_numpy(self.factors.roots)
        weights = [
            Weights(part.block, mean[name], roots[name], bool(self.factors.shares[name] < 1))
            for name, part in linear_model.parts.items()
        ]
        return assemble(linear_model.problem, values, weights)

    def cavities(self, mean: ByPart, gradients: BlockMoments) -> tuple[dict[str, Moments], int]:
        cavities, improper = _cavities(self.factors, _derivatives(self.factors, mean, gradients))
        return {name: cavity_for_result(cavity) for name, cavity in cavities.items()}, int(improper)

    def _zero_mean(self) -> ByPart:
        return {name: np.zeros(basis.size) for name, basis in self.factors.target.bases.items()}


def _pooled_target(problem: Problem, free: Values) -> Target:
    values = problem.constrain(free)
    return target(problem, values, designs(problem, values), "pooled")


_compiled_target = jit(_pooled_target)


@jit
def _factorised(
    linear_model: Target, precisions: ByPart, shares: ByPart
) -> tuple[ByPart, ByPart, Array]:
    """The `roots`, the `variances` and the `divergence` of `_Factors`."""
    roots, variances, divergence = {}, {}, jnp.zeros(())
    for name, T in precisions.items():
        basis: Any = linear_model.bases[name]  # `Basis` and `Outputs` each take their own root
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
    """By part, Bᵀ times `rows` [rows, D]."""
    return {
        name: jax.linear_transpose(basis.project, jnp.zeros(basis.size))(rows[name])[0]
        for name, basis in bases.items()
    }


@jit
def _derivatives(factors: _Factors, mean: ByPart, gradients: BlockMoments) -> _Derivatives:
    marginals = _marginals(factors, mean)
    (part_gradients,) = jax.vjp(factors.target.predictors, marginals)[1](gradients)
    precisions = {
        name: -2 * small.symmetric(gradient.variance) for name, gradient in part_gradients.items()
    }
    for name, part in factors.target.parts.items():
        if part.outputs:  # the outputs pool their T, in a way that keeps Σ tr(T S) as it is
            T, S = (x[name].reshape(-1, part.outputs) for x in (precisions, factors.variances))
            pooled = jnp.sum(T * S, axis=1) / jnp.maximum(S.sum(axis=1), 1e-300)
            precisions[name] = part.repeated(pooled / factors.shares[name])[:, None, None]
    row_means = {name: marginal.mean for name, marginal in marginals.items()}
    row_gradients = {name: gradient.mean for name, gradient in part_gradients.items()}
    weight_gradients = _transposed(factors.target.bases, row_gradients)
    return _Derivatives(row_means, row_gradients, weight_gradients, precisions)


@jit
def _times_covariance(roots: ByPart, vectors: ByPart) -> ByPart:
    return {name: root.times(root.transposed_times(vectors[name])) for name, root in roots.items()}


@jit
def _hyperparameter_gradient(
    problem: Problem, free: Values, mean: ByPart, roots: ByPart, gradients: BlockMoments
) -> Values:
    """At the maximum q may be held constant, so the priors act through the predictors alone."""

    def beliefs(free: Values) -> BlockMoments:
        linear_model = _pooled_target(problem, free)
        bases = linear_model.bases
        return linear_model.predictors({k: bases[k].marginals(mean[k], roots[k]) for k in mean})

    gradient: Values = jax.vjp(beliefs, free)[1](gradients)[0]
    return gradient


@quick_jit
def _cavities(factors: _Factors, derivatives: _Derivatives) -> tuple[dict[str, Moments], Array]:
    """The blocks' cavities, and how many are improper. Those keep q's covariance."""
    cavities, improper = {}, jnp.zeros((), int)
    for name, T in factors.precisions.items():
        S = factors.variances[name]
        V = small.symmetric(small.solve(jnp.eye(S.shape[-1]) - small.product(S, T), S))
        is_improper = ~jnp.isfinite(small.log_determinant(S, -T))
        V, improper = jnp.where(is_improper[:, None, None], S, V), improper + is_improper.sum()
        pull = small.product(V, derivatives.row_gradients[name])
        cavities[name] = Moments(derivatives.row_means[name] - pull, V)
    return factors.target.predictors(cavities), improper
