"""Where the climb to the latents' mode begins, so that it ends at the highest one."""

import dataclasses

import numpy as np

from ambigp.inference.approximation.optima import Landscape, other_optima
from ambigp.inference.laplace.mode import LatentMode, find_mode, value_and_gradient
from ambigp.inference.laplace.objectives import General, Objective, cancelling_weights, flattened
from ambigp.inference.optimise.evidence import Evaluation, Optimum
from ambigp.inference.optimise.lbfgs import Vector
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.density import density
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.roles import FEW

SEARCH_TOL = 1e-5  # the `gap` that suffices for a mode that is not the final one
SEARCH_ROUNDS = 6  # the Hessians that such a mode may take
_PROBE_SCALES = np.geomspace(10.0, 1e-3, 16)
_SCAN_POINTS = 512
_RIVAL_NATS = 5.0  # a mode whose log mass is within this of the highest one's rivals it
_SDS_APART = 1.0  # two modes are distinct if any element differs by more than this


def first_mode(problem: Problem, target: Objective) -> LatentMode:
    """A start for the climb: the priors' centre, or the best mode that a few starts lead to.

    The likelihood may be flat at that centre. A robust likelihood is, under a GP's mean that is far
    from zero, and so is a probability that an offset rounds to 1. So climbs also start where each
    GP's weights cancel its mean, and at the best of a few random points, if that beats the centre.
    """
    starts, replay = [flattened(target, {})], problem.replay(target.values)
    if (probe := _better_probe(target, starts[0])) is not None:
        starts.append(probe)
    if problem.fixes_priors(target.values):
        for name in (k for k in problem.gps if np.any(replay.prior(k).mean)):
            gp = (density(problem, target.values).designs or {})[name]
            starts.append(flattened(target, {f"{name}_weights": cancelling_weights(gp)}))
    if len(starts) == 1:
        return LatentMode(starts[0])
    modes = (find_mode(target, LatentMode(x), SEARCH_TOL, SEARCH_ROUNDS) for x in starts)
    return max(modes, key=lambda mode: mode.log_density)


def _better_probe(target: Objective, centre: Vector) -> Vector | None:
    """The highest of some random points around `centre`; None unless it is higher by a nat."""
    steps = _PROBE_SCALES[:, None] * np.random.default_rng(0).normal(size=(16, len(centre)))
    points = [centre, *(centre + steps), *(centre - steps)]
    heights = np.array([float(value_and_gradient(target, point)[0]) for point in points])
    best = int(np.argmax(np.where(np.isfinite(heights), heights, -np.inf)))
    gains_little = heights[best] < heights[0] + 1  # false if the centre's height is NaN
    return None if best == 0 or gains_little else points[best]


def highest_mode(target: General, start: LatentMode) -> tuple[LatentMode, bool]:
    """The highest mode that a scan of the small latent sites finds, and whether it has a rival.

    The scan is that of `approximation/optima.py`, which takes those sites for hyperparameters and
    holds the other latents at the first mode. A rival is a distinct mode of similar mass.
    """
    problem, template = target.density.problem, target.density.start
    names = tuple(k for k in problem.roles.latent if problem.program.sites[k].size <= FEW)
    first = find_mode(target, start, SEARCH_TOL, SEARCH_ROUNDS)
    if not names or first.root is None:
        return first, False

    def small_sites(x: Vector) -> Values:
        return {name: unravel(x, template)[name] for name in names}

    def whole_vector(free: Values) -> Vector:
        return ravel({**unravel(first.x, template), **free})

    def evaluate(free: Values, state: LatentMode) -> Evaluation[LatentMode]:
        value, gradient = value_and_gradient(target, whole_vector(free))
        return Evaluation(float(value), small_sites(np.asarray(gradient)), state)

    def climb(free: Values) -> Optimum[LatentMode]:
        mode = find_mode(target, LatentMode(whole_vector(free)), SEARCH_TOL, SEARCH_ROUNDS)
        return Optimum(small_sites(mode.x), mode, 0, (), mode.log_density)

    roles = dataclasses.replace(problem.roles, sampled=names)
    with_priors = problem.replace(roles=roles, held=dict(target.values), own_scale=())
    landscape = Landscape(with_priors, small_sites(ravel(template)), evaluate, climb)
    known = Optimum(small_sites(first.x), first, 0, (), first.log_density)
    peaks = [optimum.state for optimum in other_optima(landscape, known, names, _SCAN_POINTS)]
    modes = [mode for mode in (first, *peaks) if mode.gap <= SEARCH_TOL] or [first]
    best = max(modes, key=lambda mode: mode.log_density)
    assert best.root is not None
    sds = np.linalg.norm(np.asarray(best.root.scale), axis=1)
    distinct = (mode for mode in modes if np.any(np.abs(mode.x - best.x) > _SDS_APART * sds))
    return best, any(mode.log_evidence > best.log_evidence - _RIVAL_NATS for mode in distinct)
