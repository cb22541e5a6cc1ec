import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image
from scipy.stats import entropy
from sklearn.metrics import jaccard_score, log_loss
from toy_images import blobs

import ambigp as ag
from ambigp.cli import main
from ambigp.estimators.segment.bagging import ensemble
from ambigp.io.images.overlay import GAP, LINE, SMALLEST_SIDE

IMAGES, LABELS = blobs(3, noise=0.05)
COLOURS = np.array([[0, 0, 255], [255, 0, 0]], np.uint8)
FIT = ["fit", "images", "masks", "-o", "m.ambigp", "--learners", "3", "--pixels", "200"]
FIT += ["--inducing", "12"]


@pytest.fixture
def segment(tmp_path, monkeypatch, capsys):
    """Runs `ambigp segment` among folders of images of three sizes and formats, and masks."""
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Path("masks").mkdir()
    for i, name in enumerate(["a.png", "b.JPG", "c.tif"]):
        Image.fromarray((255 * IMAGES[i, i:].clip(0, 1)).astype(np.uint8)).save(f"images/{name}")
        Image.fromarray(COLOURS[LABELS[i, i:]]).save(f"masks/{name[0]}.png")

    def segment(*args, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["segment", *args])
        captured = capsys.readouterr()
        assert stop.value.code == status, captured.err
        return captured

    return segment


def test_an_interrupted_fit_resumes_and_predicts_in_the_masks_colours(segment, monkeypatch):
    train_one, started = ensemble.train_one, []

    def stops_at_the_second(job):
        started.append(job)
        if len(started) == 2:
            raise KeyboardInterrupt
        return train_one(job)

    monkeypatch.setattr(ensemble, "train_one", stops_at_the_second)
    segment(*FIT, status=130)
    out = segment(*FIT).out
    assert "3 learners (converged). Classes: #0000ff, #ff0000." in out
    assert "each held out whole" in out
    assert len(started) == 7  # three learners, three validators, and the one that was interrupted
    assert sorted(path.name for path in Path().iterdir()) == ["images", "m.ambigp", "masks"]

    segment("predict", "m.ambigp", "images", "-o", "out")
    mask, chances = (
        np.asarray(Image.open("out/b_predicted.png")),
        np.load("out/b_probabilities.npy"),
    )
    assert (mask == COLOURS[chances.argmax(axis=-1)]).all()
    assert (mask == COLOURS[LABELS[1, 1:]]).mean() > 0.9
    assert Image.open("out/c_overlay.png").mode == "RGB"
    assert (
        "another folder" in segment("predict", "m.ambigp", "images", "-o", "images", status=1).err
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Image.new("RGB", (5, 5), "red").save("masks/c.png"), "masks/c.png is 5 wide"),
        (lambda: Path("masks/b.png").unlink(), "images/b.JPG has no mask"),
        (lambda: Path("images/c.tif").write_bytes(b"text"), "cannot read images/c.tif"),
    ],
)
def test_a_bad_file_is_named_before_any_training(segment, monkeypatch, spoil, message):
    monkeypatch.delattr(ensemble, "train")
    spoil()
    (line,) = segment(*FIT, status=1).err.splitlines()
    assert line.startswith(f"error: {message}")
    assert sorted(path.name for path in Path().iterdir()) == ["images", "masks"]


@pytest.mark.slow
@pytest.mark.optimised
def test_the_demo_needs_no_download_and_says_where_its_labels_come_from(segment):
    out, err = segment("demo", "-o", "demo")
    assert "rule gives the labels" in err
    assert float(re.search(r"unseen parts: ([\d.]+)%", out)[1]) < 15
    assert Path("demo/predictions/collage0_overlay.png").exists()


def test_score_and_the_uncertainty_agree_with_the_predicted_files(segment):
    segment(*FIT)
    segment("predict", "m.ambigp", "images", "-o", "out")
    chances = np.load("out/a_probabilities.npy")
    assert_allclose(
        tifffile.imread("out/a_uncertainty.tif"), entropy(chances, base=2, axis=-1), atol=1e-5
    )

    # One mask, with its colours in a palette of another order.
    mask = Image.fromarray((1 - LABELS[0]).astype(np.uint8))
    mask.putpalette(COLOURS[::-1].tobytes())
    mask.save("a.png")
    out = segment("score", "m.ambigp", "images/a.png", "a.png", "-o", "scores.csv").out
    expected = jaccard_score(LABELS[0].ravel(), chances.argmax(axis=-1).ravel(), average=None)
    assert_allclose(pd.read_csv("scores.csv")["iou"], expected, atol=1e-5)
    assert f"Mean IoU {expected.mean():.3f}" in out
    assert f"Log-loss {log_loss(LABELS[0].ravel(), chances.reshape(-1, 2)):.3f}" in out
    drawn = segment("score", "m.ambigp", "images/a.png", "a.png", "--overlays", "bad", "--outlines")
    assert drawn.out == out
    assert Image.open("bad/a_errors.png").width > Image.open("out/a_overlay.png").width

    Image.new("RGB", (32, 24), "green").save("masks/a.png")
    score = "score", "m.ambigp", "images", "masks"
    assert "a.png holds #008000, but the model's classes are" in segment(*score, status=1).err
    assert "Mean IoU" in segment(*score, "--unlabelled", "green").out
    consensus = "consensus", "m.ambigp", "images", "masks", "-o", "out"
    assert "knows no annotators" in segment(*consensus, status=1).err


