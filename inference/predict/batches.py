"""Refusing a model whose predictions for an item depend on the other items in the call.

`(x - x.mean()) / x.std()` inside a model scales new data by their own mean and sd, and not by those
that the fit was made with. NumPy does that before any graph sees it, so it is found by trial: the
training rows and the new rows are joined, in both orders, and the rows that come first must be
modelled as they were alone. A lag or a running sum passes, since it reads earlier rows only.
"""

import warnings
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from ambigp.inference.predict.probes import probe, share_changed
from ambigp.inference.runtime.compilation import PyTree
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Execution

# The share of a site's elements that may differ, as a lead or a moving average changes the few
# rows at the join.
_MOST_CHANGED = 0.25


def require_same_in_any_batch(
    training: Call,
    new: Call,
    runs: tuple[Execution, Execution],
    values: Values,
    sites: Collection[str],
) -> None:
    """Refuse new data on which the distributions of `sites` depend on statistics of the batch.

    Args:
        training, new: The model on the two sets of data.
        runs: A run of each, in that order.
        values: A draw of the posterior.
        sites: The observed sites, and the latent ones that are drawn afresh.
    """
    lengths = _lengths(*runs)
    swapped = {(second, first) for first, second in lengths}
    for first, second, length_pairs in ((training, new, lengths), (new, training, swapped)):
        calls = _alone_and_joined(first, second, length_pairs)
        if calls is None:
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                alone, joined = (probe(call, values) for call in calls)
        except Exception:  # the user's model owes nothing to data that the user never passed
            continue
        for name, share in share_changed(alone, joined, sites, observations=True).items():
            if share > _MOST_CHANGED:
                raise ValueError(
                    f"what the model says of an item at site {name!r} changes with the other "
                    "items in the call, as with (x - x.mean()) / x.std() inside the model, so new "
                    "data would not be treated as the training data were. Compute such statistics "
                    "once, from the training data, outside the model, and use them in every call"
                )


def _lengths(first: Execution, second: Execution) -> set[tuple[int, int]]:
    """For each axis of each sample or deterministic site, its lengths in the two runs."""
    lengths = set[tuple[int, int]]()
    for name in first.sites.keys() & second.sites.keys():
        if first.sites[name]["type"] in ("sample", "deterministic"):
            shapes = (np.shape(run.sites[name]["value"]) for run in (first, second))
            lengths.update(zip(*shapes, strict=False))
    return lengths


def _alone_and_joined(
    first: Call, second: Call, lengths: set[tuple[int, int]]
) -> tuple[Call, Call] | None:
    """The call `first` alone, and with the rows of `second` after its own; None if no rows differ.

    An argument has rows if its lengths in the two calls are among `lengths`. So has a whole number
    that is such a length, and the two are added. Rows that only `first` has, such as observations,
    are left out of both calls.
    """
    first_arguments, second_arguments = first.arguments(), second.arguments()
    pairs = {
        name: _leaf_pairs(first_arguments[name], second_arguments.get(name))
        for name in first_arguments
    }
    differing = {
        sizes
        for leaves in pairs.values()
        for a, b in leaves or ()
        if (sizes := _sizes(a, b)) in lengths and not np.array_equal(a, b)
    }
    if not differing:
        return None

    def join(a: Any, b: Any) -> Any:
        """Two leaves of the user's arguments as one: rows are stacked, and counts are added."""
        if _sizes(a, b) not in differing:
            return a
        return np.concatenate([a, b]) if np.ndim(a) else a + b

    alone, joined = dict(first_arguments), dict(first_arguments)
    for name, leaves in pairs.items():
        if leaves is not None:
            joined[name] = jax.tree.map(join, first_arguments[name], second_arguments[name])
        elif np.shape(first_arguments[name])[:1] in {(length,) for length, _ in differing}:
            alone[name] = joined[name] = None
    return first.with_arguments(alone), first.with_arguments(joined)


def _leaf_pairs(first: PyTree, second: PyTree) -> list[tuple[Any, Any]] | None:
    """The arrays of one argument in two calls, side by side; None if they do not pair off."""
    structures: list[object] = [jax.tree.structure(first), jax.tree.structure(second)]
    if structures[0] != structures[1]:
        return None
    return list(zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True))


def _sizes(first: Any, second: Any) -> tuple[int, int] | None:
    """The lengths of two arrays that could be joined, or two whole numbers; otherwise None."""
    if all(isinstance(x, int | np.integer) and not isinstance(x, bool) for x in (first, second)):
        return int(first), int(second)
    if np.ndim(first) and np.ndim(second) and np.shape(first)[1:] == np.shape(second)[1:]:
        return len(first), len(second)
    return None
