"""Read the table in an xlsx workbook."""

import io
import re
import warnings
from contextlib import closing
from datetime import datetime, time

import openpyxl
from openpyxl.cell.read_only import EmptyCell, ReadOnlyCell
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet.cell_range import CellRange

from ambigp.io.messages import inform, listing, note, plural, quote
from ambigp.io.tables.cells import cell_text
from ambigp.io.tables.header import SAMPLE_ROWS, NumberedRow, find_header, table_from_rows
from ambigp.io.tables.table import Table, parsing

# When it only reads, openpyxl tells of neither of these, so they are found in the sheet's XML.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z0-9:]+)"')
_UNCALCULATED = re.compile(  # a formula without a value, unless its value is empty text
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_excel(data: bytes, source: str) -> Table:
    """Read the one visible sheet that holds a table as text, indexed by row number."""
    with parsing(source, "xlsx"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        with closing(book):
            sheets = {sheet.title: _rows(sheet) for sheet in book.worksheets}
            xml = {sheet.title: _xml(sheet) for sheet in book.worksheets}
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
    for reference in _MERGED.findall(xml[tables[0]]):
        merged = CellRange(reference.decode())
        is_banner = merged.min_col == 1 and merged.max_col > 1  # as a note below the data is
        if merged.min_row > header.start and not is_banner:
            _fill(rows, merged)
    if uncalculated := _UNCALCULATED.findall(xml[tables[0]]):
        note(
            source,
            f"read {plural(len(uncalculated), 'formula')} without a saved value as empty (first "
            f"at {uncalculated[0].decode()}); open the file in a spreadsheet and save it again",
        )
    return table_from_rows(rows, header, source)


def _xml(sheet: ReadOnlyWorksheet) -> bytes:
    """A sheet as the workbook stores it."""
    with sheet._get_source() as stream:
        return bytes(stream.read())


def _fill(rows: list[NumberedRow], merged: CellRange) -> None:
    """Give each of some merged cells the value that they show, which only the first one holds."""
    block = [cells for _, cells in rows[merged.min_row - 1 : merged.max_row]]
    first, end = merged.min_col - 1, merged.max_col
    if block and len(block[0]) > first and (value := block[0][first]):
        for cells in block:
            cells.extend([""] * (end - len(cells)))
            cells[first:end] = [value] * (end - first)


def _rows(sheet: ReadOnlyWorksheet) -> list[NumberedRow]:
    """Each row of a sheet, with its number and its cells as text."""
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
