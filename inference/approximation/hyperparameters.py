"""What to make of the hyperparameters' mode: hold them there, or integrate around it.

With θ the unconstrained hyperparameters that have priors, and Z(θ) a method's evidence,

    p(latents | data) ≈ Σ_j w_j q(latents | θ_j),    w_j ∝ Z(θ_j) p(θ_j) / proposal(θ_j).

That is the nested approximation of INLA (Rue, Martino and Chopin, 2009), with importance sampling
in place of its grid. The first proposal is a Student-t around the mode, and each later one matches
the weighted moments so far. All points are weighed against the mixture of all proposals, as in
adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert, 2012).
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from ambigp.inference.errors import NumericalError, UnsupportedModelError
from ambigp.inference.method import Mixture, Result
from ambigp.inference.optimise.evidence import Evaluation, Optimum
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.problem import Problem

type Treatment = Literal["mode", "integrate"]
type Vector = NDArray[np.float64]

MOST_INTEGRATED = 20
_DEGREES_OF_FREEDOM = 7
_MOST_ROUNDS = 5
_FEWEST_POINTS = 64
_LEAST_EFFECTIVE = 20
_WIDEST = 3.0  # the standard deviation along a direction in which the evidence does not curve


class Solver[S](Protocol):
    """A method at given unconstrained hyperparameters, started from a state of its own."""

    @property
    def problem(self) -> Problem: ...
    def evaluate(self, free: Values, state: S, /) -> Evaluation[S] | None: ...
    def result(self, free: Values, state: S, /, *, rough: bool = False) -> Result: ...


def prepared(problem: Problem, treatment: Treatment) -> Problem:
    """The problem whose mode is sought: if it is to be integrated, on unconstrained scales."""
    if treatment == "mode":
        return problem
    if (size := sum(np.size(problem.start[k]) for k in problem.roles.sampled)) > MOST_INTEGRATED:
        raise UnsupportedModelError(
            f"this model has {size} hyperparameters with priors, and at most {MOST_INTEGRATED} can "
            "be integrated; use hyperparameters='mode', or MCMC"
        )
    if not size:
        message = "no hyperparameter has a prior, so there is nothing to integrate; give each one"
        warnings.warn(f"{message} a distribution, as in RBF(dist.LogNormal())", stacklevel=4)
    return problem.replace(own_scale=())


def settle[S](solver: Solver[S], optimum: Optimum[S], treatment: Treatment) -> Result:
    """The result at the optimum, or integrated around it."""
    problem, result = solver.problem, solver.result(optimum.free, optimum.state)
    stats = result.stats | {"steps": optimum.steps}
    result = result.replace(failures=optimum.failures + result.failures, stats=stats)
    names = [k for k in problem.roles.sampled if k in optimum.free and k not in problem.own_scale]
    mode = {name: np.asarray(optimum.free[name]) for name in names}
    if result.failures or not 0 < len(ravel(mode)) <= MOST_INTEGRATED:
        return result

    def at(x: Vector) -> Values:
        return {**optimum.free, **unravel(x, mode)}

    def gradient(x: Vector) -> Vector | None:
        found = solver.evaluate(at(x), optimum.state)
        return found and ravel({name: found.gradient[name] for name in names})

    def point(x: Vector) -> _Point:
        try:
            found = solver.result(at(x), optimum.state, rough=True)
        except NumericalError:
            return _Point(x, -np.inf, None)
        if found.failures or found.log_evidence is None:
            return _Point(x, -np.inf, None)
        return _Point(x, found.log_evidence + float(_log_search_prior(problem, at(x))), found)

    scale = _scale_at_mode(gradient, ravel(mode))
    if treatment == "mode":
        return result.replace(spread=Gaussian(mode, scale))
    assert isinstance(result.posterior, Gaussian)
    needed = 256.0 * result.posterior.scale.nbytes
    require_memory(needed, "a mixture of posteriors", "use fewer inducing inputs")
    learned = {name: value for name, value in result.fixed.items() if name not in names}
    return _integrated(point, ravel(mode), scale, result.replace(fixed=learned, cavities={}))


def _scale_at_mode(gradient: Callable[[Vector], Vector | None], mode: Vector) -> Vector:
    """A root of the inverse curvature, from differences of gradients about one sd apart."""
    rows = []
    with progress.task("Measuring the hyperparameters' spread", len(mode)) as advance:
        for unit in np.eye(len(mode)):
            step, row = 0.2, np.zeros(len(mode))
            for _ in range(4):
                below, above = gradient(mode - step * unit), gradient(mode + step * unit)
                if below is None or above is None:
                    step /= 4
                    continue
                row = (below - above) / (2 * step)
                deviation = 1 / math.sqrt(row @ unit) if row @ unit > 0 else 10 * step
                if deviation / 8 < step < 4 * deviation:
                    break
                step = deviation
            rows.append(row)
            advance(1, "")
    curvature = (np.array(rows) + np.array(rows).T) / 2
    units = 1 / np.sqrt(np.where(np.diag(curvature) > 0, np.diag(curvature), _WIDEST**-2))
    values, vectors = np.linalg.eigh(curvature * np.outer(units, units))
    return np.asarray(
        units[:, None] * vectors / np.sqrt(np.where(values > 1e-3, values, _WIDEST**-2))
    )


class _Point(NamedTuple):
    """Hyperparameters, their unnormalised log posterior, and the result; None if it failed."""

    x: Vector
    log_density: float
    result: Result | None


def _integrated(
    point: Callable[[Vector], _Point], mode: Vector, scale: Vector, base: Result
) -> Result:
    from scipy.stats import multivariate_t

    count = 32 if len(mode) <= 2 else 64
    centre, covariance = mode, scale @ scale.T
    points: list[_Point] = []
    proposals = []
    with progress.task(
        "Integrating over hyperparameters", _MOST_ROUNDS * count, at_most=True
    ) as advance:
        for index in range(_MOST_ROUNDS):
            root = np.linalg.cholesky(covariance)
            proposals.append((centre, root))
            for x in centre + _student_points(len(mode), count, index) @ root.T:
                points.append(point(x))
                advance(1, "")
            xs = np.array([each.x for each in points])
            standard = multivariate_t(np.zeros(len(mode)), df=_DEGREES_OF_FREEDOM)
            densities = [
                standard.logpdf(np.linalg.solve(r, (xs - c).T).T) - np.log(np.diag(r)).sum()
                for c, r in proposals
            ]
            log_weights = [each.log_density for each in points] - logsumexp(densities, axis=0)
            if not np.isfinite(log_weights).any():
                raise NumericalError(
                    "inference fails all around the hyperparameters' mode; use MCMC"
                )
            weights = softmax(log_weights)
            effective = 1 / (weights @ weights)
            if len(points) >= _FEWEST_POINTS and effective >= 0.75 * count:
                break
            trust, centre = effective / (effective + 2 * len(mode)), weights @ xs
            covariance = (
                trust * (weights * (xs - centre).T) @ (xs - centre) + (1 - trust) * covariance
            )

    failures = []
    if effective < _LEAST_EFFECTIVE:
        failures.append(f"only {effective:.0f} of {len(points)} sets of hyperparameters count")
    if (failed := sum(each.result is None for each in points)) > len(points) / 10:
        failures.append(f"inference failed at {failed} of {len(points)} sets of hyperparameters")
    kept = np.flatnonzero(weights > 1e-3 / len(weights))
    mixture = Mixture(weights[kept] / weights[kept].sum(), tuple(points[i].result for i in kept))  # type: ignore[misc]
    return base.replace(
        posterior=mixture,
        log_evidence=float(logsumexp(log_weights) - math.log(count)),
        failures=tuple(f"{failure}; use MCMC" for failure in failures),
        stats=base.stats | {"points": len(points), "effective_points": float(effective)},
    )


def _student_points(dimensions: int, count: int, seed: int) -> Any:
    """Evenly spread points [count, dimensions] of the standard multivariate Student-t."""
    from scipy.stats import chi2, norm, qmc, t

    if dimensions == 1:
        quantiles = (np.arange(count) + 0.25 + 0.5 * (seed % 2)) / count
        return t.ppf(quantiles[:, None], _DEGREES_OF_FREEDOM)
    uniform = qmc.Sobol(dimensions + 1, rng=seed).random(count // 2)
    radius = np.sqrt(_DEGREES_OF_FREEDOM / chi2.ppf(uniform[:, :1], _DEGREES_OF_FREEDOM))
    half = radius * norm.ppf(uniform[:, 1:])
    return np.concatenate([half, -half])


_log_search_prior = jit(Problem.log_search_prior)
