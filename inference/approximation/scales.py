"""A start for the hyperparameters in the units of the data.

A learned variance starts at 1 and a learned mean at 0. If y is in thousands, the evidence is nearly
level there, and the search ends by calling everything noise. So where observations have a location
and a scale, two more searches start with

- the hyperparameters that shift the location at their least-squares values;
- the latents sharing the variance of the residuals, and the noise at a tenth of that variance.

The second also has short lengthscales, since from long ones a quick wiggle is taken for noise.
Which hyperparameter does what is read from the model's derivatives. Rescaling or shifting y then
rescales or shifts these starts, and with them the optimum.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.approximation.optima import periodic_sites
from ambigp.inference.runtime.compilation import PyTree, quick_jit, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.models.gp.prior import Prior, WeightPrior

_NOISE_SHARE = 0.1  # of the residuals' variance, at which the noise starts
_SHORTER = 0.1  # the factor on the lengthscales, in the second start
_NOISE = "noise of the observations"  # a key beside the latents' names


class DataStarts(NamedTuple):
    """Starting values that suit the data.

    Attributes:
        starts: Up to two sets of unconstrained hyperparameters.
        units: The size of a natural step, for each hyperparameter that shifts y.
    """

    starts: Sequence[Values]
    units: dict[str, float]


def scaled_to_data(problem: Problem) -> DataStarts:
    """The starts that suit the data; none if nothing is learned, or the data have no scale."""
    start, nothing = problem.hyperparameter_start, DataStarts([], {})
    scalars = {name: value for name, value in start.items() if value.size == 1}
    if scalars.keys().isdisjoint(problem.roles.learned) or not _located_sites(problem):
        return nothing
    (residuals, variances), derivatives = to_numpy(_with_derivatives(problem, scalars, start))
    if not all(np.isfinite(array).all() for array in jax.tree.leaves((residuals, derivatives))):
        return nothing
    residual_gradients, variance_gradients = derivatives

    # Fit the hyperparameters that shift y, by least squares.
    shifting = [k for k in scalars if k not in problem.constrained and residual_gradients[k].any()]
    design = np.reshape([residual_gradients[k].ravel() for k in shifting], (-1, len(residuals))).T
    steps = -np.linalg.lstsq(design, residuals)[0]
    residuals = residuals + design @ steps
    if not (residual_variance := np.var(residuals)) > 0:
        return nothing
    start |= {k: np.asarray(start[k] + step) for k, step in zip(shifting, steps, strict=True)}
    units = np.sqrt(residual_variance / np.mean(design**2, axis=0))

    # Rescale the others. Unless a coefficient takes up the residuals' mean, a smooth GP has to.
    variance_gradients = {
        source: {name: by_site[name] for name in by_site.keys() - shifting}
        for source, by_site in variance_gradients.items()
    }
    smooth_variance = residual_variance if problem.roles.gaussian else np.mean(residuals**2)
    smooth = _log_rescalings(variances, variance_gradients, smooth_variance)
    wiggly = _log_rescalings(variances, variance_gradients, residual_variance)
    # A positive hyperparameter of a GP that does not scale its variance counts as a lengthscale.
    lengthscales = problem.prior_sites.intersection(scalars, problem.constrained) - smooth.keys()
    lengthscales -= periodic_sites(problem)
    moves = [smooth]
    if lengthscales:
        moves.append(wiggly | dict.fromkeys(lengthscales, np.log(_SHORTER)))
    starts = [start | {k: np.asarray(start[k] + by) for k, by in move.items()} for move in moves]
    return DataStarts(starts, dict(zip(shifting, map(float, units), strict=True)))


def _log_rescalings(
    variances: Values, derivatives: Mapping[str, Values], wanted: float
) -> dict[str, float]:
    """By site, the move of its logarithm that brings each source's variance to what is wanted.

    A source is a latent, or the noise. A site that scales several sources gets the mean of the
    moves that they ask for.

    Args:
        variances: By source, the variance that it adds to y.
        derivatives: By source and then by site, the derivative of that variance in the site's
            unconstrained value.
        wanted: The variance that each latent is to add. The noise is to add a tenth of it.
    """
    moves: dict[str, list[float]] = {}
    for source, present in variances.items():
        if not present > 0:
            continue
        # An elasticity is d log(variance) / d log(site): 1 for a variance, and 2 for an sd.
        elasticities = {name: slope.item() / present for name, slope in derivatives[source].items()}
        scaling = {name: e for name, e in elasticities.items() if abs(e) > 1e-12}
        degree = sum(map(abs, scaling.values()))  # below 1 if a fixed term holds the rest
        target = wanted * (_NOISE_SHARE if source == _NOISE else 1.0)
        for name, elasticity in scaling.items():
            gap = np.log(target / (present * min(degree, 1.0)))
            moves.setdefault(name, []).append(np.sign(elasticity) * gap / max(degree, 1.0))
    return {name: float(np.mean(gaps)) for name, gaps in moves.items()}


def _located_sites(problem: Problem) -> list[str]:
    """The observed sites that have a location and a scale."""
    return [k for k in problem.program.named("observed") if problem.program.sites[k].located]


def _residuals_and_variances(problem: Problem, free: Values) -> tuple[Array, dict[str, Array]]:
    """y less its location at the priors' means, and the variance that each source adds to y.

    A latent's variance is the mean square of y's response when all its elements move by one prior
    standard deviation, with random signs.
    """
    values, sites = problem.constrain(free), problem.program.sites
    priors = {name: problem.replay(values).prior(name) for name in problem.gps}

    def residuals_and_scales(white: Values) -> tuple[Array, Array]:
        gps = {
            name: gp.mean + (jnp.sqrt(_prior_variance(gp)) * white[name].T).T
            for name, gp in priors.items()
        }
        replay = problem.replay({**values, **gps}, {k: white[k] for k in problem.roles.gaussian})
        residuals, noises = [], []
        for name in _located_sites(problem):
            (loc, scale), mask = replay.filled(sites[name].located), sites[name].mask
            is_observed = True if mask is None else replay[mask]
            residuals.append(jnp.where(is_observed, replay.value(name) - loc, 0.0).ravel())
            noises.append(jnp.ravel(scale))
        return jnp.concatenate(residuals), jnp.concatenate(noises)

    zeros = {k: jnp.zeros(sites[k].shape) for k in (*problem.gps, *problem.roles.gaussian)}
    (residuals, noise), response = jax.linearize(residuals_and_scales, zeros)
    variances, rng = {_NOISE: jnp.mean(noise**2)}, np.random.default_rng(0)
    for name, zero in zeros.items():
        signs = jnp.asarray(rng.choice([-1.0, 1.0], zero.shape))
        variances[name] = jnp.mean(response(zeros | {name: signs})[0] ** 2)
    return residuals, variances


def _prior_variance(prior: Prior) -> Array:
    """The mean prior variance of a GP, for dense or sparse inputs."""
    if isinstance(prior, WeightPrior):
        return jnp.mean(prior.inputs.squared_norms() * prior.whitening() ** 2)
    return jnp.mean(prior.kernel.diagonal(prior.inputs))


@quick_jit
def _with_derivatives(problem: Problem, scalars: Values, start: Values) -> tuple[PyTree, PyTree]:
    """`_residuals_and_variances` at `start`, and their derivatives in the `scalars` among it.

    The derivatives are arranged as the values are, with a dict by site in place of each array.
    """

    def twice(scalars: Values) -> tuple[PyTree, PyTree]:
        values = _residuals_and_variances(problem, {**start, **scalars})
        return values, values  # one to differentiate, and one to return as it is

    derivatives, values = jax.jacfwd(twice, has_aux=True)(scalars)
    return values, derivatives
