"""What the built-in classifiers share: checks of their data, and class probabilities."""

import dataclasses
import inspect
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import numpyro
from jax import Array
from numpy.typing import NDArray

from ambigp.models.annotators.panels import take_overflow
from ambigp.models.base.ceiling import Ceiling
from ambigp.models.base.checks import AnyArray, as_integers, as_matrix, require_same_length
from ambigp.models.base.model import BuiltInModel
from ambigp.models.base.model import Training as Training
from ambigp.models.gp.prior import GP, Moments
from ambigp.models.kernels import Stationary
from ambigp.models.numerics.arrays import ndtr, xp
from ambigp.models.numerics.points import DRAWS, normal_points


class LabelNoise(NamedTuple):
    """How a new item's label follows from f, when its votes and confidence are unknown.

    f is divided by one of the equally likely `scales` [Q] and passed through the link. The
    class that results is then reported through the rows of `confusion` [K, K].
    """

    scales: NDArray[np.float64]
    confusion: NDArray[np.float64]

    def __call__(self, f: Moments, index: Array, draws: int) -> Array:
        """Class probabilities [N, K] at one of so many draws, which share the scales out."""
        if draws == 1 or self.scales.size == 1:
            return class_probabilities(f, self)
        order = np.random.default_rng(0).permutation(self.scales.size)
        own: Any = xp.asarray(self.scales)[np.resize(order, (draws, 8))][index]
        return class_probabilities(f, self._replace(scales=own))


class Classifier(BuiltInModel):
    """A model of labels or votes in which a GP `f` over the features carries the class.

    With two classes f is one function with a probit link; with more it has an output for each
    class, a softmax link, and a mean of zero unless one is given. `num_classes` is read from the
    data if left out. Each takes `weight` [N], the number of times that each item counts.
    """

    f: GP = dataclasses.field(default_factory=GP)
    num_classes: int | None = dataclasses.field(default=None, kw_only=True)

    targets: ClassVar[tuple[str, ...]] = ("label", "clean")
    """What `predict_proba` can predict; the first is its default."""

    def __post_init__(self) -> None:
        for name in ("f", "g"):
            if not isinstance(gp := getattr(self, name, self.f), GP):
                raise TypeError(f"{name} must be a GP, such as GP(kernel), not {gp!r}")
        if self.num_classes is not None and self.num_classes < 2:
            raise ValueError(f"num_classes must be at least 2, not {self.num_classes}")

    @abstractmethod
    def _checked(self, data: dict[str, Any]) -> dict[str, Any]:
        """The arguments other than X, checked and in their standard form."""

    @abstractmethod
    def counts(self, data: dict[str, Any]) -> NDArray[np.int64]:
        """The votes for each class [N, K] in prepared `data`; a label counts as one vote."""

    def link(self, training: Training, target: str | None) -> LabelNoise:
        if (target := target or self.targets[0]) not in self.targets:
            raise ValueError(f"target must be one of {self.targets}, not {target!r}")
        return self.label_noise(training, target)

    def label_noise(self, training: Training, target: str) -> LabelNoise:
        """The noise between f and one of `targets`."""
        return LabelNoise(np.ones(1), np.eye(self.num_classes or 2))

    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Self, dict[str, Any]]:
        signature = inspect.signature(self.__call__)
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise TypeError(f"{type(self).__name__} takes {names}, but {error}") from None
        data = {"X": as_matrix(np.asarray(given["X"]), "X"), **self._checked(given)}
        if given.get("weight") is not None:
            data["weight"] = as_weights(given["weight"], "weight")
        if given.get("gold") is not None:
            data["gold"] = as_integers(given["gold"], "gold", ndim=1, lowest=-1)
        require_same_length(**{name: each for name, each in data.items() if name != "overflow"})
        totals = self._totals(data)
        found = len(totals)
        if self.num_classes is None and found > 2 and not totals[0]:
            message = f"classes are numbered from 0, so this model has {found}, the first unused"
            warnings.warn(message, stacklevel=3)
        if self.num_classes is not None and found > self.num_classes:
            raise ValueError(f"the model has {self.num_classes} classes, but the data {found}")
        return self.replace(num_classes=found), data

    def require_learnable(self, data: dict[str, Any]) -> None:
        if np.count_nonzero(self._totals(data)) < 2:
            raise ValueError("the labels hold only one class; a classifier needs at least two")

    @property
    def item_arguments(self) -> bool:
        return True

    def take(self, data: dict[str, Any], rows: NDArray[np.intp]) -> dict[str, Any]:
        return {k: take_overflow(v, rows) if k == "overflow" else v[rows] for k, v in data.items()}

    def _totals(self, data: dict[str, Any]) -> NDArray[np.int64]:
        """The votes and the gold labels [K] that each class has."""
        votes, gold = self.counts(data).sum(axis=0), data.get("gold", np.zeros(0, int))
        totals = np.bincount(gold[gold >= 0], minlength=len(votes))
        totals[: len(votes)] += votes
        return totals

    def _required(self, data: dict[str, Any], name: str) -> Any:
        if data.get(name) is None:
            raise ValueError(f"{type(self).__name__} needs the argument {name}")
        return data[name]

    def _latent(self, X: AnyArray, classes: int, weight: AnyArray | None) -> Array:
        """Declare f, and return its values: [N] for two classes, else [N, K]."""
        with self._variance_ceiling(X, weight):
            if classes == 2:
                return self.f.prior("f", X)
            # Free means overfit: Laplace's evidence rewards them for flattening the softmax.
            f = self.f.replace(mean=0.0) if self.f.mean is None else self.f
            return f.prior("f", X, outputs=classes)

    def _variance_ceiling(
        self, X: AnyArray, weight: AnyArray | None
    ) -> AbstractContextManager[Any]:
        """The block to declare f in. If its variance was left out, its sd stays near 2 + N / 8.

        On separable classes the evidence rises with the variance for ever, towards a step at the
        boundary. But N items place a boundary to no better than 1 / N of their range.
        """
        if not (isinstance(self.f.kernel, Stationary) and self.f.kernel.variance is None):
            return nullcontext()
        num_items = len(X) if weight is None else weight.sum()
        return Ceiling("f_variance", (2 + num_items / 8) ** 2)


