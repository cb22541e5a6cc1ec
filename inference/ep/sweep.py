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

Unless the problem is small, each of many classes has scalar sites and a covariance of its own
(Villacampa-Calvo and Hernández-Lobato, 2017), so that a sweep is linear in the classes.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Basis
from ambigp.inference.algebra.outputs import Outputs
from ambigp.inference.approximation.factored import factored_places
from ambigp.inference.approximation.target import Target, parts
from ambigp.inference.approximation.target import target as build_target
from ambigp.inference.ep.prior_factors import PriorSites
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import designs
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

type PackedSites = AnyArray
"""All sites in one array [rows, N], so that the iteration can treat them as a vector.

Column n has, for each part in turn, the entries of item n's T and then those of its ν; `unpacked`
reads them. Any further rows hold π - 1 and then ν for each part's `PriorSites`, and are filled up
with zeros.
"""


def ep_target(problem: Problem, free: Values) -> Target:
    """The problem's linear model at the unconstrained hyperparameters `free`."""
    values = problem.constrain(free)
    return build_target(problem, values, designs(problem, values), "none")


def log_masses(target: Target, power: float, cavities: dict[str, Moments]) -> Array:
    """Step 2: each item's log Z [N], given the parts' cavities; 0 for rows of no weight."""
    log_z = log_expected_likelihood(
        target.problem, target.values, target.predictors(cavities), power=power
    )
    return jnp.where(target.problem.factors.copies > 0, log_z, 0.0)


def flat_sites(problem: Problem) -> PackedSites:
    """Sites that say nothing: T and ν are zero, and the prior factors' are standard normal."""
    factored = sum(problem.program.sites[name].size for name in problem.roles.factored)
    items = problem.factors.size
    prior_rows = math.ceil(2 * factored / items)
    return np.zeros((_item_rows(problem) + prior_rows, items))


def _item_rows(problem: Problem) -> int:
    """The number of rows that hold the items' sites."""
    all_parts = parts(problem, "none").values()
    return sum(max(part.outputs, 1) * part.width * (part.width + 1) for part in all_parts)


def prior_sites(problem: Problem, sites: PackedSites) -> dict[str, PriorSites]:
    """The sites of the prior factors, for each part that has any."""
    remaining, by_part = sites[_item_rows(problem) :].ravel(), {}
    for name, (block, outputs) in parts(problem, "none").items():
        if not outputs and (count := len(factored_places(problem, block))):
            excess, shift, remaining = jnp.split(remaining, [count, 2 * count])
            by_part[name] = PriorSites(problem, block, 1 + excess, shift)
    return by_part


def unpacked(problem: Problem, sites: PackedSites) -> dict[str, tuple[Any, Any]]:
    """Each part's T [sites, D, D] and ν [sites, D], from the packed array.

    A part has N sites, or N K scalar ones if its K outputs are kept apart.
    """
    by_part, first = {}, 0
    for name, part in parts(problem, "none").items():
        width, sites_per_item = part.width, max(part.outputs, 1)
        middle = first + sites_per_item * width**2
        last = middle + sites_per_item * width
        T, nu = sites[first:middle].T, sites[middle:last].T
        by_part[name] = T.reshape(-1, width, width), nu.reshape(-1, width)
        first = last
    return by_part


class Belief(NamedTuple):
    """The Gaussian posterior that one part's sites imply.

    Attributes:
        mean, root: The mean of the weights w, and a root of their covariance. In `scalar.py`,
            `mean` is None and `root` is a `ScalarPosterior`, which computes both on demand.
        marginal: The moments μ and S of each x.
        cavity: The moments m and V of each x, without one copy of its own site.
        log_normaliser: This part's share of the log evidence, beside the items' log Z.
    """

    mean: Any
    root: Any
    marginal: Moments
    cavity: Moments
    log_normaliser: Array


class Sweep(NamedTuple):
    """What a sweep computes at given sites.

    Attributes:
        beliefs: Each part's posterior and cavities.
        step: What an undamped update would add to the sites.
        residual: `step`, in units of its effect on the posterior. It measures convergence.
        log_evidence: EP's estimate; not finite if the posterior or any cavity is improper.
    """

    beliefs: dict[str, Belief]
    step: PackedSites
    residual: PackedSites
    log_evidence: Array | float


