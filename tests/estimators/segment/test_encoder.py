"""A pretrained encoder's patches as features of pixels."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.distance import pdist
from skimage import data
from sklearn.decomposition import PCA

import ambigp as ag
from ambigp.cli import main
from ambigp.estimators.segment.features.patches import Projection


def test_the_components_are_scikit_learns():
    patches = np.random.default_rng(0).normal(0, np.linspace(0.1, 3, 120), (2, 10, 12, 120))
    found = Projection.fitted(list(patches.astype("f4")))(patches[0], slice(None), 10, 12)
    pca = PCA(found.shape[-1]).fit(patches.reshape(-1, 120))
    size = pca.transform(patches.reshape(-1, 120)).std()
    expected = 3 * pca.transform(patches[0].reshape(-1, 120)) / size
    assert_allclose(pdist(found.reshape(len(expected), -1)), pdist(expected), rtol=1e-4)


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
