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
from numpy.typing import ArrayLike, NDArray

from ambigp.arrays import Indices
from ambigp.models.annotators.panels import take_overflow
from ambigp.models.base.checks import AnyArray, as_integers, as_matrix, require_same_length
from ambigp.models.base.model import BuiltInModel, PreparedData, Training
from ambigp.models.gp.hyperparameters import Ceiling
from ambigp.models.gp.prior import GP, Moments, require_gp
from ambigp.models.kernels import Stationary
from ambigp.models.numerics.arrays import ndtr, xp
from ambigp.models.numerics.quadrature import DRAWS, normal_points


class LabelNoise(NamedTuple):
    """How a new item's label follows from f, when its votes and confidence are unknown.

    f is divided by a scale, and passed through the probit or the softmax. The class that results
    is then reported through a confusion matrix.

    Attributes:
        scales: [Q] equally likely scales.
        confusion: [K, K], the probability that the row's class is reported as the column's.
    """

    scales: NDArray[np.float64]
    confusion: NDArray[np.float64]

    def __call__(self, f: Moments, index: Array, draws: int) -> Array:
        """Class probabilities [N, K], at one of the posterior's draws that the caller averages.

        Args:
            f: The moments of f at N items, given that draw.
            index: The draw's number.
            draws: The number of draws. If there are several, each takes only eight of the scales.
        """
        if draws == 1 or self.scales.size == 1:
            return class_probabilities(f, self)
        order = np.random.default_rng(0).permutation(self.scales.size)
        scales_by_draw: Any = xp.asarray(self.scales)[np.resize(order, (draws, 8))]
        return class_probabilities(f, self._replace(scales=scales_by_draw[index]))


class Classifier(BuiltInModel):
    """A model of labels or votes in which a GP `f` over the features carries the class.

    With two classes f is one function with a probit link; with more it has an output for each
    class, a softmax link, and a mean of zero unless one is given. `num_classes` is read from the
    data if left out. Every classifier takes `weight` [N], the number of times that each item
    counts.

    A subclass writes `__call__`, `_checked` and `counts`. It also writes `label_noise`, unless all
    its targets are simply the probit or the softmax of f.
    """

    f: GP = dataclasses.field(default_factory=GP)
    num_classes: int | None = dataclasses.field(default=None, kw_only=True)

    targets: ClassVar[tuple[str, ...]] = ("label", "clean")
    """What `predict_proba` can predict; the first is its default."""

    def __post_init__(self) -> None:
        require_gp(self.f, "f")
        if self.num_classes is not None and self.num_classes < 2:
            raise ValueError(f"num_classes must be at least 2, not {self.num_classes}")

    @abstractmethod
    def _checked(self, data: PreparedData) -> PreparedData:
        """The subclass's own arguments among the user's `data`, checked and in standard form.

        `prepare` sees to `X`, `weight` and `gold`.
        """

    @abstractmethod
    def counts(self, data: PreparedData) -> NDArray[np.int64]:
        """The votes for each class [N, K] in prepared `data`; a label counts as one vote."""

    def link(self, training: Training, target: str | None) -> object:
        if (target := target or self.targets[0]) not in self.targets:
            raise ValueError(f"target must be one of {self.targets}, not {target!r}")
        return self.label_noise(training, target)

    def label_noise(self, training: Training, target: str) -> object:
        """How f leads to `target`, which is one of `targets`. By default there is no noise.

        The result is a `LabelNoise`, or another pytree that is called in the same way.
        """
        return LabelNoise(np.ones(1), np.eye(self.num_classes or 2))

    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Self, PreparedData]:
        signature = inspect.signature(self.__call__)
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise TypeError(f"{type(self).__name__} takes {names}, but {error}") from None
        data = {"X": as_matrix(np.asarray(arguments["X"]), "X"), **self._checked(arguments)}
        if arguments.get("weight") is not None:
            data["weight"] = as_weights(arguments["weight"], "weight")
        if arguments.get("gold") is not None:
            data["gold"] = as_integers(arguments["gold"], "gold", ndim=1, lowest=-1)
        # The overflow has a row for each vote without a seat; all else has one for each item.
        require_same_length(**{name: array for name, array in data.items() if name != "overflow"})
        totals = self._totals(data)
        num_classes = len(totals)
        if self.num_classes is None and num_classes > 2 and not totals[0]:
            message = (
                f"classes are numbered from 0, so this model has {num_classes}, the first unused"
            )
            warnings.warn(message, stacklevel=3)
        if self.num_classes is not None and num_classes > self.num_classes:
            raise ValueError(
                f"the model has {self.num_classes} classes, but the data {num_classes}"
            )
        return self.replace(num_classes=num_classes), data

    def require_learnable(self, data: PreparedData) -> None:
        if np.count_nonzero(self._totals(data)) < 2:
            raise ValueError("the labels hold only one class; a classifier needs at least two")

    @property
    def item_arguments(self) -> bool:
        return True

    def take(self, data: PreparedData, rows: Indices) -> PreparedData:
        return {
            name: take_overflow(array, rows) if name == "overflow" else array[rows]
            for name, array in data.items()
        }

    def _totals(self, data: PreparedData) -> NDArray[np.int64]:
        """The number [K] of votes and gold labels for each class, in prepared `data`."""
        votes, gold = self.counts(data).sum(axis=0), data.get("gold", np.zeros(0, int))
        totals = np.bincount(gold[gold >= 0], minlength=len(votes))
        totals[: len(votes)] += votes
        return totals

    def _required[T](self, argument: T | None, name: str) -> T:
        """An `argument` that must have been given; `name` is for the error if it is None."""
        if argument is None:
            raise ValueError(f"{type(self).__name__} needs the argument {name}")
        return argument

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
    ) -> AbstractContextManager[object]:
        """A context to declare f in, which puts a `Ceiling` on a variance that was left out.

        On separable classes the evidence rises with the variance for ever, towards a step at the
        boundary. But N items place a boundary to no better than 1 / N of their range. So under a
        stationary kernel, f's standard deviation is kept from rising far above 2 + N / 8.
        """
        if not (isinstance(self.f.kernel, Stationary) and self.f.kernel.variance is None):
            return nullcontext()
        num_items = len(X) if weight is None else weight.sum()
        return Ceiling("f_variance", (2 + num_items / 8) ** 2)