@contextmanager
def items(size: int, weight: AnyArray | None) -> Iterator[None]:
    """The plate of the items, in which each observation counts `weight` [N] times."""
    scale = nullcontext() if weight is None else numpyro.handlers.scale(scale=weight)
    with numpyro.plate("item", size), scale:
        yield


def as_weights(weight: Any, name: str) -> NDArray[np.float64]:
    """Positive weights [N]."""
    matrix = np.asarray(as_matrix(np.asarray(weight), name))
    if matrix.shape[1] != 1 or (matrix <= 0).any():
        raise ValueError(f"{name} must hold one positive number for each item")
    return matrix[:, 0]


def class_probabilities(f: Moments, noise: LabelNoise) -> Array:
    """Probabilities [N, K] for items whose f has the given moments.

    With two classes, E Φ(f / s) = Φ(mean / sqrt(variance + s²)) exactly. With more, the softmax
    is averaged over quasi-random draws.
    """
    if f.mean.ndim == 1:
        z = f.mean[:, None] / xp.sqrt(f.variance[:, None] + noise.scales**2)
        clean = xp.stack([ndtr(-z).mean(axis=1), ndtr(z).mean(axis=1)], axis=1)
    else:
        draws = f.mean[None] if f.variance is None else gaussian_draws(f)
        size = max(len(draws), len(noise.scales))
        scales = xp.resize(noise.scales, (size,))[:, None]
        logits = xp.moveaxis(draws, 2, 0).copy() / scales  # a short last axis is slow
        odds = xp.exp(logits - logits.max(axis=0))
        clean = (odds / odds.sum(axis=0)).mean(axis=1).T
    return clean @ noise.confusion


def gaussian_draws(f: Moments) -> Array:
    """Quasi-random draws [DRAWS, N, K], given variances [N, K] or covariances [N, K, K]."""
    outputs = f.mean.shape[1]
    if f.variance.ndim == 2:
        return xp.add(f.mean, xp.sqrt(f.variance) * normal_points(outputs)[:, None])
    size = xp.trace(f.variance, axis1=1, axis2=2)[:, None, None]
    root = xp.linalg.cholesky(f.variance + (1e-10 * size + 1e-30) * xp.eye(outputs))
    draws: Array = f.mean + xp.einsum("nkl,sl->snk", root, normal_points(outputs))
    return draws


def mixture_draws(mixture: Moments) -> NDArray[np.float64]:
    """Stratified draws [DRAWS] or [DRAWS, K] from an equal mixture of Gaussians."""
    mean = mixture.mean.reshape(len(mixture.mean), -1)
    ranks = ((np.arange(DRAWS) + 0.5) * len(mean) / DRAWS).astype(int)
    rows = np.argsort(mean.max(axis=1))[ranks]
    outputs = mean.shape[1]
    if mixture.variance.ndim < 3:
        steps = np.sqrt(mixture.variance[rows]).reshape(DRAWS, outputs) * normal_points(outputs)
        return np.asarray(mean[rows] + steps).reshape(DRAWS, *mixture.mean.shape[1:])
    values, vectors = np.linalg.eigh(mixture.variance[rows].reshape(DRAWS, outputs, outputs))
    steps = np.sqrt(np.maximum(values, 0)) * normal_points(outputs)
    draws = mean[rows] + np.einsum("skl,sl->sk", vectors, steps)
    return np.asarray(draws).reshape(DRAWS, *mixture.mean.shape[1:])
