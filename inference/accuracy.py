"""How far a Gaussian posterior, or a mixture of them, is from the exact one.

Draws from the approximation q are weighed by p / q, where p is the exact joint density of all
unknowns (Yao, Vehtari, Simpson and Gelman, 2018). If those weights are even enough to be relied on,
they say how far each mean and standard deviation is off.

With hundreds of latents the weights are never even, however good each marginal is. The draws then
start short Markov chains on p, and the moments' drift is measured instead (after Wang, Kasprzak and
Huggins, 2023). Those chains hold the hyperparameters still, so for a mixture they serve only where
the evidence that weighs its parts can be relied on.
"""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import softmax

from ambigp.arrays import Floats
from ambigp.inference.approximation.cost import gradient_work
from ambigp.inference.method import Result
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import PyTree, jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.density import Density, density
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray

GOOD_K = 0.7
"""The Pareto k up to which importance weights can be relied on."""
TOLERANCE = 0.125
"""The largest error that passes: of a mean in sds, and of an sd as a share of itself."""

_NEGLIGIBLE_SPREAD = 0.1  # log importance ratios within this range, in nats, count as equal
_NEARLY_ALL = 0.9  # the efficiency that excuses a high k, which ratios that hardly differ can have
_LEAST_EFFICIENCY = 0.25  # the share of the draws that must stay effective, if Pareto k is good
_PARTS = 32  # how many parts of a mixture are drawn from
_MOST_WATCHED = 128  # the most elements of a site whose errors are measured
_TRAJECTORIES, _DISCARDED = 20, 4  # trajectories in each chain, and how many are warm-up
_LEAST_ACCEPTANCE = 0.6  # the share of trajectories that must be accepted for the chains to count
_MOST_CHAIN_WORK = 2e11  # for all chains together, in the units of `gradient_work`


class Accuracy(NamedTuple):
    """What the check found.

    Attributes:
        pareto_k: The shape of the importance weights' tail.
        efficiency: The share of the draws that stays effective under those weights.
        source: What measured the errors; None if nothing could.
        mean_error: The largest error of a mean, in standard deviations, less Monte Carlo error.
        sd_error: The largest relative error of a standard deviation, less Monte Carlo error.
        site: Where the larger of these errors is.
    """

    pareto_k: float
    efficiency: float
    source: Literal["importance sampling", "short Markov chains"] | None = None
    mean_error: float = math.nan
    sd_error: float = math.nan
    site: str = ""

    @property
    def passed(self) -> bool:
        """Whether the errors could be measured, and both are within `TOLERANCE`."""
        return self.source is not None and max(self.mean_error, self.sd_error) <= TOLERANCE

    def __str__(self) -> str:
        weights = f"Pareto k {self.pareto_k:.2f}, {self.efficiency:.0%} of the draws effective"
        if self.source is None:
            return f"it is too far from the exact posterior to measure its error ({weights})"
        errors = f"{self.mean_error:.2f} sd, and its sds by up to {self.sd_error:.0%}"
        where = "" if self.passed else f", most in {self.site}"
        return f"by {self.source}, its means are off by up to {errors}{where} ({weights})"


