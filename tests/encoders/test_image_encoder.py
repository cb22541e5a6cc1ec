"""Images', patches' and pixels' features, against transformers and scikit-image used directly."""

import numpy as np
import pytest
from PIL import Image
from skimage.transform import resize

import ambigp as ag
from ambigp.encoders.pictures import as_rgb, interpolated

needs_extra = pytest.mark.pretrained
PHOTO = np.random.default_rng(0).integers(0, 256, (28, 112, 3), np.uint8)


@needs_extra
def test_the_default_model_gives_the_tokens_of_transformers(tmp_path):
    from transformers import AutoImageProcessor, AutoModel

    encoder = ag.ImageEncoder(size=56)
    inputs = AutoImageProcessor.from_pretrained(encoder.model)(
        PHOTO, do_resize=False, do_center_crop=False, return_tensors="pt"
    )
    tokens = (
        AutoModel.from_pretrained(encoder.model)(**inputs).last_hidden_state[0].detach().numpy()
    )
    np.testing.assert_allclose(encoder.patches(PHOTO), tokens[1:].reshape(2, 8, -1), atol=1e-3)

    Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    forms = [tmp_path / "photo.png", PHOTO[:, :30], Image.fromarray(PHOTO), PHOTO / 255]
    whole = encoder.transform(forms)
    np.testing.assert_allclose(whole[[0, 2, 3]], tokens[[0, 0, 0]], atol=1e-3)
    np.testing.assert_allclose(whole[1], encoder.transform(forms[1:2])[0], atol=1e-3)

    ag.save(encoder.fit(), tmp_path / "saved")
    loaded = ag.load(tmp_path / "saved")
    assert loaded.revision_ == encoder.revision_
    np.testing.assert_array_equal(loaded.pixels(PHOTO), encoder.pixels(PHOTO))


@needs_extra
@pytest.mark.parametrize("family", ["ResNet", "ViT", "CLIP"])
def test_other_families_of_models_serve_too(family, tmp_path):
    import transformers

    small = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    settings = {
        "ResNet": {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4},
        "ViT": small | {"patch_size": 32},
        "CLIP": {"text_config": small, "vision_config": small},
    }
    config = getattr(transformers, f"{family}Config")(**settings[family])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    encoder = ag.ImageEncoder(tmp_path, size=128)
    assert encoder.patches(PHOTO).shape == (2, 8, 8)
    assert encoder.transform([PHOTO]).shape == (1, 8)
    with pytest.raises(ValueError, match=r"not a model of text|no vocabulary"):
        ag.TextEncoder(tmp_path).transform(["cat"])


def test_pixels_are_bilinear_between_the_patches_centres():
    patches = np.random.default_rng(0).normal(size=(3, 5, 2)).astype(np.float32)
    expected = resize(patches, (20, 31), order=1, mode="edge")
    np.testing.assert_allclose(interpolated(patches, 20, 31), expected, atol=1e-5)


def test_eight_bits_keep_their_brightness_and_deeper_images_their_signal():
    dim = PHOTO // 4
    for form in (dim, dim.astype(int), dim.astype(float), dim / 255):
        np.testing.assert_allclose(as_rgb(form, "image"), dim / 255, atol=1e-6)
    with pytest.warns(UserWarning, match="stretched"):
        found = as_rgb(np.array([[100, 400], [700, 1100]], np.uint16), "image")
    np.testing.assert_allclose(found[..., 2], [[0, 0.3], [0.6, 1]], atol=1e-6)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"pass \[image\]"):
        ag.ImageEncoder().transform(PHOTO)
    with pytest.raises(FileNotFoundError, match="image 1: there is no file 'nowhere"):
        ag.ImageEncoder().transform([PHOTO, "nowhere.png"])
    with pytest.raises(ValueError, match="5 channels"):
        ag.ImageEncoder().patches(np.zeros((8, 8, 5)))
