import numpy as np
import pandas as pd
import pytest
from accounts import logs
from numpy.testing import assert_array_equal

from ambigp.io.votes import Votes
from ambigp.io.votes.memory import as_votes

pytestmark = pytest.mark.filterwarnings("error")

ITEMS = pd.Index(["c", "a", "b"])
LONG = pd.DataFrame(
    [("a", "bo", "dog"), ("c", "bo", "cat"), ("c", "al", "dog"), ("c", "cy", "eel")],
    columns=["item", "annotator", "label"],
)
WIDE = LONG.pivot(index="item", columns="annotator", values="label")
COUNTS = [[1, 1, 1], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "form",
    [
        LONG,
        LONG[::-1],
        LONG.set_axis(["task", "worker", "label"], axis=1),
        LONG.set_axis([" Item ID", "RATER", "Answer"], axis=1),
        LONG.assign(id=range(4)),
        LONG.astype("category"),
        LONG.set_index("item"),
        LONG.set_index(["item", "annotator"]),
        WIDE,
        WIDE.reset_index(),
        WIDE.reindex(["a", "b", "c"]).rename_axis(None),
        WIDE.reindex(ITEMS).reset_index(drop=True),
        WIDE.astype("string"),
        WIDE.fillna(""),
    ],
)
def test_every_form_gives_the_same_votes(form):
    votes = as_votes(form, ITEMS)
    assert votes.item.tolist() == [0, 0, 0, 1]
    assert votes.annotator.tolist() == [0, 1, 2, 1]
    assert votes.label.tolist() == [1, 0, 2, 1]
    assert votes.classes.tolist() == ["cat", "dog", "eel"]
    assert votes.annotators.tolist() == ["al", "bo", "cy"]
    assert votes.items.tolist() == ["c", "a", "b"]
    assert votes.named


def test_counts_and_panels():
    votes = as_votes(LONG, ITEMS)
    labels, annotators = votes.panels()
    assert votes.counts().tolist() == COUNTS
    assert labels.tolist() == [[1, 0, 2], [1, -1, -1], [-1, -1, -1]]
    assert annotators.tolist() == [[0, 1, 2], [1, -1, -1], [-1, -1, -1]]


@pytest.mark.parametrize(
    ("form", "classes", "kind"),
    [
        (np.array([[1, np.nan], [-1, 1], [np.nan, np.nan]]), [-1, 1], "i"),
        (np.array([[1, np.nan], [0, 1], [np.nan, np.nan]], np.float16), [0, 1], "i"),
        (np.ma.masked_equal([[1, 9], [0, 1], [9, 9]], 9), [0, 1], "i"),
        (pd.DataFrame([[1, pd.NA], [0, 1], [pd.NA, pd.NA]], dtype="Int64"), [0, 1], "i"),
        ([[True, None], [False, True], [None, None]], [False, True], "b"),
        ([["1", np.nan], ["0", "1"], [None, pd.NA]], ["0", "1"], "U"),
        ([[1.5, None], [0.5, 1.5], [None, None]], [0.5, 1.5], "f"),
    ],
)
def test_wide_labels_keep_their_type(form, classes, kind):
    votes = as_votes(form, ITEMS)
    assert (votes.classes.tolist(), votes.classes.dtype.kind) == (classes, kind)
    assert votes.counts().tolist() == [[0, 1], [1, 1], [0, 0]]


def test_a_vector_is_one_unnamed_vote_for_each_item():
    votes = as_votes(["y", None, "n"], ITEMS)
    assert votes.counts().tolist() == [[0, 1], [0, 0], [1, 0]]
    assert votes.annotator.tolist() == [-1, -1]
    assert not votes.named
    assert as_votes(np.array([1.0, 0.0, 1.0]), ITEMS).classes.dtype == float


def test_a_series_is_matched_by_id_only_if_both_sides_have_ids():
    assert as_votes(pd.Series([0, 1, 2], ["a", "b", "c"]), ITEMS).label.tolist() == [2, 0, 1]
    assert as_votes(pd.Series([0, 1, 2], [2, 0, 1]), pd.RangeIndex(3)).label.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", [None, "item"])
