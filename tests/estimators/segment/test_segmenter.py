import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import jaccard_score, log_loss, precision_recall_fscore_support
from toy_images import blobs

import ambigp as ag
from ambigp.diagnostics.metrics import Predictions
from ambigp.estimators.segment import featuriser
from ambigp.estimators.segment.edges import HeldOutRegion, choose_smoothing
from ambigp.estimators.segment.familiarity import Polarity
from ambigp.estimators.segment.inputs import training_data
from ambigp.inference.predict.smoothed import smoothed
from ambigp.models.crf.graph import Graph

IMAGES, LABELS = blobs(8)
NEW, TRUTH = blobs(12, seed=1)


def segmenter(**changes):
    settings = {"num_learners": 4, "pixels": 1000, "inducing": 12, "random_state": 0}
    return ag.Segmenter(**settings | changes)


@pytest.fixture(scope="module")
def fitted():
    return segmenter(features="given").fit(IMAGES, LABELS)


def test_without_edges_the_probabilities_are_those_of_bayes_rule():
    bag = segmenter(features="given", edges=False, num_learners=24)  # to average the bootstrap out
    found = bag.fit(IMAGES, LABELS).predict_proba(NEW)
    bayes = expit((NEW - 0.5) / 3 / 0.2**2 + np.log(LABELS.mean() / (1 - LABELS.mean())))
    assert np.abs(found[..., 1] - bayes).mean() < 0.03


def test_edges_beat_the_best_independent_rule_and_stay_calibrated(fitted):
    scores = Predictions(fitted.predict_proba(NEW), TRUTH).scores()
    assert 1 - scores["accuracy"] < np.mean((NEW > 0.5) != TRUTH) / 3
    assert scores["calibration_error"] < 0.03
    assert fitted.score(NEW, TRUTH) == pytest.approx(scores["accuracy"])


@pytest.mark.slow
@pytest.mark.optimised
def test_a_known_temperature_is_undone_and_useless_edges_are_left_out():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(200, 200, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)
    truth, graph = softmax(logits, axis=-1), Graph(labels.shape).with_contrast(logits)
    part = HeldOutRegion(2.5 * logits.reshape(-1, 3).astype("f4"), labels.ravel(), graph)
    assert choose_smoothing([part], edges=False).own_weight == pytest.approx(0.4, abs=0.01)
    chosen = choose_smoothing([part], edges=True)
    found = smoothed(chosen, chosen.sharpened(graph), part.logits).probabilities
    assert np.abs(found - truth.reshape(-1, 3)).mean() < 0.01

    noise = np.array([[0.8, 0.1, 0.1], [0.3, 0.7, 0.0], [0.1, 0.1, 0.8]])
    votes = (rng.random((labels.size, 1)) > noise.cumsum(axis=1)[labels.ravel()]).sum(axis=1)
    through_noise = choose_smoothing([part._replace(labels=votes)], noise, edges=False)
    assert through_noise.own_weight == pytest.approx(0.4, abs=0.02)


def test_labels_that_can_only_be_memorised_give_no_confidence():
    rng = np.random.default_rng(0)
    maps = rng.normal(size=(32, 1, 1, 6)) + 0.01 * rng.normal(size=(32, 8, 8, 6))
    labels = np.broadcast_to(np.arange(12)[:, None, None] % 2, (12, 8, 8))
    found = segmenter(num_learners=12, inducing=12).fit(maps[:12], labels).predict_proba(maps[12:])
    assert np.abs(found - 0.5).mean() < 0.15


@pytest.mark.slow
def test_scribbles_on_one_image_label_the_rest():
    (image,), (truth,) = blobs(1, (48, 64), classes=3, noise=0.05, seed=2)
    scribbles = np.full_like(truth, -1)
    scribbles[6::12] = truth[6::12]
    found = segmenter(num_learners=6, inducing=24).fit([image], [scribbles]).predict_proba([image])
    assert np.mean(found[0].argmax(axis=-1) == truth) > 0.85
    assert_allclose(found.sum(axis=-1), 1, atol=1e-5)


