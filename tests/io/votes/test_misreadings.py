"""Tables that could pass for something else."""

from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from accounts import logs

import ambigp as ag
from ambigp.io.votes.memory import as_votes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def read(tmp_path):
    def read(content, items="abcdef", **options):
        (tmp_path / "v.csv").write_text(content, encoding="utf-8")
        return ag.read_votes(tmp_path / "v.csv", list(items), **options)

    return read


def workbook(path, rows, **formats):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in formats.items():
        book.active[cell].number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize("dtype", [float, np.float32, int, bool, object])
def test_one_hot_labels_are_not_annotators(dtype, read):
    y = np.eye(3)[np.arange(12) % 3].astype(dtype)
    for form in (y, y.tolist(), pd.DataFrame(y)):
        with pytest.raises(ValueError, match="one-hot"):
            as_votes(form, pd.RangeIndex(12))
    with pytest.raises(ValueError, match="adds up to 1"):
        read(pd.DataFrame(y, columns=list("xyz")).to_csv(index_label="item"), range(12))


@pytest.mark.parametrize("error", ["#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#WERT!"])
def test_a_failed_formula_is_no_label_id_or_number(error, tmp_path, read):
    message = "row 3.*is a spreadsheet's error"
    for row in (["b", "al", error], ["b", error, "x"], [error, "al", "x"]):
        path = workbook(tmp_path / "v.xlsx", [["item", "rater", "label"], ["a", "al", "x"], row])
        with pytest.raises(ValueError, match=message):
            ag.read_votes(path, ["a", "b"])
    with pytest.raises(ValueError, match=message):
        read(f"item,al,bo\na,x,x\nb,x,{error}\n")
    for row in (["b", error], [error, 2]):
        with pytest.raises(ValueError, match=message):
            ag.read_features(workbook(tmp_path / "f.xlsx", [["item", "x"], ["a", 1], row]))


@pytest.mark.parametrize("shown", ["dd/mm/yyyy", "yyyy-mm-dd h:mm:ss"])
@pytest.mark.parametrize("written", ["2024-01-31", "2024-01-31 00:00:00", "2024-01-31T00:00"])
def test_a_date_is_one_id_however_it_is_stored(tmp_path, read, shown, written):
    path = workbook(tmp_path / "f.xlsx", [["item", "x"], [datetime(2024, 1, 31), 1]], A2=shown)
    assert read(f"item,label\n{written},yes\n", ag.read_features(path).index).item.tolist() == [0]


def test_percentages_are_the_same_in_a_workbook_and_in_text(tmp_path):
    stored = ag.read_features(workbook(tmp_path / "f.xlsx", [["x", "y"], [0.125, 1]], A2="0.0%"))
    for content in ("x,y\n12.5%,1\n", "x;y\n12,5 %;1\n"):
        (tmp_path / "f.csv").write_text(content)
        pd.testing.assert_frame_equal(ag.read_features(tmp_path / "f.csv"), stored)
    (tmp_path / "f.csv").write_text("x,y\n12%,1\n15,1\n")
    with pytest.raises(ValueError, match="'12%' is not a number"):
        ag.read_features(tmp_path / "f.csv")


def test_remarks_are_not_votes(read):
    content = "item,al,bo,Notes\na,x,y,\nb,y,x,check\n"
    with logs("did not use 'Notes'"):
        assert read(content).annotators.tolist() == ["al", "bo"]
    frame = pd.DataFrame({"al": ["x"], "bo": ["y"], "comment": ["hard"]})
    assert as_votes(frame, frame.index).classes.tolist() == ["x", "y"]
    content = "item,al,bo,why\na,x,y,hard\nb,y,x,check\n"
    with pytest.raises(ValueError, match="--ignore why"):
        read(content)
    assert read(content, ignore=["why"]).classes.tolist() == ["x", "y"]
    with pytest.raises(ValueError, match="no single column is named 'how'"):
        read(content, ignore="how")


def test_a_word_among_ratings_needs_attention(read):
    with pytest.warns(UserWarning, match="numbers, but not 'about 3'"):
        read("item,label\n" + "a,1\nb,2\nc,3\n" * 3 + "d,about 3\n")


def test_a_cell_may_hold_a_long_document(read):
    assert len(read(f'item,label,text\na,x,"{"word " * 40_000}"\nb,y,short\n').label) == 2


@pytest.mark.parametrize(
    "labels",
    [
        ["a;b", "b; a", "b", "c;A"],
        ["a|b", "b|a", "b", "a|c"],
        ["a, b", "b,a", "b", "c, a"],
        ["['a', 'b']", '["b", "a"]', "['b']", "['c', 'a']"],
    ],
)
def test_tags_are_a_set(read, labels):
    votes = read(pd.DataFrame({"item": list("abcd"), "label": labels}).to_csv(index=False))
    assert votes.classes[votes.label[:3]].tolist() == ["a;b", "a;b", "b"]
    one = votes.one_against_rest("a")
    assert (one.classes.tolist(), one.label.tolist()) == (["not a", "a"], [1, 1, 0, 1])
    with pytest.raises(ValueError, match=r"choose from .*'b', 'c'"):
        votes.one_against_rest("d")


