"""Read a file with a token on each line: its header, its comments and its sentences."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from ambigp.io.account import Account
from ambigp.io.messages import listing, plural, quote
from ambigp.io.names import name_key
from ambigp.io.sequences.corpus import MOST_TOKENS, PROBABILITY, too_long
from ambigp.io.sequences.layout import (
    WORD_NAMES,
    TokenLayout,
    as_position,
    find_layout,
    is_usual_name,
)
from ambigp.io.sequences.sheet import Sheet
from ambigp.io.sequences.tagsets import SPACE_TOKENS, looks_like_a_tag, marks_a_span
from ambigp.io.tables.cells import unguard
from ambigp.io.tables.header import (
    REPEATED_HEADER,
    TITLE,
    Header,
    NumberedRow,
    is_number,
    known_header,
)
from ambigp.io.tables.splitting import SPACES, has_stray_quote, lines_of, split_rows

MOST_COLUMNS = 1000

_SAMPLE_ROWS = 2000  # rows, from which the header and the layout are told
_HEADER_WITHIN = 10  # rows


def read_lines(
    data: bytes, source: str, delimiter: str, words: str | None
) -> tuple[Sheet, TokenLayout]:
    """The tokens' cells, and the columns that place them.

    Args:
        data: UTF-8 text.
        source: What messages call it.
        delimiter: What parts the cells, as `find_delimiter` gives it.
        words: The words' column, if the user named it.
    """
    rows = _cells(data, source, delimiter)
    first_rows = list(islice(rows, _SAMPLE_ROWS))
    line_format = _find_format(first_rows, source, delimiter, words)

    def sheet_of(
        rows: Iterable[NumberedRow], layout: TokenLayout, account: Account
    ) -> tuple[Sheet, int]:
        """The sheet of these `rows`, and how many of them are neither empty nor the header."""
        sheet = Sheet(source, line_format.header.names, named=line_format.header.named)
        num_lines = 0

        def counted() -> Iterator[NumberedRow]:
            nonlocal num_lines
            for row in rows:
                num_lines += bool(row[1])
                yield row

        for sentence in _sentences(line_format.tokens(counted(), account), layout, source):
            sheet.add(*sentence)
        if not sheet.ids:
            raise sheet.error("holds no tokens; check that this is the right file")
        return sheet, num_lines - line_format.header.named

    # The layout says where sentences end, so it is found from a first reading without one.
    sample, _ = sheet_of(first_rows, TokenLayout(word=0), Account(source, "line"))
    layout, account = find_layout(sample, words), Account(source, "line", "line")
    sheet, num_lines = sheet_of(chain(first_rows, rows), layout, account)
    account.close(total=num_lines, used=len(sheet.lines))
    return sheet, layout


def _cells(data: bytes, source: str, delimiter: str) -> Iterator[NumberedRow]:
    """Each line's cells, without the spaces around them. An empty line has none."""

    def checked_lines() -> Iterator[str]:
        for number, line in enumerate(lines_of(data), 1):
            separator = None if delimiter == SPACES else delimiter
            if len(line) > MOST_COLUMNS and len(line.split(separator, MOST_COLUMNS)) > MOST_COLUMNS:
                raise ValueError(f"{source}, line {number}: has over {MOST_COLUMNS:,} columns")
            yield line

    is_csv, quoted = delimiter not in "\t ", not has_stray_quote(data, delimiter)
    for number, cells in split_rows(checked_lines(), delimiter, source, quoted=quoted):
        if not any(map(str.strip, cells)):
            yield number, []
            continue
        cells = [cell if cell in SPACE_TOKENS else cell.strip() for cell in cells]
        if is_csv:
            if any("\n" in cell or "\r" in cell for cell in cells):
                raise ValueError(f"{source}, line {number}: a cell spans lines; check its quotes")
            cells = [unguard(cell) for cell in cells]
        yield number, cells


