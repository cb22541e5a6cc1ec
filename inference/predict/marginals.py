"""A GP's posterior at each new input by itself, with no covariance between inputs.

Given its weights u, a GP at new inputs is mean + A u, plus a residual of variance d;
`models/gp/prior.py` defines A and d. A draw of the posterior gives u. Under a Gaussian posterior
with the mean m and the covariance S Sᵀ, A u has the mean A m, and its variances are the row sums of
(A S)².

The inputs are taken in blocks of a few fixed sizes, so that little is ever compiled.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.arrays import Floats
from ambigp.inference.method import Result
from ambigp.inference.posterior import Independent, NoisyGroups
from ambigp.inference.predict.components import Components, components, fitted_replay
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import PyTree, jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments, Prior
from ambigp.models.numerics.arrays import xp


class ItemLink(Protocol):
    """A built-in model's way from its GP to a prediction, such as class probabilities.

    It is a pytree, so that it can be an argument of compiled code. It is called once for each of
    the posterior's components, and the results are averaged.
    """

    def __call__(self, f: Moments, index: Array, draws: int) -> Array:
        """The prediction [N, ...], from the moments `f` at component `index` of `draws`."""


def latent(problem: Problem, result: Result, name: str, X: Floats) -> Moments:
    """The posterior mean and variance of a GP at new inputs: both [N], or [N, K].

    Args:
        problem, result: The fitted model and its posterior.
        name, X: The GP, and its inputs [N, D].
    """
    weights = [weight for weight, _ in result.parts]
    by_part = [_over_result(_latent, problem, part, 4096, name, X) for _, part in result.parts]
    mean = np.average([part.mean for part in by_part], 0, weights)
    about_mean = [part.variance + (part.mean - mean) ** 2 for part in by_part]
    return Moments(mean, np.average(about_mean, 0, weights))


def expectation(
    problem: Problem, result: Result, name: str, X: Floats, link: ItemLink, *, plug_in: bool
) -> Floats:
    """The posterior mean [N, ...] of a link at new inputs.

    Args:
        problem, result: The fitted model and its posterior.
        name, X: The GP, and its inputs [N, D].
        link: What to average.
        plug_in: Take the GP as known, at its mean in each component of the posterior.
    """
    weighted = (
        weight * _over_result(_expectation, problem, part, 2048, name, X, link, plug_in)
        for weight, part in result.parts
    )
    return np.asarray(sum(weighted))


def pooled(problem: Problem, result: Result, name: str, X: Floats) -> Moments:
    """Gaussians whose equal mixture is a GP's posterior at an input picked at random.

    There is one for each pair of a sampled input and a component of the posterior. Each part of a
    `Mixture` gets inputs in proportion to its weight.

    Args:
        problem, result: The fitted model and its posterior.
        name, X: The GP, and the inputs [N, D] to pick from.
    """
    X = X[np.random.default_rng(0).permutation(len(X))]
    budget = 20_000 if X.shape[1] > 4 else 1_000_000  # of inputs times components
    by_part = []
    for weight, part in result.parts:
        num_components = min(components(problem, part, 512).size, 256)
        rows_in_all = min(len(X) * len(result.parts), budget // num_components)
        rows = np.resize(X, (max(1, round(weight * rows_in_all)), X.shape[1]))
        mean, variance = _over_result(_pooled, problem, part, 512, name, rows)
        variance = np.zeros_like(mean) if variance is None else variance
        by_part.append(Moments(*(x.reshape(-1, *x.shape[2:]) for x in (mean, variance))))
    return Moments(*map(np.concatenate, zip(*by_part, strict=True)))


def squared_distances(problem: Problem, result: Result, name: str, X: Floats, Y: Floats) -> Floats:
    """The prior variance [N, M] of f(x) - f(y), which is k(x, x) + k(y, y) - 2 k(x, y).

    Args:
        problem, result: The fitted model and its posterior. The kernel is taken at the posterior
            mean of its hyperparameters, or for a mixture at those of its heaviest part.
        name: The GP f.
        X, Y: The inputs x [N, D] and y [M, D].
    """
    _, part = max(result.parts, key=lambda weighted: weighted[0])
    mixture = components(problem, part, 256)
    means = {site: np.mean(draws, axis=0) for site, draws in mixture.varying.items()}
    return np.asarray(_squared_distances(problem, {**mixture.fixed, **means}, name, X, Y))


@jit
def _squared_distances(
    problem: Problem, values: Values, name: str, X: AnyArray, Y: AnyArray
) -> Array:
    kernel = fitted_replay(problem, values).prior(name).kernel
    X, Y = jnp.asarray(X), jnp.asarray(Y)
    return kernel.diagonal(X)[:, None] + kernel.diagonal(Y) - 2 * kernel(X, Y)


class Spread(NamedTuple):
    """The uncertainty in a GP's weights under a Gaussian posterior, for all blocks of inputs.

    Attributes:
        rows: [M, P] or [M, K, P], the weights' rows of the posterior's root; see `Gaussian.rows`.
        columns: A root for each output's weights, if the posterior keeps the outputs apart; see
            `Gaussian.by_column`. It is then used in place of `rows`.
        whitening: The prior's `whitening`, kept since for an exact prior it costs more than a block
            of inputs does. None for a caller that computes A itself.
    """

    rows: Array
    columns: NoisyGroups | Independent | None
    whitening: Array | None

    def for_links(self) -> "Spread":
        """The spread with `centred` outputs made independent, and their differences unchanged.

        Outputs are centred only for a softmax, which sees nothing but those differences.
        """
        if self.columns is None:
            return self
        return self._replace(columns=self.columns._replace(centred=False))

    def variances(self, A: Array) -> Array:
        """The variances of A u: [N], [N, K] for independent outputs, or covariances [N, K, K]."""
        if self.columns is not None:
            return xp.broadcast_to(self.columns.variances(A).T, (len(A), self.rows.shape[1]))
        spread = xp.tensordot(A, self.rows, axes=1)
        return xp.einsum("np,np->n" if spread.ndim == 2 else "nkp,nlp->nkl", spread, spread)


def _over_result[T](
    function: Callable[..., T],
    problem: Problem,
    result: Result,
    most_draws: int,
    name: str,
    X: Floats,
    *arguments: PyTree,
) -> T:
    """Apply `in_blocks` to at most `most_draws` components of a result that is no `Mixture`."""
    if not problem.fixes_priors(result.fixed):  # each draw has a kernel of its own to factorise
        most_draws //= 4
    mixture = components(problem, result, most_draws)
    if len(X) <= 256 or len(problem.gps[name].values) > 1:  # few inputs, or many outputs
        size = 256
    elif len(X) > 8192 and mixture.size == 1:
        size = 4096
    else:
        size = 1024
    return in_blocks(function, problem, mixture, size, name, X, *arguments)


def in_blocks[T](
    function: Callable[..., T],
    problem: Problem,
    mixture: Components,
    size: int,
    name: str,
    X: Floats,
    *arguments: PyTree,
) -> T:
    """Apply `function` to blocks of `size` inputs, and join its results along their first axis.

    Args:
        function: Is called as `function(problem, mixture, spread, name, block, *arguments)`, where
            `spread` is a `Spread` for a Gaussian, and None for draws.
        problem, mixture: The fitted model, and the components of its posterior.
        size: The rows in a block. A short last block repeats its rows, so all have one shape.
        name, X: The GP, and its inputs [N, D].
    """
    spread, results = None, []
    gaussian, mixture = mixture.gaussian, to_device(mixture._replace(gaussian=None))
    if gaussian is not None:
        site, whitening = f"{name}_weights", _whitening(problem, mixture, name)
        spread = to_device(Spread(gaussian.rows(site), gaussian.by_column(site), whitening))
    with progress.task("Predicting", len(X)) as advance:
        for first in range(0, len(X), size):
            block = X[np.resize(np.arange(first, min(first + size, len(X))), size)]
            block = block.astype(float) if isinstance(block, np.ndarray) else block
            results.append(to_numpy(function(problem, mixture, spread, name, block, *arguments)))
            advance(min(size, len(X) - first), "")
    joined: T = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(X)], *results)
    return joined


@jit
def _whitening(problem: Problem, mixture: Components, name: str) -> Array:
    """The whitening matrix [M, M] of GP `name`, at the mixture's only set of hyperparameters."""
    return mixture.map(lambda values, _: fitted_replay(problem, values).prior(name).whitening())[0]


