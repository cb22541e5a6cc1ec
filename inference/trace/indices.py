"""Refusing a negative group index, which JAX would silently count from the end of the array.

An index past the end is refused by `predictors.require_in_range`.
"""

from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray
from numpyro.distributions.transforms import biject_to

from ambigp.inference.trace.call import Call
from ambigp.inference.trace.flow import in_range
from ambigp.inference.trace.graph import GraphValues, Variable
from ambigp.inference.trace.program import Program, Replay

_OUT_OF_RANGE = 2**30


def require_known_groups(
    program: Program, call: Call, observed: Collection[str], fitted: Program | None = None
) -> None:
    """Refuse a negative group index whose result reaches the density of an `observed` site.

    pandas codes a missing or unseen level as -1, and `u[g]` then reads the last group. A lone
    `x[-1]` passes, as does padding that is masked, multiplied by zero, or reads an appended zero.
    An array such as [0, -1] may be written into the model on purpose, so it counts as a group index
    only if it repeats a value, comes from an argument, or has no counterpart in the `fitted` model.

    Args:
        program, call: The traced model, and the call that it was traced from.
        observed: The sites that matter, along with the latent sites that they depend on.
        fitted: The model on its training data, if `program` is on new data.
    """
    indices = _negative_indices(program)
    if indices and (fitted is None or _negative_indices(fitted)):
        indices = {
            variable: index for variable, index in indices.items() if _holds_groups(index, call)
        }
    if not indices:
        return
    # Push the negative entries out of range, so that each gather shows which results they give.
    marked = {
        variable: np.where(index < 0, np.int32(_OUT_OF_RANGE), index)
        for variable, index in indices.items()
    }
    data = GraphValues(program.graph, program.constants)
    marked_data = GraphValues(program.graph, program.constants, overrides=marked)
    lineage = program.lineage(*observed)
    names = [name for name in lineage if program.sites[name].kind not in ("gp", "param")]
    baseline, alternative = _at_random(program, seed=0), _at_random(program, seed=1)
    for equation in program.graph.equations:
        if equation.primitive.name != "gather" or not program.sources(equation.inputs[0]):
            continue
        if program.sources(equation.inputs[1]):
            continue
        reads_negative = in_range(equation, data) & ~in_range(equation, marked_data)
        if not reads_negative.any():
            continue
        # Change what the negative entries read, and nothing else.
        (result,) = equation.outputs
        changed = {result: np.where(reads_negative, alternative[result], baseline[result])}
        with_change = _at_random(program, seed=0, overrides=changed)
        densities = ((baseline.log_density(name), with_change.log_density(name)) for name in names)
        if not all(np.array_equal(before, after, equal_nan=True) for before, after in densities):
            indexed = " and ".join(map(repr, sorted(program.sources(equation.inputs[0]))))
            raise ValueError(
                f"an index into {indexed} holds a negative number, which would read a group from "
                "the end; pandas gives -1 to a missing or unseen level. Number new groups on from "
                "the last fitted one, or mask those rows. To count from the end, write index % size"
            )


def _negative_indices(program: Program) -> dict[Variable, NDArray[np.integer]]:
    """The index arrays that hold a negative number, each keyed by the variable of its wrapped form.

    JAX wraps an index i into an axis of length n as select_n(i < 0, i, i + n), which is the pattern
    that is sought here.
    """
    graph, indices = program.graph, {}
    data = GraphValues(graph, program.constants)
    for equation in graph.equations:
        if equation.primitive.name != "select_n" or len(equation.inputs) != 3:
            continue
        (wrapped,), (_, index, shifted) = equation.outputs, equation.inputs
        addition = graph.producers.get(shifted)
        if addition is None or (addition.primitive.name, addition.inputs[:1]) != ("add", (index,)):
            continue
        if graph.ancestors[wrapped] or not graph.shapes[index]:
            continue
        values = np.asarray(data[index])
        if values.dtype.kind == "i" and values.min(initial=0) < 0:
            indices[wrapped] = values
    return indices


def _holds_groups(index: NDArray[np.integer], call: Call) -> bool:
    """Whether an index repeats a value, or is an argument of the model, or a column of one."""
    arguments = [np.asarray(leaf) for leaf in jax.tree.leaves((call.args, call.kwargs))]
    columns = [array.ravel() for array in arguments]
    columns += [column for array in arguments if array.ndim == 2 for column in array.T]
    is_argument = any(np.array_equal(index.ravel(), column) for column in columns)
    return is_argument or len(np.unique(index)) < index.size


def _at_random(
    program: Program, seed: int, overrides: Mapping[Variable, ArrayLike] | None = None
) -> Replay:
    """The model with every unknown at a random value near the middle of its range."""

    def supply(name: str, replay: Replay) -> ArrayLike:
        site = program.sites[name]
        rng = np.random.default_rng([seed, site.value])
        if site.kind == "gp":
            return rng.uniform(0.01, 0.1, site.shape)
        support = replay.support(name)
        if support.is_discrete:
            return jnp.asarray(support.feasible_like(np.zeros(site.shape)))
        transform = biject_to(support)
        return jnp.asarray(transform(rng.uniform(0.01, 0.1, transform.inverse_shape(site.shape))))

    return Replay(program, supply, overrides)
