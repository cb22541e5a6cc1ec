"""The cells of a file that has a token on each line."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ambigp.io.messages import listing, quote
from ambigp.io.names import name_key
from ambigp.io.tables.header import NumberedRow


class Sheet:
    """R rows of C cells in S sentences. Equal cells share one string, which keeps it small.

    Attributes:
        source: What messages call the file.
        named: Whether the file or its format names the columns.
        names: [C] those names, and for a column without one its number from 1.
        columns: C lists of R cells.
        lines: [R] each row's line in the file, from 1.
        ids: [S] the sentences' ids, which are empty where the file gives none.
    """

    def __init__(self, source: str, names: Sequence[str], *, named: bool) -> None:
        self.source, self.named = source, named
        self.names = [name or str(number) for number, name in enumerate(names, 1)]
        self.columns: list[list[str]] = [[] for _ in names]
        self.lines = array("I")
        self.ids: list[str] = []
        self._bounds = array("I", [0])
        self._strings: dict[str, str] = {}

    def add(self, sentence_id: str, rows: Sequence[NumberedRow]) -> None:
        """Append a sentence, each of whose rows has C cells."""
        numbers, cells_by_row = zip(*rows, strict=True)
        for column, cells in zip(self.columns, zip(*cells_by_row, strict=True), strict=True):
            column.extend(map(self._strings.setdefault, cells, cells))
        self.lines.extend(numbers)
        self.ids.append(sentence_id)
        self._bounds.append(len(self.lines))

    def sentences(self) -> Iterator[range]:
        """The rows of each sentence."""
        return (range(start, end) for start, end in pairwise(self._bounds))

    def error(self, problem: str, row: int | None = None) -> ValueError:
        """An error about a row, or about the whole file."""
        place = self.source if row is None else f"{self.source}, line {self.lines[row]}"
        return ValueError(f"{place}: {problem}")

    def called(self, *names: str) -> list[int]:
        """The columns with one of these names, up to letter case and word separators."""
        keys = [name_key(name) for name in self.names]
        return [
            column for name in names for column, key in enumerate(keys) if key == name_key(name)
        ]

    def requested(self, wanted: Sequence[str]) -> list[int]:
        """The columns that a user gave by name or number, several perhaps joined by commas."""
        columns = []
        for option in wanted:
            for name in [option] if self.called(option) else map(str.strip, option.split(",")):
                if self.called(name):
                    columns.append(self.called(name)[0])
                elif name.isdecimal() and 1 <= int(name) <= len(self.names):
                    columns.append(int(name) - 1)
                else:
                    raise self.error(f"has no column {quote(name)}; it has {listing(self.names)}")
        return list(dict.fromkeys(columns))
