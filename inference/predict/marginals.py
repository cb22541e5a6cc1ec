"""A GP's posterior at new inputs, one input at a time and a block of rows at once."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ambigp.inference.method import Result
from ambigp.inference.posterior import Groups, Independent
from ambigp.inference.predict.components import Components, components, fitted_replay
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.sparse import SparseRows
from ambigp.models.gp.prior import UNSEEN_WEIGHTS, Moments, Prior
from ambigp.models.numerics.arrays import xp

type Matrix = NDArray[np.float64]


class Link(Protocol):
    """A pytree that gives [N, ...] from a GP's moments at one of so many draws."""

    def __call__(self, f: Moments, index: Array, draws: int) -> Array: ...


def latent(problem: Problem, result: Result, name: str, X: Matrix) -> Moments:
    """The mean and the variance of a GP at inputs `X` [N, D]; both [N] or [N, K]."""
    weights = [weight for weight, _ in result.parts]
    by_part = [_in_blocks(_latent, problem, part, 4096, name, X) for _, part in result.parts]
    mean = np.average([part.mean for part in by_part], 0, weights)
    return Moments(mean, np.average([v + (m - mean) ** 2 for m, v in by_part], 0, weights))


def expectation(
    problem: Problem, result: Result, name: str, X: Matrix, link: Link, *, plug_in: bool
) -> Matrix:
    """The posterior mean of a link at inputs `X` [N, D]. `plug_in` takes the GP as known."""
    weighted = (
        weight * _in_blocks(_expectation, problem, part, 2048, name, X, link, plug_in)
        for weight, part in result.parts
    )
    return np.asarray(sum(weighted))


