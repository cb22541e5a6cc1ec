"""The posterior of standard normal weights w, given a Gaussian site on each item's B_n w.

Item n has D predictors x = B_n w, and a site exp(νᵀx - xᵀ T x / 2) on them. The posterior's
precision and mean are then

    Λ = I + Σ_n B_nᵀ T_n B_n,        Λ⁻¹ Σ_n B_nᵀ ν_n.

The basis B [N, D, weights] is never stored whole. `Basis` holds it in up to three parts:

- `Shared`: the weights of a GP with K outputs, which all use one matrix A [N, M].
- Dense: weights of which any item may read any.
- `Grouped`: weights that come in groups, of which each item reads one, as with a random effect.
  Their part of Λ is block diagonal, and is eliminated by its Schur complement, so the cost is
  linear in the groups.

A basis has a shared part or a grouped one, never both. "In blocks of rows" means cut up by
`runtime.blocks.split`.
"""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ambigp.arrays import Indices
from ambigp.inference.algebra import small
from ambigp.inference.runtime.blocks import join, map_blocks, split, sum_blocks
from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.prior import Moments


class Shared(NamedTuple):
    """The part of a basis that belongs to a GP with K outputs, and so with weights u [M, K].

    Item n's predictor `first` + k gains coefficient[n, k] · A[n] · u[:, k].

    Attributes:
        blocks: A [N, M], in blocks of rows.
        coefficient: [N, K].
        first: The predictor that output 0 drives.
    """

    blocks: Array
    coefficient: Array
    first: int

    @property
    def columns(self) -> slice:
        """The K predictors that the outputs drive, among an item's D."""
        return slice(self.first, self.first + self.coefficient.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        """(M, K), the shape of the weights."""
        return self.blocks.shape[-1], self.coefficient.shape[1]


class Grouped(NamedTuple):
    """The part of a basis whose weights v [groups, Q] come in groups.

    Item n's predictors gain coefficient[n] @ v[group[n]].

    Attributes:
        group: The group that each item reads, [N].
        coefficient: [N, D, Q].
        groups: The number of groups.
    """

    group: Array
    coefficient: Array
    groups: int

    def total(self, by_item: Array) -> Array:
        """Sum an array [N, ...] over the items of each group, to give [groups, ...]."""
        return jax.ops.segment_sum(by_item, self.group, self.groups)


class Root(NamedTuple):
    """A square root R of a posterior's covariance R Rᵀ, over P ungrouped weights and any groups.

    R turns standard normal noise (a, b) into offsets from the mean. The ungrouped weights move by u
    = scale @ a, and those of group g by local[g] @ (b[g] - coupling[g] @ u).

    Attributes:
        scale: A root [P, P] of the ungrouped weights' covariance, which is upper triangular.
        log_determinant: The log determinant of the whole precision; NaN unless that is positive
            definite.
        local: Roots [groups, Q, Q] of each group's covariance given u, or None without groups.
        coupling: How each group depends on u, [groups, Q, P], or None without groups.
    """

    scale: Array
    log_determinant: Array
    local: Array | None = None
    coupling: Array | None = None

    def times(self, noise: Array) -> Array:
        """R times a vector, which has the ungrouped weights first and then each group's."""
        u = self.scale @ noise[: len(self.scale)]
        if self.local is None or self.coupling is None:
            return u
        group_noise = noise[len(u) :].reshape(self.local.shape[:2]) - self.coupling @ u
        return jnp.concatenate([u, small.product(self.local, group_noise).ravel()])

    def variances(self) -> Array:
        """The diagonal of the covariance."""
        ungrouped = jnp.sum(self.scale**2, axis=1)
        if self.local is None or self.coupling is None:
            return ungrouped
        through_ungrouped = small.product(self.local, self.coupling) @ self.scale
        grouped = jnp.sum(self.local**2, axis=2) + jnp.sum(through_ungrouped**2, axis=2)
        return jnp.concatenate([ungrouped, grouped.ravel()])

    def transposed_times(self, vector: Array) -> Array:
        """Rᵀ times a vector. `times` of the result is the covariance times that vector."""
        ungrouped = vector[: len(self.scale)]
        if self.local is None or self.coupling is None:
            return ungrouped @ self.scale
        by_group = vector[len(ungrouped) :].reshape(self.local.shape[:2])
        grouped = small.product(self.local.mT, by_group)
        ungrouped -= jnp.tensordot(grouped, self.coupling)
        return jnp.concatenate([ungrouped @ self.scale, grouped.ravel()])


def inverse_root(precision: Array) -> Root:
    """The root L⁻ᵀ of the covariance whose precision [P, P] is L Lᵀ. It has no groups."""
    factor = lax.linalg.cholesky(precision, symmetrize_input=False)
    scale = solve_triangular(factor, jnp.eye(len(factor)), lower=True).T
    return Root(scale, 2 * jnp.log(jnp.diag(factor)).sum())


class Basis(Immutable):
    """The linear map B [N, D, weights] from the weights to each item's D predictors.

    The weights are in the order shared, dense, grouped.

    Attributes:
        items: The number of items, N.
        dense: The columns of B for the dense weights, [N, D, dense weights], in blocks of rows.
        shared: The part for a vector-valued GP, if there is one.
        grouped: The part for weights in groups, if there is one.
    """

    items: int
    dense: Array
    shared: Shared | None = None
    grouped: Grouped | None = None

    @property
    def ungrouped(self) -> int:
        """The number of shared and dense weights."""
        return self.dense.shape[-1] + (int(np.prod(self.shared.shape)) if self.shared else 0)

    @property
    def size(self) -> int:
        """The number of weights."""
        grouped = self.grouped
        return self.ungrouped + (grouped.groups * grouped.coefficient.shape[-1] if grouped else 0)

    def project(self, weights: Array) -> Array:
        """The predictors B w [N, D], for flat `weights` w."""
        num_shared = self.ungrouped - self.dense.shape[-1]
        predictors = join(self.dense @ weights[num_shared : self.ungrouped], self.items)
        if shared := self.shared:
            shared_weights = weights[:num_shared].reshape(shared.shape)
            outputs = join(shared.blocks @ shared_weights, len(predictors))
            predictors = predictors.at[:, shared.columns].add(shared.coefficient * outputs)
        if grouped := self.grouped:
            group_weights = weights[self.ungrouped :].reshape(grouped.groups, -1)
            predictors += small.product(grouped.coefficient, group_weights[grouped.group])
        return predictors

    def posterior(self, T: Array, nu: Array, prior: Array | float = 1.0) -> tuple[Root, Array]:
        """The weights' posterior, given a site on each item.

        Args:
            T: The sites' precisions, [N, D, D].
            nu: Their shifts ν, [N, D].
            prior: The weights' prior precision: one number for all, or one for each.

        Returns:
            A root of the covariance, and the shift Bᵀν. The mean is the covariance times that
            shift.
        """
        prior = jnp.broadcast_to(prior, (self.size,))
        gram, shift = sum_blocks(_dense_sums, self.dense, split(T), split(nu))
        if self.shared:
            gram, shift = _with_shared(self.shared, self.dense, T, nu, gram, shift)
        precision = gram + jnp.diag(prior[: len(gram)])
        if not (grouped := self.grouped):
            return inverse_root(precision), shift

        # Each group's own block of the precision is L Lᵀ, and its `local` root is L⁻ᵀ.
        weighted = small.product(grouped.coefficient.mT, T)
        identity = jnp.eye(grouped.coefficient.shape[-1])
        group_prior = prior[len(gram) :].reshape(grouped.groups, -1, 1)
        group_gram = grouped.total(small.product(weighted, grouped.coefficient))
        factor = small.cholesky(group_prior * identity + group_gram)
        local = small.solve(factor, jnp.broadcast_to(identity, factor.shape)).mT
        # Integrating the groups out leaves the other weights with the Schur complement.
        cross = grouped.total(small.product(weighted, join(self.dense, self.items)))
        coupling = small.product(local.mT, cross)
        schur = inverse_root(precision - jnp.tensordot(coupling, coupling, ((0, 1), (0, 1))))
        log_determinant = schur.log_determinant + 2 * jnp.log(small.diagonal(factor)).sum()
        group_shift = grouped.total(small.product(grouped.coefficient.mT, nu))
        root = Root(schur.scale, log_determinant, local, coupling)
        return root, jnp.concatenate([shift, group_shift.ravel()])

    def marginals(self, mean: Array, root: Root) -> Moments:
        """The predictors' means [N, D] and covariances [N, D, D], for the weights' Gaussian."""
        if self.shared:
            return Moments(self.project(mean), _shared_covariances(self, self.shared, root.scale))
        if not (grouped := self.grouped):
            in_blocks = map_blocks(lambda b: (b @ mean, _covariances(b, root.scale)), self.dense)
            return Moments(*(join(moment, self.items) for moment in in_blocks))
        assert root.local is not None
        assert root.coupling is not None
        # An item's predictors vary with its group's own noise, and with the ungrouped weights.
        group_root = small.product(grouped.coefficient, root.local[grouped.group])
        coupling = root.coupling

        def of_block(b: Array, group_root: Array, group: Array) -> Array:
            return _covariances(b - small.product(group_root, coupling[group]), root.scale)

        in_blocks = map_blocks(of_block, self.dense, split(group_root), split(grouped.group))
        covariances = join(in_blocks, self.items) + small.product(group_root, group_root.mT)
        return Moments(self.project(mean), covariances)


def _dense_sums(b: Array, T: Array, nu: Array) -> tuple[Array, Array]:
    """Σ_n b_nᵀ T_n b_n [P, P] and Σ_n b_nᵀ ν_n [P], over a block `b` [rows, D, P] of a basis.

    The first is symmetric, so it is computed in strips that skip most of its upper triangle.
    """
    shape = nu.size, b.shape[-1]
    weighted, b = small.product(T, b).reshape(shape).T, b.reshape(shape)
    strips = [(weighted[i:j] @ b[:, :j], j) for i, j in _strips(shape[1])]
    lower = jnp.concatenate([jnp.pad(strip, ((0, 0), (0, shape[1] - j))) for strip, j in strips])
    return jnp.tril(lower) + jnp.tril(lower, -1).T, nu.ravel() @ b


def _covariances(b: Array, scale: Array) -> Array:
    """(b_n S)(b_n S)ᵀ [rows, D, D], for a block `b` [rows, D, P] of a basis and `scale` S.

    S is upper triangular, so it is taken in strips of columns that skip most of its zeros.
    """
    flat, total = b.reshape(len(b) * b.shape[1], len(scale)), jnp.zeros(())
    for i, j in _strips(len(scale)):
        strip = (flat[:, :j] @ scale[:j, i:j]).reshape(*b.shape[:2], j - i)
        total += jnp.sum(strip[:, :, None] * strip[:, None], axis=-1)
    return total


def _strips(width: int) -> list[tuple[int, int]]:
    """The bounds of up to four strips that cover `width` columns. Narrow matrices get one."""
    count = min(4, max(1, width // 128))
    return list(pairwise(width * i // count for i in range(count + 1)))


def _with_shared(
    shared: Shared, dense: Array, T: Array, nu: Array, gram: Array, shift: Array
) -> tuple[Array, Array]:
    """Extend the dense weights' `gram` BᵀT B and `shift` Bᵀν to the shared weights, in front.

    Outputs k and l have the block Aᵀ diag(c_k T_kl c_l) A [M, M], where c is the coefficient. It is
    computed once for each pair k ≤ l.
    """
    (inducing, outputs), c = shared.shape, shared.coefficient
    output_rows = c[:, :, None] * T[:, shared.columns]  # [N, K, D]
    first, second, place = _upper_pairs(outputs)

    def gram_of_pair(precisions: Array) -> Array:
        total: Array = sum_blocks(lambda a, t: (a.T * t) @ a, shared.blocks, split(precisions))
        return total

    def cross_and_shift(
        A: Array, dense: Array, output_rows: Array, output_nu: Array
    ) -> tuple[Array, Array]:
        """One block's part of Bᵀ T B between the shared and the dense weights, and of Bᵀν.

        Args:
            A, dense: The block's rows of the shared basis [rows, M] and the dense one [rows, D, P].
            output_rows, output_nu: Its rows of c T [rows, K, D] and of c ν [rows, K].
        """
        return jnp.tensordot(A, small.product(output_rows, dense), (0, 0)), A.T @ output_nu

    pair_precisions = (output_rows[:, :, shared.columns] * c[:, None])[:, first, second]
    pair_grams = lax.map(jax.checkpoint(gram_of_pair), pair_precisions.T)
    shared_gram = pair_grams[place].transpose(2, 0, 3, 1)  # [M, K, M, K]
    blocks = shared.blocks, dense, split(output_rows), split(c * nu[:, shared.columns])
    cross, shared_shift = sum_blocks(cross_and_shift, *blocks)
    size = inducing * outputs
    shared_gram, cross = shared_gram.reshape(size, size), cross.reshape(size, len(gram))
    whole_gram = jnp.block([[shared_gram, cross], [cross.T, gram]])
    return whole_gram, jnp.concatenate([shared_shift.ravel(), shift])


def _shared_covariances(basis: Basis, shared: Shared, scale: Array) -> Array:
    """The predictors' covariances [N, D, D], for a basis with a shared part.

    They are the sum of three terms: among the GP's outputs, between those and the dense part, and
    within the dense part. `scale` is the upper triangular root of all the weights' covariance.
    """
    size, c, columns = int(np.prod(shared.shape)), shared.coefficient, shared.columns
    shared_rows, dense_scale = scale[:size].reshape(*shared.shape, -1), scale[size:, size:]
    first, second, place = _upper_pairs(shared.shape[1])

    def covariance_of_pair(pair: tuple[Array, Array]) -> Array:
        covariance = shared_rows[:, pair[0]] @ shared_rows[:, pair[1]].T
        by_item = map_blocks(lambda a: jnp.sum(a @ covariance * a, axis=1), shared.blocks)
        return join(by_item, basis.items)

    shared_with_dense = shared_rows[:, :, size:] @ dense_scale.T  # the weights' covariance

    def cross_and_dense(A: Array, dense: Array) -> tuple[Array, Array]:
        cross = jnp.einsum("nkp,ndp->nkd", jnp.tensordot(A, shared_with_dense, 1), dense)
        return cross, _covariances(dense, dense_scale)

    in_blocks = map_blocks(cross_and_dense, shared.blocks, basis.dense)
    cross, total = (join(blocks, basis.items) for blocks in in_blocks)
    cross *= c[:, :, None]
    by_pair = lax.map(covariance_of_pair, (first, second))  # [pairs, N]
    outputs = jnp.moveaxis(by_pair[place], 2, 0) * small.outer(c)
    total = total.at[:, columns].add(cross).at[:, :, columns].add(cross.mT)
    return total.at[:, columns, columns].add(outputs)


def _upper_pairs(size: int) -> tuple[Indices, Indices, Indices]:
    """The pairs of indices k ≤ l below `size`, as an array of k and an array of l.

    The third result [size, size] gives the position of the pair {k, l} in those arrays.
    """
    first, second = np.triu_indices(size)
    place = np.zeros((size, size), int)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place
