"""Turn the stretches of text that people marked into a tag for each word."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ambigp.io.exports import work
from ambigp.io.exports.export import Export, parsed
from ambigp.io.exports.recognise import MOST_BYTES, as_export
from ambigp.io.messages import listing, note, plural
from ambigp.io.tables.reading import read_stored

_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"  # written without spaces, so each is a word
_MARKS = (
    "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # \w leaves out accents
)
_WORD = re.compile(rf"(?:[^\W{_HAN_AND_KANA}]|[{_MARKS}])+|\S")


class Spans(NamedTuple):
    """N texts as words, with each annotator's tags.

    Attributes:
        items: [N] the texts' ids.
        words: For each text, its T words.
        tags: For each text, T tags such as "B-PER", "I-PER" and "O" by annotator, if any.
    """

    items: list[str]
    words: list[list[str]]
    tags: list[dict[str, list[str]]]


def read_spans(
    path: str | os.PathLike[str], *, text_column: str | None = None, label_column: str | None = None
) -> Spans | None:
    """Read Label Studio's or Prodigy's spans, or give None if the file is not a tool's export.

    A span tags every word that it touches. Where spans overlap, the longer one stands. Where an
    annotator did a text twice, the later row stands.

    Args:
        path: The export.
        text_column: The input that was marked, if there are several and none is called "text".
        label_column: The question, if spans were marked for several.
    """
    if (export := as_export(read_stored(path, MOST_BYTES))) is None:
        return None
    answered = any(export.table.frame[each].notna().any() for each in export.questions.values())
    shown = export.table.frame[_text_column(export, text_column)].fillna("")
    texts = dict(zip(work.item_ids(export), shown, strict=True))
    bounds = {item: [word.span() for word in _WORD.finditer(text)] for item, text in texts.items()}
    words = [[texts[item][start:end] for start, end in each] for item, each in bounds.items()]
    tags: dict[str, dict[str, list[str]]] = {item: {} for item in texts}
    if not answered:
        return Spans(list(texts), words, list(tags.values()))

    table = work.counted(export, None, None, work.question(export, label_column, spans=True))
    rows = table.frame[["item", "annotator", "label"]].fillna({"annotator": "unnamed"})
    lost = 0
    for row, (item, annotator, cell) in enumerate(rows.itertuples(index=False)):
        try:
            spans = _located([] if pd.isna(cell) else parsed(cell), texts[item])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            problem = f"the spans do not fit the text ({error}); check --text-column"
            raise table.error(problem, row) from error
        tags[item][annotator], dropped = _tagged(spans, bounds[item])
        lost += dropped
    if lost:
        note(table.source, f"set aside {plural(lost, 'span')} on no word, or on a longer span's")
    if repeats := int(rows.duplicated(["item", "annotator"]).sum()):
        note(table.source, f"set aside {plural(repeats, 'annotation')} that the annotator redid")
    return Spans(list(texts), words, list(tags.values()))


def _text_column(export: Export, requested: str | None) -> str:
    if requested is None and "text" not in export.inputs and len(export.inputs) != 1:
        inputs = listing(export.inputs)
        raise export.table.error(f"has the inputs {inputs}; name the text with --text-column")
    name = requested or ("text" if "text" in export.inputs else next(iter(export.inputs)))
    return work.column_of(export, name, export.inputs)


def _located(spans: Any, text: str) -> list[tuple[int, int, str]]:
    """Each span's start, end and label. Some versions of Label Studio count an emoji twice."""
    units = np.cumsum([0, *(1 + (ord(character) > 0xFFFF) for character in text)])
    located = []
    for span in spans:
        start, end = int(span["start"]), int(span["end"])
        first, last = np.searchsorted(units, [start, end]).tolist()
        if text[start:end] != span.get("text") == text[first:last]:
            start, end = first, last
        if not 0 <= start <= end <= len(text):
            raise ValueError(f"one runs from {start} to {end} of {plural(len(text), 'character')}")
        located.append((start, end, str(span["labels"][0])))
    return located


def _tagged(
    spans: Sequence[tuple[int, int, str]], words: Sequence[tuple[int, int]]
) -> tuple[list[str], int]:
    """A tag for each word, and the number of spans that left no trace in them."""
    tags, lost = ["O"] * len(words), 0
    starts, ends = np.array(words, int).reshape(-1, 2).T
    for start, end, label in sorted(set(spans), key=lambda span: (span[0] - span[1], span)):
        first, last = np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)
        if set(tags[first:last]) == {"O"}:
            tags[first:last] = [f"B-{label}", *[f"I-{label}"] * (last - first - 1)]
        else:
            lost += 1
    return tags, lost
