"""Each item's likelihood, averaged over Gaussian uncertainty in its predictors.

This one function serves EP (the uncertainty is the cavity's), Laplace's method and the samplers
(FITC's residual), and prediction (the posterior's). It is exact where the log likelihood is
quadratic, or where the distribution has a closed form of its own. It integrates up to two other
predictors by quadrature, and more by quasi-Monte Carlo.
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
from ambigp.models.numerics.points import DRAWS, normal_points
from ambigp.models.numerics.quadrature import log_expectation

_HERMITE_NODES = 12
_MOST_VALUES = 200_000  # predictors in a batch of draws

type Beliefs = Mapping[str, Moments]
"""By block, the predictors' means [N, D] and covariances [N, D, D], or variances [N, D] if they are
independent, or None if they are known."""


def log_expected_likelihood(
    problem: Problem,
    values: Values,
    beliefs: Beliefs,
    *,
    power: float = 1.0,
    weighted: bool = True,
    only: str | None = None,
) -> Array:
    """log E p(item's observations | its predictors)^power, as [N].

    Args:
        problem: The model, which must have a structure.
        values: The hyperparameters.
        beliefs: The Gaussians to average over.
        power: Below 1 for fractional EP.
        weighted, only: As for `Factors.log_likelihood`.
    """
    structure = problem.structure
    assert structure is not None
    tempered = power != 1 or (weighted and problem.factors.tempered)
    uncertain = [block for block in structure.blocks if beliefs[block.name].variance is not None]
    numerical = structure.numerical(uncertain, tempered=tempered)
    owner = {i: block for block in uncertain for i in range(block.first, block.last)}

    def exact(beliefs: Beliefs, variances: dict[str, dict[str, Array]] | None = None) -> Array:
        given = {}
        for cut, first in structure.cuts:
            block = next(each for each in structure.blocks if each.first <= first < each.last)
            own = beliefs[block.name].mean[:, first - block.first :][:, : cut.width]
            given[cut.variable] = cut.restored(own)
        replay = problem.replay(values, given=given)
        return power * problem.factors.log_likelihood(
            replay, variances, weighted=weighted, only=only
        )

    def closed(beliefs: Beliefs) -> Array:
        left = {i: block for i, block in owner.items() if beliefs[block.name].variance is not None}
        if quadratic := [i for i in structure.quadratic if i in left]:
            return _quadratic(exact, beliefs, [(left[i], i - left[i].first) for i in quadratic])
        variances: dict[str, dict[str, Array]] = {}
        for site, parameter, i in (each for each in structure.smooth if each[2] in left):
            variances.setdefault(site, {})[parameter] = beliefs[left[i].name].variance[:, 0, 0]
        return exact(beliefs, variances)

    def integrate(columns: list[int], beliefs: Beliefs) -> Array:
        if not columns:
            return closed(beliefs)
        block, rest = owner[columns[0]], columns[1:]
        belief, i = beliefs[block.name], columns[0] - block.first
        return log_expectation(
            lambda x: integrate(rest, {**beliefs, block.name: _given(belief, i, x)}),
            belief.mean[:, i],
            belief.variance[:, i, i],
            nodes=_HERMITE_NODES if problem.hermite else 64 if len(numerical) == 1 else 40,
            adapt=not problem.hermite,
        )

    drawn = sorted({owner[i].name for i in numerical if len(numerical) > MOST_QUADRATURE})
    exactly = (block.name for block in uncertain if block.name not in drawn)
    beliefs = {
        **beliefs,
        **{k: Moments(beliefs[k].mean, small.full(beliefs[k].variance)) for k in exactly},
    }
    return _sampled(closed, beliefs, drawn) if drawn else integrate(numerical, beliefs)


def hermite_error(problem: Problem, values: Values, beliefs: Beliefs) -> Array:
    """How far Gauss-Hermite nodes are from adaptive ones in each item's log mass, [N]."""
    problems = (problem.replace(hermite=each) for each in (True, False))
    fixed, adaptive = (log_expected_likelihood(each, values, beliefs) for each in problems)
    return jnp.abs(fixed - adaptive)


def effective_draws(problem: Problem, values: Values, beliefs: Beliefs) -> Array:
    """How many quasi-random draws count [N], where they average the likelihood."""
    once, squared = (log_expected_likelihood(problem, values, beliefs, power=p) for p in (1.0, 2.0))
    return DRAWS * jnp.exp(2 * once - squared)


def _given(belief: Moments, i: int, x: Array) -> Moments:
    """A block's belief once its predictor i is known to be x [N]."""
    mean, variance = belief
    if mean.shape[1] == 1:
        return Moments(x[:, None], None)
    # A little is left of a perfect correlation, as quadrature cannot see a variance of zero.
    gain = variance[:, i] / (1e-30 + (1 + 1e-7) * variance[:, i, i, None])
    moved = (mean + gain * (x - mean[:, i])[:, None]).at[:, i].set(x)
    return Moments(moved, variance - gain[:, :, None] * variance[:, None, i])


def _quadratic(
    function: Callable[[Beliefs], Array], beliefs: Beliefs, columns: list[tuple[Block, int]]
) -> Array:
    """log E exp(q(x)) for a quadratic q with gradient g and curvature H, and x ~ N(m, V).

    With a = (I + H V)⁻¹ g, it is q(m + V a) - aᵀV a / 2 - log |I + V H| / 2. Evaluating q at that
    peak, and not at m, avoids a cancellation when the noise is tiny.
    """

    def total(step: Array) -> tuple[Array, Array]:
        moved = dict(beliefs)
        for j, (block, i) in enumerate(columns):
            mean = moved[block.name].mean + step[:, j, None] * np.eye(block.width)[i]
            moved[block.name] = Moments(mean, None)
        each = function(moved)
        return each.sum(), each

    zero = jnp.zeros((len(beliefs[columns[0][0].name].mean), len(columns)))
    entries = [
        [beliefs[a.name].variance[:, i, j] if a is b else zero[:, 0] for b, j in columns]
        for a, i in columns
    ]
    V, identity = jnp.moveaxis(jnp.array(entries), 2, 0), jnp.eye(len(columns))
    g, hessian_times = jax.linearize(jax.grad(lambda step: total(step)[0]), zero)
    H = -jax.vmap(lambda unit: hessian_times(zero + unit), out_axes=1)(identity)
    a = small.solve(identity + small.product(H, V), g)
    step = small.product(V, a)
    return total(step)[1] - (jnp.sum(a * step, axis=1) + small.log_determinant(V, H)) / 2


def _sampled(function: Callable[[Beliefs], Array], beliefs: Beliefs, names: list[str]) -> Array:
    variances = {name: beliefs[name].variance for name in names}
    roots = {k: small.root(v) if v.ndim == 3 else jnp.sqrt(v + 1e-30) for k, v in variances.items()}
    ends = np.cumsum([root.shape[1] for root in roots.values()])

    def one(point: Array) -> Array:
        drawn = dict(beliefs)
        for name, noise in zip(names, jnp.split(point, ends[:-1]), strict=True):
            step = roots[name] @ noise if roots[name].ndim == 3 else roots[name] * noise
            drawn[name] = Moments(beliefs[name].mean + step, None)
        return function(drawn)

    # Gradients recompute a batch of draws, instead of storing them all.
    batch = 2 ** int(np.clip(np.log2(_MOST_VALUES / (len(roots[names[0]]) * ends[-1])), 0, 6))
    points = normal_points(int(ends[-1])).reshape(-1, batch, ends[-1])
    each = lax.map(jax.checkpoint(jax.vmap(one)), points)
    total: Array = jax.nn.logsumexp(each, axis=(0, 1))
    return total - math.log(DRAWS)