def test_pixels_that_hold_no_data_spoil_nothing_and_get_no_class(segment):
    shutil.rmtree("images")
    Path("images").mkdir()
    images, tag = blobs(3, noise=0.02)[0].astype("f4"), (42113, "s", 0, "-9999", True)
    images[:, 4:8, :4] = -9999
    for i, stem in enumerate("abc"):
        tifffile.imwrite(f"images/{stem}.tif", images[i, i:], extratags=[tag])
    segment(*FIT)
    segment("predict", "m.ambigp", "images", "-o", "out")
    chances, is_valid = np.load("out/a_probabilities.npy"), images[0] > -9999
    assert np.mean((chances.argmax(axis=-1) == LABELS[0])[is_valid]) > 0.99
    assert (chances[~is_valid] == 0.5).all()
    is_white = (np.asarray(Image.open("out/a_predicted.png").convert("RGB")) == 255).all(axis=-1)
    assert (is_white == ~is_valid).all()
    segment("score", "m.ambigp", "images", "masks", "--overlays", "out")
    for name in "a_overlay.png", "a_errors.png":
        classes_panel = np.asarray(Image.open(f"out/{name}"))[LINE:, 2 * GAP + SMALLEST_SIDE :]
        assert np.unique(classes_panel[40:80, :40]).tolist() == [190, 255]  # the chequers


@pytest.mark.slow
def test_a_folder_for_each_annotator(segment):
    shutil.rmtree("masks")
    for name in "Ann", "Bo", "=Cy":
        Path("masks", name).mkdir(parents=True)
        for i, stem in enumerate("abc"[: 2 if name == "Bo" else 3]):
            labels = LABELS[i, i:] | (np.arange(32) < 8) * (name == "=Cy")
            Image.fromarray(COLOURS[labels]).save(f"masks/{name}/{stem}_mask.png")
    printed = segment(*FIT).out
    assert "contested_accuracy" in printed
    assert "against one annotator's label at each pixel" in printed
    segment("consensus", "m.ambigp", "images", "masks", "-o", "out")
    table = pd.read_csv("out/annotators.csv", index_col=0)
    assert table["masks"].to_dict() == {"'=Cy": 3, "Ann": 3, "Bo": 2}
    assert table["accuracy"].idxmin() == "'=Cy"
    assert table["accuracy"].equals(table["accuracy"].round(4))
    assert np.mean(np.asarray(Image.open("out/a_consensus.png")) == COLOURS[LABELS[0]]) > 0.98
    contested = (np.arange(32) < 8) & (LABELS[0] == 0)
    assert_allclose(tifffile.imread("out/a_disagreement.tif"), 2 / 3 * contested)
    segment("predict", "m.ambigp", "images", "-o", "share", "--target", "share")
    share = ag.load("m.ambigp").predict_proba(["images/a.png"], target="share")
    assert_allclose(np.load("share/a_probabilities.npy"), share[0])


def test_a_z_stack_with_scribbles_is_a_volume(segment):
    labels = np.repeat(LABELS[:1], 5, axis=0)
    stack = np.random.default_rng(0).poisson([60, 200] + labels[..., None] * [40, 0]).astype("u2")
    tifffile.imwrite("z.tif", stack.transpose(0, 3, 1, 2), imagej=True, metadata={"axes": "ZCYX"})
    scribbles = np.zeros_like(labels, np.uint8)
    scribbles[2, ::4] = labels[2, ::4] + 1
    tifffile.imwrite("z_mask.tif", scribbles)
    fit = ["fit", "z.tif", "z_mask.tif", *FIT[3:], "--no-edges"]
    assert "95% of the pixels are 0" in (err := segment(*fit).err)
    assert "pass --unlabelled 0" in err
    segment(*fit, "--unlabelled", "0")
    segment("predict", "m.ambigp", "z.tif", "-o", "out")
    assert np.mean(tifffile.imread("out/z_predicted.tif") == labels + 1) > 0.9
    assert tifffile.imread("out/z_uncertainty.tif").shape == labels.shape
