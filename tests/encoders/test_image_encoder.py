"""Images', patches' and pixels' features, against transformers and scikit-image used directly."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from skimage.transform import resize

import ambigp as ag
from ambigp.encoders.pictures import as_rgb, as_stored, in_range, interpolated, range_of

needs_extra = pytest.mark.pretrained
CASES = Path(__file__).parents[1] / "data" / "encoders"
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
    with pytest.warns(UserWarning, match="has no image processor"):
        assert encoder.patches(PHOTO).shape == (2, 8, 8)
    assert encoder.transform([PHOTO]).shape == (1, 512 if family == "CLIP" else 8)
    with pytest.raises(ValueError, match=r"not a model of text|no vocabulary"):
        ag.TextEncoder(tmp_path).transform(["cat"])


def tiny_model(family, folder):
    """Save a random model of 64 by 64 pixels with its processor, and give its makers' features."""
    import transformers as hf

    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    tower |= {"num_hidden_layers": 1}
    vision = tower | {"image_size": 64, "patch_size": 16}
    square = {"size": {"height": 64, "width": 64}}
    cropped = {"size": {"shortest_edge": 64}, "crop_size": 64}
    paired = {"text_config": tower, "vision_config": vision}
    convolutional = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
    config, processor = {
        "CLIP": (hf.CLIPConfig(**paired), hf.CLIPImageProcessor(**cropped)),
        "SigLIP": (hf.SiglipConfig(**paired), hf.SiglipImageProcessor(**square)),
        "ViT": (hf.ViTConfig(**vision), hf.ViTImageProcessor(**square)),
        "MAE": (hf.ViTMAEConfig(**vision), hf.ViTImageProcessor(**square)),
        "ConvNeXt": (
            hf.ConvNextConfig(**convolutional),
            hf.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=1.0),
        ),
    }[family]
    model = hf.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    if family == "CLIP":  # as CLIPProcessor saves it
        nested = f'{{"image_processor": {processor.to_json_string()}}}'
        (folder / "processor_config.json").write_text(nested)
    else:
        processor.save_pretrained(folder)
    model.config.mask_ratio = 0.0

    def features(image):
        inputs = processor(image, return_tensors="pt")
        outputs = getattr(model, "get_image_features", model)(**inputs)
        is_class_token = family in ("ViT", "MAE")
        pooled = outputs.last_hidden_state[:, 0] if is_class_token else outputs.pooler_output
        return pooled.detach().numpy()

    return features


@needs_extra
@pytest.mark.parametrize("family", ["CLIP", "SigLIP", "ViT", "MAE", "ConvNeXt"])
def test_an_image_gets_its_makers_features(family, tmp_path):
    makers, encoder = tiny_model(family, tmp_path), ag.ImageEncoder(tmp_path)
    image = np.array(Image.fromarray(PHOTO).resize((64, 64)))
    np.testing.assert_allclose(encoder.transform([image]), makers(image), atol=1e-4)
    np.testing.assert_array_equal(encoder.patches(image), encoder.patches(image))


@needs_extra
def test_a_model_whose_makers_stretch_images_gets_them_stretched(tmp_path):
    makers = tiny_model("SigLIP", tmp_path)
    image = PHOTO // 2 + 64
    expected = makers(image.astype(np.float32))  # or the resized colours are rounded to 8 bits
    np.testing.assert_allclose(ag.ImageEncoder(tmp_path).transform([image]), expected, atol=1e-4)


@needs_extra
@pytest.mark.parametrize(
    ("name", "side", "grid"),
    [("timm/resnet18.a1_in1k", 224, (10, 10)), ("vit_tiny_patch16_224", 224, (14, 14))],
)
def test_a_timm_model_gets_timms_features(name, side, grid, tmp_path):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    if "/" in name:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    else:  # a random one, of a fixed size, that pools by the mean and has colours of its own
        model = timm.create_model(name, **(changes := {"global_pool": "avg", "depth": 1}))
        save_for_hf(model, name := tmp_path, model_args=changes, safe_serialization=True)
        model.reset_classifier(0)
    image = Image.fromarray(PHOTO).resize((side, side))
    settings = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    with torch.inference_mode():
        expected = model.eval()(timm.data.create_transform(**settings)(image)[None])
    encoder = ag.ImageEncoder(name)
    np.testing.assert_allclose(encoder.transform([image]), expected, atol=1e-4)
    assert encoder.patches(image).shape[:2] == grid


