"""Joint draws of everything in a fitted model, on new data.

Given a draw of its weights u, a GP at new inputs is mean + A u plus a residual with the covariance
K - A Aᵀ. The model is run on those values. It keeps the posterior's draws of its other latents,
except for those that belong to items or to groups which it has not seen.
"""

import zlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from ambigp.inference.method import Result
from ambigp.inference.predict.components import fitted_replay, in_chunks, independent_draws, joined
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Message, Run, is_observed, unmasked
from ambigp.inference.trace.flow import Flow, Labels
from ambigp.inference.trace.predictors import require_in_range
from ambigp.inference.trace.problem import Problem, overlaid
from ambigp.inference.trace.program import trace_program
from ambigp.inference.trace.starts import starting_value
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.prior import Prior, WeightPrior

MOST_JOINT = 5000
"""Beyond so many new inputs, a sparse GP's residuals are independent, as they are in training."""
_MOST_VALUES = 20_000_000  # of one array, in the draws that are made together


class Novelty(NamedTuple):
    """How new data differ from the training data.

    Attributes:
        fresh: The latent sites that the posterior says nothing of, as their rows are new items.
        resized: Those that are indexed by group, and have other numbers of groups than before.
        unmoved: The GPs whose inputs are as before, and whose residuals there were inferred.
        apart: The GPs of which no item reads two rows, if only each item's own density is wanted.
    """

    fresh: tuple[str, ...]
    resized: tuple[str, ...]
    unmoved: tuple[str, ...]
    apart: tuple[str, ...] = ()

    def kept(self, values: Values) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self.fresh}


def unweighted(call: Call) -> Call:
    """The call without its observations' weights, which belong to fitting alone."""

    def drop_weight(site: Message) -> None:
        if site["type"] == "sample":
            site["scale"] = None

    if isinstance(call.model, BuiltInModel):
        return call
    return call._replace(model=handlers.substitute(call.model, substitute_fn=drop_weight))


def novelty(problem: Problem, training: Run, new: Run) -> Novelty:
    """Compare the model's runs on the two sets of data, and refuse what cannot carry over."""
    if unknown := new.priors.keys() - training.priors:
        raise ValueError(f"the model declares the GP {min(unknown)!r} on the new data alone")
    same, program = set(), problem.program
    for name, prior in new.priors.items():
        found, expected = prior.inputs.shape[1], training.priors[name].inputs.shape[1]
        if found != expected:
            raise ValueError(f"X has {found} features, but {name} has {expected}")
        if same_inputs(prior.inputs, training.priors[name].inputs):
            same.add(name)
    fresh, resized = {*problem.per_item, *problem.roles.predictive}, []
    for name in problem.roles.latent:
        moved = program.lineage(name) & problem.gps.keys() - same
        if any(program.sites[name].shape[:1] == problem.gps[gp].values[:1] for gp in moved):
            fresh.add(name)
    for name in sorted(problem.start.keys() & new.unknown.keys() - fresh):
        before, now = program.sites[name].shape, np.shape(new.unknown[name]["value"])
        by_group = problem.structure is not None and name in problem.structure.rows
        if before != now and not (by_group and before[1:] == now[1:]):
            raise ValueError(
                f"site {name!r} has shape {list(now)} on the new data, but was fitted with "
                f"{list(before)}; give the model the same sizes as in fitting"
            )
        resized += [name] * (before != now)
    unmoved = (name for name in sorted(same) if f"{name}_residual" in problem.gp_sites)
    return Novelty(tuple(sorted(fresh)), tuple(resized), tuple(unmoved))


def same_inputs(one: Any, other: Any) -> bool:
    """Whether two GPs' inputs, dense or sparse, are equal."""
    ours, theirs = jax.tree.leaves(one), jax.tree.leaves(other)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def residual_root(
    prior: Prior, X: Array, A: Array, variance: Array, *, joint: bool
) -> Array | None:
    """A root of the residual's covariance at new inputs: [N, N], or [N] for a diagonal one."""
    if prior.outputs is not None and not prior.exact:
        return None
    if not joint or (len(X) > MOST_JOINT and not prior.exact):
        return jnp.sqrt(variance)
    require_memory(
        40.0 * len(X) ** 2, f"joint draws at {len(X):,} inputs", "predict fewer at a time"
    )
    root: Array = jnp.linalg.cholesky(
        prior.kernel(X, X) - A @ A.T + jnp.diag(1e-8 * prior.kernel.diagonal(X) + 1e-30)
    )
    return root