@dataclass(frozen=True)
class _LineFormat:
    """What a file's first rows show about all its lines.

    Attributes:
        source: What messages call the file.
        delimiter: What parts the cells.
        header: The columns' names, which are empty if the file has no header.
        header_line: The header's line, or 0.
        widths: How many cells the lines of tokens have.
        seen: Each pair of a column and a cell that stands in it, on any line of tokens.
        numbered: Whether all lines of tokens start with a number.
        aligned: Whether tabs were repeated to align the columns.
    """

    source: str
    delimiter: str
    header: Header = field(default_factory=lambda: Header([], 0, []))
    header_line: int = 0
    widths: frozenset[int] = frozenset()
    seen: frozenset[tuple[int, str]] = frozenset()
    numbered: bool = False
    aligned: bool = False

    def tokens(self, rows: Iterable[NumberedRow], account: Account) -> Iterator[NumberedRow]:
        """The rows of tokens, all as wide as the header, and empty ones between sentences."""
        names, in_sentence = self.header.names, False
        name_keys = {name.lower() for name in names if name}
        probability = names.index(PROBABILITY) if PROBABILITY in names else None
        for number, typed in rows:
            cells, reason = self.fields(typed), None
            if not cells or number == self.header_line:
                cells = []
            elif (
                probability is not None
                and len(cells) == len(names)
                and number > self.header_line
                and is_number(cells[probability])
            ):
                pass  # a tagger wrote this token, even if its word is "# x" or "-DOCSTART-"
            elif not in_sentence and self.is_comment(typed):
                reason = "a comment"
            elif number < self.header_line:
                reason = TITLE
            elif "-DOCSTART-" in cells[:2]:
                reason = "the start of a document"
            elif (cells[-1].lower() in name_keys or not cells[-1]) and self.header.is_repeated_in(
                (number, cells), self.source
            ):
                reason = REPEATED_HEADER
            elif len(cells) != len(names):
                cells = self._padded(number, cells)
            if reason:
                account.set_aside(reason, [number])
            in_sentence = bool(cells) and not reason
            yield number, cells if in_sentence else []

    def fields(self, cells: list[str]) -> list[str]:
        """The cells of a line, also where spaces or several tabs were typed for one tab."""
        if self.delimiter != "\t":
            return cells
        if len(cells) == 1:
            return cells[0].split()
        return list(filter(None, cells)) if self.aligned else cells

    def is_comment(self, typed: list[str]) -> bool:
        """Whether a line above a sentence starts with #, and is no token such as a hashtag."""
        if not typed[0].startswith(("#", "sep=")):
            return False
        cells = self.fields(typed)
        if cells[0].startswith("sep="):  # which tells Excel the delimiter
            return not any(cells[1:]) and len(cells[0]) <= len("sep=;")
        if len(cells) not in self.widths or " " in cells[0]:
            return True
        if self.numbered:  # but a header may call the numbers #, and a token's may be damaged
            is_header = "=" not in cells and any(cell.lower() in WORD_NAMES for cell in cells)
            return not (is_header or marks_a_span(cells[-1]))
        if len(cells) == 1 or (self.delimiter != SPACES and len(typed) > 1):
            return False
        return self.seen.isdisjoint(enumerate(cells[1:], 1)) and not looks_like_a_tag(cells[-1])

    def _padded(self, number: int, cells: list[str]) -> list[str]:
        """A row's cells with empty ones added, if it is clear that it lacks only its last ones.

        That takes a header. Where spaces align the columns, the row may hold only its word.
        """
        width, named = len(self.header.names), self.header.named
        is_aligned = self.aligned or (self.delimiter == SPACES and len(cells) > 1)
        if any(cells[width:]) or (len(cells) < width and (is_aligned or not named)):
            raise ValueError(
                f"{self.source}, line {number}: {quote(' '.join(cells))} has "
                f"{plural(len(cells), 'column')}, but "
                f"{'the header has' if named else 'most lines have'} {width}; put one token "
                "on each line, part the columns by tabs, and write _ for a missing tag"
            )
        return (cells + [""] * width)[:width]


def _find_format(
    rows: Sequence[NumberedRow], source: str, delimiter: str, words: str | None
) -> _LineFormat:
    """What the first `rows` show: the header, and what a line of tokens looks like."""
    line_format = _LineFormat(source, delimiter)
    filled = [
        line_format.fields(cells) for _, cells in rows if cells and "-DOCSTART-" not in cells[:2]
    ]
    if not filled:
        raise ValueError(f"{source}: holds no tokens; check that this is the right file")
    token_rows = [cells for cells in filled if not cells[0].startswith("#")] or filled
    num_filled = {sum(map(bool, cells)) for cells in token_rows}
    if delimiter == "\t" and len(num_filled) == 1 and len(set(map(len, token_rows))) > 1:
        line_format = replace(line_format, aligned=True)
        token_rows = list(map(line_format.fields, token_rows))
    widths = Counter(map(len, token_rows))
    line_format = replace(
        line_format,
        widths=frozenset(widths),
        seen=frozenset(pair for cells in token_rows for pair in enumerate(cells)),
        numbered=len(token_rows) > 2 and all(cells[0][:1].isdecimal() for cells in token_rows[1:]),
    )
    uncommented = [
        (number, line_format.fields(cells))
        for number, cells in rows
        if not (cells and (line_format.is_comment(cells) or "-DOCSTART-" in cells[:2]))
    ]
    if header := _find_header(uncommented, source, words):
        return replace(line_format, header=header, header_line=uncommented[header.start - 1][0])
    return replace(
        line_format, header=Header([""] * widths.most_common(1)[0][0], 0, [], named=False)
    )


