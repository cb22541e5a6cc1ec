"""The one reader for all tables. A file's format is told from its content, not its name."""

import gzip
import io
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ambigp.io.messages import note, plural, quote
from ambigp.io.tables.arrays import read_npy, read_npz
from ambigp.io.tables.cells import as_text, unguard, unguarded
from ambigp.io.tables.delimited import read_delimited
from ambigp.io.tables.records import read_json, read_parquet, spread_lists
from ambigp.io.tables.table import Table, is_unnamed, parsing
from ambigp.io.tables.text import as_utf8

FORMATS = "CSV, xlsx, Parquet, JSON Lines, npy or npz"
_HEAD_BYTES = 2**16  # bytes


def read_table(path: str | os.PathLike[str]) -> Table:
    """Read a CSV, xlsx, Parquet, JSON Lines, npy or npz file, gzipped or not.

    Column names are distinct. A column holds numbers if the file stores it so, and otherwise
    text without surrounding spaces, with NA for an empty cell. Empty rows are left out.
    Columns that have values but no name are called "Unnamed: 0" and so on, as in pandas.
    """
    return tidy(read_stored(path))


def read_stored(
    path: str | os.PathLike[str], most_bytes: int | None = None, limited_start: bytes = b""
) -> Table:
    """A file's cells as it stores them: text with its spaces, and JSON's lists and objects.

    The arguments are those of `read_bytes`.
    """
    return _parse(read_bytes(path, most_bytes, limited_start), os.fspath(path))


def read_bytes(
    path: str | os.PathLike[str], most_bytes: int | None = None, limited_start: bytes = b""
) -> bytes:
    """A file's content, unpacked if it is gzipped.

    Args:
        path: The file.
        most_bytes: A file that holds more, packed or unpacked, is refused. None sets no limit.
        limited_start: A pattern that a file's first bytes must match for that limit to apply.
    """
    source = os.fspath(path)

    def limited_read(stream: io.BufferedIOBase, size: int) -> bytes:
        head = stream.read(_HEAD_BYTES)
        if most_bytes is None or not re.match(limited_start, head):
            return head + stream.read()
        if size <= most_bytes:
            content = head + stream.read(most_bytes)
            if len(content) <= most_bytes:
                return content
        raise ValueError(f"{source}: holds over {most_bytes:,} bytes; split it into several")

    try:
        with Path(path).open("rb") as stream:
            data = limited_read(stream, os.fstat(stream.fileno()).st_size)
    except OSError as error:
        advice = "name a file inside it" if Path(path).is_dir() else "check the path"
        raise type(error)(f"cannot read {source}: {error.strerror}; {advice}") from error
    if data.startswith(b"\x1f\x8b"):
        with parsing(source, "gzip", (OSError, EOFError, zlib.error)):
            data = limited_read(gzip.GzipFile(fileobj=io.BytesIO(data)), 0)
    return data


def _parse(data: bytes, source: str) -> Table:
    """The cells of a file, in whichever format its first bytes show."""
    if data.startswith(b"PAR1") and b"\0" in data[:4096]:
        return read_parquet(data, source)
    if data.startswith(b"\x93NUMPY"):
        return read_npy(data, source)
    if data.startswith(b"PK\x03\x04"):
        if b"xl/workbook.xml" in data:
            from ambigp.io.tables.excel import read_excel  # openpyxl is slow to import

            return read_excel(data, source)
        if b".npy" in data:
            return read_npz(data, source)
        raise ValueError(
            f"{source}: an archive that is damaged or not xlsx or npz; unpack it, "
            f"or save the table as {FORMATS}"
        )
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{source}: an old or locked Excel file; save it as plain xlsx or CSV")
    if re.match(rb"\x80[\x02-\x05]", data):
        raise ValueError(f"{source}: a pickle, which could run code; save the table as {FORMATS}")
    if (text := as_utf8(data, source)) is None:
        raise ValueError(f"{source}: not a readable table; save it as UTF-8 {FORMATS}")
    if re.match(rb'(.*\n)?\s*(\[\s*)?\{\s*["}]', text):  # a stray first line is a JSON error
        return read_json(text, source)
    return read_delimited(text, source)


def tidy(table: Table) -> Table:
    """Clean up a table from `read_stored`: spread its lists, trim its text, drop what is empty."""
    table = spread_lists(table)
    columns: dict[str, pd.Series] = {}
    filled = np.zeros(len(table.frame), dtype=bool)
    for position, (label, cells) in enumerate(table.frame.items()):
        if table.guarded:
            label, cells = unguard(label), unguarded(cells)
        name = " ".join(str(label).split())
        if not name or is_unnamed(name):
            name = f"Unnamed: {position}"
        column = cells if cells.dtype.kind in "iuf" else as_text(cells)
        present = column.notna().to_numpy()
        if is_unnamed(name) and not present.any():
            continue
        if is_unnamed(name) and not all(map(is_unnamed, columns)):
            first_row = present.argmax()
            problem = (
                f"column {position + 1} holds {quote(column.iloc[first_row])} but has no name; "
                "name it in the header, or put quotes around text that holds the delimiter"
            )
            if present.all() and position == table.frame.shape[1] - 1:
                problem += (
                    ". If it is the first column that lacks its name, as the row names of R's "
                    "write.table do, add that name or save the table with write.csv"
                )
            raise table.error(problem, first_row)
        if name in columns:
            raise table.error("two columns have this name; rename or delete one", column=name)
        columns[name] = column
        filled |= present
    if not filled.any():
        raise table.error("there are no rows of data; check that this is the right file")
    if table.short_rows:
        note(
            table.source,
            f"found fewer cells than the header has in {plural(len(table.short_rows), 'row')} "
            f"(first at row {table.short_rows[0]}), and took the last ones for empty",
        )
    frame = pd.DataFrame(columns, copy=False)
    # In a table without names, a row's position is its id, so even an empty row must stay.
    data_rows = frame if filled.all() or not table.named else frame[filled]
    return replace(table, frame=data_rows, guarded=False, short_rows=())
