"""EP's arithmetic where each predictor is one scalar GP, as in every two-class classifier.

Compiling takes most of a small fit, so here a model compiles little but its likelihood. The
kernel's code is shared by all models, and the rest of a sweep is NumPy and LAPACK. An exact prior
stays in its N × N form, in which a sweep is one Cholesky factorisation and one triangular inverse.
`gradient.py` derives the evidence's gradient.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.arrays import Floats
from ambigp.inference.algebra.basis import Root
from ambigp.inference.algebra.lapack import exact_posterior, sparse_posterior
from ambigp.inference.approximation.matrices import Cotangents, Priors, through_priors
from ambigp.inference.ep.fixed_point import FixedPoint
from ambigp.inference.ep.sweep import (
    Belief,
    PackedSites,
    Sweep,
    Tilt,
    matched,
    unpacked,
    with_cavities,
)
from ambigp.inference.runtime.compilation import blas_threads, jit, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import is_plain
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Moments

_MOST_ENTRIES = 4e6  # the most that a tall basis may have; a larger one is better held in blocks
_ROUGH_TOL = 1e-2  # at a tolerance as loose as this, single precision will do
_FEW_ITEMS = 2048  # up to so many, optimising the code of a closed-form likelihood does not pay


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


class ScalarEngine:
    """The `Engine` of a problem that it `suits`. It keeps what no hyperparameter changes.

    Attributes:
        power: Below 1 for fractional EP.
        copies: How many times each item's site counts, [N].
        priors: Computes the GPs' matrices.
        tilted: The compiled `_tilted`.
    """

    def __init__(self, problem: Problem, power: float) -> None:
        self.problem, self.power = problem, power
        self.copies = np.asarray(problem.factors.copies) / power
        self.priors = Priors(problem, problem.hyperparameter_start)
        structure = problem.structure
        assert structure is not None
        tempered = power != 1 or problem.factors.tempered
        closed = not structure.numerical(structure.blocks, tempered=tempered)
        self.tilted = _quick_tilted if closed and len(self.copies) <= _FEW_ITEMS else _fast_tilted

    def __call__(self, free: Values, tol: float) -> "ScalarSweeper":
        return ScalarSweeper(self, free, rough=tol >= _ROUGH_TOL)


class ScalarSweeper:
    """A `Sweeper` at the unconstrained hyperparameters `free`.

    A `rough` one may factorise an exact prior's posterior in single precision.
    """

    def __init__(self, engine: ScalarEngine, free: Values, *, rough: bool) -> None:
        self.engine, self.problem, self.free, self.rough = engine, engine.problem, free, rough
        self.values, self.priors = engine.priors.at(free)
        shape = len(engine.copies), 1
        self.offsets = {k: np.broadcast_to(prior.mean, shape) for k, prior in self.priors.items()}
        moving = {name: prior.moving for name, prior in self.priors.items()}
        # Sweeps pass zeros, so that they and the gradient share one compiled program.
        self.no_cotangents: Cotangents = jax.tree.map(lambda x: np.zeros(x.shape), moving)

    @np.errstate(all="ignore")  # an improper cavity shows as NaN
    def sweep(self, sites: PackedSites) -> Sweep | None:
        by_part, copies = unpacked(self.problem, sites), self.engine.copies
        try:
            beliefs = {name: self._belief(name, *by_part[name]) for name in by_part}
        except np.linalg.LinAlgError:
            return None
        tilted = self._tilted(beliefs, self.no_cotangents)
        divisor = np.where(copies > 0, copies, 1)  # a site is matched to one copy's log Z
        gradients = jax.tree.map(lambda x: (x.T / divisor).T, tilted.cavity_gradients)
        sizes = {name: gp.weights[0] for name, gp in self.problem.gps.items()}
        tilts = [Tilt(*by_part[k], beliefs[k], gradients[k], copies, sizes[k]) for k in by_part]
        log_evidence = tilted.log_mass + sum(q.log_normaliser for q in beliefs.values())
        return Sweep(beliefs, *matched(tilts, len(copies)), log_evidence)

    def gradient(self, point: FixedPoint) -> tuple[Array, Values]:
        beliefs, cotangents = point.sweep.beliefs, dict(self.no_cotangents)
        if any(prior.residual is not None for prior in self.priors.values()):
            cavity_gradients = self._tilted(beliefs, self.no_cotangents).cavity_gradients
        for name, (T, nu) in unpacked(self.problem, point.sites).items():
            prior, q = self.priors[name], beliefs[name]
            if prior.moving:
                residual_gradient = None
                if prior.residual is not None:
                    residual_gradient = cavity_gradients[name].variance[:, 0, 0]
                mean_gradient = self.engine.copies @ (nu - T[:, 0] * q.marginal.mean)
                with blas_threads(*prior.matrix.shape):
                    cotangents[name] = prior.pull_back(
                        q.root.gradient(), residual_gradient, mean_gradient
                    )
        tilted = self._tilted(beliefs, cotangents)
        return tilted.log_prior, tilted.gradient

    def weights(self, belief: Belief) -> tuple[Floats, Root]:
        size = len(belief.root.mean)
        with blas_threads(size, size):
            mean, root = belief.root.weights()
        return mean, root

    def predictors(self, by_part: dict[str, Moments]) -> dict[str, Moments]:
        by_block = {}
        for name, (mean, variance) in by_part.items():
            if (residual := self.priors[name].residual) is not None:
                variance = variance + residual[:, None, None]
            by_block[name] = Moments(self.offsets[name] + mean, variance)
        return by_block

    def _belief(self, name: str, T: Floats, nu: Floats) -> Belief:
        """GP `name`'s belief at sites T and ν, whose `root` is the whole `ScalarPosterior`."""
        prior, copies = self.priors[name], self.engine.copies
        sites = copies * T[:, 0, 0], copies * nu[:, 0]
        with blas_threads(*prior.matrix.shape):
            if prior.rows is None:
                q = sparse_posterior(prior.matrix, *sites)
            else:  # items with the same input pool their sites
                pooled = (np.bincount(prior.rows, site, len(prior.matrix)) for site in sites)
                q = exact_posterior(prior.matrix, prior.jitter, *pooled, rough=self.rough)
        rows = slice(None) if prior.rows is None else prior.rows
        marginal = Moments(q.mean[rows, None], q.variance[rows, None, None])
        return with_cavities(None, q, marginal, q.log_mass, T, nu, copies)

    def _tilted(self, beliefs: dict[str, Belief], cotangents: Cotangents) -> "_Tilted":
        cavities = self.predictors({name: q.cavity for name, q in beliefs.items()})
        engine = self.engine
        return to_numpy(engine.tilted(self.problem, self.free, engine.power, cavities, cotangents))


