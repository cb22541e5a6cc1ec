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
    """The leading principal components of an encoder's patches: (patches - centre) @ axes.

    The components keep their relative sizes, and their root mean square is `_WEIGHT`.

    Attributes:
        centre: [D] the mean patch.
        axes: [D, components] the principal axes, scaled.
    """

    centre: NDArray[np.float32]
    axes: NDArray[np.float32]

    @classmethod
    def fitted(cls, patches: Sequence[NDArray[np.float32]]) -> Self:
        """Estimate the components from a sample of each training image's patches [..., D]."""
        rng, per_image = np.random.default_rng(0), -(-_PATCHES // len(patches))
        rows = [
            rng.permutation(image_patches.reshape(-1, image_patches.shape[-1]))[:per_image]
            for image_patches in patches
        ]
        X = np.concatenate(rows, dtype=float)
        variances, axes = np.linalg.eigh(np.cov(X.T, ddof=0))
        scale = np.sqrt(variances[-_COMPONENTS:].mean()) / _WEIGHT or 1.0
        return cls(X.mean(axis=0).astype(np.float32), (axes[:, -_COMPONENTS:] / scale).astype("f4"))

    def __call__(
        self, patches: NDArray[np.float32], rows: slice, height: int, width: int
    ) -> NDArray[np.float32]:
        """The components [rows, W, components] at some rows of an image with these `patches`."""
        return interpolated((patches - self.centre) @ self.axes, height, width, rows)
