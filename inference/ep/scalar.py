"""EP's arithmetic where each predictor is one scalar GP, as in every two-class classifier.

Compiling takes most of a small fit, so here a model compiles little but its likelihood. The
kernel's code is shared by all models, and the rest of a sweep is NumPy and LAPACK. An exact prior
stays in its N × N form, in which a sweep is one Cholesky factorisation and one triangular inverse.
`gradient.py` derives the evidence's gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.algebra.lapack import Floats, exact_posterior, sparse_posterior
from ambigp.inference.ep.fixed_point import FixedPoint
from ambigp.inference.ep.sweep import Belief, Sites, Sweep, Tilt, matched, unpacked, with_cavities
from ambigp.inference.runtime.compilation import blas_threads, jit, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import is_plain
from ambigp.inference.trace.hoisting import Hoisted
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.program import Template
from ambigp.models.gp.inducing import matching_rows
from ambigp.models.gp.prior import Moments, Prior

_MOST_ENTRIES = 4e6  # of a tall basis; a larger one is better worked on in blocks
_ROUGH_TOL = 1e-2  # from which single precision will do
_FEW_ITEMS = 2048  # for which optimising the code of a closed-form likelihood would not pay


def suits(problem: Problem) -> bool:
    """Whether `ScalarEngine` can fit a problem, and should."""
    if problem.structure is None or problem.obstacle or jax.default_backend() != "cpu":
        return False
    blocks, gps = problem.structure.blocks, problem.gps.values()
    sizes = [(gp.values[0], gp.weights[0]) for gp in gps]
    return (
        len(blocks) == len(gps)
        and all(is_plain(problem, block) for block in blocks)
        and all(gp.values == (problem.factors.size,) for gp in gps)
        and all(rows * count <= _MOST_ENTRIES or rows <= 8 * count for rows, count in sizes)
    )


class _GP(NamedTuple):
    """How a GP's matrices follow from its hyperparameters.

    Attributes:
        matrices: Gives K [M, M] and its jitter if the prior is exact, else A [N, M] and d [N];
            and the mean.
        own: For an exact prior, the inducing input [N] that each item's input is.
        has_residual: Whether d counts.
    """

    matrices: Hoisted
    own: Any
    has_residual: bool


class ScalarEngine:
    """The `Engine` of a problem that it `suits`. It keeps what no hyperparameter changes."""

    def __init__(self, problem: Problem, power: float) -> None:
        self.problem, self.power = problem, power
        self.copies = np.asarray(problem.factors.copies) / power
        self.gps: dict[str, _GP] = {}
        structure = problem.structure
        assert structure is not None
        tempered = power != 1 or problem.factors.tempered
        closed = not structure.numerical(structure.blocks, tempered=tempered)
        self.tilted = _quick_tilted if closed and len(self.copies) <= _FEW_ITEMS else _fast_tilted

    def __call__(self, free: Values, tol: float) -> "ScalarSweeper":
        values, arrays = _priors(self.problem, free)
        self.gps = self.gps or {k: _prepare(self.problem, k, own) for k, own in arrays.items()}
        return ScalarSweeper(self, free, values, arrays, rough=tol >= _ROUGH_TOL)


class ScalarSweeper:
    """A `Sweeper` at the unconstrained hyperparameters `free`, where the priors have `arrays`."""

    def __init__(
        self,
        engine: ScalarEngine,
        free: Values,
        values: Values,
        arrays: dict[str, list[Array]],
        *,
        rough: bool,
    ) -> None:
        self.rough = rough
        self.engine, self.problem, self.free, self.values = engine, engine.problem, free, values
        self.moving = {k: _moving(self.problem, k, own) for k, own in arrays.items()}
        self.matrices = {
            name: [np.asarray(each) for each in gp.matrices(self.moving[name])]
            for name, gp in engine.gps.items()
        }
        shape = len(engine.copies), 1
        self.offsets = {k: np.broadcast_to(each[2], shape) for k, each in self.matrices.items()}
        self.no_cotangents = jax.tree.map(lambda x: np.zeros(x.shape), self.moving)

    @np.errstate(all="ignore")  # an improper cavity shows as NaN
    def sweep(self, sites: Sites) -> Sweep | None:
        own, copies = unpacked(self.problem, sites), self.engine.copies
        try:
            beliefs = {name: self._belief(name, *own[name]) for name in own}
        except np.linalg.LinAlgError:
            return None
        found = self._tilted(beliefs, self.no_cotangents)
        slopes = jax.tree.map(lambda x: (x.T / np.where(copies > 0, copies, 1)).T, found.slopes)
        sizes = {name: gp.weights[0] for name, gp in self.problem.gps.items()}
        tilts = [Tilt(*own[k], beliefs[k], slopes[k], copies, sizes[k]) for k in own]
        total = found.log_mass + sum(each.log_normaliser for each in beliefs.values())
        return Sweep(beliefs, *matched(tilts, len(copies)), total)

    def gradient(self, point: FixedPoint) -> tuple[Any, Values]:
        beliefs, cotangents = point.sweep.beliefs, dict[str, Any](self.no_cotangents)
        if any(gp.has_residual for gp in self.engine.gps.values()):
            slopes = self._tilted(beliefs, self.no_cotangents).slopes
        for name, (T, nu) in unpacked(self.problem, point.sites).items():
            gp, (matrix, _, mean), q = self.engine.gps[name], self.matrices[name], beliefs[name]
            if not self.moving[name]:
                continue
            with blas_threads(*matrix.shape):
                of_matrix = q.root.gradient()
            if gp.own is not None:
                of_diagonal = np.asarray(np.trace(of_matrix))
            else:
                of_diagonal = (
                    slopes[name].variance[:, 0, 0] if gp.has_residual else np.zeros(len(T))
                )
            of_mean = self.engine.copies @ (nu - T[:, 0] * q.marginal.mean)
            own = of_matrix, of_diagonal, of_mean.reshape(mean.shape)
            cotangents[name] = to_numpy(gp.matrices.pull_back(self.moving[name], own))
        found = self._tilted(beliefs, cotangents)
        return found.log_prior, found.gradient

    def weights(self, belief: Belief) -> tuple[Any, Any]:
        with blas_threads(size := len(belief.root.mean), size):
            found: tuple[Any, Any] = belief.root.weights()
        return found

    def predictors(self, of_parts: dict[str, Moments]) -> dict[str, Moments]:
        found = {}
        for name, (mean, variance) in of_parts.items():
            if self.engine.gps[name].has_residual:
                variance = variance + self.matrices[name][1][:, None, None]
            found[name] = Moments(self.offsets[name] + mean, variance)
        return found

    def _belief(self, name: str, T: Floats, nu: Floats) -> Belief:
        """A GP's belief, whose `root` is the whole `Posterior`."""
        (matrix, jitter, _), own = self.matrices[name], self.engine.gps[name].own
        copies = self.engine.copies
        sites = copies * T[:, 0, 0], copies * nu[:, 0]
        with blas_threads(*matrix.shape):
            if own is None:
                q, own = sparse_posterior(matrix, *sites), slice(None)
            else:  # items with the same input pool their sites
                pooled = (np.bincount(own, each, len(matrix)) for each in sites)
                q = exact_posterior(matrix, float(jitter), *pooled, rough=self.rough)
        marginal = Moments(q.mean[own, None], q.variance[own, None, None])
        return with_cavities(None, q, marginal, q.log_mass, T, nu, copies)

    def _tilted(self, beliefs: dict[str, Belief], cotangents: dict[str, Any]) -> "_Tilted":
        cavities = self.predictors({name: each.cavity for name, each in beliefs.items()})
        engine = self.engine
        return to_numpy(engine.tilted(self.problem, self.free, engine.power, cavities, cotangents))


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
    return [bool(problem.program.sources(each)) for each in _template(problem, name).arrays]


