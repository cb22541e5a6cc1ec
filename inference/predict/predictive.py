"""A posterior's predictions at new inputs, a block of rows at a time.

Every posterior is treated as an equal mixture. A Gaussian is one component with a covariance;
each MCMC draw is a component without one, and with its own hyperparameters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from numpyro import handlers

from ambigp.inference.method import Result
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.crowd.classifier import LabelNoise, class_probabilities
from ambigp.models.gp.prior import Moments, Prior

_BATCH = 32  # components that are evaluated together


class Mixture(NamedTuple):
    """A posterior's components.

    Attributes:
        fixed: The sites that are the same in all components.
        varying: The other sites, [components, ...].
        scales: For each GP, the rows of the Gaussian's scale, [M, P] or [M, K, P]; empty for draws.
    """

    fixed: Values
    varying: Values
    scales: Values

    @property
    def size(self) -> int:
        return len(next(iter(self.varying.values())))

    def map[T](self, function: Callable[[Values, Array], T]) -> T:
        """Stack `function(all sites' values, index)` over the components."""
        indexed = (self.varying, jnp.arange(self.size))
        batch = min(self.size, _BATCH)
        stacked: T = lax.map(
            lambda one: function({**self.fixed, **one[0]}, one[1]), indexed, batch_size=batch
        )
        return stacked


def as_mixture(problem: Problem, result: Result, most: int, *, draws: bool = False) -> Mixture:
    """At most `most` components. A Gaussian stays whole unless it cannot, or `draws` is set."""
    posterior = result.posterior
    if isinstance(posterior, Draws):
        return Mixture(result.fixed, posterior.thinned(most), {})
    if draws or not problem.linear:
        half = posterior.noise(most // 2, seed=0)
        return Mixture(result.fixed, colour(problem, result, np.concatenate([half, -half])), {})
    centre = colour(problem, result, np.zeros((1, posterior.scale.shape[1])))
    scales = {name: posterior.rows(f"{name}_weights") for name in problem.gps}
    return Mixture(result.fixed, centre, scales)


def colour(problem: Problem, result: Result, noise: NDArray[np.float64]) -> dict[str, Any]:
    """Draws [S, ...] of a Gaussian posterior's sites, on their own scales, for `noise` [S, P]."""
    assert isinstance(result.posterior, Gaussian)
    free = result.posterior.colour(noise)
    others = {name: free[name] for name in problem.others}
    return free | (to_numpy(_constrain(problem, result.fixed, others)) if others else {})


@jit
def _constrain(problem: Problem, fixed: Values, free: Values) -> dict[str, Any]:
    values = jax.vmap(lambda one: problem.call.constrain(one, fixed))(free)
    return {name: values[name] for name in free}


def trained_priors(problem: Problem, values: Values) -> dict[str, Prior]:
    """The GPs' priors on the training data, given all sites' values."""
    if problem.linear:
        return problem.call.run(values).priors
    with handlers.block(), handlers.substitute(data=dict(values)):
        return problem.evaluate(values)[0]


def moments_at(
    prior: Prior, X: Array, weights: Array, scale: Array | None
) -> tuple[Moments, Array]:
    """The moments of mean + A u at inputs `X` [N, D], and the residual's variance [N].

    The variance is None if `scale` is.
    """
    A, residual = prior.basis(X, prior.whitening())
    mean = prior.mean + A @ weights
    if scale is None:
        return Moments(mean, None), residual
    spread = jnp.tensordot(A, scale, axes=1)
    subscripts = "np,np->n" if prior.outputs is None else "nkp,nlp->nkl"
    return Moments(mean, jnp.einsum(subscripts, spread, spread)), residual


def modelled(prior: Prior, moments: Moments, residual: Array, index: Array) -> Moments:
    """The moments of what the likelihood sees, from the results of `moments_at`."""
    mean, variance = moments
    if prior.outputs is None:
        return Moments(mean, residual if variance is None else variance + residual)
    if not prior.exact:
        return moments
    if variance is None:  # one residual for each draw is enough, and far cheaper
        noise = jax.random.normal(jax.random.key(index), mean.shape[1:])
        return Moments(mean + jnp.sqrt(residual)[:, None] * noise, None)
    return Moments(mean, variance + residual[:, None, None] * jnp.eye(prior.outputs))


