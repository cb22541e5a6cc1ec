"""Classifiers that learn from one label per item: GPC, GPC^conf and GPC+.

With y = ±1, a GP f over the features and a GP g over the confidence in each label,

    GPC            p(y | f)    = Φ(y f)
    GPC^conf [1]   p(y | f, g) = Φ(y f) Φ(-g) + Φ(g) / 2
    GPC+ [2]       p(y | f, g) = Φ(y f exp(-g / 2))

With K > 2 classes, a softmax of K functions takes the place of Φ(y f), and K that of the 2.

References:
    [1] Sharmanska, Hernández-Lobato, Hernández-Lobato and Quadrianto. Ambiguity Helps:
        Classification with Disagreements in Crowdsourced Annotations.
    [2] Hernández-Lobato, Sharmanska, Kersting, Lampert and Quadrianto. Mind the nuisance:
        Gaussian process classification using privileged noise. NIPS 2014.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy.special import ndtr

from ambigp.models.base.checks import AnyArray, as_labels, as_matrix, require_same_length
from ambigp.models.base.immutable import is_concrete
from ambigp.models.base.model import PreparedData, Training
from ambigp.models.crowd.classifier import Classifier, LabelNoise, items, mixture_draws
from ambigp.models.crowd.likelihoods import CoinFlip, Probit
from ambigp.models.gp.hyperparameters import Learn
from ambigp.models.gp.prior import GP, require_gp

_MOST_LOG_SCALE = 40  # keeps GPC+'s noise, and its square, finite and above zero


class _LabelModel(Classifier):
    """A classifier whose data hold one label `y` for each item."""

    def _checked(self, data: PreparedData) -> PreparedData:
        return {"y": as_labels(self._required(data.get("y"), "y"))}

    def counts(self, data: PreparedData) -> NDArray[np.int64]:
        classes = max(self.num_classes or 2, int(data["y"].max()) + 1)
        return np.asarray(data["y"][:, None] == np.arange(classes), dtype=np.int64)

    def _classes(self, y: AnyArray | None) -> int:
        """The number of classes: the model's, or else what the labels `y` show, or else 2."""
        num_seen = int(np.max(np.asarray(y))) + 1 if y is not None and is_concrete(y) else 2
        return self.num_classes or max(num_seen, 2)


class GPC(_LabelModel):
    """Gaussian-process classification: p(y = 1) = Φ(f(x)), or softmax(f(x)) for more classes.

    Its data are features `X` [N, D] and labels `y` [N], numbered from 0 or written ±1.

    Args:
        f: The GP over the features.
        num_classes: Read from the labels if left out.

    Example:
        >>> import ambigp as ag
        >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0))
        >>> ag.fit(model, X, y=y, progress=False).predict_proba([[1.5]]).round(1)
        array([[0.1, 0.9]])
    """

    def __call__(
        self,
        X: AnyArray,
        y: AnyArray | None = None,
        confidence: AnyArray | None = None,
        *,
        weight: AnyArray | None = None,
    ) -> None:
        """The NumPyro program.

        Args:
            X: Features, [N, D].
            y: Labels [N], or None to simulate them.
            confidence: Unused. It is taken so that one set of arguments fits all three models.
            weight: [N], the number of times that each item counts.
        """
        f = self._latent(X, self._classes(y), weight)
        with items(len(X), weight):
            numpyro.sample("y", _label_distribution(f, 1.0), obs=y)


class _ConfidenceModel(_LabelModel):
    """A classifier with a second GP, `g`, over the confidence in each label."""

    g: GP = dataclasses.field(default_factory=lambda: GP(inducing=32))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gp(self.g, "g")

    def _checked(self, data: PreparedData) -> PreparedData:
        confidence = as_matrix(
            np.asarray(self._required(data.get("confidence"), "confidence")), "confidence"
        )
        return {**super()._checked(data), "confidence": confidence}

    def _latents(
        self, X: AnyArray, y: AnyArray | None, confidence: AnyArray | None, weight: AnyArray | None
    ) -> tuple[Array, Array]:
        """Declare f over the features and g over the confidence, and return their values."""
        confidence = self._required(confidence, "confidence")
        require_same_length(X=X, y=y, confidence=confidence)
        g = self.g if self.g.mean is not None else self.g.replace(mean=Learn(-1.0))
        return self._latent(X, self._classes(y), weight), g.prior("g", confidence)


