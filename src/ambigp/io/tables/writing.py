"""Write results as CSV that is safe to open in a spreadsheet."""

import csv
import os
import re
import sys

import numpy as np
import pandas as pd

from ambigp.io.atomic import atomic_write
from ambigp.io.messages import printable
from ambigp.io.tables.cells import guard


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Write `frame` as UTF-8 to `path`, whole or not at all, or to standard output for None.

    The index is written if it has a name. Text that a spreadsheet would run as a formula gets a
    leading apostrophe, which `read_table` takes off again. Numbers, such as -1, get none.
    """
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    frame = frame.rename(columns=_inert)
    texts = list(frame.columns)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            frame.isetitem(position, np.frompyfunc(_inert, 1, 1)(column.to_numpy(object)))
            texts.extend(column.unique())
    # Before Python 3.13, minimal quoting lets a lone carriage return start a new row.
    # It also leaves a cell bare that is only a space, which would be read as empty.
    needs_quotes = any("\r" in text or text == " " for text in texts if isinstance(text, str))
    # Only commas in the header prove the delimiter, and only if it has no other.
    if frame.shape[1] > 1:
        hides_delimiter = re.search(r"[\t;|]", "".join(map(str, frame.columns)))
    else:
        hides_delimiter = re.search(r"[\s;|]", "".join(map(str, texts)))
    content = frame.to_csv(
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if needs_quotes or hides_delimiter else csv.QUOTE_MINIMAL,
    )
    if path is not None:
        with atomic_write(path) as stream:
            stream.write(content.encode())
    elif sys.stdout.isatty():
        sys.stdout.write(printable(content))
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(content.encode())
        sys.stdout.buffer.flush()
    else:  # a notebook's standard output takes only text
        sys.stdout.write(content)


def _inert(value: object) -> object:
    """A cell that no spreadsheet will run as a formula."""
    return guard(value) if isinstance(value, str) else value
