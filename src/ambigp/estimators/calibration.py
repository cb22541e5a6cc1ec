"""The one correction that an estimator may make to its model's probabilities.

A calibration is a few weights w, chosen for the least log-loss on predictions that were made
without the labels they are scored on. With J terms t_j, each a logit for every item and class,

    q = softmax(offset + Σ_j w_j t_j).

One term, the model's log-probabilities, makes that temperature scaling [1]. Where the labels are
only reports of the class, as annotators' votes are, they are scored on q @ table.

References:
    [1] Guo, Pleiss, Sun and Weinberger. On calibration of modern neural networks. ICML 2017.
    [2] Stone. An asymptotic equivalence of choice of model by cross-validation and Akaike's
        criterion. JRSS B 39, 1977.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax

from ambigp.arrays import Floats

_TINY = 1e-300
_ROUNDS = 5


class Calibration(NamedTuple):
    """Weights that were learned on held-out predictions.

    Attributes:
        weights: [J], one for each term.
        loss: The mean log-loss of a held-out label under those weights, in nats.
        table: [K, K] p(label | class), in a calibration that predicts `reported` labels.
    """

    weights: Floats
    loss: float
    table: Floats | None = None

    @classmethod
    def fitted(
        cls,
        terms: ArrayLike,
        counts: ArrayLike,
        *,
        offset: ArrayLike = 0.0,
        bounds: tuple[float, float] = (-np.inf, np.inf),
        prior_scale: float = np.inf,
        repeats: ArrayLike = 1.0,
        table: Floats | None = None,
    ) -> Self:
        """The weights under which the held-out labels are most probable.

        Args:
            terms: [J, N, K] the held-out logits of N items and K classes.
            counts: [N, K] how often each item got each label. They need not be whole numbers.
            offset: [N, K] logits that keep a weight of one.
            bounds: The least and the most that a weight may be.
            prior_scale: The sd of a normal prior about zero on each weight. With a prior, `loss`
                is the approximate leave-one-out loss of [2], so that scales can be compared.
            repeats: [N] how many equal items each row stands for; `counts` includes them.
            table: p(label | class) as [K, L], or [N, K, L], if the L labels are not the classes.
                The calibration then still gives the probabilities of the classes.
        """
        # Classes lead the items, since loops over a last axis as short as K do not vectorise.
        logits = np.ascontiguousarray(np.swapaxes(np.asarray(terms, float), 1, 2))
        labels = np.ascontiguousarray(np.transpose(counts), float)
        fixed_logits, precision = np.transpose(offset), prior_scale**-2.0
        num_labels = labels.sum(axis=0)
        total = num_labels.sum()

        def scored(weights: Floats) -> tuple[float, Floats, Floats]:
            """The summed log-loss, q [K, N], and how many labels came from each class [K, N]."""
            log_q = log_softmax(fixed_logits + np.tensordot(weights, logits, 1), axis=0)
            q = np.exp(log_q)
            if table is None:
                return -float(np.vdot(labels, log_q)), q, labels
            reported = np.einsum("...kl,k...->l...", table, q) + _TINY
            classes = q * np.einsum("...kl,l...->k...", table, labels / reported)
            return -float(np.vdot(labels, np.log(reported))), q, classes

        def objective(weights: Floats) -> tuple[float, Floats]:
            loss, q, classes = scored(weights)
            gradient = np.tensordot(logits, num_labels * q - classes, 2) + precision * weights
            return (loss + precision * float(weights @ weights) / 2) / total, gradient / total

        start = np.clip(np.zeros(len(logits)), *bounds)
        weight_bounds = [bounds] * len(logits)
        best_weights = scipy.optimize.minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=weight_bounds, tol=1e-7
        ).x
        loss, q, classes = scored(best_weights)
        if precision:
            loss += _optimism(logits, classes, q, precision, np.asarray(repeats, float))
        return cls(best_weights, loss / total)

    @classmethod
    def reported(
        cls, terms: Floats, counts: Floats, table: Floats, bounds: tuple[float, float]
    ) -> Self:
        """Fit the weights together with a table p(label | class), so as to predict the labels.

        Each round fits the weights under the current table, and then improves the table by EM. The
        calibration that results gives the probabilities of the labels, q @ table.

        Args:
            terms, counts, bounds: As for `fitted`.
            table: [K, K] the table to start from.
        """
        for _ in range(_ROUNDS):
            q = cls.fitted(terms, counts, bounds=bounds, table=table)(terms)
            for _ in range(_ROUNDS):
                pairs = table * (q.T @ (counts / (q @ table))) + _TINY
                table = pairs / pairs.sum(axis=1, keepdims=True)
        return cls.fitted(terms, counts, bounds=bounds, table=table)._replace(table=table)

    @classmethod
    def tempering(
        cls, predict: Callable[[float], Floats], counts: ArrayLike, bounds: tuple[float, float]
    ) -> Self:
        """One weight, 1 / `temperature`, for a model that is tempered before it is solved.

        Args:
            predict: From a temperature to the held-out probabilities [N, K], such as the marginals
                of chains whose potentials are divided by it.
            counts: [N, K] as for `fitted`.
            bounds: The least and the most that the temperature may be.
        """
        labels = np.asarray(counts, float)
        shares = labels / labels.sum()

        def loss(log_temperature: float) -> float:
            return -float(np.vdot(shares, np.log(predict(np.exp(log_temperature)) + _TINY)))

        search = scipy.optimize.minimize_scalar(
            loss, bounds=np.log(bounds), options={"xatol": 0.02}
        )
        return cls(np.exp([-search.x]), float(search.fun))

    @property
    def temperature(self) -> float:
        """What the logits are divided by, in a calibration of one term."""
        return float(1 / self.weights.item())

    def __call__(self, terms: ArrayLike, offset: ArrayLike = 0.0) -> Floats:
        """The calibrated probabilities [..., K], from new `terms` [J, ..., K] and `offset`."""
        logits = np.tensordot(self.weights, np.asarray(terms, float), 1) + np.asarray(offset, float)
        q: Floats = softmax(logits, axis=-1)
        return q if self.table is None else q @ self.table


def _optimism(
    logits: Floats, labels: Floats, q: Floats, precision: float, repeats: Floats
) -> float:
    """How far fitting lowered the summed loss below the leave-one-out loss: tr(H⁻¹ Σ_n g_n g_nᵀ).

    H is the Hessian of the penalised loss and g_n is item n's gradient, for `logits` [J, K, N],
    `labels` [K, N], the fitted probabilities `q` [K, N] and the prior's `precision`.
    A row that stands for several `repeats` is left out one item at a time.
    """
    expected = labels.sum(axis=0) * q
    centred = logits - np.einsum("jkn,kn->jn", logits, q)[:, None]
    hessian = np.tensordot(centred * expected, centred, ((1, 2), (1, 2)))
    hessian += precision * np.eye(len(logits))
    gradients = np.einsum("jkn,kn->jn", logits, expected - labels)
    return float(np.trace(np.linalg.solve(hessian, (gradients / repeats) @ gradients.T)))
