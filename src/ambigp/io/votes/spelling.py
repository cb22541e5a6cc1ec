"""Merge the ways in which people type one label, or one annotator's name."""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Literal

import pandas as pd

from ambigp.io.messages import inform, listing, note, plural, quote
from ambigp.io.names import label_key, text_key
from ambigp.io.tables.cells import GAPS, TEXT, as_text, refuse_failed_formulas
from ambigp.io.tables.table import Table
from ambigp.io.tags import as_label, is_list, label_of_several_tags, split_tags

_PLACEHOLDER = re.compile("[-\N{EN DASH}\N{EM DASH}_.?/]+")


def respell(
    table: Table,
    columns: Sequence[Hashable],
    role: Literal["label", "annotator"],
    known: Collection[object] = (),
) -> Table:
    """Give each name in `columns` its commonest spelling, and empty the cells that say NA.

    Labels also merge as 1 and 1.0 do, and become integers if all of them are whole numbers.

    Args:
        table: Cells that people may have typed.
        columns: The columns that hold the names.
        role: What the names stand for.
        known: Names that stay as they are, such as a tool's choices "NA", "1.1" and "1.10".
    """
    for name in columns:
        refuse_failed_formulas(table, name)
    key = label_key if role == "label" else text_key
    texts = {name: as_text(table.frame[name]) for name in columns}
    counts = pd.concat([pd.Series([], dtype=TEXT), *texts.values()]).value_counts()
    counts = counts.sort_index().sort_values(ascending=False, kind="stable")  # commonest first
    verbatim = [text for text in counts.index if text in known]
    counts = counts.drop(verbatim)
    if absent := [text for text in counts.index if text in GAPS]:
        cells = plural(counts[absent].sum(), "cell")
        report = inform if len(columns) > 1 else note  # a row for a vote should have one
        report(table.source, f"read {listing(absent)} as no {role} in {cells}")
    groups: dict[Hashable, list[str]] = {}
    for text in counts.index.drop(absent):
        groups.setdefault(key(text), []).append(text)
    if role == "label":
        _refuse_lists_of_votes(table, texts, counts.index)
        groups = _by_tags(groups)
        _note_placeholders(table, counts.index)
        _note_words_among_numbers(table, groups, counts)
    if merged := [spellings for spellings in groups.values() if len(spellings) > 1]:
        shown = "; ".join(
            f"{listing(rarer, 3)} as {quote(commonest)}" for commonest, *rarer in merged[:5]
        )
        more = f"; and {len(merged) - 5:,} more" if len(merged) > 5 else ""
        inform(table.source, f"merged spellings of {role}s: read {shown}{more}")
    integers = not verbatim and all(isinstance(name, int) for name in groups)
    name_by_text: dict[str, Hashable] = {text: text for text in verbatim}
    for shared_key, spellings in groups.items():
        name_by_text |= dict.fromkeys(spellings, shared_key if integers else spellings[0])
    names = pd.Series(name_by_text, dtype="Int64" if integers else TEXT)
    respelled = {str(name): text.map(names) for name, text in texts.items()}
    return replace(table, frame=table.frame.assign(**respelled))


def _refuse_lists_of_votes(
    table: Table, texts: dict[Hashable, pd.Series], labels: pd.Index
) -> None:
    """Refuse a label such as "a;a;b" among the columns' `texts`, since no set repeats a tag."""
    for label, tags in split_tags(labels).items():
        if len(set(tags)) < len(tags):
            column = next(name for name, text in texts.items() if text.isin([label]).any())
            raise table.error(
                f"{quote(label)} could be a set of tags with a repeat, or several people's votes; "
                "name each tag once, or give each vote a row",
                int(texts[column].isin([label]).argmax()),
                column,
            )


def _note_placeholders(table: Table, labels: pd.Index) -> None:
    """Warn of a dash or the like among labels that are otherwise words or numbers."""
    signs = [label for label in labels if not any(map(str.isalnum, label))]
    if signs and all(_PLACEHOLDER.fullmatch(sign) for sign in signs):
        note(table.source, f"took {listing(signs)} for a class; for no vote, leave the cell empty")


def _note_words_among_numbers(
    table: Table, groups: dict[Hashable, list[str]], counts: pd.Series
) -> None:
    """Warn of a few labels, such as "about 3", that keep all the others from being numbers."""
    is_number = {key: isinstance(key, int | float) for key in groups}
    words = [text for key, texts in groups.items() if not is_number[key] for text in texts]
    if words and sum(is_number.values()) > 2 and 10 * counts[words].sum() <= counts.sum():
        problem = f"nearly all labels are numbers, but not {listing(words, 3)}"
        note(table.source, f"{problem}; so all are text, unless you correct or empty those cells")


def _by_tags(groups: dict[Hashable, list[str]]) -> dict[Hashable, list[str]]:
    """Join the groups of spellings that name the same tags. Each group's own name comes first."""
    tags = split_tags(spellings[0] for spellings in groups.values())
    sets = {label: frozenset(map(label_key, parts)) for label, parts in tags.items()}
    are_lists = all(map(is_list, tags))
    are_distinct = len(set(sets.values())) == len(sets)
    if not are_lists and (are_distinct or label_of_several_tags(tags) is None):
        return groups
    joined: dict[Hashable, list[str]] = {}
    for spellings in groups.values():
        name = as_label(tags[spellings[0]], lone_is_class=False)
        joined.setdefault(sets[spellings[0]], [name]).extend(spellings)
    return {key: list(dict.fromkeys(spellings)) for key, spellings in joined.items()}
