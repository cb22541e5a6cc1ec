import numpy as np
import pandas as pd
import pytest

from ambigp.io.tables.reading import read_table
from ambigp.io.tables.table import Table, as_table
from ambigp.io.votes.build import build
from ambigp.io.votes.forms import LabelsAlone, Long, Wide
from ambigp.io.votes.memory import as_votes
from ambigp.io.votes.recognise import recognise

pytestmark = pytest.mark.filterwarnings("ignore:.*matched to the features in order")

ITEMS = pd.Index(["a", "b"])


@pytest.mark.parametrize(
    ("columns", "kind", "rows"),
    [
        ({"label": ["y", "n"]}, LabelsAlone, [0, 1]),
        ({"item": ["b", "b"], "label": ["y", "n"]}, Long, [1, 1]),
        ({"task": ["b", "a"], "worker": ["al", "bo"], "answer": ["y", "n"]}, Long, [1, 0]),
        ({"item": ["b", "a"], "al": ["y", "n"], "bo": ["n", "y"]}, Wide, [1, 0]),
    ],
)
def test_a_file_and_a_frame_have_the_same_form(tmp_path, columns, kind, rows):
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "v.csv", index=False)
    for table in (read_table(tmp_path / "v.csv"), as_table(frame, "votes", "")):
        form = recognise(table, ITEMS)
        assert (type(form), form.rows.tolist()) == (kind, rows)


def test_a_known_layout_needs_no_recognising():
    table = Table(pd.DataFrame({"by": ["bo", "al"], "choice": ["y", "n"]}), "export")
    votes = build(Long(table, np.array([1, 0]), label="choice", annotator="by"), ITEMS)
    assert votes.counts().tolist() == [[1, 0], [0, 1]]
    assert votes.annotators[votes.annotator].tolist() == ["al", "bo"]


def test_ids_alone_are_not_counts():
    with pytest.raises(ValueError, match="no votes"):
        as_votes(pd.DataFrame({"item": range(5)}), pd.RangeIndex(5))