def _moving(problem: Problem, name: str, arrays: Sequence[Array]) -> list[Array]:
    return [array for array, moves in zip(arrays, _moves(problem, name), strict=True) if moves]


def _prepare(problem: Problem, name: str, arrays: Sequence[Array]) -> _GP:
    prior = _prior(problem, name, arrays)
    own = matching_rows(prior.inputs, prior.inducing) if prior.exact else None

    def matrices(arrays: Sequence[Array]) -> tuple[Array, ...]:
        prior = _prior(problem, name, arrays)
        if own is None:
            return *prior.basis(prior.inputs, prior.whitening()), prior.mean
        return prior.kernel(prior.inducing, prior.inducing), prior.jitter(), prior.mean

    return _GP(Hoisted.of(matrices, arrays, _moves(problem, name)), own, prior.has_residual)


def _arrays_at(problem: Problem, free: Values) -> tuple[Values, dict[str, list[Array]]]:
    """The hyperparameters on their own scales, and the arrays of each GP's prior."""
    replay = problem.replay(values := problem.constrain(free))
    each = {name: _template(problem, name).arrays for name in problem.gps}
    return values, {name: [jnp.asarray(replay[i]) for i in own] for name, own in each.items()}


class _Tilted(NamedTuple):
    """All that a model has to compile, in one program.

    Attributes:
        log_mass: Σ copies · log Z, with the observations that depend on no GP.
        slopes: Its gradient in the cavities.
        log_prior: Of the hyperparameters.
        gradient: Of the log evidence and the log prior, given the cotangents of the GPs' priors.
    """

    log_mass: Any
    slopes: dict[str, Moments]
    log_prior: Any
    gradient: Values


def _tilted(
    problem: Problem,
    free: Values,
    power: float,
    cavities: dict[str, Moments],
    cotangents: dict[str, list[Array]],
) -> _Tilted:
    def objective(free: Values, cavities: dict[str, Moments]) -> tuple[Array, tuple[Array, Array]]:
        (values, arrays), copies = _arrays_at(problem, free), problem.factors.copies
        each = log_expected_likelihood(problem, values, cavities, power=power)
        log_mass = jnp.sum(copies * jnp.where(copies > 0, each, 0.0)) / power
        log_mass += problem.log_other_observations(problem.replay(values))
        moving = {name: _moving(problem, name, own) for name, own in arrays.items()}
        chained = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, cotangents, moving)))
        log_prior = problem.log_search_prior(free)
        return log_mass + log_prior + chained, (log_mass, log_prior)

    differentiated = jax.grad(objective, (0, 1), has_aux=True)
    (gradient, slopes), (log_mass, log_prior) = differentiated(free, cavities)
    return _Tilted(log_mass, slopes, log_prior, gradient)


_priors = quick_jit(_arrays_at)
_quick_tilted, _fast_tilted = quick_jit(_tilted), jit(_tilted)
