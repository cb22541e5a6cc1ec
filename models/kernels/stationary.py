"""Kernels that depend only on the distance between two inputs."""

import dataclasses
import math
from abc import abstractmethod
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.hyperparameters import Hyperparameter, validate
from ambigp.models.kernels.base import Kernel
from ambigp.models.kernels.parameters import declare_scalar, declare_scale, number


class Stationary(Kernel):
    """k(x, z) = variance · correlation(r²), where r = |(x - z) / lengthscale|.

    To write your own, define `correlation`.

    Args:
        variance: The prior variance of the function.
        lengthscale: One for all features, or [D]. If left out, it is learned from the inputs'
            root-mean-square distance to their mean.
        per_feature: Give each feature its own lengthscale when `lengthscale` is left out.

    Example:
        >>> import numpy as np
        >>> class Cauchy(Stationary):
        ...     def correlation(self, r2):
        ...         return 1 / (1 + r2)
        >>> print(Cauchy(1.0, 1.0)(np.zeros((1, 1)), np.array([[0.0], [1.0], [2.0]])))
        [[1.  0.5 0.2]]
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
        """The correlations [N, M] at squared scaled distances `r2` [N, M]; 1 where `r2` is 0."""

    def declare(self, name: str, X: AnyArray) -> Self:
        features = X.shape[1]
        spread = features * X.var(axis=0) if self.per_feature else X.var(axis=0).sum()
        start = (spread + (spread == 0)) ** 0.5
        lengthscale = declare_scale(
            name, "lengthscale", self.lengthscale, start, features, per_feature=self.per_feature
        )
        variance = declare_scalar(name, "variance", self.variance, 1.0)
        return self.replace(variance=variance, lengthscale=lengthscale)

    def __call__(self, X: Array, Z: Array) -> Array:
        r2 = squared_distances(X, Z, number(self.lengthscale))
        return number(self.variance) * self.correlation(r2)

    def diagonal(self, X: Array) -> Array:
        return jnp.full(len(X), number(self.variance))


class RBF(Stationary):
    """The squared exponential, variance · exp(-r² / 2), whose functions are infinitely smooth.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`.

    Example:
        >>> import numpy as np
        >>> print(RBF(1.0, 1.0)(np.zeros((1, 1)), np.array([[0.0], [1.0], [2.0]])).round(2))
        [[1.   0.61 0.14]]
    """

    def correlation(self, r2: Array) -> Array:
        return jnp.exp(-r2 / 2)


class Matern32(Stationary):
    """variance · (1 + √3 r) exp(-√3 r), whose functions are once differentiable.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`.

    Example:
        >>> import numpy as np
        >>> print(Matern32(1.0, 1.0)(np.zeros((1, 1)), np.array([[0.0], [1.0], [2.0]])).round(2))
        [[1.   0.48 0.14]]
    """

    def correlation(self, r2: Array) -> Array:
        r = math.sqrt(3) * _root(r2)
        return (1 + r) * jnp.exp(-r)


class Matern52(Stationary):
    """variance · (1 + √5 r + 5 r² / 3) exp(-√5 r), whose functions are twice differentiable.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`.

    Example:
        >>> import numpy as np
        >>> print(Matern52(1.0, 1.0)(np.zeros((1, 1)), np.array([[0.0], [1.0], [2.0]])).round(2))
        [[1.   0.52 0.14]]
    """

    def correlation(self, r2: Array) -> Array:
        r = math.sqrt(5) * _root(r2)
        return (1 + r + r * r / 3) * jnp.exp(-r)


def squared_distances(X: Array, Z: Array, lengthscale: Array) -> Array:
    """r² [N, M] between `X` [N, D] and `Z` [M, D], as |x|² + |z|² - 2 x·z after centring."""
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