def pooled(problem: Problem, result: Result, name: str, X: Matrix) -> Moments:
    """Gaussians whose equal mixture is the GP's posterior at an input picked at random from `X`."""
    X = X[np.random.default_rng(0).permutation(len(X))]
    room = 20_000 if X.shape[1] > 4 else 1_000_000
    by_part = []
    for weight, part in result.parts:
        share = min(components(problem, part, 512).size, 256)
        rows = np.resize(
            X, (max(1, round(weight * min(len(X) * len(result.parts), room // share))), X.shape[1])
        )
        mean, variance = _in_blocks(_pooled, problem, part, 512, name, rows)
        variance = np.zeros_like(mean) if variance is None else variance
        by_part.append(Moments(*(x.reshape(-1, *x.shape[2:]) for x in (mean, variance))))
    return Moments(*map(np.concatenate, zip(*by_part, strict=True)))


def draws(problem: Problem, mixture: Components, name: str, X: Any) -> NDArray[np.float64]:
    """A vector-valued GP at inputs `X` [N, D], for each of S draws of its weights: [S, N, K]."""
    if isinstance(X, SparseRows):
        return _sparse_draws(problem, mixture, name, X)
    return np.asarray(_by_blocks(_pooled, problem, mixture, 1024, name, X).mean).swapaxes(0, 1)


def _sparse_draws(problem: Problem, mixture: Components, name: str, X: SparseRows) -> Matrix:
    """`draws` under a `WeightPrior`, whose unseen columns get weights from the prior."""
    other_sites = {k: v for k, v in mixture.varying.items() if k != f"{name}_weights"}
    weights = np.asarray(mixture.varying[f"{name}_weights"])
    light = mixture._replace(varying=other_sites | {f"{name}_weights": weights[:, :0]})
    means, deviations = to_numpy(_weight_priors(problem, light, name))
    seen, unseen = X.split(np.asarray(problem.placements[name].points))
    unseen, values = (
        unseen.folded(UNSEEN_WEIGHTS),
        np.empty((len(weights), len(X), weights.shape[2])),
    )
    for i, drawn_weights in enumerate(weights):
        rng = np.random.default_rng(int(mixture.first) + i)
        f = seen @ drawn_weights + unseen @ rng.standard_normal(
            (UNSEEN_WEIGHTS, drawn_weights.shape[1])
        )
        values[i] = means[i] + deviations[i] * f
    return values


@jit
def _weight_priors(problem: Problem, mixture: Components, name: str) -> tuple[Array, Array]:
    """Each draw's mean of the GP, and standard deviation of its weights."""

    def one(values: Values, _: Array) -> tuple[Array, Array]:
        prior = fitted_replay(problem, values).prior(name)
        return prior.mean, prior.whitening()

    return mixture.map(one)


class Spread(NamedTuple):
    """What all blocks share under a Gaussian posterior.

    Attributes:
        rows, columns: A root of the weights' covariance: `Gaussian.rows` and `Gaussian.by_column`.
        whitening: The prior's. For an exact prior it costs more than a block does.
    """

    rows: Array
    columns: Groups | Independent | None
    whitening: Any

    def for_links(self) -> "Spread":
        """Independent outputs with the same differences, if those are all that the model sees."""
        return self._replace(columns=self.columns and self.columns._replace(centred=False))

    def variances(self, A: Array) -> Array:
        """The variances of A u: [N], [N, K] for independent outputs, or covariances [N, K, K]."""
        if self.columns is not None:
            return xp.broadcast_to(self.columns.variances(A).T, (len(A), self.rows.shape[1]))
        spread = xp.tensordot(A, self.rows, axes=1)
        return xp.einsum("np,np->n" if spread.ndim == 2 else "nkp,nlp->nkl", spread, spread)


def _in_blocks[T](
    function: Callable[..., T],
    problem: Problem,
    result: Result,
    draws: int,
    name: str,
    X: Matrix,
    *rest: Any,
) -> T:
    """Apply `function` to blocks of a few fixed sizes, so that little is ever compiled."""
    # Fewer draws are used when each has a kernel of its own to factorise.
    mixture = components(problem, result, draws // (1 if problem.fixes_priors(result.fixed) else 4))
    most = 256 if problem.gps[name].values[1:] else 4096 if mixture.size == 1 else 1024
    size = 256 if len(X) <= 256 else min(most, 1024) if len(X) <= 8192 else most
    return _by_blocks(function, problem, mixture, size, name, X, *rest)


def _by_blocks[T](
    function: Callable[..., T],
    problem: Problem,
    mixture: Components,
    size: int,
    name: str,
    X: Matrix,
    *rest: Any,
) -> T:
    spread, results = None, []
    q, mixture = mixture.gaussian, to_device(mixture._replace(gaussian=None))
    if q is not None:
        site, whitening = f"{name}_weights", _whitening(problem, mixture, name)
        spread = to_device(Spread(q.rows(site), q.by_column(site), whitening))
    with progress.task("Predicting", len(X)) as advance:
        for first in range(0, len(X), size):
            block = X[np.resize(np.arange(first, min(first + size, len(X))), size)]
            block = block.astype(float) if isinstance(block, np.ndarray) else block
            results.append(to_numpy(function(problem, mixture, spread, name, block, *rest)))
            advance(min(size, len(X) - first), "")
    joined: T = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(X)], *results)
    return joined


@jit
def _whitening(problem: Problem, mixture: Components, name: str) -> Array:
    """The whitening matrix [M, M] of GP `name`, at the mixture's only set of hyperparameters."""
    return mixture.map(lambda values, _: fitted_replay(problem, values).prior(name).whitening())[0]


def _each[T](
    problem: Problem,
    mixture: Components,
    spread: Spread | None,
    name: str,
    X: Any,
    function: Callable[[Prior, Moments, Array, Array], T],
) -> T:
    """Stack `function(prior, moments of mean + A u, residual variance, index)`."""

    def one(values: Values, index: Array) -> T:
        prior = fitted_replay(problem, values).prior(name)
        A, residual = prior.basis(X, prior.whitening() if spread is None else spread.whitening)
        mean, variance = prior.mean + A @ values[f"{name}_weights"], None
        if spread is not None:
            variance = spread.variances(A)
        return function(prior, Moments(mean, variance), residual, index)

    return mixture.map(one)


def modelled(prior: Prior, moments: Moments, residual: Array, index: Any) -> Moments:
    """The moments of what the likelihood sees. A sparse vector-valued GP has no residual."""
    mean, variance = moments
    if prior.outputs is None:
        return Moments(mean, residual if variance is None else variance + residual)
    if not prior.exact:
        return moments
    if variance is None:  # one residual for each draw is enough, and far cheaper
        noise = jax.random.normal(jax.random.key(index // 2), mean.shape[1:]) * (-1) ** (index % 2)
        return Moments(mean + jnp.sqrt(residual)[:, None] * noise, None)
    if variance.ndim == 2:
        return Moments(mean, variance + residual[:, None])
    return Moments(mean, variance + residual[:, None, None] * xp.eye(prior.outputs))


@jit
def _latent(
    problem: Problem, mixture: Components, spread: Spread | None, name: str, X: Array
) -> Moments:
    def marginals(prior: Prior, moments: Moments, residual: Array, _: Array) -> Moments:
        mean, variance = moments
        if prior.outputs is not None:
            residual = residual[:, None]
        if variance is not None and variance.ndim == 3:
            variance = jnp.diagonal(variance, axis1=1, axis2=2)
        return Moments(mean, residual if variance is None else variance + residual)

    mean, variance = _each(problem, mixture, spread, name, X, marginals)
    return Moments(mean.mean(axis=0), mean.var(axis=0) + variance.mean(axis=0))


@jit
def _pooled(
    problem: Problem, mixture: Components, spread: Spread | None, name: str, X: Array
) -> Moments:
    by_input: Moments = jax.tree.map(
        lambda x: jnp.swapaxes(x, 0, 1),
        _each(problem, mixture, spread and spread.for_links(), name, X, modelled),
    )
    return by_input


@jit
def _expectation(
    problem: Problem,
    mixture: Components,
    spread: Spread | None,
    name: str,
    X: Array,
    link: Link,
    plug_in: bool,
) -> Array:
    def one(prior: Prior, moments: Moments, residual: Array, index: Array) -> Array:
        f = Moments(moments.mean, None) if plug_in else modelled(prior, moments, residual, index)
        return link(f, index, mixture.size)

    return _each(problem, mixture, spread and spread.for_links(), name, X, one).mean(axis=0)