def without_site(marginal: Moments, T: Any, nu: Any) -> tuple[Moments, Array]:
    """Step 1: the cavities that remain when sites T and ν are divided out of their marginals.

    The second result is log |I - S T| [N], which is not finite where the cavity is improper.
    """
    mu, S = marginal
    divisor: Any = np.eye(T.shape[-1]) - small.product(S, T)
    mean, variance = small.solve(divisor, mu - small.product(S, nu)), small.solve(divisor, S)
    return Moments(mean, small.symmetric(variance)), small.log_determinant(S, -T)


def belief(
    basis: Basis | Outputs, T: Array, nu: Array, copies: Array, prior: PriorSites | None = None
) -> Belief:
    """Combine one part's prior with its sites, in two products of N × weights × weights.

    Args:
        basis: The part's B.
        T, nu: Its sites, [sites, D, D] and [sites, D].
        copies: How many times each site counts, [sites].
        prior: The sites that stand in for priors which are not Gaussian, if the part has any.
    """
    root: Any  # a `Root` for a `Basis`, and `OutputRoots` for `Outputs`
    total_T, total_nu = copies[:, None, None] * T, copies[:, None] * nu
    precision, prior_shift = prior.on_all_weights(basis.size) if prior else (1.0, 0.0)
    if isinstance(basis, Basis):
        root, shift = basis.posterior(total_T, total_nu, precision)
    else:
        root, shift = basis.posterior(total_T, total_nu)
    mean = root.times(root.transposed_times(shift + prior_shift))
    marginal = basis.marginals(mean, root)
    # The log of the integrand at its peak. It is stationary there, so rounding errors cancel.
    peak = jnp.vdot(total_nu - small.product(total_T, marginal.mean) / 2, marginal.mean)
    peak += (prior_shift - precision * mean / 2) @ mean
    log_mass = peak - root.log_determinant / 2
    return with_cavities(mean, root, marginal, log_mass, T, nu, copies)


def with_cavities(
    mean: Any, root: Any, marginal: Moments, log_mass: Any, T: Any, nu: Any, copies: Any
) -> Belief:
    """Complete a posterior to a `Belief`, by step 1.

    Args:
        mean, root, marginal: As for `Belief`.
        log_mass: The log of the mean, under the prior, of the product of all the sites' copies.
        T, nu, copies: As for `belief`.
    """
    cavity, log_determinant = without_site(marginal, T, nu)
    gradient = nu - small.product(T, cavity.mean)  # of the log site, at the cavity's mean
    exponent = (nu + gradient) * cavity.mean + gradient * small.product(marginal.variance, gradient)
    log_site_masses = (log_determinant + exponent.sum(axis=1)) / 2  # log E site, under its cavity
    return Belief(mean, root, marginal, cavity, log_mass - copies @ log_site_masses)


class Tilt(NamedTuple):
    """What `matched` needs to update one part's sites.

    Attributes:
        T, nu: The present sites.
        belief: The posterior and the cavities that they imply.
        gradients: ∂ log Z / ∂m and ∂ log Z / ∂V, in place of a mean and a variance.
        copies: How many times each site counts.
        weights: The number of weights that the sites inform.
    """

    T: Any
    nu: Any
    belief: Belief
    gradients: Moments
    copies: Any
    weights: int


