"""Kernels that depend only on the distance between two inputs."""

import dataclasses
import math
from abc import abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.hyperparameters import Hyperparameter, validate
from ambigp.models.kernels.base import Kernel
from ambigp.models.kernels.parameters import declare_scalar, declare_scale, number, one_if_zero
from ambigp.models.numerics.arrays import matmul, xp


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
        >>> X = np.array([[0.0], [1.0], [2.0]])
        >>> print(np.asarray(Cauchy(1.0, 1.0)(X[:1], X), float).round(2))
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
        # Either start puts the inputs at a mean r² of 1 from their centre.
        squared_start = features * X.var(axis=0) if self.per_feature else X.var(axis=0).sum()
        start = one_if_zero(squared_start) ** 0.5
        lengthscale = declare_scale(
            name, "lengthscale", self.lengthscale, start, features, per_feature=self.per_feature
        )
        variance = declare_scalar(name, "variance", self.variance, 1.0)
        return self.replace(variance=variance, lengthscale=lengthscale)

    def __call__(self, X: Array, Z: Array) -> Array:
        r2 = squared_distances(X, Z, number(self.lengthscale))
        return number(self.variance) * self.correlation(r2)

    def diagonal(self, X: Array) -> Array:
        return xp.full(len(X), number(self.variance))


class RBF(Stationary):
    """The squared exponential, variance · exp(-r² / 2), whose functions are infinitely smooth.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`.

    Example:
        >>> import numpy as np
        >>> X = np.array([[0.0], [1.0], [2.0]])
        >>> print(np.asarray(RBF(1.0, 1.0)(X[:1], X), float).round(2))
        [[1.   0.61 0.14]]
    """

    def correlation(self, r2: Array) -> Array:
        return xp.exp(-r2 / 2)


class Matern12(Stationary):
    """The exponential kernel, variance · exp(-r), whose functions are continuous but rough.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`. It has a
    kink where two inputs coincide, and its gradient in them is taken to be zero there.

    Example:
        >>> import numpy as np
        >>> X = np.array([[0.0], [1.0], [2.0]])
        >>> print(np.asarray(Matern12(1.0, 1.0)(X[:1], X), float).round(2))
        [[1.   0.37 0.14]]
    """

    def correlation(self, r2: Array) -> Array:
        return xp.exp(-_root(r2))

    def __call__(self, X: Array, Z: Array) -> Array:
        if xp.result_type(X, Z) == xp.float64:
            return super().__call__(X, Z)
        # The kink magnifies an error e in r² to √e, which in single precision outgrows the jitter.
        r2 = _squared_differences(X, Z, number(self.lengthscale))
        return number(self.variance) * self.correlation(r2)


class Matern32(Stationary):
    """variance · (1 + √3 r) exp(-√3 r), whose functions are once differentiable.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`.

    Example:
        >>> import numpy as np
        >>> X = np.array([[0.0], [1.0], [2.0]])
        >>> print(np.asarray(Matern32(1.0, 1.0)(X[:1], X), float).round(2))
        [[1.   0.48 0.14]]
    """

    def correlation(self, r2: Array) -> Array:
        r = math.sqrt(3) * _root(r2)
        return (1 + r) * xp.exp(-r)


class Matern52(Stationary):
    """variance · (1 + √5 r + 5 r² / 3) exp(-√5 r), whose functions are twice differentiable.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`.

    Example:
        >>> import numpy as np
        >>> X = np.array([[0.0], [1.0], [2.0]])
        >>> print(np.asarray(Matern52(1.0, 1.0)(X[:1], X), float).round(2))
        [[1.   0.52 0.14]]
    """

    def correlation(self, r2: Array) -> Array:
        r = math.sqrt(5) * _root(r2)
        return (1 + r + r * r / 3) * xp.exp(-r)


class RationalQuadratic(Stationary):
    """variance · (1 + r² / (2 alpha))^-alpha: a mixture of RBF kernels of many lengthscales.

    `Stationary` defines r, and the arguments `variance`, `lengthscale` and `per_feature`.

    Args:
        alpha: The larger it is, the nearer the kernel is to `RBF`. If left out, it is learned
            from 1.

    Example:
        >>> import numpy as np
        >>> kernel = RationalQuadratic(1.0, 1.0, alpha=1.0)
        >>> X = np.array([[0.0], [1.0], [2.0]])
        >>> print(np.asarray(kernel(X[:1], X), float).round(2))
        [[1.   0.67 0.33]]
    """

    alpha: Hyperparameter = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate("alpha", self.alpha, positive=True)

    def declare(self, name: str, X: AnyArray) -> Self:
        declared = super().declare(name, X)
        return declared.replace(alpha=declare_scalar(name, "alpha", self.alpha, 1.0))

    def correlation(self, r2: Array) -> Array:
        alpha = number(self.alpha)
        return xp.exp(-alpha * xp.log1p(r2 / (2 * alpha)))


def squared_distances(X: Array, Z: Array, lengthscale: Array) -> Array:
    """The squared scaled distances r² [N, M] between inputs `X` [N, D] and `Z` [M, D].

    They are computed as |x|² + |z|² - 2 x·z, which is one matrix product. The inputs are centred
    first, so that fewer digits cancel. `lengthscale` is one number, or [D].
    """
    centre = Z.mean(axis=0)
    X, Z = X - centre, Z - centre
    if lengthscale.size > 1:
        X, Z, lengthscale = X / lengthscale, Z / lengthscale, xp.ones(())
    squared_norms = xp.sum(X * X, axis=1)[:, None] + xp.sum(Z * Z, axis=1)
    r2 = squared_norms - 2 * matmul(X, Z.T)
    # Below rounding error the points coincide, however short the lengthscale is.
    return xp.where(r2 > 16 * np.finfo(r2.dtype).eps * squared_norms, r2, 0.0) / lengthscale**2


@jax.jit
def _squared_differences(X: Array, Z: Array, lengthscale: Array) -> Array:
    """r² [N, M], a column at a time: slower than `squared_distances`, but no digits cancel."""

    @jax.checkpoint  # or the gradient would store an array [D, N, M]
    def term(x: Array, z: Array, scale: Array) -> Array:
        return ((x[:, None] - z) / scale) ** 2

    columns = X.T, Z.T, jnp.broadcast_to(lengthscale, X.shape[1:])
    zeros = jnp.zeros((len(X), len(Z)), jnp.result_type(X, Z, lengthscale))
    r2: Array = lax.scan(lambda total, column: (total + term(*column), None), zeros, columns)[0]
    return r2


def _root(r2: Array) -> Array:
    """A square root whose gradient at zero is zero."""
    return xp.where(r2 > 0, xp.sqrt(xp.where(r2 > 0, r2, 1.0)), 0.0)
