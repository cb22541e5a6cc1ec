"""A pretrained encoder's patches as features of pixels, reduced to their principal components."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders.pictures import interpolated

_COMPONENTS = 96
_WEIGHT = 3.0  # in the kernel, against the built-in features, which say less
_PATCHES = 50_000  # that the components are estimated from


class Projection(NamedTuple):
    """(patches - centre) @ axes. The components keep their relative sizes, about `_WEIGHT`.

    Attributes:
        centre: [D].
        axes: [D, components].
    """

    centre: NDArray[np.float32]
    axes: NDArray[np.float32]

    @classmethod
    def fitted(cls, patches: Sequence[NDArray[np.float32]]) -> Self:
        """From each training image's patches [..., D]."""
        rng, most = np.random.default_rng(0), -(-_PATCHES // len(patches))
        rows = [rng.permutation(each.reshape(-1, each.shape[-1]))[:most] for each in patches]
        X = np.concatenate(rows, dtype=float)
        variances, axes = np.linalg.eigh(np.cov(X.T, ddof=0))
        size = np.sqrt(variances[-_COMPONENTS:].mean()) / _WEIGHT or 1.0
        return cls(X.mean(axis=0).astype(np.float32), (axes[:, -_COMPONENTS:] / size).astype("f4"))

    def __call__(
        self, patches: NDArray[np.float32], rows: slice, height: int, width: int
    ) -> NDArray[np.float32]:
        """The components [rows, W, components] at some rows of an image with these `patches`."""
        return interpolated((patches - self.centre) @ self.axes, height, width, rows)
