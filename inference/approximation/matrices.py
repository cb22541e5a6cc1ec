"""The GPs' prior matrices as NumPy arrays, for the methods whose linear algebra runs in LAPACK.

Only the kernel's entries are compiled, and that code is shared by all models with the same kernel
and sizes. A gradient goes back the same way: from the matrices to the kernel's own arrays by
`Matrices.pull_back`, and from those to the unconstrained hyperparameters by `through_priors`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from ambigp.inference.algebra.lapack import BasisGradient, Floats, cholesky
from ambigp.inference.runtime.compilation import blas_threads, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.hoisting import Hoisted
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.program import Template
from ambigp.models.gp.inducing import matching_rows
from ambigp.models.gp.prior import Prior, WeightPrior

type Cotangents = dict[str, list[Any]]
"""By GP, the gradient of something in each of its `Matrices.moving`."""


class Matrices(NamedTuple):
    """One GP's prior at given hyperparameters.

    Attributes:
        function: Gives the kernel's entries from `moving`.
        moving: Those of the prior's arrays that depend on hyperparameters.
        mean: [] or [K].
        matrix: K [M, M] if the prior is exact, and otherwise the basis A [N, M]. For sparse
            features it is the standard deviation [] of their weights.
        jitter: What is added to the diagonal of K.
        rows: For an exact prior, the row of K [N] that each item's input is.
        residual: FITC's d [N], if the prior has one.
        inverse_factor: chol(K_zz)⁻¹ [M, M], if the prior has a basis.
    """

    function: Hoisted
    moving: list[Array]
    mean: Floats
    matrix: Floats
    jitter: float = 0.0
    rows: NDArray[np.intp] | None = None
    residual: Floats | None = None
    inverse_factor: Floats | None = None

    def pull_back(
        self, of_matrix: Floats | BasisGradient, of_residual: Floats | None, of_mean: Floats
    ) -> list[Any]:
        """The gradient in `moving`, from those in `matrix`, `residual` and the outputs' means."""
        of_mean = np.reshape(of_mean if self.mean.size > 1 else np.sum(of_mean), self.mean.shape)
        if isinstance(of_matrix, BasisGradient):
            of_entries = self._through_whitening(of_matrix, of_residual)
        elif of_matrix.ndim:
            of_entries = [of_matrix, np.asarray(np.trace(of_matrix))]
        else:
            of_entries = [of_matrix]
        return to_numpy(self.function.pull_back(self.moving, [of_mean, *of_entries]))

    def _through_whitening(self, gradient: BasisGradient, of_residual: Floats | None) -> list[Any]:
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
    """A problem's GPs at any hyperparameters. It keeps whatever no hyperparameter changes.

    Attributes:
        first: Each GP's prior at the unconstrained hyperparameters `start`.
    """

    def __init__(self, problem: Problem, start: Values) -> None:
        arrays = _compiled_arrays(problem, start)[1]
        self.problem, self.first = problem, {k: _prior(problem, k, arrays[k]) for k in arrays}
        self._functions = {name: self._function(name, arrays[name]) for name in arrays}

    def at(self, free: Values) -> tuple[Values, dict[str, Matrices]]:
        """For unconstrained hyperparameters, their values and each GP's matrices."""
        values, arrays = _compiled_arrays(self.problem, free)
        return values, {name: self._matrices(name, arrays[name]) for name in arrays}

    def gradient(self, free: Values, cotangents: Cotangents) -> Values:
        """The gradient in the unconstrained hyperparameters that `cotangents` amount to."""
        gradient: Values = to_numpy(_gradient(self.problem, free, cotangents))
        return gradient

    def _function(
        self, name: str, arrays: Sequence[Array]
    ) -> tuple[Hoisted, NDArray[np.intp] | None]:
        """What computes a GP's mean and its kernel's entries; and `Matrices.rows`."""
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

        return Hoisted.of(entries, arrays, _moves(self.problem, name)), rows

    def _matrices(self, name: str, arrays: Sequence[Array]) -> Matrices:
        (function, rows), moving = self._functions[name], _moving(self.problem, name, arrays)
        mean, *entries = map(np.asarray, function(moving))
        if isinstance(self.first[name], WeightPrior):
            return Matrices(function, moving, mean, entries[0])
        if rows is not None:
            return Matrices(function, moving, mean, entries[0], float(entries[1]), rows)
        inducing, jitter, cross, diagonal = entries
        with blas_threads(*cross.shape):
            inverse = _inverse_factor(inducing + jitter * np.eye(len(inducing)))
            A = blas.dtrmm(1.0, inverse, cross.T, lower=True).T
        residual = None
        if self.first[name].has_residual:
            residual = np.maximum(diagonal - np.einsum("nm,nm->n", A, A), 1e-30)
        return Matrices(function, moving, mean, A, float(jitter), None, residual, inverse)


def through_priors(problem: Problem, free: Values, cotangents: Cotangents) -> Any:
    """A term whose gradient in the unconstrained hyperparameters passes the `cotangents` on."""
    arrays = _arrays(problem, free)[1]
    moving = {name: _moving(problem, name, arrays[name]) for name in arrays}
    return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, cotangents, moving)), jnp.zeros(()))


def _inverse_factor(covariance: Floats) -> Floats:
    """The inverse of the lower Cholesky factor; NaN if there is none, which fails the fit."""
    try:
        return np.asarray(lapack.dtrtri(cholesky(covariance.T), lower=True, overwrite_c=True)[0])
    except np.linalg.LinAlgError:
        return np.full_like(covariance, np.nan)


def _template(problem: Problem, name: str) -> Template:
    template = problem.program.sites[name].description
    assert template is not None
    return template


def _prior(problem: Problem, name: str, arrays: Sequence[Any]) -> Prior:
    remaining = iter(arrays)
    prior: Prior = _template(problem, name).filled(lambda _: next(remaining))
    return prior


def _moves(problem: Problem, name: str) -> list[bool]:
    """Which arrays of a GP's prior depend on hyperparameters."""
    return [bool(problem.program.sources(array)) for array in _template(problem, name).arrays]


def _moving(problem: Problem, name: str, arrays: Sequence[Array]) -> list[Array]:
    return [array for array, moves in zip(arrays, _moves(problem, name), strict=True) if moves]


def _arrays(problem: Problem, free: Values) -> tuple[Values, dict[str, list[Array]]]:
    """The hyperparameters on their own scales, and the arrays of each GP's prior."""
    replay = problem.replay(values := problem.constrain(free))
    variables = {name: _template(problem, name).arrays for name in problem.gps}
    return values, {name: [jnp.asarray(replay[i]) for i in variables[name]] for name in variables}


_compiled_arrays = quick_jit(_arrays)


@quick_jit
def _gradient(problem: Problem, free: Values, cotangents: Cotangents) -> Any:
    return jax.grad(lambda free: through_priors(problem, free, cotangents))(free)
