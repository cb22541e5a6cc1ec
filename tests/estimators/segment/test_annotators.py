"""Simulated annotators, whose tables and whose true masks are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import binary_dilation
from toy_images import blobs

import ambigp as ag
from ambigp.estimators.segment.annotators import PixelSample, disagreement
from ambigp.estimators.segment.consensus import ExpectedReadings
from ambigp.models.crf.annotations import Annotations
from ambigp.models.crf.graph import Graph

IMAGES, LABELS = blobs(8, noise=0.1)
TABLES = {
    "careful": [[0.95, 0.05], [0.05, 0.95]],
    "eager": [[0.6, 0.4], [0.1, 0.9]],
    "spammer": [[0.5, 0.5], [0.5, 0.5]],
}


def drawn(labels, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {name: rng.random(own.shape) < np.array(table)[own, 1] for name, table in TABLES.items()}
        for own in labels
    ]


def segmenter(**changes):
    return ag.Segmenter(num_learners=3, pixels=3000, inducing=12, random_state=0, **changes)


@pytest.fixture(scope="module")
def fitted():
    return segmenter(features="given").fit(IMAGES, drawn(LABELS))


@pytest.mark.slow
def test_the_tables_are_recovered(fitted):
    assert_allclose(fitted.confusion_, list(TABLES.values()), atol=0.04)
    table = fitted.annotators_
    assert table["masks"].to_dict() == dict.fromkeys(TABLES, 8)
    assert_allclose(table["mean_recall"], [0.95, 0.75, 0.5], atol=0.03)
    assert table["contested_accuracy"].is_monotonic_decreasing
    assert type(fitted.fits_[0].model) is ag.GPStructAnnotators


@pytest.mark.slow
def test_most_annotators_intervals_hold_their_true_accuracy(fitted):
    table, masks = fitted.annotators_, drawn(LABELS)
    accuracy = [np.mean([image[name] for image in masks] == LABELS) for name in table.index]
    assert_allclose(table["accuracy"], accuracy, atol=0.035)
    assert ((table["lower"] <= accuracy) & (accuracy <= table["upper"])).sum() >= 2
    assert (table["upper"] - table["lower"]).between(0.03, 0.15).all()


def two_observers():
    """Squares with a faint rim, which one observer counts as object and the other does not."""
    rng, core = np.random.default_rng(0), np.zeros((8, 24, 32), bool)
    for image, (row, column) in zip(core, rng.integers(4, 10, (8, 2)), strict=True):
        image[row : row + 8, column : column + 12] = True
    wide = np.array([binary_dilation(image, iterations=2) for image in core])
    images = 0.3 + 0.15 * core + 0.15 * wide + rng.normal(0, 0.1, core.shape)
    return images, core, wide


@pytest.mark.slow
def test_what_one_of_two_observers_drew_is_in_doubt_and_their_table_follows_the_consensus():
    images, core, wide = two_observers()
    masks = [{"tight": a, "wide": b} for a, b in zip(core, wide, strict=True)]
    observers = segmenter(features="given").fit(images, masks)
    consensus = np.array(observers.consensus(images, masks))
    assert consensus[wide & ~core].max() < 0.9
    assert consensus[core, 1].mean() > 0.9
    assert consensus[~wide, 0].mean() > 0.97
    for name, drew in {"tight": core, "wide": wide}.items():
        is_right = np.where(drew, consensus[..., 1], consensus[..., 0])
        row = observers.annotators_.loc[name]
        assert row["accuracy"] == pytest.approx(is_right.mean(), abs=0.005)
        recall = consensus[drew, 1].sum() / consensus[..., 1].sum()
        assert row["recall_1"] == pytest.approx(recall, abs=0.005)


def test_faint_thin_lines_that_two_observers_both_drew_are_kept():
    _, core, wide = two_observers()
    pairs = [np.column_stack([a.ravel(), b.ravel()]) for a, b in zip(core, wide, strict=True)]
    both, no_gold = np.arange(2), np.full(core[0].size, -1)
    sample = PixelSample.of([Annotations(votes.astype(int), both, no_gold) for votes in pairs], 0)
    crowd = sample.fit_crowd(2, 2, ag.EM(), 0)

    lines = np.zeros((24, 32), int)
    lines[3::6, 2:30] = 1
    image = lines + np.random.default_rng(0).normal(size=lines.shape)
    graph = Graph(lines.shape).with_contrast(image[..., None])
    masks = Annotations(np.tile(lines.reshape(-1, 1), 2), both, no_gold)
    background = np.tile(np.float32([2, 0]), (lines.size, 1))
    truth = ExpectedReadings.of(crowd, masks, graph, background, edges=True).truth(crowd, masks)
    assert_array_equal(truth.argmax(axis=1), lines.ravel())


@pytest.mark.slow
def test_a_sampler_reaches_the_consensus():
    nuts = ag.MCMC("nuts", num_warmup=40, num_samples=40, num_chains=1)
    settings = {"num_learners": 1, "pixels": 200, "inducing": 4, "random_state": 0}
    with pytest.warns(ag.ConvergenceWarning):  # the chains are kept short
        sampled = ag.Segmenter(features="given", method=nuts, **settings).fit(IMAGES, drawn(LABELS))
    assert np.std([draw["skill"] for draw in sampled.panel_.crowd.sites], axis=0).min() > 0.05
    consensus = sampled.consensus(IMAGES[:2], drawn(LABELS[:2]))
    assert np.mean(np.argmax(consensus, axis=-1) != LABELS[:2]) < 0.05


@pytest.mark.slow
def test_a_trusted_mask_and_an_annotator_who_drew_nothing():
    labels = [*drawn(LABELS)[:6], LABELS[6], {"absent": np.full_like(LABELS[7], -1)}]
    table = segmenter(features="given").fit(IMAGES, labels).annotators_
    assert_allclose(table["mean_recall"][:3], [0.95, 0.75, 0.5], atol=0.04)
    assert np.isnan(table.loc["absent", "accuracy"])


@pytest.mark.slow
def test_the_consensus_beats_the_majority_the_best_annotator_and_the_image(fitted):
    images, labels = blobs(6, noise=0.1, seed=1)
    masks = drawn(labels, seed=1)
    error = np.mean(np.argmax(fitted.consensus(images, masks), axis=-1) != labels)
    assert error < 0.05 / 2
    assert error < np.mean(fitted.predict(images) != labels)


@pytest.mark.slow
def test_the_share_is_how_often_annotators_give_a_class(fitted):
    images, labels = blobs(6, noise=0.1, seed=1)
    expected = np.mean(list(TABLES.values()), axis=0)[labels]
    assert np.abs(fitted.predict_proba(images, target="share") - expected).mean() < 0.03
    assert np.mean(fitted.predict_proba(images).max(axis=-1)) > 0.9


@pytest.mark.slow
def test_the_consensus_gives_no_class_where_an_image_holds_no_data(fitted):
    gapped = np.where(np.arange(IMAGES.shape[-1]) < 4, -9999, IMAGES[:1])
    (merged,) = fitted.consensus(gapped, [{"stranger": LABELS[0]}])
    assert (merged[:, :4] == 0.5).all()
    assert np.mean((merged.argmax(axis=-1) == LABELS[0])[:, 4:]) > 0.9


@pytest.mark.slow
def test_skipped_parts_strangers_and_trusted_masks(fitted):
    half = np.where(np.arange(32) < 16, LABELS[0], -1)
    labels = [{"stranger": half}, 1 - LABELS[1], {}]
    partly, trusted, nobody = fitted.consensus(IMAGES[:3], labels)
    predicted = fitted.predict_proba(IMAGES[:3])
    assert_allclose(partly[:, 16:], predicted[0, :, 16:], atol=1e-6)
    assert np.mean(partly[:, :16].argmax(axis=-1) == LABELS[0, :, :16]) > 0.97
    assert_allclose(trusted[..., 1], 1 - LABELS[1], atol=1e-6)
    assert_allclose(nobody, predicted[2], atol=1e-6)


@pytest.mark.slow
def test_an_anonymous_minority_that_draws_too_wide_does_not_swell_the_consensus():
    rng, truth = np.random.default_rng(0), np.zeros((8, 24, 32), int)
    truth[:, 9:15, 12:20] = 1
    images = 0.3 + 0.3 * truth + rng.normal(0, 0.1, truth.shape)
    wide = binary_dilation(truth[0], iterations=2)
    masks = [{"crowd": rng.permutation([own, own, own, wide, wide])} for own in truth]
    found = segmenter(features="given").fit(images, masks)
    assert found.annotators_["masks"].tolist() == [40]
    assert np.mean(np.argmax(found.consensus(images, masks), axis=-1) != truth) < 0.01


@pytest.mark.slow
def test_a_saved_model_keeps_its_annotators(fitted, tmp_path):
    ag.save(fitted, tmp_path / "model")
    loaded, data = ag.load(tmp_path / "model"), (IMAGES[:1], drawn(LABELS[:1]))
    assert loaded.annotators_.equals(fitted.annotators_)
    assert_array_equal(loaded.consensus(*data), fitted.consensus(*data))


def test_disagreement_is_the_share_of_pairs_that_differ():
    masks = np.array([[0, 0, 0, 1, -1], [0, 1, 1, -1, -1], [0, 1, 2, -1, -1]])
    assert_allclose(disagreement(masks, 3), [0, 2 / 3, 1, 0, 0])


@pytest.mark.slow
def test_mistakes_are_explained(fitted):
    with pytest.raises(ValueError, match=r"label map 0 by 'a' has shape \(23, 32\)"):
        segmenter().fit(IMAGES[:1], [{"a": LABELS[0, 1:]}])
    with pytest.raises(ValueError, match="a dict of masks for each image"):
        segmenter().fit(IMAGES, {"a": LABELS, "b": LABELS})
    with pytest.raises(ValueError, match="need the default recipe"):
        segmenter(recipe="paper").fit(IMAGES, drawn(LABELS))
    with pytest.raises(ValueError, match=r"not among \[0, 1\]"):
        fitted.consensus(IMAGES[:1], [{"a": 2 * LABELS[0]}])
    with pytest.raises(ValueError, match="target must be"):
        fitted.predict_proba(IMAGES, target="label")
