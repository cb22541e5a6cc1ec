"""Find the header among the first rows of a table, a sheet or a file of tokens."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from statistics import median_high

import pandas as pd

from ambigp.io.account import Account
from ambigp.io.messages import inform, listing, note
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.table import Table, default_names

type Row = tuple[int, list[str]]  # the number that an editor shows, and the cells

SAMPLE_ROWS = 100
TITLE, REPEATED_HEADER = "a title above the header", "a repeated header"
_USUAL_KEYS = {name_key(name) for names in USUAL_NAMES.values() for name in names}
_NUMBER = re.compile(r"[+-]?([\d.,]*\d\.?(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """What stands above a table's data.

    Attributes:
        names: The columns' names.
        start: The position among the rows at which the data start.
        titles: The numbers of the rows above the names that are not empty.
        named: False if the file gives no names, so that they are x0, x1, ...
    """

    names: list[str]
    start: int
    titles: list[int]
    named: bool = True

    def is_repeated_in(self, row: Row, source: str) -> bool:
        """Whether a row of data is the header again, as where files were joined end to end."""
        number, cells = row
        keys = [name_key(name) for name in self.names if name]
        row_keys = [name_key(cell.lstrip("\ufeff")) for cell in cells if cell.strip()]
        if not self.named or len(keys) < 2 or all(map(is_number, keys)):
            return False
        if row_keys != keys and sorted(row_keys) == sorted(keys):
            raise ValueError(
                f"{source}, row {number}: a second header has the order {listing(cells)}; "
                "put the columns in one order, or keep the parts in files of their own"
            )
        return row_keys == keys


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def find_header(rows: Sequence[Row], source: str) -> Header:
    """Skip any title rows, and tell a header from a first row of numbers."""
    cells = [[cell.strip() for cell in row] for _, row in rows]
    if not any(map(any, cells)):
        raise ValueError(f"{source}: the file is empty; check that this is the right file")
    if header := known_header(rows, has_usual_name):
        return header
    position = min(_wide_enough(cells))
    number, names = rows[position][0], cells[position]
    titles = {
        rows[above][0]: "".join(cells[above]) for above in range(position) if any(cells[above])
    }
    if not _is_data(names) or _numbers_the_columns(names, cells[position + 1 :]):
        if all(map(is_number, names)):
            note(source, f"took row {number}, whose numbers count up, for the column names")
        return Header(names, position + 1, list(titles))
    if not all(title.startswith("#") for title in titles.values()):
        raise ValueError(
            f"{source}, row {number}: expected column names but found numbers; "
            "put a name for every column in the row above"
        )
    inform(source, f"found no column names, so took row {number} for the first item")
    return Header(default_names(len(names)), position, list(titles), named=False)


def known_header(rows: Sequence[Row], names_columns: Callable[[list[str]], bool]) -> Header | None:
    """The header, if `names_columns` knows one by its names.

    A title can be as wide as a narrow table. So the header is the fullest such row that is fuller
    than all above it, or set off from them by a gap.
    """
    cells = [[cell.strip() for cell in row] for _, row in rows]
    sizes = [sum(map(bool, row)) for row in cells]
    candidates = [
        position
        for position in _wide_enough(cells)
        if (position == 0 or sizes[position - 1] == 0 or sizes[position] > max(sizes[:position]))
        and names_columns(cells[position])
    ]
    if not candidates:
        return None
    position = max(candidates, key=sizes.__getitem__)
    return Header(
        cells[position], position + 1, [rows[above][0] for above in range(position) if sizes[above]]
    )


def _wide_enough(cells: list[list[str]]) -> list[int]:
    """The positions of the rows that have too many cells to be a title or a remark."""
    sizes = [sum(map(bool, row)) for row in cells]
    typical = median_high(size for size in sizes if size)
    return [
        position
        for position, (row, size) in enumerate(zip(cells, sizes, strict=True))
        if (2 * size > typical and size >= min(2, typical))
        # pandas leaves the name of its index empty, as in ",label"
        or (typical > 1 and len(row) == 2 and row[1] > row[0] == "")
    ]


def table_from_rows(rows: Sequence[Row], header: Header, source: str) -> Table:
    """The rows below the header as a table of text, with short rows padded."""
    body = {number: cells for number, cells in rows[header.start :] if any(map(str.strip, cells))}
    columns = list(zip_longest(header.names, *body.values(), fillvalue=""))
    frame = pd.DataFrame(dict(enumerate(column[1:] for column in columns)), list(body), dtype=TEXT)
    frame.columns = [column[0] for column in columns]
    return below_header(frame, header, source)


def below_header(frame: pd.DataFrame, header: Header, source: str) -> Table:
    """The rows below `header` as a table, without its repeats. Those and the titles are logged."""
    if not header.named:
        frame = frame[(frame != "").any(axis=1)]
    # Only a row that has a name in its last named column needs a closer look.
    last_named = max((position for position, name in enumerate(header.names) if name), default=0)
    last_cells = frame.iloc[:, last_named].str.strip().str.lower()
    suspects = frame[last_cells.isin([name.lower() for name in header.names if name])]
    repeats = [
        number
        for number, *cells in suspects.itertuples()
        if header.is_repeated_in((number, cells), source)
    ]
    is_ruled = header.named and len(frame) > 0 and _is_rule(frame.iloc[0].tolist())
    rules = [frame.index[0]] if is_ruled else []
    data_rows = frame.drop(index=rules + repeats) if rules or repeats else frame
    account = Account(source, "row")
    account.set_aside(TITLE, header.titles)
    account.set_aside("a rule under the header", rules)
    account.set_aside(REPEATED_HEADER, repeats)
    account.close(total=len(header.titles) + len(frame), used=len(data_rows))
    return Table(data_rows, source, header.named, guarded=True)


def _is_rule(row: list[str]) -> bool:
    """Whether a row is only dashes, as Markdown and databases draw under a header."""
    text = "".join(row)
    return "---" in text and not text.strip("-+:| ")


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
