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
from ambigp.io.tables.cells import GAPS, TEXT
from ambigp.io.tables.table import Table, default_names

type NumberedRow = tuple[int, list[str]]  # the number that an editor shows, and the cells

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

    def is_repeated_in(self, row: NumberedRow, source: str) -> bool:
        """Whether a row of data is the header again, as where files were joined end to end."""
        number, cells = row
        keys = [name_key(name) for name in self.names if name]
        row_keys = [name_key(cell) for cell in cells if cell.strip()]
        if not self.named or len(keys) < 2 or all(map(is_number, keys)):
            return False
        if row_keys != keys and sorted(row_keys) == sorted(keys):
            raise ValueError(
                f"{source}, row {number}: a second header has the order {listing(cells)}; "
                "put the columns in one order, or keep the parts in files of their own"
            )
        num_same = sum(map(str.__eq__, row_keys, keys))
        if row_keys != keys and row_keys[:1] == keys[:1] and 2 * num_same > len(keys):
            new_names = listing(
                cell for cell in cells if cell.strip() and name_key(cell) not in keys
            )
            raise ValueError(
                f"{source}, row {number}: a second header has other columns, such as {new_names}; "
                "give all parts one header, or keep them in files of their own"
            )
        return row_keys == keys


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def find_header(rows: Sequence[NumberedRow], source: str) -> Header:
    """Skip any title rows, and tell a header from a first row of numbers."""
    cells = [[cell.strip() for cell in row] for _, row in rows]
    if not any(map(any, cells)):
        raise ValueError(f"{source}: the file is empty; check that this is the right file")

    def names_columns(names: list[str]) -> bool:
        return has_usual_name(names) and not _is_data_below_names(cells, cells.index(names))

    if header := known_header(rows, names_columns):
        return header
    position = min(_wide_enough(cells))
    number, names = rows[position][0], cells[position]
    titles = {
        rows[above][0]: "".join(cells[above]) for above in range(position) if any(cells[above])
    }
    below = [row for row in cells[position + 1 :] if any(row)]
    is_data = _is_data(names) or _is_like_rows_below(names, below)
    if not is_data or _numbers_the_columns(names, below):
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


def known_header(
    rows: Sequence[NumberedRow], names_columns: Callable[[list[str]], bool]
) -> Header | None:
    """The header, if `names_columns` knows one by its names.

    A title can be as wide as a narrow table, and can hold such a name. So a row has to stand out:
    it has more filled cells than every row above it, comments aside, or an empty row is above it.
    Of the rows that do, the fullest is the header.
    """
    cells = [[cell.strip() for cell in row] for _, row in rows]
    sizes = [sum(map(bool, row)) for row in cells]

    def stands_out(position: int) -> bool:
        above = [
            sizes[row] for row in range(position) if not "".join(cells[row][:1]).startswith("# ")
        ]
        return sizes[position] > max(above, default=0) or sizes[position - 1] == 0

    candidates = [
        position
        for position in _wide_enough(cells)
        if stands_out(position) and names_columns(cells[position])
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
        or (typical > 1 and len(row) == 2 and not row[0] and row[1])
    ]


def table_from_rows(rows: Sequence[NumberedRow], header: Header, source: str) -> Table:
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
    # Only a row that has a name in its first named column needs a closer look.
    first_named = next((column for column, name in enumerate(header.names) if name), 0)
    first_cells = frame.iloc[:, first_named].str.strip().str.lower()
    suspects = frame[first_cells.isin([name.lower() for name in header.names if name])]
    repeats = [
        number
        for number, *cells in suspects.itertuples()
        if header.is_repeated_in((number, cells), source)
    ]
    outer_rows = frame.index[:1].union(frame.index[-1:])
    rules = [number for number in outer_rows if _is_rule(frame.loc[number].tolist())]
    data_rows = frame.drop(index=rules + repeats) if rules or repeats else frame
    account = Account(source, "row")
    account.set_aside(TITLE, header.titles)
    account.set_aside("a rule around the data", rules)
    account.set_aside(REPEATED_HEADER, repeats)
    account.close(total=len(header.titles) + len(frame), used=len(data_rows))
    return Table(data_rows, source, header.named, guarded=True)


