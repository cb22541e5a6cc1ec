"""Covariance functions, which add and multiply.

A parameter may be a number, `Learn(start)` or a NumPyro prior. One that is left out is learned,
from a start that suits the data. Every kernel takes `active_dims`, the columns that it sees. For
the formulas, see chapter 4 of [1].

Read `base` first, for what a kernel must do, and then `stationary`, which holds most of the
kernels; `linear`, `periodic` and `white` hold one each. `parameters` has the helpers with which
they declare their sites, and `active_dims` selects the columns for all of them.

Example:
    >>> from ambigp import kernels
    >>> kernels.RBF(active_dims=[0, 2]) + kernels.Linear(active_dims=[1]) * 2.0
    (RBF(active_dims=(0, 2)) + Linear(active_dims=(1,)) * Constant(variance=2.0))

References:
    [1] Rasmussen and Williams. Gaussian Processes for Machine Learning. MIT Press, 2006.
"""

from ambigp.models.kernels.base import Constant, Kernel
from ambigp.models.kernels.base import Product as Product
from ambigp.models.kernels.base import Sum as Sum
from ambigp.models.kernels.linear import Linear
from ambigp.models.kernels.periodic import Periodic
from ambigp.models.kernels.stationary import (
    RBF,
    Matern12,
    Matern32,
    Matern52,
    RationalQuadratic,
    Stationary,
)
from ambigp.models.kernels.white import White

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "RationalQuadratic",
    "Stationary",
    "White",
]
