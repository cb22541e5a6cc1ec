"""The GPs' prior matrices as NumPy arrays, for the methods whose linear algebra runs in LAPACK.

Only the kernel's entries are compiled, and that code is shared by all models with the same kernel
and sizes. A gradient goes back the same way: from the matrices to the kernel's own arrays by
`Matrices.pull_back`, and from those to the unconstrained hyperparameters by `through_priors`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import blas, lapack

from ambigp.arrays import Floats, Indices
from ambigp.inference.algebra.lapack import BasisGradient, cholesky
from ambigp.inference.runtime.compilation import blas_threads, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.hoisting import Hoisted
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.inducing import matching_rows
from ambigp.models.gp.prior import Prior, WeightPrior

type Cotangents = dict[str, list[Array]]
"""By GP, the gradient of some scalar with respect to each array in its `Matrices.moving`."""


class Matrices(NamedTuple):
    """One GP's prior at given hyperparameters, in the notation of `models/gp/prior.py`.

    Attributes:
        function: The compiled map from `moving` to the mean and the kernel's entries.
        moving: The prior's arrays that depend on hyperparameters, such as its lengthscale.
        mean: The GP's constant mean, as a scalar or with one for each output.
        matrix: The covariance K [M, M] if the prior is exact, and otherwise the basis A [N, M]. For
            sparse features it is a scalar: the standard deviation of their weights.
        jitter: What is added to the diagonal of K.
        rows: For an exact prior, each item's row of K, [N]. Items with equal inputs share one.
        residual: FITC's variance d [N], if the prior has one.
        inverse_factor: chol(K_zz)⁻¹ [M, M], if the prior has a basis.
    """

    function: Hoisted
    moving: list[Array]
    mean: Floats
    matrix: Floats
    jitter: float = 0.0
    rows: Indices | None = None
    residual: Floats | None = None
    inverse_factor: Floats | None = None

    def pull_back(
        self, of_matrix: Floats | BasisGradient, of_residual: Floats | None, of_mean: Floats
    ) -> list[Array]:
        """Carry a scalar's gradient back from this prior's matrices to the arrays in `moving`.

        Args:
            of_matrix: The gradient in `matrix`; a `BasisGradient` if that is a basis.
            of_residual: The gradient in `residual`, or None if there is none.
            of_mean: The gradient in each output's mean.
        """
        of_mean = np.reshape(of_mean if self.mean.size > 1 else np.sum(of_mean), self.mean.shape)
        if isinstance(of_matrix, BasisGradient):
            of_entries = self._through_whitening(of_matrix, of_residual)
        elif of_matrix.ndim:  # an exact prior: the gradients in K and in its jitter
            of_entries = [of_matrix, np.asarray(np.trace(of_matrix))]
        else:  # sparse features: the gradient in the weights' standard deviation
            of_entries = [of_matrix]
        return to_numpy(self.function.pull_back(self.moving, [of_mean, *of_entries]))

    def _through_whitening(
        self, gradient: BasisGradient, of_residual: Floats | None
    ) -> list[Floats]:
        """The gradients in K_zz, its jitter, K_xz and diag(K_xx), where A = K_xz L⁻ᵀ.

        What is differentiated depends on A Aᵀ alone, so the gradients are Ā L⁻¹ in K_xz and
        -L⁻ᵀ Aᵀ Ā L⁻¹ / 2 in K_zz, whichever root L of K_zz is.
        """
        assert self.inverse_factor is not None
        (of_basis, projected), A, inverse = gradient, self.matrix, self.inverse_factor
        if of_residual is None:
            of_residual = np.zeros(len(A))
        else:  # d = diag(K_xx) - rowsum(A²)
            through_residual = -2 * of_residual[:, None] * A
            of_basis, projected = of_basis + through_residual, projected + A.T @ through_residual
        of_cross = blas.dtrmm(1.0, inverse, of_basis.T, lower=True, trans_a=True, overwrite_b=True)
        of_inducing = -inverse.T @ projected @ inverse / 2
        return [of_inducing, np.asarray(np.trace(of_inducing)), of_cross.T, of_residual]


class Priors:
    """Computes a problem's `Matrices` at any hyperparameters, and keeps what none of them changes.

    Attributes:
        first: Each GP's `Prior` at the unconstrained hyperparameters `start`.
    """

    def __init__(self, problem: Problem, start: Values) -> None:
        arrays = _compiled_arrays(problem, start)[1]
        self.problem, self.first = problem, {k: _prior(problem, k, arrays[k]) for k in arrays}
        self._functions = {name: self._function(name, arrays[name]) for name in arrays}

    def at(self, free: Values) -> tuple[Values, dict[str, Matrices]]:
        """The hyperparameters `free` on their own scales, and each GP's matrices at them."""
        values, arrays = _compiled_arrays(self.problem, free)
        return values, {name: self._matrices(name, arrays[name]) for name in arrays}

    def gradient(self, free: Values, cotangents: Cotangents) -> Values:
        """Carry `cotangents` back to a gradient in the unconstrained hyperparameters, at `free`."""
        return to_numpy(_gradient(self.problem, free, cotangents))

    def _function(self, name: str, arrays: Sequence[Array]) -> tuple[Hoisted, Indices | None]:
        """The `function` and the `rows` of GP `name`'s `Matrices`, given its prior's `arrays`."""
        first = self.first[name]
        has_rows = first.exact and not isinstance(first, WeightPrior)
        rows = matching_rows(first.inputs, first.inducing) if has_rows else None

        def entries(arrays: Sequence[Array]) -> list[Array]:
            prior = _prior(self.problem, name, arrays)
            if isinstance(prior, WeightPrior):
                return [prior.mean, prior.whitening()]
            kernel, X, Z = prior.kernel, prior.inputs, prior.inducing
            at_inducing = [prior.mean, kernel(Z, Z), prior.jitter()]
            if rows is not None:
                return at_inducing
            return [*at_inducing, kernel(X, Z), kernel.diagonal(X)]

        return Hoisted.of(entries, arrays, _which_move(self.problem, name)), rows

    def _matrices(self, name: str, arrays: Sequence[Array]) -> Matrices:
        (function, rows), moving = self._functions[name], _moving(self.problem, name, arrays)
        mean, *entries = map(np.asarray, function(moving))
        if isinstance(self.first[name], WeightPrior):
            return Matrices(function, moving, mean, entries[0])
        if rows is not None:
            return Matrices(function, moving, mean, entries[0], float(entries[1]), rows)
        K_zz, jitter, K_xz, diagonal = entries
        with blas_threads(*K_xz.shape):
            inverse = _inverse_factor(K_zz + jitter * np.eye(len(K_zz)))
            A = blas.dtrmm(1.0, inverse, K_xz.T, lower=True).T
        residual = None
        if self.first[name].has_residual:
            residual = np.maximum(diagonal - np.einsum("nm,nm->n", A, A), 1e-30)
        return Matrices(function, moving, mean, A, float(jitter), None, residual, inverse)