def run_at_draw(
    problem: Problem, call: Call, new: Novelty, values: Values, key: Array, *, observe: bool
) -> Run:
    """Run a call on new data at one posterior draw. Unless `observe`, simulate the data too."""
    replay, kept = fitted_replay(problem, values), new.kept(values)

    def key_for(name: str) -> Array:
        return jax.random.fold_in(key, zlib.crc32(name.encode()))

    def supply(name: str, at: Prior) -> Array:
        if name in new.unmoved:
            return replay.value(name)
        prior = replay.prior(name)
        A, variance = prior.basis(at.inputs, prior.whitening())
        f: Array = prior.mean + A @ values[f"{name}_weights"]
        if isinstance(prior, WeightPrior):
            return f + prior.residual(key_for(name), at.inputs)
        root = residual_root(prior, at.inputs, A, variance, joint=name not in new.apart)
        if root is None:
            return f
        noise = jax.random.normal(key_for(name), f.shape)
        return f + (root @ noise if root.ndim == 2 else (root * noise.T).T)

    def given(site: Message) -> Any:
        name = site["name"]
        if is_observed(site):
            return None if observe else simulated(site, key_for(name))
        if name in new.resized:
            return overlaid(site["fn"].sample(key_for(name)), kept[name])
        return kept.get(name)

    return call.run(given, supply, key)


def simulated(site: Message, key: Array) -> Any:
    """A new value for an observed site, with as many replicates. A `factor` has none."""
    distribution, shape = unmasked(site["fn"])[0], np.shape(site["value"])
    if isinstance(distribution, dist.Unit):
        return site["value"]
    batch = np.broadcast_shapes(site["fn"].shape(), shape)
    return distribution.expand(batch[: len(batch) - distribution.event_dim]).sample(key)


def chunk_size(problem: Problem, result: Result, run: Run) -> int:
    """How many draws to make together. Each has matrices of its own if its kernel is its own."""
    own_kernels = not problem.fixes_priors(result.parts[0][1].fixed)
    sizes = [np.size(site["value"]) for site in run.sites.values() if site["type"] == "sample"]
    for name, prior in run.priors.items():
        rows, inducing = len(prior.inputs), problem.gps[name].weights[0]
        width = max(min(rows, MOST_JOINT), inducing) if own_kernels else 2
        sizes.append(max(int(np.prod(prior.shape)), inducing) * width)
    return int(np.clip(_MOST_VALUES // max(*sizes, 1), 1, 250))


def predictive(
    problem: Problem, result: Result, training: Run, call: Call, count: int, seed: int
) -> dict[str, Any]:
    """Draws [count, ...] of the GPs, the deterministic sites, and the sites that are new."""
    call = unweighted(call)
    example = call.run(starting_value)
    new = novelty(problem, training, example)
    _require_indices_in_range(call, example)

    def one(_: None, values: Values, key: Array) -> dict[str, Any]:
        run = run_at_draw(problem, call, new, values, key, observe=False)
        kept = new.kept(values).keys() - new.resized
        return {
            name: jnp.asarray(site["value"])
            for name, site in run.sites.items()
            if site["type"] in ("sample", "deterministic")
            and name not in kept
            and jnp.size(site["value"])
        }

    groups = independent_draws(problem, result, count, seed)
    return joined(
        in_chunks(one, groups, chunk=chunk_size(problem, result, example), seed=seed), groups
    )


def _require_indices_in_range(call: Call, example: Run) -> None:
    """JAX would answer the index of a group that does not exist with the last group."""
    if isinstance(call.model, BuiltInModel):
        return
    program = trace_program(call, example)
    flow, shapes = Flow(program.graph, program.constants), program.graph.shapes
    parts = (each for site in program.sites.values() for each in site.parts)
    read = {each: Labels.of(np.zeros(shapes[each])) for each in parts}
    require_in_range(program, flow, flow.backward(read, program.graph.inputs))
