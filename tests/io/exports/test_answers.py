"""An export's answers become votes as they were given, and every row is accounted for."""

import json
from pathlib import Path

import pytest
from accounts import logs, set_aside
from hypothesis import given, settings
from hypothesis import strategies as st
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

pytestmark = pytest.mark.filterwarnings("error:.*(read as|rows):UserWarning")
CASES = Path(__file__).parents[2] / "data" / "exports"
FLAT = ["annotation_id", "annotator", "id", "lead_time", "text"]


def labels(votes):
    return [label for *_, label in ballots(votes)]


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ls_choice_na.json", ["EU", "NA", "NA", "APAC"]),
        ("ls_choice_codes.json", ["1.1", "1.10", "1.2"]),
        ("ls_from_prediction.json", ["good"]),
        ("mturk_dotted_values.csv", ["0", "0.5", "1"]),
        ("mturk_dotted_values2.csv", ["1.0", "1.5", "2.0"]),
        ("mturk_multi_select.csv", ["a", "b", "a;b", "(none)"]),
        ("prodigy_none_ticked.jsonl", ["spam", "abuse", "(none)", "(none)", "(none)"]),
    ],
)
def test_answers_stay_as_they_were_given(name, expected, latest):
    assert labels(ag.read_export(CASES / name, latest=latest).votes) == expected


def test_gold_and_later_rounds_keep_codes_apart(tmp_path):
    later = [task(4, "x", choice(1, "1.1", ground_truth=True))]
    later += [task(5, "y", choice(1, "1.10", ground_truth=True))]
    paths = [CASES / "ls_choice_codes.json", write_json(tmp_path / "f", later)]
    _, votes, gold = ag.read_export(paths)
    assert labels(votes) == ["1.1", "1.10", "1.2", "1.1", "1.10"]
    assert gold.tolist() == ["1.1", "1.10"]


def test_choices_that_look_like_one_are_kept_apart_with_a_warning(tmp_path):
    tasks = [task(1, "x", choice(1, "a"), choice(2, "A"))]
    with pytest.warns(UserWarning, match="kept 'a', 'A' apart"):
        assert labels(ag.read_export(write_json(tmp_path / "f", tasks)).votes) == ["a", "A"]


def test_a_user_is_one_annotator_in_every_format(tmp_path):
    plain, snapshot = CASES / "ls_plain_export.json", CASES / "ls_snapshot_export.json"
    expected = [("1", "u1@example.invalid", "good"), ("2", "u2@example.invalid", "bad")]
    assert ballots(ag.read_export([plain, snapshot]).votes) == expected
    rows = [[*FLAT, "mood"], [11, "u1@example.invalid", 1, 2.0, "fine", "good"]]
    votes = ag.read_export([write_rows(tmp_path / "f", rows), plain]).votes
    assert ballots(votes) == [expected[0], ("2", "2", "bad")]


def test_a_prediction_counts_only_once_someone_has_submitted_it(tmp_path):
    work = [choice(1, "a", parent_prediction=5, lead_time=None, last_action=None)]
    work += [choice(2, "b", parent_prediction=5, lead_time=3.2, last_action=None)]
    with logs("1 of 2 rows: a converted prediction"):
        votes = ag.read_export(write_json(tmp_path / "f", [task(1, "x", *work)])).votes
    assert labels(votes) == ["b"]


def test_the_marks_that_an_import_leaves_are_not_gold(tmp_path):
    imported = {"ground_truth": True, "lead_time": None}
    tasks = [task(1, "x", choice(1, "a", **imported)), task(2, "y", choice(1, "b", **imported))]
    with pytest.warns(UserWarning, match="took every annotation as gold"):
        assert len(ag.read_export(write_json(tmp_path / "f", tasks)).gold) == 2
    tasks[0]["annotations"].append(choice(2, "b", **imported))
    tasks.append(task(3, "z", choice(1, "a", ground_truth=True, lead_time=2.5)))
    with pytest.warns(UserWarning, match="took 3 annotations as votes but not as gold"):
        _, votes, gold = ag.read_export(write_json(tmp_path / "f", tasks))
    assert (len(votes.label), gold.to_dict()) == (4, {"3": "a"})


def test_a_flat_export_asks_which_column_holds_the_answers(tmp_path):
    path = CASES / "ls_flat_imported_label.csv"
    with pytest.raises(ValueError, match=r"any of 'label', 'sentiment' .* --label-column"):
        ag.read_export(path)
    assert labels(ag.read_export(path, label_column="sentiment").votes) == ["good", "bad"] * 2
    # A task without work shows that `label` was imported.
    (tmp_path / "f").write_text(path.read_text() + ',,,5,"ham",,,"sample 5",\n')
    assert labels(ag.read_export(tmp_path / "f").votes) == ["good", "bad"] * 2


