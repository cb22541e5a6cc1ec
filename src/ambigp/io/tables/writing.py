"""Write results as CSV that is safe to open in a spreadsheet."""

import csv
import os
import re
import sys

import numpy as np
import pandas as pd

from ambigp.io.atomic import atomic_write
from ambigp.io.messages import printable

_FORMULA = re.compile(r"[\t\r]|\s*[=@]|\s*[+-].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Write `frame` as UTF-8 to `path`, whole or not at all, or to standard output for None.

    The index is written if it has a name. Text that a spreadsheet would run as a formula gets a
    leading apostrophe; numbers, such as the label -1, are left as they are.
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
    breaks_rows = any("\r" in text for text in texts if isinstance(text, str))
    content = frame.to_csv(
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if breaks_rows else csv.QUOTE_MINIMAL,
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
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
