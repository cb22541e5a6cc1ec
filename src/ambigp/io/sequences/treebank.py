"""Read CoNLL-U and CoNLL-U Plus (universaldependencies.org/format.html) with `conllu`."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from operator import getitem

import conllu
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS

from ambigp.io.account import Account
from ambigp.io.messages import note, plural
from ambigp.io.sequences.corpus import MOST_TOKENS, too_long
from ambigp.io.sequences.sheet import Sheet
from ambigp.io.tables.header import NumberedRow, is_number
from ambigp.io.tables.splitting import lines_of

# The line that names the fields: CoNLL-U Plus's comment, or a header that starts with ID and FORM.
_DECLARED = re.compile(r"\s*(?:#\s*global\.columns\s*=|(?=ID\s+FORM\s))(.*)", re.IGNORECASE)
_ID, _HEAD = re.compile(r"\d+([-.]\d+)?"), re.compile(r"\d+|_")
# A field that may be the tags or an attribute stays text, so the library parses only the ids.
_AS_TEXT: dict[str, Callable[[list[str], int], object]] = dict.fromkeys(
    ("xpos", "feats", "head", "deps", "misc"), getitem
)


def treebank_fields(head: Sequence[str]) -> list[str] | None:
    """The columns' names, if the first lines of a file show it to be CoNLL-U."""
    if head and (declared := _DECLARED.match(head[0])):
        fields = declared[1].lower().split()
        return fields if "form" in fields and ("#" in head[0] or len(fields) == 10) else None
    rows = [_with_tabs(line).split("\t") for line in head if not line.startswith("#")]
    return list(DEFAULT_FIELDS) if 2 * sum(map(_is_word_line, rows)) > len(rows) else None


def refuse_resaved_treebank(sheet: Sheet) -> None:
    """Refuse cells without a header that are CoNLL-U, as a spreadsheet saves it again.

    With commas, quotes or 1.0 for 1 it is no longer valid, and its last column is not its tags.
    """
    if sheet.named or len(sheet.columns) != len(DEFAULT_FIELDS):
        return
    ids, heads, relations = (sheet.columns[column][:100] for column in (0, 6, 7))
    fitting = [
        is_number(word_id) and is_number(head) and relation[:1].isalpha()
        for word_id, head, relation in zip(ids, heads, relations, strict=True)
    ]
    if 2 * sum(fitting) > len(fitting):
        raise sheet.error("is CoNLL-U in a spreadsheet's form; save it with tabs and no quotes")


def _is_word_line(cells: list[str]) -> bool:
    """Whether a line has CoNLL-U's ID and HEAD, and its ten fields or all but the last few."""
    if not (8 <= len(cells) <= 10 and _ID.fullmatch(cells[0]) and _HEAD.fullmatch(cells[6])):
        return False
    return len(cells) == 10 or (cells[6].isdecimal() and cells[7][:1].isalpha())


def read_treebank(data: bytes, source: str, fields: list[str]) -> Sheet:
    """The words of each sentence, without contractions such as 1-2 and empty nodes such as 1.1."""
    sheet, account = Sheet(source, fields, named=True), Account(source, "line", "line")
    num_lines, unlike_their_text = 0, []
    for block in _blocks(data, source):
        num_lines += len(block)
        comments = [(number, line) for number, line in block if line.startswith("#")]
        headers = [number for number, line in block if line[0] != "#" and _DECLARED.match(line)]
        account.set_aside("a comment", [number for number, _ in comments])
        account.set_aside("a header", headers)
        rows: list[NumberedRow] = []
        surface, contracted_up_to = [], 0  # the forms as the text has them: "du", not "de le"
        for number, line in block:
            if line.startswith("#") or number in headers:
                continue
            token = _token(line, fields, f"{source}, line {number}")
            match token.get("id", len(rows) + 1):
                case (_, "-", last):
                    account.set_aside("a contraction, whose words follow it", [number])
                    surface.append(token["form"])
                    contracted_up_to = last
                case (_, ".", _):
                    account.set_aside("an empty node", [number])
                case position if position == len(rows) + 1:
                    rows.append((number, [str(value) for value in token.values()]))
                    if position > contracted_up_to:
                        surface.append(token["form"])
                case position:
                    raise ValueError(
                        f"{source}, line {number}: word {len(rows) + 1} of its sentence has the ID "
                        f"{position}; restore the missing line, or the empty one above a sentence"
                    )
        if len(rows) > MOST_TOKENS:
            raise too_long(f"{source}, line {block[0][0]}")
        if rows:
            remarks = "\n".join(["#", *(line for _, line in comments)])
            metadata = conllu.parse_token_and_metadata(remarks).metadata
            sheet.add(metadata.get("sent_id") or "", rows)
            if (text := metadata.get("text")) and _without_spaces(text) != _without_spaces(
                "".join(surface)
            ):
                unlike_their_text.append(block[0][0])
    account.close(total=num_lines, used=len(sheet.lines))
    if unlike_their_text:
        note(
            source,
            f"the words of {plural(len(unlike_their_text), 'sentence')} do not spell its "
            f"'# text' (first at line {unlike_their_text[0]}); the words were used",
        )
    return sheet


def _blocks(data: bytes, source: str) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines of each sentence."""
    most_lines = 2 * MOST_TOKENS  # with room for comments and contractions
    for is_empty, lines in groupby(enumerate(lines_of(data), 1), lambda pair: pair[1].isspace()):
        if not is_empty:
            block = [(number, line.strip()) for number, line in islice(lines, most_lines + 1)]
            if len(block) > most_lines:
                raise too_long(f"{source}, line {block[0][0]}")
            yield block


def _token(line: str, fields: list[str], place: str) -> conllu.Token:
    """One line's fields, as `conllu` parses them. `place` is what an error calls the line."""
    line = _with_tabs(line)
    if (width := line.count("\t") + 1) != len(fields):
        raise ValueError(
            f"{place}: has {plural(width, 'field')}, but this CoNLL-U has {len(fields)}; "
            "part them by tabs, and write _ for an empty one"
        )
    try:
        return conllu.parse_token_and_metadata(line, fields, _AS_TEXT)[0]
    except ParseException as error:
        raise ValueError(f"{place}: not valid CoNLL-U ({error})") from error


def _with_tabs(line: str) -> str:
    """A line with tabs between its fields, if an editor or a web page turned them into spaces."""
    return line.strip() if "\t" in line else re.sub(" +", "\t", line.strip())


def _without_spaces(text: str) -> str:
    return "".join(text.split())
