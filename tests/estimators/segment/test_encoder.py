"""A pretrained encoder's patches as features of pixels."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.distance import pdist
from skimage import data

import ambigp as ag
from ambigp.cli import main
from ambigp.estimators.segment.features.patches import Projection


def test_the_components_are_the_leading_96_with_a_root_mean_square_of_three():
    patches = np.random.default_rng(0).normal(0, np.linspace(0.1, 3, 120), (2, 10, 12, 120))
    components = Projection.fitted(list(patches.astype("f4")))(patches[0], slice(None), 10, 12)
    rows = patches.reshape(-1, 120)
    left, singular_values, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    scores = (left * singular_values)[:, :96]
    expected = 3 * scores[:120] / scores.std()
    assert_allclose(pdist(components.reshape(120, 96)), pdist(expected), rtol=1e-4)


def test_a_single_patch_gives_axes_of_unit_length():
    patch = np.linspace(0, 1, 120, dtype="f4").reshape(1, 1, 120)
    assert_allclose(np.linalg.norm(Projection.fitted([patch]).axes, axis=0), np.ones(96), rtol=1e-5)


@pytest.mark.pretrained
def test_the_command_takes_an_encoder_and_its_model_takes_raw_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train").mkdir()
    rows, columns = np.mgrid[:64, :64]
    masks = [rows < 32, rows > 32, columns < 32, columns > 32, rows < columns]
    brick, grass = (each().reshape(8, 64, 512)[..., :64] for each in (data.brick, data.grass))
    images = [np.where(mask, brick[i], grass[i]) for i, mask in enumerate(masks)]
    for i in range(4):
        Image.fromarray(images[i]).save(f"train/{i}.png")
        Image.fromarray(masks[i]).save(f"train/{i}_mask.png")
    Image.fromarray(images[4]).save("new.png")
    fit = "fit train train -o m --learners 3 --pixels 500 --inducing 24"
    for command in f"{fit} --encoder facebook/dinov2-small", "predict m new.png -o out":
        with pytest.raises(SystemExit) as stop:
            main(["segment", *command.split()])
        assert stop.value.code == 0
    found, segmenter = np.load("out/new_probabilities.npy"), ag.load("m")
    assert np.mean(found.argmax(axis=-1) == masks[4]) > 0.9
    assert_allclose(segmenter.predict_proba(images[4:])[0], found, atol=1e-4)
    assert segmenter.encoder_.revision_ == ag.ImageEncoder().fit().revision_
    assert segmenter.feature_maps(images[4:])[0].shape == (64, 64, 55 + 96)
