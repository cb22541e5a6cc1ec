"""The posterior's curvature, assembled from each item's where the likelihood allows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.runtime.blocks import Rows, join, map_blocks
from ambigp.inference.runtime.vectors import Values, unravel
from ambigp.inference.trace.density import Density
from ambigp.models.gp.prior import Moments

type Pairs = dict[tuple[str, str], Array]


def precision(density: Density, x: Any) -> Array:
    """Minus the Hessian [P, P] of the log density, at the flattened sites `x` [P]."""
    problem, start, designs = density.problem, density.start, density.designs
    free = unravel(x, start)
    _, product = jax.linearize(jax.grad(lambda x: -density(unravel(x, start))), x)

    def rows(indices: Array) -> Array:
        found: Array = lax.map(lambda i: product(jax.nn.one_hot(i, len(x))), indices, batch_size=32)
        return found

    if designs is None or not problem.collapsed:
        return rows(jnp.arange(len(x)))
    _, curvatures = item_curvatures(density, free)
    blocks: Pairs = {}
    for (a, b), curvature in curvatures.items():
        block = _weighted_gram(designs[a].basis, designs[b].basis, curvature, symmetric=a == b)
        blocks[f"{b}_weights", f"{a}_weights"] = block.T
        blocks[f"{a}_weights", f"{b}_weights"] = block + jnp.eye(len(block)) if a == b else block
    index = {name: i.ravel() for name, i in unravel(np.arange(len(x)), start).items()}
    for other in problem.others:
        found = rows(index[other])
        for name, columns in index.items():
            blocks[other, name], blocks[name, other] = found[:, columns], found[:, columns].T
    return jnp.block([[blocks[a, b] for b in index] for a in index])


def item_curvatures(density: Density, free: Values) -> tuple[dict[str, Array], Pairs]:
    """Each item's log likelihood, differentiated in the GPs' values.

    Returns:
        The slopes [N, K] for each GP, and minus the second derivatives [K, L, N] for each pair
        of GPs. K is 1 for a GP without `outputs`.
    """
    problem, designs = density.problem, density.designs or {}
    values = problem.call.constrain({name: free[name] for name in problem.others}, density.fixed)
    residuals = {name: gp.residual for name, gp in designs.items()}
    means = {name: gp.project(free[f"{name}_weights"]) for name, gp in designs.items()}
    widths = {name: int(np.prod(mean.shape[1:])) for name, mean in means.items()}
    ends = np.cumsum(list(widths.values()))
    span = {name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)}

    def total(columns: Array) -> Array:
        latents = {name: columns[:, span[name]].reshape(means[name].shape) for name in span}
        return problem.log_likelihood(values, latents, residuals).sum()

    columns = jnp.column_stack(list(means.values()))
    slopes, product = jax.linearize(jax.grad(total), columns)
    bends = -jax.vmap(lambda e: product(jnp.broadcast_to(e, columns.shape)).T)(jnp.eye(ends[-1]))
    pairs = {(a, b): bends[span[a], span[b]] for a in span for b in span if a <= b}
    return {name: slopes[:, span[name]] for name in span}, pairs


def cavities(density: Density, free: Values, scales: Values) -> dict[str, Moments]:
    """Each GP's values at each item, with that item's own quadratic term taken out.

    `scales` has each GP's rows of the posterior's scale, [M, P] or [M, K, P].
    """
    slopes, curvatures = item_curvatures(density, free)
    found = {}
    for name, gp in (density.designs or {}).items():
        size, outputs = slopes[name].shape
        scale = scales[name].reshape(gp.basis.width, outputs, -1)
        covariance = _item_covariances(gp.basis, scale, size)
        bend = jnp.moveaxis(curvatures[name, name], 2, 0)
        cavity = jnp.linalg.solve(jnp.eye(outputs) - covariance @ bend, covariance)
        cavity = (cavity + jnp.swapaxes(cavity, 1, 2)) / 2
        # Where the other items' terms alone are no Gaussian, the marginal's covariance stands in.
        spectrum = jnp.linalg.eigvalsh(jnp.nan_to_num(cavity, nan=-1.0))
        proper = spectrum[:, 0] >= -1e-12 * jnp.abs(spectrum[:, -1])
        cavity = jnp.where(proper[:, None, None], cavity, covariance)
        shift = jnp.einsum("nkl,nl->nk", cavity, slopes[name]).reshape(gp.mean.shape)
        if gp.mean.ndim == 1:
            cavity = cavity[:, 0, 0] + (0.0 if gp.residual is None else gp.residual)
        found[name] = Moments(gp.project(free[f"{name}_weights"]) - shift, cavity)
    return found


def _item_covariances(basis: Rows, scale: Array, size: int) -> Array:
    """The covariances [N, K, K] of A u, where u [M, K] has `scale` [M, K, P]."""
    first, second, place = _upper_pairs(scale.shape[1])

    def entry(pair: tuple[Array, Array]) -> Array:
        covariance = scale[:, pair[0]] @ scale[:, pair[1]].T
        return join(map_blocks(lambda a: jnp.sum(a @ covariance * a, axis=1), basis.blocks), size)

    return jnp.moveaxis(lax.map(entry, (first, second))[place], 2, 0)


def _weighted_gram(left: Rows, right: Rows, weights: Array, *, symmetric: bool) -> Array:
    """Σ_n (a_n b_nᵀ) ⊗ weights[:, :, n], as [M K, M' L]."""
    rows, columns, _ = weights.shape
    if symmetric:
        first, second, place = _upper_pairs(rows)
        distinct = weights[first, second]
    else:
        distinct = weights.reshape(rows * columns, -1)
        place = np.arange(rows * columns).reshape(rows, columns)
    grams = lax.map(jax.checkpoint(lambda w: left.gram(w, right)), distinct)[place]
    return jnp.transpose(grams, (2, 0, 3, 1)).reshape(left.width * rows, right.width * columns)


def _upper_pairs(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The index pairs k ≤ l, and each entry's place [size, size] among them."""
    first, second = np.triu_indices(size)
    place = np.zeros((size, size), int)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place
