"""One parallel sweep of EP (Minka, 2001), and the evidence that comes with it.

In each block, item n's likelihood is approximated by a site exp(νᵀx - xᵀ T x / 2) on x = B_n w.
T may be indefinite. From the marginal N(μ, S) of x, a sweep computes for every item at once

    V = (I - S T)⁻¹ S         m = (I - S T)⁻¹ (μ - S ν)                  1. the cavity
    Z = E[likelihood] under N(offset + m, V + residual)                  2. the tilted mass
    α = ∂ log Z / ∂m          β = α αᵀ - 2 ∂ log Z / ∂V                  3. its moments
    T' = (I - β V)⁻¹ β        ν' = (I - β V)⁻¹ (α + β m)                 4. the matching site

Fractional EP splits each likelihood into 1 / p equal powers, each with a copy of the site. Only one
copy leaves the cavity, which therefore stays proper when T is negative (Jylänki, Vanhatalo and
Vehtari, 2011). An item's weight multiplies its copies.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Basis, Root
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import designs, linear_model, residual_covariances
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Moments

type Sites = Any
"""[rows, N]: for each block in turn, the D² entries of T and the D of ν."""


class Predictors(NamedTuple):
    """A block's predictors: `offset` [N, D] + B w, plus noise of covariance `residual` or none."""

    offset: Array
    basis: Basis
    residual: Array | None

    def moments(self, of_weights: Moments) -> Moments:
        """The predictors' moments, from those of B w."""
        extra = 0.0 if self.residual is None else self.residual
        return Moments(self.offset + of_weights.mean, of_weights.variance + extra)


class Target(NamedTuple):
    """A problem at given hyperparameters, as EP sees it. `power` is the fraction p."""

    problem: Problem
    values: Values
    blocks: dict[str, Predictors]
    power: float

    @property
    def copies(self) -> Array:
        return jnp.divide(self.problem.factors.copies, self.power)

    def log_masses(self, cavities: dict[str, Moments]) -> Array:
        """log Z [N], given the cavities of the predictors; 0 for rows that count for nothing."""
        each = log_expected_likelihood(self.problem, self.values, cavities, power=self.power)
        return jnp.where(self.copies > 0, each, 0.0)


def target(problem: Problem, free: Values, power: float) -> Target:
    """The problem at unconstrained hyperparameters."""
    assert problem.structure is not None
    values = problem.constrain(free)
    gps = designs(problem, values)
    residuals = residual_covariances(problem, values, gps)
    blocks = {
        block.name: Predictors(*linear_model(problem, block, values, gps), residuals[block.name])
        for block in problem.structure.blocks
    }
    return Target(problem, values, blocks, power)


def flat_sites(problem: Problem) -> Sites:
    """Sites that say nothing."""
    assert problem.structure is not None
    rows = sum(block.width * (block.width + 1) for block in problem.structure.blocks)
    return np.zeros((rows, problem.factors.size))


def unpacked(problem: Problem, sites: Sites) -> dict[str, tuple[Array, Array]]:
    """Each block's T [N, D, D] and ν [N, D]."""
    assert problem.structure is not None
    found, first = {}, 0
    for block in problem.structure.blocks:
        middle, last = first + block.width**2, first + block.width * (block.width + 1)
        T = sites[first:middle].T.reshape(-1, block.width, block.width)
        found[block.name], first = (T, sites[middle:last].T), last
    return found


class Belief(NamedTuple):
    """The Gaussian that one block's sites imply.

    Attributes:
        mean, root: Of the weights w.
        marginal: Of each x.
        cavity: Of each x without one copy of its own site.
        log_normaliser: This block's share of the log evidence.
    """

    mean: Array
    root: Root
    marginal: Moments
    cavity: Moments
    log_normaliser: Array


class Sweep(NamedTuple):
    """The state at given sites.

    Attributes:
        beliefs: For each block.
        step: What an undamped update would add to the sites.
        residual: `step`, in units of its effect on the posterior.
        log_evidence: EP's estimate; not finite if the posterior or any cavity is improper.
    """

    beliefs: dict[str, Belief]
    step: Sites
    residual: Sites
    log_evidence: Array


def without_site(marginal: Moments, T: Array, nu: Array) -> tuple[Moments, Array]:
    """The cavity, and log |I - S T| [N], which is NaN where that cavity is improper."""
    mu, S = marginal
    share = jnp.eye(T.shape[-1]) - small.product(S, T)
    mean, variance = small.solve(share, mu - small.product(S, nu)), small.solve(share, S)
    return Moments(mean, small.symmetric(variance)), small.log_determinant(S, -T)


def belief(basis: Basis, T: Array, nu: Array, copies: Array) -> Belief:
    """Combine the prior with the sites, in two products of N × weights × weights."""
    root, shift = basis.posterior(copies[:, None, None] * T, copies[:, None] * nu)
    whitened = root.transposed_times(shift)
    marginal = basis.marginals(mean := root.times(whitened), root)
    cavity, log_share = without_site(marginal, T, nu)
    slope = nu - small.product(T, cavity.mean)
    exponent = (nu + slope) * cavity.mean + slope * small.product(marginal.variance, slope)
    site_mass = log_share + exponent.sum(axis=1)  # twice the log of each site's mean in its cavity
    total = (whitened @ whitened - root.log_determinant - copies @ site_mass) / 2
    return Belief(mean, root, marginal, cavity, total)


def sweep(target: Target, sites: Sites) -> Sweep:
    """Match every site to its tilted distribution at once."""
    own, blocks, copies = unpacked(target.problem, sites), target.blocks, target.copies
    beliefs = {name: belief(blocks[name].basis, *own[name], copies) for name in own}
    cavities = {name: blocks[name].moments(beliefs[name].cavity) for name in own}
    log_masses, backwards = jax.vjp(target.log_masses, cavities)
    (slopes,) = backwards(jnp.ones_like(log_masses))
    steps, residuals = [], []
    for name, (T, nu) in own.items():
        (m, V), (mu, S), alpha = beliefs[name].cavity, beliefs[name].marginal, slopes[name].mean
        beta = small.outer(alpha) - 2 * small.symmetric(slopes[name].variance)
        share = jnp.eye(T.shape[-1]) - small.product(beta, V)
        d_T = small.symmetric(small.solve(share, beta)) - T
        d_nu = small.solve(share, alpha + small.product(beta, m)) - nu
        crowding = max(1, len(T) / max(blocks[name].basis.ungrouped, 1))  # small sites add up
        reach = small.root(S * (crowding * copies)[:, None, None]).mT
        effects = small.product(reach, small.product(d_T, reach.mT))
        steps += [d_T, d_nu]
        residuals += [effects, small.product(reach, d_nu - small.product(d_T, mu))]
    step, residual = (
        jnp.concatenate([each.reshape(len(copies), -1).T for each in parts])
        for parts in (steps, residuals)
    )
    log_evidence = copies @ log_masses + sum(each.log_normaliser for each in beliefs.values())
    return Sweep(beliefs, step, residual, log_evidence)
