"""Small noisy images whose labels are known."""

import numpy as np
from scipy.ndimage import gaussian_filter


def blobs(count, shape=(24, 32), classes=2, noise=0.2, seed=0):
    """Images [N, H, W] whose grey level is the class plus noise, and their labels [N, H, W]."""
    rng = np.random.default_rng(seed)
    fields = gaussian_filter(rng.normal(size=(classes, count, *shape)), 4, axes=(2, 3))
    labels = fields.argmax(axis=0)
    return (labels + 1) / (classes + 1) + noise * rng.normal(size=labels.shape), labels
