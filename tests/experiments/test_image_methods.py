import numpy as np
import pytest

from ambigp.experiments.data.images import LabelledImages, Split
from ambigp.experiments.protocols.images.forest_features import as_posteriors
from ambigp.experiments.protocols.images.methods import METHODS, Effort


@pytest.mark.slow
@pytest.mark.parametrize("method", ["default, no edges", "GPstruct, paper", "random forest"])
def test_a_class_that_training_lacks_shifts_no_other(method):
    labels = np.tile(np.repeat([0, 2], 8), (6, 16, 1))
    images = np.random.default_rng(0).normal(0.2 + labels / 4, 0.02)[..., None]
    effort = Effort("built-in", ("potts",), learners=2, pixels=200, steps=1, small=True, seed=0)
    found = np.mean(METHODS[method](LabelledImages(images, labels), effort)(images[0]), axis=0)
    np.testing.assert_array_equal(found.argmax(axis=-1), labels[0])
    assert 0 < found[..., 1].max() < 0.001


def test_a_forests_posteriors_do_not_leak_the_training_labels():
    rng = np.random.default_rng(0)
    noise = LabelledImages(rng.uniform(size=(6, 16, 16)), rng.integers(2, size=(6, 16, 16)))
    train, same_again = as_posteriors(Split(noise, noise), seed=0)
    assert np.mean(train.images.argmax(axis=-1) == noise.labels) == pytest.approx(0.5, abs=0.05)
    assert np.mean(same_again.images.argmax(axis=-1) == noise.labels) > 0.9
