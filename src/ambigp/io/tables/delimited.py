"""Read text whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.header import (
    SAMPLE_ROWS,
    Header,
    Row,
    find_header,
    has_usual_name,
    is_number,
    table_from_rows,
)
from ambigp.io.tables.table import Table

_DELIMITERS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
_NO_DELIMITER = "\x07"  # which `as_utf8` allows in no text
_LONGEST_CELL = 2**31 - 1  # the csv module's own limit, 131,072, is less than a long document


def read_delimited(data: bytes, source: str) -> Table:
    """Read UTF-8 text as a table of text, indexed by line number."""
    earlier = csv.field_size_limit(_LONGEST_CELL)
    try:
        return _read(data, source)
    finally:
        csv.field_size_limit(earlier)


def _read(data: bytes, source: str) -> Table:
    delimiter = _find_delimiter(data)
    sample = list(islice(_rows(data, delimiter, source), SAMPLE_ROWS))
    header = find_header(sample, source)
    table = None
    if len(sample) == SAMPLE_ROWS > header.start and delimiter != " ":
        table = _read_regular(data, delimiter, header, sample[header.start][0], source)
    if table is None:
        table = table_from_rows(list(_rows(data, delimiter, source)), header, source)
    return replace(table, decimal_comma=delimiter == ";")


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _find_delimiter(data: bytes) -> str:
    """The delimiter that splits the most lines into the same number of cells."""
    lines = list(islice(filter(str.strip, _lines(data)), SAMPLE_ROWS))

    def split(delimiter: str) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows += csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return rows

    def agreement(delimiter: str) -> int:
        widths = Counter(len(row) for row in split(delimiter) if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_DELIMITERS, key=agreement)
    if agreement(best) > 0:
        return _NO_DELIMITER if _is_prose(split(best)) else best
    last = lines[-1].split() if lines else []
    return " " if len(last) > 1 and all(map(is_number, last)) else ","


def _is_prose(rows: list[list[str]]) -> bool:
    """Whether this is one column of texts, in which the delimiter turns up here and there."""
    parted = [row for row in rows if len(row) > 1]
    tabular = any(has_usual_name(row) or sum(map(bool, row)) < 2 for row in parted)
    return len(rows[0]) == 1 and 2 * len(parted) < len(rows) and not tabular


def _rows(data: bytes, delimiter: str, source: str) -> Iterator[Row]:
    # Only a strict reader refuses an open quotation mark, which would swallow the rows below.
    # It also refuses spaces after a closing one, so those go first.
    padding = re.compile(rf'(?<=[^"{delimiter} ]") +(?=[{delimiter}\r\n]|$)')
    lines = (padding.sub("", text) if '" ' in text else text for text in _lines(data))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{source}, row {line}: cannot be split into cells ({error}); "
            "look for a quotation mark that is not closed"
        ) from error


def _read_regular(
    data: bytes, delimiter: str, header: Header, first_line: int, source: str
) -> Table | None:
    """Read with Arrow, which is fast, if every line is one row as wide as the header."""
    names = [str(position) for position in range(len(header.names))]
    if f'{delimiter} "'.encode() in data:  # Arrow takes a quotation mark after a space for text
        return None
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=first_line - 1, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    last_line = (data.count(b"\n") or data.count(b"\r")) + (not data.endswith((b"\n", b"\r")))
    lines = pd.RangeIndex(first_line, last_line + 1)
    if len(lines) != cells.num_rows:
        return None
    frame = cells.to_pandas(types_mapper=lambda _: TEXT)
    frame.index, frame.columns = lines, header.names
    if not header.named:
        frame = frame[(frame != "").any(axis=1)]
    return Table(frame, source, header.named)
