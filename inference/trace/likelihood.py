"""Each item's likelihood, averaged over Gaussian uncertainty in its predictors.

One function, `log_expected_likelihood`, serves EP (the uncertainty is the cavity's), Laplace's
method and the samplers (FITC's residual), and prediction (the posterior's). It is exact where the
log likelihood is quadratic, or where the distribution has a closed form of its own. It integrates
up to two other predictors by quadrature, and more by quasi-Monte Carlo.

To evaluate the likelihood at chosen predictors, it replays the model with the cuts overridden.
"""

import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.algebra import small
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE, Block
from ambigp.models.gp.prior import Moments
from ambigp.models.numerics.quadrature import DRAWS, log_expectation, normal_points

_HERMITE_NODES = 12
_MOST_VALUES = 200_000  # predictors in a batch of draws

type BlockMoments = Mapping[str, Moments]
"""By block, the predictors' means [N, D] and covariances [N, D, D], or variances [N, D] if they are
independent, or None if they are known."""


def log_expected_likelihood(
    problem: Problem,
    values: Values,
    beliefs: BlockMoments,
    *,
    power: float = 1.0,
    weighted: bool = True,
    only: str | None = None,
) -> Array:
    """log E p(item's observations | its predictors)^power, as [N].

    Args:
        problem: The model, which must have a structure.
        values: The hyperparameters.
        beliefs: The Gaussians to average over, for every block.
        power: Below 1 for fractional EP.
        weighted, only: As for `Factors.log_likelihood`.
    """
    structure = problem.structure
    assert structure is not None
    tempered = power != 1 or (weighted and problem.factors.tempered)
    uncertain = [block for block in structure.blocks if beliefs[block.name].variance is not None]
    numerical = structure.numerical(uncertain, tempered=tempered)
    block_of = {column: block for block in uncertain for column in range(block.first, block.last)}

    def at_means(
        beliefs: BlockMoments, variances: dict[str, dict[str, Array]] | None = None
    ) -> Array:
        """The log likelihood at the beliefs' means, smoothed by any `variances`."""
        overrides = {}
        for cut, first in structure.cuts:
            block = next(block for block in structure.blocks if block.first <= first < block.last)
            predictors = beliefs[block.name].mean[:, first - block.first :][:, : cut.width]
            overrides[cut.variable] = cut.restored(predictors)
        replay = problem.replay(values, overrides=overrides)
        return power * problem.factors.log_likelihood(
            replay, variances, weighted=weighted, only=only
        )

    def in_closed_form(beliefs: BlockMoments) -> Array:
        """Average over the columns that have closed forms, once the others are known."""
        remaining = {
            column: block
            for column, block in block_of.items()
            if beliefs[block.name].variance is not None
        }
        quadratic = [
            (remaining[column], column - remaining[column].first)
            for column in structure.quadratic
            if column in remaining
        ]
        if quadratic:
            return _quadratic(at_means, beliefs, quadratic)
        variances: dict[str, dict[str, Array]] = {}
        for site, parameter, column in structure.smooth:
            if column in remaining:
                variance = beliefs[remaining[column].name].variance[:, 0, 0]
                variances.setdefault(site, {})[parameter] = variance
        return at_means(beliefs, variances)

    def by_quadrature(columns: list[int], beliefs: BlockMoments) -> Array:
        """Integrate over the first of `columns`, and at each of its nodes over the others."""
        if not columns:
            return in_closed_form(beliefs)
        block = block_of[columns[0]]
        belief, i = beliefs[block.name], columns[0] - block.first
        adaptive_nodes = 64 if len(numerical) == 1 else 40
        return log_expectation(
            lambda x: by_quadrature(
                columns[1:], {**beliefs, block.name: _conditioned(belief, i, x)}
            ),
            belief.mean[:, i],
            belief.variance[:, i, i],
            nodes=_HERMITE_NODES if problem.hermite else adaptive_nodes,
            adapt=not problem.hermite,
        )

    # With too many columns for quadrature, their blocks are drawn. The other blocks need their
    # covariances as matrices.
    drawn = []
    if len(numerical) > MOST_QUADRATURE:
        drawn = sorted({block_of[column].name for column in numerical})
    beliefs = dict(beliefs)
    for block in uncertain:
        if block.name not in drawn:
            mean, variance = beliefs[block.name]
            beliefs[block.name] = Moments(mean, small.full(variance))
    return _sampled(in_closed_form, beliefs, drawn) if drawn else by_quadrature(numerical, beliefs)


