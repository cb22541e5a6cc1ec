"""Split text into rows of cells, whether it is a table or has a token on each line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ambigp.io.tables.header import SAMPLE_ROWS, NumberedRow, has_usual_name, is_number

SPACES = " "
"""The delimiter that stands for any run of spaces and tabs."""
ONE_COLUMN = "\x07"
"""A delimiter that no text has."""

_DELIMITERS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
_QUOTED_CELL = re.compile(r'(?<![^\t;|, \r\n])"(?:[^"]|"")*+"(?![^\t;|, \r\n])')
# A quotation mark that starts a cell and does not end it.
_STRAY_QUOTE = {
    "\t": re.compile(rb'"(?<![^\t\r\n]")(?!(?:[^"\t\r\n]|"")*+" *(?![^\t\r\n]))'),
    SPACES: re.compile(rb'"(?<!\S")(?!(?! )(?:[^"\t\r\n]|"")*+"(?!\S))'),
}
# A line of quoted names, and the quoted cell that starts the next line.
_R_TABLE = re.compile(rb'"[^"\n]*"([ \t,;|]"[^"\n]*")*\r?\n"[^"\n]*"(?P<delimiter>[ \t,;|])')
_LONGEST_CELL = 2**31 - 1  # the csv module's own limit, 131,072, is less than a long document


def lines_of(data: bytes) -> Iterator[str]:
    """The lines of UTF-8 text with their endings, decoded a few at a time."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def with_row_names_column(data: bytes) -> bytes:
    """UTF-8 text, with an empty first name added to the header if R's `write.table` wrote it.

    R puts each row's name in quotes before the row, and no name above those, so the header is one
    cell short. It also writes a quotation mark within text as \\", which is doubled here instead.
    """
    if not (start := _R_TABLE.match(data)):
        return data
    delimiter, text = start["delimiter"].decode(), data.replace(b'\\"', b'""')
    try:
        sample = islice(split_rows(lines_of(text), delimiter, ""), SAMPLE_ROWS)
        names, *rows = (cells for _, cells in sample if any(cells))
    except ValueError:  # the reader will say what is wrong with the file
        return data
    is_one_short = {len(row) for row in rows} == {len(names) + 1} and any(row[-1] for row in rows)
    if not is_one_short or len({row[0] for row in rows}) < len(rows):
        return data
    # A title above a header is as short, so the second line has to look like data.
    is_below_title = has_usual_name(rows[0]) or (len(names) == 1 and not has_usual_name(names))
    if is_below_title and delimiter != SPACES and rows[0][0] != "1":
        return data
    return b'""' + start["delimiter"] + text


def find_delimiter(sample: Sequence[str], *, tokens: bool = False) -> str:
    """The delimiter that splits the most lines into the same number of cells.

    Args:
        sample: The first lines that are not empty, with their endings.
        tokens: Whether each line holds one token, so that spaces may well part the cells.
    """
    lines = re.findall(r"[^\r\n]+", _QUOTED_CELL.sub("quoted", "".join(sample)))
    rows = {delimiter: [line.split(delimiter) for line in lines] for delimiter in _DELIMITERS}
    rows[SPACES] = [re.findall(r"[^ \t]+", line) for line in lines]

    def agreement(delimiter: str) -> int:
        """How many lines the `delimiter` splits into the commonest number of cells above one."""
        widths = Counter(len(row) for row in rows[delimiter] if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_DELIMITERS, key=agreement)
    if tokens:
        in_most_lines = 2 * sum(best in line for line in lines) > len(lines)
        if best != "\t" and in_most_lines and agreement(best) >= agreement(SPACES):
            return best
        tabbed = sum("\t" in line.strip() for line in lines)
        spaced = sum(" " in line.strip() and "\t" not in line.strip() for line in lines)
        return "\t" if tabbed > spaced else SPACES
    if lines and re.fullmatch("quoted( quoted)+", lines[0]):  # names, as R writes them
        return SPACES
    if agreement(best) > 0:
        return ONE_COLUMN if _is_prose(rows[best]) else best
    if not lines:
        return ONE_COLUMN
    first, last = rows[SPACES][0], rows[SPACES][-1]
    is_matrix = len(last) > 1 and all(map(is_number, last))
    has_header = has_usual_name(first) and agreement(SPACES) == len(lines)
    # Without quotes, R's row names show only in rows that are all one cell wider than the header.
    has_row_names = (
        len(first) > 1
        and {len(row) for row in rows[SPACES][1:]} == {len(first) + 1}
        and all(any(map(is_number, row)) or has_usual_name(first) for row in rows[SPACES][1:])
    )
    return SPACES if is_matrix or has_header or has_row_names else ","


def _is_prose(rows: list[list[str]]) -> bool:
    """Whether this is one column of texts, in which the delimiter turns up here and there."""
    parted = [row for row in rows if len(row) > 1]
    tabular = any(has_usual_name(row) or sum(map(bool, map(str.strip, row))) < 2 for row in parted)
    return len(rows[0]) == 1 and 2 * len(parted) < len(rows) and not tabular


def has_stray_quote(data: bytes, delimiter: str) -> bool:
    """Whether text with tabs or spaces shows that its writer did not put cells in quotes."""
    return delimiter in _STRAY_QUOTE and _STRAY_QUOTE[delimiter].search(data) is not None


def split_rows(
    lines: Iterable[str], delimiter: str, source: str, *, quoted: bool = True, padded: bool = True
) -> Iterator[NumberedRow]:
    """Each row's line number and cells.

    Args:
        lines: The text, with its line endings.
        delimiter: What parts the cells, as `find_delimiter` gives it.
        source: What messages call the text.
        quoted: Whether cells may be in quotes. If not, a quotation mark is text.
        padded: Whether spaces may stand before such quotes. If so, no cell starts with a space.
    """
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    elif quoted:
        # Only a strict reader refuses an open quotation mark, which would swallow the rows below.
        # It also refuses spaces after a closing one, so those go first.
        padding = re.compile(rf'(?<=[^"{delimiter} ]") +(?=[{delimiter}\r\n]|$)')
        lines = (padding.sub("", line) if '" ' in line else line for line in lines)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=(quoted and padded) or delimiter == SPACES,
        strict=True,
    )
    while True:
        number = reader.line_num + 1
        process_limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise ValueError(
                f"{source}, row {number}: cannot be split into cells ({error}); "
                "look for a quotation mark that is not closed"
            ) from error
        finally:
            csv.field_size_limit(process_limit)
        if cells is None:
            return
        yield number, cells
