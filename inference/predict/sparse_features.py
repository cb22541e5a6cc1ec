"""Draws of a GP on sparse features, such as those of words, where f = mean + √variance X u.

The weights u [M, K] have a row for each feature of the training data, of which new sentences use
few. Under a variational posterior those rows are independent of each other and of all other sites.
If they are too many to hold, they are left out of its draws, and only the rows in use are drawn.

A row's noise depends on its number and on the draw's alone, so a sentence gets the same draws
whatever it is predicted with. Rows whose numbers are `_NOISE_ROWS` apart share their noise, which
matters only in the rare case that both occur in one sentence.
"""

from collections.abc import Iterator

import numpy as np
from jax import Array

from ambigp.arrays import Floats, Indices
from ambigp.inference.method import Result
from ambigp.inference.posterior import Gaussian, Independent
from ambigp.inference.predict.components import Components, colour, draws_by_part, fitted_replay
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.sparse import SparseRows
from ambigp.models.gp.prior import UNSEEN_WEIGHTS

_MOST_HELD = 2**24  # values, in whole draws of the posterior
_NOISE_ROWS = 16_381  # a prime, so that no regular layout of the features lines up with it


def should_draw_by_row(problem: Problem, result: Result, count: int) -> bool:
    """Whether the rows of the one GP's weights are independent, and `count` draws too large."""
    (name,) = problem.gps
    posterior = result.parts[0][1].posterior
    return (
        isinstance(posterior, Gaussian)
        and count * posterior.size > _MOST_HELD
        and not posterior.scale.size
        and isinstance(posterior.by_column(f"{name}_weights"), Independent)
    )


def draws_without_weights(problem: Problem, result: Result, count: int) -> list[Components]:
    """About `count` antithetic draws of the sites other than the weights, which get no rows.

    Each group's `undrawn` is that of the weights alone, for `sparse_unaries` to draw from.
    """
    (name,) = problem.gps
    site, rng, groups = f"{name}_weights", np.random.default_rng(0), []
    for part, num_pairs in draws_by_part(result, max(count // 2, 1)):
        assert isinstance(part.posterior, Gaussian)
        weights, varying = part.posterior.compact_marginal([site]), {}
        if other_sites := sorted(part.posterior.mean.keys() - {site}):
            of_other_sites = part.posterior.compact_marginal(other_sites)
            noise = of_other_sites.noise(num_pairs, rng)
            paired = np.stack([noise, -noise], axis=1).reshape(2 * num_pairs, -1)
            varying = colour(problem, part.replace(posterior=of_other_sites), paired)
        no_rows = np.zeros((2 * num_pairs, 0, weights.mean[site].shape[1]))
        groups.append(Components(part.fixed, varying | {site: no_rows}, undrawn=weights))
    return groups


def sparse_unaries(problem: Problem, draws: Components, name: str, X: SparseRows) -> Floats:
    """The draws [S, n, K] of GP `name` at `X`. Unseen columns get weights from the prior.

    Args:
        problem: The fitted model.
        draws: S draws of its posterior, with the weights either among them or `undrawn`.
        name, X: The GP, and the n nodes' features [n, D].
    """
    site = f"{name}_weights"
    weights = np.asarray(draws.varying[site])
    # The prior does not read the weights, so compiled code is given none of their rows.
    other_sites = Components(draws.fixed, {**draws.varying, site: weights[:, :0]})
    means, deviations = to_numpy(_weight_priors(problem, other_sites, name))

    seen, unseen = X.split(np.asarray(problem.placements[name].points))
    rows = seen.used_columns().astype(np.intp)
    seen_matrix = seen.to_scipy()[:, rows]
    unseen_matrix = unseen.folded(UNSEEN_WEIGHTS).to_scipy()
    indices = range(int(draws.first), int(draws.first) + draws.size)
    if draws.undrawn is None:
        seen_parts = (seen_matrix @ drawn[rows] for drawn in weights)
    else:
        centre = seen_matrix @ draws.undrawn.mean[site][rows]
        seen_parts = (centre + seen_matrix @ x for x in _offsets(draws.undrawn, rows, indices))

    values = np.empty((draws.size, len(X), weights.shape[2]))
    for i, (index, seen_part) in enumerate(zip(indices, seen_parts, strict=True)):
        noise = np.random.default_rng(index).standard_normal((UNSEEN_WEIGHTS, weights.shape[2]))
        values[i] = means[i] + deviations[i] * (seen_part + unseen_matrix @ noise)
    return values


def _offsets(weights: Gaussian, rows: Indices, indices: range) -> Iterator[Floats]:
    """For each draw in `indices`, the distances [rows, K] of some weights from their mean.

    Draws 2i and 2i + 1 are opposite.
    """
    (group,) = weights.groups
    in_use = group._replace(scale=group.scale[:, rows])
    pair, offsets = -1, np.zeros(())
    for index in indices:
        if index // 2 != pair:
            pair = index // 2
            noise = np.random.default_rng([1, pair]).standard_normal(
                (len(group.scale), _NOISE_ROWS)
            )
            offsets = np.asarray(in_use.coloured(noise[:, rows % _NOISE_ROWS, None]))[..., 0].T
        yield -offsets if index % 2 else offsets


@jit
def _weight_priors(problem: Problem, draws: Components, name: str) -> tuple[Array, Array]:
    """For each draw, the GP's prior mean, and the prior standard deviation of its weights."""

    def of_draw(values: Values, _: Array) -> tuple[Array, Array]:
        prior = fitted_replay(problem, values).prior(name)
        return prior.mean, prior.whitening()

    return draws.map(of_draw)