def _by_component[T](
    problem: Problem,
    mixture: Components,
    spread: Spread | None,
    name: str,
    X: Array,
    function: Callable[[Prior, Moments, Array, Array], T],
) -> T:
    """Stack `function(prior, moments of mean + A u, residual variance, index)` over components.

    The moments have no variance for a draw, in which u is known.
    """

    def of_component(values: Values, index: Array) -> T:
        prior = fitted_replay(problem, values).prior(name)
        whitening = None if spread is None else spread.whitening
        A, residual = prior.basis(X, prior.whitening() if whitening is None else whitening)
        mean, variance = prior.mean + A @ values[f"{name}_weights"], None
        if spread is not None:
            variance = spread.variances(A)
        return function(prior, Moments(mean, variance), residual, index)

    return mixture.map(of_component)


def with_residual(
    prior: Prior, moments: Moments, residual: AnyArray, index: Array | int = 0
) -> Moments:
    """The moments of a GP as the likelihood sees it, which is with its residual, if it has one.

    A sparse vector-valued GP has none. For a draw of an exact one, the residual is drawn too: from
    one normal for each output, which all the inputs share. So each input's distribution is right,
    but not their joint one.

    Args:
        prior: The GP's prior.
        moments: The moments of mean + A u, with a variance of None for a draw of u.
        residual: [N], the variance that A leaves out.
        index: The draw's number, which seeds a residual that is drawn.
    """
    mean, variance = moments
    if prior.outputs is None:
        return Moments(mean, residual if variance is None else variance + residual)
    if not prior.exact:
        return moments
    if variance is None:  # one residual for each draw is enough, and far cheaper
        noise = paired_noise(index, mean.shape[1:])
        return Moments(mean + jnp.sqrt(residual)[:, None] * noise, None)
    if variance.ndim == 2:
        return Moments(mean, variance + residual[:, None])
    return Moments(mean, variance + residual[:, None, None] * xp.eye(prior.outputs))


