"""What a kernel is, and how kernels add and multiply with one another and with numbers."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from jax import Array

from ambigp.models.base.checks import AnyArray
from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.hyperparameters import Hyperparameter, validate
from ambigp.models.kernels.active_dims import support_active_dims
from ambigp.models.kernels.parameters import declare_scalar, number
from ambigp.models.numerics.arrays import xp


class Kernel(Immutable, ABC):
    """A covariance function k(x, z). It can be evaluated once its parameters are numbers.

    To write your own, list its parameters as fields, and define the three methods below. If it
    depends on the distance alone, `Stationary` leaves less to write.

    Args:
        active_dims: The columns of the inputs that the kernel sees, in that order; by default all.
            Every kernel takes this keyword, your own too: its methods get those columns only, and
            a parameter with a value for each feature has one for each of them. For a sum or a
            product use `replace`; its parts then count from 0 among the columns that it selects.

    Example:
        >>> import numpy as np
        >>> import ambigp as ag
        >>> class Quadratic(ag.kernels.Kernel):
        ...     offset: float | None = None
        ...
        ...     def declare(self, name, X):
        ...         offset = ag.hyperparameter(f"{name}_offset", self.offset, positive=True)
        ...         return self.replace(offset=offset)
        ...
        ...     def __call__(self, X, Z):
        ...         return (self.offset + X @ Z.T) ** 2
        ...
        ...     def diagonal(self, X):
        ...         return (self.offset + (X * X).sum(axis=1)) ** 2
        >>> X = np.array([[0.0], [1.0]])
        >>> print(Quadratic(1.0)(X, X))
        [[1. 1.]
         [1. 4.]]
        >>> wide = np.array([[7.0, 0.0], [9.0, 1.0]])
        >>> print(Quadratic(1.0, active_dims=[1]).diagonal(wide))
        [1. 4.]
    """

    active_dims: Sequence[int] | None = dataclasses.field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        support_active_dims(cls)

    def __post_init__(self) -> None:
        """Check the parameters. `active_dims` has been checked by then."""

    @abstractmethod
    def declare(self, name: str, X: AnyArray) -> Self:
        """Declare the parameters as NumPyro sites, and return a copy that holds their values.

        Args:
            name: The start of each site's name.
            X: The training inputs [N, D], which suggest where to start what was left out.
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


class VarianceOnly(Kernel):
    """A kernel whose one parameter is its variance, which is the same at every input."""

    variance: Hyperparameter = None

    def __post_init__(self) -> None:
        validate("variance", self.variance, positive=True)

    def declare(self, name: str, X: AnyArray) -> Self:
        return self.replace(variance=declare_scalar(name, "variance", self.variance, 1.0))

    def diagonal(self, X: Array) -> Array:
        return xp.full(len(X), number(self.variance))


class Constant(VarianceOnly):
    """k(x, z) = variance: an unknown offset. A number in a sum or a product stands for this.

    Args:
        variance: The prior variance of the offset.

    Example:
        >>> import numpy as np
        >>> print(Constant(2.0)(np.zeros((1, 1)), np.array([[0.0], [5.0]])))
        [[2. 2.]]
    """

    def __call__(self, X: Array, Z: Array) -> Array:
        return xp.full((len(X), len(Z)), number(self.variance))


class _Pair(Kernel):
    """Two kernels combined. The names of the left one's sites gain `_0`, and the right's `_1`."""

    left: Kernel
    right: Kernel

    def declare(self, name: str, X: AnyArray) -> Self:
        left, right = self.left.declare(f"{name}_0", X), self.right.declare(f"{name}_1", X)
        return self.replace(left=left, right=right)

    def _shown(self, symbol: str) -> str:
        """The `repr`: an expression that joins the two kernels with the operator `symbol`."""
        text = f"{self.left} {symbol} {self.right}"
        if self.active_dims is not None:
            return f"({text}).replace(active_dims={self.active_dims})"
        return f"({text})" if symbol == "+" else text


class Sum(_Pair):
    """The result of `left + right`."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.left(X, Z) + self.right(X, Z)

    def diagonal(self, X: Array) -> Array:
        return self.left.diagonal(X) + self.right.diagonal(X)

    def __repr__(self) -> str:
        return self._shown("+")


class Product(_Pair):
    """The result of `left * right`."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.left(X, Z) * self.right(X, Z)

    def diagonal(self, X: Array) -> Array:
        return self.left.diagonal(X) * self.right.diagonal(X)

    def __repr__(self) -> str:
        return self._shown("*")