@needs_extra
def test_deep_images_share_the_range_that_fit_learns(tmp_path):
    tiny_model("ViT", tmp_path)
    files = pd.Series({name: CASES / f"{name}16.tif" for name in ("dim", "bright")})
    dim, bright = (tifffile.imread(path) for path in files)
    encoder = ag.ImageEncoder(tmp_path).set_output(transform="pandas")
    with pytest.warns(UserWarning, match="to the range of this call"):
        unfitted = encoder.transform(files)
    features = encoder.fit_transform(files)
    pd.testing.assert_frame_equal(features, unfitted)
    assert (list(features.index), features.columns[0]) == (["dim", "bright"], "imageencoder0")
    np.testing.assert_allclose(encoder.value_range_, (dim.min(), bright.max()), rtol=1e-6)
    assert np.abs(features.diff().iloc[1]).max() > 0.01

    ag.save(encoder, tmp_path / "saved")
    alone = ag.load(tmp_path / "saved").transform([dim.astype(float)])
    np.testing.assert_allclose(alone, features[:1], atol=1e-4)
    with pytest.warns(UserWarning, match="most of its values lie outside"):
        encoder.transform([dim / 65535])


def test_a_file_and_its_array_have_the_same_colours():
    path = CASES / "float01.tif"
    stored = [as_stored(image, "image") for image in (path, tifffile.imread(path))]
    for image in stored:
        np.testing.assert_allclose(
            in_range(image, range_of(stored))[..., 0], stored[1].values[..., 0]
        )


@pytest.mark.parametrize("form", ["pillow", "png", "palette.png", "tif", "webp"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_stands_out_from_what_was_transparent(form, ink, tmp_path):
    alpha = np.asarray(Image.open(CASES / "sketch_alpha.png").convert("RGBA"))[..., 3]
    image = Image.fromarray(np.dstack([np.full((*alpha.shape, 3), ink, np.uint8), alpha]))
    if form != "pillow":
        saved = image.quantize() if "palette" in form else image
        saved.save(
            image := tmp_path / f"sketch.{form}", **{"lossless": True} if form == "webp" else {}
        )
    expected = alpha / 255 if ink else 1 - alpha / 255
    np.testing.assert_allclose(as_rgb(image, "image")[..., 0], expected, atol=0.01)


def test_pixels_are_bilinear_between_the_patches_centres():
    patches = np.random.default_rng(0).normal(size=(3, 5, 2)).astype(np.float32)
    expected = resize(patches, (20, 31), order=1, mode="edge")
    np.testing.assert_allclose(interpolated(patches, 20, 31), expected, atol=1e-5)


def test_eight_bits_keep_their_brightness_and_deeper_images_their_signal():
    dim = PHOTO // 4
    for form in (dim, dim.astype(int), dim.astype(float), dim / 255):
        np.testing.assert_allclose(as_rgb(form, "image"), dim / 255, atol=1e-6)
    found = as_rgb(np.array([[100, 400], [700, 1100]], np.uint16), "image")
    np.testing.assert_allclose(found[..., 2], [[0, 0.3], [0.6, 1]], atol=1e-6)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"pass \[image\]"):
        ag.ImageEncoder().transform(PHOTO)
    with pytest.raises(FileNotFoundError, match="image 1: there is no file 'nowhere"):
        ag.ImageEncoder().transform([PHOTO, "nowhere.png"])
    with pytest.raises(ValueError, match="5 channels"):
        ag.ImageEncoder().patches(np.zeros((8, 8, 5)))
