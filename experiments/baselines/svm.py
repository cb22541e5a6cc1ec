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

from collections.abc import Callable, Sequence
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
from ambigp.arrays import Floats

_COSTS = (0.1, 1.0, 10.0, 100.0)
_RATES = (0.03, 0.3, 1.0, 3.0)  # the kernel is exp(-rate · |x - x'|² / D)
_STIFFNESSES = (0.1, 1.0, 10.0, 100.0)
_NUGGETS = (0.0, 1.0)  # white noise in K*, which lets items of equal c have different slacks
_FOLDS = 3


class Machine(NamedTuple):
    """A trained SVM or SVM+, whose decision function is kernel(x, X) @ coefficients + bias.

    Attributes:
        coefficients: [N] α_i y_i for each training item.
        bias: The decision function's constant.
        slacks: [N] each training item's ξ_i, for SVM+ only.
    """

    coefficients: Floats
    bias: float
    slacks: Floats | None = None


def svm(kernel: Floats, y: Floats, cost: float) -> Machine:
    """scikit-learn's SVM, for a `kernel` matrix [N, N], labels `y` [N] of ±1, and C = `cost`."""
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
    # Items with equal rows of K* share their slack, so one β serves them all. A row's
    # product with a random vector tells equal rows from different ones.
    row_hash = np.round(correcting @ np.random.default_rng(0).uniform(size=len(y)), 9)
    _, representatives, group = np.unique(row_hash, return_index=True, return_inverse=True)
    num_items, num_groups = len(y), len(representatives)
    group_of_variable = np.concatenate([group, np.arange(num_groups)])  # of each α, then of each β
    group_kernel = correcting[np.ix_(representatives, representatives)] / stiffness
    # The part of K* δ / stiffness that C gives.
    cost_term = group_kernel @ (cost * np.bincount(group))
    quadratic = block_diag(kernel * np.outer(y, y), np.zeros((num_groups, num_groups)))
    quadratic += group_kernel[np.ix_(group_of_variable, group_of_variable)]
    is_alpha = np.arange(len(group_of_variable)) < num_items
    linear = -cost_term[group_of_variable] - is_alpha
    # The rows are α·y = 0 and Σ (α + β) = C N.
    equalities = np.stack([np.pad(y, (0, num_groups)), np.ones(len(group_of_variable))])

    solver = piqp.DenseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-6
    solver.setup(
        np.asfortranarray(quadratic),
        linear,
        np.asfortranarray(equalities),
        np.array([0.0, cost * num_items]),
        x_l=np.zeros(len(group_of_variable)),
    )
    if (status := solver.solve()) != piqp.PIQP_SOLVED:
        raise NumericalError(f"SVM+'s quadratic programme was not solved ({status.name})")
    solution = solver.result.x
    bias, offset = solver.result.y  # the equalities' multipliers: f's constant, and d
    slacks = group_kernel @ np.bincount(group_of_variable, solution) - cost_term + offset
    return Machine(solution[:num_items] * y, float(bias), slacks[group])


def tuned_decisions(
    X: Floats, labels: ArrayLike, X_new: Floats, confidence: Floats | None, seed: int
) -> Floats:
    """The decision values [N_new] of a tuned SVM or SVM+; a positive one means class 1.

    Cross-validation chooses the SVM's kernel rate and cost. SVM+ starts from that rate, chooses its
    cost, stiffness and nugget, and then the rate again.

    Args:
        X: Standardised training features [N, D].
        labels: [N], of 0 and 1.
        X_new: The features to decide on [N_new, D].
        confidence: SVM+'s privileged information [N, C], or None for the plain SVM.
        seed: For the folds.
    """
    y = 2.0 * np.asarray(labels) - 1
    distances = euclidean_distances(X, squared=True) / X.shape[1]
    kernels = {rate: np.exp(-rate * distances) for rate in _RATES}

    def train_svm(rows: NDArray[np.intp], rate: float, cost: float) -> Machine:
        return svm(kernels[rate][np.ix_(rows, rows)], y[rows], cost)

    train: Callable[..., Machine] = train_svm
    best = _best(train, list(product(_RATES, _COSTS)), kernels, y, seed)
    if confidence is not None:
        spread = confidence.std(axis=0)
        scaled = confidence / np.where(spread > 0, spread, 1.0)
        privileged = np.exp(-euclidean_distances(scaled, squared=True) / (2 * scaled.shape[1]))

        def train_svm_plus(
            rows: NDArray[np.intp], rate: float, cost: float, stiffness: float, nugget: float
        ) -> Machine:
            correcting = privileged[np.ix_(rows, rows)] + nugget * np.eye(len(rows))
            return svm_plus(kernels[rate][np.ix_(rows, rows)], correcting, y[rows], cost, stiffness)

        train = train_svm_plus
        grid = list(product(best[:1], _COSTS, _STIFFNESSES, _NUGGETS))
        best = _best(train, grid, kernels, y, seed)
        best = _best(train, [(rate, *best[1:]) for rate in _RATES], kernels, y, seed)
    machine = train(np.arange(len(y)), *best)
    cross_kernel = np.exp(-best[0] * euclidean_distances(X_new, X, squared=True) / X.shape[1])
    return np.asarray(cross_kernel @ machine.coefficients + machine.bias)


def _best(
    train: Callable[..., Machine],
    grid: Sequence[tuple[float, ...]],
    kernels: dict[float, Floats],
    y: Floats,
    seed: int,
) -> tuple[float, ...]:
    """The setting in `grid` with the fewest cross-validated errors; the hinge loss breaks ties.

    `train(rows, *setting)` trains on some rows. A setting's first number is its rate, which picks
    its matrix [N, N] from `kernels`. A setting that the solver fails on comes last.
    """
    folds = list(StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(y, y))

    def loss(setting: tuple[float, ...]) -> tuple[float, float]:
        margins = np.empty(len(y))
        for seen, held in folds:
            try:
                coefficients, bias, _ = train(seen, *setting)
            except NumericalError:
                return np.inf, np.inf
            decisions = kernels[setting[0]][np.ix_(held, seen)] @ coefficients + bias
            margins[held] = y[held] * decisions
        return float(np.mean(margins <= 0)), float(np.maximum(1 - margins, 0).mean())

    return min(grid, key=loss)
