"""Turn the stretches of text that people marked into a tag for each word."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ambigp.io.account import Account
from ambigp.io.exports import work
from ambigp.io.exports.answers import Marks
from ambigp.io.exports.export import Export, JsonObject
from ambigp.io.exports.offsets import located
from ambigp.io.exports.recognise import MOST_BYTES, as_export
from ambigp.io.messages import listing, quote
from ambigp.io.tables.reading import read_stored
from ambigp.io.tables.table import Table
from ambigp.io.words import WORD

# A URL, or the path of a file that Label Studio serves.
_ADDRESS = r"\w+://\S+|/data/(upload|local-files)/.+|(/data|upload/\d+)/\S+"


class Spans(NamedTuple):
    """N texts as words, with each annotator's tags.

    Attributes:
        items: [N] the texts' ids.
        words: For each text, its T words.
        tags: For each text, T tags such as "B-PER", "I-PER" and "O" by annotator, if any.
        column: The export's column that holds the texts.
        export: The file that they came from.
    """

    items: list[str]
    words: list[list[str]]
    tags: list[dict[str, list[str]]]
    column: str
    export: Export


def read_spans(
    path: str | os.PathLike[str], *, text_column: str | None = None, label_column: str | None = None
) -> Spans | None:
    """Read Label Studio's or Prodigy's spans, or give None if the file is not a tool's export.

    A span tags every word that it touches. Where spans overlap, the longer one stands. Where an
    annotator did a text twice, the later work stands.

    Args:
        path: The export.
        text_column: The input that was marked, if the spans do not tell.
        label_column: The question, if spans were marked for several.
    """
    if (export := as_export(read_stored(path, MOST_BYTES))) is None:
        return None
    table = _annotations(export, label_column)
    marks: list[Marks] = [json.loads(cell) for cell in table.frame["label"]]
    inputs = export.table.frame[list(export.inputs.values())].fillna("")
    inputs = inputs.groupby(work.item_ids(export).to_numpy(), sort=False).first()
    column = _text_column(export, text_column, inputs.loc[table.frame["item"]], marks)
    texts = inputs[column].to_dict()
    bounds = {item: [word.span() for word in WORD.finditer(text)] for item, text in texts.items()}
    words = [[texts[item][start:end] for start, end in bounds[item]] for item in texts]

    tags: dict[str, dict[str, list[str]]] = {item: {} for item in texts}
    account = Account(table.source, "span")
    marks_several_fields = len(_fields(marks)) > 1
    for position, (row, item, annotator) in enumerate(
        table.frame[["item", "annotator"]].itertuples()
    ):
        labelled = []
        for span in marks[position]:
            if marks_several_fields and export.inputs.get(span.get("field", "")) != column:
                account.set_aside("on another field", [row] * _num_labels(span), attention=True)
            elif not span.get("labels"):
                account.set_aside("no label", [row], attention=True)
            else:
                labelled.append(span)
        try:
            places = located(labelled, texts[item])
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            problem = f"the spans do not fit the text in {quote(column)} ({error})"
            advice = "name the text with --text-column, or export it as it was marked"
            raise table.error(f"{problem}; {advice}", position) from error
        spans = [
            (start, end, str(label))
            for (start, end), span in zip(places, labelled, strict=True)
            for label in span["labels"]
        ]
        tags[item][annotator], lost = _tagged(spans, bounds[item])
        account.set_aside("on no word, or on another span's", [row] * lost, attention=True)
    sequences = (sequence for by_annotator in tags.values() for sequence in by_annotator.values())
    num_tagged = sum(tag[:2] == "B-" for sequence in sequences for tag in sequence)
    account.close(
        total=sum(_num_labels(span) for spans in marks for span in spans), used=num_tagged
    )
    return Spans(list(texts), words, list(tags.values()), column, export)


def _num_labels(span: JsonObject) -> int:
    """How many spans one counts as: one for each of its labels, if it has several."""
    return len(span.get("labels") or [None])


def _annotations(export: Export, question: str | None) -> Table:
    """The columns item, annotator and label of each annotator's last work on each text."""
    if not export.has_answers:
        return replace(export.table, frame=pd.DataFrame(columns=["item", "annotator", "label"]))
    column = work.question(export, question, spans=True)
    if not work.holds_spans(export.table.frame[column]):
        raise export.table.error("holds no spans of text; choose another question", column=column)
    table = work.counted(export, None, None, column)
    frame = table.frame.fillna({"annotator": "unnamed"})
    order = np.arange(len(frame))
    if "time" in frame and not frame["time"].hasnans:  # one tool's times sort as text
        order = np.argsort(frame["time"].to_numpy(str), kind="stable")
    is_redone = frame.iloc[order].duplicated(["item", "annotator"], keep="last").to_numpy()
    latest = frame.iloc[np.sort(order[~is_redone])]
    account = Account(table.source, "annotation")
    account.set_aside("redone by its annotator", frame.index[order[is_redone]], attention=True)
    account.close(total=len(frame), used=len(latest))
    return replace(table, frame=latest)


