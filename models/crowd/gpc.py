"""Classifiers that learn from one label per item: GPC, GPC^conf and GPC+."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import NDArray
from scipy.special import ndtr

from ambigp.models.base.checks import as_labels, as_matrix, require_same_length
from ambigp.models.base.immutable import is_concrete
from ambigp.models.crowd.classifier import Classifier, LabelNoise, Training, mixture_draws
from ambigp.models.crowd.likelihoods import CoinFlip, Probit
from ambigp.models.gp.hyperparameters import Learn
from ambigp.models.gp.prior import GP


class _LabelModel(Classifier):
    def _checked(self, data: dict[str, Any]) -> dict[str, Any]:
        return {"y": as_labels(self._required(data, "y"))}

    def counts(self, data: dict[str, Any]) -> NDArray[np.int64]:
        classes = max(self.num_classes or 2, int(data["y"].max()) + 1)
        return np.asarray(data["y"][:, None] == np.arange(classes), dtype=np.int64)

    def _classes(self, y: Any) -> int:
        seen = int(np.max(np.asarray(y))) + 1 if y is not None and is_concrete(y) else 2
        return self.num_classes or max(seen, 2)


class GPC(_LabelModel):
    """Gaussian-process classification: p(y = 1) = Φ(f(x)), or softmax(f(x)) for more classes."""

    def __call__(self, X: Any, y: Any = None, confidence: Any = None) -> None:
        """Labels `y` [N] of items with features `X` [N, D].

        `confidence` plays no part; it is taken so that one set of arguments fits every variant.
        """
        f = self._latent(X, self._classes(y))
        with numpyro.plate("item", len(X)):
            numpyro.sample("y", _link(f, 1.0), obs=y)


class _ConfidenceModel(_LabelModel):
    g: GP = dataclasses.field(default_factory=lambda: GP(inducing=32))

    def _checked(self, data: dict[str, Any]) -> dict[str, Any]:
        confidence = as_matrix(np.asarray(self._required(data, "confidence")), "confidence")
        return {**super()._checked(data), "confidence": confidence}

    def _latents(self, X: Any, y: Any, confidence: Any) -> tuple[Array, Array]:
        self._required({"confidence": confidence}, "confidence")
        require_same_length(X=X, y=y, confidence=confidence)
        g = self.g if self.g.mean is not None else self.g.replace(mean=Learn(-1.0))
        return self._latent(X, self._classes(y)), g.prior("g", confidence)


class GPCConf(_ConfidenceModel):
    """GPC^conf: with probability Φ(g(confidence)) a label is a coin flip, else it follows f.

    Attributes:
        f: The GP over the features.
        g: The GP over the confidence. Its mean, if left out, is learned from -1.
    """

    def __call__(self, X: Any, y: Any = None, confidence: Any = None) -> None:
        """Labels `y` [N] of items with features `X` [N, D] and `confidence` [N] or [N, C]."""
        f, g = self._latents(X, y, confidence)
        with numpyro.plate("item", len(X)):
            numpyro.sample("y", CoinFlip(f, g), obs=y)

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        scales, identity = super().label_noise(training, target)
        if target == "clean":
            return LabelNoise(scales, identity)
        g = training.latent("g")
        flip = ndtr(g.mean / np.sqrt(1 + g.variance)).mean()
        return LabelNoise(scales, (1 - flip) * identity + flip / len(identity))


class GPCPlus(_ConfidenceModel):
    """GPC+: the confidence sets the noise on f, so that p(y = 1) = Φ(f exp(-g / 2)).

    Attributes:
        f: The GP over the features.
        g: The GP over the confidence: the log of the noise's variance.
    """

    targets = ("label",)

    def __call__(self, X: Any, y: Any = None, confidence: Any = None) -> None:
        """Labels `y` [N] of items with features `X` [N, D] and `confidence` [N] or [N, C]."""
        f, g = self._latents(X, y, confidence)
        with numpyro.plate("item", len(X)):
            numpyro.sample("y", _link(f, jnp.exp(jnp.clip(g / 2, -40, 40))), obs=y)

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        g = mixture_draws(training.latent("g"))
        return LabelNoise(np.exp(np.clip(g / 2, -40, 40)), np.eye(self.num_classes or 2))


def _link(f: Array, scale: Any) -> dist.Distribution:
    if f.ndim == 1:
        return Probit(f, scale)
    return dist.Categorical(logits=f / jnp.expand_dims(scale, -1))
