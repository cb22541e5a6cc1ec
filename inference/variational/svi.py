"""Stochastic variational inference, by NumPyro's SVI with a full-covariance Gaussian.

The Gaussian is parameterised relative to EP's or Laplace's, which makes the optimisation well
conditioned. The optimum does not depend on that start.
"""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from numpyro import handlers

from ambigp.inference.default import approximate
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import MOST_JOINT_WEIGHTS, Method, Result
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import PyTree, jit, to_device, to_numpy
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.density import Density, density, values_and_gradients
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray

_CHUNK = 100  # steps between reports of progress
_CHECK_DRAWS = 512
_MOST_IMBALANCE = 0.15  # the size of the ELBO's whitened gradient at which SVI has converged


class SVI(Method):
    """The Gaussian that maximises the ELBO. Hyperparameters are held at their evidence optimum.

    Args:
        num_steps: Steps of Adam.
        learning_rate: At the first step; it decays to zero.
        num_particles: Draws for each step's gradient.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1], method=ag.SVI()).converged
        True
    """

    _: dataclasses.KW_ONLY
    num_steps: int = 1500
    learning_rate: float = 0.03
    num_particles: int = 8

    def __post_init__(self) -> None:
        self._require_at_least(num_steps=1, learning_rate=1e-12, num_particles=1)

    @property
    def most_weights(self) -> int | None:
        return MOST_JOINT_WEIGHTS

    def run(self, problem: Problem, seed: int) -> Result:
        start = approximate(problem, required=bool(problem.hyperparameter_start))
        base, fixed = None, {}
        if start is not None:
            assert isinstance(start.posterior, Gaussian)
            base, fixed = start.posterior, start.fixed
            # What the model samples itself stays latent, unless a GP's prior needs it.
            if start.spread and (free := start.spread.mean.keys() - problem.prior_sites):
                base = base.beside(start.spread.marginal(sorted(free)))
                fixed = {name: value for name, value in fixed.items() if name not in free}
        target = density(to_device(problem), fixed)
        size = len(ravel(target.start))
        require_memory(80.0 * size**2, f"SVI on {size:,} values", "use MCMC('nuts')")
        base = base.dense() if base else Gaussian(target.start, np.eye(size))
        base_on_device = to_device(base)
        settings = _Settings(
            int(self.num_steps), float(self.learning_rate), int(self.num_particles)
        )
        key = np.random.default_rng(seed).integers(2**32, size=2, dtype=np.uint32)
        state = _start(settings, target, base_on_device, key)
        with progress.task("Fitting the model", self.num_steps) as advance:
            for first in range(0, self.num_steps, _CHUNK):
                steps = min(_CHUNK, self.num_steps - first)
                state, parameters = _advance(
                    settings, target, base_on_device, state, np.array(steps)
                )
                advance(steps, "")
        shift, root = to_numpy(parameters)
        mean = unravel(ravel(base.mean) + base.scale @ shift, base.mean)
        posterior = Gaussian(mean, base.scale @ root)

        elbo, imbalance = _assess(target, posterior, seed)
        if not np.isfinite(elbo):
            raise NumericalError("SVI's bound is not finite; lower learning_rate, or use MCMC")
        failures = (
            tuple(f"in learning the hyperparameters, {f}" for f in start.failures) if start else ()
        )
        if not imbalance <= _MOST_IMBALANCE:
            failures += (f"the ELBO's gradient is still {imbalance:.2f}; raise num_steps",)
        elbo -= float(jit(Problem.log_hyperprior)(target.problem, target.fixed))
        return Result(posterior, dict(target.fixed), elbo, {}, failures, {"imbalance": imbalance})


class _Settings(NamedTuple):
    """The settings of `SVI` as Python's own numbers, which compiled code holds constant."""

    num_steps: int
    learning_rate: float
    num_particles: int


def _shift_and_root(parameters: Values) -> tuple[Array, Array]:
    """The mean and the Cholesky factor. Scaling the P² correlations keeps their noise small."""
    below = jnp.tril(parameters["below"], -1) / math.sqrt(len(parameters["below"]))
    scales = jnp.exp(parameters["log_scale"])
    return parameters["shift"], scales[:, None] * (jnp.eye(len(below)) + below)


def _svi(settings: _Settings, target: Density, base: Gaussian) -> numpyro.infer.SVI:
    """NumPyro's SVI over z, where the sites are `base.colour(z)`."""
    import optax

    size = len(base.scale)

    def model() -> None:
        z = numpyro.sample("z", dist.Normal().expand([size]).to_event().mask(False))
        with handlers.block():
            log_density = target(base.colour(z))
        numpyro.sample("density", dist.Unit(log_density), obs=jnp.empty(0))  # as in `Density`

    def guide() -> None:
        shapes = {"shift": (size,), "log_scale": (size,), "below": (size, size)}
        shift, root = _shift_and_root(
            {k: numpyro.param(k, jnp.zeros(v)) for k, v in shapes.items()}
        )
        affine = dist.transforms.LowerCholeskyAffine(shift, root)
        standard = dist.Normal().expand([size]).to_event()
        numpyro.sample("z", dist.TransformedDistribution(standard, affine))

    schedule = optax.cosine_decay_schedule(settings.learning_rate, settings.num_steps)
    loss = numpyro.infer.Trace_ELBO(settings.num_particles)
    return numpyro.infer.SVI(model, guide, optax.adam(schedule, b2=0.99), loss)


@jit
def _start(settings: _Settings, target: Density, base: Gaussian, key: AnyArray) -> PyTree:
    return _svi(settings, target, base).init(key)


@jit
def _advance(
    settings: _Settings, target: Density, base: Gaussian, state: PyTree, steps: AnyArray
) -> tuple[PyTree, tuple[Array, Array]]:
    """Take `steps` steps of Adam. Gives the new state, and its Gaussian relative to `base`."""
    svi = _svi(settings, target, base)
    svi.init(state.rng_key)  # it builds itself in init
    state = lax.fori_loop(0, steps, lambda _, state: svi.stable_update(state)[0], state)
    return state, _shift_and_root(svi.get_params(state))


def _assess(target: Density, q: Gaussian, seed: int) -> tuple[float, float]:
    """The ELBO, and the size of its gradient in q's mean and scales, net of Monte Carlo noise."""
    half = q.noise(_CHECK_DRAWS // 2, seed)
    noise = np.concatenate([half, -half])
    log_p, gradients = to_numpy(values_and_gradients(target, ravel(q.mean) + noise @ q.scale.T))
    whitened_gradients = gradients @ q.scale + noise  # zero at every draw if q is the posterior
    imbalance = 0.0
    for terms in (whitened_gradients, whitened_gradients * noise):
        pairs = terms.reshape(2, len(half), -1).mean(axis=0)
        square = np.mean(pairs.mean(axis=0) ** 2 - pairs.var(axis=0) / len(half))
        imbalance = max(imbalance, math.sqrt(max(square, 0.0)))
    return float(np.mean(log_p - q.log_density(noise))), imbalance