def _fields(marks: list[Marks]) -> list[str]:
    """What the tool calls the texts that the spans are on."""
    return sorted({span["field"] for spans in marks for span in spans if span.get("field")})


def _text_column(
    export: Export, requested: str | None, inputs: pd.DataFrame, marks: list[Marks]
) -> str:
    """The column that was marked, given the `inputs` and the spans of each annotation.

    Label Studio names the element that showed the text. That is usually the input's name too, but
    need not be, so the spans' own texts have the last word.
    """
    fields = _fields(marks)
    if requested is not None:
        column = work.column_of(export, requested, export.inputs)
        if column not in inputs:
            raise export.table.error("holds answers, not the text", column=column)
    elif len(fields) > 1:
        raise export.table.error(f"has spans on {listing(fields)}; choose one with --text-column")
    else:
        named = [export.inputs[name] for name in [*fields, "text"] if name in export.inputs]
        quoting = [
            row for row, spans in enumerate(marks) if any(span.get("text") for span in spans)
        ]
        fitting = [
            name
            for name in (inputs if quoting else [])
            if all(_fits(marks[row], inputs[name].iloc[row]) for row in quoting)
        ]
        named_and_fitting = [name for name in named if name in fitting]
        likely = named_and_fitting[:1] or fitting or named[:1] or list(inputs)
        if len(likely) != 1:
            names = listing(export.inputs)
            raise export.table.error(f"has the inputs {names}; name the text with --text-column")
        [column] = likely
    if len(fields) > 1 and column not in map(export.inputs.get, fields):
        raise export.table.error(f"has no spans; choose from {listing(fields)}", column=column)
    if export.table.frame[column].dropna().str.fullmatch(_ADDRESS).astype(float).mean() > 0.5:
        raise export.table.error(
            "holds the addresses of files, and the spans refer to the texts in those; "
            "put each file's text in place of its address",
            column=column,
        )
    return column


def _fits(spans: Marks, text: str) -> bool:
    """Whether the spans' offsets and quotations agree with `text`."""
    try:
        located(spans, text)
    except (KeyError, OverflowError, TypeError, ValueError):
        return False
    return True


def _tagged(
    spans: Sequence[tuple[int, int, str]], words: Sequence[tuple[int, int]]
) -> tuple[list[str], int]:
    """A BIO tag for each word, and the number of spans that left no trace in them.

    Args:
        spans: The start, the end and the label of each span. The longest are placed first.
        words: The start and the end of each word, in the same text.
    """
    tags, lost = ["O"] * len(words), 0
    starts, ends = np.array(words, int).reshape(-1, 2).T
    for start, end, label in sorted(spans, key=lambda span: (span[0] - span[1], span[0])):
        first, last = np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)
        if set(tags[first:last]) == {"O"}:
            tags[first:last] = [f"B-{label}", *[f"I-{label}"] * (last - first - 1)]
        else:
            lost += 1
    return tags, lost
