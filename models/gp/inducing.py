"""How many inducing inputs a GP gets, and where they go.

With N training inputs and M inducing inputs, a fit costs about N M² a sweep. If the inducing inputs
include every distinct training input, the prior is *exact*: it is the full GP's. Otherwise it is
*sparse*, and they are the centres of k-means clusters.

`place` makes the first choice. If a fit shows that to be too coarse, `more_inducing` enlarges it.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ambigp.models.base.checks import AnyArray
from ambigp.models.base.immutable import is_concrete
from ambigp.models.base.sparse import SparseRows

_MOST_SPARSE = 512  # inducing inputs that a sparse prior is given at first
_SWEEP_BUDGET = 3e9  # rows × inducing inputs², about a quarter of a second for one EP sweep
_MOST_REFINED_WORK = 3e10  # rows × inducing inputs² × outputs, once fewer have proved too few
_MOST_EXACT_OUTPUTS = 1024  # the most distinct inputs on which a GP with several outputs is exact
_ROWS_PER_CLUSTER = 40  # k-means sees a sample of so many distinct rows for each centre


class Inducing(NamedTuple):
    """A GP's inducing inputs.

    Attributes:
        points: The inducing inputs, [M, D].
        exact: Whether they include every training input.
        rows: None, unless the GP's inputs are themselves learned. The inducing inputs are then
            these rows [M] of the inputs, and move with them; `points` holds their starting values.
    """

    points: AnyArray
    exact: bool
    rows: NDArray[np.intp] | None = None


def place(
    X: AnyArray,
    count: int | None,
    outputs: int = 1,
    most_weights: int | None = None,
    stay_exact: bool = False,
    require_memory: Callable[[int, int], None] = lambda rows, count: None,
) -> Inducing:
    """Choose inducing inputs: all distinct inputs if `count` covers them, else k-means centres.

    Args:
        X: The training inputs [N, D]. The order of the rows does not matter.
        count: The number of inducing inputs wanted; None to choose it from the shape of `X`.
        outputs: The number of functions that share them.
        most_weights: For a method that factorises all the outputs' weights together, about how many
            it can afford. This limits a chosen `count`, if there are several outputs.
        stay_exact: For a method that is quick on exact scalar GPs, whether to keep the prior exact
            on more inputs than usual. This too applies only to a chosen `count`.
        require_memory: Called with N and the count before clustering. It may raise an error.
    """
    if not is_concrete(X):
        raise ValueError(
            "inducing inputs cannot be placed while JAX is tracing X; use ambigp.fit, or give the "
            "GP an array of inducing inputs, or inducing=None"
        )
    X = np.asarray(X, dtype=float)
    rows = np.unique(_keys(X), return_index=True)[1]  # one for each distinct input
    if count is None:
        count = _automatic_count(len(X), len(rows), X.shape[1], outputs)
        if most_weights is not None and outputs > 1:
            affordable = most_weights // outputs // 16 * 16  # rounded down to a multiple of 16
            count = min(count, _MOST_SPARSE, max(32, affordable))
        if stay_exact and outputs == 1 and len(rows) <= _most_exact(*X.shape):
            count = len(rows)
        if len(rows) <= count:
            # Repeats leave the prior as it is, and let similar data sets share compiled code.
            rows = np.resize(rows, padded_size(len(rows)) if len(rows) > 16 else len(rows))
            return Inducing(X[rows], exact=True)
    if len(rows) <= count:
        return Inducing(X[rows], exact=True)
    require_memory(len(X), count)  # before k-means takes its time
    rows = np.random.default_rng(0).permutation(rows)[: _ROWS_PER_CLUSTER * count]
    return Inducing(_centres(X[rows], count), exact=False)


def more_inducing(present: Inducing, X: AnyArray, outputs: int, factor: int) -> Inducing | None:
    """A larger set of inducing inputs, for a GP whose `present` ones have proved too few.

    From half of the distinct inputs on, the exact prior is worth its cost, so all are taken.

    Args:
        present: The GP's inducing inputs so far.
        X: Its training inputs, [N, D].
        outputs: The number of functions that share them.
        factor: About how many times as many are wanted.

    Returns:
        None if neither the exact prior nor a quarter more inducing inputs can be afforded.
    """
    num_distinct = len(np.unique(_keys(np.asarray(X, dtype=float))))
    affordable = int((_MOST_REFINED_WORK / (len(X) * outputs)) ** 0.5)
    count = factor * len(present.points)
    can_be_exact = num_distinct <= min(2 * count, affordable)
    count = num_distinct if can_be_exact else min(count, affordable)
    if count < num_distinct and count < 1.25 * len(present.points):
        return None
    choose = place if present.rows is None else among_inputs
    return choose(X, count, outputs)


def used_columns(X: SparseRows, **_: object) -> Inducing:
    """The counterpart of `place` for a linear GP on sparse features `X`.

    Such a GP has a weight for each column that occurs, so those columns' numbers [M] stand in for
    inducing inputs. The options that inference passes to `place` are ignored.
    """
    if not len(columns := X.used_columns()):
        raise ValueError("the sparse features are all zero")
    return Inducing(columns, exact=True)


def large_exact(inducing: Inducing) -> bool:
    """Whether an exact prior has more inducing inputs than `place` gives without `stay_exact`."""
    return inducing.exact and inducing.points.ndim == 2 and len(inducing.points) > _MOST_SPARSE


def among_inputs(X: AnyArray, count: int | None, outputs: int = 1) -> Inducing:
    """The counterpart of `place` for inputs `X` [N, D] that are learned, and so will move.

    The inducing inputs are a fixed random choice of `count` rows, or all rows if it covers them.
    """
    count = count or _automatic_count(len(X), len(X), X.shape[1], outputs)
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:count])
    return Inducing(np.asarray(X)[rows], len(rows) == len(X), rows)


def matching_rows(X: AnyArray, points: AnyArray) -> NDArray[np.intp] | None:
    """For each row of `X` [N, D], the number of an equal row of `points`; None if any lacks one."""
    X, points = np.asarray(X), np.asarray(points)
    if np.array_equal(X, points):
        return np.arange(len(X))
    # With the points stacked first, a row of X that equals one has its first occurrence there.
    _, first, group = np.unique(_keys(np.r_[points, X]), return_index=True, return_inverse=True)
    matches = first[group[len(points) :]]
    return matches if matches.max() < len(points) else None


def padded_size(size: int) -> int:
    """`size` rounded up to one of a few sizes, so that similar data share compiled code.

    The sizes are multiples of 16. From 128 on, there are eight to each doubling.
    """
    step = 1 << max(4, size.bit_length() - 4)
    return (size + step - 1) // step * step


def _most_exact(rows: int, features: int) -> int:
    """The most distinct inputs on which `stay_exact` keeps a prior exact; 0 with too many `rows`.

    A few hundred inducing inputs lose most on wide inputs, so those are worth a longer wait.
    """
    most = 4096 if features > 64 else 1024
    return most if rows <= 2 * most else 0


def _automatic_count(rows: int, distinct: int, features: int, outputs: int) -> int:
    """The number of inducing inputs for `rows` training inputs, of which `distinct` differ.

    It may exceed `distinct`, which means that the prior should be exact.
    """
    if outputs > 1 and distinct <= _MOST_EXACT_OUTPUTS and rows * distinct**2 <= _SWEEP_BUDGET:
        return _MOST_EXACT_OUTPUTS
    # M inducing inputs span at most M directions, so wide inputs need more of them.
    if distinct <= _MOST_SPARSE or features > 64:
        count = _MOST_SPARSE
    elif features > 16:
        count = 256
    else:
        count = 128
    while count > 128 and rows * count**2 > _SWEEP_BUDGET:
        count //= 2
    return count


def canonical_order(X: NDArray[np.float64]) -> NDArray[np.intp]:
    """An order of the rows of `X` [N, D] that depends only on their values."""
    return np.argsort(_keys(X), kind="stable")


def _keys(X: NDArray[np.float64]) -> NDArray[np.float64]:
    """A number [N] for each row of `X`: equal for equal rows, and otherwise almost surely not.

    It is the row's projection on a fixed random direction. Sorting these numbers is far quicker
    than sorting whole rows.
    """
    low, span = X.min(axis=0), np.ptp(X, axis=0)
    direction = np.random.default_rng(0).uniform(1, 2, X.shape[1]) / np.where(span > 0, span, 1)
    blocks = np.array_split(X, 1 + X.size // 2**20)
    return np.concatenate([np.sum((block - low) * direction, axis=1) for block in blocks])


def _centres(X: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """The centres [count, D] of k-means clusters of `X`, whose rows are in random order."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    # Threads would sum in a varying order, and the result must repeat exactly.
    with threadpool_limits(1, user_api="openmp"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # coinciding centres do no harm
        init = "k-means++" if X.shape[1] <= 64 else X[:count]
        means = KMeans(count, init=init, n_init=1, max_iter=15, random_state=0).fit(X)
    return np.asarray(means.cluster_centers_)
