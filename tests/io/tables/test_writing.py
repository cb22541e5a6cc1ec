import contextlib
import csv
import io

import pandas as pd
import pytest

from ambigp.io.tables.writing import write_csv


def written(frame, tmp_path):
    write_csv(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1+1"])
def test_formulas_stay_text(tmp_path, text, dtype):
    frame = pd.DataFrame({text: pd.Series([text], dtype=dtype)})
    frame.index = pd.Index([text], name="item")
    assert written(frame, tmp_path) == [["item", f"'{text}"], [f"'{text}", f"'{text}"]]
    assert frame.iloc[0, 0] == text


@pytest.mark.parametrize(
    "value", [-1, "-1", "+1", -0.5, "-1e-05", "007", "-", "a=b", "a\r=1", "é猫"]
)
def test_numbers_and_plain_text_are_unchanged(tmp_path, value):
    assert written(pd.DataFrame({"label": [value]}), tmp_path) == [["label"], [str(value)]]


def test_integers_beside_gaps_stay_integers(tmp_path):
    frame = pd.DataFrame({"item": ["a", "b"], "label": pd.Series([-1, None], dtype=object)})
    assert written(frame, tmp_path)[1:] == [["a", "-1"], ["b", ""]]


def test_standard_output_is_utf8_whatever_the_locale():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    with contextlib.redirect_stdout(stream):
        write_csv(pd.DataFrame({"label": ["猫"]}), None)
    assert stream.buffer.getvalue() == "label\n猫\n".encode()


def test_standard_output_that_takes_only_text():
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        write_csv(pd.DataFrame({"p": [0.25]}), None)
    assert stream.getvalue() == "p\n0.25\n"


def test_failure_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("earlier")
    with pytest.raises(UnicodeError):
        write_csv(pd.DataFrame({"label": ["\ud800"]}, dtype=object), path)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]
