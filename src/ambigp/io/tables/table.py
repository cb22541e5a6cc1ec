"""A table that knows where it came from, so that a message can point at a cell."""

import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ambigp.io.messages import listing, quote
from ambigp.io.names import name_key


@dataclass(frozen=True, eq=False)
class Table:
    """Cells, with what is known about their source.

    Attributes:
        frame: The cells. Its index numbers the rows as the user sees them.
        source: What messages call the table: a path, or the name of an argument.
        named: False when the source has no column names, so that they are x0, x1, ...
        side: The vectors that an npz file stored beside its matrix, which are no features.
        decimal_comma: Whether the source's format implies that 1,234 is a little over one.
        guarded: Whether text may have the apostrophe with which `write_csv` guards a formula.
        short_rows: The numbers of the rows that lacked cells, so that others may have moved.
        origin: What held the cells. Only a pandas object can have ids in the frame's index.
        vector: Whether the source was one sequence of values in memory, with no columns.
    """

    frame: pd.DataFrame
    source: str
    named: bool = True
    side: tuple[str, ...] = ()
    decimal_comma: bool = False
    guarded: bool = False
    short_rows: tuple[int, ...] = ()
    origin: Literal["file", "pandas", "array"] = "file"
    vector: bool = False

    @property
    def from_file(self) -> bool:
        """Whether the cells were read from a file, rather than passed in Python."""
        return self.origin == "file"

    def error(self, problem: str, row: int | None = None, column: Hashable = None) -> ValueError:
        """An error about the row at position `row`, a column, a cell or the whole table."""
        place = [self.source]
        if row is not None:
            place.append(f"row {self.frame.index[row]}")
        if column is not None:
            place.append(f"column {quote(column)}")
        return ValueError(f"{', '.join(place)}: {problem}")

    def matching(self, *names: Hashable) -> list[Hashable]:
        """The columns with one of these names, up to letter case and word separators."""
        keys = {name_key(name) for name in names}
        return [column for column in self.frame.columns if name_key(column) in keys]

    def column(self, name: Hashable) -> Hashable:
        """The one column that `name` refers to."""
        if name in self.frame.columns:
            return name
        alike = self.matching(name)
        if len(alike) != 1:
            raise self.error(
                f"no single column is named {quote(name)}; "
                f"choose from {listing(alike or self.frame.columns)}"
            )
        return alike[0]

    def without(self, names: Iterable[Hashable]) -> Self:
        """The table without those of the named columns that it has."""
        dropped = [self.column(name) for name in names if self.matching(name)]
        return replace(self, frame=self.frame.drop(columns=dropped)) if dropped else self


def as_table(data: pd.DataFrame | pd.Series | ArrayLike, source: str, shapes: str) -> Table:
    """Values [N] or [N, C] as a table whose column names are distinct. No cell is changed.

    Args:
        data: The values.
        source: What messages call them.
        shapes: The shapes that the caller takes, as an error should name them.
    """
    if isinstance(data, pd.DataFrame):
        if not data.columns.is_unique:
            repeated = listing(data.columns[data.columns.duplicated()])
            raise ValueError(f"{source}: several columns are named {repeated}; rename them")
        return Table(data, source, origin="pandas")
    if isinstance(data, pd.Series):
        return Table(data.to_frame(0), source, named=False, origin="pandas", vector=True)
    # As objects, a list keeps its NaN from becoming the text "nan".
    array = np.asanyarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise ValueError(f"{source}: expected the shape {shapes}, not {array.shape}")
    if len(array.dtype.names or ()) > 1:
        raise ValueError(f"{source}: the array has named fields; pass it as a DataFrame")
    return Table(pd.DataFrame(array), source, named=False, origin="array", vector=array.ndim == 1)


@contextmanager
def parsing(
    source: str, kind: str, errors: tuple[type[Exception], ...] = (Exception,)
) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one line that names the file."""
    try:
        yield
    except errors as error:
        reason = " ".join(str(error).split())[:120] or type(error).__name__
        raise ValueError(
            f"{source}: cannot be read as {kind} ({reason}); save or copy the file again"
        ) from error


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its rows counted from 1."""
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def default_names(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"x{position}" for position in range(count)]


def is_unnamed(name: str) -> bool:
    """Whether this is what `read_table`, like pandas, calls a column that has no name."""
    return re.fullmatch(r"Unnamed: \d+(\.\d+)?", name) is not None
