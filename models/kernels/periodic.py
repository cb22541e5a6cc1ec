"""The exp-sine-squared kernel.

Wrap each feature around a circle, u(x) = (cos 2πx/p, sin 2πx/p). Then

    |u(x) - u(z)|² = 4 sin²(π (x - z) / p),

so the kernel is the RBF kernel of u. That makes it positive definite in any number of dimensions,
which the sine of the Euclidean distance is not.
"""

import math
from typing import Self

from jax import Array

from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.hyperparameters import Hyperparameter, validate
from ambigp.models.kernels.base import Kernel
from ambigp.models.kernels.parameters import declare_scalar, declare_scale, number, one_if_zero
from ambigp.models.kernels.stationary import squared_distances
from ambigp.models.numerics.arrays import xp


class Periodic(Kernel):
    """k(x, z) = variance · exp(-2 Σ_d sin²(π (x_d - z_d) / period) / lengthscale²).

    Args:
        variance: The prior variance of the function.
        lengthscale: One for all features, or [D]. It has no units: well below 1, the function
            varies much within a period. If left out, it is learned from √D.
        period: One for all features, or [D], in the units of the inputs, which the estimators
            standardise. If left out, it is learned from the inputs' standard deviation. The
            evidence has many maxima in the period, so give `Learn(guess)` if you have a guess.

    Example:
        >>> import numpy as np
        >>> weekly, days = Periodic(1.0, 1.0, period=7.0), np.array([[0.0], [3.5], [7.0]])
        >>> print(np.asarray(weekly(days[:1], days), float).round(2))
        [[1.   0.14 1.  ]]
    """

    variance: Hyperparameter = None
    lengthscale: Hyperparameter = None
    period: Hyperparameter = None

    def __post_init__(self) -> None:
        for name in ("variance", "lengthscale", "period"):
            validate(name, getattr(self, name), positive=True)

    def declare(self, name: str, X: AnyArray) -> Self:
        features = X.shape[1]
        first_lengthscale = math.sqrt(features)
        first_period = one_if_zero(X.var(axis=0).mean()) ** 0.5
        return self.replace(
            variance=declare_scalar(name, "variance", self.variance, 1.0),
            lengthscale=declare_scale(
                name, "lengthscale", self.lengthscale, first_lengthscale, features
            ),
            period=declare_scale(name, "period", self.period, first_period, features),
        )

    def __call__(self, X: Array, Z: Array) -> Array:
        r2 = squared_distances(self._on_circles(X), self._on_circles(Z), xp.ones(()))
        return number(self.variance) * xp.exp(-r2 / 2)

    def diagonal(self, X: Array) -> Array:
        return xp.full(len(X), number(self.variance))

    def _on_circles(self, X: Array) -> Array:
        """The inputs `X` [N, D] wrapped around circles: u(X) / lengthscale, [N, 2 D]."""
        angle, radius = 2 * xp.pi * X / number(self.period), 1 / number(self.lengthscale)
        return xp.concatenate([radius * xp.cos(angle), radius * xp.sin(angle)], axis=1)