@contextmanager
def items(size: int, weight: AnyArray | None) -> Iterator[None]:
    """The NumPyro plate of `size` items, each of whose observations counts `weight` [N] times."""
    scale = nullcontext() if weight is None else numpyro.handlers.scale(scale=weight)
    with numpyro.plate("item", size), scale:
        yield


def as_weights(weight: ArrayLike, name: str) -> NDArray[np.float64]:
    """A user's `weight` as floats [N], which must be finite and positive."""
    matrix = np.asarray(as_matrix(np.asarray(weight), name))
    if matrix.shape[1] != 1 or (matrix <= 0).any():
        raise ValueError(f"{name} must hold one positive number for each item")
    return matrix[:, 0]


def class_probabilities(f: Moments, noise: LabelNoise) -> Array:
    """Class probabilities [N, K] for items whose f has the given moments, after some `noise`.

    With two classes and a scale s, E Φ(f / s) = Φ(mean / sqrt(variance + s²)) exactly. With more
    classes, the softmax is averaged over quasi-random draws of f, each paired with one scale.
    """
    if f.mean.ndim == 1:
        z = f.mean[:, None] / xp.sqrt(f.variance[:, None] + noise.scales**2)
        clean = xp.stack([ndtr(-z).mean(axis=1), ndtr(z).mean(axis=1)], axis=1)
    else:
        draws = f.mean[None] if f.variance is None else gaussian_draws(f)
        num_pairs = max(len(draws), len(noise.scales))
        scales = xp.resize(noise.scales, (num_pairs,))[:, None]
        logits = xp.moveaxis(draws, 2, 0).copy() / scales  # a short last axis is slow
        odds = xp.exp(logits - logits.max(axis=0))
        clean = (odds / odds.sum(axis=0)).mean(axis=1).T
    return clean @ noise.confusion


def gaussian_draws(f: Moments) -> Array:
    """Quasi-random draws [DRAWS, N, K] of `f`, with variances [N, K] or covariances [N, K, K]."""
    outputs = f.mean.shape[1]
    if f.variance.ndim == 2:
        return xp.add(f.mean, xp.sqrt(f.variance) * normal_points(outputs)[:, None])
    total_variance = xp.trace(f.variance, axis1=1, axis2=2)[:, None, None]
    cholesky = xp.linalg.cholesky(f.variance + (1e-10 * total_variance + 1e-30) * xp.eye(outputs))
    draws: Array = f.mean + xp.einsum("nkl,sl->snk", cholesky, normal_points(outputs))
    return draws


def mixture_draws(mixture: Moments) -> NDArray[np.float64]:
    """Quasi-random draws [DRAWS] or [DRAWS, K] from an equal mixture of Gaussians.

    The Gaussians are sorted by their largest mean, and each draw comes from one at an evenly spaced
    rank, so that the draws cover the mixture's whole range.
    """
    mean = mixture.mean.reshape(len(mixture.mean), -1)
    ranks = ((np.arange(DRAWS) + 0.5) * len(mean) / DRAWS).astype(int)
    rows = np.argsort(mean.max(axis=1))[ranks]
    points = normal_points(mean.shape[1])
    if mixture.variance.ndim < 3:
        deviations = np.sqrt(mixture.variance[rows]).reshape(points.shape) * points
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(mixture.variance[rows])
        along_eigenvectors = np.sqrt(np.maximum(eigenvalues, 0)) * points
        deviations = np.einsum("skl,sl->sk", eigenvectors, along_eigenvectors)
    return np.asarray(mean[rows] + deviations).reshape(DRAWS, *mixture.mean.shape[1:])
