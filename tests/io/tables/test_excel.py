"""Workbooks are read as they look."""

import openpyxl
import pytest

from ambigp.io.tables.reading import read_table


def test_merged_cells_each_hold_their_value_but_a_title_stays_a_title(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        ["Round 1"],
        ["item", "ann", "bo"],
        ["a", "cat", "dog"],
        ["b", None, "cat"],
        ["c", "dog"],
    ]
    for row in rows:
        book.active.append(row)
    for cells in ("A1:C1", "B3:B4", "B5:C5"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "votes.xlsx")
    frame = read_table(tmp_path / "votes.xlsx").frame
    assert frame.to_dict("list") == {
        "item": ["a", "b", "c"],
        "ann": ["cat", "cat", "dog"],
        "bo": ["dog", "cat", "dog"],
    }


def test_a_formula_that_was_never_calculated_needs_attention(tmp_path):
    book = openpyxl.Workbook()
    for row in (["item", "size"], ["a", 1], ["b", "=B2+1"], ["c", '=IF(B2<2,"x","y")']):
        book.active.append(row)
    book.save(tmp_path / "f.xlsx")
    with pytest.warns(UserWarning, match=r"2 formulas without a saved value .*first at B3"):
        assert read_table(tmp_path / "f.xlsx").frame["size"].isna().tolist() == [False, True, True]