def matched(tilts: Sequence[Tilt], items: int) -> tuple[PackedSites, PackedSites]:
    """Steps 3 and 4, as the `step` and the `residual` of a `Sweep`, packed into `items` columns.

    With R Rᵀ = S, a change of a site by (dT, dν) changes its marginal's variance by a fraction of
    about Rᵀ dT R, and moves its mean by about Rᵀ (dν - dT μ) standard deviations. Those are the
    residuals, scaled up where a site has many copies, or many sites inform few weights.

    With D = 1, NumPy's arrays give NumPy's, and compile nothing.
    """
    steps, residuals = [], []
    for T, nu, q, gradients, copies, weights in tilts:
        (m, V), (mu, S), alpha = q.cavity, q.marginal, gradients.mean
        beta = small.outer(alpha) - 2 * small.symmetric(gradients.variance)
        divisor: Any = np.eye(T.shape[-1]) - small.product(beta, V)
        d_T = small.symmetric(small.solve(divisor, beta)) - T
        d_nu = small.solve(divisor, alpha + small.product(beta, m)) - nu
        crowding = max(1, len(T) / max(weights, 1))  # many small updates add up
        R_transposed = small.root(S * (crowding * copies)[:, None, None]).mT  # Rᵀ
        variance_effect = small.product(R_transposed, small.product(d_T, R_transposed.mT))
        mean_effect = small.product(R_transposed, d_nu - small.product(d_T, mu))
        steps += [d_T, d_nu]
        residuals += [variance_effect, mean_effect]
    return _packed(steps, items), _packed(residuals, items)


def _packed(arrays: Sequence[Array], items: int) -> PackedSites:
    """Arrays [sites, ...] as the rows of one array, which has a column for each item."""
    rows = [array.reshape(items, -1).T for array in arrays]
    packed: PackedSites = small.namespace(arrays[0]).concatenate(rows)
    return packed


def sweep(target: Target, power: float, sites: PackedSites) -> Sweep:
    """Match every site to its tilted distribution at once. `power` is the fraction p."""
    by_part, item_copies = unpacked(target.problem, sites), target.problem.factors.copies / power
    copies = {name: part.repeated(item_copies) for name, part in target.parts.items()}
    priors = prior_sites(target.problem, sites)
    beliefs = {k: belief(target.bases[k], *by_part[k], copies[k], priors.get(k)) for k in by_part}
    cavities = {name: q.cavity for name, q in beliefs.items()}
    log_z, backwards = jax.vjp(partial(log_masses, target, power), cavities)
    (gradients,) = backwards(jnp.ones_like(log_z))
    tilts = [
        Tilt(*by_part[k], beliefs[k], gradients[k], copies[k], target.bases[k].ungrouped)
        for k in by_part
    ]
    log_evidence = item_copies @ log_z + sum(q.log_normaliser for q in beliefs.values())
    step, residual = matched(tilts, len(item_copies))
    if priors:
        updates = [_matched_prior(prior, target.values, beliefs[k]) for k, prior in priors.items()]
        steps, residuals, log_masses_gained = zip(*updates, strict=True)
        step, residual = _appended(step, steps), _appended(residual, residuals)
        log_evidence += sum(log_masses_gained)
    return Sweep(beliefs, step, residual, log_evidence)


def _matched_prior(
    sites: PriorSites, values: Values, q: Belief
) -> tuple[PackedSites, PackedSites, Array]:
    """The step and the residual [2, J] of prior factors' sites, and their share of the evidence."""
    marginal = sites.marginal(q.mean, q.root)
    cavity = sites.cavity(marginal)
    log_z, backwards = jax.vjp(partial(sites.log_masses, values), cavity)
    ones = jnp.ones_like(log_z)
    (cavity_gradient,) = backwards(ones)
    # Each weight is matched as if it were an item with one predictor.
    as_items = (
        Moments(m[:, None], v[:, None, None]) for m, v in (marginal, cavity, cavity_gradient)
    )
    marginals, cavities, gradients = as_items
    as_belief = q._replace(marginal=marginals, cavity=cavities)
    T, nu = sites.precision[:, None, None], sites.shift[:, None]
    step, residual = matched([Tilt(T, nu, as_belief, gradients, ones, len(ones))], len(ones))
    return step, residual, jnp.sum(log_z - sites.log_site_masses(cavity))


def _appended(rows: PackedSites, more: Sequence[PackedSites]) -> Array:
    """`rows` [R, N], followed by the elements of `more` in as many rows as they need."""
    flat = jnp.concatenate([array.ravel() for array in (rows, *more)])
    return jnp.pad(flat, (0, -len(flat) % rows.shape[1])).reshape(-1, rows.shape[1])
