import numpy as np
import pytest

from ambigp.experiments.data.images import Labelled
from ambigp.experiments.protocols.images.methods import METHODS, Effort


@pytest.mark.slow
@pytest.mark.parametrize("method", ["default, no edges", "GPstruct, paper", "random forest"])
def test_a_class_that_training_lacks_shifts_no_other(method):
    labels = np.tile(np.repeat([0, 2], 8), (6, 16, 1))
    images = np.random.default_rng(0).normal(0.2 + labels / 4, 0.02)[..., None]
    effort = Effort("built-in", ("potts",), learners=2, pixels=200, steps=1, small=True, seed=0)
    found = np.mean(METHODS[method](Labelled(images, labels), effort)(images[0]), axis=0)
    np.testing.assert_array_equal(found.argmax(axis=-1), labels[0])
    assert 0 < found[..., 1].max() < 0.001
