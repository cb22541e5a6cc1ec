"""A pretrained encoder's patches as features of pixels, reduced to their principal components."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders.pictures import interpolated

_MOST_COMPONENTS = 96
_WEIGHT = 3.0  # in the kernel, against the built-in features, which say less
_MOST_PATCHES = 50_000  # that the components are estimated from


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
        from sklearn.decomposition import PCA  # slow to import, and prediction needs none

        rng = np.random.default_rng(0)
        per_image = math.ceil(_MOST_PATCHES / len(patches))
        samples = [
            rng.permutation(image_patches.reshape(-1, image_patches.shape[-1]))[:per_image]
            for image_patches in patches
        ]
        X = np.concatenate(samples, dtype=float)
        # PCA wants a row for each component. Repeating all rows keeps their mean and covariance.
        X = np.tile(X, (math.ceil(_MOST_COMPONENTS / len(X)), 1))
        pca = PCA(min(_MOST_COMPONENTS, X.shape[1]), svd_solver="covariance_eigh")
        with np.errstate(invalid="ignore"):  # patches that are all alike have no variance to share
            root_mean_square = np.sqrt(np.mean(pca.fit_transform(X) ** 2))
        axes = pca.components_.T
        if np.any(X[1:] != X[0]):
            axes = axes * _WEIGHT / root_mean_square
        return cls(pca.mean_.astype(np.float32), axes.astype(np.float32))

    def __call__(
        self, patches: NDArray[np.float32], rows: slice, height: int, width: int
    ) -> NDArray[np.float32]:
        """The components [rows, W, components] at some rows of an image with these `patches`."""
        return interpolated((patches - self.centre) @ self.axes, height, width, rows)
