import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import ambigp as ag
from ambigp.estimators.segment.featuriser import Featuriser, Source
from ambigp.inference.predict import smoothed
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.smoothing import Smoothing

RNG = np.random.default_rng(0)
LABELS = (gaussian_filter(RNG.normal(size=(4, 10, 20, 24)), (0, 4, 2, 2)) > 0).astype(int)
VOLUMES = 0.4 + 0.2 * LABELS + 0.2 * RNG.normal(size=LABELS.shape)


def segmenter(**changes):
    return ag.Segmenter(num_learners=3, pixels=1500, inducing=16, random_state=0, **changes)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("features", ["given", "built-in"])
def test_neighbouring_slices_help(features, tmp_path):
    deep = segmenter(features=features).fit(VOLUMES[:2], LABELS[:2])
    flat = segmenter(features=features).fit(*(x[:2].reshape(-1, 20, 24) for x in (VOLUMES, LABELS)))
    found, by_slice = deep.predict_proba(VOLUMES[2:]), flat.predict_proba(VOLUMES[2:, ..., None])
    assert found.shape == by_slice.shape == (*LABELS[2:].shape, 2)
    assert_array_equal(by_slice[0], flat.predict_proba(VOLUMES[2]))
    errors = [np.mean(p.argmax(axis=-1) != LABELS[2:]) for p in (found, by_slice)]
    assert errors[0] < 0.85 * errors[1]

    ag.save(deep, tmp_path / "model")
    assert_array_equal(ag.load(tmp_path / "model").predict_proba(VOLUMES[2:]), found)
    with pytest.raises(ValueError, match="image 0 is a flat image, but this model was trained on"):
        deep.predict([VOLUMES[0, 0]])


def test_flat_images_and_stacks_do_not_mix():
    with pytest.raises(ValueError, match="some images are flat and some are stacks"):
        segmenter().fit([VOLUMES[0], VOLUMES[1, 0]], [LABELS[0], LABELS[1, 0]])


def test_chosen_pixels_have_the_features_of_the_whole():
    source = Source(VOLUMES[0, ..., None].astype("f4"))
    features, pixels = Featuriser.fitted([source], True), np.array([4700, 3, 3, 999])
    assert_array_equal(features.at(source, pixels), features(source).reshape(4800, -1)[pixels])


@pytest.mark.optimised
def test_tiles_give_nearly_the_marginals_of_the_whole(monkeypatch):
    volume = np.tile(VOLUMES[0], (1, 2, 2))[..., None]
    f, graph = (5 * (volume - 0.5) * [0, 1]).reshape(-1, 2), Graph(volume.shape[:-1])
    field = Smoothing(1.0, 1.0, 1.0, 0.0, 1.0)
    whole = smoothed.smoothed(field, field.graph(volume, graph), f).probabilities
    monkeypatch.setattr(smoothed, "_TILE", 30)
    tiled = smoothed.smoothed(field, field.graph(volume, graph), f).probabilities
    assert_allclose(tiled, whole, atol=0.01)
    assert (tiled != whole).any()
