"""GPVotes: a classifier that learns from each item's counts of votes.

Of an item's n votes, the counts c follow a binomial or multinomial whose shares are integrated out:

    two classes   p(c | f) = ∫ Binomial(c_1 | n, Φ(f + e)) N(e | 0, spread²) de
    K classes     p(c | f) = DirichletMultinomial(c | n, softmax(f) / spread²)
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy.special import log_ndtr, log_softmax, softmax

from ambigp.models.annotators.priors import CrowdPrior
from ambigp.models.base.checks import AnyArray, as_integers, require_same_length
from ambigp.models.base.immutable import is_concrete
from ambigp.models.base.model import PreparedData, Training
from ambigp.models.crowd.classifier import Classifier, LabelNoise, items, mixture_draws
from ambigp.models.crowd.vote_likelihoods import ProbitBinomial
from ambigp.models.gp.hyperparameters import Hyperparameter, hyperparameter, validate

_VAST_PANEL = 1001  # votes, which stand in for infinitely many


class GPVotes(Classifier):
    """Each item's votes are independent draws from that item's own vote shares.

    With two classes the share is Φ(f + e), where e ~ N(0, spread²). With more, the shares are
    Dirichlet around softmax(f) with concentration 1 / spread².

    Its data are features `X` [N, D] and `counts` [N, K], the votes for each class.

    Args:
        f: The GP over the features.
        spread: How far items with the same features differ. It is learned if left out.
        num_classes: Read from the data if left out.

    Example:
        >>> import ambigp as ag
        >>> X, counts = [[-2.0], [-1.0], [1.0], [2.0]], [[5, 0], [4, 1], [2, 3], [0, 5]]
        >>> model = ag.GPVotes(ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0), spread=0.5)
        >>> fit = ag.fit(model, X, counts=counts, progress=False)
        >>> fit.predict_proba([[1.0]], target="share").round(1)  # of one more vote
        array([[0.4, 0.6]])
    """

    spread: Hyperparameter = None

    targets = ("label", "share", "clean", "reading")

    def __post_init__(self) -> None:
        super().__post_init__()
        validate("spread", self.spread, positive=True)

    def __call__(
        self,
        X: AnyArray,
        counts: AnyArray | None = None,
        panel: ArrayLike | None = None,
        *,
        weight: AnyArray | None = None,
    ) -> None:
        """The NumPyro program.

        Args:
            X: Features, [N, D].
            counts: The votes for each class, [N, K], or None to simulate them.
            panel: To simulate, the number of votes: one for all items, or [N].
            weight: [N], the number of times that each item counts.
        """
        if counts is not None:
            panel = counts.sum(axis=1)
        elif panel is not None:
            # NumPyro can draw a multinomial under `jit` only if its totals are NumPy's.
            broadcast_to = np.broadcast_to if is_concrete(panel) else jnp.broadcast_to
            panel = broadcast_to(panel, (len(X),))
        else:
            raise ValueError("GPVotes needs counts, or a number of votes to simulate as panel")
        require_same_length(X=X, counts=counts)
        classes = self.num_classes or (2 if counts is None else counts.shape[1])
        f = self._latent(X, classes, weight)
        spread = hyperparameter("spread", self.spread, positive=True, start=0.5)
        if classes == 2:
            votes = ProbitBinomial(f, spread, panel)
        else:
            votes = dist.DirichletMultinomial(jax.nn.softmax(f) / spread**2 + 1e-100, panel)
        with items(len(X), weight):
            numpyro.sample("counts", votes, obs=counts)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"counts": ("item", "class")}

    def _checked(self, data: PreparedData) -> PreparedData:
        counts = as_integers(
            self._required(data.get("counts"), "counts"), "counts", ndim=2, lowest=0
        )
        if counts.shape[1] < (self.num_classes or 2):
            raise ValueError(f"counts needs a column for each class, but has {counts.shape[1]}")
        return {"counts": counts}

    def counts(self, data: PreparedData) -> NDArray[np.int64]:
        return np.asarray(data["counts"])

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        """How f leads to each target.

        "label" is the winner of a panel as large as those seen, with ties split, and "share" is one
        vote. "reading" is the class with the item's largest share, which a vast panel finds.

        The "clean" class is that reading, except that with the chance `CrowdPrior.slip_rate` it is
        no better than one vote. Where the features explain the shares well, the spread is near
        zero and the reading is certain. But votes cannot show that everyone is right.
        """
        scales = self._scales(training, "reading" if target == "clean" else target)
        if target == "clean":
            # The scales are equally likely, so a rate of 1 / n takes n - 1 copies of the reading's.
            readings_per_slip = round(1 / CrowdPrior().slip_rate) - 1
            scales = np.append(
                np.repeat(scales, readings_per_slip), self._scales(training, "share")
            )
        return LabelNoise(scales, np.eye(self.counts(training.data).shape[1]))

    def _scales(self, training: Training, target: str) -> NDArray[np.float64]:
        """The equally likely scales of f that give the winner of a `target`'s panels."""
        counts = self.counts(training.data)
        spread: Any = training.hyperparameters.get("spread", self.spread)
        if target == "label":
            panel_sizes = counts.sum(axis=1)[counts.any(axis=1)]
        else:
            panel_sizes = np.array([1 if target == "share" else _VAST_PANEL])
        if counts.shape[1] == 2:
            if target == "label":
                panel_sizes = np.quantile(panel_sizes, (np.arange(32) + 0.5) / 32, method="nearest")
            return np.asarray(np.sqrt(spread**2 + _median_variance(panel_sizes)))
        if target == "share":
            return np.ones(1)  # the Dirichlet's mean is softmax(f)
        return _plurality_scale(mixture_draws(training.latent("f")), spread, panel_sizes)


def _median_variance(sizes: NDArray[np.number]) -> NDArray[np.float64]:
    """For each of the `sizes` n, the variance of the median of n standard normals.

    Each voter says yes when f + e exceeds a standard normal threshold of their own, so a majority
    does when it exceeds the thresholds' median. That median is nearly normal. For n = 2k + 1 its
    density is proportional to (Φ(x) Φ(-x))^k φ(x), which is summed on a grid. With ties split, a
    panel of 2k votes does as one of 2k - 1.
    """
    x = np.linspace(-10, 10, 401)[:, None] / np.sqrt(sizes)
    weights = softmax((sizes - 1) // 2 * (log_ndtr(x) + log_ndtr(-x)) - x**2 / 2, axis=0)
    return np.asarray(np.sum(weights * x**2, axis=0))


def _plurality_scale(
    f: NDArray[np.float64], spread: float, panel_sizes: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The scale s, as [1], for which softmax(f / s) best predicts the winners of simulated panels.

    Args:
        f: [S, K], draws of f at typical items.
        spread: The model's, by which an item's shares scatter around softmax(f).
        panel_sizes: The numbers of votes from which each simulated panel's is picked.
    """
    rng = np.random.default_rng(0)
    f = np.tile(-np.sort(-f, axis=1), (16, 1))  # sorted, so that class names play no part
    shares = rng.gamma(softmax(f, axis=1) / spread**2) + 1e-300
    sizes = rng.choice(np.sort(panel_sizes), len(f))
    votes = rng.multinomial(sizes, shares / shares.sum(axis=1, keepdims=True))
    winners = votes == votes.max(axis=1, keepdims=True)
    win_shares = winners / winners.sum(axis=1, keepdims=True)
    best = scipy.optimize.minimize_scalar(
        lambda s: -np.sum(win_shares * log_softmax(f / s, axis=1)),
        bounds=(0.05, 1),
        method="bounded",
    )
    return np.array([best.x])
