"""A table that knows where it came from, so that a message can point at a cell."""

import re
import unicodedata
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

USUAL_NAMES = {
    "item": ("item", "task", "id", "item_id", "task_id"),
    "annotator": ("annotator", "worker", "rater", "annotator_id", "worker_id", "rater_id"),
    "label": ("label", "answer", "vote", "rating"),
}


@dataclass(frozen=True, eq=False)
class Table:
    """Cells, with what is known about their source.

    Attributes:
        frame: The cells. Its index numbers the rows as the user sees them.
        source: What messages call the table: a path, or the name of an argument.
        named: False when the source has no column names, so that they are x0, x1, ...
        side: Columns that were stored beside a matrix rather than in it.
        decimal_comma: Whether the source's format implies that 1,234 is a little over one.
    """

    frame: pd.DataFrame
    source: str
    named: bool = True
    side: tuple[str, ...] = ()
    decimal_comma: bool = False

    def error(self, problem: str, row: int | None = None, column: Hashable = None) -> ValueError:
        """An error about the row at position `row`, a column, a cell or the whole table."""
        place = [self.source]
        if row is not None:
            place.append(f"row {self.frame.index[row]}")
        if column is not None:
            place.append(f"column {quote(column)}")
        return ValueError(f"{', '.join(place)}: {problem}")

    def matching(self, *names: str) -> list[Hashable]:
        """The columns with one of these names, up to letter case and word separators."""
        keys = {name_key(name) for name in names}
        return [column for column in self.frame.columns if name_key(column) in keys]

    def column(self, name: str) -> Hashable:
        """The one column that `name` refers to."""
        if name in self.frame.columns:
            return name
        found = self.matching(name)
        if len(found) != 1:
            raise self.error(
                f"no single column is named {quote(name)}; "
                f"choose from {listing(found or self.frame.columns)}"
            )
        return found[0]


def note(source: str, message: str) -> None:
    """Report something that was set aside, merged or assumed."""
    package = str(Path(__file__).parents[2])
    warnings.warn(f"{source}: {message}", UserWarning, skip_file_prefixes=(package,))


@contextmanager
def parsing(source: str, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one line that names the file."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split())[:120] or type(error).__name__
        raise ValueError(
            f"{source}: cannot be read as {kind} ({reason}); save or copy the file again"
        ) from error


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its rows counted from 1."""
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def name_key(name: Hashable) -> str:
    """What is left of a column name without letter case and word separators."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", str(name))).casefold()


def default_names(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"x{position}" for position in range(count)]


def quote(value: object) -> str:
    """A value as a message shows it: short, on one line, and in quotes if it is text."""
    text = str(value)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return repr(text) if isinstance(value, str) else text


def listing(values: Iterable[object], limit: int = 8) -> str:
    """The first few values, and how many more there are."""
    values = list(values)
    shown = ", ".join(map(quote, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def plural(count: int, noun: str) -> str:
    """For example "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