def test_any_sizes_and_label_values(fitted):
    images = [image[: 24 - i, i:] for i, image in enumerate(IMAGES)]
    labels = [np.array([7, 200])[own[: 24 - i, i:]] for i, own in enumerate(LABELS)]
    labels[0][:5], labels[1][:] = 255, -1
    found = clone(fitted).fit(images, labels, unlabelled=255)
    assert found.classes_.tolist() == [7, 200]
    predicted = found.predict([NEW[0], NEW[1, :1], NEW[2, :1, :1]])
    assert [each.shape for each in predicted] == [(24, 32), (1, 32), (1, 1)]
    assert np.mean(predicted[0] == np.array([7, 200])[TRUTH[0]]) > 0.9


@pytest.mark.slow
def test_a_seed_fixes_the_result_and_a_small_file_keeps_it(fitted, tmp_path):
    expected = fitted.predict_proba(NEW)
    assert_array_equal(clone(fitted).fit(IMAGES, LABELS).predict_proba(NEW), expected)
    ag.save(fitted, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 50_000
    np.save(tmp_path / "new.npy", NEW)
    script = (
        "import sys, numpy as np, ambigp as ag;"
        "np.save('found.npy', ag.load('model').predict_proba(np.load('new.npy')));"
        "assert not {'arviz', 'matplotlib', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "found.npy"), expected, atol=1e-6)


@pytest.mark.slow
def test_the_papers_recipe_samples_a_table_that_favours_equal_neighbours():
    paper = segmenter(recipe="paper", num_learners=2, features="given").fit(IMAGES, LABELS)
    (table, *_) = paper.learners_[0].draws[0].tables
    assert paper.converged_
    assert paper.smoothing_ is None
    assert np.trace(table) > np.trace(table[::-1])
    assert paper.score(NEW, TRUTH) > np.mean((NEW > 0.5) == TRUTH)


@pytest.mark.parametrize(
    ("changes", "labels", "message"),
    [
        ({"recipe": "best"}, LABELS, "recipe must be one of default, paper"),
        ({"features": "deep"}, LABELS, "features must be one of"),
        ({"num_learners": 0}, LABELS, "num_learners must be a whole number from 1"),
        ({"method": "gibbs"}, LABELS, "method must be one of"),
        ({}, 0 * LABELS, "2 to 64 classes, not 1"),
        ({}, LABELS[:, 1:], "label map 0 has shape"),
    ],
)
def test_bad_input_is_explained(changes, labels, message):
    with pytest.raises(ValueError, match=message):
        segmenter(**changes).fit(IMAGES, labels)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (IMAGES.reshape(-1, 1), LABELS.ravel()),
        (IMAGES.ravel(), LABELS.ravel().tolist()),
        (IMAGES.reshape(-1, 1), LABELS.reshape(-1, 1)),
        (IMAGES.reshape(8, -1), LABELS.reshape(8, -1)),
        (IMAGES.reshape(8, -1, 1), LABELS.reshape(8, -1)),
    ],
)
def test_flattened_pixels_get_advice_that_works(images, labels, fitted):
    advice = r"reshape images to \[images, height, width, channels\] and labels to \[images, height"
    for call in segmenter().fit, fitted.score:
        with pytest.raises(ValueError, match=advice):
            call(images, labels)
    data = training_data(images.reshape(8, 24, 32, 1), np.reshape(labels, (8, 24, 32)), None)
    assert_array_equal(data.labels, LABELS)


def test_a_lone_image_and_new_flattened_pixels_get_advice_that_works(fitted):
    with pytest.raises(ValueError, match=r"pass \[image\] and \[labels\]"):
        segmenter().fit(IMAGES[0], LABELS[0])
    assert_array_equal(training_data([IMAGES[0]], [LABELS[0]], None).labels, LABELS[:1])
    with pytest.raises(ValueError, match=r"reshape it to \[images, height, width, channels\]"):
        fitted.predict(NEW.reshape(-1, 1))


def test_prediction_needs_a_fit_and_the_same_channels(fitted):
    with pytest.raises(NotFittedError):
        segmenter().predict(NEW)
    with pytest.raises(ValueError, match="image 0 has 5 channels where 1 are expected"):
        fitted.predict(np.zeros((1, 4, 4, 5)))


