"""Find the columns of tags in a file with a token on each line."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice

from ambigp.io.messages import inform, listing, note, quote
from ambigp.io.names import REMARKS
from ambigp.io.sequences.corpus import GOLD
from ambigp.io.sequences.layout import TAG_NAMES, WORD_NAMES, TokenLayout
from ambigp.io.sequences.sheet import Sheet
from ambigp.io.sequences.tagsets import NO_TAG, looks_like_a_tag, marks_a_span

_FRACTION = re.compile(r"\d*[.,]\d+")
_FEW_LINES = 10  # among which a tag may well occur once
_CONTESTED_TOKENS = 5000  # enough to measure agreement on
_LEAST_AGREEMENT = 0.2  # far below that of any two people who tag the same thing


def find_tag_columns(sheet: Sheet, layout: TokenLayout, attributes: Sequence[int]) -> list[int]:
    """The column that is named as the tags; or the last, and the others that hold its tags.

    So CoNLL-2003's parts of speech and chunks are left out, and several annotators are all found.
    """
    candidates = [
        column for column in range(len(sheet.names)) if column not in (*layout.columns, *attributes)
    ]
    gold = [column for column in sheet.called(GOLD) if column in candidates]
    named = [column for column in sheet.called(*TAG_NAMES) if column in candidates]
    named = named or [column for column in sheet.called("upos") if column in candidates]
    if len(named) > 1:
        raise _ambiguous(sheet, sorted(named))
    if named:
        # A second column of one name is called label_2, or label.1 by pandas.
        numbered = re.compile(re.escape(sheet.names[named[0]]) + r"[ ._]?\d+", re.IGNORECASE)
        further = [column for column in candidates if numbered.fullmatch(sheet.names[column])]
        tagged = named + further + gold
        _check_agreement(sheet, named + further)
    else:
        has_any_after = any(column > layout.word for column in candidates)
        free = [
            column
            for column in candidates
            if column > layout.word or (sheet.named and not has_any_after)
        ]
        free = [column for column in free if column not in sheet.called(*REMARKS)]
        tagged = _last_group(sheet, list(dict.fromkeys(free + gold)), gold)
        _check_agreement(sheet, tagged)
    if tagged and len(candidates) > 1:
        columns = f"{'columns' if tagged[1:] else 'column'} {_names(sheet, tagged)}"
        inform(sheet.source, f"took the tags from the {columns}; --tags names others")
    return tagged


def _last_group(sheet: Sheet, free: Sequence[int], gold: Sequence[int]) -> list[int]:
    """The columns of tags, where no name shows them.

    The `free` columns are put in groups that share their tags, as annotators do. The result is the
    group with the `gold` column; or under a header, one of several columns; or else the last.
    """
    counts = {column: Counter(sheet.columns[column]) for column in free}
    # Each column's tags but O, which every set of span tags has. Fractions are scores, not tags.
    telling_tags = {
        column: _telling(count)
        for column, count in counts.items()
        if count.keys() - NO_TAG and not any(map(_FRACTION.fullmatch, count))
    }
    # Beside tags of spans, a column of numbers holds offsets, or the like.
    if any(map(marks_a_span, chain(*telling_tags.values()))):
        telling_tags = {
            column: tags
            for column, tags in telling_tags.items()
            if not (tags and "O" not in counts[column] and all(map(str.isdecimal, tags)))
        }
    groups: list[tuple[Counter[str], list[int]]] = []  # each one's tags and its columns
    # Gold goes first, then the rest from the right. A column of only O fits any group: it is last.
    in_turn = sorted(
        telling_tags, key=lambda column: (not telling_tags[column], column not in gold, -column)
    )
    for column in in_turn:
        for tags, members in groups:
            if (
                not telling_tags[column]
                or _mostly_among(telling_tags[column], tags)
                or _mostly_among(tags, telling_tags[column])
            ):
                tags.update(telling_tags[column])
                members.append(column)
                break
        else:
            groups.append((telling_tags[column].copy(), [column]))
    if sheet.named and not gold:  # one column of another kind is no match for two annotators
        groups.sort(key=lambda group: len(group[1]) == 1)
    if not groups:
        return []
    last, *earlier = (members for _, members in groups)
    num_gaps = sum(counts[last[0]][gap] for gap in NO_TAG)
    if earlier and len(last) == 1 and not gold and 2 * num_gaps > len(sheet.lines):
        # A column that is mostly empty may be notes.
        raise _ambiguous(sheet, sorted(earlier[0] + last))
    return sorted(last)


def _telling(counts: Counter[str]) -> Counter[str]:
    """The `counts` of a column's cells without gaps and O, and whatever their letter case."""
    tags = Counter[str]()
    for cell, count in counts.items():
        if cell not in NO_TAG and cell.upper() != "O":
            tags[cell.upper()] += count
    return tags


def _mostly_among(tags: Counter[str], known: Counter[str]) -> bool:
    """Whether most uses of `tags` are of those that are `known` too."""
    return 2 * sum(count for tag, count in tags.items() if tag in known) > tags.total()


