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

from ambigp.models.base.checks import AnyArray, as_integers, require_same_length
from ambigp.models.base.immutable import is_concrete
from ambigp.models.crowd.classifier import Classifier, LabelNoise, Training, items, mixture_draws
from ambigp.models.crowd.vote_likelihoods import ProbitBinomial
from ambigp.models.gp.hyperparameters import Hyperparameter, hyperparameter, validate

_VAST = 1001  # votes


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

    targets = ("label", "share", "clean")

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
        """Votes for each class, `counts` [N, K]; to simulate them, give `panel`, their number."""
        if counts is not None:
            panel = counts.sum(axis=1)
        elif panel is not None:
            # NumPyro can draw a multinomial under `jit` only if its totals are NumPy's.
            panel = (np if is_concrete(panel) else jnp).broadcast_to(panel, (len(X),))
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

    def _checked(self, data: dict[str, Any]) -> dict[str, Any]:
        counts = as_integers(self._required(data, "counts"), "counts", ndim=2, lowest=0)
        if counts.shape[1] < (self.num_classes or 2):
            raise ValueError(f"counts needs a column for each class, but has {counts.shape[1]}")
        return {"counts": counts}

    def counts(self, data: dict[str, Any]) -> NDArray[np.int64]:
        return np.asarray(data["counts"])

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        """The "label" is the majority of a panel as large as those seen; ties are split.

        The "clean" class is that with the item's largest share, which a vast panel would find.
        """
        counts = self.counts(training.data)
        spread: Any = training.hyperparameters.get("spread", self.spread)
        panels = counts.sum(axis=1)[counts.any(axis=1)]
        panels = {"share": np.array([1]), "clean": np.array([_VAST])}.get(target, panels)
        if counts.shape[1] == 2:
            sizes = np.quantile(panels, (np.arange(32) + 0.5) / 32, method="nearest")
            scales = np.sqrt(spread**2 + _median_variance(sizes))
        elif target != "share":
            scales = _plurality_scale(mixture_draws(training.latent("f")), spread, panels)
        else:
            scales = np.ones(1)
        return LabelNoise(scales, np.eye(counts.shape[1]))


def _median_variance(sizes: NDArray[np.number]) -> NDArray[np.float64]:
    """The variance of the median of so many standard normals, which is itself nearly normal.

    A majority says yes when f + e exceeds the median of the voters' thresholds. With ties
    split, a panel of 2k votes does as one of 2k - 1.
    """
    x = np.linspace(-10, 10, 401)[:, None] / np.sqrt(sizes)
    weights = softmax((sizes - 1) // 2 * (log_ndtr(x) + log_ndtr(-x)) - x**2 / 2, axis=0)
    return np.asarray(np.sum(weights * x**2, axis=0))


def _plurality_scale(
    f: NDArray[np.float64], spread: float, panels: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The s for which softmax(f / s) best predicts the winners of simulated panels."""
    rng = np.random.default_rng(0)
    f = np.tile(-np.sort(-f, axis=1), (16, 1))  # sorted, so that class names play no part
    shares = rng.gamma(softmax(f, axis=1) / spread**2) + 1e-300
    sizes = rng.choice(np.sort(panels), len(f))
    votes = rng.multinomial(sizes, shares / shares.sum(axis=1, keepdims=True))
    winners = votes == votes.max(axis=1, keepdims=True)
    weights = winners / winners.sum(axis=1, keepdims=True)
    best = scipy.optimize.minimize_scalar(
        lambda s: -np.sum(weights * log_softmax(f / s, axis=1)), bounds=(0.05, 1), method="bounded"
    )
    return np.array([best.x])