class _Tilted(NamedTuple):
    """The results of the one program that a model has to compile.

    Attributes:
        log_mass: Σ copies · log Z, plus the log density of the observations that depend on no GP.
        cavity_gradients: The gradient of `log_mass` in each GP's cavity means and variances.
        log_prior: The log prior of the hyperparameters.
        gradient: The gradient of the log evidence plus the log prior in the unconstrained
            hyperparameters. It is complete only if the GPs' true cotangents were passed.
    """

    log_mass: Array
    cavity_gradients: dict[str, Moments]
    log_prior: Array
    gradient: Values


def _tilted(
    problem: Problem,
    free: Values,
    power: float,
    cavities: dict[str, Moments],
    cotangents: Cotangents,
) -> _Tilted:
    """Step 2 of a sweep with its derivatives, and the gradient in the hyperparameters."""

    def objective(free: Values, cavities: dict[str, Moments]) -> tuple[Array, tuple[Array, Array]]:
        values, copies = problem.constrain(free), problem.factors.copies
        log_z = log_expected_likelihood(problem, values, cavities, power=power)
        log_mass = jnp.sum(copies * jnp.where(copies > 0, log_z, 0.0)) / power
        log_mass += problem.log_other_observations(problem.replay(values))
        through_gps = through_priors(problem, free, cotangents)
        log_prior = problem.log_search_prior(free)
        return log_mass + log_prior + through_gps, (log_mass, log_prior)

    differentiated = jax.grad(objective, (0, 1), has_aux=True)
    (gradient, cavity_gradients), (log_mass, log_prior) = differentiated(free, cavities)
    return _Tilted(log_mass, cavity_gradients, log_prior, gradient)


_quick_tilted, _fast_tilted = quick_jit(_tilted), jit(_tilted)
