"""A posterior as the draws, or the Gaussian, that predictions are averaged over.

`Components` gives both the same form, so that one function of the sites' values serves any method's
posterior.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.arrays import Floats
from ambigp.inference.method import Result
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import PyTree, jit, to_device, to_numpy
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import Designs, design
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.program import Replay
from ambigp.models.base.checks import AnyArray

_BATCH = 32  # components that are evaluated together


class Components(NamedTuple):
    """An equal mixture. A Gaussian is one component with a covariance; a draw is one without.

    Attributes:
        fixed: The values of the sites that are the same in all components.
        varying: The values of the other sites, each [components, ...]. For a Gaussian, its centre.
        gaussian: The Gaussian, if it was kept whole.
        first: The index of the first component, if these are some of a larger mixture's.
        undrawn: The Gaussian of a GP's weights, if `sparse_features.py` is to draw them later.
    """

    fixed: Values
    varying: Values
    gaussian: Gaussian | None = None
    first: AnyArray | int = 0
    undrawn: Gaussian | None = None

    @property
    def size(self) -> int:
        return len(next(iter(self.varying.values())))

    def map[T](self, function: Callable[[Values, Array], T]) -> T:
        """Stack `function(all sites' values, the component's index)` over the components."""

        def of_component(component: tuple[Values, Array]) -> T:
            varying, index = component
            return function({**self.fixed, **varying}, index)

        indexed = (self.varying, self.first + jnp.arange(self.size))
        stacked: T = lax.map(of_component, indexed, batch_size=min(self.size, _BATCH))
        return stacked


def components(problem: Problem, result: Result, most: int, *, draws: bool = False) -> Components:
    """The components of a result whose posterior is no `Mixture`.

    Args:
        problem, result: The fitted model and its posterior.
        most: The most components. A Gaussian's draws come in antithetic pairs, so there are at
            least two of those.
        draws: Draw from a Gaussian. Otherwise it stays whole, unless a GP's prior depends on it.
    """
    posterior = result.posterior
    if isinstance(posterior, Draws):
        return Components(result.fixed, posterior.thinned(most))
    assert isinstance(posterior, Gaussian)
    if draws or not problem.fixes_priors(result.fixed):
        half = posterior.noise(max(most // 2, 1), seed=0)
        return Components(result.fixed, colour(problem, result, np.concatenate([half, -half])))
    centre = on_own_scales(
        problem, result.fixed, {name: mean[None] for name, mean in posterior.mean.items()}
    )
    return Components(result.fixed, centre, posterior)


def independent_draws(problem: Problem, result: Result, count: int, seed: int) -> list[Components]:
    """Draws of any result, in groups that each share their fixed hyperparameters.

    Args:
        problem, result: The fitted model and its posterior.
        count: The draws in all. A mixture's parts share them in proportion to their weights.
            MCMC's draws are thinned, or repeated if there are too few.
        seed: For the draws from Gaussians.
    """
    if isinstance(result.posterior, Draws):
        thinned = result.posterior.thinned(count)
        draws = {name: np.resize(x, (count, *x.shape[1:])) for name, x in thinned.items()}
        return [Components(result.fixed, draws)]
    rng, groups = np.random.default_rng(seed), []
    for part, size in draws_by_part(result, count):
        assert isinstance(part.posterior, Gaussian)
        noise = part.posterior.noise(size, rng)
        groups.append(Components(part.fixed, colour(problem, part, noise)))
    return groups


def draws_by_part(result: Result, count: int) -> list[tuple[Result, int]]:
    """The parts of a result that get any of `count` draws, each with its share by weight."""
    weights, parts = zip(*result.parts, strict=True)
    sizes = np.diff(np.floor(np.cumsum(weights) * count + 0.5).astype(int), prepend=0)
    return [(part, int(size)) for part, size in zip(parts, sizes, strict=True) if size]


def colour(problem: Problem, result: Result, noise: Floats) -> dict[str, AnyArray]:
    """Draws [S, ...] of a Gaussian posterior's sites, on their own scales, for `noise` [S, P]."""
    assert isinstance(result.posterior, Gaussian)
    return on_own_scales(problem, result.fixed, result.posterior.colour(noise))


