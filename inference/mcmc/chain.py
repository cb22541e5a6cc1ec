"""One Markov chain, advanced a chunk of draws at a time in a compiled loop."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer import NUTS, Gibbs
from numpyro.infer.mcmc import MCMCKernel

from ambigp.inference.mcmc.elliptical.kernel import EllipticalSlice
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.compilation import PyTree, jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.density import Density
from ambigp.models.base.checks import AnyArray

CHUNK = 100  # draws between reports of progress
CANNOT_START = "MCMC cannot start, as the density of the data is not finite"

type Recorded = tuple[Values, dict[str, AnyArray]]
"""The sites' draws, and the sampler's statistics under ArviZ's names: a row for each draw."""


class Chain(NamedTuple):
    """A density, and the settings of the kernel that samples it.

    Attributes:
        target: The log posterior, over unconstrained sites.
        guide: What ellipses follow, or what gives NUTS its mass matrix; or None.
        sampler: "nuts" or "elliptical".
        gaussian: The sites that ellipses sample. NUTS samples any others, in turn with them.
        num_warmup: The transitions during which NUTS adapts.
        target_accept: The acceptance rate that NUTS aims for.
    """

    target: Density
    guide: Gaussian | None
    sampler: str
    gaussian: tuple[str, ...]
    num_warmup: int
    target_accept: float

    def kernel(self) -> MCMCKernel:
        """Build the NumPyro kernel. It is no pytree, so each compiled function builds its own."""
        model = partial(self.target.model, show_gaussians=self.sampler == "elliptical")
        nuts = partial(NUTS, model, target_accept_prob=self.target_accept)
        if self.sampler == "nuts" and self.guide is not None:
            block = tuple(sorted(self.guide.mean))
            assert not self.guide.groups
            mass = {block: self.guide.scale @ self.guide.scale.T}
            return nuts(dense_mass=[block], inverse_mass_matrix=mass, adapt_mass_matrix=False)
        if self.sampler == "nuts":
            return nuts()
        ellipse = EllipticalSlice(model, guide=self.guide)
        if set(self.gaussian) == set(self.target.start):
            return ellipse
        return Gibbs([(ellipse, self.gaussian), (nuts(), None)])


@jit
def start_chain(chain: Chain, key: AnyArray, start: Values) -> tuple[PyTree, Array]:
    """The kernel's state at `start`, and the log density, which is NaN if its gradient is."""
    state = chain.kernel().init(key, chain.num_warmup, start, (), {})
    gradients = jax.tree.leaves(getattr(state, "z_grad", ()))
    nan_unless_finite = 0 * sum(map(jnp.sum, gradients))
    return _strongly_typed(state), chain.target(start) + nan_unless_finite


@jit
def advance_chain(chain: Chain, state: PyTree, plan: AnyArray) -> tuple[PyTree, Recorded]:
    """Make up to `CHUNK` draws in one compiled loop.

    Args:
        chain: The density and the kernel's settings.
        state: The kernel's state.
        plan: The number of draws, and the transitions for each. It is an array, so that other
            numbers compile nothing.

    Returns:
        The new state, and the draws on their own scales with their statistics. Each of those arrays
        has `CHUNK` rows, of which the first are filled.
    """
    kernel = chain.kernel()
    if not isinstance(kernel, EllipticalSlice):  # NumPyro's kernels build themselves in init
        kernel.init(state.rng_key, chain.num_warmup, state.z, (), {})
    problem, num_draws, thinning = chain.target.problem, plan[0], plan[1]

    def record(state: PyTree) -> Recorded:
        free = {name: state.z[name] for name in problem.start if name in state.z}
        values = problem.constrain(free, chain.target.fixed)
        return state.z | {name: values[name] for name in free}, _statistics(state)

    def transition(index: Array, carry: tuple[PyTree, Recorded]) -> tuple[PyTree, Recorded]:
        state, (draws, stats) = carry
        state = _strongly_typed(kernel.sample(state, (), {}))
        slot = index // thinning  # each transition overwrites the slot, so its last one remains
        new_draw, new_stats = record(state)
        if "diverging" in stats:  # thinning must not hide a divergence
            new_stats["diverging"] = jnp.logical_or(
                new_stats["diverging"], stats["diverging"][slot]
            )
        recorded = jax.tree.map(
            lambda rows, row: rows.at[slot].set(row), (draws, stats), (new_draw, new_stats)
        )
        return state, recorded

    blank = jax.tree.map(lambda x: jnp.zeros((CHUNK, *x.shape), x.dtype), record(state))
    end: tuple[PyTree, Recorded] = lax.fori_loop(
        0, num_draws * thinning, transition, (state, blank)
    )
    return end


def _statistics(state: PyTree) -> dict[str, AnyArray]:
    """The last transition's statistics, under ArviZ's names, for a state of any of our kernels."""
    if hasattr(state, "block_states"):  # Gibbs
        ellipse, nuts = map(_statistics, state.block_states)
        nuts.pop("energy")  # it covers one block only, and the other block changes it
        return ellipse | nuts
    if not hasattr(state, "diverging"):  # an ellipse
        return {"n_proposals": state.num_steps}
    return {
        "diverging": state.diverging,
        "energy": state.energy,
        "acceptance_rate": state.accept_prob,
        "n_steps": state.num_steps,
        "step_size": state.adapt_state.step_size,
    }


def _strongly_typed[T](state: T) -> T:
    """The state without JAX's weak types, which would make the first chunk compile on its own."""
    result: T = jax.tree.map(lambda x: lax.convert_element_type(x, jnp.result_type(x)), state)
    return result
