"""MCMC as an inference method: NumPyro's NUTS, or elliptical slice sampling."""

import dataclasses
import math
from typing import Literal

import jax
import numpy as np

from ambigp.inference.default import approximate
from ambigp.inference.ep.method import EP
from ambigp.inference.errors import NumericalError, UnsupportedModelError
from ambigp.inference.laplace.centre import recentred
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.mcmc.chain import (
    CANNOT_START,
    CHUNK,
    Chain,
    Recorded,
    advance_chain,
    start_chain,
)
from ambigp.inference.mcmc.curvature import with_full_curvature
from ambigp.inference.mcmc.guided import GuidedChain, thinning_for
from ambigp.inference.mcmc.mixing import assess
from ambigp.inference.method import MOST_JOINT_WEIGHTS, Method, Result
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import PyTree, to_device
from ambigp.inference.trace.density import Density, density
from ambigp.inference.trace.problem import Problem

# How far from the starting values a chain may begin, tried in turn.
_START_RADII = 1.0, 0.1, 0.01, 1e-3, 1e-4
_START_SLACK = 1e4  # how many times lower than the centre's a start's log density may be


class MCMC(Method):
    """Exact posterior draws. Learned hyperparameters are held at their evidence optimum.

    Args:
        sampler: "nuts", or "elliptical": elliptical slice sampling of the Gaussian sites, in
            turn with NUTS on any others.
        guide: The Gaussian approximation that ellipses follow: "ep", "laplace", None for the
            prior, or "auto" for the model's default method, and the prior if that fails. NUTS uses
            a guide, as its mass matrix, only if "ep" or "laplace" is named.
        num_warmup: Transitions to discard, in each chain.
        num_samples: Draws to keep, in each chain.
        num_chains: The number of chains.
        thinning: Transitions for each draw that is kept. "auto" is 1, except for guided ellipses
            over all the sites: they take up to 20, by how far they moved in the warm-up.
        target_accept: NUTS's aim; nearer 1, its steps are smaller and diverge less.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1], method=ag.MCMC()).converged
        True
    """

    sampler: Literal["nuts", "elliptical"] = "elliptical"
    _: dataclasses.KW_ONLY
    guide: Literal["auto", "ep", "laplace"] | None = "auto"
    num_warmup: int = 500
    num_samples: int = 1000
    num_chains: int = 4
    thinning: int | Literal["auto"] = "auto"
    target_accept: float = 0.9

    def __post_init__(self) -> None:
        self._require_one_of(sampler=("nuts", "elliptical"))
        if self.guide not in ("auto", "ep", "laplace", None):
            raise ValueError(f"guide must be 'auto', 'ep', 'laplace' or None, not {self.guide!r}")
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, not {self.target_accept}")
        self._require_at_least(num_warmup=0, num_samples=4, num_chains=1)
        if isinstance(self.thinning, str):
            self._require_one_of(thinning=("auto",))
        else:
            self._require_at_least(thinning=1)

    @property
    def name(self) -> str:
        return "NUTS" if self.sampler == "nuts" else "Elliptical slice"

    @property
    def most_weights(self) -> int | None:
        return MOST_JOINT_WEIGHTS if self.guide == "laplace" else None

    @property
    def takes_any_prior(self) -> bool:
        return False

    def run(self, problem: Problem, seed: int) -> Result:
        optimum, guided = self._approximation(problem)
        fixed = {name: optimum.fixed[name] for name in problem.roles.learned} if optimum else {}
        target = density(to_device(problem), fixed)
        gaussian = target.gaussian_sites
        if self.sampler == "elliptical" and not gaussian:
            raise UnsupportedModelError("the model has no Gaussian site; use MCMC('nuts')")
        guide = self._guide_from(optimum, target.problem, gaussian) if optimum and guided else None
        rngs = [np.random.default_rng([seed, index]) for index in range(self.num_chains)]
        all_gaussian = set(gaussian) == set(target.start)
        if guide is not None and self.sampler == "elliptical" and all_gaussian:
            chains = self._guided_chains(target, guide, rngs)
        else:
            chain = Chain(
                target,
                to_device(guide),
                self.sampler,
                gaussian=tuple(gaussian),
                num_warmup=int(self.num_warmup),
                target_accept=float(self.target_accept),
            )
            chains = self._kernel_chains(chain, guide, rngs)
        draws = Draws(*jax.tree.map(lambda *parts: np.stack(parts), *chains))
        stats, failures = assess(draws)
        if optimum is not None and problem.roles.learned:
            failures += tuple(f"in learning the hyperparameters, {f}" for f in optimum.failures)
        return Result(draws, fixed, None, {}, failures, stats | {"guided": int(guided)})

    def _approximation(self, problem: Problem) -> tuple[Result | None, bool]:
        """A Gaussian fit, if one is needed, and whether it is to be the guide.

        Even where it is no guide, it supplies the values of the learned hyperparameters.
        """
        if self.guide in ("ep", "laplace"):
            method_class = EP if self.guide == "ep" else Laplace
            return method_class(hyperparameters="mode").run(problem, seed=0), True
        wants_guide = self.guide == "auto" and self.sampler == "elliptical"
        if not (wants_guide or problem.roles.learned):
            return None, False
        result = approximate(problem, required=bool(problem.roles.learned))
        return result, wants_guide and result is not None

    def _guide_from(self, approximation: Result, problem: Problem, gaussian: list[str]) -> Gaussian:
        """The guide that suits the sampler: dense for NUTS, or over the `gaussian` sites alone."""
        guide = approximation.posterior
        assert isinstance(guide, Gaussian)
        if self.sampler == "nuts":
            return guide.dense()
        if "gap" in approximation.stats:  # Laplace's Gaussian is at the mode, and not at the mean
            guide = recentred(density(problem, approximation.fixed), guide)
        elif problem.coupled:
            guide = with_full_curvature(density(problem, approximation.fixed), guide)
        return guide.marginal(gaussian)

    def _guided_chains(
        self, target: Density, guide: Gaussian, rngs: list[np.random.Generator]
    ) -> list[Recorded]:
        """Run a `GuidedChain` for each generator. All warm up first, to share one thinning.

        The warm-up shows its own progress, since the work after it is known only when it ends.
        """
        chains = [GuidedChain(target, guide, rng) for rng in rngs]
        with progress.task("Warming up", len(chains) * self.num_warmup) as advance:
            jumps = np.concatenate([chain.warm_up(self.num_warmup, advance) for chain in chains])
        thinning = thinning_for(jumps) if self.thinning == "auto" else self.thinning
        with progress.task(self.name, len(chains) * self.num_samples) as advance:
            return [chain.sample(self.num_samples, thinning, advance) for chain in chains]

    def _kernel_chains(
        self, chain: Chain, guide: Gaussian | None, rngs: list[np.random.Generator]
    ) -> list[Recorded]:
        """Run a chain of a NumPyro kernel for each generator. Progress counts their transitions."""
        thinning, by_chain = 1 if self.thinning == "auto" else self.thinning, []
        transitions = len(rngs) * (self.num_warmup + self.num_samples * thinning)
        with progress.task(self.name, transitions) as advance:
            for rng in rngs:
                state = _first_state(chain, guide, rng)
                state, _ = _run(chain, state, self.num_warmup, 1, advance)
                _, chunks = _run(chain, state, self.num_samples, thinning, advance)
                by_chain.append(jax.tree.map(lambda *parts: np.concatenate(parts), *chunks))
        return by_chain


