"""Make a `Corpus` of a `Sheet` whose columns have their roles."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ambigp.io.account import Account
from ambigp.io.messages import inform, listing, note, plural, quote
from ambigp.io.sequences.corpus import GOLD, MOST_TOKENS, Corpus, too_long
from ambigp.io.sequences.layout import TokenLayout, as_position
from ambigp.io.sequences.sheet import Sheet
from ambigp.io.sequences.tagsets import NO_TAG, commonest_spellings, gaps_among
from ambigp.io.tables.cells import FAILED_FORMULA

_LONG_SENTENCE = 200  # tokens
_MANY_SENTENCES = 20


class _Sentence(NamedTuple):
    """Where one sentence of T tokens stands in the sheet.

    Attributes:
        id: As the file has it, or empty.
        rows: [T] a row that holds each token.
        votes: In a file with a row for each vote, each annotator's rows [T], with None for a token
            that they skipped.
    """

    id: str
    rows: Sequence[int]
    votes: dict[str, list[int | None]]


def as_corpus(
    sheet: Sheet,
    layout: TokenLayout,
    attributes: Sequence[int],
    tagged: Sequence[int],
    *,
    typed: bool,
) -> Corpus:
    """The sentences of `sheet`, with the tags in the columns `tagged`.

    Args:
        sheet: The cells.
        layout: The columns that place each row.
        attributes: The columns that describe the words.
        tagged: The columns of tags.
        typed: Whether people may have typed the tags, so that their spellings are merged.
    """
    token_columns = [sheet.columns[column] for column in (layout.word, *attributes)]
    _check_words(sheet, token_columns[0])
    if typed:
        _check_formulas(sheet, layout, tagged)
        spelling: dict[str, str | None] = dict(_spellings(sheet, tagged, "tags"))
    else:
        tags_used = set[str]().union(*(sheet.columns[column] for column in tagged))
        spelling = {tag: tag for tag in tags_used - {"", "_"}}
    voted = [
        column
        for column in tagged
        if layout.annotator is not None and column not in sheet.called(GOLD)
    ]
    if len(voted) > 1:
        raise sheet.error("has a row for each vote, so name one column with --tags")

    ids: list[str | int] = []
    all_tokens, all_tags = [], []
    known_tokens: dict[tuple[str, ...], tuple[str, ...]] = {}  # shared, to save memory
    for sentence in _sentences(sheet, layout, tagged):
        tokens = list(
            zip(*([cells[row] for row in sentence.rows] for cells in token_columns), strict=True)
        )
        tags = {}
        for column in tagged:
            cells = sheet.columns[column]
            by_name = sentence.votes if column in voted else {sheet.names[column]: sentence.rows}
            for name, rows in by_name.items():
                tags[name] = [None if row is None else spelling.get(cells[row]) for row in rows]
        ids.append(sentence.id or len(ids) + 1)
        all_tokens.append(list(map(known_tokens.setdefault, tokens, tokens)))
        all_tags.append({name: sequence for name, sequence in tags.items() if any(sequence)})
    if len(ids) == 1 and (size := len(all_tokens[0])) > _LONG_SENTENCE:
        note(sheet.source, f"has no empty line, so its {plural(size, 'token')} are one sentence")
    if len(ids) >= _MANY_SENTENCES and max(map(len, all_tokens)) == 1:
        note(sheet.source, "every sentence has one token; look for empty lines within sentences")
    return Corpus(ids, all_tokens, all_tags)


def _check_words(sheet: Sheet, words: Sequence[str]) -> None:
    """Refuse an empty word, and a column that holds whole texts."""
    if "" in words:
        raise sheet.error("there is no word in its column", words.index(""))
    phrases = [row for row, word in enumerate(words[:100]) if word.count(" ") > 1]
    if 2 * len(phrases) > len(words[:100]):
        raise sheet.error(
            f"{quote(words[phrases[0]])} is a text, not a word; put one token on each line, name "
            "the words' column with --words, or save the texts alone as plain text",
            phrases[0],
        )


def _check_formulas(sheet: Sheet, layout: TokenLayout, tagged: Sequence[int]) -> None:
    """Refuse a spreadsheet's error as a tag or an id. A word such as -x becomes one, and stays."""
    for column in (layout.word, *layout.groups, *tagged):
        failed = [cell for cell in set(sheet.columns[column]) if re.fullmatch(FAILED_FORMULA, cell)]
        if not failed:
            continue
        row = min(map(sheet.columns[column].index, failed))
        problem = f"{quote(sheet.columns[column][row])} is a spreadsheet's error; restore the cell"
        if column != layout.word:
            raise sheet.error(problem, row)
        note(f"{sheet.source}, line {sheet.lines[row]}", problem)


