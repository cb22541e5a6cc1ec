"""Files from every released format open, and predict as they did."""

import numpy as np
import pytest
from saved_files import own_model, predict
from support import DATA

import ambigp as ag
from ambigp.storage import archive
from ambigp.storage.migrations import FORMAT_VERSION

FILES = sorted(DATA.glob("format-*/*.ambigp"))


def test_every_format_has_its_files():
    assert {path.parent.name for path in FILES} == {
        f"format-{version + 1}" for version in range(FORMAT_VERSION)
    }


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_predicts_as_it_did(path):
    with np.load(path.with_suffix(".npz")) as kept:
        found = predict(ag.load(path, model=own_model), kept["new"])
        np.testing.assert_allclose(found, kept["expected"], atol=1e-4)


def written(path):
    """A file's content, with each array in the place of its number."""
    content, arrays, *_ = archive.read(path, None)

    def resolved(node):
        if isinstance(node, list):
            return [resolved(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get("kind") == "array":
            array = arrays[node["index"]]
            return array.dtype.str, array.shape, array.tobytes()
        if node.get("kind") == "own model":
            return node | {"probe": round(node["probe"], 4)}
        return {name: resolved(part) for name, part in node.items()}

    return resolved(content)


@pytest.mark.parametrize(
    "path", sorted(DATA.glob(f"format-{FORMAT_VERSION}/*.ambigp")), ids=lambda path: path.stem
)
def test_a_released_file_is_written_again_as_it_was(path, tmp_path):
    """So nothing is lost at loading, and the release opens what is written today."""
    ag.save(ag.load(path, model=own_model), tmp_path / "again")
    assert written(tmp_path / "again") == written(path)


def test_a_released_classifier_keeps_its_votes_and_scores():
    classifier = ag.load(DATA / "format-1" / "classifier.ambigp")
    audit = classifier.audit()
    assert list(audit.items.index[:2]) == ["000", "001"]
    assert audit.annotators["votes"].tolist() == [32, 32, 32]
    assert classifier.scores_["chosen"].idxmax() == classifier.model_


def test_a_released_segmenter_keeps_its_masks_colours():
    segmenter = ag.load(DATA / "format-1" / "segmenter-files.ambigp")
    assert segmenter.coding_.names == ["#0000ff", "#ff0000"]
