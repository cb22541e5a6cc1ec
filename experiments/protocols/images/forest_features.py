"""The GPstruct paper's kind of features: a random forest's posterior at each pixel."""

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier

from ambigp.estimators.segment.featuriser import Featuriser, ImageSource
from ambigp.experiments.data.images import LabelledImages, Split
from ambigp.inference.runtime import progress
from ambigp.io.images.arrays import as_images

_FOLDS = 3
_TREES = 30
_PIXELS = 40_000  # for each forest


def as_posteriors(split: Split, seed: int) -> Split:
    """The `split` with each image replaced by a forest's probabilities [H, W, K].

    The forest sees `Segmenter`'s built-in features. It is nearly always right on the images that
    it was trained on, so a training image's probabilities come from a forest that lacked its fold.
    """
    train, test = split
    sources = [ImageSource(image) for image in as_images(train.images)]
    features = Featuriser.fitted(sources, built_in=True)
    maps = np.stack([features(source) for source in sources])
    num_classes = int(train.labels.max()) + 1

    def forest(images: NDArray[np.bool_]) -> RandomForestClassifier:
        known = np.flatnonzero((train.labels >= 0) & images[:, None, None])
        rows = np.random.default_rng(seed).permutation(known)[:_PIXELS]
        trees = RandomForestClassifier(_TREES, min_samples_leaf=5, random_state=seed)
        return trees.fit(maps.reshape(-1, maps.shape[-1])[rows], train.labels.flat[rows])

    def posterior(trees: RandomForestClassifier, X: NDArray[np.float32]) -> NDArray[np.float32]:
        probabilities = np.zeros((X[..., 0].size, num_classes), np.float32)
        probabilities[:, trees.classes_] = trees.predict_proba(X.reshape(-1, X.shape[-1]))
        return probabilities.reshape(*X.shape[:-1], num_classes)

    folds = np.arange(len(maps)) % _FOLDS
    held_out = np.empty((*train.labels.shape, num_classes), np.float32)
    with progress.task("Growing forests", _FOLDS) as advance:
        for fold in range(_FOLDS):
            held_out[folds == fold] = posterior(forest(folds != fold), maps[folds == fold])
            advance(1, "")
    whole = forest(np.ones(len(maps), bool))
    new = [posterior(whole, features(ImageSource(image))) for image in as_images(test.images)]
    return Split(LabelledImages(held_out, train.labels), LabelledImages(np.stack(new), test.labels))
