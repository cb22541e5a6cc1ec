"""The SVM, and SVM+ [1], which learns its slacks from privileged information.

SVM+ minimises |w|²/2 + stiffness · |w*|²/2 + C Σ ξ_i subject to y_i f(x_i) ≥ 1 - ξ_i and
ξ_i ≥ 0, where ξ_i = w*·φ*(c_i) + d. With δ = α + β - C, its dual is

    minimise (αy)ᵀ K (αy) / 2 - Σ α + δᵀ K* δ / (2 stiffness)
    subject to α·y = 0, Σ δ = 0, α ≥ 0, β ≥ 0.

K is the kernel matrix of the features x, and K* that of the privileged information c.

References:
    [1] Vapnik and Vashist. A new learning paradigm: Learning using privileged information. Neural
        Networks, 2009.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import piqp
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import block_diag
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from ambigp import NumericalError

type Floats = NDArray[np.float64]

_COSTS = (0.1, 1.0, 10.0, 100.0)
_RATES = (0.03, 0.3, 1.0, 3.0)  # the kernel is exp(-rate · |x - x'|² / D)
_STIFFNESSES = (0.1, 1.0, 10.0, 100.0)
_NUGGETS = (0.0, 1.0)  # white noise in K*, which lets items of equal c have different slacks
_FOLDS = 3


class Machine(NamedTuple):
    """The decision function kernel(x, X) @ coefficients + bias, and SVM+'s slacks [N]."""

    coefficients: Floats
    bias: float
    slacks: Floats | None = None


def svm(kernel: Floats, y: Floats, cost: float) -> Machine:
    """scikit-learn's SVM, for a `kernel` matrix [N, N] and labels ±1 [N]."""
    fitted = SVC(C=cost, kernel="precomputed").fit(kernel, y)
    coefficients = np.zeros(len(y))
    coefficients[fitted.support_] = fitted.dual_coef_[0]
    return Machine(coefficients, float(fitted.intercept_[0]))


def svm_plus(
    kernel: Floats, correcting: Floats, y: Floats, cost: float, stiffness: float
) -> Machine:
    """Solve SVM+'s dual as a quadratic programme in (α, β).

    Args:
        kernel: K [N, N].
        correcting: K* [N, N].
        y: Labels ±1 [N].
        cost: C, the price of a unit of slack.
        stiffness: The penalty on |w*|²; the larger it is, the less the slacks vary.
    """
    # Items with equal rows of K* share their slack, so one β serves them all.
    key = np.round(correcting @ np.random.default_rng(0).uniform(size=len(y)), 9)
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    size, groups = len(y), len(first)
    member = np.concatenate([group, np.arange(groups)])  # of each α, then of each β
    shared = correcting[np.ix_(first, first)] / stiffness
    cost_term = shared @ (cost * np.bincount(group))  # the part of K* δ / stiffness that C gives
    quadratic = block_diag(kernel * np.outer(y, y), np.zeros((groups, groups)))
    quadratic += shared[np.ix_(member, member)]
    linear = -cost_term[member] - (np.arange(len(member)) < size)
    equalities = np.stack([np.pad(y, (0, groups)), np.ones(len(member))])

    solver = piqp.DenseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-6
    solver.setup(
        np.asfortranarray(quadratic),
        linear,
        np.asfortranarray(equalities),
        np.array([0.0, cost * size]),
        x_l=np.zeros(len(member)),
    )
    if (status := solver.solve()) != piqp.PIQP_SOLVED:
        raise NumericalError(f"SVM+'s quadratic programme was not solved ({status.name})")
    x, (bias, offset) = solver.result.x, solver.result.y
    slacks = shared @ np.bincount(member, x) - cost_term + offset
    return Machine(x[:size] * y, float(bias), slacks[group])


def tuned_decisions(
    X: Floats, labels: ArrayLike, X_new: Floats, confidence: Floats | None, seed: int
) -> Floats:
    """Decision values [N_new] of the cross-validated SVM or, given `confidence` [N, C], SVM+.

    SVM+ takes the SVM's kernel and tunes its own three settings, then the kernel again.
    """
    y = 2.0 * np.asarray(labels) - 1
    distances = euclidean_distances(X, squared=True) / X.shape[1]
    kernels = {rate: np.exp(-rate * distances) for rate in _RATES}

    def plain(rows: NDArray[np.intp], rate: float, cost: float) -> Machine:
        return svm(kernels[rate][np.ix_(rows, rows)], y[rows], cost)

    train: Callable[..., Machine] = plain
    best = _best(train, list(product(_RATES, _COSTS)), kernels, y, seed)
    if confidence is not None:
        spread = confidence.std(axis=0)
        scaled = confidence / np.where(spread > 0, spread, 1.0)
        privileged = np.exp(-euclidean_distances(scaled, squared=True) / (2 * scaled.shape[1]))

        def plus(
            rows: NDArray[np.intp], rate: float, cost: float, stiffness: float, nugget: float
        ) -> Machine:
            correcting = privileged[np.ix_(rows, rows)] + nugget * np.eye(len(rows))
            return svm_plus(kernels[rate][np.ix_(rows, rows)], correcting, y[rows], cost, stiffness)

        train = plus
        best = _best(
            train, list(product(best[:1], _COSTS, _STIFFNESSES, _NUGGETS)), kernels, y, seed
        )
        best = _best(train, [(rate, *best[1:]) for rate in _RATES], kernels, y, seed)
    machine = train(np.arange(len(y)), *best)
    cross = np.exp(-best[0] * euclidean_distances(X_new, X, squared=True) / X.shape[1])
    return np.asarray(cross @ machine.coefficients + machine.bias)


def _best(
    train: Callable[..., Machine],
    grid: list[tuple[float, ...]],
    kernels: dict[float, Floats],
    y: Floats,
    seed: int,
) -> tuple[float, ...]:
    """The setting with the fewest cross-validated errors; the hinge loss breaks ties."""
    folds = list(StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(y, y))

    def loss(setting: tuple[float, ...]) -> tuple[float, float]:
        margins = np.empty(len(y))
        for seen, held in folds:
            try:
                coefficients, bias, _ = train(seen, *setting)
            except NumericalError:
                return np.inf, np.inf
            margins[held] = y[held] * (
                kernels[setting[0]][np.ix_(held, seen)] @ coefficients + bias
            )
        return float(np.mean(margins <= 0)), float(np.maximum(1 - margins, 0).mean())

    return min(grid, key=loss)