def test_an_image_on_another_scale_gets_a_warning(fitted):
    with pytest.warns(UserWarning, match="another scale"):
        fitted.predict(255 * NEW[:1])


def test_unlabelled_pixels_are_not_scored():
    masks = np.where(np.arange(LABELS.shape[-1]) % 2, LABELS, 255)
    found = segmenter(features="given").fit(IMAGES, masks, unlabelled=255)
    assert found.score(IMAGES, masks) == pytest.approx(found.score(IMAGES, LABELS), abs=0.02)


@pytest.mark.slow
def test_the_kernel_shortens_for_classes_that_alternate():
    images = np.random.default_rng(0).uniform(size=IMAGES.shape)
    stripes = (images * 7).astype(int) % 2
    tuned, fixed = (
        segmenter(features="given", edges=False, kernel=kernel).fit(images, stripes)
        for kernel in (None, ag.kernels.RBF(5.0, 1.2))
    )
    assert tuned.score(images, stripes) > fixed.score(images, stripes) + 0.15


@pytest.mark.slow
def test_a_learner_is_a_gpstruct_fit_with_the_edges(tmp_path):
    single = segmenter(num_learners=1, features="given", method="variational").fit(IMAGES, LABELS)
    (fit,), maps = single.fits_, single.feature_maps(NEW)
    assert type(fit.model) is ag.GPStruct
    assert fit.model.pairwise == "contrast"
    assert_allclose(fit.predict_proba(maps), single.predict_proba(NEW), atol=2e-3)
    assert_allclose(ag.to_arviz(fit).posterior["pairwise"], single.smoothing_.strength)
    assert np.isfinite(ag.diagnose(fit, num_draws=200).statistics["pareto_k"])

    plain = fit.model.replace(pairwise="none", smoothing=None)
    fits = {"edges": fit, "none": ag.fit(plain, **fit.kwargs, method=fit.method)}
    with pytest.warns(UserWarning, match="likelihood"):
        losses = ag.compare(fits, maps, y=TRUTH)["log_loss"]
    assert losses["edges"] < losses["none"] / 2

    ag.save(fit, tmp_path / "fit")
    assert_array_equal(ag.load(tmp_path / "fit").predict_proba(maps), fit.predict_proba(maps))
    ag.save(single, tmp_path / "segmenter")
    with pytest.raises(AttributeError, match="hold training pixels"):
        _ = ag.load(tmp_path / "segmenter").fits_


def test_known_labels_hold_in_a_learners_prediction(fitted):
    given = np.where(np.arange(32) < 8, 1 - TRUTH[:1], -1)
    found = fitted.fits_[0].predict_proba(fitted.feature_maps(NEW[:1]), given=given)
    assert_allclose(found[..., :8, 1], given[..., :8], atol=1e-6)


def test_class_scores_are_scikit_learns(fitted):
    labels = np.where(np.arange(32) % 3, TRUTH, -1)
    pair = labels[labels >= 0], fitted.predict(NEW)[labels >= 0]
    expected = [
        jaccard_score(*pair, average=None),
        *precision_recall_fscore_support(*pair, average=None),
    ]
    found = fitted.class_scores(NEW, labels)[["iou", "precision", "recall", "dice", "pixels"]]
    assert_allclose(found.T, expected)


