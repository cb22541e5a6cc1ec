"""Covariance functions. They add and multiply: `RBF() + Linear() * Constant(2.0)`."""

import dataclasses
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.hyperparameters import Hyperparameter, hyperparameter, validate

__all__ = ["RBF", "Constant", "Kernel", "Linear", "Matern32", "Matern52", "Stationary"]


class Kernel(Immutable, ABC):
    """A covariance function. It can be evaluated once its parameters are numbers."""

    @abstractmethod
    def declare(self, name: str, X: Any) -> Self:
        """Declare the parameters as NumPyro sites, and return a copy that holds their values.

        The training inputs `X` [N, D] suggest where to start parameters that were left out.
        """

    @abstractmethod
    def __call__(self, X: Array, Z: Array) -> Array:
        """The covariances [N, M] between inputs `X` [N, D] and `Z` [M, D]."""

    @abstractmethod
    def diagonal(self, X: Array) -> Array:
        """The variances [N] at inputs `X` [N, D]."""

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__ = __add__
    __rmul__ = __mul__


class Constant(Kernel):
    """k(x, z) = variance."""

    variance: Hyperparameter = None

    def __post_init__(self) -> None:
        validate("variance", self.variance, positive=True)

    def declare(self, name: str, X: Any) -> Self:
        return self.replace(variance=_variance(name, self.variance, 1.0))

    def __call__(self, X: Array, Z: Array) -> Array:
        return jnp.full((len(X), len(Z)), _number(self.variance))

    def diagonal(self, X: Array) -> Array:
        return jnp.full(len(X), _number(self.variance))


class Linear(Kernel):
    """k(x, z) = variance · x·z."""

    variance: Hyperparameter = None

    def __post_init__(self) -> None:
        validate("variance", self.variance, positive=True)

    def declare(self, name: str, X: Any) -> Self:
        size = (X * X).sum(axis=1).mean()
        return self.replace(variance=_variance(name, self.variance, 1 / (size + (size == 0))))

    def __call__(self, X: Array, Z: Array) -> Array:
        return _number(self.variance) * jnp.matmul(X, Z.T)

    def diagonal(self, X: Array) -> Array:
        return _number(self.variance) * jnp.sum(X * X, axis=1)


class Stationary(Kernel):
    """k(x, z) = variance · correlation(r²), where r = |(x - z) / lengthscale|.

    Attributes:
        variance: The prior variance of the function.
        lengthscale: One for all features, or [D].
        per_feature: Give each feature its own lengthscale when `lengthscale` is left out.
    """

    variance: Hyperparameter = None
    lengthscale: Hyperparameter = None
    _: dataclasses.KW_ONLY
    per_feature: bool = False

    def __post_init__(self) -> None:
        validate("variance", self.variance, positive=True)
        validate("lengthscale", self.lengthscale, positive=True)

    @abstractmethod
    def correlation(self, r2: Array) -> Array:
        """The correlation at squared scaled distances `r2`."""

    def declare(self, name: str, X: Any) -> Self:
        features = X.shape[1]
        spread = features * X.var(axis=0) if self.per_feature else X.var(axis=0).sum()
        lengthscale = hyperparameter(
            f"{name}_lengthscale",
            self.lengthscale,
            positive=True,
            start=(spread + (spread == 0)) ** 0.5,
        )
        allowed = [(features,)] if self.per_feature else [(), (1,), (features,)]
        if lengthscale.shape not in allowed:
            raise ValueError(
                f"{name}'s lengthscale has shape {lengthscale.shape}, but one per feature "
                f"would have shape ({features},)"
            )
        return self.replace(variance=_variance(name, self.variance, 1.0), lengthscale=lengthscale)

    def __call__(self, X: Array, Z: Array) -> Array:
        r2 = _squared_distances(X, Z, _number(self.lengthscale))
        return _number(self.variance) * self.correlation(r2)

    def diagonal(self, X: Array) -> Array:
        return jnp.full(len(X), _number(self.variance))


class RBF(Stationary):
    """The squared exponential: variance · exp(-r² / 2)."""

    def correlation(self, r2: Array) -> Array:
        return jnp.exp(-r2 / 2)


class Matern32(Stationary):
    """variance · (1 + √3 r) exp(-√3 r)."""

    def correlation(self, r2: Array) -> Array:
        r = math.sqrt(3) * _root(r2)
        return (1 + r) * jnp.exp(-r)


class Matern52(Stationary):
    """variance · (1 + √5 r + 5 r² / 3) exp(-√5 r)."""

    def correlation(self, r2: Array) -> Array:
        r = math.sqrt(5) * _root(r2)
        return (1 + r + r * r / 3) * jnp.exp(-r)


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def declare(self, name: str, X: Any) -> Self:
        left, right = self.left.declare(f"{name}_0", X), self.right.declare(f"{name}_1", X)
        return self.replace(left=left, right=right)


class Sum(_Pair):
    """The result of `left + right`."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.left(X, Z) + self.right(X, Z)

    def diagonal(self, X: Array) -> Array:
        return self.left.diagonal(X) + self.right.diagonal(X)

    def __repr__(self) -> str:
        return f"({self.left} + {self.right})"


class Product(_Pair):
    """The result of `left * right`."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.left(X, Z) * self.right(X, Z)

    def diagonal(self, X: Array) -> Array:
        return self.left.diagonal(X) * self.right.diagonal(X)

    def __repr__(self) -> str:
        return f"{self.left} * {self.right}"


def _variance(name: str, value: Hyperparameter, start: Any) -> Array:
    variance = hyperparameter(f"{name}_variance", value, positive=True, start=start)
    if variance.shape:
        raise ValueError(f"{name}'s variance must be one number, not of shape {variance.shape}")
    return variance


def _number(value: Any) -> Array:
    if value is None or (not isinstance(value, int | float) and not hasattr(value, "dtype")):
        raise TypeError("a kernel can be evaluated only when all its parameters are numbers")
    return jnp.asarray(value, dtype=float)


def _squared_distances(X: Array, Z: Array, lengthscale: Array) -> Array:
    centre = Z.mean(axis=0)
    X, Z = X - centre, Z - centre
    if lengthscale.size > 1:
        X, Z, lengthscale = X / lengthscale, Z / lengthscale, jnp.ones(())
    sizes = jnp.sum(X * X, axis=1)[:, None] + jnp.sum(Z * Z, axis=1)
    r2 = sizes - 2 * jnp.matmul(X, Z.T)
    # Below rounding error the points coincide, however short the lengthscale is.
    return jnp.where(r2 > 16 * np.finfo(r2.dtype).eps * sizes, r2, 0.0) / lengthscale**2


def _root(r2: Array) -> Array:
    """A square root whose gradient at zero is zero."""
    return jnp.where(r2 > 0, jnp.sqrt(jnp.where(r2 > 0, r2, 1.0)), 0.0)
