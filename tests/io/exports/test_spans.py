from pathlib import Path

import pytest
from accounts import logs, set_aside
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_exports import annotation, result, task, write_json, write_lines, write_rows

from ambigp.io.exports.spans import read_spans

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REAL = Path(__file__).parents[4] / "shared" / "data" / "exports" / "label_studio.json"
CASES = Path(__file__).parents[2] / "data" / "exports"
TEXT = "  Ada King met Bo."
TAGS = ["B-PER", "I-PER", "O", "B-PER", "O"]


def span(start, end, label="PER", **fields):
    return result("entities", "labels", start=start, end=end, labels=[label], **fields)


def test_label_studio_json(tmp_path):
    work = [annotation(1, span(15, 17), span(2, 11), span(6, 10, "ORG")), annotation(2)]
    work += [annotation(3, span(2, 5), was_cancelled=True)]
    with pytest.warns(UserWarning, match="set aside 1 of 3 spans: on no word"):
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


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("ls_span_without_label.json", ["B-PER", "O", "O", "B-LOC", "O"]),
        ("ls_span_empty_labels.json", ["B-PER", "O", "O", "O", "O"]),
    ],
)
def test_a_span_without_a_label_is_set_aside_alone(name, tags):
    with pytest.warns(UserWarning, match="set aside 1 of . spans: no label"):
        assert read_spans(CASES / name).tags[0]["1"] == tags


def test_spans_go_to_the_field_that_was_marked(tmp_path):
    spans = read_spans(CASES / "ls_span_other_field.json")
    assert (spans.words, spans.tags) == ([["Oslo", "floods"]], [{"1": ["B-LOC", "O"]}])
    with pytest.raises(ValueError, match="quotes 'Oslo', but its offsets give 'The '"):
        read_spans(CASES / "ls_span_other_field.json", text_column="text")
    # <Text name="text" value="$body"/>
    tasks = [task(1, "Not this", annotation(1, span(0, 3, text="Ada")), body="Ada ran")]
    assert read_spans(write_json(tmp_path / "f", tasks)).words == [["Ada", "ran"]]


def test_spans_on_two_fields_need_a_choice(tmp_path):
    work = annotation(1, span(0, 3), span(0, 2) | {"to_name": "title"})
    path = write_json(tmp_path / "f", [task(1, "Ada ran", work, title="Bo sat")])
    with pytest.raises(ValueError, match="spans on 'text', 'title'; choose one with --text-column"):
        read_spans(path)
    with pytest.warns(UserWarning, match="1 of 2 spans: on another field"):
        assert read_spans(path, text_column="title").words == [["Bo", "sat"]]


@pytest.mark.parametrize("quoted", [{}, {"text": "Ada"}])
@pytest.mark.parametrize("address", ["/data/upload/3/0a1b2c3d-a.txt", "s3://bucket/a.txt"])
def test_a_files_address_is_not_its_text(tmp_path, address, quoted):
    tasks = [task(1, address, annotation(1, span(0, 3, **quoted)))]
    with pytest.raises(ValueError, match="holds the addresses of files"):
        read_spans(write_json(tmp_path / "f", tasks))


def test_the_later_work_stands_by_the_tools_clock(tmp_path):
    work = [annotation(1, span(0, 1), updated_at="2025-02-01"), annotation(1, updated_at="2025-01")]
    with pytest.warns(UserWarning, match="1 of 2 annotations: redone"):
        tags = read_spans(write_json(tmp_path / "f", [task(1, "a", *work)])).tags
    assert tags == [{"1": ["B-PER"]}]


def test_a_prodigy_reviewers_spans_replace_the_versions(tmp_path):
    shown = {"text": "a b", "_input_hash": 1, "answer": "accept"}
    versions = [shown | {"spans": [{"start": 0, "end": 1, "label": "X"}], "sessions": ["al"]}]
    review = shown | {"_view_id": "review", "view_id": "ner_manual", "_annotator_id": "cy"}
    review |= {"spans": [{"start": 2, "end": 3, "label": "X"}], "versions": versions}
    with logs("1 of 2 rows: replaced in review"):
        assert read_spans(write_lines(tmp_path / "f", [review])).tags == [{"cy": ["O", "B-X"]}]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([" ", "\r\n", "\n", " 😀 "]), st.sampled_from(["", "O", "X", "X"])
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(["utf-32-le", "utf-16-le"]),
    st.sampled_from(["\r\n", "\n"]),
)
def test_each_span_tags_the_word_that_it_quotes_or_is_counted(
    tmp_path_factory, pieces, encoding, line_break
):
    text, marks, expected = "w", [span(0, 1, "X", text="w")], {"w": "B-X"}
    for number, (gap, label) in enumerate(pieces):
        text, word = text + gap, f"w{number}"
        start = len(text.replace("\r\n", line_break).encode(encoding)) // len("a".encode(encoding))
        text += word
        if label != "O":
            value = {"start": start, "end": start + 2, "text": word, "labels": list(label)}
            marks.append(result("entities", "labels", **value))
            expected |= {word: "B-X"} if label else {}
    path = write_json(
        tmp_path_factory.mktemp("spans") / "f", [task(1, text, annotation(1, *marks))]
    )
    with logs() as records:
        _, [words], [tags], *_ = read_spans(path)
    assert tags["1"] == [expected.get(word, "O") for word in words]
    assert len(expected) + set_aside(records, "span") == len(marks)


def test_a_spreadsheet_leaves_a_texts_leading_spaces_unquoted(tmp_path):
    cell = '"[{""start"":2,""end"":10,""labels"":[""PER""]}]"'
    header = "annotation_id,annotator,id,label,lead_time,text"
    (tmp_path / "f").write_text(f"{header}\n1,al,1,{cell},2.0,{TEXT}\n")
    assert read_spans(tmp_path / "f").tags == [{"al": ["B-PER", "I-PER", "O", "O", "O"]}]


def test_prodigys_offsets_are_checked_against_its_tokens(tmp_path):
    marked = {"start": 0, "end": 3, "token_start": 0, "token_end": 0, "label": "PER"}
    example = {"tokens": [{"text": "Ada"}, {"text": "ran"}], "spans": [marked], "answer": "accept"}
    path = write_lines(tmp_path / "f", [example | {"text": "Ada ran"}])
    assert read_spans(path).tags == [{"unnamed": ["B-PER", "O"]}]
    with pytest.raises(ValueError, match="quotes 'Ada', but its offsets give 'Wel'"):
        read_spans(write_lines(path, [example | {"text": "Well, Ada ran"}]))