@pytest.mark.slow
def test_scribbles_on_a_canvas_of_zeros_get_advice_that_works():
    scribbles = np.zeros_like(LABELS)
    scribbles[:, 12] = LABELS[:, 12] + 1
    with pytest.warns(UserWarning, match="96% of the pixels are 0.* pass unlabelled=0"):
        segmenter(features="given").fit(IMAGES, scribbles)
    with pytest.warns(UserWarning, match="draw on the background too"):
        segmenter(features="given").fit(IMAGES, scribbles // 2)
    found = segmenter(features="given").fit(IMAGES, scribbles, unlabelled=0)
    assert found.score(NEW, TRUTH + 1) > 0.85


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_full_masks_of_a_thin_class_get_no_advice():
    lines = np.zeros_like(LABELS)
    lines[:, 12] = 1
    images = lines + np.random.default_rng(0).normal(0, 0.2, lines.shape)
    assert segmenter(features="given").fit(images, lines).held_out_.by_class()["iou"].min() > 0.7


def test_the_probabilities_scores_are_scikit_learns(fitted):
    p, y = fitted.predict_proba(NEW).reshape(-1, 2), TRUTH.ravel()
    scores, top = fitted.evaluate(NEW, TRUTH), p.max(axis=1)
    assert scores.log_loss == pytest.approx(log_loss(y, p), rel=1e-4)
    assert scores.by_class()["confidence"][1] == pytest.approx(top[p[:, 1] > 0.5].mean(), rel=1e-4)
    bins = pd.Series(top - (p.argmax(axis=1) == y)).groupby(np.minimum(top * 15 // 1, 14))
    assert scores.calibration_error == pytest.approx(bins.sum().abs().sum() / len(y), rel=1e-3)
    assert fitted.held_out_images_
    assert fitted.held_out_.accuracy == pytest.approx(scores.accuracy, abs=0.02)


def test_a_few_images_are_held_out_whole():
    """One feature names the image, and the other means something else in each image."""
    rng = np.random.default_rng(0)
    signs = np.array([1, -1, 1, -1])[:, None, None]
    names = np.broadcast_to(rng.normal(size=(4, 1, 1, 8)), (4, 24, 32, 8))
    maps = np.concatenate([(signs * (LABELS[:4] - 0.5))[..., None], names], axis=-1)
    few = segmenter(edges=False).fit(maps, LABELS[:4])
    assert few.held_out_images_
    assert few.held_out_.accuracy < 0.7
    assert few.predict_proba(maps).max() < 0.8
    assert few.score(maps, LABELS[:4]) > 0.9


def test_classes_that_each_have_their_own_image_are_held_out_by_tiles():
    apart = np.where(LABELS[:2] == np.arange(2)[:, None, None], LABELS[:2], -1)
    tiled = segmenter(features="given").fit(IMAGES[:2], apart)
    assert not tiled.held_out_images_
    assert tiled.score(NEW, TRUTH) > 0.8


def test_two_labelled_pixels_are_enough():
    labels = np.full((1, 24, 32), -1)
    labels[0, 0, :2] = 0, 1
    tiny = ag.Segmenter(features="given").fit([np.arange(768).reshape(24, 32) % 2], labels)
    assert tiny.held_out_ is None
    assert tiny.predict([[[0, 1]]]).tolist() == [[[0, 1]]]


@pytest.mark.slow
def test_a_refit_computes_no_features_and_learns_the_new_strokes(monkeypatch):
    images, truth = blobs(2, (48, 64), classes=3, noise=0.05, seed=2)
    strokes = np.where(np.arange(48)[:, None] % 6 == 0, truth, -1)
    loop = ag.Segmenter(inducing=24, warm_start=True, random_state=0)
    mistaken = np.array([0, 2, 1, -1])[strokes]
    assert loop.fit(images, mistaken).score(images, truth) < 0.7
    with monkeypatch.context() as patch:
        patch.delattr(featuriser, "feature_strips")
        assert loop.fit(images, strokes).score(images, truth) > 0.99
    assert len(loop.learners_) == 1
    assert loop.smoothing_ == clone(loop).fit(images, strokes).smoothing_  # nothing stale was kept

    images[1] = images[1, ::-1]
    cold = clone(loop).fit(images, strokes)
    assert_array_equal(loop.fit(images, strokes).predict_proba(NEW), cold.predict_proba(NEW))


@pytest.fixture(scope="module")
def on_faint_blobs():
    images, labels = blobs(4, (48, 64), noise=0.1)
    return segmenter(inducing=48).fit(0.3 + 0.4 * images, labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + np.random.default_rng(0).normal(0, 0.055, x.shape),
        lambda x: gaussian_filter(x, 0.8, axes=(1, 2)),
        lambda x: 0.9 * x,
    ],
    ids=["noise", "focus", "brightness"],
)
@pytest.mark.filterwarnings("error")
def test_other_conditions_cost_little(on_faint_blobs, change):
    images, labels = blobs(6, (48, 64), noise=0.1, seed=1)
    assert on_faint_blobs.score(change(0.3 + 0.4 * images), labels) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("label", [0, 1])
def test_an_empty_field_and_a_full_one_are_judged_by_their_level(label):
    _, labels = blobs(4, (64, 64))
    rng = np.random.default_rng(0)
    model = segmenter(inducing=64).fit(rng.normal(0.3 + 0.2 * labels, 0.08), labels)
    field = np.full((2, 64, 64), label)
    assert model.score(rng.normal(0.3 + 0.2 * field, 0.08), field) > 0.9


@pytest.mark.slow
def test_an_image_of_another_kind_is_named(on_faint_blobs, tmp_path):
    images = 0.3 + 0.4 * blobs(3, (48, 64), noise=0.1, seed=1)[0]
    images[1] = np.arange(64) // 2 % 2
    ag.save(on_faint_blobs, tmp_path / "model")
    with pytest.warns(UserWarning, match=r"unlike the training.*'image 1' \(1 of 3"):
        ag.load(tmp_path / "model").predict(images)


def dark_lines(count, seed):
    """Noisy images of thin dark lines on a light ground, as of membranes, and the lines' masks."""
    rng = np.random.default_rng(seed)
    lines = np.abs(gaussian_filter(rng.normal(size=(count, 96, 96)), 4, axes=(1, 2))) < 0.02
    return rng.normal(0.55 - 0.2 * lines, 0.1), lines


def test_an_image_with_inverted_contrast_is_named(tmp_path):
    model = segmenter(num_learners=1, edges=False).fit(*dark_lines(4, seed=0))
    ag.save(model, tmp_path / "model")
    images, _ = dark_lines(4, seed=1)
    images[1] = 1 - images[1]
    images[2] = 0.9 * images[2]
    images[3] = np.random.default_rng(0).normal(0.55, 0.1, (96, 96))  # an empty field
    with pytest.warns(UserWarning, match=r"unlike the training.*: 'image 1' \(1 of 4.* inverted"):
        ag.load(tmp_path / "model").predict(images)


def test_no_image_is_called_inverted_after_training_on_both_kinds():
    images = dark_lines(8, seed=0)[0][..., None].astype("f4")
    images[::2] = 1 - images[::2]
    sources = [featuriser.ImageSource(image) for image in images]
    of_both, of_dark_lines = Polarity.of(sources[:4]), Polarity.of(sources[1:4:2])
    assert [of_both.is_inverted(source) for source in sources[4:]] == [False] * 4
    assert [of_dark_lines.is_inverted(source) for source in sources[4:]] == [True, False] * 2
    with_a_scrap = Polarity.of([*sources[1:4:2], featuriser.ImageSource(images[1, :20, :20])])
    assert with_a_scrap.is_inverted(sources[4])


@pytest.mark.slow
@pytest.mark.parametrize("features", ["built-in", "given"])
@pytest.mark.filterwarnings("error:unlike the training")
def test_a_fill_value_changes_nothing_where_there_are_data(features):
    (images, labels), (new, truth) = blobs(5, noise=0.02), blobs(4, noise=0.02, seed=1)
    images[:, :4, :4] = images[4] = new[:, :, :20] = -9999
    gapped = segmenter(features=features).fit(images, labels)
    assert gapped.score(*blobs(4, noise=0.02)) > 0.98
    predicted = gapped.predict(new)
    assert (predicted[:, :, :20] == -1).all()
    assert np.mean((predicted == truth)[:, :, 20:]) == pytest.approx(gapped.score(new, truth))
    assert gapped.score(new, truth) > 0.97
    masked = np.ma.masked_equal(new.clip(-1), -1)
    assert_array_equal(gapped.predict(masked), predicted)
    with pytest.raises(ValueError, match="must hold 2"):
        gapped.fit(images[4:], labels[4:])


@pytest.mark.slow
def test_an_object_that_saturates_the_sensor_is_data():
    images = np.where(LABELS, 65535, np.random.default_rng(0).poisson(100, LABELS.shape))
    assert segmenter().fit(images.astype("u2"), LABELS).score(images.astype("u2"), LABELS) > 0.99