def measure_accuracy(
    problem: Problem,
    result: Result,
    *,
    reliable_evidence: bool,
    num_draws: int = 4000,
    seed: int = 0,
) -> Accuracy:
    """Measure the errors of a result whose posterior is a `Gaussian` or a `Mixture`.

    Args:
        problem, result: The model and its posterior.
        reliable_evidence: Whether the method's evidence is accurate wherever its marginals are.
        num_draws: How many draws are weighed. The chains make about as many.
        seed: Fixes the draws.
    """
    problem, parts = to_device(problem), _resampled(result)
    rng = np.random.default_rng(seed)
    log_ratios, draws = _weighed_draws(problem, parts, max(num_draws // len(parts), 2), rng)
    k = pareto_k(log_ratios)
    weights = softmax(np.nan_to_num(log_ratios, nan=-1e300, neginf=-1e300))
    efficiency = float(1 / (len(weights) * weights @ weights)) if np.isfinite(k) else 0.0
    if efficiency >= (_LEAST_EFFICIENCY if k <= GOOD_K else _NEARLY_ALL):
        standard_error = math.sqrt(max(1 / efficiency - 1, 0.0) / len(weights))
        errors = _largest_errors(draws, draws, weights, standard_error)
        return Accuracy(k, efficiency, "importance sampling", *errors)
    if len(parts) > 1 and not reliable_evidence:
        return Accuracy(k, efficiency)
    if problem.coupled:  # `gradient_work` does not count the cost of a whole sequence's likelihood
        return Accuracy(k, efficiency)
    if (chain_draws := _chain_draws(problem, parts, num_draws, rng)) is None:
        return Accuracy(k, efficiency)
    errors = _largest_errors(draws, chain_draws, None, math.sqrt(3 / len(weights)))
    return Accuracy(k, efficiency, "short Markov chains", *errors)


def pareto_k(log_ratios: Floats) -> float:
    """The shape of the ratios' upper tail; above 0.7, averages under them are unreliable."""
    finite = log_ratios[np.isfinite(log_ratios)]
    if len(finite) < max(25, len(log_ratios) / 2):
        return np.inf
    if np.ptp(finite) < _NEGLIGIBLE_SPREAD:  # equal ratios have no tail but rounding error
        return 0.0
    from arviz_stats.base import array_stats

    return float(array_stats.psislw(-finite)[1])  # psislw negates its input


def _resampled(result: Result) -> list[Result]:
    """Parts of a mixture, with repeats, whose equal mixture stands for it; or the one result."""
    weights, parts = zip(*result.parts, strict=True)
    if len(parts) == 1:
        return [result]
    chosen = np.searchsorted(np.cumsum(weights), (np.arange(_PARTS) + 0.5) / _PARTS)
    return [parts[index] for index in chosen]


def _gaussian(part: Result) -> Gaussian:
    assert isinstance(part.posterior, Gaussian)
    return part.posterior


def _weighed_draws(
    problem: Problem, parts: list[Result], count: int, rng: np.random.Generator
) -> tuple[Floats, dict[str, Floats]]:
    """The log importance ratios [S] of `count` draws from each part, and their `_watched` values.

    Each part's ratios are divided by its evidence, which the part's weight already contains.
    """
    log_ratios, draws = [], []
    with progress.task("Checking the approximation", len(parts)) as advance:
        for part in parts:
            q = _gaussian(part)
            noise = q.noise(count, rng)
            log_joint, watched = to_numpy(_evaluate(density(problem, part.fixed), q.colour(noise)))
            log_ratios.append(log_joint - q.log_density(noise) - (part.log_evidence or 0.0))
            draws.append(watched)
            advance(1, "")
    return np.concatenate(log_ratios), jax.tree.map(lambda *arrays: np.concatenate(arrays), *draws)


@jit
def _evaluate(target: Density, draws: Values) -> tuple[Array, dict[str, Array]]:
    """log p(observations, latents | hyperparameters) [S] at `draws`, and the watched values."""
    joint, watched = lax.map(lambda x: (target(x), _watched(target, x)), draws, batch_size=8)
    return joint - target.problem.log_hyperprior(target.fixed), watched


def _watched(target: Density, draw: Values) -> dict[str, Array]:
    """Evenly spaced elements of each site and GP at one draw, on their own scales.

    These are the quantities whose errors are measured. A GP's weights stand in for its values, if
    its design is not at hand.
    """
    problem = target.problem
    values = problem.constrain({k: v for k, v in draw.items() if k in problem.start}, target.fixed)
    for name in problem.gps:
        weights = draw[f"{name}_weights"]
        values[name] = target.designs[name].at(name, draw) if target.designs else weights
        if math.prod(values[name].shape[1:]) > 1:  # a softmax sees only the outputs' differences
            values[name] -= values[name].mean(axis=1, keepdims=True)
    strides = {k: max(math.ceil(jnp.size(v) / _MOST_WATCHED), 1) for k, v in values.items()}
    return {name: jnp.ravel(value)[:: strides[name]] for name, value in values.items()}


def _largest_errors(
    approximate: Values, exact: Values, weights: Floats | None, standard_error: float
) -> tuple[float, float, str]:
    """The largest error of a mean, the largest of an sd, and the site that has the worse one.

    The largest of many estimates is too large by chance, so what chance would add is taken off.

    Args:
        approximate: By site, draws [S, elements] from the approximation.
        exact: Draws that follow the exact posterior, once they have their `weights`.
        weights: For the `exact` draws, or None if they are equal.
        standard_error: The Monte Carlo error of each estimated mean, in standard deviations.
    """
    count = sum(draws.shape[1] for draws in approximate.values())
    # The largest of n standard normal errors is about √(2 log n).
    chance = standard_error * max(math.sqrt(2 * math.log(count)) - 1.5, 0.0)
    mean_errors, sd_errors = {"": 0.0}, {"": 0.0}
    for name, draws in approximate.items():
        varies = draws.std(axis=0) > 1e-12 * np.abs(draws).max(axis=0)
        q_draws, p_draws = draws[:, varies], exact[name][:, varies]
        mean = np.average(p_draws, axis=0, weights=weights)
        sd = np.sqrt(np.average((p_draws - mean) ** 2, axis=0, weights=weights))
        mean_error = np.abs(q_draws.mean(axis=0) - mean) / sd
        sd_error = np.abs(q_draws.std(axis=0) / sd - 1)
        mean_errors[name] = np.max(mean_error - chance, initial=0.0)
        sd_errors[name] = np.max(sd_error - chance / 2**0.5, initial=0.0)
    worst = max(mean_errors, key=lambda name: max(mean_errors[name], sd_errors[name]))
    return float(np.max([*mean_errors.values()])), float(np.max([*sd_errors.values()])), worst


def _chain_draws(
    problem: Problem, parts: list[Result], num_draws: int, rng: np.random.Generator
) -> dict[str, Floats] | None:
    """The `_watched` values along chains that start at draws from the parts.

    Trajectories are cut into ever more steps, until enough of them are accepted. The result is None
    if that never happens within the work that is allowed.
    """
    chains = max(num_draws // (len(parts) * (_TRAJECTORIES - _DISCARDED)), 1)
    for steps in (3, 9, 27):
        if len(parts) * chains * _TRAJECTORIES * steps * gradient_work(problem) > _MOST_CHAIN_WORK:
            break
        acceptances, draws = [], []
        with progress.task("Running short chains from the approximation", len(parts)) as advance:
            for part in parts:
                keys = rng.integers(2**32, size=(chains, 2), dtype=np.uint32)
                target = density(problem, part.fixed)
                accepted, watched = _run_chains(target, _gaussian(part), keys, np.array(steps))
                acceptances.append(np.mean(np.asarray(accepted)))
                draws.append({k: np.concatenate(np.asarray(v)) for k, v in watched.items()})
                advance(1, "")
        if np.mean(acceptances) >= _LEAST_ACCEPTANCE:
            return {name: np.concatenate([part[name] for part in draws]) for name in draws[0]}
    return None


class _ChainState(NamedTuple):
    """A chain's position `z` [P] and `momentum` [P], with log p / q at z and its `gradient`."""

    z: Array
    momentum: Array
    log_ratio: Array
    gradient: Array


@jit
def _run_chains(
    target: Density, q: Gaussian, keys: AnyArray, steps: AnyArray
) -> tuple[Array, dict[str, Array]]:
    """Hamiltonian chains in q's standard normal coordinates z, one for each key.

    Under q alone a trajectory is a rotation, here by a quarter turn in so many `steps`. The rest of
    the density, log p / q, acts as kicks between them (Shahbaba, Lan, Johnson and Neal, 2014).

    Returns:
        Whether each trajectory after the warm-up was accepted, [chains, trajectories], and the
        `_watched` values [chains, trajectories, ...] at their ends.
    """
    log_ratio = jax.value_and_grad(lambda z: target(q.colour(z)) + z @ z / 2)
    angle = math.pi / 2 / steps

    def step(_: int, state: _ChainState) -> _ChainState:
        z, momentum = state.z, state.momentum + angle / 2 * state.gradient
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
        value, gradient = log_ratio(z)
        return _ChainState(z, momentum + angle / 2 * gradient, value, gradient)

    def energy(state: _ChainState) -> Array:
        z, momentum, value, _ = state
        return jnp.nan_to_num((z @ z + momentum @ momentum) / 2 - value, nan=jnp.inf)

    def trajectory(state: _ChainState, key: Array) -> tuple[_ChainState, PyTree]:
        momentum_key, accept_key = jax.random.split(key)
        start = state._replace(momentum=jax.random.normal(momentum_key, (q.size,)))
        end = lax.fori_loop(0, steps, step, start)
        accept = jax.random.exponential(accept_key) > energy(end) - energy(start)
        state = jax.tree.map(lambda new, old: jnp.where(accept, new, old), end, start)
        return state, (accept, _watched(target, q.colour(state.z)))

    def chain(key: Array) -> PyTree:
        keys = jax.random.split(key, _TRAJECTORIES + 1)
        z = jax.random.normal(keys[0], (q.size,))
        recorded = lax.scan(trajectory, _ChainState(z, z, *log_ratio(z)), keys[1:])[1]
        return jax.tree.map(lambda array: array[_DISCARDED:], recorded)

    batch_size = math.gcd(len(keys), 50) if len(keys) > 16 else len(keys)
    accepted, watched = lax.map(chain, keys, batch_size=batch_size)
    return accepted, watched
