"""Read the table in an xlsx workbook."""

import io
import re
import warnings
from contextlib import closing
from datetime import datetime, time
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EmptyCell, ReadOnlyCell
from openpyxl.worksheet.cell_range import CellRange

from ambigp.io.messages import inform, listing, quote
from ambigp.io.tables.cells import cell_text
from ambigp.io.tables.header import SAMPLE_ROWS, NumberedRow, find_header, table_from_rows
from ambigp.io.tables.table import Table, parsing


def read_excel(data: bytes, source: str) -> Table:
    """Read the one visible sheet that holds a table as text, indexed by row number."""
    with parsing(source, "xlsx"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        with closing(openpyxl.load_workbook(io.BytesIO(data), True, data_only=True)) as book:
            sheets = {sheet.title: _rows(sheet) for sheet in book.worksheets}
            merged = {sheet.title: _merged_ranges(sheet) for sheet in book.worksheets}
            hidden = {sheet.title for sheet in book.worksheets if sheet.sheet_state != "visible"}
    filled = [name for name, rows in sheets.items() if any(any(cells) for _, cells in rows)]
    visible = [name for name in filled if name not in hidden]
    tables = [name for name in visible if _holds_table(sheets[name])] or visible
    if len(tables) > 1:
        raise ValueError(
            f"{source}: the sheets {listing(tables)} each hold a table; "
            "save the one to read as a file of its own"
        )
    if tables and len(filled) > 1:
        unread = listing(name for name in filled if name != tables[0])
        inform(source, f"read the sheet {quote(tables[0])} and not {unread}")
    rows = sheets[tables[0]] if tables else []
    header = find_header(rows[:SAMPLE_ROWS], source)
    for cells in merged[tables[0]]:
        is_banner = cells.min_col == 1 and cells.max_col > 1  # as a note below the data is
        if cells.min_row > header.start and not is_banner:
            _fill(rows, cells)
    return table_from_rows(rows, header, source)


def _merged_ranges(sheet: Any) -> list[CellRange]:
    """A sheet's merged cells, which openpyxl does not list when it only reads."""
    with sheet._get_source() as xml:
        references = re.findall(rb'<(?:\w+:)?mergeCell ref="([A-Z0-9:]+)"', xml.read())
    return [CellRange(reference.decode()) for reference in references]


def _fill(rows: list[NumberedRow], merged: CellRange) -> None:
    """Give each of some merged cells the value that they show, which only the first one holds."""
    block = [cells for _, cells in rows[merged.min_row - 1 : merged.max_row]]
    first, end = merged.min_col - 1, merged.max_col
    if block and len(block[0]) > first and (value := block[0][first]):
        for cells in block:
            cells.extend([""] * (end - len(cells)))
            cells[first:end] = [value] * (end - first)


def _rows(sheet: Any) -> list[NumberedRow]:  # openpyxl keeps the class of a read-only sheet private
    sheet.reset_dimensions()  # the size that a file states is often wrong
    return [(number, [_text(cell) for cell in row]) for number, row in enumerate(sheet.rows, 1)]


def _text(cell: ReadOnlyCell | EmptyCell) -> str:
    """A cell's value as text. Only a date, and zeros in front, follow how it is shown."""
    text = cell_text(cell.value)
    if isinstance(cell.value, datetime) and cell.value.time() == time():
        return text if "h" in cell.number_format.lower() else str(cell.value.date())
    if text.isdigit() and re.fullmatch("0+", cell.number_format):  # 7, shown as 007
        return text.zfill(len(cell.number_format))
    return text


def _holds_table(rows: list[NumberedRow]) -> bool:
    """Whether a sheet has two rows of two cells, which a title page does not."""
    return sum(sum(map(bool, cells)) > 1 for _, cells in rows) > 1
