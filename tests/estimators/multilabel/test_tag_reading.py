"""Every way of giving sets of tags reads as the same votes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ambigp.estimators.multilabel.reading import read_sets, with_text_labels
from ambigp.io.votes.memory import as_votes

LABELS = ["a;b", "(none)", "c", "a"]
TICKS = np.array([[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0]])


def read(y, gold=None, size=4):
    labels, tags = with_text_labels(y)
    votes, trusted, tags = read_sets(as_votes(labels, pd.RangeIndex(size)), [gold], tags)
    gold = None if trusted is None else [votes.classes[k] if k >= 0 else None for k in trusted]
    return votes.classes[votes.label].tolist(), tags.tolist(), gold


@pytest.mark.parametrize(
    "y",
    [
        ["b; a", "none", "c", "a"],
        ["A|b", "None of the above", "['c']", "a"],
        [["b", "a"], [], ["c"], ["a"]],
        [{"a", "b"}, set(), {"c"}, {"a"}],
        pd.Series([("a", "b"), (), np.array(["c"]), "a"]),
        pd.DataFrame({"item": range(4), "annotator": "al", "label": [["a", "b"], [], "c", {"a"}]}),
        pd.DataFrame({"al": [["a", "b"], [], None, None], "bo": [None, None, "c", "a"]}),
        pd.DataFrame(TICKS, columns=["a", "b", "c"]),
        pd.DataFrame(TICKS == 1, columns=["a", "b", "c"]).assign(item=range(4), worker="al"),
    ],
)
def test_forms_of_the_same_votes(y):
    labels, tags, _ = read(y)
    assert [label.lower() for label in labels] == LABELS
    assert [tag.lower() for tag in tags] == ["a", "b", "c"]


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_array, np.bool_])
def test_a_matrix_of_ticks_has_a_tag_for_each_column_even_an_empty_one(form):
    ticks = form(np.pad(TICKS, [(0, 0), (0, 1)]))
    assert read(ticks)[:2] == (["0;1", "(none)", "2", "0"], [0, 1, 2, 3])


def test_rows_of_equal_length_are_tags_unless_annotators_could_have_written_them():
    assert read([["a", "b"], ["c", "a"]], size=2)[0] == ["a;b", "a;c"]
    assert read([["a", "a"], ["c", "a"]], size=2)[0] == ["a", "a", "c", "a"]
    assert read([["a;b", "a"], ["c", None]], size=2)[0] == ["a;b", "a", "c"]


def test_tags_keep_their_names():
    roles = ["task", "answer", "worker"]
    assert read(pd.DataFrame(np.tile(TICKS, (2, 1)), columns=roles), size=8)[1] == roles
    assert read([[10, 2], [2], [], [1]])[1] == [1, 2, 10]
    assert read([{"x;y"}, {"x"}, {"x;y", "z"}, set()])[1] == ["x", "x;y", "z"]
    table = pd.DataFrame(TICKS, columns=["z", "none", "a"])
    assert read(table)[:2] == (["none;z", "(none)", "a", "z"], ["z", "none", "a"])


@pytest.mark.parametrize(
    "gold",
    [
        {1: ["c", "b"], 2: []},
        pd.Series(["c;B", "none"], [1, 2]),
        [None, {"b", "c"}, [], None],
        pd.DataFrame({"item": [1, 2], "a": 0, "b": [1, 0], "c": [1, 0]}),
    ],
)
def test_gold_may_be_a_set_that_nobody_voted_for(gold):
    assert read(LABELS, gold)[2] == [None, "b;c", "(none)", None]


def test_what_cannot_be_read_is_refused():
    with pytest.raises(ValueError, match="nobody voted for the tag 'd'"):
        read(LABELS, {0: "a;d"})
    with pytest.raises(ValueError, match="row 1 has a gap"):
        read(np.array([[1, 0], [np.nan, 1], [0, 0], [1, 1]]))
    with pytest.raises(ValueError, match="no vote holds any tag"):
        read([[], [], [], []])