def test_a_text_that_was_edited_in_one_row_is_no_answer(tmp_path):
    rows = [[1, 1, 1, 1.5, "x", "a"], [2, 2, 1, 1.5, "x.", "b"], [3, 1, 2, 1.5, "y", "a"]]
    with pytest.warns(UserWarning, match="'text' differs among the rows"):
        votes = ag.read_export(write_rows(tmp_path / "f", [[*FLAT, "mood"], *rows])).votes
    assert labels(votes) == ["a", "b", "a"]


def test_spaces_around_a_questions_name_do_no_harm(tmp_path):
    tasks = [task(1, "x", annotation(1, result(" mood ", "choices", choices=["a"])))]
    assert labels(ag.read_export(write_json(tmp_path / "f", tasks)).votes) == ["a"]
    examples = [{"text": "x", "label": "SPAM ", "answer": "reject"}]
    assert labels(ag.read_export(write_lines(tmp_path / "f", examples)).votes) == ["not SPAM"]


def test_remarks_that_differ_do_not_hide_answers_that_agree(tmp_path):
    rows = [[n, n % 2, n // 2, 1.5, f"text {n // 2}", "ab"[n // 6], f"why {n}"] for n in range(12)]
    with pytest.raises(ValueError, match="any of 'mood', 'why'"):
        ag.read_export(write_rows(tmp_path / "f", [[*FLAT, "mood", "why"], *rows]))


def test_a_prodigy_review_holds_its_annotators_votes_and_gold():
    inputs, votes, gold = ag.read_export(CASES / "prodigy_review.jsonl")
    assert inputs.to_dict() == {"text": {"1": "fine", "2": "dull"}}
    given = {"d-a": "good", "d-b": "good", "d-c": "bad"}
    assert ballots(votes) == [(item, *vote) for item in "12" for vote in given.items()]
    assert gold.to_dict() == {"1": "good", "2": "bad"}


@pytest.mark.parametrize("fields", [{}, {"id": "a"}])
def test_each_of_prodigys_binary_questions_is_an_item(tmp_path, fields):
    lines = (CASES / "prodigy_binary.jsonl").read_text().splitlines()
    path = write_lines(tmp_path / "f", [json.loads(line) | fields for line in lines])
    assert ballots(ag.read_export(path).votes) == [("10", "d-a", "accept"), ("11", "d-b", "reject")]


def test_mechanical_turks_clock_decides_the_latest(tmp_path):
    assert labels(ag.read_export(CASES / "mturk_latest.csv", latest=True).votes) == ["new", "other"]
    rows = [["HITId", "WorkerId", "SubmitTime", "Answer.a"]]  # as the clocks go back
    rows += [["H", "W", "Sun Nov 02 01:10:00 PST 2025", "new"]]
    rows += [["H", "W", "Sun Nov 02 01:50:00 PDT 2025", "old"]]
    assert labels(ag.read_votes(write_rows(tmp_path / "f", rows), ["H"], latest=True)) == ["new"]


@pytest.mark.parametrize(
    ("columns", "cells", "question", "expected"),
    [
        (["s.0", "s.0.5", "s.1"], [["false", "true", "false"]], None, ["0.5"]),
        (["s.1.0", "s.1.5", "s.2.0"], [["false", "true", "false"]], None, ["1.5"]),
        (["q.1.a", "q.1.b", "q.2.a", "q.2.b"], [["true", "false", "false", "true"]], "q.2", ["b"]),
        (["t.a", "t.b"], [["true", "true"], ["false", "false"]], None, ["a;b", "(none)"]),
        (["t.labels"], [['["a"]'], ["[]"]], "t", ["a", "(none)"]),
        (["t"], [["b|a"], ["a"], [""]], None, ["a;b", "a", "(none)"]),
        (["t"], [["Yes; probably"], ["007"]], None, ["Yes; probably", "007"]),
        (["t", "box"], [["a", '[{"top": 1}]']], None, ["a"]),
    ],
)
def test_the_fields_of_a_form(tmp_path, columns, cells, question, expected):
    header = ["HITId", "WorkerId", *(f"Answer.{column}" for column in columns)]
    path = write_rows(tmp_path / "f", [header, *(["H", n, *row] for n, row in enumerate(cells))])
    assert labels(ag.read_votes(path, ["H"], label_column=question)) == expected


def test_batches_that_were_joined_end_to_end(tmp_path):
    header = ["HITId", "WorkerId", "Input.text", "Answer.a"]
    path = write_rows(tmp_path / "f", [header, [1, "W", "x", "a"], header, [2, "W", "y", "b"]])
    with logs("1 of 3 rows: a repeated header"):
        assert labels(ag.read_export(path).votes) == ["a", "b"]


def label_studio(path, work):
    def done(who, label, counts):
        fields = {} if counts else {"was_cancelled": True}
        return choice(who, label, **fields) if label else annotation(who, **fields)

    return write_json(path, [task(1, "x", *(done(*row) for row in work))])


def mechanical_turk(path, work):
    header = ["HITId", "WorkerId", "Input.text", "Answer.taskAnswers", "AssignmentStatus"]
    rows = [
        [1, who, "x", json.dumps([{"q": {"label": label}}]), "Approved" if counts else "Rejected"]
        for who, label, counts in work
    ]
    return write_rows(path, [header, *rows])


def prodigy(path, work):
    shown = {"text": "x", "_input_hash": 1, "options": []}
    examples = [
        {"_annotator_id": who, "accept": [label] if label else []}
        | {"answer": "accept" if counts else "ignore"}
        for who, label, counts in work
    ]
    return write_lines(path, [shown | example for example in examples])


def toloka(path, work):
    header = ["INPUT:id", "OUTPUT:q", "ASSIGNMENT:worker_id", "ASSIGNMENT:status"]
    rows = [[1, label, who, "APPROVED" if counts else "EXPIRED"] for who, label, counts in work]
    return write_rows(path, [header, *rows], "\t")


@pytest.mark.slow
@pytest.mark.parametrize("write", [label_studio, mechanical_turk, prodigy, toloka])
@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.sampled_from(["", "NA", "null", "1.1", "1.10", "01", "é, x"]), st.booleans()),
        max_size=6,
    )
)
def test_each_row_is_a_vote_as_given_or_is_counted(tmp_path_factory, write, answers):
    work = [(f"w{n}", *answer) for n, answer in enumerate([("a", True), *answers])]
    with logs() as records:
        votes = ag.read_export(write(tmp_path_factory.mktemp("rows") / "f", work)).votes
    assert ballots(votes) == [("1", who, label) for who, label, counts in work if label and counts]
    assert len(votes.label) + set_aside(records, "row") == len(work)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a,b", "a", "b"], ["a;b", "a", "b"]),
        ([r"so\, so,b", r"so\, so"], ["b;so, so", "so, so"]),
        ([r'{"a":true\,"b":true}', r'{"a":true\,"b":false}'], ["a;b", "a"]),
    ],
)
def test_tolokas_arrays_and_escaped_commas(tmp_path, cells, expected):
    rows = [[number, cell, cell] for number, cell in enumerate(cells)]
    path = write_rows(tmp_path / "f", [["INPUT:id", "OUTPUT:q", "GOLDEN:q"], *rows], "\t")
    _, votes, gold = ag.read_export(path)
    assert labels(votes) == gold.tolist() == expected


