"""Find the header among the first rows of a text file or a sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from statistics import median_high

import pandas as pd

from ambigp.io.messages import note, plural, quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.table import Table, default_names

type Row = tuple[int, list[str]]  # the number that an editor shows, and the cells

SAMPLE_ROWS = 100
_USUAL_KEYS = {name_key(name) for names in USUAL_NAMES.values() for name in names}
_NUMBER = re.compile(r"[+-]?([\d.,]*\d\.?(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """The column names, and the position among the rows at which the data start."""

    names: list[str]
    start: int
    named: bool = True


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def find_header(rows: Sequence[Row], source: str) -> Header:
    """Skip any title rows, and tell a header from a first row of numbers."""
    cells = [[cell.strip() for cell in row] for _, row in rows]
    sizes = [sum(map(bool, row)) for row in cells]
    if not any(sizes):
        raise ValueError(f"{source}: the file is empty; check that this is the right file")
    at = _first_table_row(cells, sizes)
    number, names = rows[at][0], cells[at]
    titles = [" ".join(filter(None, row)) for row in cells[:at] if any(row)]
    named = not _is_data(names) or _numbers_the_columns(names, cells[at + 1 :])
    if not named and not all(title.startswith("#") for title in titles):
        raise ValueError(
            f"{source}, row {number}: expected column names but found numbers; "
            "put a name for every column in the row above"
        )
    if titles:
        skipped = plural(len(titles), "title row")
        note(source, f"skipped {skipped} above row {number}, starting {quote(titles[0])}")
    if not named:
        note(source, f"found no column names, so took row {number} for the first item")
        return Header(default_names(len(names)), at, named=False)
    if all(map(is_number, names)):
        note(source, f"took row {number}, whose numbers count up, for the column names")
    return Header(names, at + 1)


def table_from_rows(rows: Sequence[Row], header: Header, source: str) -> Table:
    """The rows below the header as a table of text, with short rows padded."""
    body = {number: cells for number, cells in rows[header.start :] if any(map(str.strip, cells))}
    columns = list(zip_longest(header.names, *body.values(), fillvalue=""))
    frame = pd.DataFrame(dict(enumerate(column[1:] for column in columns)), list(body), dtype=TEXT)
    frame.columns = [column[0] for column in columns]
    return Table(frame, source, header.named)


def _first_table_row(cells: list[list[str]], sizes: list[int]) -> int:
    """The position of the first row that is not a title or a remark."""
    typical = median_high(size for size in sizes if size)
    wide_enough = [
        at for at, size in enumerate(sizes) if 2 * size > typical and size >= min(2, typical)
    ]
    if typical > 1:  # pandas leaves the name of its index empty, as in ",label"
        wide_enough += [
            at for at, row in enumerate(cells) if len(row) == 2 and row[1] > row[0] == ""
        ]
    # A title can be as wide as a narrow table. A usual name settles it, in a row that is fuller
    # than all above it or set off from them by a gap.
    with_usual_name = [
        at
        for at in wide_enough
        if has_usual_name(cells[at])
        and (at == 0 or sizes[at - 1] == 0 or sizes[at] > max(sizes[:at]))
    ]
    if with_usual_name:
        return max(with_usual_name, key=sizes.__getitem__)
    return min(wide_enough)


def has_usual_name(row: list[str]) -> bool:
    """Whether a row has a cell such as "item" or "label"."""
    return any(name_key(cell) in _USUAL_KEYS for cell in row)


def _numbers_the_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row is rising whole numbers, as wavelengths are, above rows of other numbers."""
    if not all(cell.isdecimal() for cell in row) or len(below := list(filter(any, below))) < 5:
        return False
    rising = all(int(a) < int(b) for a, b in pairwise(row))
    return rising and not any(all(c.lstrip("+-").isdecimal() for c in each) for each in below)


def _is_data(row: list[str]) -> bool:
    """Whether a row is numbers, perhaps after an id, rather than names such as 0, 1, 2."""
    first, *rest = row
    if row == [str(position) for position in range(len(row))] and len(row) > 2:
        return False
    if has_usual_name(row) or not all(is_number(cell) for cell in rest if cell):
        return False
    return is_number(first) or (bool(first) and not all(cell.isdigit() for cell in rest if cell))
