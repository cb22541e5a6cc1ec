"""The kernel of a function that takes an independent value at each distinct input."""

import jax
import jax.numpy as jnp
import scipy
from jax import Array, lax

from ambigp.models.kernels.base import VarianceOnly
from ambigp.models.kernels.parameters import number
from ambigp.models.numerics.arrays import is_numpy, xp


class White(VarianceOnly):
    """k(x, z) = variance where x equals z exactly, on the active columns, and 0 elsewhere.

    Repeated inputs share one value, and so does a new input that repeats a training input. On a
    column of ids this is therefore an effect for each group. Noise that differs between repeats
    belongs in the likelihood.

    A sparse prior carries a shared value only at its inducing inputs. Elsewhere the variance is
    independent noise for each item or, with several outputs, is dropped. For group effects, use a
    dense prior, or inducing inputs that hold every id.

    Args:
        variance: The prior variance of each value.

    Example:
        >>> import numpy as np
        >>> X = np.array([[0.3, 17], [0.8, 17], [0.3, 42]])  # a feature and a group's id
        >>> print(White(2.0, active_dims=[1])(X, X))
        [[2. 2. 0.]
         [2. 2. 0.]
         [0. 0. 2.]]
    """

    def __call__(self, X: Array, Z: Array) -> Array:
        if is_numpy():
            equal = scipy.spatial.distance.cdist(X, Z, "hamming") == 0
        else:
            equal = _equal_rows(X, Z)
        return xp.where(equal, number(self.variance), 0.0)


@jax.jit
def _equal_rows(X: Array, Z: Array) -> Array:
    """Whether each row of `X` [N, D] equals each row of `Z` [M, D], as [N, M].

    The columns are compared one at a time, so that no array [N, M, D] is formed.
    """

    def compare(equal: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        x, z = columns
        return equal & (x[:, None] == z), None

    return lax.scan(compare, jnp.ones((len(X), len(Z)), bool), (X.T, Z.T))[0]
