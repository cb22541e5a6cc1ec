"""Checking a user's model against a file of format version 1.

Such a file has no fingerprint, but a probe: the log density at one point, as 0.2.0 parameterised
it. This module keeps that release's rules for the point, and shares none with today's inference.
"""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp
from numpyro.distributions import biject_to

from ambigp.inference.fitted import Fit
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.call import Execution, Message
from ambigp.models.gp.prior import Prior, WeightPrior
from ambigp.storage.own_code import MismatchError

_JITTER = 1e-8
_TOLERANCE = 1e-4  # relative
_NODES = np.linspace(-8, 8, 161)  # of the trapezoidal rule over a standard normal residual


@numerics()
def require_match(fit: Fit, probe: float) -> None:
    """Refuse a model whose density is not the probe's, or warn if that cannot be settled."""
    try:
        density, is_certain = _Probe(fit).log_density()
    except (TypeError, ValueError, LookupError):
        density, is_certain = math.nan, False
    if math.isclose(density, probe, rel_tol=_TOLERANCE):
        return
    if is_certain:
        raise MismatchError(
            "was fitted with another model: its density has changed. Pass the code that it was "
            "fitted with, or fit again"
        )
    warnings.warn(
        "this file, from ambigp 0.2.0 or earlier, cannot show that the model is the one that was "
        "fitted; if it is, save the fit again, and later changes will be noticed",
        stacklevel=2,
    )


class _Probe:
    """The model at the probe's point: each free site at its start, plus cos(0, 1, 2, ...) / 2."""

    def __init__(self, fit: Fit) -> None:
        self.call, self.inferred = fit.call, fit.result.sites
        self.fixed = fit.result.parts[0][1].fixed
        self.is_certain = True
        self.start = self.call.run(self._starting_value)
        # 0.2.0 gave values of its own to the sites that it did not infer.
        self.is_certain &= {*self.start.unknown, *fit.problem.gp_sites} <= self.inferred

    def log_density(self) -> tuple[float, bool]:
        """The probe, and whether 0.2.0 is sure to have found the same for this model."""
        run, total = self._run(0.0), 0.0
        for name, site in run.unknown.items():
            if site["type"] == "sample" and name in self.inferred:
                total += float(_log_prob(site).sum())
                if name not in self.fixed:
                    jacobian = biject_to(site["fn"].support).log_abs_det_jacobian
                    total += float(jacobian(self._unconstrained(name), site["value"]).sum())
        integrated = []
        for name, prior in run.priors.items():
            total += _standard_log_density(prior.weights_shape)
            if f"{name}_residual" in self.inferred:
                total += _standard_log_density(prior.shape)
            elif not prior.exact and prior.outputs is None:
                integrated.append(prior)
        if not integrated:
            total += sum(float(_log_prob(site).sum()) for site in run.observed.values())
            return total, self.is_certain
        fine, coarse = self._integrated_log_likelihood()
        shapes = [_log_prob(site).shape for site in run.observed.values()]
        is_one_by_one = shapes == [prior.shape for prior in integrated] and len(shapes) == 1
        is_accurate = math.isclose(total + fine, total + coarse, rel_tol=_TOLERANCE / 10)
        return total + fine, self.is_certain and is_one_by_one and is_accurate

    def _integrated_log_likelihood(self) -> tuple[float, float]:
        """The log-likelihood with each residual integrated out: by all `_NODES`, and by half."""

        def log_likelihood(residual: Array) -> Array:
            sites = self._run(residual).observed.values()
            return jnp.concatenate([_log_prob(site).ravel() for site in sites])

        at_nodes = jax.vmap(log_likelihood)(jnp.asarray(_NODES))
        fine, coarse = (
            logsumexp(at_nodes[::step] + jax.nn.log_softmax(-(_NODES[::step, None] ** 2) / 2, 0), 0)
            for step in (1, 2)
        )
        return float(fine.sum()), float(coarse.sum())

    def _run(self, integrated_residual: Array | float) -> Execution:
        """Run the model at the probe's point, with this value for the residuals of no site."""

        def site_value(site: Message) -> Array | None:
            name = site["name"]
            if name in self.fixed:
                return jnp.asarray(self.fixed[name])
            if name in self.inferred:
                return jnp.asarray(biject_to(site["fn"].support)(self._unconstrained(name)))
            return self.start.unknown[name]["value"] if name in self.start.unknown else None

        def gp_values(name: str, prior: Prior) -> Array:
            is_site = f"{name}_residual" in self.inferred
            return _gp_values(prior, _offsets(prior.shape) if is_site else integrated_residual)

        return self.call.run(site_value, gp_values)

    def _unconstrained(self, name: str) -> Array:
        site = self.start.unknown[name]
        start = biject_to(site["fn"].support).inv(site["value"])
        return jnp.asarray(start + _offsets(start.shape))

    def _starting_value(self, site: Message) -> Array | None:
        """A latent site's mean, or else the median of a few draws."""
        if site["type"] != "sample" or site["is_observed"]:
            return None
        prior = site["fn"]
        try:
            start = np.asarray(prior.mean, float)
        except (NotImplementedError, ZeroDivisionError):
            start = np.asarray(np.nan)
        if not (np.isfinite(start).all() and np.all(prior.support(start))):
            start = np.median(prior.sample(jax.random.key(0), (31,)), axis=0)
            self.is_certain = False  # JAX's random numbers may change
        self.is_certain &= start.shape == prior.shape()  # or 0.1.0 took the median
        return jnp.broadcast_to(start, site["kwargs"]["sample_shape"] + prior.shape())


def _gp_values(prior: Prior, residual: Array | float) -> Array:
    """A GP at its inputs, for the probe's weights and a standard normal `residual`."""
    if isinstance(prior, WeightPrior):
        raise TypeError("sparse inputs are not followed")
    kernel, X, Z = prior.kernel, jnp.asarray(prior.inputs), jnp.asarray(prior.inducing)
    jitter = _JITTER * kernel.diagonal(Z).mean() * jnp.eye(len(Z))
    factor, cross = jnp.linalg.cholesky(kernel(Z, Z) + jitter), kernel(X, Z)
    if prior.exact:
        basis = factor[jnp.argmax(2 * cross - kernel.diagonal(Z), axis=1)]
    else:
        basis = solve_triangular(factor, cross.T, lower=True).T
    values: Array = prior.mean + basis @ _offsets(prior.weights_shape)
    if prior.exact or prior.outputs is not None:
        return values
    variance = jnp.maximum(kernel.diagonal(X) - (basis**2).sum(axis=1), 0)
    return jnp.asarray(values + jnp.sqrt(variance) * residual)


def _offsets(shape: tuple[int, ...]) -> Array:
    return jnp.asarray(np.cos(np.arange(math.prod(shape))).reshape(shape) / 2)


def _standard_log_density(shape: tuple[int, ...]) -> float:
    return float(jax.scipy.stats.norm.logpdf(_offsets(shape)).sum())


def _log_prob(site: Message) -> Array:
    scale = 1.0 if site["scale"] is None else site["scale"]
    return jnp.asarray(scale * site["fn"].log_prob(site["value"]))