@pytest.mark.parametrize("view", ["pages", "text_input", "image_manual"])
def test_prodigys_accept_is_no_vote_where_it_only_submits(tmp_path, view):
    example = {"text": "x", "_task_hash": 1, "_view_id": view, "answer": "accept"}
    with pytest.raises(ValueError, match=f"holds no choices.* in the view {view}"):
        ag.read_export(write_lines(tmp_path / "f", [example]))


def test_a_flat_export_renames_an_input_that_has_a_questions_name(tmp_path):
    rows = [[1, 1, 1, 1.5, "good", "Fine"], [2, 1, 2, 1.5, "bad", "Dull"]]
    inputs, votes, _ = ag.read_export(write_rows(tmp_path / "f", [[*FLAT, "_data_text"], *rows]))
    assert (inputs["text"].tolist(), labels(votes)) == (["Fine", "Dull"], ["good", "bad"])


def test_a_small_flat_export_with_many_classes_asks_too(tmp_path):
    rows = [[n, 1, n, 1.5, f"text {n}", f"mood {n % 7}", f"source {n % 2}"] for n in range(10)]
    with pytest.raises(ValueError, match="any of 'mood', 'source'"):
        ag.read_export(write_rows(tmp_path / "f", [[*FLAT, "mood", "source"], *rows]))


def test_an_answer_that_cannot_be_read_needs_attention(tmp_path):
    twice = annotation(2, *[result("mood", "choices", choices=["a"])] * 2)
    with pytest.warns(UserWarning, match="set aside 1 answer to 'mood' of another form"):
        ag.read_export(write_json(tmp_path / "f", [task(1, "x", choice(1, "a"), twice)]))


@pytest.mark.parametrize(
    "shown", [lambda n: {"label": f"aspect {n}"}, lambda n: {"spans": [{"start": n, "end": n + 1}]}]
)
def test_prodigys_choices_about_two_parts_of_one_text_are_two_items(tmp_path, shown):
    common = {"text": "ab", "_input_hash": 5, "_view_id": "choice", "answer": "accept"}
    examples = [common | shown(n) | {"_task_hash": n, "accept": ["xy"[n]]} for n in range(2)]
    votes = ag.read_export(write_lines(tmp_path / "f", examples)).votes
    assert ballots(votes) == [("0", None, "x"), ("1", None, "y")]
