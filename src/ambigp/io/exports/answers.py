"""Write one question's answers as cells of text, which is how an `Export` holds them."""

import json
from collections.abc import Callable
from functools import cache

import pandas as pd

from ambigp.io.exports.export import JsonObject, parsed
from ambigp.io.tables.cells import TEXT, cell_text
from ambigp.io.tags import as_label, label_of_several_tags, split_tags

type Ticks = tuple[str, ...]
"""The options that were ticked."""
type Marks = list[JsonObject]
"""Spans, each with `start`, `end` and `labels`, and perhaps its `text` and its `field`."""
type Answer = str | Ticks | Marks | None
"""One choice, several, or spans. None is an answer that is no label, such as a box on an image."""


def answer_cells(answers: pd.Series, *, asked: bool = True, several: bool = False) -> pd.Series:
    """A label, or a JSON list of spans, for each row; NA for a row that has neither.

    To tick nothing is a vote for no tag if several ticks were allowed, and otherwise no vote.

    Args:
        answers: [rows] each an `Answer`, or NaN where the tool recorded nothing.
        asked: Whether every row was asked the question, so that NaN means nothing ticked or marked.
        several: Whether the tool says that several ticks were allowed. Any row may show it too.
    """
    values = answers.tolist()
    several = several or any(isinstance(answer, tuple) and len(answer) > 1 for answer in values)
    has_spans = any(isinstance(answer, list) and answer for answer in values)

    @cache
    def label(ticks: Ticks) -> str:
        return as_label(ticks, lone_is_class=not several).encode(errors="replace").decode()

    def cell(answer: object) -> str | None:
        if asked and isinstance(answer, float):
            answer = [] if has_spans else ()
        if isinstance(answer, list):
            return json.dumps(answer) if has_spans else None
        if isinstance(answer, str):
            answer = (answer,)
        return label(answer) if isinstance(answer, tuple) and (answer or several) else None

    return pd.Series(map(cell, values), answers.index, TEXT)


def read_cells(cells: pd.Series, read: Callable[[str], Answer]) -> pd.Series:
    """The answers [rows] that `read` finds in cells of text; NaN for an empty cell."""
    answers = {cell: read(cell) for cell in cells.dropna().unique()}
    return pd.Series([answers.get(cell, float("nan")) for cell in cells], cells.index, object)


def form_cells(cells: pd.Series) -> pd.Series:
    """`answer_cells` for a field of a web form, whose values [rows] are text or JSON.

    Ticks come as a list, as an object of true and false, or as one text such as "a|b".
    """
    values = {cell: parsed(cell) for cell in cells.dropna().unique()}
    texts = [value for value in values.values() if isinstance(value, str)]
    tags = split_tags(texts) if label_of_several_tags(texts) else {}

    def read(cell: str) -> Answer:
        match values[cell]:
            case list(ticks) if not any(isinstance(tick, list | dict) for tick in ticks):
                return tuple(map(cell_text, ticks))
            case dict(boxes) if all(isinstance(ticked, bool) for ticked in boxes.values()):
                return tuple(option for option, ticked in boxes.items() if ticked)
            case str(text):
                return tuple(tags.get(text, [text]))
        return None

    answers = read_cells(cells, read)
    has_lists = any(isinstance(values[cell], list) and read(cell) for cell in values)
    return answer_cells(answers, several=has_lists)
