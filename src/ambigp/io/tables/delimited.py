"""Read a table whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.header import (
    SAMPLE_ROWS,
    Header,
    NumberedRow,
    below_header,
    find_header,
    table_from_rows,
)
from ambigp.io.tables.splitting import (
    SPACES,
    find_delimiter,
    has_stray_quote,
    lines_of,
    split_rows,
    with_row_names_column,
)
from ambigp.io.tables.table import Table


def read_delimited(data: bytes, source: str) -> Table:
    """Read UTF-8 text as a table of text, indexed by line number."""
    data = with_row_names_column(data)
    delimiter = find_delimiter(list(islice(filter(str.strip, lines_of(data)), SAMPLE_ROWS)))
    has_quoted_names = delimiter == SPACES and data.startswith(b'"')  # as R writes them
    quoted = has_quoted_names or not (
        has_stray_quote(data, delimiter) and _has_a_row_on_each_line(data)
    )
    # Spaces after a delimiter are a text's own, unless the file puts them before quoted cells.
    padded = re.search(rb' (?<![^%s\r\n] ) *"[^"]' % delimiter.encode(), data) is not None
    rows = split_rows(lines_of(data), delimiter, source, quoted=quoted, padded=padded)
    sample = list(islice(rows, SAMPLE_ROWS))
    header = find_header(sample, source)
    if delimiter == SPACES and header.names[0] == "#" and _lacks_a_cell(sample, header):
        header = replace(header, names=header.names[1:])  # as numpy.savetxt writes it
    table = None
    # Arrow takes a quotation mark after a space for text.
    is_long = len(sample) == SAMPLE_ROWS and header.start < SAMPLE_ROWS
    if is_long and delimiter != SPACES and quoted and not padded:
        table = _read_regular(data, delimiter, header, sample[header.start][0], source)
    if table is None:
        every_row = [*sample, *rows]
        table = table_from_rows(every_row, header, source)
        table = replace(table, short_rows=_short_rows(every_row[header.start :], header))
    return replace(table, decimal_comma=delimiter == ";")


def _lacks_a_cell(sample: Sequence[NumberedRow], header: Header) -> bool:
    """Whether every row of data has fewer cells than the header."""
    return all(len(cells) < len(header.names) for _, cells in sample[header.start :])


def _short_rows(rows: Sequence[NumberedRow], header: Header) -> tuple[int, ...]:
    """The numbers of the rows that have fewer cells than both the header and some other row."""
    widths = {number: len(cells) for number, cells in rows if any(map(str.strip, cells))}
    num_named = max((number for number, name in enumerate(header.names, 1) if name), default=0)
    full = min(num_named, max(widths.values(), default=0))
    return tuple(number for number, width in widths.items() if width < full)


def _has_a_row_on_each_line(data: bytes) -> bool:
    """Whether all lines have as many tabs, so that no quoted cell holds a tab or a line break."""
    return len({line.count("\t") for line in lines_of(data) if line.strip()}) == 1


def _read_regular(
    data: bytes, delimiter: str, header: Header, first_line: int, source: str
) -> Table | None:
    """Read with Arrow, which is fast, if every line is one row as wide as the header."""
    names = [str(position) for position in range(len(header.names))]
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
    return below_header(frame, header, source)