@pytest.mark.filterwarnings("error")
def test_a_comma_in_an_answer_parts_no_tags(read):
    votes = read('item,label\na,Yes\nb,"Yes, probably"\nc,"No, probably"\n')
    assert votes.one_against_rest("Yes").label.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,worker1,label1,worker2,label2\na,al,x,bo,x\nb,bo,y,al,y\n", "'worker1': does not"),
        ("item,al,al sure,bo,bo sure\na,x,high,y,low\nb,y,low,x,high\n", "'al sure': does not"),
        ("item,al,al_conf,bo,bo_conf\na,1,2,1,2\nb,2,2,2,2\n", "'al_conf': does not"),
        ("item,al,bo,Final label\na,x,x,x\nb,y,x,y\n", "'Final label': does not"),
        ("item,al,bo,GroundTruth\na,x,x,x\nb,y,x,y\n", "'GroundTruth': does not"),
        ("item,cat,dog\na,x,\nb,,x\nc,x,\nd,,x\n", "could be classes that were ticked"),
        ("item,cat,dog\na,.5,.5\nb,1,0\nc,.33,.66\nd,0,1\n", "every row adds up to 1,"),
        ('{"item": "a", "label": ["x", "x", "y"]}', "row 1.* set of tags .* several people's"),
    ],
)
def test_what_only_looks_like_votes_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_label_that_sums_up_other_columns_is_asked_about(read):
    content = "item,al,bo,cy,label\na,x,x,y,x\nb,y,,Y,y\nc,x,y,x,x\n"
    with pytest.raises(ValueError, match=r"--label-column 'label' .* or --ignore label"):
        read(content)
    assert len(read(content, label_column="label").label) == 3
    assert read(content, ignore="label").annotators.tolist() == ["al", "bo", "cy"]
    assert len(read("item,old,tall,label\na,0,0,1\nb,1,1,0\nc,1,1,1\n").label) == 3


def test_a_dash_among_words_needs_attention(read, recwarn):
    assert read("item,al,bo\na,+,-\nb,-,+\n").classes.tolist() == ["+", "-"]
    assert not recwarn
    with pytest.warns(UserWarning, match="took '-' for a class"):
        read("item,al,bo\na,x,-\nb,y,y\nc,-,x\n")


def test_a_table_in_markdown(read):
    with logs("2 of 5 rows: a rule around the data"):
        votes = read("```\n| item | label |\n|:---|---:|\n| a | x |\n| b | y |\n```")
    assert (votes.item.tolist(), votes.classes.tolist()) == ([0, 1], ["x", "y"])


@pytest.mark.parametrize(
    "content",
    [
        "item,cat,comment,label\na,3,0,cat\nb,1,2,comment\n",
        "item,cat,comment,Total,notes\na,3,0,3,hard\nb,1,2,3,\n",
        "item,cat,comment,All\na,3,0,3\nb,1,2,3\n",
        "item,label,size\na,cat,3\nb,Cat,1\nb,comment,2\n",
    ],
)
def test_counts_beside_a_majority_or_a_total(read, content):
    votes = read(content, "ab", counts=True)
    assert votes.classes.tolist() in (["cat", "comment"], ["Cat", "comment"])
    assert votes.counts().tolist() == [[3, 0], [1, 2]]


def test_counts_that_are_declared_are_never_passed_over(read):
    with pytest.raises(ValueError, match="'total': is not the sum"):
        read("item,cat,dog,total\na,3,0,4\n", counts=True)
    with pytest.raises(ValueError, match="any of 'size', 'day' could hold the counts"):
        read("item,label,size,day\na,cat,3,1\n", counts=True)
    with pytest.warns(UserWarning, match="has no counts"):
        read("item,label\na,cat\n", counts=True)


@pytest.mark.parametrize(
    ("content", "classes"),
    [
        ("item;al;bo\na;cat;#NV\nb;\\N;dog\nc;cat;cat\u200b\n", ["cat", "dog"]),
        ('{"item": "a", "label": ["y", "x"]}\n{"item": "b", "label": []}', ["(none)", "x;y"]),
        (
            "item,label,p_1.1,p_1.10,p_NA\na,NA,0,0,1\nb,1.10,0,1,0\nc,1.1,1,0,0\n",
            ["1.1", "1.10", "NA"],
        ),
    ],
)
def test_classes_are_what_their_writer_meant(read, content, classes):
    assert read(content).classes.tolist() == classes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("panel_sizes", [[1, 2, 12], [10, 20, 200]])
def test_counts_from_panels_of_very_different_sizes_need_attention(panel_sizes, read):
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.multinomial(panel_sizes * 10, [0.5, 0.5]), columns=["cat", "dog"])
    content = counts.to_csv(index_label="item")
    with pytest.warns(UserWarning, match="could be counts of votes; pass --counts or --no-counts"):
        read(content, range(30))
    assert read(content, range(30), counts=False).annotators.tolist() == ["cat", "dog"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("lowest", "highest"), [(0, 1), (0, 4), (1, 5), (0, 10), (0, 100)])
def test_ordinary_ratings_raise_no_doubt_of_counts(lowest, highest, read):
    rng = np.random.default_rng(0)
    scores = (rng.random((40, 1)) + rng.normal(0, 0.1, (40, 3))).clip(0, 1)
    ratings = pd.DataFrame(lowest + scores * (highest - lowest), columns=["al", "bo", "cy"])
    votes = read(ratings.round().astype(int).to_csv(index_label="item"), range(40))
    assert len(votes.label) == 120
