"""The kernel of a linear function with Gaussian weights."""

from typing import Self

from jax import Array

from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.hyperparameters import Hyperparameter, validate
from ambigp.models.kernels.base import Kernel
from ambigp.models.kernels.parameters import declare_scalar, number, one_if_zero
from ambigp.models.numerics.arrays import matmul, xp


class Linear(Kernel):
    """k(x, z) = variance · x·z: a linear function through the origin.

    Args:
        variance: The prior variance of each weight. If left out, it is learned from the value at
            which the function's mean variance is 1.

    Example:
        >>> import numpy as np
        >>> print(Linear(2.0)(np.array([[1.0, 2.0]]), np.eye(2)))
        [[2. 4.]]
    """

    variance: Hyperparameter = None

    def __post_init__(self) -> None:
        validate("variance", self.variance, positive=True)

    def declare(self, name: str, X: AnyArray) -> Self:
        start = 1 / one_if_zero((X * X).sum(axis=1).mean())
        return self.replace(variance=declare_scalar(name, "variance", self.variance, start))

    def __call__(self, X: Array, Z: Array) -> Array:
        return number(self.variance) * matmul(X, Z.T)

    def diagonal(self, X: Array) -> Array:
        return number(self.variance) * xp.sum(X * X, axis=1)