def hermite_error(problem: Problem, values: Values, beliefs: BlockMoments) -> Array:
    """How far [N] `log_expected_likelihood` with Gauss-Hermite nodes is from the adaptive one."""
    fixed = log_expected_likelihood(problem.replace(hermite=True), values, beliefs)
    adaptive = log_expected_likelihood(problem.replace(hermite=False), values, beliefs)
    return jnp.abs(fixed - adaptive)


def effective_draws(problem: Problem, values: Values, beliefs: BlockMoments) -> Array:
    """The effective number [N] of quasi-random draws in each item's average: S (E p)² / E p²."""
    log_mean = log_expected_likelihood(problem, values, beliefs, power=1.0)
    log_mean_square = log_expected_likelihood(problem, values, beliefs, power=2.0)
    return DRAWS * jnp.exp(2 * log_mean - log_mean_square)


def _conditioned(belief: Moments, i: int, x: Array) -> Moments:
    """A block's Gaussian, conditioned on its predictor i being x [N]."""
    mean, variance = belief
    if mean.shape[1] == 1:
        return Moments(x[:, None], None)
    # A little is left of a perfect correlation, as quadrature cannot see a variance of zero.
    gain = variance[:, i] / (1e-30 + (1 + 1e-7) * variance[:, i, i, None])
    new_mean = (mean + gain * (x - mean[:, i])[:, None]).at[:, i].set(x)
    return Moments(new_mean, variance - gain[:, :, None] * variance[:, None, i])


def _quadratic(
    function: Callable[[BlockMoments], Array],
    beliefs: BlockMoments,
    columns: list[tuple[Block, int]],
) -> Array:
    """log E exp(q(x)) [N], for a quadratic q and x ~ N(m, V).

    Let q have the gradient g at m, and the Hessian -H. With a = (I + H V)⁻¹ g, the result is

        q(m + V a) - aᵀV a / 2 - log |I + V H| / 2.

    Evaluating q at that peak, and not at m, avoids a cancellation when the noise is tiny.

    Args:
        function: Gives q [N] at the means of some beliefs.
        beliefs: The blocks' Gaussians, which hold m and V.
        columns: The elements of x, each as a block and a column within that block.
    """

    def q_at(step: Array) -> tuple[Array, Array]:
        """q(m + step), summed over the items and item by item."""
        moved = dict(beliefs)
        for j, (block, i) in enumerate(columns):
            mean = moved[block.name].mean + step[:, j, None] * np.eye(block.width)[i]
            moved[block.name] = Moments(mean, None)
        by_item = function(moved)
        return by_item.sum(), by_item

    num_items = len(beliefs[columns[0][0].name].mean)
    zero = jnp.zeros((num_items, len(columns)))
    covariances = [
        [
            beliefs[block.name].variance[:, i, j] if block is other else zero[:, 0]
            for other, j in columns
        ]
        for block, i in columns
    ]
    V, identity = jnp.moveaxis(jnp.array(covariances), 2, 0), jnp.eye(len(columns))
    # The items are apart, so the derivatives of their sum hold those of each.
    g, hessian_times = jax.linearize(jax.grad(lambda step: q_at(step)[0]), zero)
    H = -jax.vmap(lambda unit: hessian_times(zero + unit), out_axes=1)(identity)
    a = small.solve(identity + small.product(H, V), g)
    step = small.product(V, a)
    return q_at(step)[1] - (jnp.sum(a * step, axis=1) + small.log_determinant(V, H)) / 2


def _sampled(
    function: Callable[[BlockMoments], Array], beliefs: BlockMoments, names: list[str]
) -> Array:
    """log E exp(function) [N], over `DRAWS` quasi-random draws of the blocks with these `names`."""
    variances = {name: beliefs[name].variance for name in names}
    roots = {
        name: small.root(variance) if variance.ndim == 3 else jnp.sqrt(variance + 1e-30)
        for name, variance in variances.items()
    }
    ends = np.cumsum([root.shape[1] for root in roots.values()])

    def at_point(point: Array) -> Array:
        drawn = dict(beliefs)
        for name, noise in zip(names, jnp.split(point, ends[:-1]), strict=True):
            step = roots[name] @ noise if roots[name].ndim == 3 else roots[name] * noise
            drawn[name] = Moments(beliefs[name].mean + step, None)
        return function(drawn)

    # Gradients recompute a batch of draws, instead of storing them all.
    batch = 2 ** int(np.clip(np.log2(_MOST_VALUES / (len(roots[names[0]]) * ends[-1])), 0, 6))
    points = normal_points(int(ends[-1])).reshape(-1, batch, ends[-1])
    log_likelihoods = lax.map(jax.checkpoint(jax.vmap(at_point)), points)
    total: Array = jax.nn.logsumexp(log_likelihoods, axis=(0, 1))
    return total - math.log(DRAWS)