def _find_header(rows: Sequence[NumberedRow], source: str, words: str | None) -> Header | None:
    """The header among the first `rows`, if any: a row that names the words' column.

    A token can look like one, as "Text VERB" does. It is known by its tag, which marks a span or
    recurs below. Where nothing tells the two apart, it is an error.
    """
    requested = name_key(words) if words and not words.isdecimal() else None
    first_rows = [(number, cells) for number, cells in rows if cells][:_HEADER_WITHIN]

    def names_columns(names: list[str]) -> bool:
        word_names = [name for name in names if name_key(name) in (*WORD_NAMES, requested)]
        if not word_names:
            return False
        other_names = [
            (column, name) for column, name in enumerate(names) if name and name not in word_names
        ]
        if any(is_usual_name(name) for _, name in other_names):
            return True
        number = next(number for number, cells in first_rows if cells == names)
        below = [cells for line, cells in rows if line > number and cells and cells != names]
        if any(
            line < number and len(cells) >= len(names) for line, cells in first_rows if all(cells)
        ):
            return False  # tokens stand above it
        if any(marks_a_span(name) for _, name in other_names) or any(
            cells[column : column + 1] == [name] for cells in below for column, name in other_names
        ):
            return False
        if requested or not word_names[0].istitle() or len(word_names) > 1:
            return True
        tags_are_codes = 2 * sum(looks_like_a_tag(cells[-1]) for cells in below) > len(below)
        if tags_are_codes and not all(looks_like_a_tag(name) for _, name in other_names):
            return True
        if words:
            return False
        raise ValueError(
            f"{source}, line {number}: {listing(names)} could be a header or the first token; "
            f"pass --words {word_names[0]} for a header, or --words 1 for a token"
        )

    if not first_rows:
        return None
    return known_header([row for row in rows if row[0] <= first_rows[-1][0]], names_columns)


def _sentences(
    rows: Iterable[NumberedRow], layout: TokenLayout, source: str
) -> Iterator[tuple[str, list[NumberedRow]]]:
    """Each sentence's id and rows. One that is too long is refused before more is read.

    A sentence ends where a column of `groups` changes, in which an empty cell repeats the last.
    Without ids, it also ends at an empty line, or where its tokens' positions start again.
    """
    group, last_position = [""] * len(layout.groups), -1
    sentence: list[NumberedRow] = []
    restarts = not layout.has_ids and layout.annotator is None
    for row in rows:
        cells, next_group = row[1], group
        ends = not cells and not layout.has_ids
        if cells and layout.groups:
            typed = (unicodedata.normalize("NFKC", cells[column]) for column in layout.groups)
            next_group = [new or old for new, old in zip(typed, group, strict=True)]
            ends = next_group != group
        if cells and restarts and layout.position is not None:
            if (position := as_position(cells[layout.position])) is None:
                position = last_position + 1
            ends, last_position = ends or position <= last_position, position
        if ends and sentence:
            yield "/".join(group) if layout.has_ids else "", sentence
            sentence = []
        group = next_group
        if cells:
            sentence.append(row)
            if len(sentence) % MOST_TOKENS == 1 and _is_too_long(sentence, layout):
                raise too_long(f"{source}, line {sentence[0][0]}")
    if sentence:
        yield "/".join(group) if layout.has_ids else "", sentence


def _is_too_long(sentence: Sequence[NumberedRow], layout: TokenLayout) -> bool:
    """Whether a sentence has too many tokens, counting them once if several people voted."""
    if layout.annotator is None:
        return len(sentence) > MOST_TOKENS
    return max(Counter(cells[layout.annotator] for _, cells in sentence).values()) > MOST_TOKENS
