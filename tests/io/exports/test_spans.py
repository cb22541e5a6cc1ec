from pathlib import Path

import pytest
from tool_exports import annotation, result, task, write_json, write_lines, write_rows

from ambigp.io.exports.spans import read_spans

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REAL = Path(__file__).parents[4] / "shared" / "data" / "exports" / "label_studio.json"
TEXT = "  Ada King met Bo."
TAGS = ["B-PER", "I-PER", "O", "B-PER", "O"]


def span(start, end, label="PER", **fields):
    return result("entities", "labels", start=start, end=end, labels=[label], **fields)


def test_label_studio_json(tmp_path):
    work = [annotation(1, span(15, 17), span(2, 11), span(6, 10, "ORG")), annotation(2)]
    work += [annotation(3, span(2, 5), was_cancelled=True)]
    with pytest.warns(UserWarning, match="set aside 1 span"):
        found = read_spans(write_json(tmp_path / "f", [task(1, TEXT, *work), task(2, "你好")]))
    assert found.items == ["1", "2"]
    assert found.words == [["Ada", "King", "met", "Bo", "."], ["你", "好"]]
    assert found.tags == [{"1": TAGS, "2": ["O"] * 5}, {}]


def test_label_studio_csv_keeps_the_spaces_that_offsets_count(tmp_path):
    cell = '[{"start":2,"end":10,"labels":["PER"]},{"start":15,"end":17,"labels":["PER"]}]'
    header = ["annotation_id", "annotator", "id", "label", "lead_time", "text"]
    found = read_spans(write_rows(tmp_path / "f", [header, [1, "al", 1, cell, 2.0, TEXT]]))
    assert found.tags == [{"al": TAGS}]


def test_prodigy(tmp_path):
    shared = {"text": TEXT, "_input_hash": 5, "_view_id": "ner_manual", "answer": "accept"}
    spans = [{"start": 2, "end": 10, "label": "PER"}, {"start": 15, "end": 17, "label": "PER"}]
    own = {"al": {"spans": spans}, "bo": {}, "cy": {"spans": spans, "answer": "ignore"}}
    examples = [shared | {"_annotator_id": who} | fields for who, fields in own.items()]
    assert read_spans(write_lines(tmp_path / "f", examples)).tags == [{"al": TAGS, "bo": ["O"] * 5}]


@pytest.mark.parametrize("start", [3, 5])
def test_offsets_may_count_an_emoji_once_or_twice(tmp_path, start):
    tasks = [task(1, "😀😀 a b", annotation(1, span(start, start + 1, text="a")))]
    assert read_spans(write_json(tmp_path / "f", tasks)).tags == [{"1": ["O", "O", "B-PER", "O"]}]


def test_spans_beyond_the_text_are_refused(tmp_path):
    with pytest.raises(ValueError, match="row 1: the spans do not fit"):
        read_spans(write_json(tmp_path / "f", [task(1, "a", annotation(1, span(0, 9)))]))


def test_an_ordinary_table_is_no_export(tmp_path):
    (tmp_path / "f").write_text("word,tag\nAda,O\n")
    assert read_spans(tmp_path / "f") is None


@pytest.mark.skipif(not REAL.is_file(), reason="needs the data sets in ../shared/data")
def test_a_real_export():
    assert list(map(len, read_spans(REAL).tags)) == [1, 3, 3, 3, 3, 3]
