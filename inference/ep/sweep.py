"""One parallel sweep of EP, and the evidence that comes with it.

Each GP is mean + A u + sqrt(d) e. Item n's likelihood is approximated by a site
exp(ν x - τ x² / 2) on x = a_n·u, for each GP. Precisions τ may be negative.
"""

from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ambigp.inference.runtime.blocks import Rows, join, map_blocks, split, sum_blocks
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import Design
from ambigp.models.gp.prior import Moments

type Sites = Any
"""[GPs, 2, N]: τ and ν, for the GPs in sorted order."""


class Factors(Protocol):
    """A model as EP sees it. `Problem` is one."""

    @property
    def real(self) -> Array: ...
    def hyperparameters(self, free: Values) -> dict[str, Array]: ...
    def designs(self, values: Values) -> dict[str, Design]: ...
    def log_likelihood(self, values: Values, means: Values, variances: Values) -> Array: ...
    def log_constant(self, values: Values) -> tuple[Array, Array]: ...


class Belief(NamedTuple):
    """The Gaussian that one GP's sites imply.

    Attributes:
        mean: Of u, [M].
        scale: Upper triangular S [M, M]; the covariance of u is S Sᵀ.
        marginal: Of each x, [N].
        cavity: Of each x without its own site, [N].
        log_normaliser: This GP's share of the log evidence.
    """

    mean: Array
    scale: Array
    marginal: Moments
    cavity: Moments
    log_normaliser: Array


class Sweep(NamedTuple):
    """The state at given sites.

    Attributes:
        beliefs: For each GP.
        step: What an undamped update would add to the sites.
        residual: `step`, in units of its effect on the posterior.
        log_evidence: EP's estimate; not finite if the posterior or any cavity is improper.
    """

    beliefs: dict[str, Belief]
    step: Sites
    residual: Sites
    log_evidence: Array


def belief(basis: Rows, tau: Array, nu: Array) -> Belief:
    """Combine the prior with the sites, in two N × M × M products."""
    identity = jnp.eye(basis.width)
    gram, pull = sum_blocks(
        lambda a, tau, nu: (_gram(a, tau), nu @ a), basis.blocks, split(tau), split(nu)
    )
    factor = lax.linalg.cholesky(identity + gram, symmetrize_input=False)
    scale = solve_triangular(factor, identity, lower=True).T
    whitened = pull @ scale
    mean = scale @ whitened
    moments = map_blocks(lambda a: (a @ mean, _variances(a, scale)), basis.blocks)
    mu, s = (join(blocks, len(tau)) for blocks in moments)
    share = 1 - s * tau  # negative for an improper cavity, which makes the logarithm NaN
    m, v = (mu - s * nu) / share, s / share
    site_mass = jnp.log(share) + share * (2 * m * nu + v * nu**2 - tau * m**2)
    total = (whitened @ whitened - site_mass.sum()) / 2 - jnp.log(jnp.diag(factor)).sum()
    return Belief(mean, scale, Moments(mu, s), Moments(m, v), total)


def _gram(a: Array, tau: Array) -> Array:
    """The lower triangle of aᵀ diag(τ) a. Wide products skip most of the other one."""
    weighted, width = a.T * tau, a.shape[1]
    strips = [(weighted[i:j] @ a[:, :j], j) for i, j in _strips(width)]
    return jnp.concatenate([jnp.pad(strip, ((0, 0), (0, width - j))) for strip, j in strips])


def _variances(a: Array, scale: Array) -> Array:
    """rowsum((a S)²). Wide products skip most of the zeros of the triangular S."""
    squares = [jnp.sum((a[:, :j] @ scale[:j, i:j]) ** 2, axis=1) for i, j in _strips(a.shape[1])]
    return sum(squares[1:], squares[0])


def _strips(width: int) -> list[tuple[int, int]]:
    count = min(4, max(1, width // 128))
    return list(pairwise(width * i // count for i in range(count + 1)))


def cavities(designs: dict[str, Design], beliefs: dict[str, Belief]) -> dict[str, Moments]:
    """The cavities of the GPs' values, with the prior's mean and residual put back."""
    return {
        name: Moments(
            gp.mean + beliefs[name].cavity.mean,
            beliefs[name].cavity.variance + (0.0 if gp.residual is None else gp.residual),
        )
        for name, gp in designs.items()
    }


def sweep(factors: Factors, values: Values, designs: dict[str, Design], sites: Sites) -> Sweep:
    """Match every site to its tilted distribution at once."""
    names = sorted(designs)
    beliefs = {name: belief(designs[name].basis, *sites[i]) for i, name in enumerate(names)}
    log_z, slopes = jax.value_and_grad(log_tilted_mass, 2)(
        factors, values, cavities(designs, beliefs)
    )
    steps, residuals = [], []
    for (tau, nu), name in zip(sites, names, strict=True):
        (m, v), (mu, s) = beliefs[name].cavity, beliefs[name].marginal
        alpha = slopes[name].mean
        beta = alpha**2 - 2 * slopes[name].variance
        d_tau, d_nu = beta / (1 - beta * v) - tau, (alpha + m * beta) / (1 - beta * v) - nu
        reach = s * max(1, len(s) / designs[name].basis.width)  # many small sites add up
        steps.append([d_tau, d_nu])
        residuals.append([d_tau * reach, (d_nu - mu * d_tau) * jnp.sqrt(reach)])
    log_evidence = log_z + sum(b.log_normaliser for b in beliefs.values())
    return Sweep(beliefs, jnp.array(steps), jnp.array(residuals), log_evidence)


def log_tilted_mass(factors: Factors, values: Values, cavity: dict[str, Moments]) -> Array:
    """Σ log Z_n: each item's likelihood, averaged over its cavity."""
    means = {name: moments.mean for name, moments in cavity.items()}
    variances = {name: moments.variance for name, moments in cavity.items()}
    return factors.log_likelihood(values, means, variances).sum()
