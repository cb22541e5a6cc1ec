"""Find the columns of tags in a file with a token on each line."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from ambigp.io.messages import inform, listing, note, quote
from ambigp.io.names import REMARKS
from ambigp.io.sequences.corpus import GOLD
from ambigp.io.sequences.layout import TAG_NAMES, Layout
from ambigp.io.sequences.sheet import Sheet
from ambigp.io.sequences.tagsets import NO_TAG, marks_a_span

_FRACTION = re.compile(r"\d*[.,]\d+")
_FEW_LINES = 10  # among which a tag may well occur once
_CONTESTED_TOKENS = 5000  # enough to measure agreement on
_LEAST_AGREEMENT = 0.2  # far below that of any two people who tag the same thing


def find_tag_columns(sheet: Sheet, layout: Layout, attributes: Sequence[int]) -> list[int]:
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
        raise _which(sheet, sorted(named))
    if named:
        tagged = named + gold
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
    """Among groups of `free` columns that share their tags, the one with `gold`, or the last."""
    counts = {column: Counter(sheet.columns[column]) for column in free}
    telling = {
        column: Counter({tag: n for tag, n in count.items() if tag not in NO_TAG and tag != "O"})
        for column, count in counts.items()
        if count.keys() - NO_TAG and not any(map(_FRACTION.fullmatch, count))
    }
    groups: list[tuple[Counter[str], list[int]]] = []
    for column in sorted(
        telling, key=lambda column: (not telling[column], column not in gold, -column)
    ):
        for tags, members in groups:
            if (
                not telling[column]
                or _overlap(telling[column], tags)
                or _overlap(tags, telling[column])
            ):
                tags.update(telling[column])
                members.append(column)
                break
        else:
            groups.append((telling[column].copy(), [column]))
    if sheet.named and not gold:  # one column of another kind is no match for two annotators
        groups.sort(key=lambda group: len(group[1]) == 1)
    if not groups:
        return []
    last, *earlier = (members for _, members in groups)
    num_gaps = sum(counts[last[0]][gap] for gap in NO_TAG)
    if earlier and len(last) == 1 and not gold and 2 * num_gaps > len(sheet.lines):
        raise _which(sheet, sorted(earlier[0] + last))  # a column that is mostly empty may be notes
    return sorted(last)


def _overlap(tags: Counter[str], known: Counter[str]) -> bool:
    """Whether most uses of `tags` are of those that are `known` too."""
    return 2 * sum(count for tag, count in tags.items() if tag in known) > tags.total()


def _check_agreement(sheet: Sheet, tagged: Sequence[int]) -> None:
    """Refuse columns that share their tags but hardly a span, as outer and nested names do."""
    if len(tagged) < 2:
        return
    rows = zip(*(sheet.columns[column] for column in tagged), strict=True)
    votes = ([tag for tag in row if tag not in NO_TAG] for row in rows)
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


def check_tags(sheet: Sheet, tagged: Sequence[int]) -> None:
    """Refuse what would be learned wrongly: a header as tags, and empty cells that mean O."""
    if len({sheet.names[column] for column in tagged}) < len(tagged):
        raise sheet.error("two columns of tags have the same name; rename one")
    tags = set[str]().union(*(sheet.columns[column] for column in tagged))
    only_spans = tags - NO_TAG and all(map(marks_a_span, tags - NO_TAG)) and "O" not in tags
    if only_spans and all(
        2 * sheet.columns[column].count("") > len(sheet.lines) for column in tagged
    ):
        raise sheet.error(
            "no token is tagged O, so an empty cell could mean outside any span, or not tagged; "
            "write O for the one and _ for the other"
        )
    if sheet.named or not tagged:
        return
    first_row = [cells[0] for cells in sheet.columns]
    last = first_row[max(tagged)]
    uses = sum(cells.count(last) for cells in sheet.columns)
    if last in NO_TAG or marks_a_span(last) or uses > first_row.count(last):
        return
    if len(sheet.lines) <= _FEW_LINES and last.lower() not in TAG_NAMES:
        return
    problem = (
        f"line {sheet.lines[0]} may be a header, since no other has {quote(last)}; "
        "if so, name the words' column with --words, or call it 'word'"
    )
    if last.lower() in TAG_NAMES or uses == 1 < len(tagged):
        raise sheet.error(problem)
    note(sheet.source, problem)


def _which(sheet: Sheet, columns: Sequence[int]) -> ValueError:
    return sheet.error(f"each of {_names(sheet, columns)} could hold the tags; choose with --tags")


def _names(sheet: Sheet, columns: Sequence[int]) -> str:
    return listing(sheet.names[column] for column in columns)