def _check_agreement(sheet: Sheet, tagged: Sequence[int]) -> None:
    """Refuse columns that share their tags but hardly a span, as outer and nested names do."""
    if len(tagged) < 2:
        return
    rows = zip(*(sheet.columns[column] for column in tagged), strict=True)
    votes = ([tag.upper() for tag in row if tag not in NO_TAG] for row in rows)
    contested = (tags for tags in votes if len(tags) > 1 and tags.count("O") < len(tags))
    marks = [[tag for tag in tags if tag != "O"] for tags in islice(contested, _CONTESTED_TOKENS)]
    agreed = sum(len(set(tags)) < len(tags) for tags in marks)
    if len(marks) >= 1 / _LEAST_AGREEMENT and agreed < _LEAST_AGREEMENT * len(marks):
        names = [sheet.names[column] for column in tagged]
        raise sheet.error(
            f"the columns {listing(names)} seldom agree, so they could be annotators, or layers "
            f"such as nested names; pass --tags {quote(','.join(names))} for annotators, "
            f"or --tags {quote(names[0])} for one layer"
        )


def check_tags(sheet: Sheet, word: int, tagged: Sequence[int]) -> None:
    """Refuse what would be learned wrongly: a header as tags, and gaps that mean O.

    Args:
        sheet: The cells.
        word: The column of the words.
        tagged: The columns of tags.
    """
    if not tagged:
        return
    if len({sheet.names[column] for column in tagged}) < len(tagged):
        raise sheet.error("two columns of tags have the same name; rename one")
    uses = Counter(chain.from_iterable(sheet.columns[column] for column in tagged))
    _check_outside_is_tagged(sheet, tagged, uses)
    _check_later_headers(sheet, word, tagged, uses)
    if not sheet.named:
        _check_first_line(sheet, tagged, uses)


def _check_outside_is_tagged(sheet: Sheet, tagged: Sequence[int], uses: Counter[str]) -> None:
    """Refuse a file without O in which most tokens of the tagged sentences have no tag."""
    tags = uses.keys() - NO_TAG
    if "O" in uses or not tags or not (all(map(marks_a_span, tags)) or uses["None"]):
        return
    num_tokens = num_tagged = 0
    for rows in sheet.sentences():
        has_tag = [any(sheet.columns[column][row] in tags for column in tagged) for row in rows]
        if any(has_tag):
            num_tokens += len(rows)
            num_tagged += sum(has_tag)
    if 2 * num_tagged <= num_tokens:
        gap = max(uses.keys() & NO_TAG, key=uses.__getitem__)
        raise sheet.error(
            f"no token is tagged O, so {quote(gap) if gap else 'an empty cell'} could mean outside "
            "any span, or not tagged; write O for the one and _ for the other"
        )


def _check_later_headers(
    sheet: Sheet, word: int, tagged: Sequence[int], uses: Counter[str]
) -> None:
    """Refuse a row that names the words' column again, beside names that are no token's tags.

    Where tags are written as words, only a name such as "label" gives that row away.
    """
    are_codes = 2 * sum(n for tag, n in uses.items() if looks_like_a_tag(tag)) >= uses.total()
    words = sheet.columns[word]
    rows = [row for row in range(1, len(words)) if words[row].lower() in WORD_NAMES]
    uses_there = Counter(sheet.columns[column][row] for column in tagged for row in rows)
    for row in rows:
        names = [sheet.columns[column][row] for column in tagged]
        if any(
            name.lower() in TAG_NAMES or (are_codes and not looks_like_a_tag(name))
            for name in names
            if uses[name] == uses_there[name] and name not in NO_TAG
        ):
            raise sheet.error(
                f"{listing([words[row], *names])} looks like a second header with other names; "
                "give all parts one header, or keep them in files of their own",
                row,
            )


def _check_first_line(sheet: Sheet, tagged: Sequence[int], tag_uses: Counter[str]) -> None:
    """Refuse, or warn of, a first token whose tag no other has, since it may be a header."""
    first_row = [cells[0] for cells in sheet.columns]
    first_tag = first_row[max(tagged)]
    uses = sum(cells.count(first_tag) for cells in sheet.columns)
    if first_tag in NO_TAG or marks_a_span(first_tag) or uses > first_row.count(first_tag):
        return
    later_tags = tag_uses.keys() - NO_TAG - set(first_row)
    is_odd = first_tag.lower() in TAG_NAMES or (
        bool(later_tags) and all(map(marks_a_span, later_tags))
    )
    if len(sheet.lines) <= _FEW_LINES and not is_odd:
        return
    problem = (
        f"line {sheet.lines[0]} may be a header, since no other has {quote(first_tag)}; "
        "if so, name the words' column with --words, or call it 'word'"
    )
    if first_tag.lower() in TAG_NAMES or (uses == 1 and len(tagged) > 1):
        raise sheet.error(problem)
    note(sheet.source, problem)


def _ambiguous(sheet: Sheet, columns: Sequence[int]) -> ValueError:
    """The error for several `columns` that could each hold the tags."""
    return sheet.error(f"each of {_names(sheet, columns)} could hold the tags; choose with --tags")


def _names(sheet: Sheet, columns: Sequence[int]) -> str:
    return listing(sheet.names[column] for column in columns)
