"""Which columns of a CoNLL file hold the words, the sentences' numbers, and people's tags."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from ambigp.io.messages import listing, note, quote
from ambigp.io.sequences.lines import SENTENCE_COLUMNS, WORD_COLUMNS, Sheet

UNKNOWN = frozenset({"", "_", "?", "NA", "N/A", "#N/A", "NaN", "nan", "None", "null", "NULL"})
GOLD = "gold"
_TAG_COLUMNS = "tag", "tags", "label", "labels", "ner", "ner_tags", "upos"
_FEW_LINES = 10  # among which a tag may well occur once


def names_of(sheet: Sheet) -> list[str]:
    """The header's names, and for a column without one its number from 1."""
    return [name or str(j + 1) for j, name in enumerate(sheet.names or [""] * sheet.width)]


def named(sheet: Sheet, wanted: Sequence[str]) -> list[int]:
    """The columns with these names or numbers, several of which may be joined by commas."""
    names, found = [name.casefold() for name in names_of(sheet)], []
    for each in wanted:
        for name in [each] if each.casefold() in names else map(str.strip, each.split(",")):
            if name.casefold() in names:
                found.append(names.index(name.casefold()))
            elif name.isdecimal() and 1 <= int(name) <= len(names):
                found.append(int(name) - 1)
            else:
                known = listing(names_of(sheet))
                raise ValueError(f"{sheet.source}: has no column {quote(name)}; it has {known}")
    return list(dict.fromkeys(found))


def word_column(sheet: Sheet) -> int:
    """The one that the header names; else the first, unless that numbers each sentence's tokens."""
    if (found := _first_of(sheet, sorted(WORD_COLUMNS, key="text".__eq__))) is not None:
        return found
    sentences = (rows for filled, rows in groupby(sheet.rows, lambda r: bool(r.cells)) if filled)
    firsts = [[row.cells[0] for row in rows] for rows in sentences]
    counted = all(each[0] in "01" and all(map(str.isdecimal, each)) for each in firsts)
    return int(counted and sheet.width > 1 and max(map(len, firsts)) > 1)


def sentence_column(sheet: Sheet) -> int | None:
    return _first_of(sheet, sorted(SENTENCE_COLUMNS))


def beside_words(sheet: Sheet, word: int) -> list[int]:
    """Where tags may be: after the words; or before, if a header says so or the words are last."""
    sentence, names = sentence_column(sheet), names_of(sheet)
    after = range(word + 1, sheet.width)
    is_last = sheet.names and all(j == sentence for j in after)
    before = [j for j in range(word) if is_last or names[j].lower() in (*_TAG_COLUMNS, GOLD)]
    return [j for j in (*before, *after) if j != sentence]


def tag_columns(sheet: Sheet, free: Sequence[int]) -> list[int]:
    """Among the `free` columns, the one named as tags; or the last, and others with its tags.

    So CoNLL-2003's parts of speech and chunks are left out, and several annotators are all found.
    """
    gold = [j for j in free if names_of(sheet)[j].lower() == GOLD]
    if (found := _first_of(sheet, _TAG_COLUMNS)) is not None and found in free:
        return [found, *gold]
    counts = {j: Counter(sheet.column(j)) for j in free}
    counts = {j: each for j, each in counts.items() if each.keys() - UNKNOWN}
    telling = {
        j: Counter({tag: n for tag, n in each.items() if tag not in UNKNOWN and tag != "O"})
        for j, each in counts.items()
    }
    groups: list[tuple[Counter[str], list[int]]] = []
    for j in sorted(counts, key=lambda j: (not telling[j], j not in gold, -j)):
        for tags, members in groups:
            if not telling[j] or _mostly_among(telling[j], tags) or _mostly_among(tags, telling[j]):
                tags.update(telling[j])
                members.append(j)
                break
        else:
            groups.append((telling[j].copy(), [j]))
    if sheet.names and not gold:  # a last column of notes is no match for two annotators
        groups.sort(key=lambda group: len(group[1]) == 1)
    return sorted(groups[0][1]) if groups else []


def check_first_line(sheet: Sheet, tagged: Sequence[int]) -> None:
    """Refuse a header that was not recognised, whose names would become tags. Note a likely one."""
    if sheet.names or not tagged:
        return
    first, *others = (row for row in sheet.rows if row.cells)
    last = first.cells[max(tagged)]
    if last in UNKNOWN or len(others) < _FEW_LINES or any(last in row.cells for row in others):
        return
    problem = f"line {first.line} may be a header, since no other has {quote(last)}"
    advice = "if so, name the words' column with --words, or call it 'word'"
    if last.lower() in _TAG_COLUMNS or first.cells.count(last) == 1 < len(tagged):
        raise ValueError(f"{sheet.source}: {problem}; {advice}")
    note(sheet.source, f"{problem}; {advice}")


def _mostly_among(tags: Counter[str], others: Counter[str]) -> bool:
    return 2 * sum(count for tag, count in tags.items() if tag in others) > tags.total()


def _first_of(sheet: Sheet, wanted: Sequence[str]) -> int | None:
    names = [name.lower() for name in sheet.names or ()]
    return next((names.index(name) for name in wanted if name in names), None)
