"""From a file with a token on each line to its cells, whatever parts them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import NamedTuple

from ambigp.io.messages import note, plural, quote

MOST_COLUMNS = 1000
WORD_COLUMNS = frozenset({"word", "words", "token", "tokens", "form", "text"})
SENTENCE_COLUMNS = frozenset({"sentence", "sentence_id", "sent_id", "sentence #", "sent"})

_CONLL_U = "id form lemma upos xpos feats head deprel deps misc"
_DECLARED = re.compile(r"#\s*global\.columns\s*=(.*)")
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')
_SAMPLE = 2000  # lines, from which the delimiter is told


class Row(NamedTuple):
    """A line's number, from 1, and its cells. A row without cells ends a sentence."""

    line: int
    cells: list[str]


class Sheet(NamedTuple):
    """Rows whose cells are equally many, and the columns' names if the file gives any."""

    source: str
    names: list[str] | None
    rows: list[Row]

    @property
    def width(self) -> int:
        return next(len(row.cells) for row in self.rows if row.cells)

    def column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows if row.cells]


def read_sheet(text: str, source: str, words: str | None = None) -> Sheet:
    """Tabs, spaces, commas or semicolons part the cells. Comments and -DOCSTART- are left out.

    A header is known by the name of the words' column: a usual one, or `words`.
    """
    lines = re.split(r"\r*\n|\r", text)
    split, rows = _splitter(lines), []
    for number, line in enumerate(lines, 1):
        try:
            cells = [] if line.startswith("sep=") and number == 1 else split(line)
        except csv.Error as error:
            raise ValueError(f"{source}, line {number}: {error}; check its quotes") from None
        if len(cells) > MOST_COLUMNS:
            raise ValueError(f"{source}, line {number}: has over {MOST_COLUMNS:,} columns")
        cells = [cell.strip() for cell in cells]
        rows.append(Row(number, cells if any(cells) and "-DOCSTART-" not in cells[:2] else []))
    rows = _without_comments(rows)
    if declared := next(filter(None, map(_DECLARED.match, lines[:_SAMPLE])), None):
        names: list[str] | None = declared[1].split()
    else:
        own = {words.lower()} if words and not words.isdecimal() else set()
        names, rows = _header(rows, source, WORD_COLUMNS | own)
    if not any(row.cells for row in rows):
        raise ValueError(f"{source}: holds no tokens; check that this is the right file")
    sheet = _rectangular(Sheet(source, names, rows))
    if names is None and sheet.width == 10 and _is_conll_u(sheet.column(0)):
        sheet = sheet._replace(names=_CONLL_U.split())
    if sheet.names and [name.lower() for name in sheet.names[:2]] == ["id", "form"]:
        kept = (r for r in sheet.rows if not (r.cells and re.fullmatch(r"\d+[-.]\d+", r.cells[0])))
        return sheet._replace(rows=list(kept))  # without contractions and empty nodes
    return sheet


def _splitter(lines: Sequence[str]) -> Callable[[str], list[str]]:
    sample = [line.strip(" ") for line in lines if line.strip() and line[0] != "#"][:_SAMPLE]

    def share(pattern: str) -> float:
        return sum(re.search(pattern, line) is not None for line in sample) / max(len(sample), 1)

    def by_spaces(line: str) -> list[str]:
        return [_unquoted(cell) for cell in re.findall(r"[^ \t]+", line)]

    def by_tabs(line: str) -> list[str]:
        return [*map(_unquoted, line.split("\t"))] if "\t" in line else by_spaces(line)

    if share(r"\S *\t+ *\S") > 0.5:
        return by_tabs
    delimiter = max(";,|", key=lambda mark: share(f"[{mark}]"))
    if share(f"[{delimiter}]") > 0.8 and share(rf"^[^{delimiter} ]+ +[^{delimiter} ]") < 0.5:
        reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True, strict=True)
        return lambda line: next(reader([line.rstrip()]), [])
    return by_spaces


def _unquoted(cell: str) -> str:
    """A cell as it was before a spreadsheet or R put it in quotes. A lone mark is a token."""
    found = _QUOTED.fullmatch(cell) if cell.startswith('"') else None
    return found[1].replace('""', '"') if found else cell


def _without_comments(rows: Sequence[Row]) -> list[Row]:
    """A line that starts with # is a comment if it comes before a sentence, and is no token."""
    plain = [cells for _, cells in rows if cells and not cells[0].startswith("#")]
    widths, seen = set(map(len, plain)), {pair for cells in plain for pair in enumerate(cells)}
    kept: list[Row] = []
    for row in rows:
        if row.cells and row.cells[0].startswith("#") and not (kept and kept[-1].cells):
            tagged = len(row.cells) == 1 or not seen.isdisjoint(enumerate(row.cells[1:], 1))
            if len(row.cells) not in widths or (row.cells[0].split()[0] == "#" and not tagged):
                continue
        kept.append(row)
    return kept


def _header(rows: list[Row], source: str, known: Set[str]) -> tuple[list[str] | None, list[Row]]:
    """A header names the words' column, and its other names are not among the cells below."""
    filled = [i for i, row in enumerate(rows) if row.cells]
    endings = Counter(row.cells[-1] for row in rows if row.cells)
    for skipped, i in enumerate(filled[:5]):
        names = rows[i].cells
        others = [(j, name) for j, name in enumerate(names) if name.lower() not in known]
        if 0 < len(others) < len(names) and not any(
            name and cells[j : j + 1] == [name] for _, cells in rows[i + 1 :] for j, name in others
        ):
            if skipped:
                note(source, f"set aside {plural(skipped, 'line')} above the header")
            return names, rows[i + 1 :]
        if sum(map(bool, names)) > 1 and endings[names[-1]] > 1:  # a token, and not a title
            break
    return None, rows


def _rectangular(sheet: Sheet) -> Sheet:
    """Under a header a row may stop short. Without one, a short row could lack any of its cells."""
    source, names, rows = sheet
    packed = [Row(line, list(filter(None, cells))) for line, cells in rows]
    counts, spans = ({len(cells) for _, cells in each if cells} for each in (packed, rows))
    if len(counts) == 1 < len(spans) and (names is None or counts == {len(names)}):
        rows = packed  # tabs were repeated, to align the columns
    widths = Counter(len(row.cells) for row in rows if row.cells)
    width = len(names) if names else widths.most_common(1)[0][0]
    for line, cells in rows:
        if any(cells[width:]) or (0 < len(cells) < width and not names):
            raise ValueError(
                f"{source}, line {line}: {quote(' '.join(cells))} has "
                f"{plural(len(cells), 'column')}, but "
                f"{'the header has' if names else 'most lines have'} {width}; put one token "
                "on each line, part the columns by tabs, and write _ for a missing tag"
            )
    return Sheet(source, names, [Row(n, c and (c + [""] * width)[:width]) for n, c in rows])


def _is_conll_u(ids: Sequence[str]) -> bool:
    return all(re.fullmatch(r"\d+([-.]\d+)?", each) for each in ids)