def _is_rule(row: list[str]) -> bool:
    """Whether a row is only dashes or a fence, as Markdown and databases draw around a table."""
    text = "".join(row)
    return text.strip() == "```" or ("---" in text and not text.strip("-+:| "))


def has_usual_name(row: list[str]) -> bool:
    """Whether a row has a cell such as "item" or "label"."""
    return any(name_key(cell) in _USUAL_KEYS for cell in row)


def _is_data_below_names(cells: list[list[str]], position: int) -> bool:
    """Whether a row with a usual name in it, such as "worker", is data under an earlier header.

    That takes a row above it that is as wide, and a sign of data: a number, a value that recurs,
    or pandas' empty first name in that row above.
    """
    row = cells[position]
    values = list(filter(None, row))
    as_wide = [above for above in cells[:position] if sum(map(bool, above[1:])) + 1 >= len(values)]
    as_wide = [above for above in as_wide if sum(map(bool, above)) > 1]
    if not as_wide:
        return False
    under_index = not as_wide[0][0] and not has_usual_name(row[:1])
    # A row that starts with the same usual name is a second header, in which names recur anyway.
    data_rows = [other for other in cells if other[:1] != row[:1] or not has_usual_name(row[:1])]
    return (
        under_index
        or any(map(is_number, values))
        or len(set(values)) < len(values)
        or _recurs(row, data_rows)
    )


def _is_like_rows_below(row: list[str], below: list[list[str]]) -> bool:
    """Whether a first row that has words or gaps is data, since it has numbers where others do.

    Numbers also name columns, but then they rise, as years and wavelengths do, or follow a name.
    """
    columns = [list(filter(None, column)) for column in zip(*below, strict=False)]
    over_numbers = [
        cell
        for cell, column in zip(row, columns, strict=False)
        if 2 * sum(map(is_number, column)) > len(column)
    ]
    numbers = list(filter(is_number, over_numbers))
    num_gaps = sum(cell in GAPS or cell in ("", "?") for cell in over_numbers)
    if (
        not (row[0] and numbers)
        or has_usual_name(row)
        or len(numbers) + num_gaps < len(over_numbers)
    ):
        return False
    if num_gaps or _recurs([cell if not is_number(cell) else "" for cell in row], below):
        return True
    values = pd.to_numeric(pd.Series(numbers).str.replace(",", "."), errors="coerce")
    follow_a_name = not is_number(row[0]) and all(map(str.isdecimal, numbers))
    return not (follow_a_name or values.is_monotonic_increasing)


def _recurs(row: list[str], rows: list[list[str]]) -> bool:
    """Whether any of a row's values stands in its own column in another of the `rows` too."""
    return any(
        cell and cell == other_cell
        for other in rows
        if other != row
        for cell, other_cell in zip(row, other, strict=False)
    )


def _numbers_the_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row is rising whole numbers, as wavelengths are, above rows of other numbers."""
    if not all(cell.isdecimal() for cell in row) or len(below) < 5:
        return False
    rising = all(int(earlier) < int(later) for earlier, later in pairwise(row))
    are_whole = (all(cell.lstrip("+-").isdecimal() for cell in cells) for cells in below)
    return rising and not any(are_whole)


def _is_data(row: list[str]) -> bool:
    """Whether a row is numbers, perhaps after an id, rather than names such as 0, 1, 2."""
    first, *later_cells = row
    if row == [str(position) for position in range(len(row))] and len(row) > 2:
        return False
    if has_usual_name(row) or not all(is_number(cell) for cell in later_cells if cell):
        return False
    if is_number(first):
        return True
    # After a word, whole numbers may be names, as in "town,2020,2021".
    return bool(first) and not all(cell.isdigit() for cell in later_cells if cell)
