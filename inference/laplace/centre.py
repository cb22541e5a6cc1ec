"""Moving Laplace's Gaussian N(x̂, H⁻¹) from the posterior's mode towards its mean.

With a skewed likelihood the two differ, and with many small groups the differences add up in what
the groups share. To second order (Tierney and Kadane, 1986),

    E x ≈ x̂ - H⁻¹ ∇ log |H(x̂)| / 2.

`expanded_mean` takes that step, which is cheap enough for each part of a mixture. A sampler's guide
is worth several steps on the expected log density itself, which `recentred` takes: with a thousand
weights it is this gap, far more than any error in the covariance, that slows a guided ellipse.

A softmax is so skewed that no expansion will do: class probabilities from the Gaussian at its mode
have up to four times the log-loss. A vector-valued GP therefore takes the step of `averaged`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.inference.algebra import small
from ambigp.inference.algebra.basis import Root
from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.mode import LatentMode, find_mode
from ambigp.inference.laplace.objectives import Objective, Whitened
from ambigp.inference.optimise.lbfgs import Vector
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.vectors import ravel, unravel
from ambigp.inference.trace.density import Density, values_and_gradients
from ambigp.models.base.checks import AnyArray

_RECENTRING_PAIRS = 64  # pairs of opposite draws, over which `recentred` averages
_RECENTRING_ROUNDS = 5
_SIGN_PAIRS = 8  # pairs of vectors of random signs, by which `expanded_mean` judges its step
_MOST_HALVINGS = 20


def expanded_mean(target: Objective, mode: Vector, root: Root) -> Vector:
    """The posterior's mean [P] to second order, from its `mode` and a `root` of H⁻¹ there.

    Where the posterior has a cliff, as with separable classes, the expansion overshoots. The step
    is therefore halved for as long as that raises the expected log density.
    """
    step: Vector = np.asarray(_second_order_step(target, mode, root))
    if not np.isfinite(step).all():
        raise NumericalError("the likelihood has no third derivative at the mode; use MCMC")
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGN_PAIRS, len(mode)))
    best = _expected_log_density(target, mode + step, root, signs)
    for _ in range(_MOST_HALVINGS):
        if (shorter := _expected_log_density(target, mode + step / 2, root, signs)) <= best:
            break
        step, best = step / 2, shorter
    return mode + step


def averaged(target: Whitened, mode: LatentMode, tol: float) -> tuple[Whitened, LatentMode]:
    """The objective averaged over Laplace's Gaussian at `mode`, and that average's own mode.

    That is one step from Laplace's Gaussian towards the variational one. If the step finds no
    proper Gaussian, `target` and `mode` are returned as they are.
    """
    assert mode.root is not None
    smoothed = target._replace(spread=_predictors_root(target, mode.x, mode.root))
    peak = find_mode(smoothed, LatentMode(mode.x, mode.root), tol, max_rounds=1)
    return (smoothed, peak) if np.isfinite(peak.gap) else (target, mode)


def recentred(target: Density, q: Gaussian) -> Gaussian:
    """The Gaussian `q` with its mean moved by Newton steps on E_q log `target`.

    The covariance of `q` stands in for the inverse Hessian. A step that does not help is halved and
    tried again.
    """
    half = q.offsets(q.noise(_RECENTRING_PAIRS, seed=0))
    offsets = np.concatenate([half, -half])
    mean, step = ravel(q.mean), np.zeros(q.size)
    best = -np.inf
    for _ in range(_RECENTRING_ROUNDS):
        values, gradients = to_numpy(values_and_gradients(target, mean + step + offsets))
        if values.mean() > best and np.isfinite(np.asarray(gradients)).all():
            mean, best = mean + step, float(values.mean())
            step = q.covariance_times(np.mean(gradients, axis=0))
        else:
            step = step / 2
    return q.replace(mean=unravel(mean, q.mean))


@jit
def _predictors_root(target: Whitened, x: AnyArray, root: Root) -> Array:
    """Roots [N, D, D] of the covariances of the items' predictors."""
    return small.root(target.basis.marginals(jnp.asarray(x), root).variance)


@jit
def _second_order_step(target: Objective, mode: AnyArray, root: Root) -> Array:
    """The step -H⁻¹ ∇ log |H| / 2 [P] from the mode to the mean."""
    gradient = jax.grad(lambda x: target.root(x).log_determinant)(mode)
    return -root.times(root.transposed_times(gradient)) / 2


@jit
def _expected_log_density(target: Objective, mean: AnyArray, root: Root, noise: AnyArray) -> Array:
    """E log `target` under the Gaussian with that mean and root, from ±`noise` [S, P]."""
    pairs = jnp.concatenate([noise, -noise])
    return jnp.mean(lax.map(lambda z: target.log_density(root.times(z) + mean), pairs))
