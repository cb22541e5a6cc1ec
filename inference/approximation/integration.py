"""Integrating over hyperparameters, by importance sampling.

With θ the unconstrained hyperparameters that have priors, and Z(θ) a method's evidence,

    p(latents | data) ≈ Σ_j w_j q(latents | θ_j),    w_j ∝ Z(θ_j) p(θ_j) / proposal(θ_j).

That is the nested approximation of INLA (Rue, Martino and Chopin, 2009), with importance sampling
in place of its grid. The first proposals are Student-t distributions around the modes, and each
later one matches the weighted moments of the points near its mode. All points are weighed against
the mixture of all proposals, as in adaptive multiple importance sampling (Cornuet, Marin, Mira and
Robert, 2012).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ambigp.arrays import Floats
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Mixture, Result
from ambigp.inference.runtime import progress

MOST_FAILED = 0.1
"""The share of the points at which inference may fail."""
_DEGREES_OF_FREEDOM = 7
_WANTED_EFFECTIVE = 180  # effective points, for 5% and 95% quantiles within about 0.1 sd
_FEWEST_EFFECTIVE = 100  # with fewer the result fails, unless few points could be afforded
_NEGLIGIBLE_MASS = 1e-3


class Proposal(NamedTuple):
    """A Student-t distribution with a `centre` [P] and a scale matrix [P, P]."""

    centre: Floats
    scale_matrix: Floats

    def points(self, count: int, seed: int) -> Floats:
        """Quasi-random draws [count, P], which are spread more evenly than random ones."""
        standard = _student_points(len(self.centre), count, seed)
        return np.asarray(self.centre + standard @ np.linalg.cholesky(self.scale_matrix).T)

    def log_density(self, points: Floats) -> Floats:
        """The log density [S] at `points` [S, P]."""
        from scipy.stats import multivariate_t

        root = np.linalg.cholesky(self.scale_matrix)
        standard = multivariate_t(np.zeros(len(root)), df=_DEGREES_OF_FREEDOM)
        whitened = np.linalg.solve(root, (points - self.centre).T).T
        return np.asarray(standard.logpdf(whitened) - np.log(np.diag(root)).sum())

    def squared_distance(self, point: Floats) -> float:
        """The squared Mahalanobis distance of a `point` [P] from the centre."""
        offset = point - self.centre
        return float(offset @ np.linalg.solve(self.scale_matrix, offset))

    def moved_to(self, points: Floats, weights: Floats) -> "Proposal":
        """The proposal refitted to the mean and covariance of `points` [S, P] with `weights` [S].

        The fewer the effective points are beside P, the more of the present scale matrix is kept.
        """
        weights = weights / weights.sum()
        centre = weights @ points
        trust = 1 / (1 + 2 * len(self.centre) * weights @ weights)
        covariance = (weights * (points - centre).T) @ (points - centre)
        return Proposal(centre, trust * covariance + (1 - trust) * self.scale_matrix)


class Integrand(NamedTuple):
    """The two factors of the hyperparameters' posterior: the evidence, and the prior.

    Attributes:
        result: Takes a point [P] and the index of the mode that it was drawn around. Gives the
            method's result there, with its evidence, or None if the method fails.
        log_priors: Gives the log prior [S] at points [S, P].
    """

    result: Callable[[Floats, int], Result | None]
    log_priors: Callable[[Floats], Floats]


def integrate(
    integrand: Integrand, modes: Sequence[Proposal], most_points: int, base: Result
) -> Result:
    """A result whose posterior is a `Mixture`, from rounds of importance sampling.

    The rounds stop once enough points are effective, or another would exceed `most_points`.

    Args:
        integrand: The method's results, and the prior.
        modes: The first proposal around each mode.
        most_points: About how many results may be computed.
        base: The result at the highest mode, whose posterior the mixture replaces.
    """
    proposals = dict(enumerate(modes))
    count = min(64, 2 ** int(np.log2(most_points / 2)))  # points from each proposal, in a round
    used: list[tuple[int, Proposal]] = []  # every proposal so far, with the number of its points
    results: list[Result | None] = []
    points, log_posterior = np.zeros((0, len(modes[0].centre))), np.zeros(0)
    with progress.fitting() as advance:
        while True:
            for mode, proposal in proposals.items():
                new_points = proposal.points(count, seed=len(used))
                for point in new_points:
                    results.append(integrand.result(point, mode))
                    advance(1, "")
                log_evidence = [new.log_evidence if new else -np.inf for new in results[-count:]]
                log_joint = integrand.log_priors(new_points) + np.array(log_evidence)
                log_posterior = np.append(log_posterior, log_joint)
                points = np.concatenate([points, new_points])
                used.append((count, proposal))
            densities = [np.log(size) + proposal.log_density(points) for size, proposal in used]
            log_weights = log_posterior - logsumexp(densities, axis=0)
            if not np.isfinite(log_weights).any():
                raise NumericalError("inference fails all around the hyperparameters' mode")
            weights = softmax(log_weights)
            effective = 1 / (weights @ weights)
            proposals = _adapted(proposals, points, weights)
            if len(points) > count * len(modes):  # after the first two, the rounds double in size
                count *= 2
            if effective >= _WANTED_EFFECTIVE or len(points) + count > most_points:
                break

    failures, failed = [], sum(result is None for result in results)
    if effective < min(_FEWEST_EFFECTIVE, most_points / 4):
        failures.append(f"only {effective:.0f} of {len(points)} sets of hyperparameters count")
    if failed > MOST_FAILED * len(points):
        failures.append(f"inference failed at {failed} of {len(points)} sets of hyperparameters")
    significant = np.flatnonzero(weights > _NEGLIGIBLE_MASS / len(weights))
    parts = tuple(result for i in significant if (result := results[i]) is not None)
    stats = {"points": len(points), "effective_points": float(effective), "failed_points": failed}
    return base.replace(
        posterior=Mixture(weights[significant] / weights[significant].sum(), parts),
        log_evidence=float(logsumexp(log_weights)),
        failures=tuple(f"{failure}; use MCMC" for failure in failures),
        stats=base.stats | stats,
    )


def _adapted(
    proposals: dict[int, Proposal], points: Floats, weights: Floats
) -> dict[int, Proposal]:
    """Each mode's proposal, refitted to its share of the points. Negligible modes are dropped."""
    shares = softmax([proposal.log_density(points) for proposal in proposals.values()], axis=0)
    return {
        mode: proposal.moved_to(points, share * weights)
        for (mode, proposal), share in zip(proposals.items(), shares, strict=True)
        if share @ weights > _NEGLIGIBLE_MASS
    }


def _student_points(dimensions: int, count: int, seed: int) -> Floats:
    """Evenly spread points [count, dimensions] of the standard multivariate Student-t.

    In one dimension they are its quantiles. In more they are Sobol points and their mirror images.
    """
    from scipy.stats import chi2, norm, qmc, t

    if dimensions == 1:
        quantiles = (np.arange(count) + 0.25 + 0.5 * (seed % 2)) / count
        return np.asarray(t.ppf(quantiles[:, None], _DEGREES_OF_FREEDOM))
    uniform = qmc.Sobol(dimensions + 1, rng=seed).random(count // 2)
    radius = np.sqrt(_DEGREES_OF_FREEDOM / chi2.ppf(uniform[:, :1], _DEGREES_OF_FREEDOM))
    half = radius * norm.ppf(uniform[:, 1:])
    return np.concatenate([half, -half])
