"""The random forest that microscopists use, as in scikit-image's trainable segmentation."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

_MOST_PIXELS = 40_000
_FLOOR = 1e-3  # mixed in, since all the trees may vote against the true class


class PixelForest:
    """Trees on intensity, edges and texture at scales from 1 to 16 pixels, on one core.

    Like an interactive tool, it keeps the training images' features from one fit to the next.
    """

    def __init__(self, num_trees: int, seed: int) -> None:
        self._trees = RandomForestClassifier(num_trees, random_state=seed)
        self._seed = seed
        self._known: list[tuple[NDArray[np.number], NDArray[np.float32]]] = []

    def fit(self, images: Sequence[NDArray[np.number]], labels: NDArray[np.integer]) -> Self:
        """Learn from `images`, each [H, W] or [H, W, C], and `labels` [N, H, W], -1 for unknown."""
        self._known = [(image, self._features(image)) for image in images]
        pairs = zip(self._known, labels, strict=True)
        X = np.concatenate([features[mask >= 0] for (_, features), mask in pairs])
        rows = np.random.default_rng(self._seed).permutation(len(X))[:_MOST_PIXELS]
        self._trees.fit(X[rows], labels[labels >= 0][rows])
        return self

    def predict_proba(self, images: Sequence[NDArray[np.number]]) -> NDArray[np.float64]:
        """The trees' shares of votes [N, H, W, K]."""
        shares = np.stack(
            [
                self._trees.predict_proba(maps.reshape(-1, maps.shape[-1]))
                for maps in map(self._features, images)
            ]
        ).reshape(len(images), *images[0].shape[:2], -1)
        return np.asarray((1 - _FLOOR) * shares + _FLOOR / shares.shape[-1])

    def _features(self, image: NDArray[np.number]) -> NDArray[np.float32]:
        """The features [H, W, D] of an `image`."""
        for known, features in self._known:
            if np.array_equal(known, image):
                return features
        channel_axis = -1 if image.ndim == 3 else None
        return np.asarray(
            multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=channel_axis)
        )