def on_own_scales(problem: Problem, fixed: Values, free: Values) -> dict[str, AnyArray]:
    """Draws [S, ...] of sites on their own scales, from draws `free` of their unconstrained values.

    A site's support may depend on the `fixed` hyperparameters.
    """
    model_sites = {name: free[name] for name in free.keys() & problem.start.keys()}
    if model_sites.keys() <= set(problem.roles.gaussian):  # these have no transform
        return dict(free)
    still_fixed = {name: value for name, value in fixed.items() if name not in free}
    return dict(free) | to_numpy(_constrain(problem, still_fixed, model_sites))


@jit
def _constrain(problem: Problem, fixed: Values, free: Values) -> dict[str, AnyArray]:
    values = jax.vmap(lambda draw: problem.constrain(draw, fixed))(free)
    return {name: values[name] for name in free}


def fitted_replay(problem: Problem, values: Values, gps: Designs | None = None) -> Replay:
    """The model on its training data, given the `values` of its sites and of the GPs' weights.

    A site that has no value is at zero. `gps` are the GPs' designs, if they are already known.
    """

    def supply(name: str, replay: Replay) -> AnyArray:
        if name in problem.gps:
            return (gps[name] if gps else design(replay.prior(name))).at(name, values)
        value: AnyArray = values.get(name, jnp.zeros(replay.sites[name].shape))
        return value

    return Replay(problem.program, supply)


def in_chunks[T](
    function: Callable[[PyTree, Values, Array], T],
    groups: Sequence[Components],
    *,
    prepare: Callable[[Values], PyTree] = lambda fixed: None,
    chunk: int,
    seed: int,
) -> Iterator[T]:
    """Apply a function to every draw, in compiled chunks, and show the progress.

    Args:
        function: Takes what `prepare` gave, the values of all the sites, and a random key.
        groups: The draws, as `independent_draws` gives them.
        prepare: Computes what a group's draws have in common, from its fixed sites.
        chunk: The most draws to evaluate together.
        seed: For the keys.

    Yields:
        The function's results for each chunk, as NumPy arrays with the draws on the first axis.
    """
    rng, total = np.random.default_rng([seed, 1]), sum(group.size for group in groups)
    chunk = max(1, min(chunk, max(group.size for group in groups)))

    @jit
    def of_chunk(prepared: PyTree, fixed: Values, draws: Values, keys: AnyArray) -> T:
        """The function at each of a chunk's `draws`, with one of the `keys` for each."""
        return jax.vmap(lambda draw, key: function(prepared, {**fixed, **draw}, key))(draws, keys)

    with progress.task("Drawing from the posterior", total) as advance:
        for group in groups:
            prepared = to_device(prepare(group.fixed))
            for first in range(0, group.size, chunk):
                # A short chunk repeats its last draw, so that only one shape is compiled.
                rows = np.minimum(np.arange(first, first + chunk), group.size - 1)
                keys = rng.integers(2**32, size=(chunk, 2), dtype=np.uint32)
                draws = {name: x[rows] for name, x in group.varying.items()}
                results = of_chunk(prepared, group.fixed, draws, keys)
                size = min(chunk, group.size - first)
                yield jax.tree.map(lambda x, size=size: np.asarray(x)[:size], results)
                advance(size, "")


def joined[T](chunks: Iterable[T], groups: Sequence[Components]) -> T:
    """Join what `in_chunks` yields. Several `groups` are shuffled, to read as one chain."""
    total, whole = sum(group.size for group in groups), None
    places = np.random.default_rng(0).permutation(total) if len(groups) > 1 else np.arange(total)
    for chunk in chunks:
        if whole is None:
            whole = jax.tree.map(lambda x: np.empty((total, *x.shape[1:]), x.dtype), chunk)
        for array, piece in zip(jax.tree.leaves(whole), jax.tree.leaves(chunk), strict=True):
            array[places[: len(piece)]] = piece
        places = places[len(piece) :]
    return cast("T", whole)
