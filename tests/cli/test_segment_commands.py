import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from toy_images import blobs

from ambigp.cli import main
from ambigp.inference.bagging import ensemble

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
    assert "3 learners (converged). Classes: #0000ff, #ff0000." in segment(*FIT).out
    assert len(started) == 4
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