def latent(problem: Problem, mixture: Mixture, name: str, X: Any) -> Moments:
    """The mean and the variance of a GP at inputs `X` [N, D]; both [N] or [N, K]."""
    return _in_blocks(_latent, problem, mixture, name, X)


def components(problem: Problem, mixture: Mixture, name: str, X: Any) -> Moments:
    """Each component's moments at each input, as one long list of Gaussians."""
    mean, variance = _in_blocks(_components, problem, mixture, name, X)
    mean = mean.reshape(-1, *mean.shape[2:])
    shape = mean.shape + mean.shape[1:]
    return Moments(mean, np.zeros(shape) if variance is None else variance.reshape(shape))


def probabilities(
    problem: Problem, mixture: Mixture, X: Any, noise: LabelNoise, *, at_mode: bool
) -> NDArray[np.float64]:
    """A built-in classifier's class probabilities [N, K] at inputs `X` [N, D].

    With `at_mode`, the uncertainty of f is left out.
    """
    scales = noise.scales[None]
    if mixture.size > 1 and scales.size > 1:  # the components share the scales out
        scales = np.resize(np.random.default_rng(0).permutation(noise.scales), (mixture.size, 8))
    noise = noise._replace(scales=scales)
    found = _in_blocks(_probabilities, problem, mixture, "f", X, noise, at_mode)
    return np.asarray(found / found.sum(axis=1, keepdims=True))


def _in_blocks[T](
    function: Callable[..., T], problem: Problem, mixture: Mixture, name: str, X: Any, *rest: Any
) -> T:
    """Apply `function` to blocks of a few fixed sizes, so that little is ever compiled."""
    most = 256 if problem.gps[name].values[1:] else 4096 if mixture.size == 1 else 1024
    size = 256 if len(X) <= 256 else min(most, 1024) if len(X) <= 8192 else most
    mixture, results = to_device(mixture), []
    with progress.task("Predicting", len(X)) as advance:
        for first in range(0, len(X), size):
            block = X[first : first + size]
            found = function(problem, mixture, name, np.resize(block, (size, X.shape[1])), *rest)
            results.append(to_numpy(found))
            advance(len(block), "")
    joined: T = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(X)], *results)
    return joined


def _each[T](
    problem: Problem,
    mixture: Mixture,
    name: str,
    X: Array,
    function: Callable[[Prior, Moments, Array, Array], T],
) -> T:
    def one(values: Values, index: Array) -> T:
        prior = trained_priors(problem, values)[name]
        found = moments_at(prior, X, values[f"{name}_weights"], mixture.scales.get(name))
        return function(prior, *found, index)

    return mixture.map(one)


@jit
def _latent(problem: Problem, mixture: Mixture, name: str, X: Array) -> Moments:
    def marginals(prior: Prior, moments: Moments, residual: Array, _: Array) -> Moments:
        mean, variance = moments
        if prior.outputs is not None:
            residual = residual[:, None]
            variance = None if variance is None else jnp.diagonal(variance, axis1=1, axis2=2)
        return Moments(mean, residual if variance is None else variance + residual)

    mean, variance = _each(problem, mixture, name, X, marginals)
    return Moments(mean.mean(axis=0), mean.var(axis=0) + variance.mean(axis=0))


@jit
def _components(problem: Problem, mixture: Mixture, name: str, X: Array) -> Moments:
    found: Moments = jax.tree.map(
        lambda x: jnp.swapaxes(x, 0, 1), _each(problem, mixture, name, X, modelled)
    )
    return found


@jit
def _probabilities(
    problem: Problem, mixture: Mixture, name: str, X: Array, noise: LabelNoise, at_mode: bool
) -> Array:
    def one(prior: Prior, moments: Moments, residual: Array, index: Array) -> Array:
        own = noise._replace(scales=noise.scales[index % len(noise.scales)])
        f = Moments(moments.mean, None) if at_mode else modelled(prior, moments, residual, index)
        return class_probabilities(f, own)

    return _each(problem, mixture, name, X, one).mean(axis=0)