def paired_noise(index: Array | int, shape: tuple[int, ...]) -> Array:
    """Standard normal noise for draw number `index`. Draws 2i and 2i + 1 get opposite noise."""
    noise: Array = jax.random.normal(jax.random.key(index // 2), shape) * (-1) ** (index % 2)
    return noise


@jit
def _latent(
    problem: Problem, mixture: Components, spread: Spread | None, name: str, X: Array
) -> Moments:
    """The GP's mean and variance over all the components, for one block of inputs."""

    def marginals(prior: Prior, moments: Moments, residual: Array, _: Array) -> Moments:
        """Each output's mean and variance in one component, with the residual's variance."""
        mean, variance = moments
        if prior.outputs is not None:
            residual = residual[:, None]
        if variance is not None and variance.ndim == 3:
            variance = jnp.diagonal(variance, axis1=1, axis2=2)
        return Moments(mean, residual if variance is None else variance + residual)

    mean, variance = _by_component(problem, mixture, spread, name, X, marginals)
    return Moments(mean.mean(axis=0), mean.var(axis=0) + variance.mean(axis=0))


@jit
def _pooled(
    problem: Problem, mixture: Components, spread: Spread | None, name: str, X: Array
) -> Moments:
    """The GP's moments [N, components, ...], with its residual, for one block of inputs."""
    spread = None if spread is None else spread.for_links()
    by_component = _by_component(problem, mixture, spread, name, X, with_residual)
    by_input: Moments = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), by_component)
    return by_input


@jit
def _expectation(
    problem: Problem,
    mixture: Components,
    spread: Spread | None,
    name: str,
    X: Array,
    link: ItemLink,
    plug_in: bool,
) -> Array:
    """A link's mean [N, ...] over the components, for one block of inputs."""

    def linked(prior: Prior, moments: Moments, residual: Array, index: Array) -> Array:
        """The link in one component; the arguments are those of `with_residual`."""
        f = (
            Moments(moments.mean, None)
            if plug_in
            else with_residual(prior, moments, residual, index)
        )
        return link(f, index, mixture.size)

    spread = None if spread is None else spread.for_links()
    return _by_component(problem, mixture, spread, name, X, linked).mean(axis=0)
