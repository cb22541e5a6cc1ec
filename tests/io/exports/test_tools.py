"""Each tool's layout gives the votes that a person would read from it."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest
from accounts import logs, set_aside
from tool_exports import (
    annotation,
    ballots,
    choice,
    result,
    task,
    write_json,
    write_lines,
    write_rows,
)

import ambigp as ag
from ambigp.io.tables.reading import read_stored

pytestmark = pytest.mark.filterwarnings("error:.*(read as|rows):UserWarning")
REAL = Path(__file__).parents[4] / "shared" / "data" / "exports"
LABEL_STUDIO_CSV = ["annotation_id", "annotator", "created_at", "id", "lead_time", "mood", "text"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "export"


def test_label_studio_counts_only_finished_work(path):
    reviews = [{"id": 2, "accepted": False}, {"id": 1, "accepted": True}]
    tasks = [
        task(1, " Fine\n", choice(7, "good", ground_truth=True), choice({"email": "b@x"}, "bad")),
        task(
            2,
            "Dull",
            choice(7, "good", was_cancelled=True, ground_truth=True),
            choice(8, "good", last_action="rejected"),
            choice(9, "good", reviews=reviews),
            choice(10, "bad", reviews=reviews, last_action="updated"),
        ),
        task(3, "New") | {"predictions": [choice(1, "good")], "drafts": [choice(1, "bad")]},
    ]
    with logs("set aside 2 of 8 rows: rejected") as records:
        inputs, votes, gold = ag.read_export(write_json(path, tasks))
    assert set_aside(records, "row") == 5
    assert inputs["text"].to_dict() == {"1": " Fine\n", "2": "Dull", "3": "New"}
    assert ballots(votes) == [("1", "7", "good"), ("1", "b@x", "bad"), ("2", "10", "bad")]
    assert gold.to_dict() == {"1": "good"}


def test_the_question_is_chosen_and_remarks_are_not_one(path):
    def work(who, stars):
        remark = result("why", "textarea", text=["because"])
        return annotation(who, result("stars", "rating", rating=stars), remark)

    tasks = [task(1, "a", work(1, 10), work(2, 2))]
    assert ag.read_export(write_json(path, tasks)).votes.classes.tolist() == [2, 10]
    write_json(path, [*tasks, task(2, "b", choice(1, "good"))])
    with pytest.raises(ValueError, match="'stars', 'mood'; choose one with --label-column"):
        ag.read_export(path)
    assert ballots(ag.read_export(path, label_column="mood").votes) == [("2", "1", "good")]


def test_several_ticks_and_none(path):
    work = [choice(1, "a", "b"), choice(2, "b", "a"), choice(3, "b"), annotation(4)]
    votes = ag.read_export(write_json(path, [task(1, "x", *work)])).votes
    assert [label for *_, label in ballots(votes)] == ["a;b", "a;b", "b", "(none)"]
    assert votes.one_against_rest("a").label.tolist() == [1, 1, 0, 0]


def test_the_latest_answer_goes_by_the_tools_clock(path):
    work = [choice(1, "bad", updated_at="2025-02-01T00:00:00Z")]
    work += [choice(1, "good", updated_at="2025-01-01T00:00:00.5Z")]
    with pytest.raises(ValueError, match="--latest"):
        ag.read_export(write_json(path, [task(1, "x", *work)]))
    assert ballots(ag.read_export(path, latest=True).votes) == [("1", "1", "bad")]


def test_a_users_own_ids_serve_if_they_tell_items_apart(path):
    def tasks(*ids):
        return [task(n, f"text {n}", choice(1, "good"), id=own) for n, own in enumerate(ids)]

    assert list(ag.read_export(write_json(path, tasks("a", "b"))).inputs.index) == ["a", "b"]
    assert ag.read_votes(path, ["b", "c", "a"]).item.tolist() == [0, 2]
    assert list(ag.read_export(write_json(path, tasks("a", "a"))).inputs.index) == ["0", "1"]


@pytest.mark.parametrize(
    ("first", "second", "column", "ids"),
    [
        ({"item": "a"}, {"item": "b"}, None, ["a", "b"]),
        ({"id": 30}, {"item": "40"}, None, ["30", "40"]),
        ({"name": "a"}, {"item": "b"}, "name", ["a", "b"]),
        ({}, {"item": "b"}, None, ["1", "b"]),
        ({}, {"item": "1"}, None, ["1", "2"]),
    ],
)
def test_a_suggested_task_keeps_its_id_unless_that_is_taken(path, first, second, column, ids):
    tasks = [task(1, "x", choice(1, "good"), **first), task(2, "y", choice(1, "bad"), **second)]
    inputs, votes, _ = ag.read_export(write_json(path, tasks), item_column=column)
    assert inputs["text"].to_dict() == dict(zip(ids, "xy", strict=True))
    assert [(item, label) for item, _, label in ballots(votes)] == [
        (ids[0], "good"),
        (ids[1], "bad"),
    ]


def test_a_suggested_tasks_id_is_no_answer_in_a_flat_export(path):
    rows = [[1, 1, "", 1, 1.5, "good", "x", ""], [2, 1, "", 2, 1.5, "bad", "y", "b"]]
    _, votes, _ = ag.read_export(write_rows(path, [[*LABEL_STUDIO_CSV, "item"], *rows]))
    assert ballots(votes) == [("1", "1", "good"), ("b", "1", "bad")]


def test_rounds_add_items_but_may_not_reuse_ids(tmp_path):
    first = write_json(tmp_path / "1", [task(1, "a", choice(1, "good"))])
    second = write_json(tmp_path / "2", [task(2, "b", choice(1, "bad")), task(1, "a")])
    inputs, votes, _ = ag.read_export([first, second])
    assert inputs["text"].tolist() == ["a", "b"]
    assert votes.counts().tolist() == [[0, 1], [1, 0]]
    write_json(second, [task(1, "b", choice(2, "bad"))])
    with pytest.raises(ValueError, match="item '1' has other inputs than in an earlier file"):
        ag.read_export([first, second])


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["good", "bad", "good"], ["good", "bad", "good"]),
        (['{"choices": ["b", "a"]}', "a", '{"choices":["a","b"]}'], ["a;b", "a", "a;b"]),
        (['[{"rating": 4}]', '[{"rating":1}]', '[{"rating": 4}]'], [4, 1, 4]),
    ],
)
@pytest.mark.parametrize("items", [(1, 1, 2), (1, 2, 3)])
def test_label_studios_flat_formats(path, cells, labels, items):
    rows = [[n, n, "", item, 1.5, cells[n], f"text {item}"] for n, item in enumerate(items)]
    rows.append(["", "", "", 9, "", "", "no work yet"])
    flat = [dict(zip(LABEL_STUDIO_CSV, row, strict=True)) for row in rows]
    flat = [row | {"mood": json.loads(m) if "{" in (m := row["mood"]) else m} for row in flat]
    for write in (
        lambda: write_rows(path, [LABEL_STUDIO_CSV, *rows]),
        lambda: write_json(path, flat),
    ):
        inputs, votes, _ = ag.read_export(write())
        assert [label for *_, label in ballots(votes)] == labels
        assert inputs["text"].iloc[-1] == "no work yet"


@pytest.mark.parametrize(
    ("columns", "good", "bad"),
    [
        (["Answer.mood.label"], ["good"], ["bad"]),
        (["Answer.mood.good", "Answer.mood.bad"], ["true", "false"], ["false", "true"]),
        (["Answer.good.on", "Answer.bad.on"], ["TRUE", "FALSE"], ["FALSE", "TRUE"]),
        (["Answer.taskAnswers"], ['[{"mood":{"label":"good"}}]'], ['[{"mood":{"label":"bad"}}]']),
        (["Answer.a.good", "Answer.b.bad"], ["true", "false"], ["false", "true"]),
        (["Answer.q.1.good", "Answer.q.1.bad"], ["true", "false"], ["false", "true"]),
        (
            ["Answer.taskAnswers"],
            ['[{"mood":{"good":true,"bad":false}}]'],
            ['[{"mood":{"good":false,"bad":true}}]'],
        ),
    ],
)
def test_mechanical_turk(path, columns, good, bad):
    rows = [
        ["HITId", "WorkerId", "AssignmentStatus", "Input.text", *columns, "Approve", "Reject"],
        ["H1", "A", "Approved", "Fine", *good],
        ["H1", "B", "Rejected", "Fine", *bad],
        ["H2", "A", "Submitted", "Dull", *bad],
        ["H2", "C", "Submitted", "Dull", *good, "", "too quick"],
    ]
    with logs("set aside 2 of 4 rows: rejected"):
        inputs, votes, _ = ag.read_export(write_rows(path, rows))
    assert ballots(votes) == [("H1", "A", "good"), ("H2", "A", "bad")]
    assert inputs["text"].tolist() == ["Fine", "Dull"]


def test_columns_can_be_named_as_in_any_table(path):
    rows = [["HITId", "WorkerId", "Input.name", "Answer.a", "Answer.b"], ["H", "W", "n", "x", "y"]]
    names = {"annotator_column": "WorkerId", "label_column": "Answer.b"}
    votes = ag.read_votes(write_rows(path, rows), ["n"], item_column="Input.name", **names)
    assert ballots(votes) == [("n", "W", "y")]


def test_toloka_without_task_ids(path):
    rows = [
        ["INPUT:text", "OUTPUT:mood", "GOLDEN:mood", "ASSIGNMENT:worker_id", "ASSIGNMENT:status"],
        ["Fine", "good", "Good", "A", "APPROVED"],
        ["Dull", "bad", "", "A", "APPROVED"],
        [""] * 5,
        ["Fine", "bad", "Good", "B", "SUBMITTED"],
        ["Dull", "good", "", "C", "REJECTED"],
        ["Dull", "", "", "D", "SKIPPED"],
    ]
    inputs, votes, gold = ag.read_export(write_rows(path, rows, "\t"))
    assert inputs["text"].tolist() == ["Fine", "Dull"]
    assert votes.counts().tolist() == [[1, 1], [1, 0]]
    assert gold.to_dict() == {inputs.index[0]: "good"}


def example(text, who, answer, **fields):
    return {"text": text, "_input_hash": len(text), "_annotator_id": who, "answer": answer} | fields


def test_prodigys_choices(path):
    examples = [
        example("a", "al", "accept", accept=[2]),
        example("a", "bo", "ignore", accept=[1]),
        example("bb", "al", "reject", accept=[1]),
        example("bb", "bo", "accept", accept=[1]),
    ]
    with logs("set aside 1 of 4 rows: ignored"):
        votes = ag.read_export(write_lines(path, examples)).votes
    assert ballots(votes) == [("1", "al", 2), ("2", "bo", 1)]


def test_prodigys_reject_is_a_no_where_it_asked_yes_or_no(path):
    answers = {"al": "accept", "bo": "reject", "cy": "ignore"}
    examples = [example("a", who, answer, label="SPAM") for who, answer in answers.items()]
    expected = [("1", "al", "SPAM"), ("1", "bo", "not SPAM")]
    assert ballots(ag.read_export(write_lines(path, examples)).votes) == expected
    write_lines(path, [*examples, example("a", "al", "reject", label="RUDE")])
    assert ballots(ag.read_export(path, label_column="SPAM").votes) == expected


@pytest.mark.parametrize("label", ["LABEL", "VOTE", "answer", "accept", "spans", "spam"])
def test_a_prodigy_label_is_one_question_among_others_whatever_its_name(path, label):
    examples = [
        example("a", "al", "accept", label="SPAM", _task_hash=8),
        example("a", "al", "reject", label=label, _task_hash=9),
    ]
    with pytest.raises(ValueError, match="choose one with --label-column"):
        ag.read_export(write_lines(path, examples))
    assert ballots(ag.read_export(path, label_column="SPAM").votes) == [("1", "al", "SPAM")]
    question = f"label.{label}" if label in ("answer", "accept", "spans") else label
    assert ballots(ag.read_export(path, label_column=question).votes) == [
        ("1", "al", f"not {label}")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([task(1, "a"), {"id": 2, "data": 5}], "row 2: not a task"),
        ([task(1, "a", annotation(1, {"from_name": "x"}))], "row 1: not a task"),
        ([task(1, "a")], "holds no choices or ratings"),
        ([task(1, "a", choice(1, "x", was_cancelled=True))], "no votes"),
        ([task(n, "a", choice(n, str(n), ground_truth=True), id="a") for n in (1, 2)], "two gold"),
        ([task(1, "a", annotation(1, result("e", "labels", start=0, end=1, labels=["X"])))], "tag"),
        ([{"item": 1, "label": 2}], "not an export"),
        ([{"data": json.loads("[" * 99 + "]" * 99)}], "nested more than 100 levels"),
    ],
)
def test_errors_name_the_cause(path, content, message):
    with pytest.raises(ValueError, match=message):
        ag.read_export(write_json(path, content))


def test_brackets_in_a_text_are_not_nesting(path):
    text = '\\"' + "[{" * 200
    assert (
        ag.read_export(write_json(path, [task(1, text, choice(1, "x"))])).inputs.iat[0, 0] == text
    )


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_of_size_holds_after_unpacking(path, pack):
    path.write_bytes(pack(b"a,b\n" + b"1,2\n" * 99))
    assert len(read_stored(path, 400).frame) == 99
    with pytest.raises(ValueError, match="holds over 399 bytes"):
        read_stored(path, 399)


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the data sets in ../shared/data")
@pytest.mark.parametrize(
    ("name", "items", "count", "classes", "aside"),
    [
        ("mturk.csv", 40, 117, 6, "95 of 212 rows: rejected"),
        ("toloka.tsv", 20, 304, 4, "17 of 321 rows: expired"),
        ("prodigy.jsonl", 60, 180, 2, "answer.accept'$"),
        ("label_studio.json", 6, 16, None, "2 of 18 rows: cancelled"),
    ],
)
def test_real_exports(name, items, count, classes, aside):
    with logs(aside):
        inputs, votes, gold = ag.read_export(REAL / name)
    assert (len(inputs), len(votes.label)) == (items, count)
    assert classes in (None, len(votes.classes))
    if name == "toloka.tsv":
        golden = pd.read_csv(REAL / name, sep="\t").groupby("ASSIGNMENT:task_id")["GOLDEN:R-4"]
        assert gold.to_dict() == golden.first().dropna().to_dict()


def test_an_input_that_was_edited_in_one_row_is_kept(path):
    rows = [["1", "A", "Fine", "x"], ["1", "B", "Fine.", "x"], ["2", "A", "Dull", "y"]]
    write_rows(path, [["HITId", "WorkerId", "Input.text", "Answer.a"], *rows])
    with pytest.warns(UserWarning, match="'text' differs among the rows of item '1'"):
        assert ag.read_export(path).inputs["text"].tolist() == ["Fine", "Dull"]


def test_a_tools_json_is_limited_even_as_votes_but_an_ordinary_table_is_not(path, monkeypatch):
    monkeypatch.setattr("ambigp.io.exports.recognise.MOST_BYTES", 20)
    for write, rows in (
        (write_json, [task(1, "a", choice(1, "x"))]),
        (write_lines, [{"_task_hash": 123456789}]),
    ):
        with pytest.raises(ValueError, match="holds over 20 bytes"):
            ag.read_votes(write(path, rows), ["1"])
    assert len(ag.read_votes(write_json(path, [{"item": 1, "label": "x"}]), ["1"]).label) == 1


def test_fields_that_never_recur_are_refused_before_they_fill_the_memory(path):
    tasks = [task(n, "a", **{f"field {n}": 1}) for n in range(15_000)]
    with pytest.raises(ValueError, match="15,000 rows with 15,003 different fields"):
        ag.read_export(write_json(path, tasks))


def test_json_in_a_cell_has_the_same_limit_of_nesting(path):
    cell = "[" + '{"a":' * 101 + "1" + "}" * 101 + "]"
    write_rows(path, [["HITId", "WorkerId", "Answer.taskAnswers"], ["1", "A", cell]])
    with pytest.raises(ValueError, match=r"row 2.*not one form's answers"):
        ag.read_export(path)


def test_an_id_that_suggest_guarded_comes_back_as_it_was(path):
    rows = [["HITId", "WorkerId", "Input.item", "Answer.a"], ["H", "W", "'-xY3", "x"]]
    assert ballots(ag.read_votes(write_rows(path, rows), ["-xY3"])) == [("-xY3", "W", "x")]