def test_a_frame_beside_an_array_is_matched_in_order_with_a_note(name):
    frame = pd.DataFrame({"al": [0, 1, 2]}, pd.Index([2, 0, 1], name=name))
    with pytest.warns(UserWarning, match="matched rows to X in order"):
        assert as_votes(frame, pd.RangeIndex(3)).label.tolist() == [0, 1, 2]
    assert as_votes(frame[:2], pd.RangeIndex(3)).item.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.array([[3, 0], [1, 2], [0, 3], [2, 1]]), "adds up to 3"),
        (np.array([[0, -1], [1, 1], [-1, 0], [0, 0]]), "took -1 for a class"),
        (pd.DataFrame({"item": [0, 1], "user": "ann", "label": [0, 1]}), "did not use 'user'"),
        (pd.DataFrame({"al": [0, 1, 1, 0], "Gold": [0, 1, 0, 0]}), "'Gold' for an annotator"),
    ],
)
def test_a_table_that_may_not_be_votes_gets_a_note(table, message):
    with pytest.warns(UserWarning, match=message):
        as_votes(table, pd.RangeIndex(4))


def test_numeric_ids_match_their_text():
    votes = as_votes(pd.DataFrame({"item": [7, 7], "label": [0, 0]}), pd.Index(["007", "7"]))
    assert votes.counts().tolist() == [[0], [2]]


def test_votes_follow_their_items():
    votes = as_votes(LONG, ITEMS)
    assert as_votes(votes, ITEMS[::-1]).counts().tolist() == COUNTS[::-1]
    assert as_votes(votes, pd.RangeIndex(3)).counts().tolist() == COUNTS


def test_an_exact_repeat_counts_once():
    with logs("1 of 5 rows: the annotator repeats it .first at row 1"):
        votes = as_votes(pd.concat([LONG, LONG[1:2]], ignore_index=True), ITEMS)
    assert votes.counts().tolist() == COUNTS


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (LONG.replace("al", "bo"), "row 2.*'bo' gave item 'c' the label 'dog'.*'cat' in row 1"),
        (LONG.replace("a", "z"), "row 0, column 'item': item 'z' is not among"),
        (WIDE.rename({"a": "z"}), "item 'z' is not among"),
        (LONG.rename(columns={"label": "y"}), "no label column"),
        (LONG.rename(columns={"item": "image"}), "no item column"),
        (LONG.assign(answer=1), "'label', 'answer' could be the label"),
        (LONG[:0], "no votes"),
        (np.full((3, 2), np.nan), "no votes"),
        ([0, 1], "2 rows for 3 items"),
        ([0, "a", 1], "not all text"),
        ([0, np.inf, 1], "infinity"),
        (np.zeros((3, 2, 2)), "shape"),
    ],
)
def test_errors(form, message):
    with pytest.raises(ValueError, match=message):
        as_votes(form, ITEMS)


def test_from_counts():
    assert Votes.from_counts(np.array(COUNTS), ITEMS).counts().tolist() == COUNTS
    frame = pd.DataFrame({"yes": [2, 0, 5], "no": [1, 0, 0]}, index=["a", "b", "c"])
    votes = Votes.from_counts(frame, ITEMS)
    assert votes.classes.tolist() == ["no", "yes"]
    assert votes.counts().tolist() == [[0, 5], [1, 2], [0, 0]]
    assert not votes.named


@pytest.mark.parametrize("value", [-1, 0.5, np.nan, np.inf])
def test_counts_are_whole_and_not_negative(value):
    with pytest.raises(ValueError, match=r"row 1, column 0: .* is not a count"):
        Votes.from_counts([[1, 0], [value, 1], [0, 0]], ITEMS)


@pytest.mark.parametrize("rows", [[1, 0], [0, 2, 0], [-1], [True, False, True], slice(1, 3), []])
def test_take(rows):
    votes = as_votes(LONG, ITEMS)
    subset = votes.take(rows)
    assert_array_equal(subset.counts(), votes.counts()[rows])
    assert_array_equal(subset.items, votes.items[rows])
    assert_array_equal(subset.panels()[1], votes.panels()[1][rows, : subset.panels()[1].shape[1]])


def test_one_against_rest():
    votes = as_votes(LONG, ITEMS).one_against_rest("Cat")
    assert votes.classes.tolist() == ["not cat", "cat"]
    assert votes.counts().tolist() == [[2, 1], [1, 0], [0, 0]]
    with pytest.raises(ValueError, match="choose from 'cat', 'dog', 'eel'"):
        as_votes(LONG, ITEMS).one_against_rest("fox")


@pytest.mark.parametrize(
    ("labels", "positive", "classes"),
    [
        ([-1, 1, 1], "-1", [1, -1]),
        ([False, True, True], "false", [True, False]),
        ([3, 4, 5], "3.0", ["not 3", "3"]),
    ],
)
def test_the_positive_class_comes_last(labels, positive, classes):
    votes = as_votes(labels, ITEMS).one_against_rest(positive)
    assert votes.classes.tolist() == classes
    assert votes.label.tolist() == [1, 0, 0]
