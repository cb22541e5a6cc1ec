"""Leaving whole groups of items out of an EP fit, without fitting again.

EP stands a Gaussian site in for each item's likelihood. With the marginal N(μ, s) and the cavity
N(m, v) of the item's predictor x, and the item's left-out density Z, that site is

    log t(x) = log Z + log(v / s) / 2 + (μ - m)² / 2v + g (x - μ) - τ (x - μ)² / 2,

where τ = 1 / s - 1 / v and g = (μ - m) / v. Under the posterior, a group's predictors are μ + U z
for standard normal z. Dividing by all their sites leaves z with the precision Λ = I - Uᵀ diag(τ) U
and the mean -Λ⁻¹ Uᵀ g. The mass that is lost is the group's joint density given the other groups,
by which the parts of a mixture over hyperparameters are weighed anew.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import log_softmax, logsumexp

from ambigp.arrays import Flags, Floats, Indices
from ambigp.inference.method import Result
from ambigp.inference.posterior import Gaussian, NoisyGroups
from ambigp.inference.predict.components import fitted_replay
from ambigp.inference.predict.scoring import unweighted_likelihood
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_device
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import designs, predictors, residual_covariances
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

_FEWEST_EFFECTIVE = 20  # of a mixture's parts, once they are weighed without a group
_LEAST_PRECISION = 1e-9  # an eigenvalue of Λ below which rounding errors take over


def has_scalar_sites(problem: Problem, result: Result) -> bool:
    """Whether an EP fit has one predictor and one proper site for each item."""
    if problem.structure is None or problem.structure.whole.width != 1:
        return False
    for _, part in result.parts:
        posterior = part.posterior
        if not isinstance(posterior, Gaussian) or part.stats.get("improper_cavities"):
            return False
        if not all(isinstance(groups, NoisyGroups) for groups in posterior.groups):
            return False
    return bool(np.max(problem.factors.copies) <= 1 and not problem.factors.tempered)


def without_each_group(problem: Problem, result: Result, groups: list[Indices]) -> Floats:
    """log p(each item's observations | all other groups), as [N], where `has_scalar_sites`.

    It is NaN for items in no group, and for groups that the fit rests on too heavily.

    Args:
        problem, result: The fitted model, and its posterior from EP.
        groups: The items of each group.
    """
    assert problem.structure is not None
    eliminated = problem.structure.whole.group
    if eliminated is None:
        eliminated = np.zeros(problem.factors.size, int)
    batches = _batches(groups, eliminated)
    problem, by_item, by_group = to_device(problem), [], []
    with progress.task("Leaving groups out", len(result.parts)) as advance:
        for _, part in result.parts:
            log_densities, log_joint = _without_each_group(problem, part, batches, len(groups))
            by_item.append(log_densities)
            by_group.append(log_joint)
            advance(1, "")
    # Without a group, a part's weight is divided by that group's joint density under it.
    weights = np.array([weight for weight, _ in result.parts])
    log_weights = log_softmax(np.log(weights)[:, None] - np.array(by_group), axis=0)
    fewest_effective = min(_FEWEST_EFFECTIVE, 0.5 / (weights @ weights))
    effective = np.exp(-logsumexp(2 * log_weights, axis=0))
    scores, log_densities_by_part = np.full(problem.factors.size, np.nan), np.array(by_item)
    for number in np.flatnonzero(effective >= fewest_effective):
        rows = groups[number]
        scores[rows] = logsumexp(
            log_weights[:, number, None] + log_densities_by_part[:, rows], axis=0
        )
    return scores


class _Batch(NamedTuple):
    """B groups of n items each, which are left out in one batch of linear algebra.

    Attributes:
        numbers: [B], which groups they are.
        rows: [B, n], their items.
        shares_noise: [B, n, E], which items read each of the group's E eliminated effects. Those
            are rows of `Block.grouped`, such as random effects, and need not match the groups that
            are left out.
    """

    numbers: Indices
    rows: Indices
    shares_noise: Flags


def _batches(groups: list[Indices], eliminated: AnyArray) -> list[_Batch]:
    """Batch the groups by size, given the eliminated effect [N] that each item reads."""
    sizes, batches = np.array([len(rows) for rows in groups]), []
    for size in np.unique(sizes):
        numbers = np.flatnonzero(sizes == size)
        rows = np.array([groups[number] for number in numbers])
        ranks = np.array(
            [np.unique(effects, return_inverse=True)[1] for effects in np.asarray(eliminated)[rows]]
        )
        batches.append(_Batch(numbers, rows, ranks[..., None] == np.arange(ranks.max() + 1)))
    return batches


def _without_each_group(
    problem: Problem, part: Result, batches: list[_Batch], num_groups: int
) -> tuple[Floats, Floats]:
    """At one set of hyperparameters, each item's log density [N], and each group's joint one.

    Both are given the other groups. The symbols are those at the top of this file.
    """
    posterior, ((block, cavity),) = part.posterior, part.cavities.items()
    assert isinstance(posterior, Gaussian)

    def log_densities(mean: Floats, variance: Floats) -> Floats:
        beliefs = {block: Moments(mean[:, None], variance[:, None])}
        return np.asarray(unweighted_likelihood(problem, part.fixed, beliefs))

    mean, root, residual = map(
        np.array, _predictors(problem, part.fixed, posterior.mean, posterior.directions())
    )

    # 1. Recover each item's site from its marginal and its cavity, which includes the residual.
    # `log_site` ends as log t(μ).
    saved_rows = np.arange(len(mean)) % len(cavity.mean)  # as a saved fit's padding may differ
    cavity_mean, cavity_variance = cavity.mean[saved_rows], cavity.variance[saved_rows]
    log_site = log_densities(cavity_mean, cavity_variance).copy()
    variance = np.sum(root**2, axis=1)
    varies = (variance > 0) & (cavity_variance > residual)
    s, v = np.where(varies, variance, 1), np.where(varies, cavity_variance - residual, 1)
    tau, g = 1 / s - 1 / v, varies * (mean - cavity_mean) / v
    log_site += (np.log(v / s) + g**2 * v) / 2

    # 2. Divide each group's sites out of the joint Gaussian of its predictors.
    log_joint, num_shared = np.zeros(num_groups), posterior.scale.shape[1]
    for numbers, rows, shares_noise in batches:
        local = root[rows, None, num_shared:] * shares_noise[..., None]
        U = np.concatenate([root[rows, :num_shared], local.reshape(*rows.shape, -1)], axis=2)
        if U.shape[2] > U.shape[1]:  # a smaller root of the same covariance
            U = np.linalg.qr(U.mT, mode="r").mT
        eigenvalues, vectors = np.linalg.eigh(np.eye(U.shape[2]) - U.mT @ (tau[rows, None] * U))
        eigenvalues = np.where(eigenvalues > _LEAST_PRECISION, eigenvalues, np.nan)
        left_out_root = U @ vectors / np.sqrt(eigenvalues)[:, None]  # U Λ^-½
        pull = np.einsum("bnq,bn->bq", left_out_root, g[rows])
        mean[rows] -= np.einsum("bnq,bq->bn", left_out_root, pull)
        variance[rows] = np.sum(left_out_root**2, axis=2)
        lost = np.sum(np.log(eigenvalues) - pull**2, axis=1) / 2
        log_joint[numbers] = log_site[rows].sum(axis=1) + lost
    return log_densities(mean, variance + residual), log_joint


@jit
def _predictors(
    problem: Problem, fixed: Values, mean: Values, directions: Values
) -> tuple[Array, Array, Array]:
    """Each item's predictor: its mean [N], its responses [N, P], and its residual's variance [N].

    The responses are to the posterior's P `directions`, so they are a root of its variance.
    """
    assert problem.structure is not None
    (block,), gps = problem.structure.blocks, designs(problem, fixed)

    def predictor(latents: Values) -> Array:
        replay = fitted_replay(problem, {**fixed, **latents}, gps)
        values = {**fixed, **latents, **{name: replay.value(name) for name in gps}}
        return predictors(problem, block, values)[:, 0]

    centre, response = jax.linearize(predictor, dict(mean))
    residual = residual_covariances(problem, fixed, gps)[block.name]
    variance = jnp.zeros_like(centre) if residual is None else residual[:, 0, 0]
    return centre, jax.vmap(response, -1, -1)(dict(directions)), variance