class GPCConf(_ConfidenceModel):
    """GPC^conf: with probability Φ(g(confidence)) a label is a coin flip, else it follows f.

    Its data are features `X` [N, D], labels `y` [N], and a `confidence` [N] or [N, C] in each
    label, such as the annotators' agreement. New items need no confidence.

    Where the confidence gives the label away, the evidence gains by calling a whole class coin
    flips. `CrowdClassifier` looks for that, and then also tries a constant g.

    Args:
        f: The GP over the features.
        g: The GP over the confidence. Its mean, if left out, is learned from -1.
        num_classes: Read from the labels if left out.

    Example:
        The contested label at 1.5 goes against its neighbours, and is taken for a coin flip.

        >>> import ambigp as ag
        >>> X, y = [[-2.0], [-1.0], [1.0], [1.5], [2.0]], [0, 0, 1, 0, 1]
        >>> gp = ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0)
        >>> fit = ag.fit(ag.GPCConf(gp, gp), X, y=y, confidence=[5, 5, 5, 3, 5], progress=False)
        >>> fit.predict_proba([[1.5]], target="clean").argmax(axis=1)
        array([1])
    """

    def __call__(
        self,
        X: AnyArray,
        y: AnyArray | None = None,
        confidence: AnyArray | None = None,
        *,
        weight: AnyArray | None = None,
    ) -> None:
        """The NumPyro program.

        Args:
            X: Features, [N, D].
            y: Labels [N], or None to simulate them.
            confidence: [N] or [N, C], the inputs of g. It is required.
            weight: [N], the number of times that each item counts.
        """
        f, g = self._latents(X, y, confidence, weight)
        with items(len(X), weight):
            numpyro.sample("y", CoinFlip(f, g), obs=y)

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        """A new "label" is a coin flip as often as the training labels were; "clean" never is."""
        scales, identity = np.ones(1), np.eye(self.num_classes or 2)
        if target == "clean":
            return LabelNoise(scales, identity)
        g = training.latent("g")
        flip = ndtr(g.mean / np.sqrt(1 + g.variance)).mean()  # E Φ(g), over the training items
        return LabelNoise(scales, (1 - flip) * identity + flip / len(identity))


class GPCPlus(_ConfidenceModel):
    """GPC+: the confidence sets the noise on f, so that p(y = 1) = Φ(f exp(-g / 2)).

    Its data are those of `GPCConf`: `X` [N, D], `y` [N] and `confidence` [N] or [N, C].

    Args:
        f: The GP over the features.
        g: The GP over the confidence: the log of the noise's variance. Its mean, if left out, is
            learned from -1.
        num_classes: Read from the labels if left out.

    Example:
        >>> import ambigp as ag
        >>> X, y = [[-2.0], [-1.0], [1.0], [1.5], [2.0]], [0, 0, 1, 0, 1]
        >>> gp = ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0)
        >>> fit = ag.fit(ag.GPCPlus(gp, gp), X, y=y, confidence=[5, 5, 5, 3, 5], progress=False)
        >>> fit.predict_proba([[-1.5], [1.5]]).argmax(axis=1)
        array([0, 1])
    """

    targets = ("label",)

    def __call__(
        self,
        X: AnyArray,
        y: AnyArray | None = None,
        confidence: AnyArray | None = None,
        *,
        weight: AnyArray | None = None,
    ) -> None:
        """The NumPyro program, whose arguments are those of `GPCConf`."""
        f, g = self._latents(X, y, confidence, weight)
        with items(len(X), weight):
            noise_scale = jnp.exp(jnp.clip(g / 2, -_MOST_LOG_SCALE, _MOST_LOG_SCALE))
            numpyro.sample("y", _label_distribution(f, noise_scale), obs=y)

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        """A new item's noise exp(g / 2) is that of a training item picked at random."""
        g = mixture_draws(training.latent("g"))
        scales = np.exp(np.clip(g / 2, -_MOST_LOG_SCALE, _MOST_LOG_SCALE))
        return LabelNoise(scales, np.eye(self.num_classes or 2))


def _label_distribution(f: Array, scale: ArrayLike) -> dist.Distribution:
    """A label's distribution: a probit of f [N] / scale, or a softmax of f [N, K] / scale."""
    if f.ndim == 1:
        return Probit(f, scale)
    return dist.Categorical(logits=f / jnp.expand_dims(scale, -1))