def _spellings(sheet: Sheet, columns: Sequence[int], role: str) -> dict[str, str]:
    """The commonest spelling of each name in `columns`. What stands for no name is left out."""
    counts = Counter(chain.from_iterable(sheet.columns[column] for column in columns))
    gaps = gaps_among(counts)
    if written := sorted(counts.keys() & gaps - {"", "_"}):
        cells = plural(sum(counts[gap] for gap in written), "cell")
        inform(sheet.source, f"read {listing(written)} as no {role.removesuffix('s')} in {cells}")
    spelling = commonest_spellings({name: n for name, n in counts.items() if name not in gaps})
    if merged := [f"{quote(old)} as {quote(new)}" for old, new in spelling.items() if old != new]:
        more = f"; and {len(merged) - 5:,} more" if len(merged) > 5 else ""
        inform(sheet.source, f"merged spellings of {role}: read {'; '.join(merged[:5])}{more}")
    return spelling


def _sentences(sheet: Sheet, layout: TokenLayout, tagged: Sequence[int]) -> Iterator[_Sentence]:
    """The sheet's sentences.

    Rows are taken in the file's order, unless it has a column of annotators, or both the sentences'
    ids and the tokens' positions. Those place each row, so that rows may come in any order.
    """
    stretches = zip(sheet.ids, sheet.sentences(), strict=True)
    if layout.annotator is None and not (layout.has_ids and layout.position is not None):
        if layout.has_ids and len(set(sheet.ids)) < len(sheet.ids):
            recurring = quote(Counter(sheet.ids).most_common(1)[0][0])
            note(sheet.source, f"sentence {recurring} recurs, and was read as a new one each time")
        yield from (_Sentence(sentence_id, rows, {}) for sentence_id, rows in stretches)
        return
    by_id: dict[str | int, list[range]] = {}
    for sentence_id, rows in stretches:
        by_id.setdefault(sentence_id or rows.start, []).append(rows)
    names = {} if layout.annotator is None else _spellings(sheet, [layout.annotator], "annotators")
    if names and layout.annotator is not None:
        _note_unnamed(sheet, sheet.columns[layout.annotator])
    account, used = Account(sheet.source, "line", "line"), 0
    for key, parts in by_id.items():
        token_rows, votes = _placed(sheet, layout, tagged, list(chain(*parts)), names, account)
        if len(token_rows) > MOST_TOKENS:
            raise too_long(f"{sheet.source}, line {sheet.lines[parts[0].start]}")
        used += sum(map(len, votes.values()))
        positions = sorted(token_rows)
        yield _Sentence(
            key if isinstance(key, str) else "",
            [token_rows[position] for position in positions],
            {name: list(map(rows.get, positions)) for name, rows in votes.items()},
        )
    account.close(total=len(sheet.lines), used=used)


def _note_unnamed(sheet: Sheet, annotators: Sequence[str]) -> None:
    """Warn of the rows that name no annotator, in a file whose other rows do."""
    if rows := [row for row, name in enumerate(annotators) if name in NO_TAG]:
        note(
            sheet.source,
            f"gave {plural(len(rows), 'line')} without an annotator to one called 'unnamed' "
            f"(first at line {sheet.lines[rows[0]]}); write the name on each line",
        )


def _placed(
    sheet: Sheet,
    layout: TokenLayout,
    tagged: Sequence[int],
    rows: Sequence[int],
    names: dict[str, str],
    account: Account,
) -> tuple[dict[int, int], dict[str, dict[int, int]]]:
    """By position in one sentence: each token's first row, and each annotator's row.

    Without a column of positions, an annotator's rows are the sentence's tokens in order.

    Args:
        sheet, layout, tagged: As for `as_corpus`.
        rows: All the rows of the sentence.
        names: The usual spelling of each annotator's name.
        account: Gets the rows that repeat another.
    """
    words = sheet.columns[layout.word]
    token_rows: dict[int, int] = {}
    votes: dict[str, dict[int, int]] = {}
    for row in rows:
        name = "" if layout.annotator is None else sheet.columns[layout.annotator][row]
        annotators_rows = votes.setdefault(names.get(name, "unnamed"), {})
        position: int | None = len(annotators_rows)
        if layout.position is not None:
            position = as_position(cell := sheet.columns[layout.position][row])
        if position is None:
            raise sheet.error(f"the position {quote(cell)} is not a whole number", row)
        first = token_rows.setdefault(position, row)
        earlier = annotators_rows.setdefault(position, row)
        if words[first] != words[row]:
            raise sheet.error(
                f"{quote(words[row])} has the same place in its sentence as {quote(words[first])} "
                f"in line {sheet.lines[first]}; give each token a 'sentence' and a 'position' "
                "of its own",
                row,
            )
        if earlier == row:
            continue
        if any(sheet.columns[column][earlier] != sheet.columns[column][row] for column in tagged):
            raise sheet.error(
                f"{quote(words[row])} has another tag in line {sheet.lines[earlier]}; keep one of "
                "the two, or say who gave each in a column 'annotator'",
                row,
            )
        account.set_aside("an exact repeat", [sheet.lines[row]])
    return token_rows, votes