def _run(
    chain: Chain, state: PyTree, num_draws: int, thinning: int, advance: progress.Advance
) -> tuple[PyTree, list[Recorded]]:
    """Make draws `thinning` transitions apart. Gives the kernel's last state, and their chunks."""
    chunks = []
    for first in range(0, num_draws, CHUNK):
        size = min(CHUNK, num_draws - first)
        state, chunk = advance_chain(chain, state, np.array([size, thinning]))
        chunks.append(jax.tree.map(lambda x, size=size: np.asarray(x)[:size], chunk))
        advance(size * thinning, "")
    return state, chunks


def _first_state(chain: Chain, guide: Gaussian | None, rng: np.random.Generator) -> PyTree:
    """The kernel's state at a random point around the sites' starting values.

    With large inputs a predictor may all but overflow there, and a chain would never recover. The
    point is then drawn nearer, until its density is of the centre's order.
    """
    centre = chain.target.start
    at_centre = float(start_chain(chain, np.zeros(2, np.uint32), centre)[1])
    floor = -_START_SLACK * (1 + abs(at_centre)) if math.isfinite(at_centre) else -math.inf
    for radius in _START_RADII:
        start = {k: v + rng.uniform(-radius, radius, v.shape) for k, v in centre.items()}
        if guide is not None:
            start |= guide.colour(rng.normal(size=guide.size))
        state, log_density = start_chain(chain, rng.integers(2**32, size=2, dtype=np.uint32), start)
        if math.isfinite(log_density) and log_density > floor:
            break
    if not math.isfinite(log_density):
        raise NumericalError(CANNOT_START)
    return state