def through_priors(problem: Problem, free: Values, cotangents: Cotangents) -> Array:
    """Σ cotangent · moving array, as a function of the unconstrained hyperparameters `free`.

    Its value means nothing. Adding it to an objective adds the `cotangents`, carried back through
    the priors, to that objective's gradient.
    """
    arrays = _arrays(problem, free)[1]
    moving = {name: _moving(problem, name, arrays[name]) for name in arrays}
    products: list[Array] = jax.tree.leaves(jax.tree.map(jnp.vdot, cotangents, moving))
    return sum(products, jnp.zeros(()))


def _inverse_factor(covariance: Floats) -> Floats:
    """The inverse of the lower Cholesky factor; NaN if there is none, which fails the fit."""
    try:
        return np.asarray(lapack.dtrtri(cholesky(covariance.T), lower=True, overwrite_c=True)[0])
    except np.linalg.LinAlgError:
        return np.full_like(covariance, np.nan)


def _prior(problem: Problem, name: str, arrays: Sequence[Array]) -> Prior:
    """GP `name`'s prior, with `arrays` filled into its template in order."""
    remaining = iter(arrays)
    prior: Prior = problem.program.prior(name).filled(lambda _: next(remaining))
    return prior


def _which_move(problem: Problem, name: str) -> list[bool]:
    """For each array of GP `name`'s prior, whether it depends on any hyperparameter."""
    return [bool(problem.program.sources(array)) for array in problem.program.prior(name).arrays]


def _moving(problem: Problem, name: str, arrays: Sequence[Array]) -> list[Array]:
    """The arrays that depend on hyperparameters, among the `arrays` of GP `name`'s prior."""
    return [array for array, moves in zip(arrays, _which_move(problem, name), strict=True) if moves]


def _arrays(problem: Problem, free: Values) -> tuple[Values, dict[str, list[Array]]]:
    """The hyperparameters on their own scales, and the arrays of each GP's prior."""
    replay = problem.replay(values := problem.constrain(free))
    variables = {name: problem.program.prior(name).arrays for name in problem.gps}
    return values, {name: [jnp.asarray(replay[i]) for i in variables[name]] for name in variables}


_compiled_arrays = quick_jit(_arrays)


@quick_jit
def _gradient(problem: Problem, free: Values, cotangents: Cotangents) -> Values:
    gradient: Values = jax.grad(lambda free: through_priors(problem, free, cotangents))(free)
    return gradient
