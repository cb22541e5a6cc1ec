import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import ambigp as ag
from ambigp.estimators.segment.features.shape import across_slices
from ambigp.estimators.segment.featuriser import Featuriser, ImageSource
from ambigp.inference.predict import smoothed
from ambigp.inference.predict.beliefs import graph_marginals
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
    source = ImageSource(VOLUMES[0, ..., None].astype("f4"))
    features, pixels = Featuriser.fitted([source], True), np.array([4700, 3, 3, 999])
    assert_array_equal(features.at(source, pixels), features(source).reshape(4800, -1)[pixels])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "strength"), [((4, 7, 6), 1.0), ((9, 2, 4), 5.0), ((3, 4, 5), 7.0)]
)
def test_a_volumes_marginals_are_those_of_its_list_of_edges(shape, strength):
    rng = np.random.default_rng(0)
    graph = Graph(shape).with_contrast(rng.normal(size=(*shape, 1)))
    f = 3 * rng.normal(size=(graph.size, 3)).astype("f4")
    expected = graph_marginals(graph, f[None], strength * np.eye(3)[None]).probabilities
    log_q, converged = smoothed.log_marginals(Smoothing(strength), graph, f)
    assert converged
    assert_allclose(np.exp(log_q), expected, atol=0.01)


def test_features_reach_as_far_across_slices_as_their_spacing_says():
    depth = np.arange(61, dtype="f4")[:, None, None, None]
    fine = np.broadcast_to(0.5 + 0.3 * np.sin(depth / 8), (61, 4, 4, 1))
    thin, thick = across_slices(fine, 16, (0, 1), 0.5), across_slices(fine[::2], 8, (0, 1), 1.0)
    assert_allclose(thin, thick, atol=0.01)
    assert np.abs(across_slices(fine, 16, (0, 1)) - thick).max() > 0.05


@pytest.mark.slow
def test_a_header_and_the_setting_give_the_same_spacing(tmp_path):
    header = {"axes": "ZYX", "spacing": 2.0, "unit": "um"}
    volume = VOLUMES[0].astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, resolution=(2, 2), metadata=header)
    tifffile.imwrite(tmp_path / "a_mask.tif", LABELS[0].astype("u1"))
    from_file = segmenter(edges=False).fit(tmp_path, tmp_path)
    expected = segmenter(edges=False, spacing=4).fit([volume], LABELS[:1]).predict_proba([volume])
    assert_array_equal(from_file.predict_proba([volume]), expected)
    assert_array_equal(from_file.predict_proba([tmp_path / "a.tif"]), expected)
    (thick,), (thin,) = (from_file.set_params(spacing=s).feature_maps([volume]) for s in (4, 1))
    assert np.abs(thin - thick).max() > 0.5  # standard deviations
    deep, down, _ = from_file.smoothing_.graph(volume[..., None], Graph(volume.shape)).strengths
    assert (deep.max(), down.max()) == (0.25, 1.0)


@pytest.mark.slow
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
