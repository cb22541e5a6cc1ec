"""Laplace's method as an inference method.

With x̂ the mode of the P latents and H the curvature there, the posterior is taken as N(x̂, H⁻¹), and

    log evidence = log p(observations, x̂) + P log(2π) / 2 - log |H| / 2.

When hyperparameters are integrated, each Gaussian is then moved to the mean, as `centre` explains.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax

from ambigp.inference.algebra.basis import Root
from ambigp.inference.approximation.assembly import (
    Weights,
    assemble,
    cavity_for_result,
    require_memory_for_parts,
)
from ambigp.inference.approximation.hyperparameters import (
    TREATMENTS,
    Treatment,
    finish_search,
    plan_search,
)
from ambigp.inference.approximation.target import Part
from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.centre import averaged, expanded_mean
from ambigp.inference.laplace.mode import LatentMode, find_mode
from ambigp.inference.laplace.objectives import General, Whitened, objective
from ambigp.inference.laplace.starts import SEARCH_ROUNDS, SEARCH_TOL, first_mode, highest_mode
from ambigp.inference.method import MOST_JOINT_WEIGHTS, Method, Result
from ambigp.inference.optimise.evidence import Evaluation, Optimum, maximise
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import jit, to_device, to_numpy
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.density import Density
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

_SEVERAL_MODES = "the posterior has several modes of similar mass; use MCMC"


class Laplace(Method):
    """A Gaussian at the mode of the latents, for any model whose sites are continuous.

    Args:
        tol: The mode is found when a Newton step would gain less than this many nats.
        max_rounds: The most Hessians to evaluate at the final hyperparameters.
        max_steps: The most evaluations of the evidence while learning hyperparameters.
        hyperparameters: "auto", "mode" or "integrate", as for `EP`. The Gaussians are moved
            from the latents' mode to their mean if any hyperparameter is integrated. In a model
            without a GP they always are, except under "mode".

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1], method=ag.Laplace()).converged
        True
    """

    _: dataclasses.KW_ONLY
    tol: float = 1e-7
    max_rounds: int = 30
    max_steps: int = 1000
    hyperparameters: Treatment = "auto"

    def __post_init__(self) -> None:
        self._require_at_least(tol=0, max_rounds=1, max_steps=1)
        self._require_one_of(hyperparameters=TREATMENTS)

    @property
    def most_weights(self) -> int | None:
        return MOST_JOINT_WEIGHTS

    def run(self, problem: Problem, seed: int) -> Result:
        free = problem.hyperparameter_start
        if problem.structure is not None and problem.obstacle is None:
            require_memory_for_parts(
                problem, [Part(problem.structure.whole, 0)], "Laplace's method"
            )
        else:
            size = len(ravel(Density(problem, free | problem.held, None).start))
            job = f"Laplace's method on {size:,} values"
            require_memory(80.0 * size**2, job, "use fewer inducing inputs, or MCMC('nuts')")
        plan = plan_search(problem, self.hyperparameters)
        problem = to_device(plan.problem.replace(pilot=None))
        at_mean = bool(plan.integrated) or (self.hyperparameters != "mode" and not problem.gps)
        solver = _LaplaceSolver(problem, self.tol, self.max_rounds, at_mean)

        def climb(free: Values) -> Optimum[LatentMode]:
            """A search from the hyperparameters `free`, and the highest mode there."""
            target = _objective(problem, free)
            mode, rivalled = first_mode(problem, target), False
            if isinstance(target, General):
                mode, rivalled = highest_mode(target, mode)
            optimum = maximise(
                solver.evaluate,
                free,
                mode,
                items=problem.items,
                logarithms=problem.constrained,
                max_steps=self.max_steps,
                units=plan.units,
            )
            if rivalled:
                return optimum._replace(failures=(*optimum.failures, _SEVERAL_MODES))
            return optimum

        return finish_search(solver, climb(free), plan, climb)


class _LaplaceSolver(NamedTuple):
    """Laplace's method at given hyperparameters, as the `LatentSolver` that `finish_search` calls.

    Attributes:
        problem: The problem, on the device.
        tol, max_rounds: As for `Laplace`.
        at_mean: Whether a result's Gaussian is moved from the mode to the mean.
    """

    problem: Problem
    tol: float
    max_rounds: int
    at_mean: bool

    def evaluate(self, free: Values, previous: LatentMode) -> Evaluation[LatentMode] | None:
        """The log evidence plus the log prior, with its gradient; None if no mode is found."""
        is_warm = np.isfinite(previous.gap)
        rounds = SEARCH_ROUNDS if is_warm else max(SEARCH_ROUNDS, self.max_rounds)
        mode = find_mode(_objective(self.problem, free), previous, SEARCH_TOL, rounds)
        if mode.root is None or not mode.gap <= SEARCH_TOL:
            return None
        log_prior, gradient = to_numpy(_gradient(self.problem, free, mode.x, mode.root))
        return Evaluation(mode.log_evidence + float(log_prior), gradient, mode)

    def result(self, free: Values, start: LatentMode, *, rough: bool = False) -> Result:
        """The posterior at the hyperparameters `free`. A `rough` one serves in a mixture."""
        target = _objective(self.problem, free)
        tol = max(self.tol, SEARCH_TOL) if rough else self.tol
        with progress.fitting() as advance:
            mode = find_mode(target, start, tol, self.max_rounds)
            advance(1, "")
        if mode.root is None:
            raise NumericalError(
                "Laplace's method found no point with a finite density and curvature; check that "
                "the likelihood of the data is positive and smooth, or use MCMC"
            )
        peak, at_mean = mode, self.at_mean
        has_outputs = any(len(gp.values) > 1 for gp in self.problem.gps.values())
        if isinstance(target, Whitened) and has_outputs:
            target, peak = averaged(target, mode, tol)
            at_mean = False
        assert peak.root is not None
        values, root = to_numpy((dict(target.values), peak.root))
        stats, cavities, failures = {"gap": float(mode.gap)}, {}, []
        if not mode.gap <= tol:
            failures.append(f"no mode was found in {self.max_rounds} rounds; use SVI or MCMC")
        centre = expanded_mean(target, peak.x, peak.root) if at_mean else peak.x
        if isinstance(target, General):
            posterior = Gaussian(unravel(centre, target.density.start), root.scale)
        else:
            assert self.problem.structure is not None
            whole = Weights(self.problem.structure.whole, centre, root)
            posterior = assemble(self.problem, values, [whole])
            (by_block, improper), stranded = _cavities_and_stranded(
                target, jax.device_put(peak.x), peak.root
            )
            cavities = {name: cavity_for_result(cavity) for name, cavity in by_block.items()}
            stats["improper_cavities"] = int(improper)
            if stranded:
                failures.append(
                    f"the climb ended where {int(stranded):,} observations are all but impossible, "
                    "and their likelihood is flat; use EP or MCMC"
                )
        return Result(posterior, values, mode.log_evidence, cavities, tuple(failures), stats)


@jit
def _gradient(problem: Problem, free: Values, x: AnyArray, root: Root) -> tuple[Array, Values]:
    """The log prior, and the gradient in `free` of the log prior plus the log evidence.

    `x` is the mode, and `root` a root of H⁻¹ there. The mode moves with the hyperparameters, which
    matters only in the term log |H|, since the log density is stationary at x.
    """

    def surrogate(free: Values) -> Array:
        target = objective(problem, free)
        value, gradient = jax.value_and_grad(target.log_density)(x)
        # A Newton step of length zero, whose derivative is that of the mode.
        moved = root.times(root.transposed_times(gradient - lax.stop_gradient(gradient))) + x
        total: Array = value - target.root(moved).log_determinant / 2
        return total + problem.log_search_prior(free)

    return problem.log_search_prior(free), jax.grad(surrogate)(free)


@jit
def _cavities_and_stranded(
    target: Whitened, x: Array, root: Root
) -> tuple[tuple[dict[str, Moments], Array], Array]:
    return target.cavities(x, root), target.stranded(x)


_objective = jit(objective)
